"""The arithmetic of the self-tuning learners, on flat tables. See docs/self-tuning.md."""

import math

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.jit.compiling import kernel, leaf
from occufrl.jit.vectors import exp_or_zero
from occufrl.learners.batch import AWAITED, MEAN, PREDICTED, SKIPPED, VARIANCE, VISITS, WITHHELD
from occufrl.passes.forms import Flat, Network

# The least weight of the newest loss in a running mean, so that the mean can follow a change.
_NEWEST = 0.02
# How many standard errors a prediction lies below the mean.
_OPTIMISM = 2.0
# Under the anytime rule, the q to which one visit can lift a pair.
_RETEST = 0.3
# Under that rule, how many caps the withheld sum may fall below 0.
ANYTIME_FLOOR = 10.0


@leaf
def _radius(visits: float, variance: float) -> float:
    share = 1 / max(visits, 1.0)
    return _OPTIMISM * math.sqrt(variance * share) + share


@kernel
def predict(memory: Floats, seen: Integers, losses: Floats, pooled_layers: int) -> None:
    """Take in the losses at the pairs `seen`, then m = max(0, mean − r) with r = 2·sd/√N + 1/N.

    With `pooled_layers`, m is that of so many layers together, moved to within r of the own mean.
    """
    visits, mean, variance = memory[VISITS], memory[MEAN], memory[VARIANCE]
    for h in range(seen.size):
        j = seen[h]
        visits[j] += 1
        weight, surprise = max(1 / visits[j], _NEWEST), losses[h] - mean[j]
        mean[j] += weight * surprise
        variance[j] = (1 - weight) * (variance[j] + weight * surprise * surprise)
    size = visits.size // max(pooled_layers, 1)
    sums = np.zeros((3, size))
    count, centre, shared = sums[0], sums[1], sums[2]
    for h in range(pooled_layers):
        for k in range(size):
            j = np.uint64(h * size + k)
            count[k], centre[k] = count[k] + visits[j], centre[k] + visits[j] * mean[j]
    for k in range(size if pooled_layers else 0):
        count[k] = max(count[k], 1.0)
        centre[k] /= count[k]
    for h in range(pooled_layers):
        for k in range(size):
            j = np.uint64(h * size + k)
            shared[k] += visits[j] * (variance[j] + (mean[j] - centre[k]) ** 2)
    for k in range(size if pooled_layers else 0):
        shared[k] = max(0.0, centre[k] - _radius(count[k], shared[k] / count[k]))
    for h in range(max(pooled_layers, 1)):
        for k in range(size):
            j = np.uint64(h * size + k)
            radius = _radius(visits[j], variance[j])
            memory[PREDICTED, j] = min(max(shared[k], mean[j] - radius), mean[j] + radius)


@kernel
def growth(anytime: bool, episode: int) -> float:
    """√(2(t + 50)), by which the anytime rule multiplies the cap and divides γ in episode t."""
    return math.sqrt(2.0 * (episode + 50)) if anytime else 1.0


@leaf
def _retest_limit(exponents: Floats, coefficients: Floats, q: float) -> float:
    """max(φ′(0.3) − φ′(q), qφ″(q)), which for Shannon is ln max(e, 0.3/q)."""
    rise = curvature = 0.0
    for k in range(exponents.size):
        power, weight = exponents[k], 0.0
        for i in range(coefficients.shape[1]):
            weight += coefficients[k, i] / coefficients.shape[1]
        if power == 0.0:
            rise, curvature = rise + weight * math.log(_RETEST / q), curvature + weight
        else:
            rise += weight * (_RETEST**power - q**power) / power
            curvature += weight * q**power
    return max(rise, curvature)


@kernel
def control_variate(
    memory: Floats,
    occupancy: Floats,
    seen: Integers,
    losses: Floats,
    probability: Floats,
    rates: Floats,
    powers: tuple[Floats, Floats],
    cap: float,
    gamma: float,
    anytime: bool,
    episode: int,
    uncertain: bool,
    estimate: Floats,
) -> int:
    """ℓ̂ = c + (ℓ − c)·1{seen}/(q + γ) with c = min(m, cap·q), as `ControlVariate` says in full.

    `probability` and `rates` are q and η at the pairs seen. It updates the memory's sums, and
    returns the first step that overflows, or −1.
    """
    cap, gamma = cap * growth(anytime, episode), gamma / growth(anytime, episode)
    floor = ANYTIME_FLOOR * cap if anytime else cap
    predicted, withheld, skipped = memory[PREDICTED], memory[WITHHELD], memory[SKIPPED]
    control, damped = np.empty(estimate.size), np.zeros(estimate.size)
    for j in range(estimate.size):
        control[j], estimate[j] = min(predicted[j], cap * occupancy[j]), 0.0
    if anytime:
        awaited = memory[AWAITED]
        for j in range(estimate.size):
            overdue = max(1.0, awaited[j])
            control[j] = min(control[j], cap * occupancy[j] / (overdue * overdue))
            awaited[j] += occupancy[j]
        for h in range(seen.size):
            awaited[seen[h]] = 0.0
    if uncertain:
        # The cap's discount grows until it matches the set's optimism. Left unsettled, it would
        # send the learner down bad paths each time that the set shrinks.
        for h in range(seen.size):
            j = seen[h]
            if losses[h] >= predicted[j]:
                control[j], estimate[j], skipped[j] = predicted[j], skipped[j] * predicted[j], 0.0
        for j in range(estimate.size):
            skipped[j] += (predicted[j] - control[j]) / (predicted[j] if predicted[j] > 0 else 1.0)
    for h in range(seen.size):
        j = seen[h]
        surprise = losses[h] - control[j]
        if not abs(surprise / probability[h]) < 1e300:
            return h
        withheld[j] += surprise / probability[h]
        weighted = surprise / (probability[h] + gamma)
        if anytime and weighted < 0.0:
            limit = _retest_limit(*powers, probability[h]) / rates[h]
            weighted = max(weighted, -limit)
        damped[j] += weighted
    for j in range(estimate.size):
        counted = min(damped[j], withheld[j] + floor)
        withheld[j] -= counted
        estimate[j] += control[j] + counted
    return -1


@kernel
def shortfall(
    cost: Floats, exponents: Floats, coefficients: Floats, log_z: Floats, log_best: Floats
) -> float:
    """max(0, F(z) − F(best)) for F = ⟨cost, ·⟩ + Σ φ, with zφ″(z) = Σ c·z^p and every p ≤ 0."""
    terms, stride = np.empty(cost.size), 1 if coefficients.shape[1] > 1 else 0
    z, best = np.empty(cost.size), np.empty(cost.size)
    for i in range(cost.size):
        z[i], best[i] = exp_or_zero(log_z[i]), exp_or_zero(log_best[i])
        terms[i] = cost[i] * (z[i] - best[i])
    for k in range(exponents.size):
        power, weights = exponents[k], coefficients[k]
        if power == 0.0:
            for i in range(cost.size):
                ours = z[i] * log_z[i] if z[i] > 0.0 else 0.0
                theirs = best[i] * log_best[i] if best[i] > 0.0 else 0.0
                terms[i] += weights[i * stride] * (ours - theirs)
        elif power == -1.0:
            for i in range(cost.size):
                terms[i] += weights[i * stride] * (log_best[i] - log_z[i])
        else:
            order, scale = power + 1, 1 / (power * (power + 1))
            for i in range(cost.size):
                rise = exp_or_zero(order * log_z[i]) - exp_or_zero(order * log_best[i])
                terms[i] += weights[i * stride] * scale * rise
    total = 0.0
    for i in range(cost.size):
        total += terms[i]
    return max(0.0, total)


@kernel
def soft_shortfall(
    arrays: Flat, log_policy: Floats, flow: Floats, log_rows: Floats, surprise: Floats, eta: float
) -> float:
    """η⟨q, d⟩ − V(start) for V(x) = −ln Σ_a π exp(−ηd − PV), with d as a flat table.

    For Shannon over the point's own kernel P, this bounds `shortfall`, and needs no second solve.
    """
    net = Network(*arrays)
    values, exponent = np.empty(net.first_pair.size - 1), np.empty(flow.size)
    rows, total = np.empty(log_rows.size), 0.0
    for t in range(rows.size):
        rows[t] = exp_or_zero(log_rows[t])
    for x in range(values.size - 1, -1, -1):
        top, weight = -math.inf, 0.0
        for i in range(net.first_pair[x], net.first_pair[x + 1]):
            cost, onward = eta * surprise[net.pairs[i]], 0.0
            for t in range(net.out_start[i], net.out_start[i + 1]):
                onward += rows[t] * values[net.out_state[t]]
            exponent[i] = log_policy[i] - cost - onward
            top, total = max(top, exponent[i]), total + flow[i] * cost
        for i in range(net.first_pair[x], net.first_pair[x + 1]):
            weight += exp_or_zero(exponent[i] - top)
        values[x] = -(top + math.log(weight))
    for x in range(net.initial.size):
        total -= net.initial[x] * values[x]
    return max(0.0, total)
