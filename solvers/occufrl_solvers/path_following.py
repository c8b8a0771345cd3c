"""Primal-dual path following, for the cases in which Newton's method on the masses stalls.

Write φ′ = constant − g with g > 0, and z = Q − v. The solution has z = g(q). The path z = μ·g(q)
leads to it from a large μ, at which the losses hardly matter. Every iterate is a policy's own
occupancy, which keeps the block-tridiagonal Newton system well scaled however rare a state is.
"""

from collections.abc import Iterator

import numpy as np

from occufrl import passes
from occufrl.numerics.line_search import step_lengths
from occufrl.polytopes.geometry.points import NOTHING
from occufrl.solving import Answer, Floats, Point, Problem
from occufrl.solving.response import Response, linearise

_MAX_STEPS = 500
_MAX_FINAL_STEPS = 6
# Factoring costs at most about Σ S_h³ operations.
_MAX_OPERATIONS = 2e10
# No z/g may fall further below the mean than this, or the next steps would be short.
_CENTRALITY = 0.01


def follow_path(problem: Problem) -> Iterator[Answer]:
    """The answers at the end of the path, on Ω with layers that are narrow enough to factorise."""
    geometry, regularizer = problem.geometry, problem.regularizer
    too_large = (np.diff(geometry.folded.layers).astype(float) ** 3).sum() > _MAX_OPERATIONS
    if geometry.name != "known" or too_large or not geometry.folded._can_unfold:
        return
    net = problem.network
    balance, log_one = net.flow_equations()[0].T, np.zeros(net.n_pairs)
    constant = np.zeros(net.n_pairs)
    if regularizer.powers is None or regularizer.powers.exponents.max() >= 0:
        constant = (regularizer.slope(log_one) + regularizer.curvature(log_one)).clip(0)
    cost = problem.cost + constant

    def place(log_weights: Floats) -> tuple[Point, Floats]:
        point = geometry.point_of(log_weights)
        return point, constant - regularizer.slope(point.log_coordinates(net))

    with np.errstate(all="ignore"):
        point, pull = place(log_one)
        level = max(1.0, len(problem.shift) * problem.scale / pull.min())
        values, _, _ = passes.plan(net, None, cost - level * pull, NOTHING, NOTHING, 1.0)
        slack = np.maximum(cost - balance @ values, level * pull)
    length, final_steps = 0.5, 0
    for steps in range(1, _MAX_STEPS):
        with np.errstate(all="ignore"):
            terms, ratios = linearise(geometry, regularizer, point), slack / pull
            level = max(1.0, ratios.mean() * max(0.1, 0.9 * (1 - length)))
            elasticity, drift = terms.coupling / pull, cost - balance @ values - slack
            stiffness = slack * elasticity
            terms = terms._replace(inverse_curvature=1 / stiffness, coupling=stiffness)
            if not np.isfinite(stiffness).all():
                return
            change = Response(geometry, terms, factorise=True)(drift + slack - level * pull, 0.0)
            slack_change = drift - balance @ change.multipliers
            log_change = (level * pull - slack - slack_change) / stiffness

            # The step is linear in 1/g, so that z/g is bilinear, as in a linear program.
            bend = np.minimum(elasticity, 1)
            fastest_fall = max(-(slack_change / slack).min(), -(bend * log_change).min())
            allowed = min(_CENTRALITY, 0.9 * ratios.min() / ratios.mean())
            for length in step_lengths(0.9 / max(0.9, fastest_fall), shrink=0.7, shortest=1e-6):
                trial, pull = place(point.log_policy + np.log1p(length * bend * log_change) / bend)
                ratios = (slack + length * slack_change) / pull
                if ratios.min() >= allowed * ratios.mean():
                    break
        point, slack = trial, slack + length * slack_change
        values = values + length * change.multipliers
        if level == 1 and np.abs(log_change).max() < 1e-3:
            yield Answer(point.log_policy, values, steps)
            if (final_steps := final_steps + 1) == _MAX_FINAL_STEPS:
                return
