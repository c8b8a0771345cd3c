"""Passes in which the kernel is chosen from a set."""

import math
from typing import NamedTuple

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.jit.compiling import kernel, leaf
from occufrl.jit.vectors import exp_or_zero
from occufrl.passes.forms import Flat, Network, RowSets
from occufrl.passes.layered import expect_next
from occufrl.passes.rows import cheapest_row, entropic_row, is_ball


class Choice(NamedTuple):
    """How a backward pass chooses its rows, those rows, and its workspace."""

    triple_loss: Floats  # ℓ(x,a,x′), or empty for none
    sign: float  # 1 for the cheapest rows, and −1 for the dearest
    rows: Floats
    cost: Floats
    order: Integers


@kernel
def empty_choice(net: Network, sets: RowSets | None, triple_loss: Floats, sign: float) -> Choice:
    n_states = net.first_pair.size - 1
    order = np.empty(n_states + 1, np.int64)
    order[0] = -1
    rows = np.empty(0 if sets is None else net.out_state.size)
    return Choice(triple_loss, sign, rows, np.empty(n_states), order)


@leaf
def expect_best(
    net: Network, sets: RowSets | None, h: int, values: Floats, choice: Choice, out: Floats
) -> None:
    """out = min_p Σ p (ℓ(x,a,x′) + V(x′)) in layer h, or the max with the sign −1."""
    triple_loss, sign = choice.triple_loss, choice.sign
    if sets is None:
        expect_next(net, h, values, out)
    else:
        for i in range(net.first_pair[net.layers[h]], net.first_pair[net.layers[h + 1]]):
            first, last = np.int64(net.out_start[i]), np.int64(net.out_start[i + 1])
            cost, row = choice.cost[: last - first], choice.rows[first:last]
            for k in range(cost.size):
                paid = triple_loss[first + k] if triple_loss.size else 0.0
                cost[k] = sign * (values[net.out_state[first + k]] + paid)
            out[i] = sign * cheapest_row(sets, i, first, cost, choice.order, row)


@kernel
def plan(
    net: Network,
    sets: RowSets | None,
    loss: Floats,
    triple_loss: Floats,
    policy: Floats,
    sign: float,
) -> tuple[Floats, Floats, Floats]:
    """V = Σ π Q, or min Q if the policy is empty; Q = ℓ + `expect_best`; and the rows chosen."""
    values, action_values = np.empty(net.first_pair.size - 1), np.empty(loss.size)
    choice = empty_choice(net, sets, triple_loss, sign)
    for h in range(net.layers.size - 2, -1, -1):
        expect_best(net, sets, h, values, choice, action_values)
        for x in range(net.layers[h], net.layers[h + 1]):
            mean, least = 0.0, math.inf
            for i in range(net.first_pair[x], net.first_pair[x + 1]):
                action_values[i] += loss[i]
                mean += policy[i] * action_values[i] if policy.size else 0.0
                least = min(least, action_values[i])
            values[x] = mean if policy.size else least
    return values, action_values, choice.rows


@kernel
def best_expectations(
    net: Network, sets: RowSets | None, values: Floats, triple_loss: Floats, sign: float
) -> tuple[Floats, Floats]:
    """`expect_best` at every pair, for the same values, and the rows chosen."""
    out, choice = np.empty(net.pairs.size), empty_choice(net, sets, triple_loss, sign)
    for h in range(net.layers.size - 1):
        expect_best(net, sets, h, values, choice, out)
    return out, choice.rows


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


@kernel
def entropic_rows(starts: Integers, sets: RowSets, cost: Floats) -> tuple[Floats, Floats, Integers]:
    """min Σ p (cost + ln p) over each pair's plausible rows; ln p; and each entry's group."""
    least, groups = np.empty(starts.size - 1), np.empty(cost.size, np.int8)
    rows, log_rows = np.empty(cost.size), np.empty(cost.size)
    for i in range(least.size):
        first, last = np.int64(starts[i]), np.int64(starts[i + 1])
        own = slice(first, last)
        least[i] = entropic_row(sets, i, first, cost[own], (groups[own], rows[own], log_rows[own]))
    return least, log_rows, groups
