"""A layer's products with the kernel. Threads may share the rows, which keep their bits.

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
def _cut(low: Any, high: Any, part: Any) -> Any:
    """Where a thread's part of low:high begins."""
    return np.int64(low) + np.int64(high - low) * np.int64(part) // _PARTS


@inlined
def _expect(net: Network, h: int, values: Floats, low: int, high: int, out: Floats) -> None:
    """out(x,a) = Σ P(x′|x,a) values(x′) for the pairs low:high of layer h."""
    if net.dense[h]:
        first, last = net.first_pair[net.layers[h]], net.first_pair[net.layers[h + 1]]
        onward = values[net.layers[h + 1] : net.layers[h + 2]]
        matrix = tail(net.in_probability, net.in_start[net.layers[h + 1]] + (low - first))
        combine_rows(onward, matrix, np.int64(last - first), out[low:high])
    else:
        sparse_rows(net.out_start, net.out_state, net.out_probability, values, low, high, out)


@inlined
def _collect(net: Network, h: int, flow: Floats, low: int, high: int, out: Floats) -> None:
    """out(x′) = Σ flow(x,a) P(x′|x,a) for the states low:high of layer h > 0."""
    if net.dense[h - 1]:
        block = flow[net.first_pair[net.layers[h - 1]] : net.first_pair[net.layers[h]]]
        for x in range(low, high):
            out[x] = dot(block, tail(net.in_probability, net.in_start[x]))
    else:
        sparse_rows(net.in_start, net.in_pair, net.in_probability, flow, low, high, out)


@parallel
def _expect_apart(net: Network, h: int, values: Floats, low: int, high: int, out: Floats) -> None:
    for part in numba.prange(_PARTS):
        _expect(net, h, values, _cut(low, high, part), _cut(low, high, part + 1), out)


@parallel
def _collect_apart(net: Network, h: int, flow: Floats, low: int, high: int, out: Floats) -> None:
    for part in numba.prange(_PARTS):
        _collect(net, h, flow, _cut(low, high, part), _cut(low, high, part + 1), out)


expect = either(_is_marked, _expect_apart, _expect)
collect = either(_is_marked, _collect_apart, _collect)
