"""Planning against the worst plausible kernel."""

import numpy as np

from occufrl._inputs import Floats
from occufrl.jit.compiling import kernel
from occufrl.passes.forms import Network, RowSets
from occufrl.passes.rows import cheapest_row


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
