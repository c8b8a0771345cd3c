"""Newton's first attempt and its certificate, for one problem or for one in each lane."""

from collections.abc import Sequence

import numpy as np

from occufrl.jit.compiling import pasted
from occufrl.jit.lanes import WIDTH, as_columns, as_numbers, lane
from occufrl.passes.forms import ROUNDING_FLOOR, Flat
from occufrl.polytopes import Polytope
from occufrl.polytopes.base import NOTHING
from occufrl.polytopes.geometry.base import NEGLIGIBLE
from occufrl.polytopes.geometry.known import Known
from occufrl.polytopes.kernels.stationarity import accepts, certify_powers
from occufrl.solving import Floats, Point, Powers, Problem, Step
from occufrl_solvers.newton.krylov import find_masses
from occufrl_solvers.newton.masses import FLOOR_SHARE, MAX_SWEEPS, MOST_MISS, TOLERANCE_SHARE

_TOLERANCE = Known.default_residual
#: The rows of a table of figures, which has a column for each lane.
ACCEPTED, GAP, RESIDUAL, ITERATIONS = range(4)
#: The leading fields of a `Point`, with a column for each lane.
Points = tuple[Floats, Floats, Floats, Floats, Floats]


@pasted
def routine_steps(
    arrays: Flat,
    powers: Powers,
    costs: Floats,
    starts: Floats,
    scales: Floats,
    memory: Floats,
    lanes: tuple[int, ...],
) -> tuple[Points, Floats]:
    """The points and their figures. An accepted one has the bits that `solve` would give it."""
    cost, horizon = as_numbers(costs, lanes), arrays[0].size - 1
    floor = ROUNDING_FLOOR * horizon * as_numbers(scales, lanes)[0]
    log_policy, _, _, _, miss, steps = find_masses(
        arrays, None, cost, powers.exponents, powers.coefficients, as_numbers(starts, lanes),
        _TOLERANCE * TOLERANCE_SHARE, floor * FLOOR_SHARE,
        np.int64(MAX_SWEEPS), as_numbers(memory, lanes),  # type: ignore[arg-type]
    )  # fmt: skip
    found = certify_powers(arrays, cost, powers.exponents, powers.coefficients, log_policy)
    figures = np.empty((4, len(lanes)))
    for k in range(len(lanes)):
        own_floor, residual, gap = lane(floor, k), lane(found[5], k), lane(found[7], k)
        # Beyond these, the general path tries more, warns, or bounds the gap again.
        routine = max(lane(miss, k), residual) <= min(max(own_floor, 1e-9), MOST_MISS)
        passes = accepts(residual, lane(found[6], k), _TOLERANCE, own_floor)
        figures[ACCEPTED, k] = routine and passes and gap <= NEGLIGIBLE and own_floor >= 0.0
        figures[GAP, k], figures[RESIDUAL, k], figures[ITERATIONS, k] = (
            gap,
            residual,
            lane(steps, k),
        )
    policy, log_policy, log_mass = as_columns(found[0]), as_columns(found[1]), as_columns(found[2])
    return (policy, log_policy, log_mass, as_columns(found[3]), as_columns(found[4])), figures


def step_of_lane(
    polytope: Polytope,
    points: Points,
    figures: Floats,
    k: int,
    shift: Floats,
    problem: Problem | None = None,
) -> Step:
    point = Point(*[part[:, k].copy() for part in points])
    _, gap, residual, iterations = figures[:, k].tolist()
    return Step(
        polytope, point, gap, residual, 0.0, int(iterations), "newton", shift, NOTHING, problem
    )


def filled(count: int) -> tuple[int, ...]:
    """For each lane, which of so many problems it holds. Spare lanes repeat the last."""
    return (0,) if count == 1 else tuple(min(k, count - 1) for k in range(WIDTH))


def solve_in_lanes(
    polytope: Polytope, powers: Powers, problems: Sequence[Problem]
) -> list[Step | None]:
    """Up to `WIDTH` cold steps that differ only in their costs; None for one that needs more."""
    lanes = filled(len(problems))
    costs = np.stack([problems[k].cost for k in lanes], axis=1)
    scales = np.array([[problems[k].scale for k in lanes]])
    cold = np.empty((0, len(lanes)))
    points, figures = routine_steps(
        tuple(polytope._folded), powers, costs, cold, scales, cold, lanes
    )
    return [
        step_of_lane(polytope, points, figures, k, one.shift, one) if figures[ACCEPTED, k] else None
        for k, one in enumerate(problems)
    ]
