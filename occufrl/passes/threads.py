"""A large layer's products, shared among threads. Each row keeps its order, and so its bits.

Threads are used only if NUMBA_NUM_THREADS asks for them, since some of Numba's thread pools do not
survive a fork. A network whose `dense` holds bytes, not booleans, gets kernels compiled for them.
"""

import os
from typing import Any

import numba
import numpy as np

from occufrl._inputs import Floats, frozen
from occufrl.jit.compiling import either, inlined, parallel
from occufrl.jit.lanes import tail
from occufrl.jit.vectors import combine_rows, dot, sparse_rows
from occufrl.passes.forms import Flat, Network

# Below this many transitions in a layer, waking the threads costs more than they save.
_LEAST_TRANSITIONS = 40_000
_PARTS = 32
_ASKED = "NUMBA_NUM_THREADS" in os.environ and numba.config.NUMBA_NUM_THREADS > 1


def flat_for_threads(net: Network) -> Flat:
    """`tuple(net)`, marked for threads if they are asked for and pay."""
    if _ASKED and net._n_transitions >= _LEAST_TRANSITIONS * max(1, len(net.layers) - 2):
        numba.get_num_threads()  # starts the pool, which a kernel from the cache may not do
        return tuple(net._replace(dense=frozen(net.dense.view(np.uint8))))
    return tuple(net)


def _is_marked(net: Any, *others: Any) -> bool:
    """Asked of the types of a call's arguments."""
    return bool(net[Network._fields.index("dense")].dtype == numba.uint8)


@inlined
def _span(first: Any, size: Any, part: Any) -> tuple[int, int]:
    before = np.int64(part)
    return first + size * before // _PARTS, first + size * (before + 1) // _PARTS


@parallel
def _expect(net: Network, h: int, values: Floats, out: Floats) -> bool:
    first = np.int64(net.first_pair[net.layers[h]])
    size = np.int64(net.first_pair[net.layers[h + 1]]) - first
    start, state, probability = net.out_start, net.out_state, net.out_probability
    onward = values[net.layers[h + 1] : net.layers[min(h + 2, net.layers.size - 1)]]
    matrix, dense = tail(net.in_probability, net.in_start[net.layers[h + 1]]), net.dense[h]
    for part in numba.prange(_PARTS):
        low, high = _span(first, size, part)
        if dense:
            combine_rows(onward, tail(matrix, low - first), size, out[low:high])
        else:
            sparse_rows(start, state, probability, values, low, high, out)
    return True


@parallel
def _collect(net: Network, h: int, flow: Floats, out: Floats) -> bool:
    first = np.int64(net.layers[h])
    size, dense = np.int64(net.layers[h + 1]) - first, net.dense[h - 1]
    start, pair, probability = net.in_start, net.in_pair, net.in_probability
    block = flow[net.first_pair[net.layers[h - 1]] : net.first_pair[first]]
    for part in numba.prange(_PARTS):
        low, high = _span(first, size, part)
        if dense:
            for x in range(low, high):
                out[x] = dot(block, tail(probability, start[x]))
        else:
            sparse_rows(start, pair, probability, flow, low, high, out)
    return True


#: These say whether they have done the work.
expect_in_threads = either(_is_marked, _expect, None)
collect_in_threads = either(_is_marked, _collect, None)
