"""Newton's first attempt and its certificate as one kernel: the solver's `CompiledStep`."""

from functools import partial
from typing import Any

import numpy as np

from occufrl.jit.compiling import kernel, leaf
from occufrl.jit.lanes import WIDTH, as_columns, as_numbers, lane
from occufrl.passes.forms import ROUNDING_FLOOR, Flat
from occufrl.passes.optimistic import implausibility
from occufrl.polytopes import Polytope
from occufrl.polytopes.geometry.base import NEGLIGIBLE, Geometry
from occufrl.polytopes.kernels.stationarity import accepts, certify_powers, certify_triples
from occufrl.solving import Floats, Network, Powers, Problem
from occufrl.solving.compiled_step import ACCEPTED, GAP, ITERATIONS, RESIDUAL, CompiledStep
from occufrl_solvers.newton.krylov import find_masses
from occufrl_solvers.newton.masses import FLOOR_SHARE, MAX_SWEEPS, MOST_MISS, TOLERANCE_SHARE
from occufrl_solvers.newton.memory import memory_needed

_TOLERANCE = Geometry.default_residual
_TARGET = _TOLERANCE * TOLERANCE_SHARE
_ONE_LANE, _ALL_LANES = (0,), (0,) * WIDTH
# Lanes need eight times the memory, and gain nothing once that has left the caches.
_MOST_PAIRS = 100_000
_CACHE_LINE = 64


def compiled_step(problem: Problem) -> CompiledStep | None:
    """For a sum of powers on Ω, and for Shannon on triples."""
    powers, geometry = problem.regularizer.powers, problem.geometry.name
    if not problem.separable or powers is None or powers.exponents.max() > 0:
        return None
    export = partial(CompiledStep, "newton", "newton-krylov", powers, partial(_constants, powers))
    if geometry != "known":
        return export(_on_triples) if geometry == "triples" else None
    exponents, coefficients = powers
    one_term = exponents.size == 1 and (exponents[0] < 0 or coefficients.size == 1)
    wide = one_term and problem.polytope._folded.n_pairs <= _MOST_PAIRS
    return export(_alone, _in_lanes if wide else None)


def _constants(powers: Powers, polytope: Polytope, width: int) -> tuple[Any, ...]:
    """The network, its sets, the powers, and a workspace that all steps of a rollout share."""
    arrays = tuple(polytope._folded)
    size = _workspace_size(arrays, powers.exponents.size) * width
    spare = np.empty(size + _CACHE_LINE // 8)
    workspace = spare[-spare.ctypes.data % _CACHE_LINE // 8 :][:size].reshape(-1, width)
    return arrays, polytope.row_sets, *powers, workspace


@kernel
def _workspace_size(arrays: Flat, n_terms: int) -> int:
    return memory_needed(Network(*arrays), n_terms)


@kernel
def _alone(constants: Flat, costs: Floats, starts: Floats, scales: Floats) -> Flat:
    return _on_pairs(constants, costs, starts, scales, _ONE_LANE)


@kernel
def _in_lanes(constants: Flat, costs: Floats, starts: Floats, scales: Floats) -> Flat:
    return _on_pairs(constants, costs, starts, scales, _ALL_LANES)


@kernel
def _on_pairs(
    constants: Flat, costs: Floats, starts: Floats, scales: Floats, lanes: tuple[int, ...]
) -> Flat:
    arrays, sets, exponents, coefficients, workspace = constants
    cost, horizon = as_numbers(costs, lanes), arrays[0].size - 1
    floor = ROUNDING_FLOOR * horizon * as_numbers(scales, lanes)[0]
    log_weights, _, log_rows, _, miss, steps = find_masses(
        arrays, sets, cost, exponents, coefficients, as_numbers(starts, lanes), _TARGET,
        floor * FLOOR_SHARE, np.int64(MAX_SWEEPS), as_numbers(workspace, lanes),  # type: ignore[arg-type]
    )  # fmt: skip
    policy, log_policy, log_mass, flow, values, residual, unexplained, gap = certify_powers(
        arrays, cost, exponents, coefficients, log_weights
    )
    figures = np.empty((4, len(lanes)))
    for k in range(len(lanes)):
        errors = lane(miss, k), lane(residual, k), lane(unexplained, k), lane(gap, k)
        _judge(errors, lane(floor, k), 1.0 * lane(steps, k), figures, k)
    return (
        as_columns(policy), as_columns(log_policy), as_columns(log_mass), as_columns(flow),
        as_columns(values), as_columns(log_rows), figures,
    )  # fmt: skip


@kernel
def _on_triples(constants: Flat, costs: Floats, starts: Floats, scales: Floats) -> Flat:
    arrays, sets, exponents, coefficients, workspace = constants
    cost, floor = as_numbers(costs, _ONE_LANE), ROUNDING_FLOOR * (arrays[0].size - 1) * scales[0, 0]
    log_weights, _, log_rows, _, miss, steps = find_masses(
        arrays, sets, cost, exponents, coefficients, as_numbers(starts, _ONE_LANE), _TARGET,
        floor * FLOOR_SHARE, np.int64(MAX_SWEEPS), as_numbers(workspace, _ONE_LANE),  # type: ignore[arg-type]
    )  # fmt: skip
    policy, log_policy, log_mass, flow, values, residual, unexplained, gap = certify_triples(
        arrays, sets, cost, log_weights, log_rows
    )
    figures = np.empty((4, 1))
    _judge((miss, residual, unexplained, gap), floor, 1.0 * steps, figures, np.int64(0))  # type: ignore[arg-type]
    figures[ACCEPTED, 0] *= implausibility(arrays, sets, log_rows) <= NEGLIGIBLE
    return (
        as_columns(policy), as_columns(log_policy), as_columns(log_mass), as_columns(flow),
        as_columns(values), as_columns(log_rows), figures,
    )  # fmt: skip


@leaf
def _judge(
    errors: tuple[float, float, float, float], floor: float, steps: float, figures: Floats, k: int
) -> None:
    """Accept what `solve` would accept as it is, without more attempts, bounds or warnings."""
    miss, residual, unexplained, gap = errors
    converged = max(miss, residual) <= min(max(floor, 1e-9), MOST_MISS)
    certified = accepts(residual, unexplained, _TOLERANCE, floor) and gap <= NEGLIGIBLE
    figures[ACCEPTED, k] = converged and certified and floor >= 0.0
    figures[GAP, k], figures[RESIDUAL, k], figures[ITERATIONS, k] = gap, residual, steps
