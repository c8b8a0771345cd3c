"""GMRES, as the steps of its loop, since a cached kernel cannot be handed a function.

`gmres` shows the loop. For a basis of n + 1 rows, `small` has the shape (n + 3, n + 1). Its row j
is column j of the triangular factor, and its last three rows are the Givens rotations and the
right side. The steps run on floats and on lanes. A lane that is at its goal goes on with zeros.
"""

import math
from collections.abc import Callable

import numpy as np

from occufrl._inputs import Floats
from occufrl.jit.compiling import inlined
from occufrl.jit.lanes import where
from occufrl.jit.vectors import add_multiple, dot, fill


@inlined
def _normalise(vector: Floats, length: float, going: bool) -> None:
    scale = 1 / length
    for k in range(vector.size):
        vector[k] = where(going, vector[k] * scale, 0.0)


@inlined
def start_basis(basis: Floats, small: Floats, wanted: bool) -> float:
    """Scale b = basis[0] to the length 1. Returns ‖b‖, or 0 in a lane that is not `wanted`."""
    length = small[-1, 0] = where(wanted, math.sqrt(dot(basis[0], basis[0])), 0.0)
    _normalise(basis[0], length, length > 0.0)
    return length


@inlined
def extend_basis(basis: Floats, small: Floats, size: int, goal: float) -> float:
    """One Arnoldi step, given A·basis[size] in the next row. Returns min ‖b − Ax‖ over the span."""
    image, column = basis[size + 1], small[size]
    cosines, sines, right = small[-3], small[-2], small[-1]
    for j in range(size + 1):
        column[j] = dot(image, basis[j])
        add_multiple(image, -column[j], basis[j])
    length = math.sqrt(dot(image, image))
    for j in range(size):
        rotated = cosines[j] * column[j] + sines[j] * column[j + 1]
        column[j + 1] = cosines[j] * column[j + 1] - sines[j] * column[j]
        column[j] = rotated
    diagonal = math.sqrt(column[size] * column[size] + length * length)
    cosines[size], sines[size] = column[size] / diagonal, length / diagonal
    column[size], right[size + 1] = diagonal, -sines[size] * right[size]
    right[size] *= cosines[size]
    left: float = abs(right[size + 1])
    _normalise(image, length, left > goal)
    return left


@inlined
def write_solution(basis: Floats, small: Floats, size: int, out: Floats) -> None:
    """The x that `size` steps have found."""
    right = small[-1]
    fill(out, 0.0)
    for j in range(size - 1, -1, -1):
        taken = small[j, j] > 0.0
        right[j] = where(taken, right[j] / small[j, j], 0.0)
        for earlier in range(j):
            right[earlier] -= where(taken, small[j, earlier] * right[j], 0.0)
        add_multiple(out, right[j], basis[j])


def gmres(
    product: Callable[[Floats], Floats], right: Floats, reduction: float, limit: int
) -> tuple[Floats, float]:
    """x with product(x) = right, and its relative residual, for a product that Python computes."""
    basis, small = np.empty((limit + 1, len(right))), np.empty((limit + 3, limit + 1))
    basis[0], solution = right, np.empty(len(right))
    size, left = 0, (length := start_basis(basis, small, True))
    while left > reduction * length and size < limit:
        basis[size + 1] = product(basis[size])
        left, size = extend_basis(basis, small, size, reduction * length), size + 1
    write_solution(basis, small, size, solution)
    return solution, left / (length or 1.0)
