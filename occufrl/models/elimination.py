"""Whether a chain's linear systems are worth factoring, and the pattern of their factors."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from occufrl._inputs import Integers
from occufrl.models.network import _indices
from occufrl.passes.forms import Flat

Rows = tuple[Integers, Integers]  # the start of each state's transitions, and their other ends

# In a banded order, which is quick to find and seldom better than the one used: elimination is the
# first choice up to this many operations a transition, and the last resort up to this many in all.
_CHEAP, _MOST_OPERATIONS = 400, 1e10
_MOST_ENTRIES = 20_000_000
_SMALL = 40  # states, for which no order is worth finding


def methods(start: Integers, column: Integers) -> tuple[bool, ...]:
    """True for elimination and False for iteration, in the order in which to try them."""
    n = len(start) - 1
    if n <= _SMALL:
        return (True,)
    links = _links(start, column)
    degree = np.diff(links.indptr)
    ordinary = degree <= 10 * np.median(degree) + 10
    if not ordinary.all():  # hubs, such as a state to which every other resets, go last
        links = links[ordinary][:, ordinary]
    rank = np.argsort(csgraph.reverse_cuthill_mckee(links, symmetric_mode=True))
    widths = rank - np.minimum.reduceat(rank[links.indices], links.indptr[:-1]) + n - len(rank)
    operations = float(widths @ widths.astype(float))
    if operations > _MOST_OPERATIONS or widths.sum() > _MOST_ENTRIES:
        return (False,)
    # A narrow band also means long paths, along which an iteration crawls.
    cheap = operations <= _CHEAP * len(column) * max(1.0, n / (4 * widths.mean() + 1))
    return (True,) if cheap else (False, True)


def patterns(backward: Rows, forward: Rows, *, direct: bool) -> tuple[Flat, Flat]:
    """For each direction, the fields of a `Chain` from `slot` to `earlier`."""
    n = len(backward[0]) - 1
    ends = [(_row_of(start), column) for start, column in (backward, forward)]
    if direct:
        rank, by_column = _factors(*backward)
        by_row = by_column.tocsr()
        shared = [
            rank,
            by_column.indptr,
            by_column.indices,
            by_row.indptr,
            by_row.data,
            by_row.indices,
        ]
        keys = _row_of(by_column.indptr) * n + by_column.indices
        slots = [_slots(rank[row], rank[column], keys, n) for row, column in ends]
    else:
        none, zeros = np.zeros(0, np.int64), np.zeros(n + 1, np.int64)
        shared = [none, zeros, none, zeros, none, none]
        slots = [np.where(row == column, row, n) for row, column in ends]
    shared = [_indices(part) for part in shared]
    return (_indices(slots[0]), *shared), (_indices(slots[1]), *shared)


def _factors(start: Integers, column: Integers) -> tuple[Integers, sparse.csc_array]:
    """Each state's place in the order of minimum degree, and L with its entries numbered."""
    from scipy.sparse.linalg import spilu

    from occufrl.passes.cycles import fill_in

    n = len(start) - 1
    rank, row = np.arange(n), _row_of(start)
    if n > _SMALL:
        # SciPy gives out its ordering only with a factorisation, so this one drops all it can.
        matrix = _links(start, column)
        matrix.data = np.where(matrix.indices == _row_of(matrix.indptr), 1.0, 1e-9)
        only_order = {"options": {"SymmetricMode": True}, "diag_pivot_thresh": 0, "drop_tol": 0.5}
        rank = spilu(matrix.T, permc_spec="MMD_AT_PLUS_A", **only_order).perm_c.astype(np.int64)
    high, low = np.maximum(rank[row], rank[column]), np.minimum(rank[row], rank[column])
    order = np.argsort(high)
    rows = np.searchsorted(high[order], np.arange(n + 1)), low[order]
    row_start, earlier = fill_in(*rows, min(n * n // 2, 4 * _MOST_ENTRIES))
    if not len(row_start):
        raise MemoryError("the factors of this model's chain would be too large")
    lower = sparse.csr_array((np.ones(len(earlier), bool), earlier, row_start), (n, n)).tocsc()
    lower.data = np.arange(len(earlier))
    return rank, lower


def _slots(row: Integers, column: Integers, keys: Integers, n: int) -> Integers:
    place = np.searchsorted(keys, np.minimum(row, column) * n + np.maximum(row, column))
    return np.where(row == column, row, n + place + len(keys) * (row < column))


def _links(start: Integers, column: Integers) -> sparse.csr_matrix:
    """The symmetric pattern, with its diagonal."""
    n, row = len(start) - 1, _row_of(start)
    ends = np.concatenate([row, column, np.arange(n)]), np.concatenate([column, row, np.arange(n)])
    return sparse.csr_matrix((np.ones(len(ends[0])), ends), (n, n))


def _row_of(start: Integers) -> Integers:
    return np.repeat(np.arange(len(start) - 1), np.diff(start))
