"""The proximal centres: where they start, how they move, and the bias that they leave."""

import math

import numpy as np

from occufrl.jit.compiling import inlined, leaf
from occufrl.jit.loops import short_range
from occufrl.jit.vectors import exp_or_zero
from occufrl.jit.vectors import fill as fill_with
from occufrl.solving import Floats
from occufrl_solvers.proximal_point.forward import gather_pairs
from occufrl_solvers.proximal_point.knapsacks import entries, knapsacks, moves
from occufrl_solvers.proximal_point.rows import divergence, tilt_rows
from occufrl_solvers.proximal_point.state import State

# A centre keeps up to this share of what its entry could carry, so that the entry can come back.
_MOST_FLOOR = 1e-2
_ROUNDING = 1e-15


@leaf
def start_from(state: State, log_mass: Floats, log_policy: Floats, log_rows: Floats) -> None:
    """Take an earlier point's masses, policy and rows. Where one is empty, spread evenly."""
    net, rows, (_, exponents, coefficients, log_unit), fill, _, flows, work = state
    stride = 1 if coefficients.shape[1] > 1 else 0
    for h in range(net.layers.size - 1):
        even = -math.log(net.layers[h + 1] - net.layers[h])
        for x in range(net.layers[h], net.layers[h + 1]):
            first, last, total = net.first_pair[x], net.first_pair[x + 1], 0.0
            flows.log_mass[x] = log_mass[x] if log_mass.size else even + log_unit[x]
            for i in short_range(first, last):
                work.log_policy[i] = log_policy[i] if log_policy.size else -math.log(last - first)
                log_q, curvature = flows.log_mass[x] - log_unit[x] + work.log_policy[i], 0.0
                for k in short_range(0, exponents.size):
                    power = exp_or_zero(min(exponents[k] * log_q, 600.0)) if exponents[k] else 1.0
                    curvature += coefficients[k, np.int64(i) * stride] * power
                work.inverse_curvature[i] = 1 / curvature
                total += exp_or_zero(work.log_policy[i]) / curvature
            work.stiffness[x], work.level[x] = 1 / total, 0.0
        gather_pairs(net, rows, flows, work, h)
    if log_rows.size:
        _split_rows(state, log_rows)
    for g in knapsacks(rows, 0, 0 if log_rows.size else rows.leader.size):
        total = 0.0
        for e in entries(rows, g):
            total += fill.capacity[e]
        log_part = math.log(rows.amount[g] / total)
        for e in entries(rows, g):
            fill.exponent[e] = fill.log_capacity[e] + log_part


@inlined
def _split_rows(state: State, log_rows: Floats) -> None:
    """Give each knapsack in turn as much as it can take of what a row has above its base."""
    net, rows, _, fill, _, flows, _ = state
    row, left, taken = flows.probability, flows.share, fill.filled
    for r in range(rows.leader.size):
        log_row = log_rows[net.out_start[rows.leader[r]] - rows.first_move[r] :]
        for t in moves(rows, r, r + 1):
            row[t] = max(exp_or_zero(log_row[t]), 1e-300)
            left[t] = max(0.0, 1 - rows.base[t] / row[t])
        for g in knapsacks(rows, r, r + 1):
            total = 0.0
            for e in entries(rows, g):
                taken[e] = min(left[rows.move[e]], fill.capacity[e] / row[rows.move[e]])
                total += taken[e] * row[rows.move[e]]
            for e in entries(rows, g):
                move, part = rows.move[e], taken[e] * rows.amount[g] / max(total, rows.amount[g])
                fill.exponent[e] = log_row[move] + math.log(part) if part > 0.0 else -math.inf
                left[move] -= part


@leaf
def move_centres(state: State, temperature: float) -> None:
    """Move the centres to the rows, and tilt them by v.

    An entry's temperature is in units of the larger qφ″ of its pair and its next state. The floor
    is left out of `centre`, so that it adds no constant to Q.
    """
    net, rows, _, fill, vectors, flows, work = state
    log_floor = math.log(min(temperature, _MOST_FLOOR))
    for g in knapsacks(rows, 0, rows.leader.size):
        curvature, log_flow = 1 / flows.inverse_curvature[rows.row[g]], flows.log_flow[rows.row[g]]
        for e in entries(rows, g):
            x, log_capacity = rows.state[e], fill.log_capacity[e]
            floor = log_floor + min(log_capacity, flows.log_mass[x] - log_flow)
            fill.log_centre[e] = max(min(fill.exponent[e], log_capacity), floor)
            fill.temperature[e] = temperature * max(curvature, fill.gain[e] * work.stiffness[x])
    for e in short_range(0, vectors.rate.size):
        log_y = min(vectors.exponent[e], vectors.log_capacity[e])
        vectors.centre[e] = vectors.filled[e] = exp_or_zero(log_y)
        vectors.rate[e] = 1 / vectors.temperature[e]
    for h in range(net.layers.size - 1):
        tilt_rows(rows, fill, flows.values, h)


@inlined
def _excess(state: State, e: int) -> float:
    """v(x′) − λ, or 0 if that is lost in rounding."""
    fill, x = state.fill, state.rows.state[e]
    excess = (fill.log_centre[e] - fill.exponent[e]) * fill.temperature[e]
    size = abs(state.flows.values[x]) - state.work.stiffness[x] * state.flows.log_mass[x]
    return excess if abs(excess) > _ROUNDING * fill.gain[e] * size else 0.0


@leaf
def bias(state: State, temperature: float, enough: float) -> float:
    """The relative error that the smoothing leaves: a free entry should be tied, or not matter.

    The search ends once it has found more than `enough`.
    """
    _, rows, _, fill, _, flows, _ = state
    worst = 0.0
    for g in knapsacks(rows, 0, rows.leader.size):
        r, lightest = rows.row[g], 0.0
        for e in entries(rows, g):
            if fill.log_centre[e] - 40 < fill.exponent[e] <= fill.log_capacity[e]:
                lightest = min(lightest, flows.log_mass[rows.state[e]])
        reach = exp_or_zero(min(flows.log_flow[r] - lightest, 600.0))
        for e in entries(rows, g):
            error = abs(fill.log_centre[e] - fill.exponent[e]) * temperature
            if error > worst and fill.exponent[e] <= fill.log_capacity[e]:
                excess, y = _excess(state, e), fill.filled[e]
                effect = y * max(reach * (y > _ROUNDING), excess * flows.inverse_curvature[r])
                if excess > 0.0:
                    worst = max(worst, min(error, max(effect, fill.share[e])))
                elif excess < 0.0:
                    worst = error
        if worst > enough:
            break
    return worst


@leaf
def pull_toward_ties(state: State, cooling: float, rise: Floats, inflow: Floats) -> None:
    """The linear effect of dropping the smoothing: on each row's Q, and on each state's inflow.

    A free entry is to move by d ln y = rate·(dλ − dv − excess). Its temperature becomes `cooling`
    times the old one plus its excess, so that the linear model cannot take more than all of y.
    """
    rows, fill, excesses = state.rows, state.fill, state.fill.accepted
    fill_with(rise, 0.0)
    fill_with(inflow, 0.0)
    for g in knapsacks(rows, 0, rows.leader.size):
        total = weighted = smoothing = 0.0
        for e in entries(rows, g):
            smoothing, excesses[e] = smoothing + divergence(fill, e), _excess(state, e)
            fill.rate[e] = 1 / (cooling * fill.temperature[e] + max(excesses[e], 0.0))
            weight = fill.free[e] * fill.filled[e] * fill.rate[e]
            total, weighted = total + weight, weighted + weight * excesses[e]
        rise[rows.row[g]] -= smoothing
        mean = weighted / total if total else 0.0
        for e in entries(rows, g):
            response = fill.free[e] * fill.share[e] * fill.rate[e]
            inflow[rows.state[e]] += response * (mean - excesses[e])
