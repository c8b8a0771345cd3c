"""The core's own measurement of a solver's answer. See docs/solving.md."""

import math
from typing import cast

import numpy as np

from occufrl._inputs import Floats
from occufrl.passes.forms import ROUNDING_FLOOR
from occufrl.polytopes.geometry.points import Certificate, Point, vector
from occufrl.regularizers.coupled import Coupled
from occufrl.solving import coupling
from occufrl.solving.problem import Answer, Problem

_MOST_OVERRUN = 1e-7


def certify(problem: Problem, answer: Answer) -> Certificate:
    """Rebuild the occupancy from the answer's policy and kernel, and bound its error."""
    if problem.objective is not None:
        # The tangent lies below a convex f, so a bound on the tangent's gap is one for f.
        point = problem.geometry.follow(answer)
        problem = problem.linearised(point)
        if not problem.scale < math.inf:
            return Certificate(point, math.inf, math.inf)
    if problem.budgets is not None:
        found = _certify_with_budgets(problem, answer)
    else:
        found = _certify_unconstrained(problem, problem.cost, answer)
    if problem.cvxpy_constraints:
        violation = max(found.violation, _own_violation(problem, found.point))
        return found._replace(residual=None, violation=violation)
    return found


def has_residual(problem: Problem) -> bool:
    """Whether the certificate has a residual, side constraints apart."""
    if problem.regularizer._separable:
        return problem.geometry.has_residual(problem.regularizer)
    return coupling.has_residual(problem.geometry, cast(Coupled, problem.regularizer))


def objective(problem: Problem, point: Point) -> float:
    """⟨cost, z⟩ + ψ(z) + objective(q)."""
    smooth = 0.0 if problem.objective is None else problem.objective(point.occupancy)[0]
    z = np.exp(problem.geometry.log_coordinates(point))
    with np.errstate(all="ignore"):
        return float(problem.cost @ z + problem.regularizer.value(z).sum()) + smooth


def _certify_unconstrained(problem: Problem, cost: Floats, answer: Answer) -> Certificate:
    geometry, psi = problem.geometry, problem.regularizer
    if psi._separable:
        return geometry.certify(cost, psi, answer)
    return coupling.certify_coupled(geometry, cost, cast(Coupled, psi), answer)


def _certify_with_budgets(problem: Problem, answer: Answer) -> Certificate:
    budgets, geometry = problem.budgets, problem.geometry
    assert budgets is not None
    prices = vector("budget_multipliers", answer.budget_multipliers, len(budgets.limits)).clip(0)
    cost = problem.priced(prices).cost
    point, gap, residual, _, unexplained = _certify_unconstrained(problem, cost, answer)
    overruns = budgets.overruns(point.occupancy)
    violation = float(overruns.max(initial=0.0))
    if residual is not None:
        unspent = float(np.minimum(prices, -overruns).max(initial=0.0))
        residual = max(residual, violation, unspent)
        if residual > geometry.default_residual:
            # A price is a float, so beside a large cost it cannot place the spending exactly.
            floor = ROUNDING_FLOOR * float(np.abs(cost) @ np.exp(geometry.log_coordinates(point)))
            over = violation if violation > min(floor, _MOST_OVERRUN) else 0.0
            unexplained = max(unexplained, over, unspent if unspent > floor else 0.0)
    gap = max(gap + float(prices @ (budgets.limits - budgets.costs @ point.occupancy)), 0.0)
    return Certificate(
        point._replace(budget_multipliers=prices), gap, residual, violation, unexplained
    )


def _own_violation(problem: Problem, point: Point) -> float:
    """The violation of the user's cvxpy constraints, with their own variables at their best."""
    import cvxpy as cp

    q = cp.Variable(problem.polytope.layout.shape)
    q.value = problem.polytope.table(point.occupancy)
    constraints = problem._own_constraints(q)
    if any(variable.value is None for one in constraints for variable in one.variables()):
        table, distance = q.value, cp.norm_inf(cp.vec(q - q.value, order="C"))
        cp.Problem(cp.Minimize(distance), constraints).solve(solver="CLARABEL")
        return math.inf if q.value is None else float(np.abs(q.value - table).max())
    return float(np.max([np.max(one.violation()) for one in constraints], initial=0.0))
