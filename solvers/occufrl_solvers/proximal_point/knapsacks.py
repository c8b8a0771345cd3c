"""Boxes and L1 balls in one form: a fixed base row, and continuous knapsacks on top of it."""

from typing import NamedTuple

import numpy as np

from occufrl.jit.compiling import inlined, kernel, leaf
from occufrl.jit.lanes import WIDTH
from occufrl.jit.loops import short_range
from occufrl.passes.rows import is_ball, missing_mass
from occufrl.solving import Floats, Integers, Network, RowSets

# A capacity below this is left unused, so that a knapsack's fullest entry never underflows.
_NO_CAPACITY = 1e-250


class Rows(NamedTuple):
    """One row for all the pairs of a layer that have the same set.

    A plausible row is `base` plus, for each of its knapsacks, some 0 ≤ y ≤ capacity with
    Σ y = amount. An entry of y adds to one of the row's moves, which are its transitions.
    """

    of_pair: Integers
    first_row: Integers  # by layer
    leader: Integers  # by row: its first pair
    first_move: Integers
    first_knapsack: Integers
    next_state: Integers  # by move
    base: Floats
    row: Integers  # by knapsack
    amount: Floats
    first_entry: Integers  # a multiple of `WIDTH`, so that whole vectors hold the entries
    last_entry: Integers
    capacity: Floats  # by entry
    move: Integers
    state: Integers


@inlined
def moves(rows: Rows, first: int, last: int) -> range:
    """The moves of the rows first:last."""
    return short_range(rows.first_move[first], rows.first_move[last])


@inlined
def knapsacks(rows: Rows, first: int, last: int) -> range:
    """The knapsacks of the rows first:last."""
    return short_range(rows.first_knapsack[first], rows.first_knapsack[last])


@inlined
def entries(rows: Rows, g: int) -> range:
    return short_range(rows.first_entry[g], rows.last_entry[g])


@leaf
def _add_knapsack(rows: Rows, r: int, widths: Floats, amount: float, spare: float) -> None:
    """Let row r share out `amount`, which leaves `spare` of the widths.

    No entry can move by more than the smaller of the two. Cutting the widths to twice that keeps
    the amount away from 0 and from their sum, where a slack would be lost to rounding.
    """
    g, reach, total = rows.first_knapsack[r + 1], 2 * min(amount, spare), 0.0
    begin = end = np.int64(rows.first_entry[g])
    for t in moves(rows, r, r + 1):
        capacity = min(widths[t], reach) if min(widths[t], reach) > _NO_CAPACITY else 0.0
        if spare < amount:
            rows.base[t] += widths[t] - capacity
        if capacity > 0.0:
            rows.capacity[end], rows.move[end], rows.state[end] = capacity, t, rows.next_state[t]
            total, end = total + capacity, end + 1
    rows.amount[g] = total - spare if spare < amount else amount
    if end == begin + 1:
        rows.base[rows.move[begin]] += max(0.0, rows.amount[g])
    elif end > begin:
        rows.row[g], rows.last_entry[g], rows.first_knapsack[r + 1] = r, end, g + 1
        rows.first_entry[g + 1] = end + -end % WIDTH


@leaf
def _add_row(net: Network, sets: RowSets, rows: Rows, r: int, widths: Floats) -> None:
    """A box is lower + {0 ≤ y ≤ upper − lower, Σ y = 1 − Σ lower}.

    A ball of radius 2ρ is {0 ≤ y ≤ centre, Σ y = 1 − ρ} + {y ≥ 0, Σ y = ρ}: it takes ρ away from
    the centre and puts it anywhere.
    """
    i, t, amount, spare = rows.leader[r], np.int64(rows.first_move[r]), 1.0, -1.0
    for k in short_range(net.out_start[i], net.out_start[i + 1]):
        lower, upper = 0.0 if is_ball(sets) else sets.lower[k], sets.upper[k]
        rows.base[t], widths[t], rows.next_state[t] = lower, upper - lower, net.out_state[k]
        amount, spare, t = amount - lower, spare + upper, t + 1
    rows.first_move[r + 1], rows.first_knapsack[r + 1] = t, rows.first_knapsack[r]
    if is_ball(sets):
        missing = missing_mass(widths[rows.first_move[r] : t])
        amount = min(1.0, (sets.radius[i] + missing) / 2)
        _add_knapsack(rows, r, widths, 1 - amount, max(0.0, amount - missing))
        for k in moves(rows, r, r + 1):
            widths[k] = 2.0
    _add_knapsack(rows, r, widths, amount, 1.0 if is_ball(sets) else spare)


@kernel
def find_rows(net: Network, sets: RowSets, leader: Integers) -> Rows:
    """`leader` is each pair's first one with the same set. The arrays have room to spare."""
    n_rows, n_moves, copies = 0, 0, 1 + is_ball(sets)
    for i in range(leader.size):
        n_rows += leader[i] == i
        n_moves += (leader[i] == i) * (np.int64(net.out_start[i + 1]) - np.int64(net.out_start[i]))
    n_entries = copies * (n_moves + WIDTH * n_rows)
    few, many = np.empty((8, 2 * leader.size + 1), np.uint32), np.empty((3, n_entries), np.uint32)
    numbers = np.empty((4, n_entries))
    rows = Rows(
        few[0], few[1], few[2, :n_rows], few[3], few[4], many[0, :n_moves], numbers[0],
        few[5], numbers[1], few[6], few[7], numbers[2], many[1], many[2],
    )  # fmt: skip
    r = rows.first_row[0] = rows.first_move[0] = rows.first_knapsack[0] = rows.first_entry[0] = 0
    for h in range(net.layers.size - 1):
        for i in range(net.first_pair[net.layers[h]], net.first_pair[net.layers[h + 1]]):
            if leader[i] == i:
                rows.of_pair[i], rows.leader[r] = r, i
                _add_row(net, sets, rows, r, numbers[3])
                r += 1
            rows.of_pair[i] = rows.of_pair[leader[i]]
        rows.first_row[h + 1] = r
    return rows
