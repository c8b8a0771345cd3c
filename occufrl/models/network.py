"""From a model's kernel to the flat form of its reachable part."""

import numpy as np
from scipy import sparse

from occufrl import passes
from occufrl._inputs import Floats, Integers, frozen
from occufrl.models.layout import Layout
from occufrl.models.repetition import RepeatedKernel
from occufrl.passes.forms import Network, read_only_network

# Below this many pairs, a full layer gains nothing from contiguous loops.
_DENSE_PAIRS = 32


def build_network(layout: Layout, kernel: sparse.csr_array) -> Network:
    """Drop what no policy reaches from a joined kernel."""
    reachable = np.zeros(layout.n_states, dtype=bool)
    reachable[layout.layer(0)] = layout.initial > 0
    state_rows = _indices(kernel.indptr[:: layout.n_actions])
    passes.spread_reachability(state_rows, _indices(kernel.indices), reachable)

    pairs = np.flatnonzero(layout.available & reachable[:, None])
    states_before = np.concatenate([[0], np.cumsum(reachable)]).astype(np.int32)
    layers = states_before[layout.offsets]
    rows = kernel[pairs]
    parts = (rows.data, states_before[rows.indices], rows.indptr)
    leaving = sparse.csr_array(parts, shape=(len(pairs), layers[-1]))
    owner = states_before[pairs // layout.n_actions]
    return network_of(leaving, layers, owner, layout.initial[layout.initial > 0], pairs)


def network_of(
    leaving: sparse.csr_array, layers: Integers, owner: Integers, initial: Floats, pairs: Integers
) -> Network:
    """The network with this (n_pairs, n_states) kernel. The other arguments are its fields."""
    entering = leaving.tocsc()
    first_pair = np.searchsorted(owner, np.arange(layers[-1] + 1))
    layer_pairs = np.diff(first_pair[layers])[:-1]
    layer_transitions = np.diff(leaving.indptr[first_pair[layers]])[:-1]
    full = (layer_transitions == layer_pairs * np.diff(layers)[1:]) & (layer_pairs >= _DENSE_PAIRS)
    return read_only_network(
        _indices(layers),
        _indices(first_pair),
        _indices(owner),
        initial,
        _indices(leaving.indptr),
        _indices(leaving.indices),
        leaving.data,
        _indices(entering.indptr),
        _indices(entering.indices),
        entering.data,
        np.append(full, False),
        pairs,
    )


def fold_network(kernel: RepeatedKernel) -> Network | None:
    """The network with each transition stored once from where the reachable states stop changing.

    None if they keep changing to the end.
    """
    layout, block = kernel.layout, kernel.block
    size, here = layout.layer_sizes[0], layout.initial > 0
    for first in range(min(layout.horizon - 2, size + 1)):  # noqa: B007
        there = here.repeat(layout.n_actions).astype(np.float64) @ block > 0
        if np.array_equal(here, there):
            break
        here = there
    else:
        return None
    available = layout.available[: (first + 2) * size]
    short = Layout(
        [size] * (first + 2), layout.n_actions, initial=layout.initial, available=available
    )
    net = build_network(short, RepeatedKernel(block, short).unrolled())
    states, pairs = int(here.sum()), net.n_pairs - net.n_moving_pairs
    later = np.arange(1, layout.horizon - first - 1)[:, None]

    def continued(array: Integers, period: int, step: int) -> Integers:
        return np.append(array, array[-period:] + step * later)

    return read_only_network(
        _indices(continued(net.layers, 1, states)),
        _indices(continued(net.first_pair, states, pairs)),
        _indices(continued(net.owner, pairs, states)),
        layout.initial[layout.initial > 0],
        np.pad(net.out_start, (0, pairs * len(later)), "edge"),
        net.out_state,
        net.out_probability,
        np.pad(net.in_start, (0, states * len(later)), "edge"),
        net.in_pair,
        net.in_probability,
        np.pad(net.dense, (0, len(later))),
        continued(net.pairs, pairs, block.shape[0]),
    )


def _indices(values: Integers) -> Integers:
    return frozen(np.ascontiguousarray(values, dtype=np.int32).view(np.uint32))
