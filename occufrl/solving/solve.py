"""Run a solver, and accept only what the certificate allows."""

import math
import warnings
from collections.abc import Sequence

from numpy.typing import ArrayLike

from occufrl.errors import InputError, SolverError
from occufrl.polytopes import kernels
from occufrl.polytopes.base import NOTHING, Polytope
from occufrl.polytopes.budgets import Budget
from occufrl.polytopes.geometry.points import Answer, Certificate
from occufrl.regularizers import SHANNON, Regularizer
from occufrl.solving.advice import advise
from occufrl.solving.certificate import certify, has_residual
from occufrl.solving.certificate import objective as objective_value
from occufrl.solving.compiled_step import CompiledStep
from occufrl.solving.posing import pose
from occufrl.solving.problem import Criterion, CvxpyConstraint, Problem, Solver
from occufrl.solving.registry import AUTO_ORDER, as_solver
from occufrl.solving.smooth import Objective
from occufrl.solving.step import Step

_DOUBTFUL = 1e-4
_ROUNDED = (
    "eta times the losses is so large that rounding leaves this step uncertain; see its residual. "
    "To forbid an action, give it the loss np.inf"
)


class _Failure(Exception):
    """Why one solver gave no certified answer, and the least error among those that it gave."""

    def __init__(self, solver: Solver, outcome: str, closest: float) -> None:
        super().__init__(f"the solver {solver.name} failed: {outcome}.")
        self.solver, self.closest = solver.name, closest


def solve(
    polytope: Polytope,
    losses: ArrayLike,
    *,
    eta: ArrayLike,
    regularizer: Regularizer | str = SHANNON,
    solver: Solver | str = "auto",
    on: str = "pairs",
    objective: Objective | None = None,
    previous: Step | ArrayLike | None = None,
    warm_start: Step | None = None,
    constraints: Sequence[Budget | CvxpyConstraint] = (),
    tol: float | None = None,
) -> Step:
    """argmin over the polytope of ⟨q, losses⟩ + f(q) + ψ(q)/η, certified. See docs/solving.md.

    `eta` is a number, or a table with a rate for each pair. `objective(q)` returns the value
    and the gradient of a smooth convex f. With `previous`, a step or an occupancy, the Bregman
    divergence from it replaces ψ. `warm_start` changes the time, not the answer.
    A loss of np.inf forbids its action. An answer that misses `tol` raises `SolverError`.
    """
    problem = pose(
        polytope,
        losses,
        eta,
        regularizer,
        on=on,
        objective=objective,
        previous=previous,
        warm_start=warm_start,
        constraints=constraints,
        tol=tol,
    )
    if solver == "auto" and (step := as_solver(AUTO_ORDER[0])._at_once(problem)):
        return step if problem.polytope is polytope else step._within(polytope)
    step = _solve_with_any(problem) if solver == "auto" else _solve_as_asked(solver, problem)
    if problem.objective is not None:
        problem.objective.check(step.point.occupancy)
    plain = not (problem.budgets or problem.objective or problem.cvxpy_constraints)
    cost = problem.cost if plain else None
    if caveat := problem.geometry.caveat(step.point, problem.regularizer, cost):
        warnings.warn(caveat, stacklevel=2)
    return step if problem.polytope is polytope else step._within(polytope)


def fast_path(problem: Problem, solver: Solver | str) -> CompiledStep | None:
    """The fast path of the solver that `solve` would try first, if it has one."""
    first = as_solver(AUTO_ORDER[0] if solver == "auto" else solver)
    return None if _obstacle(first, problem) else first._fast_path(problem)


def _obstacle(solver: Solver, problem: Problem) -> str | None:
    if solver.separable_only and not problem.separable:
        return "an objective" if problem.objective else repr(problem.regularizer)
    return solver.obstacle(problem)


def _solve_as_asked(solver: Solver | str, problem: Problem) -> Step:
    chosen = as_solver(solver)
    if obstacle := _obstacle(chosen, problem):
        raise InputError(f'the solver {chosen.name} cannot take {obstacle}; try solver="auto"')
    try:
        return _solve_with(chosen, problem, guarded=True)
    except _Failure as failure:
        raise _with_advice(problem, [failure]) from None


def _solve_with_any(problem: Problem) -> Step:
    failures: list[_Failure] = []
    obstacles = []
    for name in AUTO_ORDER:
        solver = as_solver(name)
        if obstacle := _obstacle(solver, problem):
            obstacles.append(f"{name} cannot take {obstacle}")
            continue
        try:
            return _solve_with(solver, problem, standing_in=bool(failures))
        except _Failure as failure:
            failures.append(failure)
            # A small gap says nothing about rare states, so it cannot stand in for a residual.
            if _criterion(solver, problem) == "residual" and not _gap_may_stand_in(problem):
                break
    if failures:
        raise _with_advice(problem, failures)
    raise InputError(f"no built-in solver fits: {'; '.join(obstacles)}")


def _with_advice(problem: Problem, failures: list[_Failure]) -> SolverError:
    untried = (name for name in AUTO_ORDER if all(name != one.solver for one in failures))
    others = [name for name in untried if not _obstacle(as_solver(name), problem)]
    advice = advise(problem, min(one.closest for one in failures), others)
    return SolverError(" ".join(["\n".join(map(str, failures)), advice]).strip())


def _criterion(solver: Solver, problem: Problem) -> Criterion:
    if problem.cvxpy_constraints:
        return "status"
    return solver.criterion if has_residual(problem) else "gap"


def _gap_may_stand_in(problem: Problem) -> bool:
    return problem.geometry.residual_is_optional and problem.tol is None


def _solve_with(
    solver: Solver, problem: Problem, *, guarded: bool = False, standing_in: bool = False
) -> Step:
    # A plug-in that overwrote the cost would otherwise be judged against its own version.
    handed_over = problem._replace(cost=problem.cost.copy()) if guarded else problem
    criterion = _criterion(solver, problem)
    closest, outcome, second_best = math.inf, "it gave no answer", None
    try:
        for answer in solver.solve(handed_over):
            found = certify(problem, answer)
            error = _error(problem, found, criterion)
            if _accepted(problem, found, criterion, error):
                step = _step(problem, found, answer, solver)
                if criterion == "residual" and error > _DOUBTFUL and problem.tol is None:
                    warnings.warn(_ROUNDED, stacklevel=4)
                return _warned(problem, step) if standing_in else step
            if not error > closest:
                closest, outcome = error, _describe_miss(problem, found, criterion, error)
            if (
                criterion == "residual"
                and _gap_may_stand_in(problem)
                and (second_best is None or error < (second_best.residual or math.inf))
                and _error(problem, found, "gap") <= problem.tolerance("gap")
            ):
                second_best = _step(problem, found, answer, solver)
    except SolverError as error:
        outcome = f"{outcome}, and {error}" if closest < math.inf else str(error)
    if second_best is not None:
        return _warned(problem, second_best)
    raise _Failure(solver, outcome, closest)


def _accepted(problem: Problem, found: Certificate, criterion: Criterion, error: float) -> bool:
    if criterion != "residual" or problem.tol is not None:
        return error <= problem.tolerance(criterion)
    tolerance = problem.geometry.default_residual
    if error <= tolerance:  # as `accepts` would say, without the cost of calling it
        return True
    problem = problem.linearised(found.point)
    if problem.budgets is not None:
        problem = problem.priced(found.point.budget_multipliers)
    return kernels.accepts(error, found.unexplained, tolerance, problem.rounding_floor())


def _step(problem: Problem, found: Certificate, answer: Answer, solver: Solver) -> Step:
    units = NOTHING if problem.budgets is None else problem.budgets.units
    figures = found.point, found.gap, found.residual, found.violation, answer.iterations
    return Step(
        problem.polytope, *figures, solver.name, problem.shift, units, problem, answer.method
    )


def _warned(problem: Problem, step: Step) -> Step:
    if step.residual is not None and step.residual > problem.geometry.default_residual:
        warnings.warn(
            "this step is certified by its gap alone, so it may be wrong at rarely visited "
            "states; see its residual, or give tol= to raise instead",
            stacklevel=2,
        )
    return step


def _error(problem: Problem, found: Certificate, criterion: Criterion) -> float:
    if criterion == "status":
        return found.violation
    if criterion == "residual":
        return math.inf if found.residual is None else found.residual
    size = abs(objective_value(problem, found.point))
    return max(found.gap / max(1.0, size), found.violation) if size < math.inf else math.inf


def _describe_miss(problem: Problem, found: Certificate, criterion: Criterion, error: float) -> str:
    tol = problem.tolerance(criterion)
    if error <= tol:  # the miss is at a pair whose own floor is lower
        tol = problem.geometry.default_residual
    measure = {"residual": "residual", "gap": "relative gap", "status": "violation"}[criterion]
    overrun = f", violation {found.violation:.2e}" if found.violation else ""
    return f"its best {measure} is {error:.2e} (gap {found.gap:.2e}{overrun}), above tol {tol:.2e}"
