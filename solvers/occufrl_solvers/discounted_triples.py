"""The Shannon step on triples with a discount: Newton's method on the dual, in logs.

For multipliers v the Lagrangian has a closed minimiser z(v). The optimum is where that balances
at each state: ln(what leaves) = ln(initial + γ · what enters). The cost grows by continuation.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from occufrl._inputs import Floats, Integers
from occufrl.errors import SolverError
from occufrl.numerics.continuation import Continuation
from occufrl.numerics.line_search import decreases_enough, step_lengths
from occufrl.numerics.sparse_lu import sparse_lu
from occufrl.polytopes.geometry.discounted import DiscountedTriples
from occufrl.solving import Answer, Problem

_MAX_STEPS = 50
_STAGE_TOLERANCE = 1e-3


class _Balance(NamedTuple):
    """z(v), each state's residual, and each term's share of what leaves or enters its state."""

    values: Floats
    log_q: Floats
    log_rows: Floats
    groups: Integers
    residual: Floats
    leaving: Floats
    entering: Floats


def solve_discounted_triples(problem: Problem) -> Iterator[Answer]:
    geometry = cast(DiscountedTriples, problem.geometry)
    # An imbalance is made up over 1/(1 − γ) steps, so the occupancy's error is that much larger.
    tolerance = _STAGE_TOLERANCE * (1 - geometry.discount)
    found, steps = None, 0
    if problem.warm_start is not None:
        found, steps = _newton(geometry, problem.cost, problem.warm_start.multipliers, tolerance)
    if found is None:
        values = np.zeros(geometry.network.n_states)
        stages = Continuation(1 / max(1.0, float(np.ptp(problem.cost))))
        for share in stages:
            guess = values * share / (stages.reached or share)
            stage, taken = _newton(geometry, share * problem.cost, guess, tolerance)
            steps += taken
            if stage is None:
                stages.retreat()
            else:
                found, values = stage, stage.values
        if found is None or not stages.finished:
            raise SolverError(f"continuation stalled at {stages.reached:.3g} of the losses")
    while (better := _step(geometry, problem.cost, found, shortest=1.0)) is not None:
        found, steps = better, steps + 1  # down to rounding
    log_z = geometry.spread(found.log_q) + found.log_rows
    yield Answer(found.log_q, found.values, steps, found.log_rows, None, 1 + log_z, "dual Newton")


def _newton(
    geometry: DiscountedTriples, cost: Floats, values: Floats, tolerance: float
) -> tuple[_Balance | None, int]:
    found: _Balance | None = _balance(geometry, cost, values)
    for steps in range(_MAX_STEPS):
        if found is None or np.abs(found.residual).max() <= tolerance:
            return found, steps
        found = _step(geometry, cost, found, shortest=1e-6)
    return None, _MAX_STEPS


def _step(
    geometry: DiscountedTriples, cost: Floats, at: _Balance, *, shortest: float
) -> _Balance | None:
    direction = sparse_lu(_jacobian(geometry, at))(-at.residual)
    before = float(np.linalg.norm(at.residual))
    for length in step_lengths(shortest=shortest):
        trial = _balance(geometry, cost, at.values + length * direction)
        if decreases_enough(float(np.linalg.norm(trial.residual)), before, length):
            return trial
    return None


def _balance(geometry: DiscountedTriples, cost: Floats, values: Floats) -> _Balance:
    net = geometry.network
    log_q, log_rows, groups = geometry.dual_point(cost, values)
    log_flows = math.log(geometry.discount) + geometry.spread(log_q) + log_rows
    with np.errstate(divide="ignore"):
        log_in = _log_sums(np.log(net.initial), net.out_state, log_flows)
    log_out = _log_sums(np.full(net.n_states, -np.inf), net.owner, log_q)
    shares = np.exp(log_q - log_out[net.owner]), np.exp(log_flows - log_in[net.out_state])
    return _Balance(values, log_q, log_rows, groups, log_out - log_in, *shares)


def _log_sums(first: Floats, states: Integers, terms: Floats) -> Floats:
    """ln(e^first + Σ e^terms) for each state."""
    top = first.copy()
    np.maximum.at(top, states, terms)
    sums = np.exp(first - top) + np.bincount(states, np.exp(terms - top[states]), len(top))
    return np.asarray(top + np.log(sums))


def _jacobian(geometry: DiscountedTriples, at: _Balance) -> sparse.csr_array:
    """d ln q = dv(x) − γ⟨p, dv⟩, and a free ln p moves by −γ(dv(x′) − its group's mean)."""
    net, discount = geometry.network, geometry.discount
    size, pairs, sources = net.n_states, np.arange(net.n_pairs), net.sources()
    owner, heads, free = net.owner.astype(int), net.out_state.astype(int), at.groups > 0

    def matrix(data: Floats, rows: Integers, columns: Integers, height: int) -> sparse.csr_array:
        return sparse.csr_array((data, (rows, columns)), shape=(height, size))

    by_pair = matrix(np.ones(len(pairs)), pairs, owner, len(pairs))
    by_pair -= discount * matrix(np.exp(at.log_rows), sources, heads, len(pairs))
    shares = matrix(at.leaving, pairs, owner, len(pairs))
    shares -= matrix(at.entering, sources, heads, len(pairs))

    group, n_groups = (2 * sources + at.groups - 1)[free], 2 * len(pairs)
    top = np.full(n_groups, -np.inf)
    np.maximum.at(top, group, at.log_rows[free])
    weights = np.exp(at.log_rows[free] - top[group])
    means = matrix(weights / np.bincount(group, weights)[group], group, heads[free], n_groups)
    moved = matrix(at.entering[free], group, heads[free], n_groups)
    within = sparse.diags_array(moved.sum(axis=0)) - moved.T @ means
    return sparse.csr_array(shares.T @ by_pair + discount * within)
