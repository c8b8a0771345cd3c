"""Newton–Krylov on each state's own balance, compiled whole. It suits ordinary and warm steps.

The unknowns are ln q and v. The equations are φ′(q) = v − Pv − cost at each pair, and
ln(out/in) + ln(total) = 0 at each state. The total is the flow that ends for each unit that starts,
or Σq with average reward. It is 1 at the answer, and it lets every equation see the level of v.
"""

import math
from typing import NamedTuple

import numpy as np

from occufrl.jit.compiling import inlined, kernel, leaf
from occufrl.jit.lanes import where
from occufrl.jit.loops import short_range
from occufrl.jit.signals import interrupt_pending
from occufrl.jit.vectors import add_multiple, copy, dot, exp_or_zero, fill, logarithm, sparse_rows
from occufrl.numerics.gmres import extend_basis, start_basis, write_solution
from occufrl.numerics.substochastic import Pattern, factor, solve
from occufrl.passes.forms import DEEP, Flat
from occufrl.solving import Floats, Network

_MAX_STEPS, _MOST_STALLED, _MOST_BASIS = 30, 7, 60
# The most that a step raises any ln q, and how far they move before the Laplacian is refactored.
_MOST_RISE, _MOST_DRIFT = 4.0, 2.0
_LEAST_FLOW = 1e-250


class _Work(NamedTuple):
    """On the pairs, and then on the states."""

    leaving: Floats  # the chance of leaving the state
    counted: Floats  # the weight in the total
    q: Floats
    inverse_curvature: Floats  # 1/(qφ″)
    exponent: Floats  # d ln(qφ″)/d ln q
    error: Floats  # of stationarity, in units of ln q
    conductance: Floats  # 1/φ″
    drops: Floats
    flow: Floats
    per_out: Floats  # 1/out
    per_in: Floats
    inflow: Floats
    pivots: Floats


@leaf
def _linearise(exponents: Floats, weights: Floats, cost: Floats, log_q: Floats, w: _Work) -> float:
    """Fill the pairs' terms, for the cost less v − Pv. Returns the largest error."""
    q, curvature, exponent, error = w.q, w.inverse_curvature, w.exponent, w.error
    for i in range(q.size):
        q[i], curvature[i], exponent[i], error[i] = exp_or_zero(log_q[i]), 0.0, 0.0, cost[i]
    for k in range(exponents.size):
        power, weight = exponents[k], weights[k]
        for i in range(q.size if power else 0):
            term = weight[i] * exp_or_zero(power * log_q[i])
            curvature[i], exponent[i] = curvature[i] + term, exponent[i] + power * term
            error[i] += term * (1 / power)
        for i in range(0 if power else q.size):
            curvature[i], error[i] = curvature[i] + weight[i], error[i] + weight[i] * (1 + log_q[i])
    worst = 0.0
    for i in range(q.size):
        inverse_curvature = w.inverse_curvature[i] = 1 / curvature[i]
        exponent[i], error[i] = exponent[i] * inverse_curvature, error[i] * inverse_curvature
        w.conductance[i] = q[i] * inverse_curvature
        worst = max(worst, abs(error[i]) / max(1.0, log_q[i] * (-1 / DEEP)))
    return worst


@inlined
def _sum_flows(net: Network, w: _Work, flow: Floats, out: Floats) -> float:
    """What leaves each state goes to `out`, and what enters to `w.inflow`. Returns the total."""
    for x in range(out.size):
        leaving = 0.0
        for i in short_range(net.first_pair[x], net.first_pair[x + 1]):
            leaving += w.leaving[i] * flow[i]
        out[x] = leaving
    sparse_rows(net.in_start, net.in_pair, net.in_probability, flow, 0, out.size, w.inflow)
    return dot(w.counted, flow)


@leaf
def _respond(net: Network, w: _Work, total: float, out: Floats) -> None:
    """The change of the equations when q changes by `w.flow`."""
    change = _sum_flows(net, w, w.flow, out) / total
    for x in range(out.size):
        out[x] = out[x] * w.per_out[x] - w.inflow[x] * w.per_in[x] + change


@leaf
def _drop(net: Network, w: _Work, pull: float, dv: Floats) -> None:
    """dv − P dv, and the flow that it adds. The price of a step falls by `pull`·Σ dv."""
    drops, rebate = w.drops, 0.0
    for x in range(dv.size if pull else 0):
        rebate += pull * dv[x]
    sparse_rows(net.out_start, net.out_state, net.out_probability, dv, 0, drops.size, drops)
    for i in range(drops.size):
        drops[i] = w.leaving[i] * dv[net.owner[i]] - drops[i] + rebate
        w.flow[i] = w.conductance[i] * drops[i]


@leaf
def _factor_laplacian(
    net: Network, pattern: Pattern, w: _Work, exits: Floats, factors: Floats, spare: Floats
) -> bool:
    """The Jacobian if each transition were an action of its own, as on a road network.

    Without a pattern, only its diagonal. The first row of `spare` holds extra sums of its rows.
    """
    sums, direct = spare[0], pattern.rank.size > 0
    fill(factors, 0.0)
    fill(w.pivots, 0.0)
    fill(spare[1], 0.0)
    for i in range(exits.size):
        x, conductance = net.owner[i], w.conductance[i]
        out = conductance * w.leaving[i] * w.per_out[x]
        w.pivots[x] += out * w.leaving[i]
        if direct:
            sums[pattern.rank[x]] += out * exits[i] * exits[i]
            spare[1, x] += out * exits[i]
        for t in short_range(net.out_start[i], net.out_start[i + 1]):
            y, chance = net.out_state[t], net.out_probability[t]
            into = conductance * chance * w.per_in[y]
            w.pivots[y] += into * chance
            if direct:
                factors[pattern.slot[t]] += out * chance
                factors[pattern.mirror[t]] += into * w.leaving[i]
                spare[1, y] -= into * exits[i]
    for x in range(sums.size if direct else 0):
        sums[pattern.rank[x]] += max(spare[1, x], 0.0)
    return not direct or factor(pattern, factors, sums, w.pivots, spare[1:]) > 0.0


@leaf
def _precondition(pattern: Pattern, w: _Work, factors: Floats, level: float, dv: Floats) -> None:
    """Overwrite a change of the equations with about the dv that makes it."""
    mean = 0.0
    for x in range(dv.size):
        mean += dv[x] * level
    if pattern.rank.size:
        solve(pattern, factors, w.pivots, False, dv, w.inflow)
    else:
        for x in range(dv.size):
            dv[x] = dv[x] / w.pivots[x] + mean


@kernel
def balance_states(
    arrays: Flat,
    places: Flat,
    exits: Floats,
    leaving: Floats,
    exponents: Floats,
    coefficients: Floats,
    cost: Floats,
    log_q: Floats,
    values: Floats,
    target: float,
) -> tuple[bool, int]:
    """Update ln q and v until no error exceeds the target. Returns whether so, and the steps taken.

    The network has no self loops. `cost` has v − Pv taken off, and stays so.
    """
    net, pattern, n, size = Network(*arrays), Pattern(*places), values.size, log_q.size
    limit, pairs, states = min(n, _MOST_BASIS), np.empty((8, size)), np.empty((9, n))
    w = _Work(
        leaving, pairs[0], pairs[1], pairs[2], pairs[3], pairs[4], pairs[5], pairs[6], pairs[7],
        states[0], states[1], states[2], states[3],
    )  # fmt: skip
    miss, dv, spare = states[4], states[5], states[6:]
    basis, small = np.empty((limit + 1, n)), np.empty((limit + 3, limit + 1))
    weights, factors = np.empty((exponents.size, size)), np.empty(2 * pattern.later.size + 1)
    starts = 0.0
    for x in range(n):
        starts += net.initial[x]
    for i in range(size):
        w.counted[i] = exits[i] / starts if starts else 1.0
        for k in range(exponents.size):
            weights[k, i] = coefficients[k, min(i, coefficients.shape[1] - 1)]
    # Average reward leaves the level of v free, so that level stands for the price of a step.
    share = 0.0 if starts else 1 / n if pattern.rank.size else 1.0
    before = drift = best = math.inf
    stalled = 0

    for step in range(_MAX_STEPS):
        worst = _linearise(exponents, weights, cost, log_q, w)
        total = _sum_flows(net, w, w.q, miss)
        for x in range(n):
            out, inflow = miss[x], w.inflow[x] + net.initial[x]
            if not min(out, inflow) > _LEAST_FLOW or interrupt_pending():
                return False, step
            w.per_out[x], w.per_in[x] = 1 / out, 1 / inflow
            miss[x] = logarithm(out * w.per_in[x] * total)
            worst = max(worst, abs(miss[x]))
        gain, before = worst / before, worst
        if worst <= target or (worst < 1e-11 and gain > 0.5) or not worst < math.inf:
            return worst < math.inf, step
        best, stalled = min(best, worst), 0 if worst < 0.8 * best else stalled + 1
        if stalled > _MOST_STALLED:
            return False, step
        if drift > _MOST_DRIFT or not pattern.rank.size:
            drift = 0.0
            fill(spare[0], 0.0)
            for i in range(size if pattern.rank.size else 0):
                x = net.owner[i]
                spare[0, pattern.rank[x]] += share * w.conductance[i] * leaving[i] * w.per_out[x]
            if not _factor_laplacian(net, pattern, w, exits, factors, spare):
                return False, step
        for i in range(size):
            w.flow[i], w.drops[i] = w.q[i] * w.error[i], w.conductance[i] * exits[i]
        level = total / (n * dot(w.counted, w.drops)) if starts else 0.0
        _respond(net, w, total, basis[0])
        add_multiple(basis[0], -1.0, miss)
        count, left = 0, start_basis(basis, small, True)
        first = left
        goal = left * max(min(0.05, gain * gain if gain else 0.05), 0.3 * target / worst)
        while left > goal and count < limit:
            copy(basis[count], dv)
            _precondition(pattern, w, factors, level, dv)
            _drop(net, w, share / n, dv)
            _respond(net, w, total, basis[count + 1])
            left, count = extend_basis(basis, small, count, goal), count + 1
        if not left <= max(goal, 0.3 * first):
            return False, step
        write_solution(basis, small, count, dv)
        _precondition(pattern, w, factors, level, dv)
        _drop(net, w, share / n, dv)

        moves, highest, moved = w.flow, _MOST_RISE, 0.0
        for i in range(size):
            moves[i] = w.inverse_curvature[i] * w.drops[i] - w.error[i]
            highest = max(highest, moves[i])
        length = _MOST_RISE / highest
        for i in range(size):
            move = length * moves[i]
            bend = move * w.exponent[i]
            move = where(bend > 1e-3, logarithm(1 + bend) / w.exponent[i], move)
            log_q[i], cost[i] = log_q[i] + move, cost[i] - length * w.drops[i]
            moved = max(moved, abs(move))
        add_multiple(values, length, dv)
        drift += moved
    return False, _MAX_STEPS
