"""The passes of the certificate: a policy's own occupancy, and how far it is from stationary."""

import math

import numpy as np

from occufrl._inputs import Floats
from occufrl.jit.compiling import inlined, kernel, leaf
from occufrl.jit.lanes import any_lane, negated, where, workspace
from occufrl.jit.loops import short_range
from occufrl.jit.vectors import exp_or_zero
from occufrl.passes.forms import DEEP, ROUNDING_FLOOR, Flat, Network, PairTerms, RowSets
from occufrl.passes.layered import evaluate_backward, flow_forward, normalise_rows
from occufrl.passes.row_blocks import (
    Blocks,
    at_next_states,
    best_rows,
    blocks_of,
    columns_of,
    flow_in_blocks,
    over_lanes,
    pack,
    pose_rows,
    read_pairs,
    write_pairs,
)

# Errors of ln p below the first need no excuse, and those below the second have a short series.
_SMALL, _NEAR = 1e-9, 1e-5


@leaf
def _worse(worst: float, error: float) -> float:
    """The larger of the two, where NaN counts as infinite."""
    return where(error == error, max(worst, abs(error)), math.inf)


@leaf
def gap_term(weight: float, error: float) -> float:
    """A bound on the Fenchel–Young gap of one coordinate: q·κ·ρ²/(1 − ρ), with weight = q·κ.

    ρ is the advantage over κ = qφ″(q). The bound holds when κ is a sum of powers q^p, |p| ≤ 1.
    """
    return where(abs(error) < 1, weight * error * error / (1 - abs(error)), math.inf)


@leaf
def depth_of(log_q: float) -> float:
    """The unit in which an error of ln q counts."""
    return max(1.0, log_q * (-1 / DEEP))


@leaf
def _worse_unless_rounding(worst: float, error: float, size: float) -> float:
    """`_worse`, unless rounding in terms of this total size explains the error."""
    explained = (abs(error) <= ROUNDING_FLOOR * size) & (size < math.inf)
    return where(explained, worst, _worse(worst, error))


@leaf
def _at_least_rounding(error: float, value: float) -> float:
    """The difference of two large Q can round to 0, which must not pass for a small error."""
    rounding = 1e-16 * abs(value)
    return where((rounding > abs(error)) & (rounding > 1e-9), rounding, error)


@kernel
def accepts(residual: float, unexplained: float, tolerance: float, floor: float) -> bool:
    """The test of a step: each pair is within the tolerance, or within its own rounding floor."""
    return residual <= tolerance or (residual <= floor and unexplained <= tolerance)


@kernel
def advantage_errors(
    net: Network, terms: PairTerms, policy: Floats, flow: Floats
) -> tuple[Floats, float, float, float]:
    """V under g = cost + slope, max |Q − V| / (qφ″), its unexplained part, and a gap.

    A pair's own terms are Q + V under |cost| + |slope|. The gap is the Lagrangian bound at V.
    """
    (cost, slope, curvature, log_q), n_states = terms, net.first_pair.size - 1
    values, by_pair = workspace(cost, 1, n_states)[0], workspace(cost, 3, cost.size)
    errors, loss, sizes = by_pair[0], by_pair[1], by_pair[2]
    for i in range(cost.size):
        loss[i] = cost[i] + slope[i]
    evaluate_backward(net, policy, loss, values, errors)
    for x in range(n_states):
        # Measured from the likeliest action, a large V does not round away the advantages.
        first, last = net.first_pair[x], net.first_pair[x + 1]
        top = origin = mean = 0.0
        for i in short_range(first, last):
            top, origin = max(top, policy[i]), where(policy[i] > top, errors[i], origin)
        for i in short_range(first, last):
            mean += policy[i] * (errors[i] - origin)
        for i in short_range(first, last):
            share = 1 / (curvature[i] * depth_of(log_q[i]))
            size = where(policy[i] == top, 0.0, errors[i] * share)
            errors[i] = _at_least_rounding((errors[i] - origin - mean) * share, size)
    residual = gap = 0.0
    for i in range(cost.size):
        residual = _worse(residual, errors[i])
        gap += gap_term(flow[i] * curvature[i], errors[i])
    if not any_lane(residual > 1e-9):
        return values, residual, residual, gap
    state_sizes, unexplained = workspace(cost, 1, n_states)[0], 0.0
    for i in range(cost.size):
        loss[i] = abs(cost[i]) + abs(slope[i])
    evaluate_backward(net, policy, loss, state_sizes, sizes)
    for i in range(cost.size):
        size = (sizes[i] + state_sizes[net.owner[i]]) / (curvature[i] * depth_of(log_q[i]))
        unexplained = _worse_unless_rounding(unexplained, errors[i], size)
    return values, residual, unexplained, gap


@kernel
def follow(net: Network, log_weights: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """π, ln π, ln m and q of the policy that is proportional to exp(log_weights)."""
    by_pair = workspace(log_weights, 3, net.pairs.size)
    by_state = workspace(log_weights, 2, net.first_pair.size - 1)
    policy, log_policy, flow = by_pair[0], by_pair[1], by_pair[2]
    mass, log_mass = by_state[0], by_state[1]
    share = workspace(log_weights, 1, net.in_pair.size)[0]
    normalise_rows(net.first_pair, log_weights, policy, log_policy, log_mass, mass)
    flow_forward(net, policy, log_policy, mass, log_mass, flow, share)
    return policy, log_policy, log_mass, flow


@kernel
def follow_rows(
    net: Network, log_weights: Floats, log_rows: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """As `follow`, along the transition rows exp(log_rows)."""
    blocks = blocks_of(net)
    pack(net, blocks, log_rows, -math.inf, blocks.log_row)
    return _follow_blocks(net, blocks, log_weights, blocks.log_row)


@kernel
def _follow_blocks(
    net: Network, blocks: Blocks, log_weights: Floats, log_rows: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    n_states, n_pairs = net.first_pair.size - 1, net.pairs.size
    policy, log_policy, flow = np.empty(n_pairs), np.empty(n_pairs), np.empty(n_pairs)
    mass, log_mass = np.empty(n_states), np.empty(n_states)
    normalise_rows(net.first_pair, log_weights, policy, log_policy, log_mass, mass)
    flow_in_blocks(net, blocks, log_policy, log_rows, log_mass, mass)
    for x in range(n_states):
        mass[x] = exp_or_zero(log_mass[x])
    for i in short_range(0, n_pairs):
        flow[i] = mass[net.owner[i]] * policy[i]
    return policy, log_policy, log_mass, flow


@kernel
def certify_powers(
    arrays: Flat, cost: Floats, exponents: Floats, coefficients: Floats, log_weights: Floats
) -> tuple[Floats, Floats, Floats, Floats, Floats, float, float, float]:
    """The fields of `Measured`, by `follow` and `advantage_errors`, for qφ″(q) = Σ c·q^p."""
    net = Network(*arrays)
    policy, log_policy, log_mass, flow = follow(net, log_weights)
    by_pair = workspace(cost, 3, cost.size)
    slope, curvature, log_q = by_pair[0], by_pair[1], by_pair[2]
    for i in range(cost.size):
        log_q[i] = log_mass[net.owner[i]] + log_policy[i]
        slope[i], curvature[i] = 0.0, 0.0
    stride = 1 if coefficients.shape[1] > 1 else 0
    for k in range(exponents.size):
        power, weights = exponents[k], coefficients[k]
        for i in range(cost.size if power == 0.0 else 0):
            slope[i] += weights[i * stride] * (1 + log_q[i])
            curvature[i] += weights[i * stride]
        for i in range(cost.size if power != 0.0 else 0):
            weight = weights[i * stride]
            term = weight * exp_or_zero(power * log_q[i]) if weight > 0.0 else 0.0
            slope[i] += term / power
            curvature[i] += term
    errors = advantage_errors(net, (cost, slope, curvature, log_q), policy, flow)
    return (policy, log_policy, log_mass, flow, *errors)


@kernel
def certify_triples(
    arrays: Flat, sets: RowSets, cost: Floats, log_weights: Floats, log_rows: Floats
) -> tuple[Floats, Floats, Floats, Floats, Floats, float, float, float]:
    """As `certify_powers`, for Shannon on triples.

    With w = cost + V(x′), a pair has Q = 1 + ln q + Σ p (w + ln p), and its best row p* has the
    value Q* ≤ Q. The residual is the largest |Q* − V| or |ln p − ln p*|. The gap adds Σ q (Q − Q*)
    to the Lagrangian bound for Q*.
    """
    net = Network(*arrays)
    blocks = blocks_of(net)
    given = workspace(blocks.row, 1, blocks.row.size)[0]
    pack(net, blocks, log_rows, -math.inf, given)
    pose_rows(net, sets, cost, blocks)
    point = _follow_blocks(net, blocks, log_weights, given)
    values, scratch = np.empty(net.first_pair.size - 1), workspace(cost, 4, net.pairs.size)
    errors = _triples_errors(net, sets, cost, blocks, given, point, values, scratch)
    return (*point, values, *errors)


@leaf
def _triples_errors(
    net: Network,
    sets: RowSets,
    cost: Floats,
    blocks: Blocks,
    given: Floats,
    point: tuple[Floats, Floats, Floats, Floats],
    values: Floats,
    scratch: Floats,
) -> tuple[float, float, float]:
    """The residual, its unexplained part and the gap. A size is a value under |cost| + |slope|."""
    (policy, log_policy, log_mass, flow), last_layer = point, net.layers.size - 2
    best, sizes, excess, state_sizes = scratch[0], scratch[1], scratch[2], scratch[3]
    for i in short_range(net.first_pair[net.layers[last_layer]], policy.size):
        best[i], excess[i] = cost[cost.size - policy.size + np.int64(i)], 0.0
        sizes[i] = abs(best[i])
    residual = unexplained = gap = 0.0
    for h in range(last_layer, -1, -1):
        if h < last_layer:
            read_pairs(net, blocks, h, log_mass, log_policy)
        for b in range(blocks.first_block[h], blocks.first_block[min(h + 1, last_layer)]):
            _guess_pegs(blocks, b, given)
            least, level = best_rows(net, sets, blocks, b, values)
            worst, beyond, above, total = _row_errors(blocks, b, given, level, state_sizes)
            residual = max(residual, over_lanes(worst, True))
            unexplained = max(unexplained, over_lanes(beyond, True))
            for number, out in ((least, best), (above, excess), (total, sizes)):
                write_pairs(blocks, b, number, out)
        for x in range(net.layers[h], net.layers[h + 1]):
            values[x] = state_sizes[x] = 0.0
            for i in short_range(net.first_pair[x], net.first_pair[x + 1]):
                log_q = log_mass[x] + log_policy[i]
                best[i], sizes[i] = best[i] + (1 + log_q), sizes[i] + (1 - log_q)
                values[x] += policy[i] * best[i]
                state_sizes[x] += policy[i] * sizes[i]
            for i in short_range(net.first_pair[x], net.first_pair[x + 1]):
                depth = depth_of(log_mass[x] + log_policy[i])
                error, size = (best[i] - values[x]) / depth, (sizes[i] + state_sizes[x]) / depth
                error = _at_least_rounding(error, best[i] / depth if policy[i] < 1.0 else 0.0)
                residual = _worse(residual, error)
                unexplained = _worse_unless_rounding(unexplained, error, size)
                gap += gap_term(flow[i], error) + flow[i] * max(0.0, excess[i])
    return residual, unexplained, gap


@inlined
def _guess_pegs(blocks: Blocks, b: int, given: Floats) -> None:
    """Peg the entries that the given rows have at a bound. `best_rows` only starts from that."""
    for k in columns_of(blocks, b)[0]:
        entry, lower, upper = exp_or_zero(given[k]), blocks.lower[k], blocks.upper[k]
        peg = where(entry < lower * (1 + 1e-13), lower, blocks.peg[k])
        blocks.peg[k] = where((entry > upper * (1 - 1e-13)) & (upper < 1.0), upper, peg)


@inlined
def _row_errors(
    blocks: Blocks, b: int, given: Floats, level: float, state_sizes: Floats
) -> tuple[float, float, float, float]:
    """For a block's pairs: max |ln p − ln p*|, its unexplained part, Q − Q* and the size of Q*.

    Q − Q* = Σ p ln(p/p*) − (p − p*) + (p − p*)(w + ln p* − level), since Σ (p − p*) = 0. Near p*,
    its series keeps the rounding of p from counting.
    """
    (columns, aligned), log_q = columns_of(blocks, b), blocks.of_pairs[b]
    residual = unexplained = excess = size = 0.0
    for k in columns:
        size += blocks.row[k] * (
            abs(blocks.cost[k]) + at_next_states(blocks, aligned, k, state_sizes)
        )
    for k in columns:
        row, log_row = blocks.row[k], blocks.log_row[k]
        error = where(given[k] == log_row, 0.0, given[k] - log_row)
        if any_lane(negated(abs(error) <= where(log_q + log_row > -DEEP, _SMALL, 0.0))):
            own_size = size + abs(blocks.cost[k]) + at_next_states(blocks, aligned, k, state_sizes)
            unit = 1 / depth_of(max(log_q + log_row, -1e300))
            residual = _worse(residual, error * unit)
            unexplained = _worse_unless_rounding(unexplained, error * unit, own_size * unit)
        else:
            residual, unexplained = max(residual, abs(error)), max(unexplained, abs(error))
        change, divergence = row * error * (1 + error / 2), row * error * error * (0.5 + _NEAR)
        far = abs(error) > _NEAR
        if any_lane(far):
            entry = exp_or_zero(given[k])
            change = where(far, entry - row, change)
            divergence = where(far, where(entry > 0.0, entry * error, 0.0) - change, divergence)
        slope = where(log_row > -math.inf, blocks.share[k] + log_row - level, 0.0)
        excess += divergence + change * slope
    return residual, unexplained, excess, size
