"""The linearised step with a known kernel, as a block-tridiagonal matrix in dv, and its factors."""

import numpy as np

from occufrl._inputs import Floats
from occufrl.jit.compiling import kernel
from occufrl.jit.loops import short_range
from occufrl.numerics.envelope import Envelope, add_outer, empty_envelope, factorise, substitute
from occufrl.passes.forms import Flat, Network


@kernel
def envelope_of_states(net: Network) -> Envelope:
    """A matrix of zeros, in which a state's row begins at the first state that leads to it."""
    first = np.empty(net.first_pair.size - 1, np.uint64)
    for x in range(first.size):
        first[x] = net.owner[net.in_pair[net.in_start[x]]] if x >= net.initial.size else x
    return empty_envelope(first)


@kernel
def factorise_step(arrays: Flat, terms: Flat, weights: Floats, stiffness: Floats) -> Flat:
    """Of Σ_x c bᵀ/γ + Σ s·share·(P − e_x)ᵀ, for b = e_x − Σ ρP and c = e_x − Σ (1 − sc)·share."""
    net, (inverse_curvature, coupling, shares) = Network(*arrays), terms
    matrix, n = envelope_of_states(net), stiffness.size
    row, column, states = np.zeros(n), np.zeros(n), np.empty(n, np.uint32)
    left, right = np.empty(n), np.empty(n)
    for x in range(n):
        row[x], column[x], last, count = 1.0, 1.0, x, 0
        for i in short_range(net.first_pair[x], net.first_pair[x + 1]):
            begin, end = net.out_start[i], net.out_start[i + 1]
            for t in short_range(begin, end):
                y, pull = int(np.int64(net.out_state[t])), inverse_curvature[i] * shares[t]
                row[y] -= weights[i] * net.out_probability[t]
                column[y] += pull * coupling[i] - shares[t]
                matrix.below[np.int64(matrix.origin[y]) + x] -= pull
                matrix.diagonal[y] += pull * net.out_probability[t]
                last = max(last, y)
            onward, onward_probability = net.out_state[begin:end], net.out_probability[begin:]
            add_outer(matrix, inverse_curvature[i], onward, shares[begin:], onward_probability)
        for y in range(x, last + 1):
            states[count], left[count], right[count] = y, column[y], row[y]
            matrix.diagonal[y] += column[y] * row[y] / stiffness[x]
            count += row[y] != 0.0 or column[y] != 0.0
            row[y] = column[y] = 0.0
        add_outer(matrix, 1 / stiffness[x], states[:count], left, right)
    factorise(matrix)
    return matrix[:]


@kernel
def solve_step(factors: Flat, right: Floats) -> Floats:
    solution = right.copy()
    substitute(Envelope(*factors), solution)
    return solution
