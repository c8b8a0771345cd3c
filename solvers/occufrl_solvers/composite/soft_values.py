"""Soft value iteration."""

import math

import numpy as np

from occufrl._inputs import Floats
from occufrl.jit.compiling import kernel
from occufrl.jit.vectors import exp_or_zero
from occufrl.passes.forms import Flat, Network, RowSets
from occufrl.passes.layered import expect_next
from occufrl.passes.rows import cheapest_row


@kernel
def soft_plan(
    arrays: Flat, sets: RowSets | None, cost: Floats, temperature: Floats
) -> tuple[Floats, Floats, Floats]:
    """ln π = (V − Q)/w, V = −w ln Σ_a e^(−Q/w) and the rows p, with Q = cost + min_p ⟨p, V⟩."""
    net, n_states = Network(*arrays), temperature.size
    values, log_policy = np.empty(n_states), np.empty(cost.size)
    rows = np.empty(0 if sets is None else net.out_state.size)
    scratch, order = np.empty(n_states), np.empty(n_states + 1, np.int64)
    order[0] = -1
    for h in range(net.layers.size - 2, -1, -1):
        if sets is None:
            expect_next(net, h, values, log_policy)
        for x in range(net.layers[h], net.layers[h + 1]):
            pairs, least, total = range(net.first_pair[x], net.first_pair[x + 1]), math.inf, 0.0
            for i in pairs:
                if sets is not None:
                    first, last = np.int64(net.out_start[i]), np.int64(net.out_start[i + 1])
                    onward = scratch[: last - first]
                    for k in range(onward.size):
                        onward[k] = values[net.out_state[first + k]]
                    log_policy[i] = cheapest_row(sets, i, first, onward, order, rows[first:last])
                log_policy[i] += cost[i]
                least = min(least, log_policy[i])
            for i in pairs:
                log_policy[i] = (least - log_policy[i]) / temperature[x]
                total += exp_or_zero(log_policy[i])
            total = math.log(total)
            for i in pairs:
                log_policy[i] -= total
            values[x] = least - temperature[x] * total
    return log_policy, values, rows
