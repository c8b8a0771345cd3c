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
from occufrl.passes.forms import Flat
from occufrl.polytopes.kernels.stationarity import depth_of
from occufrl.solving import Floats, Network

_MAX_STEPS, _MOST_STALLED, _MOST_BASIS = 30, 7, 60
# The most that a step raises any ln q, and how far they move before the Laplacian is refactored.
_MOST_RISE, _MOST_DRIFT = 4.0, 2.0
_LEAST_FLOW = 1e-250


class _Work(NamedTuple):
    """On the pairs, and from `per_out` on, on the states."""

    exits: Floats  # the chance that the episode ends
    leaving: Floats  # the chance of leaving the state
    counted: Floats  # the weight in the total
    q: Floats
    inverse_curvature: Floats  # 1/(qφ″)
    exponent: Floats  # d ln(qφ″)/d ln q
    error: Floats  # of stationarity, in units of ln q
    conductance: Floats  # 1/φ″
    drops: Floats  # dv − P dv
    flow: Floats  # dq
    per_out: Floats  # 1/out
    per_in: Floats
    inflow: Floats
    imbalance: Floats
    dv: Floats
    basis: Floats  # of GMRES, with its `small` matrix
    small: Floats


class _Laplacian(NamedTuple):
    """The preconditioner: the Jacobian if each transition were an action, as on a road network."""

    pattern: Pattern  # empty if only the diagonal is used
    factors: Floats
    pivots: Floats
    spare: Floats
    #: Average reward leaves the level of v free, so this share of it stands for a step's price.
    share: float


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
        worst = max(worst, abs(error[i]) / depth_of(log_q[i]))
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
def _factorise(net: Network, w: _Work, laplacian: _Laplacian) -> bool:
    (pattern, factors, pivots, spare, share), exits = laplacian, w.exits
    sums, ending, direct = spare[0], spare[1], pattern.rank.size > 0
    for vector in (factors, pivots, sums, ending):
        fill(vector, 0.0)
    for i in range(exits.size if direct else 0):
        x = net.owner[i]
        sums[pattern.rank[x]] += share * w.conductance[i] * w.leaving[i] * w.per_out[x]
    for i in range(exits.size):
        x, conductance = net.owner[i], w.conductance[i]
        out = conductance * w.leaving[i] * w.per_out[x]
        pivots[x] += out * w.leaving[i]
        if direct:
            sums[pattern.rank[x]] += out * exits[i] * exits[i]
            ending[x] += out * exits[i]
        for t in short_range(net.out_start[i], net.out_start[i + 1]):
            y, chance = net.out_state[t], net.out_probability[t]
            into = conductance * chance * w.per_in[y]
            pivots[y] += into * chance
            if direct:
                factors[pattern.slot[t]] += out * chance
                factors[pattern.mirror[t]] += into * w.leaving[i]
                ending[y] -= into * exits[i]
    for x in range(sums.size if direct else 0):
        sums[pattern.rank[x]] += max(ending[x], 0.0)
    return not direct or factor(pattern, factors, sums, pivots, spare[1:]) > 0.0


@leaf
def _precondition(net: Network, w: _Work, laplacian: _Laplacian, level: float) -> None:
    """Turn the change of the equations in `w.dv` into about the dv that makes it, and `_drop`."""
    (pattern, factors, pivots, spare, share), dv, mean = laplacian, w.dv, 0.0
    for x in range(dv.size):
        mean += dv[x] * level
    if pattern.rank.size:
        solve(pattern, factors, pivots, False, dv, spare[0])
    else:
        for x in range(dv.size):
            dv[x] = dv[x] / pivots[x] + mean
    _drop(net, w, share / dv.size, dv)


@inlined
def _measure_balances(net: Network, w: _Work) -> tuple[float, float]:
    """Fill the states' terms. Returns the total and the largest imbalance, or ∞ on underflow."""
    total, worst = _sum_flows(net, w, w.q, w.imbalance), 0.0
    for x in range(w.imbalance.size):
        out, inflow = w.imbalance[x], w.inflow[x] + net.initial[x]
        if not min(out, inflow) > _LEAST_FLOW:
            return total, math.inf
        w.per_out[x], w.per_in[x] = 1 / out, 1 / inflow
        w.imbalance[x] = logarithm(out * w.per_in[x] * total)
        worst = max(worst, abs(w.imbalance[x]))
    return total, worst


@inlined
def _find_step(net: Network, w: _Work, laplacian: _Laplacian, total: float, forcing: float) -> bool:
    """dv and its drops, by GMRES, until the residual is `forcing` times as large or it stalls."""
    basis, small = w.basis, w.small
    for i in range(w.q.size):
        w.flow[i], w.drops[i] = w.q[i] * w.error[i], w.conductance[i] * w.exits[i]
    level = 0.0 if laplacian.share else total / (w.dv.size * dot(w.counted, w.drops))
    _respond(net, w, total, basis[0])
    add_multiple(basis[0], -1.0, w.imbalance)
    size, first = 0, start_basis(basis, small, True)
    left, goal = first, first * forcing
    while left > goal and size + 1 < len(basis):
        copy(basis[size], w.dv)
        _precondition(net, w, laplacian, level)
        _respond(net, w, total, basis[size + 1])
        left, size = extend_basis(basis, small, size, goal), size + 1
    write_solution(basis, small, size, w.dv)
    _precondition(net, w, laplacian, level)
    return left <= max(goal, 0.3 * first)


@inlined
def _take_step(w: _Work, cost: Floats, log_q: Floats, values: Floats) -> float:
    """Returns the largest change of ln q. Where qφ″ grows along a move, a shorter one will do."""
    moves, highest, moved = w.flow, _MOST_RISE, 0.0
    for i in range(moves.size):
        moves[i] = w.inverse_curvature[i] * w.drops[i] - w.error[i]
        highest = max(highest, moves[i])
    length = _MOST_RISE / highest
    for i in range(moves.size):
        move = length * moves[i]
        bend = move * w.exponent[i]
        move = where(bend > 1e-3, logarithm(1 + bend) / w.exponent[i], move)
        log_q[i], cost[i] = log_q[i] + move, cost[i] - length * w.drops[i]
        moved = max(moved, abs(move))
    add_multiple(values, length, w.dv)
    return moved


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
        exits, leaving, pairs[0], pairs[1], pairs[2], pairs[3], pairs[4], pairs[5], pairs[6],
        pairs[7], states[0], states[1], states[2], states[3], states[4],
        np.empty((limit + 1, n)), np.empty((limit + 3, limit + 1)),
    )  # fmt: skip
    weights, starts = np.empty((exponents.size, size)), 0.0
    for x in range(n):
        starts += net.initial[x]
    for i in range(size):
        w.counted[i] = exits[i] / starts if starts else 1.0
        for k in range(exponents.size):
            weights[k, i] = coefficients[k, min(i, coefficients.shape[1] - 1)]
    share = 0.0 if starts else 1 / n if pattern.rank.size else 1.0
    factors = np.empty(2 * pattern.later.size + 1)
    laplacian = _Laplacian(pattern, factors, states[5], states[6:], share)

    before, drift, best, stalled = math.inf, math.inf, math.inf, 0
    for step in range(_MAX_STEPS):
        worst = _linearise(exponents, weights, cost, log_q, w)
        total, imbalance = _measure_balances(net, w)
        worst = max(worst, imbalance)
        if not worst < math.inf or interrupt_pending():
            return False, step
        gain, before = worst / before, worst
        if worst <= target or (worst < 1e-11 and gain > 0.5):
            return True, step
        best, stalled = min(best, worst), 0 if worst < 0.8 * best else stalled + 1
        if stalled > _MOST_STALLED:
            return False, step
        if drift > _MOST_DRIFT or not pattern.rank.size:
            drift = 0.0
            if not _factorise(net, w, laplacian):
                return False, step
        forcing = max(min(0.05, gain * gain if gain else 0.05), 0.3 * target / worst)
        if not _find_step(net, w, laplacian, total, forcing):
            return False, step
        drift += _take_step(w, cost, log_q, values)
    return False, _MAX_STEPS
