"""The rows that the smoothing pulls toward: where they start, how they move, and their bias."""

import math

import numpy as np

from occufrl.jit.compiling import inlined, kernel
from occufrl.jit.vectors import exp_or_zero
from occufrl.passes.forms import Flat
from occufrl.solving import Floats
from occufrl_solvers.smoothing.forward import choose_policy, pool_pairs
from occufrl_solvers.smoothing.rows import divergence, fill_rows, tilt_rows
from occufrl_solvers.smoothing.state import State, unpack

# An anchor keeps up to this share of what its entry could carry, so that the entry can come back.
_MOST_FLOOR = 1e-2
_ROUNDING = 1e-15


@kernel
def start_from(parts: Flat, log_mass: Floats, log_policy: Floats, log_rows: Floats) -> None:
    """Take an earlier point's masses, policy and rows. Where one is empty, spread evenly."""
    state = unpack(parts)
    net, _, (_, exponents, coefficients), _, flows, work = state
    stride = 1 if coefficients.shape[1] > 1 else 0
    for h in range(net.layers.size - 1):
        even = -math.log(net.layers[h + 1] - net.layers[h])
        for x in range(net.layers[h], net.layers[h + 1]):
            first, last, unit = net.first_pair[x], net.first_pair[x + 1], flows.log_unit[x]
            flows.log_mass[x], softness = log_mass[x] if log_mass.size else even + unit, 0.0
            for i in range(first, last):
                work.log_policy[i] = log_policy[i] if log_policy.size else -math.log(last - first)
                log_q, curvature = flows.log_mass[x] - unit + work.log_policy[i], 0.0
                for k in range(exponents.size):
                    power = exp_or_zero(min(exponents[k] * log_q, 600.0)) if exponents[k] else 1.0
                    curvature += coefficients[k, i * stride] * power
                work.softness[i] = 1 / curvature
                softness += exp_or_zero(work.log_policy[i]) / curvature
            work.stiffness[x], work.level[x] = 1 / softness, 0.0
        pool_pairs(net, flows, work, h)
    if log_rows.size:
        _split_rows(state, log_rows)
    else:
        _fill_evenly(state)


@inlined
def _fill_evenly(state: State) -> None:
    rooms, fill = state.rooms, state.fill
    for g in range(rooms.amount.size):
        total = 0.0
        for e in range(rooms.first_entry[g], rooms.first_entry[g + 1]):
            total += rooms.width[e]
        log_part = math.log(rooms.amount[g] / total)
        for e in range(rooms.first_entry[g], rooms.first_entry[g + 1]):
            fill.exponent[e] = fill.log_width[e] + log_part


@inlined
def _split_rows(state: State, log_rows: Floats) -> None:
    """Give each room in turn as much as it can take of what the rows have above their base."""
    net, rooms, _, fill, flows, _ = state
    row, left, taken = flows.row, flows.share, fill.given
    for i in range(flows.leader.size):
        for t in range(net.out_start[i], net.out_start[i + (flows.leader[i] == i)]):
            row[t] = max(exp_or_zero(log_rows[t]), 1e-300)
            left[t] = max(0.0, 1 - rooms.base[t] / row[t])
    for g in range(rooms.amount.size):
        total = 0.0
        for e in range(rooms.first_entry[g], rooms.first_entry[g + 1]):
            t = rooms.move[e]
            taken[e] = min(left[t], rooms.width[e] / row[t])
            total += taken[e] * row[t]
        for e in range(rooms.first_entry[g], rooms.first_entry[g + 1]):
            t, part = rooms.move[e], taken[e] * rooms.amount[g] / max(total, rooms.amount[g])
            fill.exponent[e] = log_rows[t] + math.log(part) if part > 0.0 else -math.inf
            left[t] -= part


@kernel
def anchor_rows(parts: Flat, temperature: float) -> None:
    """Move the anchors to the rows, and tilt them by v.

    An entry's temperature is in units of the larger qφ″ of its pair and its next state. The floor
    is left out of `anchor`, so that it adds no constant to Q.
    """
    net, rooms, _, fill, flows, work = unpack(parts)
    for e in range(fill.anchor.size):
        fill.anchor[e] = fill.given[e] = exp_or_zero(min(fill.exponent[e], fill.log_width[e]))
    log_floor = math.log(min(temperature, _MOST_FLOOR))
    for i in range(flows.leader.size):
        begin, end = rooms.first_room[i], rooms.first_room[i + 1]
        stiffness = 1 / flows.pool_softness[i]
        for e in range(rooms.first_entry[begin], rooms.first_entry[end]):
            x, log_width = rooms.state[e], fill.log_width[e]
            floor = log_floor + min(log_width, flows.log_mass[x] - flows.log_pool[i])
            fill.log_anchor[e] = max(min(fill.exponent[e], log_width), floor)
            fill.temperature[e] = temperature * max(stiffness, fill.gain[e] * work.stiffness[x])
    for e in range(fill.heat.size):
        fill.heat[e] = 1 / fill.temperature[e]
    for h in range(net.layers.size - 1):
        tilt_rows(net, rooms, fill, flows, h)


@kernel
def values_for_masses(parts: Flat) -> None:
    """The backward pass: the v at which each state would give out its present mass."""
    net, rooms, objective, fill, flows, work = unpack(parts)
    for h in range(net.layers.size - 2, -1, -1):
        tilt_rows(net, rooms, fill, flows, h)
        fill_rows(net, rooms, fill, flows, h)
        choose_policy(net, objective, flows, work, h)
        for x in range(net.layers[h], net.layers[h + 1]):
            flows.values[x] = work.values[x]


@inlined
def _excess(state: State, e: int) -> float:
    """v(x′) − λ, or 0 if that is lost in rounding."""
    fill, x = state.fill, state.rooms.state[e]
    excess = (fill.log_anchor[e] - fill.exponent[e]) * fill.temperature[e]
    size = abs(state.flows.values[x]) - state.work.stiffness[x] * state.flows.log_mass[x]
    return excess if abs(excess) > _ROUNDING * fill.gain[e] * size else 0.0


@inlined
def bias(state: State, temperature: float, enough: float) -> float:
    """The relative error that the smoothing leaves: a free entry should be tied, or not matter.

    The search ends once it has found more than `enough`.
    """
    _, rooms, _, fill, flows, _ = state
    worst = 0.0
    for i in range(flows.leader.size):
        for g in range(rooms.first_room[i], rooms.first_room[i + 1]):
            lightest, entries = 0.0, range(rooms.first_entry[g], rooms.first_entry[g + 1])
            for e in entries:
                if fill.log_anchor[e] - 40 < fill.exponent[e] <= fill.log_width[e]:
                    lightest = min(lightest, flows.log_mass[rooms.state[e]])
            reach = exp_or_zero(min(flows.log_pool[i] - lightest, 600.0))
            for e in entries:
                error = abs(fill.log_anchor[e] - fill.exponent[e]) * temperature
                if error > worst and fill.exponent[e] <= fill.log_width[e]:
                    excess, y = _excess(state, e), fill.given[e]
                    effect = y * max(reach * (y > _ROUNDING), excess * flows.pool_softness[i])
                    if excess > 0.0:
                        worst = max(worst, min(error, max(effect, fill.share[e])))
                    elif excess < 0.0:
                        worst = error
        if worst > enough:
            break
    return worst


@inlined
def pull_toward_ties(state: State, cooling: float, drive: Floats, inflow: Floats) -> None:
    """The linear effect of dropping the smoothing: on each leader's Q, and on each state's inflow.

    A free entry is to move by d ln y = heat·(dλ − dv − excess). Its temperature becomes `cooling`
    times the old one plus its excess, so that the linear model cannot take more than all of y.
    """
    _, rooms, _, fill, flows, _ = state
    excesses = fill.accepted
    for i in range(flows.leader.size):
        drive[i] = 0.0
        for g in range(rooms.first_room[i], rooms.first_room[i + 1]):
            entries = range(np.uint64(rooms.first_entry[g]), np.uint64(rooms.first_entry[g + 1]))
            total = weighted = 0.0
            for e in entries:
                drive[i] -= divergence(fill, e)
                excesses[e] = _excess(state, e)
                fill.heat[e] = 1 / (cooling * fill.temperature[e] + max(excesses[e], 0.0))
                give = fill.free[e] * fill.given[e] * fill.heat[e]
                total, weighted = total + give, weighted + give * excesses[e]
            mean = weighted / total if total else 0.0
            for e in entries:
                response = fill.free[e] * fill.share[e] * fill.heat[e]
                inflow[rooms.state[e]] += response * (mean - excesses[e])
