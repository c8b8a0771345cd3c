"""Solving (D − W)x = b by elimination, where W ≥ 0 and each row of D − W has a known sum.

It is the algorithm of Grassmann, Taksar and Heyman: a pivot is the sum of what leaves its state,
and not 1 less what returns. Nothing is subtracted, so a chain that leaves a group of states once
in 10¹⁰⁰ steps is solved as accurately as any other, entry by entry.
"""

import math
from typing import NamedTuple

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.jit.compiling import inlined, leaf
from occufrl.jit.signals import interrupt_pending
from occufrl.jit.vectors import log_add


class Pattern(NamedTuple):
    """Where the factors of D − W = (I − L)·pivots·(I − U) have entries.

    State x is eliminated in place `rank[x]`. Column k of L and row k of U share the places
    `later[offset[k]:offset[k + 1]]`. The entries in row k of L are
    `entry[row_start[k]:row_start[k + 1]]`, in the columns `earlier`. L and U are stored in turn in
    one array, whose last place is spare. Transition t belongs at `slot[t]` in it, or at the spare
    place if it is a self loop, and the opposite move at `mirror[t]`.
    """

    rank: Integers
    offset: Integers
    later: Integers
    row_start: Integers
    entry: Integers
    earlier: Integers
    slot: Integers
    mirror: Integers


@inlined
def _halves(pattern: Pattern, factors: Floats) -> tuple[Floats, Floats]:
    return factors[: pattern.later.size], factors[pattern.later.size :]


@leaf
def factor(pattern: Pattern, factors: Floats, sums: Floats, pivots: Floats, work: Floats) -> float:
    """Overwrite W with L and U, given the rows' `sums` by rank. Returns the least pivot.

    That is 0 if the chain can circle for ever. `work` has two rows.
    """
    (lower, upper), later, offset = _halves(pattern, factors), pattern.later, pattern.offset
    below, beside, least = work[0], work[1], math.inf
    for k in range(pivots.size):
        for at in range(offset[k], offset[k + 1]):
            below[later[at]], beside[later[at]] = lower[at], upper[at]
        for t in range(pattern.row_start[k], pattern.row_start[k + 1]):
            here, j = pattern.entry[t], pattern.earlier[t]
            left, above = lower[here] * pivots[j], upper[here] * pivots[j]
            sums[k] += lower[here] * sums[j]
            for at in range(np.uint32(here + 1), offset[j + 1]):
                below[later[at]] += lower[at] * above
                beside[later[at]] += left * upper[at]
        pivot = sums[k]
        for at in range(offset[k], offset[k + 1]):
            pivot += beside[later[at]]
        if not pivot > 0.0 or (k % 64 == 63 and interrupt_pending()):
            return 0.0
        pivots[k], least, inverse = pivot, min(least, pivot), 1 / pivot
        for at in range(offset[k], offset[k + 1]):
            lower[at], upper[at] = below[later[at]] * inverse, beside[later[at]] * inverse
    return least


@leaf
def solve(
    pattern: Pattern, factors: Floats, pivots: Floats, transposed: bool, x: Floats, y: Floats
) -> None:
    """Overwrite b in `x` with the solution, after `factor`. `y` is workspace."""
    (first, second), later, offset = _halves(pattern, factors), pattern.later, pattern.offset
    if transposed:
        first, second = second, first
    for k in range(x.size):
        y[pattern.rank[k]] = x[k]
    for k in range(x.size):
        total = y[k]
        for at in range(offset[k], offset[k + 1]):
            y[later[at]] += first[at] * total
    for k in range(x.size - 1, -1, -1):
        total = y[k] / pivots[k]
        for at in range(offset[k], offset[k + 1]):
            total += second[at] * y[later[at]]
        y[k] = total
    for k in range(x.size):
        x[k] = y[pattern.rank[k]]


@leaf
def solve_in_logs(
    pattern: Pattern, factors: Floats, sums: Floats, y: Floats, pivots: Floats, place: Integers
) -> bool:
    """`factor` and the transposed `solve`, on the logs of W, the sums and b = y, all by rank."""
    (lower, upper), later, offset = _halves(pattern, factors), pattern.later, pattern.offset
    for k in range(y.size):
        for at in range(offset[k], offset[k + 1]):
            place[later[at]] = at
        for t in range(pattern.row_start[k], pattern.row_start[k + 1]):
            here, j = pattern.entry[t], pattern.earlier[t]
            left, above = lower[here] + pivots[j], upper[here] + pivots[j]
            sums[k] = log_add(sums[k], lower[here] + sums[j])
            y[k] = log_add(y[k], upper[here] + y[j])
            for at in range(here + 1, offset[j + 1]):
                to = place[later[at]]
                lower[to] = log_add(lower[to], lower[at] + above)
                upper[to] = log_add(upper[to], left + upper[at])
        pivots[k] = sums[k]
        for at in range(offset[k], offset[k + 1]):
            pivots[k] = log_add(pivots[k], upper[at])
        if not pivots[k] > -math.inf or interrupt_pending():
            return False
        for at in range(offset[k], offset[k + 1]):
            lower[at], upper[at] = lower[at] - pivots[k], upper[at] - pivots[k]
    for k in range(y.size - 1, -1, -1):
        y[k] -= pivots[k]
        for at in range(offset[k], offset[k + 1]):
            y[k] = log_add(y[k], lower[at] + y[later[at]])
    return True
