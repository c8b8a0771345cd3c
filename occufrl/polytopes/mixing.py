"""The linear program under budgets, by mixing plans (Dantzig and Wolfe's decomposition).

A small program finds the best mixture of the plans so far, and its prices λ. Backward induction on
loss + λ·costs gives the next plan, or proves that none would help. The small program is solved in
whole numbers, so no scale of losses or costs can mislead it.
"""

from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from occufrl._inputs import Floats
from occufrl.errors import SolverError

# The share of a plan's costs that rounding may have added.
_ROUNDING = 1e-13
_MAX_PLANS = 20_000
# The rows of the tableau that hold the reduced costs of the two objectives.
_LOSS, _OVERRUN = -2, -1


class Vertex(NamedTuple):
    """A plan on a network. `rows` is empty if the kernel is known."""

    policy: Floats
    occupancy: Floats
    rows: Floats


class Mixture(NamedTuple):
    """Plans with their weights, the heaviest first.

    If no mixture keeps the budgets, this one overruns them least, and `proof` has prices under
    which every plan costs more than the limits allow.
    """

    plans: list[Vertex]
    weights: Floats
    proof: Floats | None = None
    prices: Floats | None = None  # of the costs, in units of the loss; None where no budget binds


def best_mixture(
    cheapest: Callable[[Floats], Vertex], loss: Floats, costs: Floats, limits: Floats, sizes: Floats
) -> Mixture:
    """argmin ⟨q, loss⟩ with costs·q ≤ limits. An overrun is measured against `sizes`."""
    objectives, slack = np.vstack([costs, loss]), _ROUNDING * np.abs(costs)

    def figures(plan: Vertex) -> tuple[Floats, float]:
        totals = objectives @ plan.occupancy
        return totals[:-1] - limits - slack @ plan.occupancy, float(totals[-1])

    first = cheapest(loss)
    overruns, value = figures(first)
    if overruns.max() <= 0:
        return Mixture([first], np.ones(1))
    master = _Master(first, overruns, value, sizes)
    for _ in range(_MAX_PLANS):
        prices = master.prices()
        plan = cheapest(prices @ objectives)
        if not master.improved_by(plan, *figures(plan)):
            if master.goal != _LOSS:
                return master.mixture(prices[:-1])
            return master.mixture(None)._replace(prices=prices[:-1] / prices[-1])
    raise SolverError(f"the linear program under budgets did not end within {_MAX_PLANS:,} plans")


class _Master:
    """min Σ w·loss with Σ w·overruns ≤ t·sizes, Σ w = 1 and w ≥ 0, once t has been brought to 0.

    It is the simplex method with Bland's rule and Edmonds' division-free pivots: the true tableau
    is `_table / _divisor`. The columns are the K slacks, the right-hand side, t, and the plans.
    The first K + 1 of them are also the inverse of the basis.
    """

    def __init__(self, plan: Vertex, overruns: Floats, loss: float, sizes: Floats) -> None:
        self._size = size = len(sizes)
        self._table: Any = np.eye(size + 3, size + 1, dtype=np.int64).astype(object)
        self._divisor, self._basis = 1, list(range(size + 1))
        self._plans: list[Any] = [None] * (size + 1)
        self.goal = _OVERRUN
        self._append(None, [*(-sizes).tolist(), 0.0, 0.0, 1.0])
        self._append(plan, [*overruns.tolist(), 1.0, loss, 0.0])
        self._pivot(size, size + 2)
        shares = [Fraction(o) / Fraction(s) for o, s in zip(overruns, sizes, strict=True)]
        self._pivot(shares.index(max(shares)), size + 1)

    def prices(self) -> Floats:
        """The weights of the costs and of the loss in the next plan's objective, at most 1."""
        weights = [*self._table[self.goal, : self._size], self._divisor * (self.goal == _LOSS)]
        largest = max(weights)
        return np.array([weight / largest for weight in weights])

    def improved_by(self, plan: Vertex, overruns: Floats, loss: float) -> bool:
        """Take the plan in and solve again, unless it cannot help."""
        self._append(plan, [*overruns.tolist(), 1.0, loss, 0.0])
        if self._table[self.goal, -1] >= 0:
            return False
        before, divisor = self._table[self.goal, self._size], self._divisor
        self._optimise()
        if self.goal == _OVERRUN and not self._table[_OVERRUN, self._size]:
            self._drop_overrun()
            self._optimise()
        elif before * self._divisor != self._table[self.goal, self._size] * divisor:
            self._forget()  # only after progress, so that it cannot cause a cycle
        return True

    def mixture(self, proof: Floats | None) -> Mixture:
        used = [
            (int(amount) * self._plans[column][1] / self._divisor, self._plans[column][0])
            for column, amount in zip(self._basis, self._table[:, self._size], strict=False)
            if column > self._size + 1 and amount
        ]
        weights, plans = zip(*sorted(used, key=lambda one: -one[0]), strict=True)
        return Mixture(list(plans), np.array(weights), proof)

    def _append(self, plan: Vertex | None, entries: list[float]) -> None:
        """A float is a whole number over a power of 2, so some multiple of a column is whole."""
        ratios = [entry.as_integer_ratio() for entry in entries]
        scale = max(below for _, below in ratios)
        whole = np.array([above * (scale // below) for above, below in ratios], dtype=object)
        column = self._table[:, : self._size + 1] @ whole[:_LOSS]
        column[_LOSS:] += self._divisor * whole[_LOSS:]
        self._table = np.concatenate([self._table, column[:, None]], axis=1)
        self._plans.append((plan, scale))

    def _optimise(self) -> None:
        size = self._size
        while True:
            reduced = enumerate(self._table[self.goal].tolist())
            entering = next((j for j, cost in reduced if cost < 0 and j != size), None)
            if entering is None:
                return
            rates, amounts = self._table[:, entering].tolist(), self._table[:, size].tolist()
            leaving, *others = (row for row in range(size + 1) if rates[row] > 0)
            for row in others:
                ours, theirs = amounts[row] * rates[leaving], amounts[leaving] * rates[row]
                if (ours, self._basis[row]) < (theirs, self._basis[leaving]):
                    leaving = row
            self._pivot(leaving, entering)

    def _pivot(self, row: int, column: int) -> None:
        table, pivot = self._table, self._table[row, column]
        following = (table * pivot - table[:, column, None] * table[row]) // self._divisor
        following[row] = table[row]
        self._table, self._divisor = following if pivot > 0 else -following, abs(pivot)
        self._basis[row] = column

    def _drop_overrun(self) -> None:
        """t is 0: take it out of the basis for good, and turn to the loss."""
        overrun = self._size + 1
        if overrun in self._basis:
            row = self._basis.index(overrun)
            self._pivot(row, next(k for k in range(self._size) if self._table[row, k]))
        self._table[:, overrun], self.goal = 0, _LOSS

    def _forget(self) -> None:
        """Drop the oldest unused plan from a wide tableau."""
        if len(self._plans) > 3 * self._size + 10:
            unused = (j for j in range(self._size + 2, len(self._plans)) if j not in self._basis)
            oldest = next(unused)
            self._table = np.delete(self._table, oldest, axis=1)
            self._basis = [column - (column > oldest) for column in self._basis]
            del self._plans[oldest]
