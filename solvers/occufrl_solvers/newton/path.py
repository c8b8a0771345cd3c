"""Primal-dual path following, for the cases in which Newton's method on the masses stalls.

Write φ′ = constant − g with g > 0, and z = Q − v. The solution has z = g(q). The path z = μ·g(q)
leads to it from a large μ, at which the losses hardly matter. Every iterate is a policy's own
occupancy, which keeps the block-tridiagonal Newton system well scaled however rare a state is.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from occufrl import passes
from occufrl.polytopes import kernels
from occufrl.solving import Answer, Floats, Network, Problem

_MAX_STEPS = 500
_MAX_FINAL_STEPS = 6
# Factoring costs at most about Σ S_h³ operations.
_MAX_OPERATIONS = 2e10
# No z/g may fall further below the mean than this, or the next steps would be short.
_CENTRALITY = 0.01


class _Iterate(NamedTuple):
    log_policy: Floats
    log_mass: Floats
    pull: Floats  # g(q)
    curvature: Floats


def affordable(net: Network) -> bool:
    return bool((np.diff(net.layers).astype(float) ** 3).sum() <= _MAX_OPERATIONS)


def follow_path(problem: Problem) -> Iterator[tuple[Answer, Floats]]:
    """Answers at the end of the path, each with its ln m."""
    net, regularizer, none = problem.network, problem.regularizer, np.empty(0)
    balance, log_one = net.flow_equations()[0], np.zeros(net.n_pairs)
    constant = np.zeros(net.n_pairs)
    if regularizer.powers is None or regularizer.powers.exponents.max() >= 0:
        constant = (regularizer.slope(log_one) + regularizer.curvature(log_one)).clip(0)
    cost = problem.cost + constant

    def place(log_weights: Floats) -> _Iterate:
        _, log_policy, log_mass, _ = kernels.follow(net, log_weights)
        log_q = log_mass[net.owner] + log_policy
        pull = constant - regularizer.slope(log_q)
        return _Iterate(log_policy, log_mass, pull, regularizer.curvature(log_q))

    with np.errstate(all="ignore"):
        here = place(log_one)
        level = max(1.0, len(problem.shift) * problem.scale / here.pull.min())
        values = passes.plan(net, None, cost - level * here.pull, none, none)[0]
        slack = np.maximum(cost - balance.T @ values, level * here.pull)
    length, final_steps = 0.5, 0
    for steps in range(1, _MAX_STEPS):
        with np.errstate(all="ignore"):
            ratios, elasticity = slack / here.pull, here.curvature / here.pull
            level = max(1.0, ratios.mean() * max(0.1, 0.9 * (1 - length)))
            drift, wanted = cost - balance.T @ values - slack, level * here.pull - slack
            stiffness = slack * elasticity
            value_change = _keep_flows(net, balance, here, stiffness, wanted - drift)
            slack_change = drift - balance.T @ value_change
            log_change = (wanted - slack_change) / stiffness
            if not np.isfinite(log_change).all():
                return

            # The step is linear in 1/g, so that z/g is bilinear, as in a linear program.
            bend = np.minimum(elasticity, 1)
            fastest_fall = max(-(slack_change / slack).min(), -(bend * log_change).min())
            length = 0.9 / max(0.9, fastest_fall)
            allowed = min(_CENTRALITY, 0.9 * ratios.min() / ratios.mean())
            for _ in range(30):
                trial = place(here.log_policy + np.log1p(length * bend * log_change) / bend)
                ratios = (slack + length * slack_change) / trial.pull
                if ratios.min() >= allowed * ratios.mean():
                    break
                length *= 0.7
        here, values, slack = trial, values + length * value_change, slack + length * slack_change
        if level == 1 and np.abs(log_change).max() < 1e-3:
            yield Answer(here.log_policy, values, steps), here.log_mass
            final_steps += 1
            if final_steps == _MAX_FINAL_STEPS:
                return


def _keep_flows(
    net: Network, balance: sparse.csr_array, here: _Iterate, stiffness: Floats, right: Floats
) -> Floats:
    """dv such that d ln q = (right + Aᵀdv)/stiffness keeps the flow equations Aq = b."""
    entries = balance.tocoo()
    log_q = here.log_mass[net.owner] + here.log_policy
    log_shares = np.log(np.abs(entries.data)) + log_q[entries.col] - here.log_mass[entries.row]
    weights = np.sign(entries.data) * np.exp(log_shares) / stiffness[entries.col]
    weighted = sparse.csr_array((weights, entries.coords), balance.shape)
    # The matrix is positive definite up to the scale of its rows, so it needs no pivoting.
    options = {"Equil": False, "SymmetricMode": True}
    try:
        factors = splu((weighted @ balance.T).tocsc(), "MMD_AT_PLUS_A", 0, options=options)
    except RuntimeError:  # it is singular to rounding
        return np.full(net.n_states, np.nan)
    change: Floats = factors.solve(-(weighted @ right))
    return change
