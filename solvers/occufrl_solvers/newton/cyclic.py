"""The methods for a step on a model with cycles, in the order in which they are tried."""

import math
from collections.abc import Iterator
from typing import cast

import numpy as np

from occufrl.errors import SolverError
from occufrl.numerics.continuation import Continuation
from occufrl.polytopes.geometry.cyclic import Cyclic
from occufrl.regularizers import SHANNON, LogBarrier, Regularizer
from occufrl.solving import Answer, Floats, Point, Problem
from occufrl_solvers import nested_newton
from occufrl_solvers.group_balancing import Iterate, Path
from occufrl_solvers.methods import in_turn

# A chance of ending after every step, above which no group of states is too nearly closed.
_OPEN = 5e-4
# Where ln q is below this, a power's Newton steps would take too long to raise it.
_RARE = -20.0
_LARGE = 50.0  # a range of the cost, from which a path from the centre is long
_LEAST_BARRIER = 1e-11  # its weight times the number of pairs, which bounds the gap


class Search:
    """One step, with the Newton steps spent on it and the nearest occupancy known."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.geometry, self.steps = problem, cast(Cyclic, problem.geometry), 0
        self.near = _warm(self.geometry, problem.warm_start)

    def newton_krylov(self) -> Iterator[Answer]:
        """The quickest method, which knows neither groups nor a bound on the length."""
        from occufrl_solvers.newton_krylov.cycles import balance_states

        problem, geometry, near = self.problem, self.geometry, self.near
        chains, limit = geometry.chains, geometry.mdp.max_length
        powers, earlier = problem.regularizer.powers, problem.warm_start
        if powers is None or not problem.regularizer.steep:
            return
        if limit and earlier and geometry.holds_total(earlier.occupancy):
            return
        found = Iterate(near.log_q.copy(), near.values.copy()) if near else _flat(geometry)
        cost = problem.cost - chains.value_drops(near.values) if near else problem.cost.copy()
        (net, leaving), tolerance = chains.without_loops, min(problem.tol or 1e-9, 1e-9)
        # An error in the balances adds up along an episode.
        target = tolerance / min(4 + geometry.horizon / 2 + 10 * geometry.mdp.average, 1e3)
        arrays = tuple(net), chains.graph.sparse_pattern, chains.exits, leaving
        solved, self.steps = balance_states(*arrays, *powers, cost, *found[:2], target)
        if not solved:
            return
        if chains.least_exit < _OPEN:
            own = chains.follow(found.log_q)
            if own is None or own.occupancy.sum() > (limit or math.inf):
                return
            log_q = own.log_mass.take(net.owner) + own.log_policy
            if (error := np.abs(log_q - found.log_q).max()) > tolerance / 2:
                self.near = Iterate(log_q, found.values) if error < 1 else near
                return
        self.near = found
        yield self._answer(found)

    def nested_newton(self) -> Iterator[Answer]:
        """For Shannon with a large cost and no warm start. Balancing groups finishes it."""
        cost, psi = self.problem.cost, self.problem.regularizer
        if psi != SHANNON or self.near or self.geometry.mdp.average or np.ptp(cost) < _LARGE:
            return
        with np.errstate(all="ignore"):
            start, steps = nested_newton.approach(self.geometry, cost)
        self.steps += steps
        if start and (found := self._follow(cost, psi, start)):
            yield self._answer(found)

    def balance_groups(self) -> Iterator[Answer]:
        """From the nearest occupancy known, and at last from one that is far from every face."""
        cost, psi = self.problem.cost, self.problem.regularizer
        if psi.steep and self.near and (found := self._follow(cost, psi, self.near)):
            yield self._answer(found)
        if psi.steep and (found := self._follow(cost, psi, self._centre())):
            yield self._answer(found)

    def log_barrier(self) -> Iterator[Answer]:
        """For a minimiser that can have zeros: the steps with ever less of a log barrier added.

        Those have no zeros, so each is its policy's own even where the minimiser is not.
        """
        cost, psi = self.problem.cost, self.problem.regularizer
        if psi.steep:
            return
        last = len(cost) / min(self.problem.tol or 1.0, _LEAST_BARRIER)
        if self.near and (found := self._follow(cost, psi + LogBarrier() * (1 / last), self.near)):
            yield self._answer(found)
        here = self._centre()
        for inverse_weight in Continuation(1.0, last, growth=1e3):
            if not (found := self._follow(cost, psi + LogBarrier() * (1 / inverse_weight), here)):
                break
            here = found
        yield self._answer(here)

    def _centre(self) -> Iterate:
        net = self.geometry.folded
        uniform = -np.log(np.diff(net.first_pair)).take(net.owner)  # its episodes may be too long
        start = _mixture(self.geometry, _log_occupancy(self.geometry, uniform))
        if start.log_q.min() > _RARE or self.problem.regularizer == SHANNON:
            return start
        # With Shannon, a few Newton steps move ln q by any amount.
        spread = self._follow(np.zeros(len(start.log_q)), SHANNON, start)
        return _mixture(self.geometry, start.log_q, spread.log_q) if spread else start

    def _follow(self, cost: Floats, psi: Regularizer, start: Iterate) -> Iterate | None:
        path = Path(self.geometry, cost, psi)
        found = path.follow(start)
        self.steps += path.steps
        return found

    def _answer(self, found: Iterate) -> Answer:
        return Answer(found.log_q, found.values, self.steps)


def solve_cyclic(problem: Problem) -> Iterator[Answer]:
    """Answers to a separable problem without budgets, by the quickest method first."""
    return in_turn(METHODS, Search(problem))


METHODS = {
    "newton-krylov": Search.newton_krylov,
    "nested newton": Search.nested_newton,
    "group balancing": Search.balance_groups,
    "vanishing log barrier": Search.log_barrier,
}


def _warm(geometry: Cyclic, earlier: Point | None) -> Iterate | None:
    """An earlier step, unless it has zeros."""
    net = geometry.folded
    if earlier is None or not (log_q := earlier.log_coordinates(net)).min() > -math.inf:
        return None
    known = len(earlier.multipliers) == net.n_states
    return Iterate(log_q, earlier.multipliers if known else np.zeros(net.n_states))


def _flat(geometry: Cyclic) -> Iterate:
    """The same q at every pair, which is no occupancy."""
    net = geometry.folded
    level = math.log(geometry.horizon / net.n_pairs)
    level = min(level - 0.1, -1.0) if geometry.has_goal else level
    return Iterate(np.zeros(net.n_pairs) + level, np.zeros(net.n_states))


def _mixture(geometry: Cyclic, *parts: Floats) -> Iterate:
    """A mean of occupancies, given as ln q, with enough of the quickest to keep episodes short."""
    mdp, log_weights = geometry.mdp, np.full(len(parts), -math.log(len(parts)))
    if geometry.has_goal and mdp.discount == 1:
        slack = (mdp.max_length or mdp._ample_length) - mdp._least_length
        log_weights += np.minimum(0.0, math.log(slack) - np.logaddexp.reduce(parts, axis=1)) - 0.1
        with np.errstate(divide="ignore"):
            parts += (_log_occupancy(geometry, np.log(mdp._quickest[1])),)
        log_weights = np.append(log_weights, math.log1p(-np.exp(log_weights).sum()))
    log_q = np.logaddexp.reduce(log_weights[:, None] + parts)
    return Iterate(log_q, np.zeros(geometry.folded.n_states))


def _log_occupancy(geometry: Cyclic, log_policy: Floats) -> Floats:
    if (log_mass := geometry.chains.log_masses(log_policy)) is None:
        raise SolverError("it found no policy to start from")
    return log_mass.take(geometry.folded.owner) + log_policy
