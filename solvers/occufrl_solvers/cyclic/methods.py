"""The methods for a step on a model with cycles, in the order in which they are tried."""

import math
from collections.abc import Callable

import numpy as np

from occufrl.errors import SolverError
from occufrl.models.elimination import NO_PATTERN
from occufrl.numerics.continuation import Continuation
from occufrl.polytopes.geometry.cyclic import Cyclic
from occufrl.regularizers import SHANNON, LogBarrier, Regularizer
from occufrl.solving import Answer, Floats, Problem
from occufrl_solvers.cyclic.krylov import balance_states
from occufrl_solvers.cyclic.newton import Iterate, Path

# A chance of ending after every step, above which no group of states is too nearly closed.
_OPEN = 5e-4
_RARE = -20.0
_LEAST_BARRIER = 1e-11


class Search:
    """One step, and where its methods start."""

    def __init__(self, problem: Problem) -> None:
        geometry = problem.geometry
        assert isinstance(geometry, Cyclic)
        self.problem, self.geometry, self.steps = problem, geometry, 0
        net, earlier = geometry.network, problem.warm_start
        self.near: Iterate | None = None
        if earlier is not None and (log_q := earlier.log_coordinates(net)).min() > -math.inf:
            known = len(earlier.multipliers) == net.n_states
            self.near = Iterate(log_q, earlier.multipliers if known else np.zeros(net.n_states))

    def flat(self) -> Iterate:
        """The same q at every pair."""
        net, total = self.geometry.network, self.geometry.horizon
        level = math.log(total / net.n_pairs)
        level = min(level - 0.1, -1.0) if self.geometry.has_goal else level
        return Iterate(np.full(net.n_pairs, level), np.zeros(net.n_states))

    def answer(self, found: Iterate, method: str) -> Answer:
        return Answer(found.log_q, found.values, self.steps, method=method)

    def newton_krylov(self) -> Iterate | None:
        """The compiled method, which knows neither groups nor a bound on the length."""
        problem, geometry, chains = self.problem, self.geometry, self.geometry.chains
        powers, (log_q, values, _) = problem.regularizer.powers, self.near or self.flat()
        if powers is None or not problem.regularizer.steep:
            return None
        (net, leaving), graph = chains.without_loops, chains.graph
        cost = problem.cost - chains.value_drops(values) if self.near else problem.cost.copy()
        found = Iterate(log_q.copy(), values.copy())
        # An error in the balances adds up along an episode.
        target = min(problem.tol or 1e-9, 1e-9) / min(4 + geometry.horizon / 2, 1e3)
        pattern = graph.pattern if graph.methods[0] else NO_PATTERN
        solved, self.steps = balance_states(
            tuple(net), pattern, chains.exits, leaving, *powers, cost, *found[:2], target
        )
        if not solved or chains.exits.min() > _OPEN:
            return found if solved else None
        try:
            own = geometry.follow(Answer(found.log_q, found.values))
        except SolverError:
            return None
        error = np.abs((own_log_q := geometry.log_coordinates(own)) - found.log_q).max()
        if error < 1e-10 and own.occupancy.sum() <= (geometry.mdp.max_length or math.inf):
            return found
        if error < 1 and self.near is None:
            within = own.occupancy.sum() <= (geometry.mdp.max_length or math.inf)
            self.near = Iterate(own_log_q, found.values) if within else None
        return None

    def balance_groups(self) -> Iterate | None:
        """From the last occupancy that is known to be near, if there is one."""
        problem = self.problem
        if self.near is None or not problem.regularizer.steep:
            return None
        return self._follow(problem.cost, problem.regularizer, self.near)

    def from_the_centre(self) -> Iterate | None:
        if not self.problem.regularizer.steep:
            return None
        return self._follow(self.problem.cost, self.problem.regularizer, self._centre())

    def _centre(self) -> Iterate:
        """An occupancy that is far from every face of the polytope."""
        net = self.geometry.network
        log_uniform = -np.log(np.diff(net.first_pair)).take(net.owner)
        start = self._mixed([self._own(log_uniform)])
        if start.log_q.min() > _RARE or self.problem.regularizer == SHANNON:
            return start
        # With Shannon, Newton's method moves ln q by any amount in a few steps.
        spread = self._follow(np.zeros(net.n_pairs), SHANNON, start)
        return start if spread is None else self._mixed([start.log_q, spread.log_q])

    def log_barrier(self) -> Iterate | None:
        """For a minimiser that can have zeros: the steps with ever less of a log barrier added.

        Those have no zeros, so each is its policy's own even where the minimiser is not.
        """
        problem, size = self.problem, self.geometry.network.n_pairs
        if problem.regularizer.steep:
            return None
        last = min(problem.tol or 1.0, _LEAST_BARRIER) / size
        here, stages = self.near, Continuation(1.0, 1 / last, growth=1e3)
        for inverse in [1 / last] if here else stages:
            psi = problem.regularizer + LogBarrier() * (1 / inverse)
            if (here := self._follow(problem.cost, psi, here or self._centre())) is None:
                break
        return here

    def _own(self, log_policy: Floats) -> Floats:
        """ln q of a policy."""
        if (log_mass := self.geometry.chains.log_masses(log_policy)) is None:
            raise SolverError("it found no policy to start from")
        return log_mass.take(self.geometry.network.owner) + log_policy

    def _mixed(self, parts: list[Floats]) -> Iterate:
        """A mean of occupancies, given as ln q, with enough of the quickest to keep the bound."""
        mdp, zeros = self.geometry.mdp, np.zeros(self.geometry.network.n_states)
        log_weights = np.full(len(parts), -math.log(len(parts)))
        if self.geometry.has_goal and mdp.discount == 1:
            room = 0.9 * ((mdp.max_length or mdp._ample_length) - mdp._least_length)
            lengths = np.logaddexp.reduce(parts, axis=1)
            log_weights += np.minimum(-0.1, math.log(room) - lengths)
            with np.errstate(divide="ignore"):
                parts = [*parts, self._own(np.log(mdp._quickest[1]))]
            log_weights = np.append(log_weights, math.log1p(-np.exp(log_weights).sum()))
        return Iterate(np.logaddexp.reduce(log_weights[:, None] + parts), zeros)

    def _follow(self, cost: Floats, psi: Regularizer, start: Iterate) -> Iterate | None:
        path = Path(self.geometry, cost, psi)
        found = path.follow(start)
        self.steps += path.steps
        return found


METHODS: dict[str, Callable[[Search], Iterate | None]] = {
    "newton-krylov": Search.newton_krylov,
    "group balancing": Search.balance_groups,
    "continuation": Search.from_the_centre,
    "log barrier": Search.log_barrier,
}
