"""A few budgets: dual ascent on their prices λ ≥ 0, with one warm solve for each trial.

The dual function is concave. Its gradient is the overrun costs·q(λ) − limits, and its Hessian is
costs·dq/dλ. One price is a scalar root. Several move together by Newton's method, and the worst
moves alone where that gains little.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import numpy as np

from occufrl.errors import SolverError
from occufrl.numerics.bounded import bounded_newton_step
from occufrl.numerics.roots import falling_root
from occufrl.polytopes.geometry.points import NOTHING
from occufrl.solving import Answer, Floats, Point, Problem
from occufrl.solving.derivative import Sensitivity
from occufrl.solving.response import has_response
from occufrl_solvers.methods import Method
from occufrl_solvers.newton_krylov.masses import TOLERANCE_SHARE

_MAX_STEPS = 100
_ACCURACY = 1e-8  # of the Hessian
_PROBE = 1e-5
# A line search ends once the dual's slope has shrunk to this share.
_FLAT = 0.1


class _Dual:
    """The prices last tried, and what they lead to."""

    def __init__(self, problem: Problem, solve: Method) -> None:
        assert problem.budgets is not None
        self._budgets, self._solve, self._geometry = problem.budgets, solve, problem.geometry
        tol = min(problem.tol or 1.0, self._geometry.default_residual)
        # The overrun must be known better than it is wanted.
        finer = problem.tol if self._geometry.residual_is_optional else tol / 20
        self._problem, self.steps = problem._replace(tol=finer), 0
        costs, limits, sizes = self._budgets.costs, self._budgets.limits, self._budgets.sizes
        self._slack = (limits - [problem.polytope.least_value(cost) for cost in costs]).clip(0)
        # Close to the least cost, the dear actions' occupancy is in proportion to the slack.
        scale = np.where(self._slack > 1e-13 * sizes, np.minimum(self._slack, sizes), sizes)
        self._target = np.maximum(TOLERANCE_SHARE * tol * scale, 1e-14 * sizes)
        earlier = NOTHING if problem.warm_start is None else problem.warm_start.budget_multipliers
        self._solve_at(earlier if len(earlier) == len(limits) else 0 * limits, problem.warm_start)

    def _solve_at(self, prices: Floats, near: Point | None) -> None:
        self._lagrangian = self._problem.priced(prices)._replace(warm_start=near)
        self.answers = self._solve(self._lagrangian)
        self.answer = next(self.answers)
        self._point = self._geometry.follow(self.answer)
        self.prices, self.steps = prices, self.steps + self.answer.iterations
        self._overrun: Floats = self._budgets.costs @ self._point.occupancy - self._budgets.limits
        #: How far each budget is from being kept, or from being spent if it has a price.
        self.errors = np.where(prices > 0, np.abs(self._overrun), self._overrun) / self._target

    def _move(self, prices: Floats) -> None:
        if not np.array_equal(prices, self.prices):
            self._solve_at(prices, self._point)

    def _natural_prices(self) -> Floats:
        """The prices at which the costs now met would add about 1 to each step's loss.

        Where hardly any cost is met, it is enough that the least one outweighs every loss.
        """
        costs, q = np.abs(self._budgets.costs), self._point.occupancy
        least = costs.min(axis=1, where=costs > 0, initial=1.0) / (
            1 + np.abs(self._problem.cost).max()
        )
        return np.asarray(1 / np.maximum(costs @ q / q.sum(), least))

    def settle(self, k: int) -> None:
        """Move one price to the root of ln(spending above the least / slack).

        That is nearly linear in λ for Shannon and in ln λ for a power, however large a cost is.
        """
        goal = max(self._slack[k], self._target[k] / 2)

        def excess(price: float) -> float:
            self._move(np.where(np.arange(len(self.prices)) == k, price, self.prices))
            spent = max(self._overrun[k] + self._slack[k], 1e-30 * goal)
            return 0.0 if self.errors[k] <= 1 else math.log(spent / goal)

        falling_root(excess, float(self.prices[k]), float(self._natural_prices()[k]))

    def newton_step(self) -> None:
        """Move the prices along Newton's direction, until the dual is nearly flat."""
        prices, direction = self.prices, self._direction()
        to_zero = np.divide(prices, -direction, out=prices + np.inf, where=direction < 0)
        first_slope = float(self._overrun @ direction)

        def slope(length: float) -> float:
            self._move(np.where(to_zero <= length * (1 + 1e-12), 0.0, prices + length * direction))
            share = float(self._overrun @ direction) / first_slope
            return 0.0 if abs(share) <= _FLAT or self.errors.max() <= 1 else share

        if first_slope > 0:
            falling_root(slope, 0.0, 1.0, float(to_zero.min()))

    def _direction(self) -> Floats:
        """The maximiser of the dual's quadratic model among prices that are not negative."""
        free, direction = (self.prices > 0) | (self.errors > 1), np.zeros(len(self.prices))
        prices, costs, overrun = self.prices[free], self._budgets.costs[free], self._overrun[free]
        # Where the dual is nearly flat, damping lets the prices grow tenfold and no more.
        farthest = 10 * (np.minimum(prices.clip(1), self._natural_prices()[free]) + prices)
        hessian = np.diag(np.abs(overrun * farthest).max() / farthest**2)
        with suppress(SolverError), np.errstate(all="ignore"):
            hessian -= costs @ np.transpose(self._changes(costs))
        direction[free] = bounded_newton_step(hessian, overrun, -prices, _ACCURACY)
        return direction

    def _changes(self, costs: Floats) -> list[Floats]:
        """dq/dλ for each of these budgets. A difference serves where there is no `Response`."""
        problem, point = self._lagrangian._replace(warm_start=self._point), self._point
        smooth = self._geometry.differentiable and problem.regularizer.steep
        if smooth and has_response(self._geometry):
            return [*map(Sensitivity(problem, point, _ACCURACY), costs)]
        probe = _PROBE * math.sqrt(1 + self.prices.max())
        moved = (problem._replace(cost=problem.cost + problem.spread(probe * c)) for c in costs)
        ends = (self._geometry.follow(next(self._solve(one))) for one in moved)
        return [(end.occupancy - point.occupancy) / probe for end in ends]


def solve_with_budgets(problem: Problem, solve: Method) -> Iterator[Answer]:
    """`solve` takes the problem without budgets."""
    dual = _Dual(problem, solve)
    for _ in range(_MAX_STEPS):
        worst, before = dual.errors.max(), dual.prices
        if worst <= 1:
            break
        if len(before) > 1 and before.any():
            dual.newton_step()
        if dual.errors.max() > 0.9 * worst:
            dual.settle(int(dual.errors.argmax()))
        if len(before) == 1 or np.array_equal(before, dual.prices):
            break
    # Better answers at the same prices help only if the prices are right.
    for answer in chain([dual.answer], dual.answers if dual.errors.max() <= 1e3 else []):
        yield answer._replace(budget_multipliers=dual.prices, iterations=dual.steps)
    raise SolverError("the budgets' prices did not settle; a limit may leave no room")
