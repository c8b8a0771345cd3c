"""The linearised step of `response` on a model with cycles, where groups of states are balanced.

With r = dv − P dv − d cost − dλ, a pair moves by d ln q = s·r + (1 − s·c)·d ln m. The price λ of
a step moves so that Σq stays, if a constraint holds that.
"""

import numpy as np
from scipy import sparse

from occufrl._inputs import Floats
from occufrl.models.balances import Balances
from occufrl.numerics.sparse_lu import sparse_lu
from occufrl.passes.forms import summing_matrix
from occufrl.polytopes.geometry.cyclic import Cyclic
from occufrl.polytopes.geometry.points import NOTHING
from occufrl.solving.factorising import Change, Linearised, scale_rows


class CyclicResponse:
    """From a change of the cost to the `Change` of the step."""

    def __init__(self, geometry: Cyclic, terms: Linearised) -> None:
        self._owner, self._terms, log_q = geometry.network.owner, terms, terms.log_occupancy
        self._balances = balances = Balances(geometry.circulation, log_q)
        self._shares, q = balances.measure(log_q)[2], np.exp(log_q)
        self._total = q / q.sum() if geometry.holds_total(q) else None
        self._weighted = balances.jacobian(self._shares, terms.inverse_curvature)
        self._carried = 1 - terms.inverse_curvature * terms.coupling
        self._separable = bool(np.abs(self._carried).max() < 1e-12)
        if self._separable:
            self._solve = balances.solver(self._weighted, exact=True)
            self._by_price = None if self._total is None else self._at_one_price(np.ones(len(q)))
        else:
            self._solve = sparse_lu(self._whole_matrix())

    def __call__(self, cost: Floats) -> Change:
        move, levels = (self._of_separable if self._separable else self._of_coupled)(cost)
        masses = np.bincount(self._owner, self._terms.policy * move).astype(np.float64)
        return Change(move - masses[self._owner], masses, self._balances.values(levels), NOTHING)

    def _at_one_price(self, cost: Floats) -> tuple[Floats, Floats]:
        levels = self._solve(self._weighted @ cost)
        return self._terms.inverse_curvature * (self._balances.drops @ levels - cost), levels

    def _of_separable(self, cost: Floats) -> tuple[Floats, Floats]:
        """d ln q and the levels of dv."""
        move, levels = self._at_one_price(cost)
        if self._total is None or self._by_price is None:
            return move, levels
        rise = -(self._total @ move) / (self._total @ self._by_price[0])
        return move + rise * self._by_price[0], levels + rise * self._by_price[1]

    def _whole_matrix(self) -> sparse.sparray:
        """The balances, Σ π d ln q = d ln m and any total, in the levels, d ln m and any dλ."""
        terms, balances = self._terms, self._balances
        inverse_curvature = terms.inverse_curvature
        summing = summing_matrix(self._owner, len(balances.pinned) - 1)
        rows = [balances.jacobian(self._shares), summing * terms.policy]
        columns = [scale_rows(inverse_curvature, balances.drops)]
        columns.append(scale_rows(self._carried, summing.T))
        if self._total is not None:
            rows.append(self._total[None])
            columns.append(sparse.csr_array(-inverse_curvature[:, None]))
        self._rows = sparse.vstack([*map(sparse.csr_array, rows)], format="csr")
        self._moves = sparse.hstack(columns, format="csr")
        # Where s·c is tiny, it would be lost in Σ π (1 − s·c) − 1.
        matrix, n = (self._rows @ self._moves).tolil(), summing.shape[0]
        masses = np.arange(n + 1, 2 * n + 1)
        matrix[masses, masses] = -(summing @ (terms.policy * inverse_curvature * terms.coupling))
        pinned = np.flatnonzero(balances.pinned)
        matrix[pinned, pinned] = 1
        return matrix

    def _of_coupled(self, cost: Floats) -> tuple[Floats, Floats]:
        pushed = self._terms.inverse_curvature * cost
        unknowns = self._solve(self._rows @ pushed)
        return self._moves @ unknowns - pushed, unknowns[: len(self._balances.pinned)]
