"""How likely a policy can be to visit a state, over all plausible kernels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.jit.compiling import kernel, leaf
from occufrl.jit.loops import short_range
from occufrl.jit.vectors import dot, fill
from occufrl.passes.forms import Flat, Network, RowSets
from occufrl.passes.rows import _sort, cheapest_row, is_ball

# So many targets go through the layers together, which bounds the memory.
_TARGETS = 32
# A layer's distinct sets are padded to a multiple of this, so that no loop has a scalar tail.
_PADDING = 8
# The network's indices are unsigned, and mixing them with signed numbers would give floats.
_signed: Callable[[Any], Any] = np.int64


class _Work(NamedTuple):
    leader: Integers
    values: Floats  # f on one layer, for each target
    orders: Integers  # of that layer's states by f
    column: Integers  # as `_number_sets` fills it
    boxes: Floats  # the lower bounds and the slacks, with a column for each set
    by_set: Floats
    by_state: Floats


@kernel
def extreme_reach(
    arrays: Flat, sets: RowSets, leader: Integers, policy: Floats, targets: Integers, sign: float
) -> Floats:
    """The least (sign 1) or greatest (sign −1) plausible probability of reaching each target.

    f = sign·1{target}, f(y) = Σ π(a|y) min_p ⟨p, f⟩, and the bound is sign·⟨initial, f⟩. A pair
    takes that minimum from its `leader`, which has the same set of rows.
    """
    net = Network(*arrays)
    most_states = most_pairs = box_rows = box_columns = 0
    for h in range(net.layers.size - 1):
        pairs = _signed(net.first_pair[net.layers[h + 1]] - net.first_pair[net.layers[h]])
        most_states = max(most_states, _signed(net.layers[h + 1] - net.layers[h]))
        most_pairs = max(most_pairs, pairs + _PADDING)
        if _is_full_box(net, sets, h):
            box_rows = max(box_rows, _signed(net.layers[h + 2] - net.layers[h + 1]))
            box_columns = max(box_columns, pairs + _PADDING)
    together, bounds = min(_TARGETS, targets.size), np.empty(targets.size)
    values = np.empty((together, most_states))
    orders = np.empty((together, most_states + 1), np.int64)
    by_set, by_state = np.empty((3, most_pairs)), np.empty((2, most_states))
    column, boxes = np.empty((2, most_pairs), np.uint32), np.empty((2, box_rows, box_columns))
    work = _Work(leader, values, orders, column, boxes, by_set, by_state)
    for first in range(0, targets.size, _TARGETS):
        some = targets[first : first + _TARGETS]
        for k in range(some.size):
            orders[k, 0] = -1
        for h in range(net.layers.size - 2, -1, -1):
            _back_up(net, sets, policy, h, some, sign, work)
        for k in range(some.size):
            bounds[first + k] = abs(dot(net.initial, values[k]))
    return bounds


@leaf
def _is_full_box(net: Network, sets: RowSets, h: int) -> bool:
    """Whether every pair of layer h has a box on all the states of the next."""
    if is_ball(sets) or h + 2 >= net.layers.size:
        return False
    first, last = net.first_pair[net.layers[h]], net.first_pair[net.layers[h + 1]]
    entries = _signed(net.out_start[last] - net.out_start[first])
    return bool(entries == _signed(last - first) * _signed(net.layers[h + 2] - net.layers[h + 1]))


@leaf
def _number_sets(net: Network, leader: Integers, h: int, column: Integers) -> int:
    """Count the layer's distinct sets. `column` gets each pair's set, and each set's pair."""
    first, count = net.first_pair[net.layers[h]], 0
    for i in short_range(first, net.first_pair[net.layers[h + 1]]):
        if leader[i] == i:
            column[0, i - first], column[1, count], count = count, i, count + 1
        column[0, i - first] = column[0, leader[i] - first]
    return count


@leaf
def _back_up(
    net: Network, sets: RowSets, policy: Floats, h: int, targets: Integers, sign: float, work: _Work
) -> None:
    """Replace each target's row of `values`, f on layer h + 1, with f on layer h."""
    leader, values, orders, column, boxes, by_set, by_state = work
    count = _number_sets(net, leader, h, column)
    first_state, last_state = net.layers[h], net.layers[h + 1]
    first_pair, full = net.first_pair[first_state], _is_full_box(net, sets, h)
    width = (count + _PADDING - 1) // _PADDING * _PADDING
    size = _signed(net.layers[h + 2] - last_state) if full else 0
    lower, slack = boxes[0, :size], boxes[1, :size]
    unplaced, spare, least = by_set[0, :width], by_set[1, :width], by_set[2, :width]
    for c in short_range(0, width if full else 0):
        start, rest = np.uint64(net.out_start[column[1, min(_signed(c), count - 1)]]), 1.0
        for j in short_range(0, size):
            lower[j, c] = sets.lower[start + j]
            slack[j, c], rest = sets.upper[start + j] - lower[j, c], rest - lower[j, c]
        unplaced[c] = max(rest, 0.0)
    for k in range(targets.size):
        ahead, order = values[k], orders[k]
        if targets[k] < last_state:
            if targets[k] >= first_state:
                fill(ahead, 0.0)
                ahead[targets[k] - _signed(first_state)] = sign
            continue
        if full:
            _sort(ahead[:size], order)
            _fill_boxes(lower, slack, unplaced, ahead, order, spare, least)
        for c in short_range(0, 0 if full else count):
            i = column[1, c]
            start = _signed(net.out_start[i])
            cost = by_state[0, : net.out_start[i + 1] - start]
            for j in short_range(0, cost.size):
                cost[j] = ahead[net.out_state[start + _signed(j)] - last_state]
            least[c] = cheapest_row(sets, _signed(i), start, cost, order, by_state[1])
        for x in short_range(first_state, last_state):
            mean = 0.0
            for i in short_range(net.first_pair[x], net.first_pair[x + 1]):
                mean += policy[i] * least[column[0, i - first_pair]]
            ahead[x - first_state] = mean


@leaf
def _fill_boxes(
    lower: Floats,
    slack: Floats,
    unplaced: Floats,
    cost: Floats,
    order: Integers,
    spare: Floats,
    least: Floats,
) -> None:
    """`cheapest_row` for a box in each column. They all rank the next states alike."""
    for c in range(least.size):
        spare[c], least[c] = unplaced[c], 0.0
    for rank in range(lower.shape[0]):
        j = order[rank + 1]
        floor, width, value = lower[j], slack[j], cost[j]
        for c in range(least.size):
            added = min(spare[c], width[c])
            spare[c] -= added
            least[c] += (floor[c] + added) * value
