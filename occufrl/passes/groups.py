"""Finding the groups of states that little flow enters or leaves, and the flow over their borders.

The flow is a circulation on a graph, whose edges have `tails`, `heads` and `log_flows`.
"""

import math

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.jit.compiling import kernel, leaf
from occufrl.jit.vectors import exp_or_zero

# A group is nearly closed if its heaviest edge outweighs each on its border by e to this power.
_CLOSED = 4.0


@leaf
def _find(leader: Integers, x: int) -> int:
    while leader[x] != x:
        leader[x] = leader[leader[x]]
        x = leader[x]
    return x


@kernel
def nest_groups(
    tails: Integers, heads: Integers, log_flows: Floats, order: Integers, n: int
) -> tuple[Integers, Integers]:
    """Merge the n nodes along the edges in `order`, heaviest first, as Kruskal's algorithm does.

    A component is led by a node of its heaviest edge. At each merge the lighter leader retires. It
    then stands for its component if that is nearly closed, and else for itself alone. Returns the
    next larger group around each node, or n, and the time at which each retired, or n. The last
    node retires at its first merge.
    """
    leader, parent, peak = np.arange(n), np.empty(n, np.int64), np.full(n, -math.inf)
    times, retired, closed = np.full(n + 1, n), np.empty(n, np.int64), np.zeros(n, np.bool_)
    count = 0
    for edge in order:
        light, heavy, flow = _find(leader, tails[edge]), _find(leader, heads[edge]), log_flows[edge]
        if light == heavy:
            continue
        peak[light], peak[heavy] = max(peak[light], flow), max(peak[heavy], flow)
        if peak[light] > peak[heavy] or (peak[light] == peak[heavy] and light < heavy):
            light, heavy = heavy, light
        leader[light] = parent[light] = heavy
        closed[light], times[light], retired[count] = flow < peak[light] - _CLOSED, count, light
        count += 1
    around = np.full(n, n)
    for k in range(count - 1, -1, -1):
        above = parent[retired[k]]
        around[retired[k]] = above if closed[above] else around[above]
    return around, times


@kernel
def list_crossings(
    tails: Integers, heads: Integers, around: Integers, times: Integers
) -> tuple[Integers, Integers]:
    """For each border that an edge crosses: 2·group if it leaves or 2·group + 1, and the edge."""
    sides, edges = np.empty(0, np.int64), np.empty(0, np.int64)
    for writing in range(2):  # the first round only counts
        count = 0
        for edge in range(tails.size):
            left, entered = tails[edge], heads[edge]
            while times[left] != times[entered]:
                if times[left] < times[entered]:
                    side, left = 2 * left, around[left]
                else:
                    side, entered = 2 * entered + 1, around[entered]
                if writing:
                    sides[count], edges[count] = side, edge
                count += 1
        if not writing:
            sides, edges = np.empty(count, np.int64), np.empty(count, np.int64)
    return sides, edges


@kernel
def log_totals(sides: Integers, log_flows: Floats, size: int) -> tuple[Floats, Floats]:
    """ln of the flow on each side, which is 0 if it has none, and each crossing's share of it."""
    tops, totals, shares = np.full(size, -math.inf), np.zeros(size), np.empty(sides.size)
    for k in range(sides.size):
        tops[sides[k]] = max(tops[sides[k]], log_flows[k])
    for k in range(sides.size):
        shares[k] = exp_or_zero(log_flows[k] - tops[sides[k]])
        totals[sides[k]] += shares[k]
    for k in range(sides.size):
        shares[k] /= totals[sides[k]]
    for side in range(size):
        totals[side] = tops[side] + math.log(totals[side]) if totals[side] else 0.0
    return totals, shares
