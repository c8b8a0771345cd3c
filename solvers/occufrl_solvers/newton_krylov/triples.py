"""The map F(u) = u − ln m and its derivative for Shannon on triples, where the kernel is chosen."""

import numpy as np

from occufrl.jit.compiling import inlined, kernel, leaf
from occufrl.jit.lanes import fused, where
from occufrl.jit.loops import short_range
from occufrl.jit.vectors import fill
from occufrl.passes.row_blocks import (
    FREE,
    LOWERED,
    Blocks,
    add_to_next_states,
    at_next_states,
    best_rows,
    blocks_of,
    columns_of,
    copy_pegs,
    flow_in_blocks,
    over_lanes,
    pose_rows,
    read_pairs,
    unpack,
    write_pairs,
)
from occufrl.passes.rows import is_ball
from occufrl.solving import Floats, Network, Powers, RowSets
from occufrl_solvers.newton_krylov.states import softmin_layer
from occufrl_solvers.newton_krylov.workspace import Work

#: The sets of rows, and the rows that the last sweep chose from them.
Rows = tuple[RowSets, Blocks]


@kernel
def open_rows(net: Network, sets: RowSets, cost: Floats) -> Rows:
    blocks = blocks_of(net)
    pose_rows(net, sets, cost, blocks)
    return sets, blocks


@kernel
def chosen_rows(net: Network, rows: Rows) -> Floats:
    """ln p on the network's transitions."""
    log_rows = np.empty(net.out_state.size)
    unpack(net, rows[1], rows[1].log_row, log_rows)
    return log_rows


@leaf
def sweep_triples(
    net: Network, rows: Rows, cost: Floats, powers: Powers, u: Floats, work: Work
) -> None:
    """As `sweep_known`, with Q = min_p Σ p (cost + v + ln p). It leaves sums in `work.mass`."""
    (sets, blocks), last_layer = rows, net.layers.size - 2
    for i in short_range(net.first_pair[net.layers[last_layer]], work.policy.size):
        work.action_values[i] = cost[cost.size - work.policy.size + np.int64(i)]
    for h in range(last_layer, -1, -1):
        for b in range(blocks.first_block[h], blocks.first_block[min(h + 1, last_layer)]):
            # Where layers share their counts, the next layer's pegs are a good first guess.
            later = b + blocks.first_block[h + 1] - blocks.first_block[h]
            if not blocks.solved[b] and later < blocks.solved.size:
                copy_pegs(blocks, later, b)
            best = best_rows(net, sets, blocks, b, work.values)[0]
            write_pairs(blocks, b, best, work.action_values)
        softmin_layer(net, h, 1.0, u, work)
    flow_in_blocks(net, blocks, work.log_policy, blocks.log_row, work.log_mass, work.mass)


@leaf
def derivative_triples(
    net: Network, rows: Rows, du: Floats, work: Work, rare: bool, out: Floats
) -> None:
    """As `derivative_known`. An entry that is not pegged has d ln p = its group's mean dv − dv."""
    (sets, blocks), last_layer = rows, net.layers.size - 2
    dv, d_log_mass = work.value_change, work.mass_change
    free_mean, lowered_mean, in_balls = blocks.means[0], blocks.means[1], is_ball(sets)
    fill(work.change[net.first_pair[net.layers[last_layer]] :], 0.0)
    for h in range(last_layer, -1, -1):
        for b in range(blocks.first_block[h], blocks.first_block[min(h + 1, last_layer)]):
            total, free_mean[b] = _mean_changes(blocks, b, dv, FREE)
            lowered_mean[b] = _mean_changes(blocks, b, dv, LOWERED)[1] if in_balls else 0.0
            write_pairs(blocks, b, total, work.change)
        _respond(net, h, du, work)
    fill(d_log_mass[: net.layers[1]], 0.0)
    for h in range(last_layer):
        read_pairs(net, blocks, h, d_log_mass, work.change)
        fill(blocks.inflow[net.layers[h + 1] : net.layers[h + 2]], 0.0)
        for b in range(blocks.first_block[h], blocks.first_block[h + 1]):
            (columns, aligned), d_log_q = columns_of(blocks, b), blocks.of_pairs[b]
            free, lowered = free_mean[b], lowered_mean[b]
            for k in columns:
                mean = where(blocks.peg[k] == FREE, free, lowered) if in_balls else free
                d_log_p = mean - at_next_states(blocks, aligned, k, dv)
                term = blocks.share[k] * (d_log_q + where(blocks.peg[k] < 0.0, d_log_p, 0.0))
                add_to_next_states(blocks, aligned, k, term, False)
        for x in short_range(net.layers[h + 1], net.layers[h + 2]):
            d_log_mass[x] = over_lanes(blocks.inflow[x], False) * work.inverse_mass[x]
    for x in range(out.size):
        out[x] = du[x] - d_log_mass[x]


@inlined
def _mean_changes(blocks: Blocks, b: int, dv: Floats, group: float) -> tuple[float, float]:
    """The mean of dv under each row of a block, and under its entries of one group."""
    total, part, mass = 0.0, 0.0, 1e-300
    columns, aligned = columns_of(blocks, b)
    for k in columns:
        onward = at_next_states(blocks, aligned, k, dv)
        own = where(blocks.peg[k] == group, blocks.row[k], 0.0)
        total = fused(blocks.row[k], onward, total)
        part, mass = fused(own, onward, part), mass + own
    return total, part / mass


@inlined
def _respond(net: Network, h: int, du: Floats, work: Work) -> None:
    """dv = du + Σ π dQ, and then d ln π = dv − dQ − du in place of dQ."""
    change = work.change
    for x in range(net.layers[h], net.layers[h + 1]):
        mean = 0.0
        for i in short_range(net.first_pair[x], net.first_pair[x + 1]):
            mean = fused(work.policy[i], change[i], mean)
        work.value_change[x] = du[x] + mean
        for i in short_range(net.first_pair[x], net.first_pair[x + 1]):
            change[i] = mean - change[i]
