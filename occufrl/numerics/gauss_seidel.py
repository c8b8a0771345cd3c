"""Solving (D − W)x = b, where W ≥ 0, by GMRES on Gauss–Seidel sweeps.

It serves where elimination would fill in too much, which is where a chain mixes fast.
"""

import math

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.jit.compiling import kernel, leaf
from occufrl.jit.signals import interrupt_pending
from occufrl.jit.vectors import dot
from occufrl.numerics.gmres import extend_basis, start_basis, write_solution

_BASIS, _MAX_RESTARTS = 40, 60

#: Each row's start, and the columns and weights of W, and then D. A row may repeat a column.
Matrix = tuple[Integers, Integers, Floats, Floats]


@leaf
def _sweep(matrix: Matrix, right: Floats, x: Floats) -> None:
    """There and back."""
    start, column, weight, diagonal = matrix
    for visit in range(2 * x.size):
        k = min(visit, 2 * x.size - 1 - visit)
        total = right[k]
        for t in range(start[k], start[k + 1]):
            total += weight[t] * x[column[t]]
        x[k] = total / diagonal[k]


@kernel
def iterate(matrix: Matrix, right: Floats, unit: Floats, reduction: float, x: Floats) -> bool:
    """Improve x until its residual in `unit` has fallen by `reduction`, or to rounding.

    False if the iteration stalls.
    """
    basis, small = np.empty((_BASIS + 1, x.size)), np.empty((_BASIS + 3, _BASIS + 1))
    zeros, change, goal, before = np.zeros(x.size), np.empty(x.size), 0.0, math.inf
    for restart in range(_MAX_RESTARTS):
        _sweep(matrix, right, x)
        for k in range(x.size):
            basis[0, k], change[k] = x[k], x[k] / unit[k]
        rounding = 2e-16 * math.sqrt(dot(change, change))
        _sweep(matrix, right, basis[0])
        for k in range(x.size):
            basis[0, k] = (basis[0, k] - x[k]) / unit[k]
        left = start_basis(basis, small, True)
        goal = max(goal if restart else reduction * left, rounding)
        if left <= 4 * goal or not left < 0.9 * before or interrupt_pending():
            return left <= max(4 * goal, 300 * rounding)
        before, size = left, 0
        while left > goal and size < _BASIS:
            vector, image = basis[size], basis[size + 1]
            for k in range(x.size):
                image[k] = vector[k] * unit[k]
            _sweep(matrix, zeros, image)
            for k in range(x.size):
                image[k] = vector[k] - image[k] / unit[k]
            left, size = extend_basis(basis, small, size, goal), size + 1
        write_solution(basis, small, size, change)
        for k in range(x.size):
            x[k] += change[k] * unit[k]
    return False
