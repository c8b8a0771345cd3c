"""The arithmetic in which the passes spend their time."""

import math

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.jit.compiling import inlined, leaf
from occufrl.jit.lanes import (
    fused,
    power_of_two,
    products_by_eighths,
    split_exponent,
    tail,
    where,
)

_ROUNDER = 1.5 * 2.0**52  # adding it rounds to an integer, and leaves that in the low bits
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(14))
_LOG_SERIES = tuple(2 / n for n in range(3, 23, 2))


@inlined
def exp_or_zero(exponent: float) -> float:
    """e^x = 2^k·e^r with |r| ≤ ln √2, to rounding. Unlike libm's, it uses vector instructions.

    Below e^−700 it gives 0, since subnormal numbers would slow all later arithmetic.
    """
    shifted = fused(exponent, 1.4426950408889634, _ROUNDER)
    k = shifted - _ROUNDER
    r = fused(k, -_LN2_LOW, fused(k, -_LN2_HIGH, exponent))
    c, square = _EXP_SERIES, r * r
    fourth = square * square
    rest = fused(square, fused(c[13], r, c[12]), fused(c[11], r, c[10]))
    rest = fused(fourth, rest, fused(square, fused(c[9], r, c[8]), fused(c[7], r, c[6])))
    rest = fused(fourth, rest, fused(square, fused(c[5], r, c[4]), fused(c[3], r, c[2])))
    value = (1 + fused(square, rest, r)) * power_of_two(shifted)
    return where(exponent < -700.0, 0.0, where(exponent > 709.0, math.inf, value))


@inlined
def logarithm(number: float) -> float:
    """ln(2^k·m) = k ln 2 + 2 artanh s with s = (m − 1)/(m + 1), to rounding, for x ≥ 0."""
    small = number < 1e-300
    k, mantissa = split_exponent(number * where(small, 2.0**100, 1.0))
    k, f = k - where(small, 100.0, 0.0), mantissa - 1
    s = f / (2 + f)
    c, z = _LOG_SERIES, s * s
    square = z * z
    fourth = square * square
    rest = fused(square, fused(c[7], z, c[6]), fused(c[5], z, c[4]))
    rest = fused(fourth, fused(c[9], z, c[8]), rest)
    rest = fused(fourth, rest, fused(square, fused(c[3], z, c[2]), fused(c[1], z, c[0])))
    value = fused(k, _LN2_HIGH, f + fused(s, fused(z, rest, -f), k * _LN2_LOW))
    return where(number == 0.0, -math.inf, where(number < math.inf, value, number))


@leaf
def log_add(a: float, b: float) -> float:
    """ln(e^a + e^b)."""
    high, low = max(a, b), min(a, b)
    return high + math.log1p(math.exp(low - high)) if low - high > -37.0 else high


@leaf
def combine_rows(weights: Floats, matrix: Floats, size: int | np.integer, out: Floats) -> None:
    """out = weights·matrix, for flattened rows that start `size` apart, four at a time."""
    whole = weights.size - weights.size % 4
    fill(out, 0.0)
    for row in range(0, whole, 4):
        a, b = tail(matrix, row * size), tail(matrix, (row + 1) * size)
        c, d = tail(matrix, (row + 2) * size), tail(matrix, (row + 3) * size)
        wa, wb, wc, wd = weights[row], weights[row + 1], weights[row + 2], weights[row + 3]
        for i in range(out.size):
            out[i] = fused(wa, a[i], fused(wb, b[i], fused(wc, c[i], fused(wd, d[i], out[i]))))
    for row in range(whole, weights.size):
        add_multiple(out, weights[row], tail(matrix, row * size))


@inlined
def sparse_rows(
    start: Integers,
    index: Integers,
    weight: Floats,
    vector: Floats,
    first: int,
    last: int,
    out: Floats,
) -> None:
    """out[i] = Σ weight·vector[index] over row i, for first ≤ i < last.

    Rows are short, so the loop is unrolled by hand, in a way that the compiler leaves alone.
    """
    one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
    t = np.uint64(start[first])
    for i in range(first, last):
        stop, total = np.uint64(start[np.uint64(i) + one]), 0.0
        while t + two < stop:
            part = fused(weight[t + one], vector[index[t + one]], weight[t] * vector[index[t]])
            total += fused(weight[t + two], vector[index[t + two]], part)
            t += three
        if t < stop:
            total = fused(weight[t], vector[index[t]], total)
            if t + one < stop:
                total = fused(weight[t + one], vector[index[t + one]], total)
        out[i], t = total, stop


@inlined
def dot(left: Floats, right: Floats) -> float:
    total = products_by_eighths(left, right)
    for i in range(left.size - left.size % 8, left.size):
        total = fused(left[i], right[i], total)
    return total


@inlined
def add_multiple(target: Floats, factor: float, vector: Floats) -> None:
    for i in range(target.size):
        target[i] = fused(factor, vector[i], target[i])


@inlined
def fill(target: Floats, value: float) -> None:
    for i in range(target.size):
        target[i] = value


@leaf
def copy(source: Floats, target: Floats) -> None:
    for k in range(source.size):
        target[k] = source[k]
