"""The step for a sum of powers: the equation u = ln m, and an attempt at it."""

from typing import NamedTuple

from occufrl.passes.products import flat_for_threads
from occufrl.polytopes.geometry.points import NOTHING
from occufrl.solving import Answer, Floats, Network, Powers, Problem, RowSets
from occufrl_solvers.newton_krylov.iteration import INTERRUPTED, find_masses

MAX_SWEEPS = 100
# The method aims at these shares of what the certificate allows.
TOLERANCE_SHARE, FLOOR_SHARE = 0.25, 0.01
# However large the rounding floor is, a residual above this is no convergence.
MOST_RESIDUAL = 1e-4


class Attempt(NamedTuple):
    answer: Answer
    log_mass: Floats
    converged: bool


class Masses(NamedTuple):
    """The equation u = ln m of one step."""

    network: Network
    sets: RowSets | None
    cost: Floats
    powers: Powers
    floor: float

    @classmethod
    def of(cls, problem: Problem) -> "Masses":
        powers, floor = problem.regularizer.powers, problem.rounding_floor()
        assert powers is not None
        return cls(problem.polytope._folded, problem.polytope.row_sets, problem.cost, powers, floor)

    def attempt(self, start: Floats, target: float, max_sweeps: int = MAX_SWEEPS) -> Attempt:
        steps, stall = INTERRUPTED, self.floor * FLOOR_SHARE
        arrays = flat_for_threads(self.network) if self.sets is None else tuple(self.network)
        while steps == INTERRUPTED:  # and the signal's handler has let the work go on
            log_policy, values, log_rows, log_mass, residual, steps = find_masses(
                arrays, self.sets, self.cost, *self.powers,
                start, target, stall, max_sweeps, NOTHING,
            )  # fmt: skip
        converged = residual <= max(target, min(max(self.floor, 1e-9), MOST_RESIDUAL))
        return Attempt(Answer(log_policy, values, int(steps), log_rows), log_mass, converged)


def aim(problem: Problem) -> float:
    """How small max |u − ln m| should get. The residual is seldom more than a few times that."""
    return min(problem.tol or 1e-9, 1e-9) * TOLERANCE_SHARE
