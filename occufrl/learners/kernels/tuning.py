"""The arithmetic of the self-tuning learners, on flat tables. See docs/self-tuning.md."""

import math

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.jit.compiling import kernel, leaf
from occufrl.jit.vectors import exp_or_zero
from occufrl.passes.forms import MEAN, PREDICTED, SKIPPED, VARIANCE, VISITS, WITHHELD

# The least weight of the newest loss in a running mean, so that the mean can follow a change.
_NEWEST = 0.02
# How many standard errors a prediction lies below the mean.
_OPTIMISM = 2.0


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
def control_variate(
    memory: Floats,
    occupancy: Floats,
    seen: Integers,
    losses: Floats,
    probability: Floats,
    cap: float,
    gamma: float,
    uncertain: bool,
    estimate: Floats,
) -> int:
    """ℓ̂ = c + (ℓ − c)·1{seen}/(q + γ) with c = min(m, cap·q), as `ControlVariate` says in full.

    It updates the memory's sums. Returns the first step that overflows, or −1.
    """
    predicted, withheld, skipped = memory[PREDICTED], memory[WITHHELD], memory[SKIPPED]
    control, damped = np.empty(estimate.size), np.zeros(estimate.size)
    for j in range(estimate.size):
        control[j], estimate[j] = min(predicted[j], cap * occupancy[j]), 0.0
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
        damped[j] += surprise / (probability[h] + gamma)
    for j in range(estimate.size):
        counted = min(damped[j], withheld[j] + cap)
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
