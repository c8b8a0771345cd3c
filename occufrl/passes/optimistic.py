"""Passes in which the kernel is chosen from a set."""

import math

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.jit.compiling import kernel, leaf
from occufrl.jit.vectors import exp_or_zero
from occufrl.passes.forms import Flat, Network, RowSets
from occufrl.passes.layered import expect_next
from occufrl.passes.rows import cheapest_row, is_ball


@leaf
def _back_up(
    net: Network,
    sets: RowSets | None,
    h: int,
    loss: Floats,
    triple_loss: Floats,
    policy: Floats,
    values: Floats,
    action_values: Floats,
    rows: Floats,
    scratch: Floats,
    order: Integers,
) -> None:
    """Q = ℓ + min_p Σ p (ℓ(x,a,x′) + V(x′)) in layer h, then V = Σ π Q, or min Q with no policy.

    An empty loss counts as zero.
    """
    first_pair, last_pair = net.first_pair[net.layers[h]], net.first_pair[net.layers[h + 1]]
    if sets is None:
        expect_next(net, h, values, action_values)
    else:
        for i in range(first_pair, last_pair):
            first, last = np.int64(net.out_start[i]), np.int64(net.out_start[i + 1])
            cost = scratch[: last - first]
            for k in range(cost.size):
                cost[k] = values[net.out_state[first + k]]
                cost[k] += triple_loss[first + k] if triple_loss.size else 0.0
            action_values[i] = cheapest_row(sets, i, first, cost, order, rows[first:last])
    for x in range(net.layers[h], net.layers[h + 1]):
        mean, least = 0.0, math.inf
        for i in range(net.first_pair[x], net.first_pair[x + 1]):
            action_values[i] += loss[i] if loss.size else 0.0
            mean += policy[i] * action_values[i] if policy.size else 0.0
            least = min(least, action_values[i])
        values[x] = mean if policy.size else least


@kernel
def plan(
    net: Network, sets: RowSets | None, loss: Floats, triple_loss: Floats, policy: Floats
) -> tuple[Floats, Floats, Floats]:
    """V, Q and the rows chosen by the optimistic backward pass. An empty policy means the best."""
    n_states = net.first_pair.size - 1
    values, action_values = np.empty(n_states), np.empty(loss.size)
    rows = np.empty(0 if sets is None else net.out_state.size)
    scratch, order = np.empty(n_states), np.empty(n_states + 1, np.int64)
    order[0] = -1
    for h in range(net.layers.size - 2, -1, -1):
        _back_up(
            net, sets, h, loss, triple_loss, policy, values, action_values, rows, scratch, order
        )
    return values, action_values, rows


@kernel
def least_expectations(net: Network, sets: RowSets | None, values: Floats) -> Floats:
    """min_p Σ p(x′) values(x′) over each pair's plausible rows."""
    out = np.empty(net.pairs.size)
    if sets is None:
        for h in range(net.layers.size - 1):
            expect_next(net, h, values, out)
        return out
    scratch, row = np.empty(values.size), np.empty(values.size)
    order = np.empty(values.size + 1, np.int64)
    order[0] = -1
    for i in range(out.size):
        first = np.int64(net.out_start[i])
        cost = scratch[: net.out_start[i + 1] - first]
        for k in range(cost.size):
            cost[k] = values[net.out_state[first + k]]
        out[i] = cheapest_row(sets, i, first, cost, order, row)
    return out


@kernel
def implausibility(arrays: Flat, sets: RowSets, log_rows: Floats) -> float:
    """The largest amount by which a row of exp(log_rows) misses its set or a sum of 1."""
    net, worst, rows = Network(*arrays), 0.0, np.empty(log_rows.size)
    for t in range(rows.size):
        rows[t] = exp_or_zero(log_rows[t])
    for i in range(net.first_pair[net.layers[-2]]):
        total = distance = 0.0
        for t in range(net.out_start[i], net.out_start[i + 1]):
            total += rows[t]
            distance += max(0.0, sets.lower[t] - rows[t], rows[t] - sets.upper[t])
        if total != total:
            return math.inf
        worst = max(worst, abs(total - 1), distance - (sets.radius[i] if is_ball(sets) else 0.0))
    return worst
