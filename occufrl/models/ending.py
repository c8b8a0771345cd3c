"""Which pairs of a stationary model let an episode go on, and end."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from occufrl import passes
from occufrl._inputs import Booleans, Floats, Integers
from occufrl.models.layers import entry_rows
from occufrl.models.network import network_of
from occufrl.passes.forms import Network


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
            alive = spread(kernel, usable, goal, backward=True)
        fewer = _avoiding(kernel, usable & alive[:, None], ~alive)
        if np.array_equal(fewer, usable):
            return usable
        usable = fewer


def circling_pairs(kernel: sparse.csr_array, allowed: Booleans) -> Booleans:
    """The pairs after which some policy stays on the allowed pairs for ever."""
    return _avoiding(kernel, allowed, allowed.sum(axis=1) == 0)


def closed_classes(graph: sparse.csr_matrix) -> Integers:
    """The number of the closed class in which each state lies, or −1 if it is transient."""
    count, component = csgraph.connected_components(graph, connection="strong")
    tails, heads = component[entry_rows(graph)], component[graph.indices]
    closed = np.ones(count, dtype=bool)
    closed[tails[tails != heads]] = False
    return np.where(closed, np.cumsum(closed) - 1, -1).take(np.asarray(component))


def cyclic_network(
    kernel: sparse.csr_array,
    usable: Booleans,
    initial: Floats,
    discount: float,
    kept: Booleans | None = None,
) -> Network:
    """One layer whose transitions, times γ, stay inside it. Those into a goal are left out.

    Its states are those `kept`, or else those that an episode can reach.
    """
    if kept is None:
        kept = spread(kernel, usable, initial > 0) & usable.any(axis=1)
    pairs = np.flatnonzero(usable & kept[:, None])
    leaving = kernel[pairs][:, kept] * discount
    owner = (np.cumsum(kept) - 1)[pairs // usable.shape[1]]
    return network_of(leaving, np.array([0, kept.sum()]), owner, initial[kept], pairs)


def _avoiding(kernel: sparse.csr_array, allowed: Booleans, dead: Booleans) -> Booleans:
    if not dead.any():
        return allowed
    entering, allowed = kernel.tocsc(), allowed.copy()
    passes.prune(
        entering.indptr.astype(np.int64), entering.indices.astype(np.int64), allowed, dead.copy()
    )
    return allowed


def moves(kernel: sparse.csr_array, allowed: Booleans) -> sparse.csr_matrix:
    """The graph on the states that has an edge wherever an allowed pair can lead."""
    rows = entry_rows(kernel)
    taken = allowed.ravel()[rows]
    ends = rows[taken] // allowed.shape[1], kernel.indices[taken]
    return sparse.csr_matrix((np.ones(len(ends[0])), ends), (len(allowed), len(allowed)))


def spread(
    kernel: sparse.csr_array, allowed: Booleans, seeds: Booleans, *, backward: bool = False
) -> Booleans:
    """The states that the seeds lead to along allowed pairs, or that lead to them."""
    graph = moves(kernel, allowed)
    graph = graph.T if backward else graph
    distances: Floats = csgraph.dijkstra(graph, indices=np.flatnonzero(seeds), min_only=True)
    return distances < np.inf
