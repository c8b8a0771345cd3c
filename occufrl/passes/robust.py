"""Planning against the worst plausible kernel, and each pair's best row for given costs."""

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.jit.compiling import kernel
from occufrl.passes.forms import Network, RowSets
from occufrl.passes.rows import cheapest_row, entropic_row


@kernel
def plan_against_worst(net: Network, sets: RowSets, loss: Floats) -> tuple[Floats, Floats, Floats]:
    """V = min_a Q, Q = ℓ + max_p ⟨p, V⟩ and the rows p, by backward induction."""
    n_states = net.first_pair.size - 1
    values, action_values = np.empty(n_states), np.empty(loss.size)
    rows, scratch = np.empty(net.out_state.size), np.empty(n_states)
    order = np.empty(n_states + 1, np.int64)
    order[0] = -1
    for x in range(n_states - 1, -1, -1):
        values[x] = np.inf
        for i in range(net.first_pair[x], net.first_pair[x + 1]):
            first, last = np.int64(net.out_start[i]), np.int64(net.out_start[i + 1])
            gain = scratch[: last - first]
            for k in range(gain.size):
                gain[k] = -values[net.out_state[first + k]]
            action_values[i] = loss[i] - cheapest_row(sets, i, first, gain, order, rows[first:last])
            values[x] = min(values[x], action_values[i])
    return values, action_values, rows


@kernel
def cheapest_rows(starts: Integers, sets: RowSets, cost: Floats) -> Floats:
    """argmin ⟨p, cost⟩ over each pair's plausible rows. The costs are on the transitions."""
    rows, order = np.empty(cost.size), np.empty(cost.size + 1, np.int64)
    order[0] = -1
    for i in range(starts.size - 1):
        first, last = np.int64(starts[i]), np.int64(starts[i + 1])
        cheapest_row(sets, i, first, cost[first:last], order, rows[first:last])
    return rows


@kernel
def entropic_rows(starts: Integers, sets: RowSets, cost: Floats) -> tuple[Floats, Floats, Integers]:
    """min Σ p (cost + ln p) over each pair's plausible rows; ln p; and each entry's group."""
    least, groups = np.empty(starts.size - 1), np.empty(cost.size, np.int8)
    rows, log_rows = np.empty(cost.size), np.empty(cost.size)
    for i in range(least.size):
        first, last = np.int64(starts[i]), np.int64(starts[i + 1])
        own = slice(first, last)
        least[i] = entropic_row(sets, i, first, cost[own], groups[own], rows[own], log_rows[own])
    return least, log_rows, groups
