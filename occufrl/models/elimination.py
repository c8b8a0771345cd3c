"""Whether a chain's linear systems are worth factoring, and the pattern of their factors.

A chain is given by the `start` of each state's transitions, and the `column` that each enters.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import spilu

from occufrl import passes
from occufrl._inputs import Integers
from occufrl.models.network import _indices
from occufrl.passes.forms import Flat, rows_of

# In a banded order, which is quick to find and seldom better than the one used: elimination is the
# first choice up to this many operations a transition, and the last resort up to this many in all.
_CHEAP, _MOST_OPERATIONS = 40, 5e10
_MOST_ENTRIES = 20_000_000
_SMALL = 40  # states, for which no order is worth finding
#: For a kernel that can do without elimination.
NO_PATTERN = (_indices(np.zeros(0, np.int64)),) * 8


class Effort(NamedTuple):
    """What elimination takes, and the methods to try in turn: True for it, False to iterate."""

    operations: float
    methods: tuple[bool, ...]


def effort(start: Integers, column: Integers) -> Effort:
    n = len(start) - 1
    if n <= _SMALL:
        return Effort(n**3 / 3, (True,))
    links = _links(start, column)
    degree = np.diff(links.indptr)
    ordinary = degree <= 10 * np.median(degree) + 10
    if not ordinary.all():  # hubs, such as a state to which every other resets, go last
        links = links[ordinary][:, ordinary]
    rank = np.argsort(csgraph.reverse_cuthill_mckee(links, symmetric_mode=True))
    widths = rank - np.minimum.reduceat(rank[links.indices], links.indptr[:-1]) + n - len(rank)
    operations = float(widths @ widths.astype(float))
    # A narrow band also means long paths, along which an iteration crawls.
    length = n / (2 * widths.mean() + 1)
    if operations <= _CHEAP * len(column) * max(1.0, length) ** 2:
        return Effort(operations, (True,))
    feasible = operations <= _MOST_OPERATIONS and widths.sum() <= _MOST_ENTRIES
    return Effort(operations, (False, True) if feasible else (False,))


def pattern(start: Integers, column: Integers) -> Flat:
    """The fields of a `Pattern`."""
    n, (rank, lower) = len(start) - 1, _factors(start, column)
    by_row, row, column = lower.tocsr(), rank[rows_of(start)], rank[column]
    keys = rows_of(lower.indptr) * n + lower.indices
    place = np.searchsorted(keys, np.minimum(row, column) * n + np.maximum(row, column))
    slots = (
        np.where(row == column, 2 * len(keys), place + len(keys) * upper)
        for upper in (row < column, row > column)
    )
    rows = by_row.indptr, by_row.data, by_row.indices
    return tuple(map(_indices, (rank, lower.indptr, lower.indices, *rows, *slots)))


def _factors(start: Integers, column: Integers) -> tuple[Integers, sparse.csc_array]:
    """Each state's place in the order of minimum degree, and L with its entries numbered."""
    n = len(start) - 1
    rank, row = np.arange(n), rows_of(start)
    if n > _SMALL:
        # SciPy gives out its ordering only with a factorisation, so this one drops all it can.
        matrix = _links(start, column)
        matrix.data = np.where(matrix.indices == rows_of(matrix.indptr), 1.0, 1e-9)
        only_order = {"options": {"SymmetricMode": True}, "diag_pivot_thresh": 0, "drop_tol": 0.5}
        rank = spilu(matrix.T, permc_spec="MMD_AT_PLUS_A", **only_order).perm_c.astype(np.int64)
    high, low = np.maximum(rank[row], rank[column]), np.minimum(rank[row], rank[column])
    order = np.argsort(high)
    rows = np.searchsorted(high[order], np.arange(n + 1)), low[order]
    row_start, earlier = passes.fill_in(*rows, min(n * n // 2, 4 * _MOST_ENTRIES))
    if not len(row_start):
        raise MemoryError("the factors of this model's chain would be too large")
    lower = sparse.csr_array((np.ones(len(earlier), bool), earlier, row_start), (n, n)).tocsc()
    lower.data = np.arange(len(earlier))
    return rank, lower


def _links(start: Integers, column: Integers) -> sparse.csr_matrix:
    """The symmetric pattern, with its diagonal."""
    n, row = len(start) - 1, rows_of(start)
    ends = np.concatenate([row, column, np.arange(n)]), np.concatenate([column, row, np.arange(n)])
    return sparse.csr_matrix((np.ones(len(ends[0])), ends), (n, n))
