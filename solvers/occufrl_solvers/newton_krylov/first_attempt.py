"""Newton's first attempt and its certificate, with none of the layers between them.

On a small model those layers take longer than the kernels. `step_at_once` serves Python, and
`compiled_step` serves compiled code. A step that either gives has the bits that `solve` would give
it. Any other is left to `solve`, which begins again.
"""

import math
from functools import partial

import numpy as np

from occufrl.jit.compiling import kernel, leaf
from occufrl.jit.lanes import WIDTH, as_columns, as_numbers, lane
from occufrl.passes.forms import ROUNDING_FLOOR, Flat, RowSets
from occufrl.passes.optimistic import implausibility
from occufrl.polytopes import Polytope
from occufrl.polytopes.geometry.base import NEGLIGIBLE, Geometry
from occufrl.polytopes.geometry.known import Known
from occufrl.polytopes.geometry.points import NOTHING, Measured
from occufrl.polytopes.kernels.stationarity import accepts, certify_powers, certify_triples
from occufrl.solving import Floats, Powers, Problem, Step
from occufrl.solving.compiled_step import ACCEPTED, GAP, ITERATIONS, RESIDUAL, CompiledStep
from occufrl_solvers.newton_krylov.iteration import Root, find_masses
from occufrl_solvers.newton_krylov.masses import (
    FLOOR_SHARE,
    MAX_SWEEPS,
    MOST_RESIDUAL,
    TOLERANCE_SHARE,
)
from occufrl_solvers.newton_krylov.workspace import memory_needed

_TOLERANCE = Geometry.default_residual
_TARGET = _TOLERANCE * TOLERANCE_SHARE
# With more pairs than this, the layers hardly count, and a failed attempt would.
_MOST_PAIRS = 2000
_ONE_LANE, _ALL_LANES = (0,), (0,) * WIDTH
# Lanes need eight times the memory, and gain nothing once that has left the caches.
_MOST_PAIRS_IN_LANES = 100_000
_CACHE_LINE = 64
_Constants = tuple[Flat, RowSets | None, Floats, Floats, Floats]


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
        arrays, None, cost, exponents, coefficients, start, _TARGET,
        problem.rounding_floor() * FLOOR_SHARE, MAX_SWEEPS, NOTHING,
    )  # fmt: skip
    if not own_residual <= _TOLERANCE:
        return None
    found = Measured(*certify_powers(arrays, cost, exponents, coefficients, log_policy))
    if not (found.residual <= _TOLERANCE and found.gap <= NEGLIGIBLE):
        return None
    figures = found.certificate().point, found.gap, found.residual, 0.0, int(steps)
    return Step(polytope, *figures, "newton", problem.shift, NOTHING, problem, "newton-krylov")


def compiled_step(problem: Problem) -> CompiledStep | None:
    """For a sum of powers on Ω, and for Shannon on triples."""
    powers, geometry = problem.regularizer._legendre_powers, problem.geometry.name
    if not problem.separable or powers is None:
        return None
    export = partial(CompiledStep, "newton", "newton-krylov", powers, partial(_constants, powers))
    if geometry != "known":
        return export(_alone) if geometry == "triples" else None
    exponents, coefficients = powers
    one_term = exponents.size == 1 and (exponents[0] < 0 or coefficients.size == 1)
    wide = one_term and problem.polytope._folded.n_pairs <= _MOST_PAIRS_IN_LANES
    return export(_alone, _in_lanes if wide else None)


def _constants(powers: Powers, polytope: Polytope, width: int) -> _Constants:
    """The network, its sets, the powers, and a workspace that all steps of a rollout share."""
    size = memory_needed(polytope._folded, powers.exponents.size) * width
    spare = np.empty(size + _CACHE_LINE // 8)
    workspace = spare[-spare.ctypes.data % _CACHE_LINE // 8 :][:size].reshape(-1, width)
    return tuple(polytope._folded), polytope.row_sets, *powers, workspace


@kernel
def _alone(constants: _Constants, costs: Floats, starts: Floats, scales: Floats) -> Flat:
    return _steps(*constants, costs, starts, scales, _ONE_LANE)


@kernel
def _in_lanes(constants: _Constants, costs: Floats, starts: Floats, scales: Floats) -> Flat:
    return _steps(*constants, costs, starts, scales, _ALL_LANES)


@kernel
def _steps(
    arrays: Flat,
    sets: RowSets | None,
    exponents: Floats,
    coefficients: Floats,
    workspace: Floats,
    costs: Floats,
    starts: Floats,
    scales: Floats,
    lanes: tuple[int, ...],
) -> Flat:
    cost, horizon = as_numbers(costs, lanes), arrays[0].size - 1
    floor = ROUNDING_FLOOR * horizon * as_numbers(scales, lanes)[0]
    root = Root(*find_masses(
        arrays, sets, cost, exponents, coefficients, as_numbers(starts, lanes), _TARGET,
        floor * FLOOR_SHARE, MAX_SWEEPS, as_numbers(workspace, lanes),
    ))  # fmt: skip
    if sets is None:
        found = Measured(*certify_powers(arrays, cost, exponents, coefficients, root.log_policy))
    if sets is not None:
        found = Measured(*certify_triples(arrays, sets, cost, root.log_policy, root.log_rows))
        if not implausibility(arrays, sets, root.log_rows) <= NEGLIGIBLE:
            floor = math.nan
    figures = np.empty((4, len(lanes)))
    for k in range(len(lanes)):
        errors = lane(root.residual, k), lane(found.residual, k), lane(found.unexplained, k)
        figures[GAP, k], figures[RESIDUAL, k] = lane(found.gap, k), lane(found.residual, k)
        figures[ACCEPTED, k] = _accepted(*errors, figures[GAP, k], lane(floor, k))
        figures[ITERATIONS, k] = lane(root.steps, k)
    return (
        as_columns(found.policy), as_columns(found.log_policy), as_columns(found.log_mass),
        as_columns(found.flow), as_columns(found.values), as_columns(root.log_rows), figures,
    )  # fmt: skip


@leaf
def _accepted(own: float, residual: float, unexplained: float, gap: float, floor: float) -> bool:
    """Whether `solve` would take this as it is, without more attempts, bounds or warnings."""
    converged = max(own, residual) <= min(max(floor, 1e-9), MOST_RESIDUAL)
    certified = accepts(residual, unexplained, _TOLERANCE, floor) and gap <= NEGLIGIBLE
    return converged and certified and floor >= 0.0
