"""The solver "newton", which has a chain of methods for each kind of problem.

The methods themselves lie beside this package, under their own names. See docs/methods.md.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

from occufrl.regularizers import SHANNON
from occufrl.solving import Answer, Problem, Solver
from occufrl_solvers import proximal_point
from occufrl_solvers.dual_ascent import solve_with_budgets
from occufrl_solvers.dual_newton import solve_discounted_triples
from occufrl_solvers.methods import Method
from occufrl_solvers.newton.cyclic import solve_cyclic
from occufrl_solvers.newton.layered import solve_on_layers
from occufrl_solvers.newton_krylov.first_attempt import compiled_step, step_at_once
from occufrl_solvers.semismooth import quadratic_obstacle, solve_quadratic, solve_with_cycles
from occufrl_solvers.surrogates import solve_by_surrogates


class _Core(NamedTuple):
    """How one geometry is solved without budgets, and what stands in the way."""

    solve: Method
    obstacle: Callable[[Problem], str | None] = lambda problem: None


def _triples_obstacle(problem: Problem) -> str | None:
    regularizer = problem.regularizer
    return None if regularizer == SHANNON else f"{regularizer!r} on triples, only Shannon()"


_METHODS = {
    "cyclic": _Core(solve_cyclic),
    "discounted triples": _Core(solve_discounted_triples, _triples_obstacle),
    "known": _Core(solve_on_layers),
    "pairs": _Core(proximal_point.solve_pairs, proximal_point.pairs_obstacle),
    "triples": _Core(solve_on_layers, _triples_obstacle),
}


class Newton(Solver):
    name = "newton"
    criterion = "residual"
    separable_only = False
    _at_once = staticmethod(step_at_once)
    _fast_path = staticmethod(compiled_step)

    def obstacle(self, problem: Problem) -> str | None:
        if problem.cvxpy_constraints:
            return "cvxpy constraints"
        if (name := problem.geometry.name) not in _METHODS:
            return f"the geometry {name!r}"
        if not problem.separable:
            from occufrl_solvers.newton.composite import composite_obstacle

            return composite_obstacle(problem, self.obstacle)
        plain = problem.regularizer.steep or name == "cyclic"
        if not plain and (obstacle := quadratic_obstacle(problem)):
            return obstacle
        return _METHODS[name].obstacle(problem)

    def solve(self, problem: Problem) -> Iterator[Answer]:
        solve: Method = _solve_separable
        if not problem.separable:
            from occufrl_solvers.newton.composite import solve_composite

            solve = partial(solve_composite, separable=solve)
            if not problem.regularizer.steep:  # the interior-point method keeps budgets itself
                return solve(problem)
        answers = solve(problem) if problem.budgets is None else solve_with_budgets(problem, solve)
        if problem.geometry.has_cycles and not problem.polytope.layout.average:
            euclidean = problem.separable and not quadratic_obstacle(problem)
            return chain(solve_with_cycles(problem), answers) if euclidean else answers
        return answers


def _solve_separable(problem: Problem) -> Iterator[Answer]:
    solve = _METHODS[problem.geometry.name].solve
    if problem.geometry.has_cycles or problem.regularizer._legendre_powers:
        return solve(problem)
    if not problem.regularizer.steep:
        return solve_quadratic(problem)
    return solve_by_surrogates(problem, solve)
