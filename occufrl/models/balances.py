"""The flow equations of a network with cycles, written so that nothing cancels in them.

A group of states may carry e¹⁰⁰ times more flow within itself than ever enters it. Each state's
balance is then blind to what enters. So one state of the group gives up its own equation for the
group's, ln(flow out) = ln(flow in), summed over the border alone. The unknown that goes with that
equation is the level of v on the whole group. Both changes are invertible, and they leave Newton's
matrix with entries of order 1.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dgetrf, dgetrs

from occufrl import passes
from occufrl._inputs import Floats, Integers
from occufrl.errors import SolverError
from occufrl.models.chains import Chains
from occufrl.numerics.sparse_lu import Solve, sparse_lu
from occufrl.passes.forms import DEEP

_MOST_DENSE = 20_000  # entries of a matrix of states by pairs, up to which sparse ones are slower
# Where an iteration suits the model, a factorisation still takes its place up to this much work.
_CHEAP_OPERATIONS = 1e8
_ROUGH, _EXACT, _MOST_PRODUCTS = 1e-7, 1e-12, 400


class Circulation(NamedTuple):
    """The transitions without self loops, and a last node at which episodes end and begin again.

    The flow on an edge is its chance times q at its pair. An edge to a start has no pair.
    """

    chains: Chains
    tails: Integers
    heads: Integers
    pairs: Integers
    chances: Floats
    log_chances: Floats

    @classmethod
    def of(cls, chains: Chains) -> "Circulation":
        net, sources = chains.without_loops[0], chains.graph.sources
        n, size = net.n_states, net.n_pairs
        tails = np.concatenate([net.owner[sources], net.owner, np.full(n, n)])
        heads = np.concatenate([net.out_state, np.full(size, n), np.arange(n)])
        pairs = np.concatenate([sources, np.arange(size), np.full(n, size)])
        chances = np.concatenate([net.out_probability, chains.exits, net.initial])
        on = chances > 0
        return cls(chains, tails[on], heads[on], pairs[on], chances[on], np.log(chances[on]))


class Balances:
    """An equation for each node, for the groups that are nearly closed at this ln q.

    The heaviest node's equation follows from the others. It is left empty, and its v stays.
    """

    def __init__(self, graph: Circulation, log_q: Floats) -> None:
        self._graph, self._shape = graph, (graph.chains.network.n_states + 1, len(log_q))
        flows, n = np.append(log_q, 0.0).take(graph.pairs) + graph.log_chances, self._shape[0]
        order = np.argsort(-flows)
        self._around, times = passes.nest_groups(graph.tails, graph.heads, flows, order, n)
        self._sides, edges = passes.list_crossings(graph.tails, graph.heads, self._around, times)
        self._pairs, self._log_chances = graph.pairs.take(edges), graph.log_chances.take(edges)
        self._signs = 1.0 - 2 * (self._sides & 1)
        #: 1 at the nodes without an equation.
        self.pinned = (times[:-1] == n).astype(np.float64)
        #: From the levels to v(x) − Σ P v(x′) on the pairs.
        self.drops = self._matrix(graph.chances.take(edges)).T

    def measure(self, log_q: Floats) -> tuple[Floats, Floats, Floats]:
        """Each equation's ln(out/in), the unit in which that counts, and the crossings' shares."""
        flows = np.append(log_q, 0.0).take(self._pairs) + self._log_chances
        totals, shares = passes.log_totals(self._sides, flows, 2 * self._shape[0])
        return totals[::2] - totals[1::2], np.maximum(1.0, totals[::2] * (-1 / DEEP)), shares

    def jacobian(self, shares: Floats, weights: Floats | None = None) -> Any:
        """The derivative of ln(out/in) in ln q, with its columns times `weights`."""
        if weights is not None:
            shares = shares * np.append(weights, 0.0).take(self._pairs)
        return self._matrix(shares)

    def solver(self, weighted: Any, *, exact: bool = False) -> Solve:
        """From changes of the equations to the levels that make them, if d ln q = weights·drops.

        `weighted` is the `jacobian` with those weights. Unless `exact`, an iteration stops early.
        """
        if isinstance(weighted, np.ndarray):
            return _dense_lu(weighted @ self.drops + np.diag(self.pinned))
        matrix = weighted @ self.drops + sparse.diags_array(self.pinned)
        graph = self._graph.chains.graph
        if graph.methods[0] or graph.operations <= _CHEAP_OPERATIONS:
            return sparse_lu(matrix, pivoting=False)
        return partial(_iterate, matrix, _EXACT if exact else _ROUGH)

    def values(self, levels: Floats) -> Floats:
        """v: at each state, its own level plus those of the groups around it."""
        values, around, n = levels.copy(), self._around, len(levels)
        while len(inner := np.flatnonzero(around < n)):  # each round doubles the groups added
            values[inner] += values[around[inner]]
            around = np.append(around, n)[around]
        return values[:-1] - float(values[-1])

    def _matrix(self, entries: Floats) -> Any:
        """Equations by pairs, with + for a crossing that leaves and − for one that enters."""
        (n, size), rows, entries = self._shape, self._sides >> 1, self._signs * entries
        if n * size <= _MOST_DENSE:
            sums = np.bincount(rows * (size + 1) + self._pairs, entries, n * (size + 1))
            return sums.reshape(n, size + 1)[:, :size]
        kept = self._pairs < size
        return sparse.csr_array((entries[kept], (rows[kept], self._pairs[kept])), self._shape)


def _dense_lu(matrix: Floats) -> Solve:
    factors, order, singular = dgetrf(matrix)
    if singular:
        raise SolverError("its linearised equations are singular to rounding")
    return lambda right: dgetrs(factors, order, right)[0]


def _iterate(matrix: sparse.csr_array, reduction: float, right: Floats) -> Floats:
    from occufrl.numerics.gmres import gmres

    scales: Floats = 1 / matrix.diagonal()
    scaled, left = gmres(lambda x: matrix @ (scales * x), right, reduction, _MOST_PRODUCTS)
    if not left <= 1e4 * reduction:
        raise SolverError("its linearised equations are too large to factorise, and GMRES stalls")
    return scales * scaled
