"""Pairs over Ω."""

import math

import numpy as np

from occufrl._inputs import Floats
from occufrl.passes.uncompiled import first_uncompiled
from occufrl.polytopes import kernels
from occufrl.polytopes.geometry.base import Geometry
from occufrl.polytopes.geometry.points import Answer, Certificate, Point, vector
from occufrl.polytopes.geometry.rescaling import rescaled
from occufrl.regularizers import Powers, Regularizer


class Known(Geometry):
    """The kernel is given, so a policy alone fixes the point."""

    name = "known"

    def follow(self, answer: Answer) -> Point:
        log_weights = vector("log_policy", answer.log_policy, self.folded.n_pairs)
        return Point(*kernels.follow(self.folded, log_weights), answer.multipliers)

    def has_residual(self, regularizer: Regularizer) -> bool:
        return regularizer.steep

    def measure(self, cost: Floats, regularizer: Regularizer, answer: Answer) -> Certificate:
        """max |Q − V| / (qφ″(q)), with the policy's Q and V under the loss cost + φ′(q)."""
        net, powers = self.folded, regularizer.powers
        if not regularizer.steep:
            return self._measure_gap(cost, powers, answer)
        if powers is not None:
            return self._measure_powers(cost, powers, answer)
        point = self.follow(answer)
        with np.errstate(all="ignore"):
            log_q = self.log_coordinates(point)
            slope, curvature = regularizer.slope(log_q), regularizer.curvature(log_q)
        if not ((curvature > 0) & (curvature < math.inf)).all():
            return Certificate(point, math.inf, math.inf)
        slope, curvature = (vector("φ′ or φ″", part, net.n_pairs) for part in (slope, curvature))
        _, residual, unexplained, _ = kernels.advantage_errors(
            net, cost, slope, curvature, point.policy, log_q, point.occupancy
        )
        return Certificate(point, math.inf, residual, 0.0, unexplained)

    def _measure_gap(self, cost: Floats, powers: Powers | None, answer: Answer) -> Certificate:
        net, point = self.network, self.follow(answer)
        if powers is None or powers.exponents.tolist() != [1]:
            return Certificate(point, math.inf, None)
        values = vector("multipliers", answer.multipliers, net.n_states).copy()
        gap = kernels.quadratic_gap(
            tuple(net), cost, powers.coefficients[0], point.occupancy, values
        )
        return Certificate(point._replace(multipliers=values), gap, None)

    def _measure_powers(self, cost: Floats, powers: Powers, answer: Answer) -> Certificate:
        net = self.folded
        log_weights = vector("log_policy", answer.log_policy, net.n_pairs)
        certify = first_uncompiled(kernels.certify_powers, net, None, powers.coefficients)
        found = certify(tuple(net), cost, *powers, log_weights)
        point = Point(*found[:5])
        if found[5] == math.inf and (rare := rescaled(self.network, cost, powers)) is not None:
            found = kernels.certify_powers(
                tuple(rare.network), rare.cost, *rare.powers, log_weights
            )
            point = point._replace(multipliers=rare.multipliers(found[4]))
        residual, unexplained, gap = found[5:]
        return Certificate(point, gap, residual, 0.0, unexplained)
