"""How likely a policy can be to visit a state, over all plausible kernels."""

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.jit.compiling import kernel
from occufrl.jit.vectors import fill
from occufrl.passes.forms import Flat, Network, RowSets
from occufrl.passes.rows import cheapest_row


@kernel
def extreme_reach(
    arrays: Flat, sets: RowSets, leader: Integers, policy: Floats, targets: Integers, sign: float
) -> Floats:
    """The least (sign 1) or greatest (sign −1) plausible probability of reaching each target.

    f = sign·1{target}, f(y) = Σ π(a|y) min_p ⟨p, f⟩, and the bound is sign·⟨initial, f⟩. A pair
    takes that minimum from its `leader`, which has the same set of rows.
    """
    net = Network(*arrays)
    n_states = net.first_pair.size - 1
    values, least, bounds = np.empty(n_states), np.empty(policy.size), np.empty(targets.size)
    scratch, row, order = np.empty(n_states), np.empty(n_states), np.empty(n_states + 1, np.int64)
    order[0] = -1
    for k in range(targets.size):
        layer = 0
        while net.layers[layer + 1] <= targets[k]:
            layer += 1
        fill(values[net.layers[layer] : net.layers[layer + 1]], 0.0)
        values[targets[k]] = sign
        for h in range(layer - 1, -1, -1):
            for x in range(net.layers[h], net.layers[h + 1]):
                mean = 0.0
                for i in range(net.first_pair[x], net.first_pair[x + 1]):
                    if leader[i] == i:
                        first = np.int64(net.out_start[i])
                        ahead = scratch[: net.out_start[i + 1] - first]
                        for j in range(ahead.size):
                            ahead[j] = values[net.out_state[first + j]]
                        least[i] = cheapest_row(sets, i, first, ahead, order, row)
                    mean += policy[i] * least[leader[i]]
                values[x] = mean
        total = 0.0
        for x in range(net.initial.size):
            total += net.initial[x] * values[x]
        bounds[k] = abs(total)
    return bounds
