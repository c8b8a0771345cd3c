"""The linearised step of `response`, and its solution by a factorisation.

With ρ ∝ πs and γ = Σ ρc, the unknowns d ln m and dv meet two equations a state:
dv − Σ ρ P dv − γ d ln m = Σ ρ d cost, and the balance of what flows in. Where every γ is positive
the first gives d ln m, which halves the matrix.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from occufrl._inputs import Floats, Integers
from occufrl.numerics.sparse_lu import Solve, sparse_lu
from occufrl.passes.forms import Network, summing_matrix

_MOST_BLOCK_ENTRIES = 10**7


class Linearised(NamedTuple):
    """The coefficients of those equations."""

    policy: Floats
    inverse_curvature: Floats  # s
    coupling: Floats  # c
    rows: Floats  # p
    shares: Floats  # each transition's part of the mass that it enters
    groups: Integers  # as `Geometry.moving_rows` gives them
    row_freedom: float
    log_occupancy: Floats


class Change(NamedTuple):
    """d ln π, d ln m, dv, and d ln p if the kernel is chosen."""

    log_policy: Floats
    log_mass: Floats
    multipliers: Floats
    log_transitions: Floats

    def log_occupancy(self, net: Network) -> Floats:
        """d ln q."""
        return self.log_mass.take(net.owner) + self.log_policy


class Factorised:
    """From a change of the cost to the `Change` of the step."""

    def __init__(self, net: Network, terms: Linearised) -> None:
        self._net, self._terms, chosen = net, terms, len(terms.groups) > 0
        self._kernel = (net._replace(out_probability=terms.rows) if chosen else net).kernel()
        self._inflow = net._replace(out_probability=terms.shares).kernel().T
        self._row_change, weights = _row_change(net, terms), terms.policy * terms.inverse_curvature
        self._weights = weights / self._sums(weights)[net.owner]
        self._stiffness = self._sums(self._weights * terms.coupling)
        self._reduced = (self._stiffness * self._sums(weights) > 1e-6).all()
        compiled = self._by_envelope() if self._reduced and not chosen else None
        self._solve = compiled or self._by_sparse_rows()

    def __call__(self, cost: Floats) -> Change:
        owner, coupling = self._net.owner, self._terms.coupling
        inverse_curvature = self._terms.inverse_curvature
        mean = self._sums(self._weights * cost)
        pushed = -(self._inflow @ (inverse_curvature * cost))
        if self._reduced:
            alone = mean / self._stiffness
            carried = self._inflow @ ((1 - inverse_curvature * coupling) * alone[owner])
            values = self._solve(pushed + alone - carried)
            onward = self._kernel @ values
            masses = (values - self._sums(self._weights * onward) - mean) / self._stiffness
        else:
            values, masses = np.split(self._solve(np.concatenate([mean, pushed])), 2)
            onward = self._kernel @ values
        change = inverse_curvature * (values[owner] - cost - onward - coupling * masses[owner])
        return Change(change, masses, values, self._row_change @ values)

    def _sums(self, by_pair: Floats) -> Floats:
        return np.asarray(np.bincount(self._net.owner, by_pair), dtype=np.float64)

    def _by_envelope(self) -> Solve | None:
        from occufrl.solving.kernels import tridiagonal

        if (np.diff(self._net.layers).astype(float) ** 2).sum() > _MOST_BLOCK_ENTRIES:
            return None
        terms = self._terms.inverse_curvature, self._terms.coupling, self._terms.shares
        factors = tridiagonal.factorise_step(self._net[:], terms, self._weights, self._stiffness)
        return partial(tridiagonal.solve_step, factors)

    def _by_sparse_rows(self) -> Solve:
        net, (_, inverse_curvature, coupling, _, shares, groups, *_) = self._net, self._terms
        summing, identity = summing_matrix(net.owner, net.n_states), sparse.eye_array(net.n_states)
        backward = identity - summing @ scale_rows(self._weights, self._kernel)
        by_mass = identity - self._inflow @ scale_rows(1 - inverse_curvature * coupling, summing.T)
        by_value = self._inflow @ scale_rows(inverse_curvature, self._kernel - summing.T)
        if len(groups):
            entering = summing_matrix(net.out_state, net.n_states)
            by_value -= entering @ scale_rows(shares, self._row_change)
        if self._reduced:
            return sparse_lu(
                by_mass @ scale_rows(1 / self._stiffness, backward) + by_value, pivoting=False
            )
        blocks = [[backward, -sparse.diags_array(self._stiffness)], [by_value, by_mass]]
        return sparse_lu(sparse.block_array(blocks), pivoting=True)


def scale_rows(weights: Floats, matrix: sparse.sparray) -> sparse.csr_array:
    return sparse.diags_array(weights, format="csr") @ sparse.csr_array(matrix)


def _row_change(net: Network, terms: Linearised) -> sparse.csr_array:
    """The matrix from dv to d ln p."""
    if not len(terms.groups):
        return sparse.csr_array((0, net.n_states))
    onward = summing_matrix(net.out_state, net.n_states).T
    members = summing_matrix(3 * net.sources() + terms.groups, 3 * net.n_pairs)
    weights = terms.rows / (members.T @ (members @ terms.rows)).clip(1e-300)
    means = members.T @ (members @ sparse.diags_array(weights) @ onward)
    return (sparse.diags_array(terms.row_freedom * (terms.groups > 0)) @ (means - onward)).tocsr()
