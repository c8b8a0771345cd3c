"""A primal-dual interior-point method on the policy, for minimisers that can have zeros.

With g the whole gradient, the step has g + Pv − v = z ≥ 0 and π·z = 0. The path holds π·z at μ, at
every state alike, and Mehrotra's predictor and corrector lower μ. Each budget has a slack and a
price, whose product is held at μ too.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from occufrl.errors import SolverError
from occufrl.polytopes.budgets import Budgets
from occufrl.solving import Answer, Floats, Point, Problem
from occufrl.solving.certificate import objective
from occufrl.solving.derivative import with_curvature
from occufrl.solving.factorising import Change
from occufrl.solving.response import Response, linearise

_MAX_STEPS, _MAX_ANSWERS = 150, 8
_TO_BOUNDARY = 0.99
# The share of the allowed gap at which answers begin.
_GAP_SHARE = 0.1


class _Iterate(NamedTuple):
    point: Point
    values: Floats
    primal: Floats  # π, and then each budget's slack
    dual: Floats  # z, and then each budget's price


class _Move(NamedTuple):
    change: Change
    primal: Floats  # relative, as is the next
    dual: Floats

    def longest(self) -> float:
        return 1 / max(1e-9, -self.primal.min(), -self.dual.min())


class _System:
    """Newton's equations at one iterate, factorised once."""

    def __init__(self, problem: Problem, budgets: Budgets, here: _Iterate) -> None:
        net, point, psi = problem.network, here.point, problem.regularizer
        self._problem, self._budgets, self._here = problem, budgets, here
        slack, prices = np.split(here.dual, [net.n_pairs])
        terms = linearise(problem.geometry, psi, point, slack)
        self._response = Response(problem.geometry, terms, factorise=True)
        self._advantage = problem.linearised(point).cost + psi.slope(point.log_coordinates(net))
        self._advantage += prices @ budgets.costs + net.kernel() @ here.values
        self._advantage -= here.values[net.owner]
        if problem.polytope.layout.average:  # the gain, which would swamp a vanishing z
            self._advantage -= point.occupancy @ (self._advantage - slack)
        self._by_price = [self._respond(cost) for cost in budgets.costs]
        #: Where ψ is stiff, as Tsallis is at a rare state, π·z is held that much higher.
        self.weights = np.r_[1 + terms.coupling, np.ones(len(prices))]
        self.infeasibility = float(point.occupancy @ np.abs(self._advantage - slack))

    def move(self, products: Floats) -> _Move:
        """Toward the point at which primal·dual = `products`."""
        here, size = self._here, self._problem.network.n_pairs
        unspent, prices = here.primal[size:], here.dual[size:]
        wanted = products / (here.primal * here.dual)
        change, relative = self._respond(self._advantage - wanted[:size] * here.dual[:size]), prices
        if len(prices):
            matrix = np.diag(unspent / prices) - np.array([*map(self._spent, self._by_price)]).T
            overrun = self._budgets.costs @ here.point.occupancy - self._budgets.limits
            raised = np.linalg.solve(
                matrix, overrun + self._spent(change) + wanted[size:] * unspent
            )
            for amount, other in zip(raised, self._by_price, strict=True):
                change = Change._make(a + amount * b for a, b in zip(change, other, strict=True))
            relative = wanted[size:] - 1 - raised / prices
        primal = np.r_[change.log_policy, relative]
        return _Move(change, primal, wanted - 1 - primal)

    def _respond(self, cost: Floats) -> Change:
        q = self._here.point.occupancy
        whole = with_curvature(self._response, self._problem.objective, q, cost, 1e-8).cost
        return self._response(whole, 0.0)

    def _spent(self, change: Change) -> Floats:
        moved = self._here.point.occupancy * change.log_occupancy(self._problem.network)
        return self._budgets.costs @ moved


def follow_central_path(problem: Problem) -> Iterator[Answer]:
    """Answers to a problem with a known kernel, budgets included."""
    size = problem.network.n_pairs
    budgets = problem.budgets or Budgets(np.empty((0, size)), np.empty(0), np.empty(0))
    point = problem.geometry.point_of(np.zeros(size))
    primal = np.r_[point.policy, np.ones(len(budgets.limits))]
    with np.errstate(all="ignore"):
        stiffness = linearise(problem.geometry, problem.regularizer, point).coupling
    level = 1 + problem.linearised(point).scale
    here = _Iterate(point, point.multipliers, primal, level / primal)
    here.dual[:size] *= 1 + stiffness
    answers = 0
    for steps in range(1, _MAX_STEPS):
        with np.errstate(all="ignore"):
            here, gap = _advance(problem, budgets, here)
        if not np.isfinite(gap) or answers == _MAX_ANSWERS:
            break
        allowed = problem.tolerance("gap") * max(1.0, abs(objective(problem, here.point)))
        if answers or gap <= _GAP_SHARE * allowed:
            answers += 1
            answer = Answer(here.point.log_policy, here.values, steps, method="interior point")
            yield answer._replace(budget_multipliers=here.dual[size:])
    raise SolverError("its interior-point method converged no further")


def _advance(problem: Problem, budgets: Budgets, here: _Iterate) -> tuple[_Iterate, float]:
    """The next iterate, and an estimate of its gap."""
    system, size = _System(problem, budgets, here), problem.network.n_pairs
    products = here.primal * here.dual
    level, predictor = np.mean(products / system.weights), system.move(np.zeros(len(products)))
    length = min(1.0, predictor.longest())
    reached = products * (1 + length * predictor.primal) * (1 + length * predictor.dual)
    centring = max(np.mean(reached / system.weights) / level, 0.1) ** 3
    bend = length * products * predictor.primal * predictor.dual
    move = system.move(centring * level * system.weights - bend)
    length = min(1.0, _TO_BOUNDARY * move.longest())

    primal, dual = here.primal * (1 + length * move.primal), here.dual * (1 + length * move.dual)
    values = here.values + length * move.change.multipliers
    if not np.isfinite(primal).all():
        return here, np.inf
    point = problem.geometry.follow(Answer(np.log(primal[:size]), values))
    primal[:size] = point.policy
    gap = float(point.occupancy @ dual[:size] + primal[size:] @ dual[size:])
    return _Iterate(point, values, primal, dual), gap + (1 - length) * system.infeasibility
