"""Entropic rows and their flows, for eight pairs at a time.

A block is up to eight consecutive pairs of one layer, with a pair in each vector lane. Its column k
holds the k-th transition of each of them. Shorter rows are padded with entries of probability 0.
"""

import math
from typing import NamedTuple

import numba
import numpy as np

from occufrl._inputs import Booleans, Floats, Integers
from occufrl.jit.compiling import inlined, kernel, leaf
from occufrl.jit.lanes import (
    WIDTH,
    any_lane,
    as_columns,
    as_numbers,
    gathered,
    lane,
    negated,
    where,
    workspace,
)
from occufrl.jit.loops import short_range
from occufrl.jit.vectors import exp_or_zero, fill, logarithm
from occufrl.passes.forms import Network, RowSets
from occufrl.passes.rows import entropic_row, is_ball

SIZE = 1 if numba.config.DISABLE_JIT else WIDTH
_LANES = (0,) * SIZE
#: In place of a peg: the entry is free, or on a ball it is among those that are lowered.
FREE, LOWERED = -1.0, -2.0
_ROUNDING = 2e-16
# A guess of the pegs is mended this often before the search starts afresh.
_MOST_RELEASES = 2
# The weights are worked out anew once the least free cost is this far from where they were 1.
_REACH = 60.0


class Blocks(NamedTuple):
    """From `lower` on, an array holds one number for each lane, by column unless it says so."""

    first_block: Integers  # of each layer but the last
    first_pair: Integers  # of each block
    first_column: Integers  # of each block
    aligned: Booleans  # whether all lanes of a block have the same next states
    solved: Booleans  # whether a block's `log_row` is that of its pegs
    state: Integers  # the next state of lane l in column k, at k·SIZE + l
    scratch: Floats  # three rows, and their groups, for a pair whose set is a ball
    groups: Integers
    lower: Floats
    upper: Floats
    cost: Floats
    peg: Floats  # the bound at which an entry is held, or FREE or LOWERED
    row: Floats
    log_row: Floats
    share: Floats  # q(x,a,x′) in the unit of `inflow`; before that, cost + v(x′)
    spare: Floats  # by block: 1 − Σ lower
    of_pairs: Floats  # by block: what `read_pairs` read
    means: Floats  # by block, for each of the two groups of entries
    inflow: Floats  # by state


@leaf
def _cut(net: Network, first_block: Integers, first_pair: Integers, first_column: Integers) -> None:
    b = first_block[0] = first_pair[0] = first_column[0] = 0
    for h in range(net.layers.size - 2):
        end = np.int64(net.first_pair[net.layers[h + 1]])
        while first_pair[b] < end:
            first_pair[b + 1], longest = min(first_pair[b] + SIZE, end), np.int64(0)
            for i in short_range(first_pair[b], first_pair[b + 1]):
                longest = max(longest, np.int64(net.out_start[i + np.uint64(1)] - net.out_start[i]))
            first_column[b + 1], b = first_column[b] + longest, b + 1
        first_block[h + 1] = b


@kernel
def blocks_of(net: Network) -> Blocks:
    """The blocks of a network that is not folded, with room for their numbers."""
    n_states, most = net.first_pair.size - 1, net.pairs.size // SIZE + net.layers.size
    first_block, first_pair = np.empty(net.layers.size - 1, np.int64), np.empty(most, np.int64)
    first_column = np.empty(most, np.int64)
    _cut(net, first_block, first_pair, first_column)
    n_blocks, n_columns = first_block[-1], first_column[first_block[-1]]
    like = as_numbers(workspace(net.initial, 1, SIZE), _LANES)
    table, by_block = workspace(like, 7, n_columns), workspace(like, 4, n_blocks)
    blocks = Blocks(
        first_block, first_pair, first_column,
        np.empty(n_blocks, np.bool_), np.empty(n_blocks, np.bool_),
        np.empty(n_columns * SIZE, np.int64), workspace(net.initial, 3, n_states),
        np.empty(n_states, np.int8),
        table[0], table[1], table[2], table[3], table[4], table[5], table[6],
        by_block[0], by_block[1], by_block[2:], workspace(like, 1, n_states)[0],
    )  # fmt: skip
    _find_states(net, blocks)
    return blocks


@leaf
def _find_states(net: Network, blocks: Blocks) -> None:
    for h in range(net.layers.size - 2):
        width = np.int64(net.layers[h + 2]) - np.int64(net.layers[h + 1])
        for b in range(blocks.first_block[h], blocks.first_block[h + 1]):
            first, last = blocks.first_pair[b], blocks.first_pair[b + 1]
            start, end, differences = blocks.first_column[b], blocks.first_column[b + 1], 0
            # Of rows that all reach the whole next layer, only the first is read.
            full = np.int64(net.out_start[last] - net.out_start[first]) == (last - first) * width
            for own in short_range(0, 1 if full else SIZE):
                i = min(first + np.int64(own), last - 1)
                t, final = np.int64(net.out_start[i]), np.int64(net.out_start[i + 1]) - 1
                for k in short_range(start, end):
                    place = k * np.uint64(SIZE)
                    state = blocks.state[place + own] = net.out_state[np.uint64(min(t, final))]
                    differences, t = differences + (state != blocks.state[place]), t + 1
            blocks.aligned[b] = differences == 0


@leaf
def pack(net: Network, blocks: Blocks, entries: Floats, padding: float, out: Floats) -> None:
    """From a number for each of the network's transitions to the columns."""
    table = as_columns(out)
    for b in range(blocks.aligned.size):
        for k in columns_of(blocks, b)[0]:
            out[k] = padding
        for i in range(blocks.first_pair[b], blocks.first_pair[b + 1]):
            at, own = np.uint64(blocks.first_column[b]), np.uint64(i - blocks.first_pair[b])
            for t in short_range(net.out_start[i], net.out_start[i + 1]):
                table[at, own], at = entries[t], at + np.uint64(1)


@leaf
def unpack(net: Network, blocks: Blocks, columns: Floats, out: Floats) -> None:
    """The inverse of `pack`."""
    table = as_columns(columns)
    for b in range(blocks.aligned.size):
        for i in range(blocks.first_pair[b], blocks.first_pair[b + 1]):
            k, own = np.uint64(blocks.first_column[b]), np.uint64(i - blocks.first_pair[b])
            for t in short_range(net.out_start[i], net.out_start[i + 1]):
                out[t], k = table[k, own], k + np.uint64(1)


@leaf
def pose_rows(net: Network, sets: RowSets, cost: Floats, blocks: Blocks) -> None:
    """Fill in the bounds and the triples' costs, and free each entry that can move."""
    pack(net, blocks, sets.lower, 0.0, blocks.lower)
    pack(net, blocks, sets.upper, 0.0, blocks.upper)
    pack(net, blocks, cost, 0.0, blocks.cost)
    for b in range(blocks.aligned.size):
        spare, size, blocks.solved[b] = 1.0, 4.0, False
        for k in columns_of(blocks, b)[0]:
            lower, upper = blocks.lower[k], blocks.upper[k]
            blocks.peg[k] = where(lower < upper, FREE, lower)
            spare, size = spare - lower, size + where(upper > 0.0, 1.0, 0.0)
        # As in `entropic_row`, aiming just below 1 settles the rows that rounding would leave open.
        blocks.spare[b] = spare - min(max(spare, 0.0) / 2, _ROUNDING * size)


@inlined
def columns_of(blocks: Blocks, b: int) -> tuple[range, bool]:
    """A block's columns, and whether it is aligned."""
    return short_range(blocks.first_column[b], blocks.first_column[b + 1]), blocks.aligned[b]


@inlined
def at_next_states(blocks: Blocks, aligned: bool, k: int, values: Floats) -> float:
    """values(x′) for column k."""
    if aligned:
        return values[np.uint64(blocks.state[k * np.uint64(SIZE)])]  # type: ignore[no-any-return]
    return gathered(values, blocks.state, k * np.uint64(SIZE))


@inlined
def add_to_next_states(blocks: Blocks, aligned: bool, k: int, term: float, greatest: bool) -> None:
    """Add a column's terms to `inflow`, or keep the `greatest` there."""
    if aligned:
        x = np.uint64(blocks.state[k * np.uint64(SIZE)])
        blocks.inflow[x] = max(blocks.inflow[x], term) if greatest else blocks.inflow[x] + term
        return
    inflow = as_columns(blocks.inflow)
    for own in range(SIZE):
        x, part = np.uint64(blocks.state[k * np.uint64(SIZE) + np.uint64(own)]), lane(term, own)
        inflow[x, own] = max(inflow[x, own], part) if greatest else inflow[x, own] + part


@inlined
def over_lanes(number: float, greatest: bool) -> float:
    """The sum of the lanes, or the `greatest`."""
    total = lane(number, 0)
    for own in range(1, SIZE):
        total = max(total, lane(number, own)) if greatest else total + lane(number, own)
    return total


@inlined
def write_pairs(blocks: Blocks, b: int, number: float, out: Floats) -> None:
    for i in short_range(blocks.first_pair[b], blocks.first_pair[b + 1]):
        out[i] = lane(number, np.int64(i) - blocks.first_pair[b])


@inlined
def read_pairs(net: Network, blocks: Blocks, h: int, by_state: Floats, by_pair: Floats) -> None:
    """blocks.of_pairs = by_state(x) + by_pair(x,a), in layer h."""
    sums, table = blocks.of_pairs, as_columns(blocks.of_pairs)
    for b in range(blocks.first_block[h], blocks.first_block[h + 1]):
        sums[b], first = 0.0, np.uint64(blocks.first_pair[b])
        for i in short_range(first, blocks.first_pair[b + 1]):
            table[b, i - first] = by_state[net.owner[i]] + by_pair[i]


@inlined
def copy_pegs(blocks: Blocks, source: int, b: int) -> None:
    """Guess that block b is pegged as the source is, wherever they have the same bound."""
    start, lag = blocks.first_column[b], blocks.first_column[source] - blocks.first_column[b]
    if blocks.first_column[source + 1] - lag == blocks.first_column[b + 1]:
        for k in range(start, blocks.first_column[b + 1]):
            lower, upper, peg = blocks.lower[k], blocks.upper[k], blocks.peg[k + lag]
            # A peg at 0 would pass for right wherever the entry underflows.
            same = (peg > 0.0) & ((peg == lower) | (peg == upper))
            blocks.peg[k] = where(same, peg, blocks.peg[k])


@leaf
def best_rows(
    net: Network, sets: RowSets, blocks: Blocks, b: int, values: Floats
) -> tuple[float, float]:
    """min Σ p (cost + v + ln p) for each pair of the block, with the minimiser in `row`.

    The second result is the level: what cost + v + ln p is at a box's free entries.
    """
    (columns, aligned), costs = columns_of(blocks, b), blocks.share
    for k in columns:
        costs[k] = blocks.cost[k] + at_next_states(blocks, aligned, k, values)
    level = math.inf
    if is_ball(sets):
        _rows_in_balls(net, sets, blocks, b)
    else:
        level = _rows_in_boxes(blocks, b)
    total = 0.0
    for k in columns:
        total += where(blocks.row[k] > 0.0, blocks.row[k] * (costs[k] + blocks.log_row[k]), 0.0)
    return total, where(abs(level) < math.inf, level, total)


@inlined
def _rows_in_boxes(blocks: Blocks, b: int) -> float:
    """p = clip(c·e^−cost, lower, upper) with Σ p = 1, by pegging as in `entropic_row`.

    The pegs that it finds in place are a guess, which stands if the clipping confirms it.
    """
    columns, costs, peg, weights = columns_of(blocks, b)[0], blocks.share, blocks.peg, blocks.row
    origin, weighed, releases, logs_known = 0.0, False, 0.0, blocks.solved[b]
    while True:
        least, mass, weight = math.inf, blocks.spare[b], 0.0
        for k in columns:
            least = min(least, where(peg[k] < 0.0, costs[k], math.inf))
            mass += blocks.lower[k] - max(peg[k], 0.0)
        if any_lane((abs(least - origin) > _REACH) & (least < math.inf)) or not weighed:
            origin, weighed = least, True
            for k in columns:
                weights[k] = exp_or_zero(origin - costs[k])
        for k in columns:
            weight += where(peg[k] < 0.0, weights[k], 0.0)
        scale = max(mass, 1e-270) / weight
        under, over, mistaken = 0.0, 0.0, False
        for k in columns:
            share = where(weight > 0.0, scale * weights[k], math.inf)
            clipped = min(max(share, blocks.lower[k]), blocks.upper[k])
            excess = where(peg[k] < 0.0, share - clipped, 0.0)
            under, over = under + max(-excess, 0.0), over + max(excess, 0.0)
            mistaken |= (peg[k] >= 0.0) & (abs(clipped - peg[k]) > 0.0)
        pegging, guessed = under + over > 0.0, releases <= _MOST_RELEASES
        hopeless = guessed & (mass <= 0.0)
        releasing = hopeless | (guessed & mistaken & negated(pegging))
        if not any_lane(pegging | releasing):
            break
        releases += where(hopeless, math.inf, where(releasing, 1.0, 0.0))
        afresh, logs_known = releasing & (releases > _MOST_RELEASES), False
        for k in columns:
            share = where(weight > 0.0, scale * weights[k], math.inf)
            lower, upper = blocks.lower[k], blocks.upper[k]
            clipped = min(max(share, lower), upper)
            beyond = where(under >= over, lower - share, share - upper) > 0.0
            freed = (lower < upper) & (afresh | (releasing & (abs(clipped - peg[k]) > 0.0)))
            peg[k] = where(freed, FREE, where((peg[k] < 0.0) & beyond, clipped, peg[k]))
    log_scale, blocks.solved[b] = logarithm(scale), True
    for k in columns:
        free = peg[k] < 0.0
        blocks.row[k] = where(free, scale * weights[k], peg[k])
        if not logs_known and any_lane(negated(free)):
            blocks.log_row[k] = logarithm(blocks.row[k])
        blocks.log_row[k] = where(free, log_scale + (origin - costs[k]), blocks.log_row[k])
    return log_scale + origin


@leaf
def _rows_in_balls(net: Network, sets: RowSets, blocks: Blocks, b: int) -> None:
    """`entropic_row` for each pair in turn."""
    start, pair = blocks.first_column[b], blocks.first_pair[b]
    for k in short_range(start, blocks.first_column[b + 1]):
        blocks.peg[k], blocks.row[k], blocks.log_row[k] = 0.0, 0.0, -math.inf
    costs, pegs = as_columns(blocks.share), as_columns(blocks.peg)
    rows, log_rows = as_columns(blocks.row), as_columns(blocks.log_row)
    row, log_row = blocks.scratch[1], blocks.scratch[2]
    for own in range(blocks.first_pair[b + 1] - pair):
        first = np.int64(net.out_start[pair + own])
        cost = blocks.scratch[0][: net.out_start[pair + own + 1] - first]
        for j in range(cost.size):
            cost[j] = costs[start + j, own]
        entropic_row(sets, pair + own, first, cost, (blocks.groups, row, log_row))
        for j in range(cost.size):
            rows[start + j, own], log_rows[start + j, own] = row[j], log_row[j]
            pegs[start + j, own] = -blocks.groups[j]


@leaf
def flow_in_blocks(
    net: Network,
    blocks: Blocks,
    log_policy: Floats,
    log_rows: Floats,
    log_mass: Floats,
    sums: Floats,
) -> None:
    """ln m(x′) = ln Σ m(x) π(a|x) p(x′|x,a), for ln p in columns.

    Each term is left in `share`, in units of its state's largest, and their sum in `sums`.
    """
    for x in short_range(0, net.initial.size):
        log_mass[x] = logarithm(net.initial[x])
    for h in range(net.layers.size - 2):
        read_pairs(net, blocks, h, log_mass, log_policy)
        first, last = net.layers[h + 1], net.layers[h + 2]
        fill(blocks.inflow[first:last], -1e300)
        for b in range(blocks.first_block[h], blocks.first_block[h + 1]):
            (columns, aligned), log_q = columns_of(blocks, b), blocks.of_pairs[b]
            for k in columns:
                add_to_next_states(blocks, aligned, k, log_q + log_rows[k], True)
        for x in short_range(first, last):
            log_mass[x], blocks.inflow[x] = over_lanes(blocks.inflow[x], True), 0.0
        for b in range(blocks.first_block[h], blocks.first_block[h + 1]):
            (columns, aligned), log_q = columns_of(blocks, b), blocks.of_pairs[b]
            for k in columns:
                top = at_next_states(blocks, aligned, k, log_mass)
                blocks.share[k] = exp_or_zero(log_q + log_rows[k] - top)
                add_to_next_states(blocks, aligned, k, blocks.share[k], False)
        for x in short_range(first, last):
            sums[x] = over_lanes(blocks.inflow[x], False)
        for x in range(first, last):
            log_mass[x] += logarithm(sums[x])
