"""Which pairs of a stationary model let an episode go on, and end."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from occufrl._inputs import Booleans, Floats
from occufrl.models.layers import entry_rows
from occufrl.models.network import _indices
from occufrl.passes.forms import Network, read_only_network


def usable_pairs(
    kernel: sparse.csr_array, allowed: Booleans, goal: Booleans, *, must_end: bool
) -> Booleans:
    """The allowed pairs after which some policy stays on allowed pairs until the goal.

    If it `must_end`, it has to get there with probability 1.
    """
    usable = allowed & ~goal[:, None]
    while True:
        alive = goal | usable.any(axis=1)
        if must_end:
            alive = _spread(kernel, usable, goal, backward=True)
        fewer = _avoiding(kernel, usable & alive[:, None], ~alive)
        if np.array_equal(fewer, usable):
            return usable
        usable = fewer


def can_circle(kernel: sparse.csr_array, reachable: Booleans) -> bool:
    """Whether some policy stays on these pairs for ever."""
    return bool(_avoiding(kernel, reachable, reachable.sum(axis=1) == 0).any())


def cyclic_network(
    kernel: sparse.csr_array, usable: Booleans, initial: Floats, discount: float
) -> Network:
    """One layer whose transitions, times γ, stay inside it. Those into a goal are left out."""
    kept = _spread(kernel, usable, initial > 0, backward=False) & usable.any(axis=1)
    pairs = np.flatnonzero(usable & kept[:, None])
    leaving = kernel[pairs][:, kept] * discount
    entering = leaving.tocsc()
    owner = (np.cumsum(kept) - 1)[pairs // usable.shape[1]]
    first_pair = np.searchsorted(owner, np.arange(kept.sum() + 1))
    return read_only_network(
        *map(_indices, (np.array([0, kept.sum()]), first_pair, owner)),
        initial[kept],
        *(_indices(leaving.indptr), _indices(leaving.indices), leaving.data),
        *(_indices(entering.indptr), _indices(entering.indices), entering.data),
        np.zeros(1, dtype=bool),
        pairs,
    )


def _avoiding(kernel: sparse.csr_array, allowed: Booleans, dead: Booleans) -> Booleans:
    if not dead.any():
        return allowed
    from occufrl.passes.cycles import prune

    entering, allowed = kernel.tocsc(), allowed.copy()
    prune(entering.indptr.astype(np.int64), entering.indices.astype(np.int64), allowed, dead.copy())
    return allowed


def _spread(
    kernel: sparse.csr_array, allowed: Booleans, seeds: Booleans, *, backward: bool
) -> Booleans:
    """The states that the seeds lead to along allowed pairs, or that lead to them."""
    n, rows = len(seeds), entry_rows(kernel)
    taken = allowed.ravel()[rows]
    tails, heads = (rows[taken] // allowed.shape[1], kernel.indices[taken])[
        :: -1 if backward else 1
    ]
    ends = np.append(tails, np.full(seeds.sum(), n)), np.append(heads, np.flatnonzero(seeds))
    graph = sparse.csr_matrix((np.ones(len(ends[0])), ends), (n + 1, n + 1))
    found = np.zeros(n + 1, dtype=bool)
    found[csgraph.breadth_first_order(graph, n, return_predecessors=False)] = True
    return found[:n]
