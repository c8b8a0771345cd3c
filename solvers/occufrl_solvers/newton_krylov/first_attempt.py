"""Newton's first attempt and its certificate, with none of the layers between them.

On a small model those layers take longer than the kernels. A step that this gives has the bits
that `solve` would give it. Any other is left to `solve`, which begins again.
"""

from occufrl.polytopes.geometry.base import NEGLIGIBLE, Geometry
from occufrl.polytopes.geometry.known import Known
from occufrl.polytopes.geometry.points import NOTHING, Measured
from occufrl.polytopes.kernels.stationarity import certify_powers
from occufrl.solving import Problem, Step
from occufrl_solvers.newton_krylov.iteration import find_masses
from occufrl_solvers.newton_krylov.masses import FLOOR_SHARE, MAX_SWEEPS, TOLERANCE_SHARE

_TOLERANCE = Geometry.default_residual
# With more pairs than this, the layers hardly count, and a failed attempt would.
_MOST_PAIRS = 2000


def step_at_once(problem: Problem) -> Step | None:
    """For a sum of powers on a small Ω, without side terms."""
    polytope, cost, geometry = problem.polytope, problem.cost, problem.geometry
    if geometry.name != Known.name or len(cost) > _MOST_PAIRS or not problem.separable:
        return None
    if problem.budgets or problem.cvxpy_constraints or problem.tol is not None:
        return None
    if (powers := problem.regularizer._legendre_powers) is None:
        return None
    arrays, (exponents, coefficients) = tuple(geometry.folded), powers
    start = NOTHING if problem.warm_start is None else problem.warm_start.log_mass
    log_policy, _, _, _, own_residual, steps = find_masses(
        arrays, None, cost, exponents, coefficients, start, _TOLERANCE * TOLERANCE_SHARE,
        problem.rounding_floor() * FLOOR_SHARE, MAX_SWEEPS, NOTHING,
    )  # fmt: skip
    if not own_residual <= _TOLERANCE:
        return None
    found = Measured(*certify_powers(arrays, cost, exponents, coefficients, log_policy))
    if not (found.residual <= _TOLERANCE and found.gap <= NEGLIGIBLE):
        return None
    figures = found.certificate().point, found.gap, found.residual, 0.0, steps
    return Step(polytope, *figures, "newton", problem.shift, NOTHING, problem, "newton-krylov")
