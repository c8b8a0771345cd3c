"""Newton's equations by sparse elimination, for rates too uneven for conjugate gradients."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from occufrl.numerics.sparse_lu import sparse_lu
from occufrl.passes.forms import summing_matrix
from occufrl.solving import Network
from occufrl_solvers.semismooth.levels import Dual
from occufrl_solvers.semismooth.system import System

Elimination = Callable[[Dual, System], None]

# Multiplications in one step, which then takes under a second.
_MAX_WORK = 2e8
# This share of the diagonal keeps rounding from making a pivot vanish.
_DAMPING = 1e-15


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
