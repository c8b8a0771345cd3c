"""The residual of a step on a network with cycles."""

import math

from occufrl._inputs import Floats
from occufrl.jit.compiling import kernel
from occufrl.jit.loops import short_range
from occufrl.passes.forms import DEEP, ROUNDING_FLOOR, Flat, Network


@kernel
def subtract_drops(
    arrays: Flat, exits: Floats, values: Floats, advantages: Floats, sizes: Floats
) -> None:
    """Take v(x) − Σ P v(x′) off the advantages, and add the size of its terms to `sizes`.

    It is summed as differences, in which a large level of v cancels exactly.
    """
    net = Network(*arrays)
    for i in range(exits.size):
        here = values[net.owner[i]]
        drop = exits[i] * here
        size = abs(drop)
        for t in short_range(net.out_start[i], net.out_start[i + 1]):
            term = net.out_probability[t] * (here - values[net.out_state[t]])
            drop, size = drop + term, size + abs(term)
        advantages[i], sizes[i] = advantages[i] - drop, sizes[i] + size


@kernel
def relative_errors(
    advantages: Floats,
    sizes: Floats,
    levels: Floats,
    curvature: Floats,
    log_q: Floats,
    q: Floats,
) -> tuple[float, float, float]:
    """max |advantage|/(qφ″), the part of that which rounding does not explain, and a gap.

    `levels` is v at each pair's state. The gap is the Lagrangian bound at v.
    """
    worst = unexplained = gap = 0.0
    for i in range(q.size):
        unit = curvature[i] * max(1.0, log_q[i] * (-1 / DEEP))
        # The difference of two large numbers can round to 0, which must not pass for no error.
        error = max(abs(advantages[i]), 5e-17 * sizes[i]) / unit
        if not (abs(advantages[i]) + sizes[i] + unit < math.inf and unit > 0.0):
            return math.inf, math.inf, math.inf
        worst, gap = max(worst, error), gap + q[i] * curvature[i] * error * error
        if error * unit > ROUNDING_FLOOR * (sizes[i] + abs(levels[i])):
            unexplained = max(unexplained, error)
    return worst, unexplained, gap / (1 - worst) if worst < 1.0 else math.inf
