"""Implicit differentiation of a step, and the same linear solve for Newton's method."""

from typing import NamedTuple

import numpy as np

from occufrl._inputs import Floats
from occufrl.errors import InputError, SolverError
from occufrl.polytopes.geometry.points import Point
from occufrl.solving.problem import Problem
from occufrl.solving.response import Response, has_response, linearise
from occufrl.solving.smooth import SmoothTerm

_ACCURACY = 1e-10
_MOST_RESIDUAL = 1e-6
_MOST_PRODUCTS = 300


class WholeChange(NamedTuple):
    """y = d cost + η∇²f·dq(y), the change that the regularizer meets, and its relative residual."""

    cost: Floats
    residual: float


def with_curvature(
    response: Response, objective: SmoothTerm | None, q: Floats, cost: Floats, accuracy: float
) -> WholeChange:
    """GMRES measures y against the regularizer's curvature, as the certificate does."""
    if objective is None:
        return WholeChange(cost, 0.0)
    from occufrl.numerics.gmres import gmres

    weights = response.terms.inverse_curvature

    def product(scaled: Floats) -> Floats:
        log_change = response(scaled / weights, accuracy / 1e3).log_occupancy(response.network)
        if not np.isfinite(bend := objective.hessian_times(q, log_change)).all():
            raise SolverError("the objective's gradient is not finite near the step")
        return scaled - weights * bend

    scaled, residual = gmres(product, cost * weights, accuracy, min(len(q), _MOST_PRODUCTS))
    return WholeChange(scaled / weights, residual)


class Sensitivity:
    """The map from a change of the cost to the change of q, both on the network's pairs."""

    def __init__(self, problem: Problem, point: Point, accuracy: float = _ACCURACY) -> None:
        self._problem, self._q, self._accuracy = problem, point.occupancy, accuracy
        geometry, costs = problem.geometry, list[Floats]()
        terms = linearise(geometry, problem.regularizer, point)
        self._response = Response(geometry, terms)
        if problem.budgets is not None:
            costs += list(problem.budgets.costs[point.budget_multipliers > 0])
        # A cost that all policies pay alike binds nothing.
        self._active = [
            (cost / np.sqrt(-cost @ change), change / np.sqrt(-cost @ change))
            for cost, change in zip(costs, map(self._unconstrained, costs), strict=True)
            if -cost @ change > 1e-9 * (self._q * terms.inverse_curvature) @ cost**2
        ]

    def __call__(self, cost: Floats) -> Floats:
        change = self._unconstrained(cost)
        if self._active:
            # The prices move so that each active budget stays spent.
            costs, by_price = np.swapaxes(self._active, 0, 1)
            change -= np.linalg.lstsq(costs @ by_price.T, costs @ change, rcond=1e-8)[0] @ by_price
        return change

    def _unconstrained(self, cost: Floats) -> Floats:
        problem, response, accuracy = self._problem, self._response, self._accuracy
        # Scaled to 1, so that no norm underflows or overflows.
        size = float(np.abs(cost).max()) or 1.0
        whole = with_curvature(response, problem.objective, self._q, cost / size, accuracy)
        change = size * self._q * response(whole.cost, accuracy).log_occupancy(problem.network)
        if not (whole.residual <= 1e3 * accuracy and np.isfinite(change).all()):
            raise SolverError("the derivative's linear solve did not converge; try a smaller eta")
        return change


class Derivative:
    """The map from a change of the losses to the change of q, both as tables."""

    def __init__(self, problem: Problem, point: Point, residual: float | None) -> None:
        if reason := _obstacle(problem, residual):
            raise InputError(
                f"there is no derivative {reason}. It covers known transitions with a regularizer "
                'whose minimiser has no zeros, Shannon() with on="triples", objectives and budgets'
            )
        self._problem, self._sensitivity = problem, Sensitivity(problem, point)

    def __call__(self, direction: Floats) -> Floats:
        polytope = self._problem.polytope
        cost = self._problem.eta * direction.take(polytope.network.pairs)
        return polytope.table(self._sensitivity(cost))


def _obstacle(problem: Problem, residual: float | None) -> str | None:
    if problem.cvxpy_constraints:
        return "under cvxpy constraints"
    if not has_response(problem.geometry):
        return "over a confidence polytope with a discount"
    if not problem.geometry.differentiable:
        return "on pairs over a confidence polytope, where the chosen kernel can jump"
    if residual is None or not problem.regularizer.steep:
        return f"for {problem.regularizer!r}{' on triples' * problem.on_triples}"
    if residual > _MOST_RESIDUAL:
        return f'at a step whose residual is {residual:.1e}, as solver="newton" would improve'
    return None
