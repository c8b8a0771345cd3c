"""Numbers that hold one value for each of eight problems, so that one kernel serves any width.

A kernel written with these functions and with plain arithmetic compiles for floats and for `Lanes`.
Nothing is reordered or fused behind its back, so each lane gets the very bits that a float would.
LLVM splits the vectors for a processor with narrower registers. The bodies here are the meaning for
one float; `lane_types` compiles them for both.
"""

import math

import numpy as np

from occufrl._inputs import Floats, Integers

WIDTH = 8


def where(condition: bool, chosen: float, otherwise: float) -> float:
    return chosen if condition else otherwise


def any_lane(condition: bool) -> bool:
    return condition


def negated(condition: bool) -> bool:
    return not condition


def fused(left: float, right: float, addend: float) -> float:
    """left·right + addend, rounded once where the processor can."""
    return left * right + addend


def power_of_two(shifted: float) -> float:
    """2^k, for the integer k in the low bits of `shifted`."""
    bits = (int(np.float64(shifted).view(np.int64)) + 1023) % 2**11 << 52
    return float(np.int64(bits).view(np.float64))


def split_exponent(number: float) -> tuple[float, float]:
    """(k, m) with number = 2^k·m and √½ ≤ m < √2, for a positive normal number."""
    mantissa, exponent = math.frexp(number)
    return (exponent - 1, 2 * mantissa) if mantissa < math.sqrt(0.5) else (exponent, mantissa)


def lane(number: float, index: int) -> float:
    return number


def gathered(vector: Floats, indices: Integers, first: int | np.integer) -> float:
    """`Lanes` whose lane l is vector[indices[first + l]]."""
    return float(vector[indices[first]])


def workspace(like: Floats, rows: int, size: int) -> Floats:
    """A new (rows, size) array of the same kind of number as `like`."""
    return np.empty((rows, size))


def as_numbers(columns: Floats, lanes: tuple[int, ...]) -> Floats:
    """An array with a column for each of the `lanes`, seen as a vector of numbers."""
    return columns[:, 0]


def as_columns(numbers: Floats) -> Floats:
    """The inverse of `as_numbers`."""
    return numbers[:, None]


def products_by_eighths(left: Floats, right: Floats) -> float:
    """Σ left·right over all whole groups of 8 entries, as eight running sums added at the end."""
    size = left.size - left.size % 8
    return float(left[:size] @ right[:size])


def tail(vector: Floats, first: int | np.integer) -> Floats:
    """vector[first:], for 0 ≤ first ≤ size, without the tests that a slice compiles to."""
    return vector[first:]


def carved(memory: Floats, first: int, rows: int, size: int) -> Floats:
    """The (rows, size) array that begins at `first` in a vector."""
    return memory[first : first + rows * size].reshape(rows, size)
