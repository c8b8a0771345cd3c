"""Changes of a cost that leave the step's minimiser where it is, and keep its digits."""

import math

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.jit.compiling import kernel, leaf
from occufrl.jit.loops import short_range
from occufrl.passes.forms import Network
from occufrl.passes.layered import expect_next

# Taking off an ηL below this would round away the differences between its layer's other losses.
_LEAST_SHIFT = -1e4


@kernel
def shifted_cost(
    layers: Integers, first_pair: Integers, pairs: Integers, losses: Floats, eta: float
) -> tuple[Floats, Floats, float]:
    """c = η(L − the least L of the layer) from a flat table, η times those, and c's scale.

    The scale is min(max |c|, max |ηL|), or NaN if the table or c has an entry that is not finite.
    """
    cost, shift = np.empty(pairs.size), np.empty(layers.size - 1)
    spread = largest = 0.0
    finite = True
    for k in range(losses.size):
        finite &= abs(losses[k]) < math.inf
    for h in range(shift.size):
        first, last = first_pair[layers[h]], first_pair[layers[h + 1]]
        low, high = math.inf, -math.inf
        for i in range(first, last):
            cost[i] = losses[pairs[i]]
            low, high = min(low, cost[i]), max(high, cost[i])
        origin = low if eta * low > _LEAST_SHIFT else min(high, 0.0)
        for i in range(first, last):
            cost[i] = eta * (cost[i] - origin)
        shift[h] = eta * origin
        spread, largest = max(spread, eta * (high - low)), max(largest, eta * max(-low, high))
    return cost, shift, min(spread, largest) if finite and spread < math.inf else math.nan


@leaf
def regret_of_actions(net: Network, cost: Floats, values: Floats, out: Floats) -> None:
    """out = Q* − V*, the cost less a potential, with V* = min_a Q* in `values`.

    It is 0 at each state's best action, so no large numbers are left to cancel in an advantage.
    """
    for h in range(net.layers.size - 2, -1, -1):
        expect_next(net, h, values, out)
        for x in range(net.layers[h], net.layers[h + 1]):
            values[x] = math.inf
            for i in short_range(net.first_pair[x], net.first_pair[x + 1]):
                out[i] += cost[i]
                values[x] = min(values[x], out[i])
            for i in short_range(net.first_pair[x], net.first_pair[x + 1]):
                out[i] -= values[x]
