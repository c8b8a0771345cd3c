"""Pairs over Ω."""

import math
from typing import cast

from occufrl._inputs import Floats
from occufrl.jit.ahead import compile_elsewhere
from occufrl.polytopes import kernels
from occufrl.polytopes.geometry.base import Domain, Geometry
from occufrl.polytopes.geometry.points import NOTHING, Answer, Certificate, Measured, Point, vector
from occufrl.polytopes.geometry.rescaling import rescaled
from occufrl.regularizers import SHANNON, Powers, Regularizer


class Known(Geometry):
    """The kernel is given, so a policy alone fixes the point."""

    name = "known"

    def __init__(self, polytope: Domain) -> None:
        super().__init__(polytope)
        example = tuple(self.folded), NOTHING, *cast(Powers, SHANNON.powers), NOTHING
        compile_elsewhere(kernels.certify_powers, example)

    def follow(self, answer: Answer) -> Point:
        log_weights = vector("log_policy", answer.log_policy, self.folded.n_pairs)
        return Point(*kernels.follow(self.folded, log_weights), answer.multipliers)

    def measure(self, cost: Floats, regularizer: Regularizer, answer: Answer) -> Certificate:
        """max |Q − V| / (qφ″(q)), with the policy's Q and V under the loss cost + φ′(q)."""
        net, powers = self.folded, regularizer.powers
        if not regularizer.steep:
            return self._measure_gap(cost, regularizer._quadratic_weights, answer)
        if powers is not None:
            return self._measure_powers(cost, powers, answer)
        point = self.follow(answer)
        _, _, curvature, _ = terms = self.terms(cost, regularizer, point)
        if not ((curvature > 0) & (curvature < math.inf)).all():
            return Certificate(point, math.inf, math.inf)
        errors = kernels.advantage_errors(net, terms, point.policy, point.occupancy)
        _, residual, unexplained, _ = errors
        return Certificate(point, math.inf, residual, 0.0, unexplained)

    def _measure_gap(self, cost: Floats, weights: Floats | None, answer: Answer) -> Certificate:
        net, point = self.network, self.follow(answer)
        if weights is None:
            return Certificate(point, math.inf, None)
        values = vector("multipliers", answer.multipliers, net.n_states).copy()
        gap = kernels.quadratic_gap(tuple(net), cost, weights, point.occupancy, values)
        return Certificate(point._replace(multipliers=values), gap, None)

    def _measure_powers(self, cost: Floats, powers: Powers, answer: Answer) -> Certificate:
        net = self.folded
        log_weights = vector("log_policy", answer.log_policy, net.n_pairs)
        found = Measured._make(kernels.certify_powers(tuple(net), cost, *powers, log_weights))
        if found.residual == math.inf and (rare := rescaled(self.network, cost, powers)):
            arguments = tuple(rare.network), rare.cost, *rare.powers, log_weights
            again = Measured._make(kernels.certify_powers(*arguments))
            values = rare.multipliers(again.values)
            found = again._replace(log_mass=found.log_mass, flow=found.flow, values=values)
        return found.certificate()
