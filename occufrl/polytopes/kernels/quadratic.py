"""The duality gap of a step with a quadratic regularizer on a known kernel."""

import numpy as np

from occufrl._inputs import Floats
from occufrl.jit.compiling import kernel
from occufrl.passes.forms import Flat, Network

_ROUNDING = 2.0**-52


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
