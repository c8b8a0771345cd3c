"""Newton's equations A·diag(active rates)·Aᵀ d = b − Aq, by conjugate gradients or elimination.

With P̄ the kernel of the policy `share`, the unknown is u = (I − P̄)d, which changes the masses
by D·u. The matrix is then diag(D) plus a term for the flow that moves between the active actions
of a state. It is positive definite, and a product with it takes one pass each way.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from occufrl.jit.compiling import kernel, leaf
from occufrl.jit.vectors import copy
from occufrl.numerics.conjugate_gradients import conjugate_step, start_search
from occufrl.numerics.sparse_lu import sparse_lu
from occufrl.passes.forms import summing_matrix
from occufrl.passes.layered import collect_inflow, expect_next
from occufrl.solving import Floats, Network
from occufrl_solvers.semismooth.levels import Dual

# Multiplications in one step, which then takes under a second.
_MAX_WORK = 2e8
# This share of the diagonal keeps rounding from making a pivot vanish.
_DAMPING = 1e-15


class System(NamedTuple):
    shortfall: Floats  # the right side: the masses that would arrive, less m
    rise: Floats  # u
    change: Floats  # d
    residual: Floats
    search: Floats  # the conjugate direction in u
    search_change: Floats  # and in d
    product: Floats
    moved: Floats  # on pairs: flow that adds up to 0 in each state


Elimination = Callable[[Dual, System], None]


@kernel
def empty_system(n_states: int, n_pairs: int) -> System:
    rows = np.zeros((7, n_states))
    return System(rows[0], rows[1], rows[2], rows[3], rows[4], rows[5], rows[6], np.zeros(n_pairs))


@leaf
def _carry(net: Network, share: Floats, moved: Floats, arriving: Floats) -> None:
    """y(x′) = Σ P(x′|x,a) (moved(x,a) + share(x,a) y(x)), from y on the first layer."""
    for h in range(1, net.layers.size - 1):
        for i in range(net.first_pair[net.layers[h - 1]], net.first_pair[net.layers[h]]):
            moved[i] += share[i] * arriving[net.owner[i]]
        collect_inflow(net, h, moved, arriving)


@kernel
def begin(net: Network, rates: Floats, dual: Dual, system: System) -> tuple[float, float, float]:
    """Set up the equations at u = 0. Return Σ shortfall²/D, max |shortfall| and max v·D."""
    shortfall, rise, change, residual, search, _, _, moved = system
    for i in range(moved.size):
        moved[i] = rates[i] * max(dual.depth[i], 0.0) - dual.share[i] * dual.mass[net.owner[i]]
    copy(net.initial, shortfall)
    _carry(net, dual.share, moved, shortfall)
    worst = scale = 0.0
    for x in range(shortfall.size):
        shortfall[x] -= dual.mass[x]
        change[x], residual[x] = 0.0, shortfall[x]
        worst, scale = max(worst, abs(shortfall[x])), max(scale, dual.values[x] * dual.width[x])
    return start_search(residual, dual.width, rise, search), worst, scale


@kernel
def improve(net: Network, dual: Dual, system: System, size: float) -> tuple[float, float]:
    """One step of conjugate gradients. Take and return Σ residual²/D, and max |residual| too."""
    _, rise, change, residual, search, search_change, product, moved = system
    share, width = dual.share, dual.width
    for h in range(net.layers.size - 2, -1, -1):
        expect_next(net, h, search_change, moved)
        for x in range(net.layers[h], net.layers[h + 1]):
            mean = 0.0
            for i in range(net.first_pair[x], net.first_pair[x + 1]):
                mean += share[i] * moved[i]
            search_change[x] = search[x] + mean
            for i in range(net.first_pair[x], net.first_pair[x + 1]):
                moved[i] = width[x] * share[i] * (moved[i] - mean)
    for x in range(net.initial.size):
        product[x] = 0.0
    _carry(net, share, moved, product)
    for x in range(rise.size):
        product[x] += width[x] * search[x]

    length, size = conjugate_step(residual, width, rise, search, product, size)
    worst = 0.0
    for x in range(rise.size):
        change[x] += length * search_change[x]
        worst = max(worst, abs(residual[x]))
    return size, worst


def elimination(net: Network) -> Elimination | None:
    """A function that solves a `System` exactly, or None if that would cost too much."""
    sizes, successors = np.diff(net.layers).astype(float), np.diff(net.out_start).astype(float)
    if (sizes**3).sum() + successors @ successors > _MAX_WORK:
        return None
    flow, by_state = net.flow_equations()[0], summing_matrix(net.owner, net.n_states)

    def solve(dual: Dual, system: System) -> None:
        weighted = flow @ sparse.diags_array(dual.share * dual.width[net.owner])
        matrix = weighted @ flow.T
        matrix += sparse.diags_array(_DAMPING * matrix.diagonal())
        right = flow @ (dual.share * system.shortfall[net.owner])
        system.change[:] = sparse_lu(matrix, pivoting=False)(right)
        system.rise[:] = by_state @ (dual.share * (flow.T @ system.change))

    return solve
