"""Certificates from given multipliers v, which need no pass and so serve cycles too."""

import math

import numpy as np

from occufrl._inputs import Floats
from occufrl.jit.compiling import kernel
from occufrl.jit.loops import short_range
from occufrl.passes.forms import ROUNDING_FLOOR, Flat, Network
from occufrl.polytopes.kernels.stationarity import depth_of

_ROUNDING = 2.0**-52


@kernel
def measure_advantages(
    arrays: Flat,
    exits: Floats,
    terms: tuple[Floats, Floats, Floats, Floats, Floats],
    values: Floats,
    correction: Floats,
    prices: tuple[float, float],
    advantages: Floats,
) -> tuple[float, float, float, float]:
    """Write cost + λ + φ′(q) + Pv − v to `advantages`, where v is `values` plus `correction`.

    `terms` are the cost, φ′(q), qφ″(q), ln q and q. The price λ is the one between `prices` that
    brings the mean advantage closest to 0. Returns max |advantage|/(qφ″), the part of that which
    rounding does not explain, the Lagrangian bound on the gap, and λ.
    """
    net, (cost, slope, curvature, log_q, q) = Network(*arrays), terms
    sizes, mean, total = np.empty(q.size), 0.0, 0.0
    for i in range(q.size):
        # As a sum of differences, a large level of v cancels exactly.
        x = net.owner[i]
        drop = exits[i] * values[x] + exits[i] * correction[x]
        size = abs(cost[i]) + abs(slope[i]) + abs(drop)
        for t in short_range(net.out_start[i], net.out_start[i + 1]):
            y, chance = net.out_state[t], net.out_probability[t]
            large, small = values[x] - values[y], correction[x] - correction[y]
            drop, size = drop + chance * (large + small), size + chance * (abs(large) + abs(small))
        advantages[i], sizes[i] = cost[i] + slope[i] - drop, size
        mean, total = mean + q[i] * advantages[i], total + q[i]
    price = min(max(prices[0], -mean / total), prices[1])
    worst = unexplained = gap = 0.0
    for i in range(q.size):
        advantages[i] += price
        unit = curvature[i] * depth_of(log_q[i])
        if not (abs(advantages[i]) + sizes[i] + unit < math.inf and unit > 0.0):
            return math.inf, math.inf, math.inf, price
        # The difference of two large numbers can round to 0, which must not pass for no error.
        error = max(abs(advantages[i]), 5e-17 * sizes[i]) / unit
        worst, gap = max(worst, error), gap + q[i] * curvature[i] * error * error
        if error * unit > ROUNDING_FLOOR * (sizes[i] + abs(values[net.owner[i]])):
            unexplained = max(unexplained, error)
    return worst, unexplained, gap / (1 - worst) if worst < 1.0 else math.inf, price


@kernel
def quadratic_gap(flat: Flat, cost: Floats, weights: Floats, q: Floats, values: Floats) -> float:
    """Σ ½w(q − s₊/w)² + q·(−s)₊ for s = v(x) − cost(x,a) − Σ P v(x′), and q in Ω.

    This is ⟨cost, q⟩ + ½ Σ w q² less the dual function at v, so it bounds the gap for any v.
    Each s is taken at the worse end of its rounding error. `weights` has one entry, or one a pair.
    """
    net, gap = Network(*flat), 0.0
    for i in range(q.size):
        first, last = net.out_start[i], net.out_start[i + 1]
        own, weight = values[net.owner[i]], weights[i if weights.size > 1 else 0]
        slope, size = own - cost[i], abs(own) + abs(cost[i])
        for t in range(first, last):
            onward = net.out_probability[t] * values[net.out_state[t]]
            slope -= onward
            size += abs(onward)
        if not size < np.inf:
            return np.inf
        error = _ROUNDING * (last - first + 2) * size
        low, high, wanted = slope - error, slope + error, weight * q[i]
        distance = max(wanted - max(low, 0.0), max(high, 0.0) - wanted)
        gap += distance**2 / (2 * weight) + q[i] * max(-low, 0.0)
    return gap
