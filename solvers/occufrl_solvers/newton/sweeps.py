"""The map F(u) = u − ln m and its derivative, for a known kernel and for Shannon on triples.

u guesses ln q(x). A backward pass turns it into a policy, and m is that policy's state occupancy.
"""

import math

import numpy as np

from occufrl.jit.compiling import for_floats_only, inlined, leaf
from occufrl.jit.lanes import any_lane, fused, tail, where
from occufrl.jit.loops import short_range
from occufrl.jit.vectors import exp_or_zero, fill
from occufrl.passes.layered import (
    TINY,
    collect_inflow,
    entering,
    expect_next,
    flow_forward,
    log_inflow,
)
from occufrl.passes.optimistic import flow_along_rows
from occufrl.passes.rows import CLIPPED, FREE, LOWERED, entropic_row, is_ball
from occufrl.solving import Floats, Network, RowSets
from occufrl_solvers.newton.memory import Work
from occufrl_solvers.newton.states import power_layer, softmin_layer, sum_layer

_sum_layer = for_floats_only(sum_layer)


@leaf
def sweep_known(
    net: Network,
    cost: Floats,
    exponents: Floats,
    coefficients: Floats,
    u: Floats,
    work: Work,
) -> None:
    """Q = cost + Pv and v, backward; then ln m, forward."""
    for h in range(net.layers.size - 2, -1, -1):
        expect_next(net, h, work.values, work.action_values)
        for i in range(net.first_pair[net.layers[h]], net.first_pair[net.layers[h + 1]]):
            work.action_values[i] += cost[i]
        if exponents.size == 1 and exponents[0] < 0.0:
            power_layer(net, h, exponents[0], coefficients[0], u, work)
        elif coefficients.size == 1:
            softmin_layer(net, h, coefficients[0, 0], u, work)
        else:
            _sum_layer(net, h, exponents, coefficients, u, work)
    flow_forward(net, work.policy, work.log_policy, work.mass, work.log_mass, work.flow, work.share)


@inlined
def _with_last_pegs(
    sets: RowSets, first: np.int64, last: np.int64, cost: Floats, work: Work
) -> float:
    """`entropic_row` on a box if it clips the same entries as in the last sweep, and else NaN."""
    group, row, log_row = work.group, work.rows, work.log_rows
    entries = range(np.uint32(first), np.uint32(last))
    least, mass, weight = math.inf, 1.0, 0.0
    for t in entries:
        if group[t] == FREE:
            least = min(least, cost[t])
        else:
            mass -= row[t]
    # A small remainder has lost digits to the subtraction.
    if mass < 1e-3 or least == math.inf:
        return math.nan
    for t in entries:
        if group[t] == FREE:
            row[t] = exp_or_zero(least - cost[t])
            weight += row[t]
    scale = mass / weight
    log_scale, total, same = math.log(scale), 0.0, True
    for t in entries:
        unclipped = log_scale + (least - cost[t])
        if group[t] == FREE:
            row[t], log_row[t] = scale * row[t], unclipped
            same &= sets.lower[t] <= row[t] <= sets.upper[t]
        else:
            same &= row[t] == (sets.lower[t] if unclipped < log_row[t] else sets.upper[t])
        total += row[t] * (cost[t] + log_row[t])
    return total if same else math.nan


@leaf
def sweep_triples(net: Network, sets: RowSets, cost: Floats, u: Floats, work: Work) -> None:
    """As `sweep_known`, with Q = min_p Σ p (cost + v + ln p)."""
    row_cost = work.row_change
    for h in range(net.layers.size - 2, -1, -1):
        for i in range(net.first_pair[net.layers[h]], net.first_pair[net.layers[h + 1]]):
            first, last = np.int64(net.out_start[i]), np.int64(net.out_start[i + 1])
            for t in range(first, last):
                row_cost[t] = cost[t] + work.values[net.out_state[t]]
            if first == last:
                work.action_values[i] = cost[cost.size - work.policy.size + i]
                continue
            group, row, log_row = work.group[first:], work.rows[first:], work.log_rows[first:]
            value = math.nan
            if not is_ball(sets):
                value = _with_last_pegs(sets, first, last, row_cost, work)
            if math.isnan(value):
                value = entropic_row(sets, i, first, row_cost[first:last], group, row, log_row)
            work.action_values[i] = value
        softmin_layer(net, h, 1.0, u, work)
    flow_along_rows(
        net,
        work.policy,
        work.log_policy,
        work.rows,
        work.log_rows,
        work.mass,
        work.log_mass,
        work.share,
    )


@inlined
def _respond(net: Network, h: int, du: Floats, work: Work) -> None:
    """dv = (du + Σ π s dQ) / Σ π s, and then d ln π = s (dv − dQ) − du in place of dQ."""
    change, softness = work.change, work.softness
    for x in range(net.layers[h], net.layers[h + 1]):
        total = du[x]
        for i in range(net.first_pair[x], net.first_pair[x + 1]):
            total = fused(work.weight[i], change[i], total)
        total *= work.stiffness[x]
        work.value_change[x] = total
        for i in range(net.first_pair[x], net.first_pair[x + 1]):
            change[i] = fused(softness[i], total - change[i], -du[x])


@leaf
def _by_shares(net: Network, h: int, x: int, work: Work) -> float:
    """d ln m(x) = Σ share·d ln q over the transitions into x, where m(x) is too small to divide."""
    first, last, pairs, share, own = entering(net, h, x, work.share)
    if not own:
        log_inflow(net, h, x, work.policy, work.log_policy, work.log_mass, work.share)
    change, total = tail(work.action_values, pairs), 0.0
    for t in range(first, last):
        total += share[t] * change[net.in_pair[t]]
    return total


@inlined
def prepare_products(work: Work) -> bool:
    """What all products at one u share. Says whether some state's mass is too small to divide."""
    for i in range(work.policy.size):
        work.weight[i] = work.policy[i] * work.softness[i]
    rare = False
    for x in range(work.mass.size):
        work.inverse_mass[x] = 1 / work.mass[x]
        rare |= any_lane(work.mass[x] < TINY)
    return rare


@leaf
def derivative_known(net: Network, du: Floats, work: Work, rare: bool, out: Floats) -> None:
    """out = du − d ln m. Backward, dv = (du + Σ π s dQ) / Σ π s; forward, dm(x′) = Σ P dq.

    Here dq = q·(d ln m + d ln π) with d ln π = s (dv − dQ) − du, and takes the place of dQ.
    """
    change, weight, policy, first_pair = work.change, work.weight, work.policy, net.first_pair
    for h in range(net.layers.size - 2, -1, -1):
        expect_next(net, h, work.value_change, change)
        for x in range(net.layers[h], net.layers[h + 1]):
            total = du[x]
            for i in short_range(first_pair[x], first_pair[x + 1]):
                total = fused(weight[i], change[i], total)
            work.value_change[x] = total * work.stiffness[x]
    for h in range(net.layers.size - 1):
        if h > 0:
            collect_inflow(net, h, change, work.mass_change)
        for x in range(net.layers[h], net.layers[h + 1]):
            mass, dv = work.mass[x], work.value_change[x]
            relative = work.mass_change[x] * work.inverse_mass[x] if h > 0 else 0.0
            if rare and h > 0 and any_lane(mass < TINY):
                relative = where(mass < TINY, _by_shares(net, h, x, work), relative)
            out[x] = excess = du[x] - relative
            if rare:
                for i in short_range(first_pair[x], first_pair[x + 1]):
                    work.action_values[i] = fused(work.softness[i], dv - change[i], -excess)
            for i in short_range(first_pair[x], first_pair[x + 1]):
                change[i] = mass * fused(weight[i], dv - change[i], -policy[i] * excess)


@leaf
def derivative_triples(net: Network, du: Floats, work: Work, out: Floats) -> None:
    """As `derivative_known`. An entry that is not clipped has d ln p = its group's mean dv − dv."""
    change, mass_change, row_change = work.change, work.mass_change, work.row_change
    for h in range(net.layers.size - 2, -1, -1):
        for i in range(net.first_pair[net.layers[h]], net.first_pair[net.layers[h + 1]]):
            total = free = lowered = 0.0
            free_mass = lowered_mass = 1e-300
            for t in range(net.out_start[i], net.out_start[i + 1]):
                onward, entry = work.value_change[net.out_state[t]], work.rows[t]
                row_change[t], total = onward, total + entry * onward
                part = entry * (work.group[t] == FREE)
                free, free_mass = free + part * onward, free_mass + part
                part = entry * (work.group[t] == LOWERED)
                lowered, lowered_mass = lowered + part * onward, lowered_mass + part
            change[i], free, lowered = total, free / free_mass, lowered / lowered_mass
            for t in range(net.out_start[i], net.out_start[i + 1]):
                mean = free if work.group[t] == FREE else lowered
                row_change[t] = (work.group[t] != CLIPPED) * (mean - row_change[t])
        _respond(net, h, du, work)
    fill(mass_change, 0.0)
    for x in range(du.size):
        out[x] = du[x] - mass_change[x]
        for i in range(net.first_pair[x], net.first_pair[x + 1]):
            total = mass_change[x] + change[i]
            for t in range(net.out_start[i], net.out_start[i + 1]):
                mass_change[net.out_state[t]] += work.share[t] * (total + row_change[t])
