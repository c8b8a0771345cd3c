"""The core's own measurement of a solver's answer. See docs/solving.md."""

import math
from typing import cast

import numpy as np

from occufrl import passes
from occufrl._inputs import Floats
from occufrl._late import cp
from occufrl.passes.forms import ROUNDING_FLOOR
from occufrl.polytopes.geometry.base import Geometry
from occufrl.polytopes.geometry.points import NOTHING, Answer, Certificate, Point, vector
from occufrl.regularizers.coupled import Coupled
from occufrl.solving.problem import Problem

_MOST_OVERRUN = 1e-7
# In the gap a lighter state counts as this light, which is 0 all the same and keeps its policy.
_LEAST_LOG_MASS = -800.0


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
    geometry, psi = problem.geometry, problem.regularizer
    if psi._causal_alone and not geometry.differentiable:
        return True
    separable = psi if psi._separable else cast(Coupled, psi).inner
    return separable is not None and geometry.has_residual(separable)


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
    return _certify_coupled(geometry, cost, cast(Coupled, psi), answer)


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
    q = cp.Variable(problem.polytope.layout.shape)
    q.value = problem.polytope.table(point.occupancy)
    constraints = problem._own_constraints(q)
    if any(variable.value is None for one in constraints for variable in one.variables()):
        table, distance = q.value, cp.norm_inf(cp.vec(q - q.value, order="C"))
        cp.Problem(cp.Minimize(distance), constraints).solve(solver="CLARABEL")
        return math.inf if q.value is None else float(np.abs(q.value - table).max())
    return float(np.max([np.max(one.violation()) for one in constraints], initial=0.0))


def _certify_coupled(geometry: Geometry, cost: Floats, psi: Coupled, answer: Answer) -> Certificate:
    """The geometry's residual with the masses' terms linearised, and the gap of the whole ψ."""
    with np.errstate(all="ignore"):
        if psi._causal_alone and not geometry.differentiable:
            found = _soft_bellman_error(geometry, cost, psi, geometry.follow(answer))
        elif psi.inner is not None and geometry.has_residual(psi.inner):
            slope = psi.mass_slope(geometry.follow(answer).log_mass)
            linear = (cost + slope[psi.state]) / psi.unit
            claim = answer._replace(multipliers=np.divide(answer.multipliers, psi.unit))
            found = geometry.measure(linear, psi.inner, claim)._replace(gap=math.inf)
        else:
            found = geometry.measure(cost, psi, answer)
    point = found.point
    log_mass = np.where(point.log_mass > -np.inf, point.log_mass, _LEAST_LOG_MASS)
    log_z = geometry.log_coordinates(point._replace(log_mass=log_mass))
    return geometry.bound_gap(found, cost, psi, answer, log_z)


def _soft_bellman_error(
    geometry: Geometry, cost: Floats, psi: Coupled, point: Point
) -> Certificate:
    """Under the loss cost + w ln π, each action is as good as any and each row is the cheapest.

    No mass enters that, so it holds even at states to which the chosen kernel sends none.
    """
    net, temperature = geometry.network, psi.causal[psi.state]
    loss = cost + temperature * point.log_policy
    sets = geometry.polytope.row_sets
    values, action_values, _ = passes.plan(net, sets, loss, NOTHING, point.policy, 1.0)
    onward = np.exp(point.log_transitions) * values[net.out_state]
    chosen = loss + np.bincount(net.sources(), onward, net.n_pairs)
    errors = np.maximum(np.abs(action_values - values[net.owner]), chosen - action_values)
    residual = float(np.nan_to_num(errors / temperature, nan=np.inf, posinf=np.inf).max())
    return Certificate(point._replace(multipliers=values), math.inf, residual, 0.0, residual)
