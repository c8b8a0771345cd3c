"""The linearised step with a known kernel, as a band matrix in dv, and its LU factors.

`band[x, width + y − x]` is the entry (x, y). No transition may skip more than `width` − 3 states.
"""

import numpy as np

from occufrl._inputs import Floats
from occufrl.jit.compiling import kernel
from occufrl.jit.vectors import add_multiple, dot
from occufrl.passes.forms import Flat, Network


@kernel
def assemble_band(arrays: Flat, fields: Flat, band: Floats) -> None:
    """Add Σ_x c bᵀ/γ + Σ s·share·(P − e_x)ᵀ, for b = e_x − Σ ρP and c = e_x − Σ (1 − sc)·share."""
    net, width = Network(*arrays), band.shape[1] // 2
    inverse_curvature, coupling, shares, weights, stiffness = fields
    row, column = np.zeros(width + 1), np.zeros(width + 1)
    for x in range(stiffness.size):
        row[0], column[0], reach = 1 / stiffness[x], 1.0, 1
        for i in range(net.first_pair[x], net.first_pair[x + 1]):
            for t in range(net.out_start[i], net.out_start[i + 1]):
                y, pull = np.int64(net.out_state[t]), inverse_curvature[i] * shares[t]
                reach = max(reach, int(y) - x + 1)
                row[y - x] -= weights[i] * net.out_probability[t] * row[0]
                column[y - x] += pull * coupling[i] - shares[t]
                band[y, width + x - y] -= pull
                for u in range(net.out_start[i], net.out_start[i + 1]):
                    band[y, width + np.int64(net.out_state[u]) - y] += pull * net.out_probability[u]
        for k in range(reach):
            if column[k] != 0.0:
                add_multiple(band[x + k, width - k : width - k + reach], column[k], row)
        for k in range(reach):
            row[k] = column[k] = 0.0


@kernel
def factorise_band(band: Floats) -> None:
    """L and U in place, without pivoting. Each row takes off four earlier rows at a time."""
    size, width = band.shape[0], band.shape[1] // 2
    for x in range(size):
        row, k = band[x], max(0, width - x)
        while k < width:
            y = x - width + k
            if row[k] == 0.0 or k + 4 > width:
                if row[k] != 0.0:
                    row[k] /= band[y, width]
                    add_multiple(row[k + 1 : k + 1 + width], -row[k], band[y, width + 1 :])
                k += 1
                continue
            for j in range(4):
                row[k + j] /= band[y + j, width]
                for later in range(j + 1, 4):
                    row[k + later] -= row[k + j] * band[y + j, width + later - j]
            rest = row[k + 4 : k + 1 + width]
            a, b = band[y, width + 4 :], band[y + 1, width + 3 :]
            c, d = band[y + 2, width + 2 :], band[y + 3, width + 1 :]
            la, lb, lc, ld = row[k], row[k + 1], row[k + 2], row[k + 3]
            for i in range(rest.size):
                rest[i] -= (la * a[i] + lb * b[i]) + (lc * c[i] + ld * d[i])
            k += 4


@kernel
def solve_band(band: Floats, right: Floats) -> Floats:
    """U⁻¹L⁻¹·right."""
    size, width = band.shape[0], band.shape[1] // 2
    padded = np.zeros(size + 2 * width)
    for x in range(size):
        padded[width + x] = right[x] - dot(band[x, :width], padded[x:])
    for x in range(size - 1, -1, -1):
        later = dot(band[x, width + 1 :], padded[width + x + 1 :])
        padded[width + x] = (padded[width + x] - later) / band[x, width]
    return padded[width : width + size]
