"""Steps that are not separable: an objective, causal entropy, or a regularizer on the states.

- Causal entropy alone is soft value iteration.
- `tangents` replaces what is not separable by a linear term, so that the geometry's own method
  solves the rest, and finds that term by Newton's method.
- `interior_point` is for minimisers that can have zeros.
"""

from collections.abc import Callable, Iterator
from itertools import chain

from occufrl.solving import Answer, Problem
from occufrl.solving.response import has_response
from occufrl_solvers.interior_point import follow_central_path
from occufrl_solvers.methods import Method
from occufrl_solvers.soft_policy_iteration import soft_policy_iteration
from occufrl_solvers.soft_value_iteration import soft_value_iteration
from occufrl_solvers.tangents import Split, solve_by_tangents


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
        tangents = solve_by_tangents(Split.of(problem), separable)
        return chain(soft_policy_iteration(problem), tangents)
    if problem.objective is None:
        return soft_value_iteration(problem)
    whole = Split(problem, problem._replace(objective=None), None)
    return solve_by_tangents(whole, soft_value_iteration)


def _is_soft(problem: Problem) -> bool:
    """Whether one backward pass solves the step, once any objective is linearised."""
    if not problem.regularizer._causal_alone or problem.geometry.has_cycles:
        return False
    # The pass chooses a kernel at a vertex, where an objective's minimiser need not have it.
    known = problem.polytope.row_sets is None
    return known or not (problem.on_triples or problem.objective)
