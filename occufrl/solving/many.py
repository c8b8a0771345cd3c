"""Many steps that differ only in their losses."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from occufrl import _inputs
from occufrl.errors import InputError, SolverError
from occufrl.polytopes import Polytope
from occufrl.polytopes.budgets import Budget
from occufrl.regularizers import SHANNON, Regularizer
from occufrl.solving.compiled_step import ACCEPTED, CompiledStep, Solutions, filled
from occufrl.solving.posing import pose
from occufrl.solving.problem import CvxpyConstraint, Problem, Solver
from occufrl.solving.solve import fast_path, solve
from occufrl.solving.step import Step

# A cold step takes as long as about so many warm ones.
_COLD_STEP = 3


def solve_many(
    polytope: Polytope,
    tables: ArrayLike,
    *,
    eta: ArrayLike,
    regularizer: Regularizer | str = SHANNON,
    solver: Solver | str = "auto",
    on: str = "pairs",
    constraints: Sequence[Budget | CvxpyConstraint] = (),
    tol: float | None = None,
) -> list[Step]:
    """`solve` for each table of an (n, n_states, n_actions) array, with the very same results.

    On Ω, with Shannon, Tsallis or the log barrier, eight are solved at once in vector lanes,
    if that code is compiled already or there are enough tables to repay compiling it.
    """
    if not isinstance(polytope, Polytope):
        raise InputError(f"polytope must be such as OccupancyPolytope(mdp), not {polytope!r}")
    stack = _inputs.floats("tables", tables)
    shape = polytope.layout.shape
    allowed = shape, shape[1:] if shape[0] == 1 else shape  # a bandit's table may be a vector
    if stack.shape != (0,) and stack.shape[1:] not in allowed:
        raise InputError(f"tables must have shape (n, {shape[0]}, {shape[1]}), not {stack.shape}")
    template = pose(polytope, np.zeros(shape), eta, regularizer, on=on)
    compiled = None if constraints or tol is not None else fast_path(template, solver)
    width = 1 if compiled is None else compiled.width
    alone = partial(solve, polytope, eta=eta, regularizer=regularizer, solver=solver)

    steps: list[Step] = []
    try:
        for first in range(0, len(stack), width):
            group = stack[first : first + width]
            found: list[Step | None] = [None] * len(group)
            left = _COLD_STEP * (len(stack) - first) // len(group)
            if (
                compiled is not None
                and np.abs(group).max() < 1e100
                and compiled.lanes_repay(polytope, len(group), _COLD_STEP, left)
            ):
                found = _in_lanes(
                    compiled, [pose(polytope, one, eta, regularizer) for one in group]
                )
            for table, step in zip(group, found, strict=True):
                steps.append(step or alone(table, on=on, constraints=constraints, tol=tol))
    except (InputError, SolverError) as error:
        raise type(error)(f"table {len(steps)}: {error}") from None
    return steps


def _in_lanes(compiled: CompiledStep, problems: Sequence[Problem]) -> list[Step | None]:
    """Cold steps that differ only in their costs. None stands for one that is left to `solve`."""
    polytope, width = problems[0].polytope, compiled.width
    lanes = [problems[k] for k in filled(len(problems), width)]
    costs = np.stack([one.cost for one in lanes], 1)
    scales = np.array([[one.scale for one in lanes]])
    constants, cold = compiled.constants(polytope, width), np.empty((0, width))
    found = Solutions(*compiled.kernel(width)(constants, costs, cold, scales))
    return [
        compiled.step_of(polytope, found, k, one.shift, one) if found.figures[ACCEPTED, k] else None
        for k, one in enumerate(problems)
    ]
