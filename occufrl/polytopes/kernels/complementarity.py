"""The certificate on pairs over Ω_t: stationarity at each pair, and complementarity in each row."""

import math
from typing import NamedTuple

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.jit.compiling import inlined, kernel
from occufrl.jit.vectors import exp_or_zero
from occufrl.passes.forms import ROUNDING_FLOOR, ROW_ROUNDING, Flat, Network, PairTerms, RowSets
from occufrl.passes.rows import cheapest_row, is_ball, missing_mass
from occufrl.polytopes.kernels.stationarity import depth_of, gap_term

# Whether rounding explains an error is not asked below this.
_SMALL = 1e-9


class _States(NamedTuple):
    values: Floats  # V under cost + φ′(q)
    sizes: Floats  # V under |cost| + |φ′(q)|, which sets its rounding
    scales: Floats  # dV/d ln m
    log_mass: Floats


class _SharedRows(NamedTuple):
    leader: Integers
    log_q: Floats  # the largest among a leader's pairs
    scales: Floats  # the smallest


class _Row(NamedTuple):
    """Entry j can pass min(give[j], extra[j] + headroom[k]) to entry k and stay in the set."""

    states: _States  # of its entries
    log_p: Floats
    p: Floats
    give: Floats
    extra: Floats
    headroom: Floats


@inlined
def _record(worst: Floats, error: float, explained: bool) -> None:
    """Raise the residual, and its unexplained part. NaN counts as infinite."""
    error = error if error == error else math.inf
    worst[0] = max(worst[0], error)
    if not explained or error == math.inf:
        worst[1] = max(worst[1], error)


@inlined
def _record_transfer(states: _States, j: int, k: int, effect: float, worst: Floats) -> None:
    """Mass that entry j could pass to entry k is in error by its effect, unless they are tied."""
    gain = states.values[j] - states.values[k]
    explained = gain <= ROUNDING_FLOOR * (states.sizes[j] + states.sizes[k])
    _record(worst, min(gain / (states.scales[j] + states.scales[k]), effect), explained)


@inlined
def _share(log_flow: float, log_mass: float) -> float:
    return exp_or_zero(log_flow - log_mass)


@inlined
def _find_capacities(
    lower: Floats, upper: Floats, radius: float, row: _Row, log_q: float, worst: Floats
) -> None:
    """Fill in what the entries can give and take, and record any mass that is outside the set."""
    p, log_mass = row.p, row.states.log_mass
    total = added = lightest = 0.0
    centre = missing_mass(lower) if radius else 0.0
    most_added = (radius + centre) / 2
    for k in range(p.size):
        noise = 4e-16 * (2 - max(row.log_p[k], -700.0)) * p[k] + 1e-300
        above, below = p[k] - lower[k], upper[k] - p[k]
        row.give[k], row.headroom[k] = p[k] if radius else above - noise, max(below - noise, 0.0)
        row.extra[k] = max(above - noise, 0.0) if radius else 0.0
        total, added, centre = total + p[k], added + max(above, 0.0), centre + lower[k]
        lightest = min(lightest, log_mass[k])
        if not radius and min(above, below) < -noise:
            _record(worst, _share(log_q + math.log(-min(above, below)), log_mass[k]), False)
    rounding = ROW_ROUNDING * (p.size + 4) + (abs(centre - 1) if radius else 0.0)
    outside = max(abs(total - 1), added - most_added if radius else 0.0)
    if not outside <= rounding:
        _record(worst, _share(log_q + math.log(outside), lightest), False)
    slack = most_added - added - rounding
    for k in range(p.size if slack > 0.0 else 0):
        row.extra[k] += slack


@inlined
def _check_plain_mass(row: _Row, log_q: float, scale: float, worst: Floats) -> tuple[int, int]:
    """Each transfer, as a share of the lighter next state and as a change in the pair's own Q.

    Returns the dearest entry that has mass to give, and the dearest that can give it to any other.
    """
    (values, _, scales, log_mass), faint = row.states, ROW_ROUNDING * (row.p.size + 4)
    known, cheapest, cheapest_open = min(worst[0], worst[1]), math.inf, math.inf
    for k in range(row.p.size):
        bar = values[k] + known * scales[k]
        cheapest = min(cheapest, bar)
        cheapest_open = min(cheapest_open, bar if row.headroom[k] > 0.0 else math.inf)
    dearest = dearest_added = -1
    for j in range(row.p.size):
        if not row.give[j] > faint:
            continue
        if dearest < 0 or values[j] > values[dearest]:
            dearest = j
        if row.extra[j] > faint and (dearest_added < 0 or values[j] > values[dearest_added]):
            dearest_added = j
        bar = values[j] - known * scales[j]
        if bar > (cheapest if row.extra[j] > 0.0 else cheapest_open):
            for k in range(row.p.size):
                moved = min(row.give[j], row.extra[j] + row.headroom[k])
                if moved > 0.0 and bar > values[k] + known * scales[k]:
                    share = moved * _share(log_q, min(log_mass[j], log_mass[k]))
                    effect = max(share, moved * (values[j] - values[k]) / scale)
                    _record_transfer(row.states, j, k, effect, worst)
    return dearest, dearest_added if dearest_added >= 0 else dearest


@inlined
def _check_faint_mass(
    lower: Floats, radius: float, row: _Row, log_q: float, takers: tuple[int, int], worst: Floats
) -> None:
    """Faint mass fits into an entry that has plain mass, and counts as a share of its own state."""
    log_mass, faint = row.states.log_mass, ROW_ROUNDING * (row.p.size + 4)
    for j in range(row.p.size):
        if log_q + row.log_p[j] - log_mass[j] < -40.0:
            continue
        whole = _share(log_q + row.log_p[j], log_mass[j])
        above = 1.0 if lower[j] == 0.0 else (row.extra[j] if radius else row.give[j]) / row.p[j]
        if above > 0.0 and above * row.p[j] <= faint:
            _record_transfer(row.states, j, takers[1], min(above, 1.0) * whole, worst)
        if row.p[j] <= faint < radius and radius - missing_mass(lower) > faint:
            _record_transfer(row.states, j, takers[0], whole, worst)


@inlined
def _share_rows(
    net: Network,
    same_set: Integers,
    log_q: Floats,
    scales: Floats,
    log_rows: Floats,
    out: _SharedRows,
) -> None:
    """Pairs with the same set and the same row are checked once, as the strictest of them."""
    for i in range(same_set.size):
        mine, theirs = np.uint64(net.out_start[i]), np.uint64(net.out_start[same_set[i]])
        size, differences = np.uint64(net.out_start[i + 1]) - mine, 0
        for k in range(size if same_set[i] != i else np.uint64(0)):
            differences += log_rows[mine + k] != log_rows[theirs + k]
        leader = out.leader[i] = i if differences else same_set[i]
        out.log_q[i], out.scales[i] = log_q[i], scales[i]
        out.log_q[leader] = max(out.log_q[leader], log_q[i])
        out.scales[leader] = min(out.scales[leader], scales[i])


@kernel
def certify_pairs(
    arrays: Flat, sets: RowSets, same_set: Integers, terms: PairTerms, point: Flat, gains: Floats
) -> tuple[float, float, float]:
    """The residual, its part that rounding does not explain, and the gap. See docs/methods.md.

    `point` is π, ln π, ln m, q, v and ln p. Q and V are the policy's own, along its own rows,
    under cost + φ′. The residual is the largest |Q − V|/(qφ″) or error of a transfer. The gap is
    the Lagrangian bound at v plus its rounding.

    A rescaled step has `gains`, and no v, for which V stands in. Its logarithms are the true ones.
    """
    net, (cost, slope, curvature, log_q) = Network(*arrays), terms
    policy, _, log_mass, flow, multipliers, log_rows = point
    n, worst = log_mass.size, np.empty(2)
    states = _States(np.zeros(n), np.zeros(n), np.empty(n), log_mass)
    witness, work, order = np.empty(n), np.empty((10, n)), np.empty(n + 1, np.int64)
    by_pair = np.zeros((7, cost.size))
    scales, onward, sizes = by_pair[0], by_pair[1], by_pair[2]
    claimed, least = by_pair[3], by_pair[4]  # ⟨p, v⟩ at the point's row, and at the best
    shared = _SharedRows(np.empty(cost.size, np.uint32), by_pair[5], by_pair[6])
    for i in range(cost.size):
        scales[i] = curvature[i] * depth_of(log_q[i])
    _share_rows(net, same_set, log_q, scales, log_rows, shared)
    worst[0], worst[1], order[0], gap = 0.0, _SMALL, -1, 0.0
    for h in range(net.layers.size - 2, -1, -1):
        for i in range(net.first_pair[net.layers[h]], net.first_pair[net.layers[h + 1]]):
            first, last = np.int64(net.out_start[i]), np.int64(net.out_start[i + 1])
            if shared.leader[i] != i or first == last:
                continue
            w, log_p, next_states = last - first, log_rows[first:last], net.out_state[first:last]
            ahead = _States(work[0][:w], work[1][:w], work[2][:w], work[3][:w])
            row = _Row(ahead, log_p, work[4][:w], work[5][:w], work[6][:w], work[7][:w])
            next_witness, value, size, claim = work[8][:w], 0.0, 0.0, 0.0
            for k in range(w):
                row.p[k] = exp_or_zero(log_p[k])
            for k in range(w):
                y, p, gain = next_states[k], row.p[k], gains[first + k] if gains.size else 1.0
                ahead.values[k], ahead.sizes[k] = gain * states.values[y], gain * states.sizes[y]
                ahead.scales[k], ahead.log_mass[k] = gain * states.scales[y], log_mass[y]
                next_witness[k] = gain * witness[y]
                value, size = value + p * ahead.values[k], size + p * ahead.sizes[k]
                claim += p * next_witness[k]
            onward[i], sizes[i], claimed[i] = value, size, claim
            least[i] = cheapest_row(sets, i, first, next_witness, order, work[9])
            lower, radius = sets.lower[first:last], sets.radius[i] if is_ball(sets) else 0.0
            _find_capacities(lower, sets.upper[first:last], radius, row, shared.log_q[i], worst)
            takers = _check_plain_mass(row, shared.log_q[i], shared.scales[i], worst)
            if takers[0] >= 0:
                _check_faint_mass(lower, radius, row, shared.log_q[i], takers, worst)
        for x in range(net.layers[h], net.layers[h + 1]):
            pairs, inverse_curvature = range(net.first_pair[x], net.first_pair[x + 1]), 0.0
            for i in pairs:
                states.values[x] += policy[i] * (cost[i] + slope[i] + onward[shared.leader[i]])
                size = abs(cost[i]) + abs(slope[i]) + sizes[shared.leader[i]]
                states.sizes[x] += policy[i] * size
                inverse_curvature += policy[i] / curvature[i]
            states.scales[x] = depth_of(log_mass[x]) / inverse_curvature
            witness[x] = states.values[x] if gains.size else multipliers[x]
            witness[x] += 1e-15 * states.sizes[x]
            for i in pairs:
                leader, gradient = shared.leader[i], cost[i] + slope[i]
                advantage = abs(gradient + onward[leader] - states.values[x])
                size = abs(cost[i]) + abs(slope[i]) + sizes[leader] + states.sizes[x]
                _record(worst, advantage / scales[i], advantage <= ROUNDING_FLOOR * size)
                dual_error = (gradient + least[leader] - witness[x]) / scales[i]
                gap += flow[i] * max(0.0, claimed[leader] - least[leader])
                gap += gap_term(flow[i] * curvature[i], dual_error)
    return worst[0], min(worst[0], worst[1]), gap if gap == gap else math.inf
