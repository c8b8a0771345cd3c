"""Solving x = b + Wx, where W ≥ 0 is a policy's chain, forward or backward in time.

Elimination needs no pivoting and adds only positive terms off the diagonal, so it is accurate entry
by entry. Where it would fill in too much, GMRES accelerates Gauss–Seidel sweeps.
"""

import math
from typing import NamedTuple

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.jit.compiling import inlined, leaf
from occufrl.jit.signals import interrupt_pending
from occufrl.jit.vectors import add_multiple, dot, fill

# A smaller pivot is a chain that circles for ever, to rounding.
_LEAST_PIVOT = 1e-13
_MAX_RESTARTS = 60


class Chain(NamedTuple):
    """W in compressed rows, which may repeat a column, and room to solve with it.

    State x is eliminated in place `rank[x]`, and `rank` is empty if the chain is iterated.
    Column k of L and row k of U share the places `later[offset[k]:offset[k + 1]]`. The entries in
    row k of L are `entry[row_start[k]:row_start[k + 1]]`, in the columns `earlier`. `factors` holds
    the pivots, L and U in turn, and `slot` is where each weight belongs in it.
    """

    start: Integers
    column: Integers
    slot: Integers
    rank: Integers
    offset: Integers
    later: Integers
    row_start: Integers
    entry: Integers
    earlier: Integers
    weight: Floats
    factors: Floats
    basis: Floats
    small: Floats


@leaf
def extend_basis(basis: Floats, small: Floats, size: int) -> float:
    """One step of GMRES, given the image of basis[size] in the next row. Returns the residual.

    Row j of `small` is column j of the triangular factor. Its last three rows hold the rotations
    and the right side.
    """
    new, column, cosines, sines, right = (
        basis[size + 1],
        small[size],
        small[-3],
        small[-2],
        small[-1],
    )
    for j in range(size + 1):
        column[j] = dot(new, basis[j])
        add_multiple(new, -column[j], basis[j])
    height = normalise(new)
    for j in range(size):
        above, below = column[j], column[j + 1]
        column[j] = cosines[j] * above + sines[j] * below
        column[j + 1] = cosines[j] * below - sines[j] * above
    radius = math.hypot(column[size], height)
    cosines[size], sines[size], column[size] = column[size] / radius, height / radius, radius
    right[size], right[size + 1] = cosines[size] * right[size], -sines[size] * right[size]
    return float(abs(right[size + 1]))


@leaf
def normalise(vector: Floats) -> float:
    """Scale a vector to the length 1, and return the length that it had."""
    length = math.sqrt(dot(vector, vector))
    for k in range(vector.size if length > 0.0 else 0):
        vector[k] /= length
    return length


@leaf
def add_solution(basis: Floats, small: Floats, size: int, unit: Floats, out: Floats) -> None:
    """Add GMRES's solution after `size` steps, which is in these units, to `out`."""
    right = small[-1]
    for j in range(size - 1, -1, -1):
        right[j] /= small[j, j]
        add_multiple(right[:j], -right[j], small[j])
        for x in range(out.size):
            out[x] += right[j] * basis[j, x] * unit[x]


@inlined
def _parts(chain: Chain) -> tuple[Floats, Floats, Floats]:
    first = chain.start.size - 1
    second = first + chain.later.size
    return chain.factors[:first], chain.factors[first:second], chain.factors[second:]


@leaf
def factor(chain: Chain) -> bool:
    """I − W = (I − L)(D − U), or only the diagonal if iterated. False if W circles for ever."""
    pivot, lower, upper = _parts(chain)
    below, beside, later, offset = chain.basis[0], chain.basis[1], chain.later, chain.offset
    fill(chain.factors, 0.0)
    for t in range(chain.weight.size):
        chain.factors[chain.slot[t]] += chain.weight[t]
    for k in range(pivot.size):
        for at in range(offset[k], offset[k + 1]):
            below[later[at]], beside[later[at]] = lower[at], upper[at]
        returning = pivot[k]
        for t in range(chain.row_start[k], chain.row_start[k + 1]):
            here = chain.entry[t]
            left, above = lower[here], upper[here]
            returning += left * above
            for at in range(np.uint32(here + 1), offset[chain.earlier[t] + 1]):
                below[later[at]] += lower[at] * above
                beside[later[at]] += left * upper[at]
        pivot[k] = 1 - returning
        if not pivot[k] > _LEAST_PIVOT or (k % 64 == 63 and interrupt_pending()):
            return False
        for at in range(offset[k], offset[k + 1]):
            lower[at], upper[at] = below[later[at]] / pivot[k], beside[later[at]]
    return True


@leaf
def _sweep(chain: Chain, right: Floats, x: Floats) -> None:
    """Gauss–Seidel there and back. An empty `right` stands for 0."""
    for visit in range(2 * x.size):
        k = min(visit, 2 * x.size - 1 - visit)
        total = right[k] if right.size else 0.0
        for t in range(chain.start[k], chain.start[k + 1]):
            total += chain.weight[t] * x[chain.column[t]]
        x[k] += (total - x[k]) / chain.factors[k]


@leaf
def solve(chain: Chain, right: Floats, unit: Floats, reduction: float, x: Floats) -> bool:
    """x = right + Wx, after `factor`. False if the iteration stalls.

    The iteration improves the x given, until its residual in `unit` has fallen by `reduction` or
    to rounding.
    """
    basis, small, offset = chain.basis, chain.small, chain.offset
    if chain.rank.size:
        (pivot, lower, upper), y = _parts(chain), basis[0]
        for k in range(x.size):
            y[chain.rank[k]] = right[k]
        for k in range(x.size):
            total = y[k]
            for at in range(offset[k], offset[k + 1]):
                y[chain.later[at]] += lower[at] * total
        for k in range(x.size - 1, -1, -1):
            total = y[k]
            for at in range(offset[k], offset[k + 1]):
                total += upper[at] * y[chain.later[at]]
            y[k] = total / pivot[k]
        for k in range(x.size):
            x[k] = y[chain.rank[k]]
        return True
    goal, before = 0.0, math.inf
    for restart in range(_MAX_RESTARTS):
        _sweep(chain, right, x)
        for k in range(x.size):
            basis[0, k], basis[1, k] = x[k], x[k] / unit[k]
        rounding = 2e-16 * math.sqrt(dot(basis[1], basis[1]))
        _sweep(chain, right, basis[0])
        for k in range(x.size):
            basis[0, k] = (basis[0, k] - x[k]) / unit[k]
        miss = small[-1, 0] = normalise(basis[0])
        goal = max(goal if restart else reduction * miss, rounding)
        if miss <= 4 * goal or not miss < 0.9 * before or interrupt_pending():
            return miss <= max(4 * goal, 300 * rounding)
        before, size = miss, 0
        while miss > goal and size + 1 < len(basis):
            vector, image = basis[size], basis[size + 1]
            for k in range(x.size):
                image[k] = vector[k] * unit[k]
            _sweep(chain, right[:0], image)
            for k in range(x.size):
                image[k] = vector[k] - image[k] / unit[k]
            miss, size = extend_basis(basis, small, size), size + 1
        add_solution(basis, small, size, unit, x)
        if miss <= goal and reduction > 1e-12:
            return True
    return False


@leaf
def log_add(a: float, b: float) -> float:
    """ln(e^a + e^b)."""
    high, low = max(a, b), min(a, b)
    return high + math.log1p(math.exp(low - high)) if low - high > -37.0 else high


@leaf
def solve_in_logs(chain: Chain, x: Floats) -> None:
    """`factor` and `solve`, where the weights are ln W, and x is ln b and then ln x."""
    (pivot, lower, upper), later, offset = _parts(chain), chain.later, chain.offset
    place, y = chain.basis[0], chain.basis[1]
    fill(chain.factors, -math.inf)
    for t in range(chain.weight.size):
        chain.factors[chain.slot[t]] = log_add(chain.factors[chain.slot[t]], chain.weight[t])
    for k in range(x.size):
        y[chain.rank[k]] = x[k]
    for k in range(x.size):
        for at in range(offset[k], offset[k + 1]):
            place[later[at]] = at
        for t in range(chain.row_start[k], chain.row_start[k + 1]):
            here, j = chain.entry[t], chain.earlier[t]
            pivot[k] = log_add(pivot[k], lower[here] + upper[here])
            y[k] = log_add(y[k], lower[here] + y[j])
            for at in range(here + 1, offset[j + 1]):
                to = int(place[later[at]])
                lower[to] = log_add(lower[to], lower[at] + upper[here])
                upper[to] = log_add(upper[to], lower[here] + upper[at])
        pivot[k] = math.log(max(-math.expm1(pivot[k]), _LEAST_PIVOT))
        for at in range(offset[k], offset[k + 1]):
            lower[at] -= pivot[k]
        if interrupt_pending():
            return
    for k in range(x.size - 1, -1, -1):
        for at in range(offset[k], offset[k + 1]):
            y[k] = log_add(y[k], upper[at] + y[later[at]])
        y[k] -= pivot[k]
    for k in range(x.size):
        x[k] = y[chain.rank[k]]
