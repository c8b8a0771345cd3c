"""Steps that are not separable: an objective, causal entropy, or a regularizer on the states.

- Causal entropy alone is soft value iteration.
- `tangent` replaces what is not separable by a linear term, so that the geometry's own method
  solves the rest, and finds that term by Newton's method.
- `interior_point` is for minimisers that can have zeros.
"""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np

from occufrl.regularizers.coupled import Coupled
from occufrl.solving import Answer, Problem
from occufrl.solving.response import has_response
from occufrl_solvers.composite.interior_point import follow_central_path
from occufrl_solvers.composite.tangent import Split, solve_by_tangents
from occufrl_solvers.methods import Method

__all__ = ["composite_obstacle", "solve_composite"]


def composite_obstacle(problem: Problem, obstacle: Callable[[Problem], str | None]) -> str | None:
    """Why `solve_composite` cannot take a problem, given the `obstacle` to separable ones."""
    if not has_response(problem.geometry):
        return "an objective or a coupled regularizer over a confidence polytope with a discount"
    if not problem.regularizer.steep:
        known = problem.polytope.row_sets is None
        return None if known else f"{problem.regularizer!r} over a confidence polytope"
    return None if _is_soft(problem) else obstacle(Split.of(problem).inner)


def solve_composite(problem: Problem, separable: Method) -> Iterator[Answer]:
    """`separable` solves the ordinary step. Only the interior-point method takes budgets."""
    if not problem.regularizer.steep:
        return follow_central_path(problem)
    if not _is_soft(problem):
        from occufrl_solvers.cyclic.causal import soft_policy_iteration

        tangents = solve_by_tangents(Split.of(problem), separable)
        return chain(soft_policy_iteration(problem), tangents)
    if problem.objective is None:
        return _soft_value_iteration(problem)
    whole = Split(problem, problem._replace(objective=None), None)
    return solve_by_tangents(whole, _soft_value_iteration)


def _is_soft(problem: Problem) -> bool:
    """Whether one backward pass solves the step, once any objective is linearised."""
    psi = problem.regularizer
    if not (isinstance(psi, Coupled) and psi.causal_alone) or problem.geometry.has_cycles:
        return False
    # The pass chooses a kernel at a vertex, where an objective's minimiser need not have it.
    known = problem.polytope.row_sets is None
    return known or not (problem.on_triples or problem.objective)


def _soft_value_iteration(problem: Problem) -> Iterator[Answer]:
    from occufrl_solvers.composite.soft_values import soft_plan

    assert isinstance(problem.regularizer, Coupled)
    log_policy, values, rows = soft_plan(
        tuple(problem.polytope._folded),
        problem.polytope.row_sets,
        problem.cost,
        problem.regularizer.causal,
    )
    with np.errstate(divide="ignore"):
        answer = Answer(log_policy, values, 1, np.log(rows), method="soft value iteration")
    yield answer
