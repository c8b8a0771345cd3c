"""The methods for a step on a model with cycles, in the order in which they are tried."""

import math
from collections.abc import Callable

import numpy as np

from occufrl.errors import SolverError
from occufrl.models.elimination import NO_PATTERN
from occufrl.polytopes.geometry.cyclic import Cyclic
from occufrl.regularizers import SHANNON, Regularizer
from occufrl.solving import Answer, Floats, Problem
from occufrl_solvers.cyclic.krylov import balance_states
from occufrl_solvers.cyclic.newton import Iterate, Path

# A chance of ending after every step, above which no group of states is too nearly closed.
_OPEN = 5e-4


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
            self.near = Iterate(own_log_q, found.values)
        return None

    def balance_groups(self) -> Iterate | None:
        """From the last occupancy that is known to be near, if there is one."""
        problem = self.problem
        if self.near is None or not problem.regularizer.steep:
            return None
        return self._follow(problem.cost, problem.regularizer, self.near)

    def from_the_centre(self) -> Iterate | None:
        """From the occupancy of most entropy, which is far from every face of the polytope."""
        problem, flat = self.problem, self.flat()
        if not problem.regularizer.steep:
            return None
        free = problem._replace(
            cost=np.zeros(len(flat.log_q)), regularizer=SHANNON, warm_start=None
        )
        search = Search(free)
        centre = search.newton_krylov()
        self.steps += search.steps
        if centre is None:
            uniform = self.geometry.follow(Answer(free.cost, flat.values))
            start = search.near or Iterate(self.geometry.log_coordinates(uniform), flat.values)
            centre = self._follow(free.cost, SHANNON, start)
        if centre is None:
            return None
        return self._follow(problem.cost, problem.regularizer, Iterate(centre.log_q, flat.values))

    def _follow(self, cost: Floats, psi: Regularizer, start: Iterate) -> Iterate | None:
        path = Path(self.geometry, cost, psi)
        found = path.follow(start)
        self.steps += path.steps
        return found


METHODS: dict[str, Callable[[Search], Iterate | None]] = {
    "newton-krylov": Search.newton_krylov,
    "group balancing": Search.balance_groups,
    "continuation": Search.from_the_centre,
}
