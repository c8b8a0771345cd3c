"""LDU factors of a matrix that is stored from each row's first entry to the diagonal."""

from typing import Any, NamedTuple

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.jit.compiling import inlined, kernel, leaf, leaf_reordering_sums
from occufrl.jit.lanes import WIDTH, as_numbers, fused, tail, where
from occufrl.jit.loops import short_range

_LANES = tuple(range(WIDTH))
# Rows that reach this far to the left are worth eliminating side by side.
_LONG = 12
# Subnormal numbers would slow all later arithmetic, so this share of the diagonal counts as 0.
_FLUSH = 1e-150


class Envelope(NamedTuple):
    """For `first[x]` ≤ y < x, entry (x, y) is `below[origin[x] + y]` and (y, x) is in `above`.

    The rest is 0. Indices are uint64, which spares the inner loops the test for a negative index.
    """

    first: Integers
    origin: Integers
    below: Floats
    above: Floats
    diagonal: Floats
    strips: Floats  # eight rows of each triangle, side by side


@kernel
def empty_envelope(first: Integers) -> Envelope:
    """A matrix of zeros, whose row and column x begin at `first[x]`."""
    n = size = first.size
    origin = np.empty(n, np.uint64)
    for x in range(n):
        origin[x] = size - np.int64(first[x])
        size += int(x - np.int64(first[x]))
    strips = np.empty((2, n + 1, WIDTH))
    return Envelope(first, origin, np.zeros(size), np.zeros(size), np.zeros(n), strips)


@inlined
def add_outer(matrix: Envelope, factor: float, at: Integers, left: Floats, right: Floats) -> None:
    """Add factor·left·rightᵀ off the diagonal, for vectors on the increasing places `at`."""
    for j in short_range(1, at.size):
        row, of_row, of_column = matrix.origin[at[j]], factor * left[j], factor * right[j]
        for k in short_range(0, j):
            matrix.below[row + at[k]] += of_row * right[k]
            matrix.above[row + at[k]] += of_column * left[k]


@leaf
def _eliminate_side_by_side(matrix: Envelope, left: Any, top: Any, count: Any) -> None:
    """The columns left:top of the `count` rows from `top` on, with a row in each lane."""
    first, origin, below, above, diagonal = matrix[:5]
    strips, size = matrix.strips, top - left
    for lane in range(WIDTH):
        x = top + min(lane, count - 1)
        row, skipped = np.int64(origin[x]) + left, np.int64(first[x]) - left
        for k in short_range(0, size):
            stored = np.int64(k) >= skipped
            strips[0, k, lane] = below[row + np.int64(k)] if stored else 0.0
            strips[1, k, lane] = above[row + np.int64(k)] if stored else 0.0
        strips[0, size, lane] = _FLUSH * diagonal[x]
    lower, upper = as_numbers(strips[0], _LANES), as_numbers(strips[1], _LANES)
    for j in range(size):
        begin: Any = max(np.int64(first[left + j]) - left, 0)
        other = np.int64(origin[left + j]) + left + begin
        its_above, its_below = tail(above, other), tail(below, other)
        our_below, our_above = tail(lower, begin), tail(upper, begin)
        # Two sums each, which take turns, hide the time that an addition takes.
        from_left = from_top = other_left = other_top = 0.0
        for k in short_range(0, j - begin):
            from_left, other_left = other_left, fused(our_below[k], its_above[k], from_left)
            from_top, other_top = other_top, fused(our_above[k], its_below[k], from_top)
        from_left, from_top = lower[j] - from_left - other_left, upper[j] - from_top - other_top
        lower[j] = where(abs(from_left) > lower[size], from_left, 0.0)
        upper[j] = where(abs(from_top) > lower[size], from_top, 0.0)
    for lane in range(count):
        x = top + lane
        start = np.uint64(np.int64(origin[x]) + left)
        for k in short_range(np.int64(first[x]) - left, size):
            below[start + k], above[start + k] = strips[0, k, lane], strips[1, k, lane]


@leaf_reordering_sums
def factorise(matrix: Envelope) -> None:
    """LDU in place, with 1/D. It is positive definite up to its rows' scale, so needs no pivots."""
    first, origin, below, above, diagonal = matrix[:5]
    done = np.uint64(0)
    for x in range(np.uint64(diagonal.size)):
        if x % WIDTH == 0:
            top: Any = np.int64(x)
            count, left, done = min(WIDTH, diagonal.size - top), top, np.uint64(0)
            for lane in range(count):
                left = min(left, np.int64(first[top + lane]))
            if top - left >= _LONG:
                _eliminate_side_by_side(matrix, left, top, count)
                done = np.uint64(x)
        row = origin[x]
        for y in range(max(first[x], done), x):
            from_left = from_top = 0.0
            other = origin[y]
            for k in range(max(first[x], first[y]), y):
                from_left += below[row + k] * above[other + k]
                from_top += above[row + k] * below[other + k]
            from_left, from_top = below[row + y] - from_left, above[row + y] - from_top
            below[row + y] = from_left if abs(from_left) > _FLUSH * diagonal[x] else 0.0
            above[row + y] = from_top if abs(from_top) > _FLUSH * diagonal[x] else 0.0
        pivot = diagonal[x]
        for y in range(first[x], x):
            pivot -= below[row + y] * above[row + y] * diagonal[y]
            below[row + y] *= diagonal[y]
            above[row + y] *= diagonal[y]
        diagonal[x] = 1 / (pivot if abs(pivot) > 1e-15 * diagonal[x] else 1e-15 * diagonal[x])


@leaf_reordering_sums
def substitute(matrix: Envelope, vector: Floats) -> None:
    """Replace the vector by (LDU)⁻¹ times it."""
    first, origin, below, above, diagonal = matrix[:5]
    for x in range(np.uint64(vector.size)):
        total, row = 0.0, origin[x]
        for y in range(first[x], x):
            total += below[row + y] * vector[y]
        vector[x] -= total
    for x in range(np.uint64(vector.size)):
        vector[x] *= diagonal[x]
    for back in range(vector.size - 1, -1, -1):
        solved, row = vector[back], origin[back]
        for y in range(first[back], np.uint64(back)):
            vector[y] -= above[row + y] * solved
