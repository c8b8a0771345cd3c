"""The Shannon step on triples with a discount: Newton's method on the dual, in logs.

For multipliers v the Lagrangian has a closed minimiser z(v). The optimum is where that balances
at each state: ln(what leaves) = ln(initial + γ · what enters). The cost grows by continuation.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from occufrl._inputs import Floats, Integers
from occufrl.errors import SolverError
from occufrl.numerics.continuation import Continuation
from occufrl.numerics.line_search import damped_newton
from occufrl.numerics.sparse_lu import sparse_lu
from occufrl.passes.groups import log_totals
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
    solved, steps = False, 0
    if problem.warm_start is not None:
        values = problem.warm_start.multipliers
        found, steps, solved = _newton(geometry, problem.cost, values, tolerance)
    if not solved:
        values = np.zeros(geometry.network.n_states)
        stages = Continuation(1 / max(1.0, float(np.ptp(problem.cost))))
        for share in stages:
            guess = values * share / (stages.reached or share)
            found, taken, solved = _newton(geometry, share * problem.cost, guess, tolerance)
            steps += taken
            if solved:
                values = found.values
            else:
                stages.retreat()
        if not stages.finished:
            raise SolverError(f"continuation stalled at {stages.reached:.3g} of the losses")
    # Full steps go on until rounding ends them.
    found, taken, _ = _newton(geometry, problem.cost, found.values, 0.0, shortest=1.0)
    steps += taken
    log_z = geometry.spread(found.log_q) + found.log_rows
    yield Answer(found.log_q, found.values, steps, found.log_rows, None, 1 + log_z, "dual Newton")


def _newton(
    geometry: DiscountedTriples,
    cost: Floats,
    values: Floats,
    tolerance: float,
    shortest: float = 1e-6,
) -> tuple[_Balance, int, bool]:
    def line(at: _Balance) -> Callable[[float], _Balance]:
        direction = sparse_lu(_jacobian(geometry, at))(-at.residual)
        return lambda length: _balance(geometry, cost, at.values + length * direction)

    start = _balance(geometry, cost, values)
    found, steps, met = damped_newton(start, line, tolerance, shortest=shortest, limit=_MAX_STEPS)
    # Where q is astronomically large, the balances hold to rounding whatever the start is.
    return found, steps, met and found.log_q.max() < 1 + math.log(geometry.horizon)


def _balance(geometry: DiscountedTriples, cost: Floats, values: Floats) -> _Balance:
    net, starts = geometry.network, np.flatnonzero(geometry.network.initial)
    log_q, log_rows, groups = geometry.dual_point(cost, values)
    log_flows = math.log(geometry.discount) + geometry.spread(log_q) + log_rows
    log_out, leaving = log_totals(net.owner.astype(int), log_q, net.n_states)
    arrivals = np.append(net.out_state, starts), np.append(log_flows, np.log(net.initial[starts]))
    log_in, entering = log_totals(*arrivals, net.n_states)
    shares = leaving, entering[: len(log_flows)]
    return _Balance(values, log_q, log_rows, groups, log_out - log_in, *shares)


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
    weights = log_totals(group, at.log_rows[free], n_groups)[1]
    means = matrix(weights, group, heads[free], n_groups)
    moved = matrix(at.entering[free], group, heads[free], n_groups)
    within = sparse.diags_array(moved.sum(axis=0)) - moved.T @ means
    return sparse.csr_array(shares.T @ by_pair + discount * within)
