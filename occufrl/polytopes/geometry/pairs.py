"""Pairs over Ω_t, the lecture's step for unknown transitions."""

import math

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.passes.forms import PairTerms
from occufrl.polytopes import kernels
from occufrl.polytopes.geometry.optimistic_kernel import OptimisticKernel
from occufrl.polytopes.geometry.points import Answer, Certificate, Point, vector
from occufrl.polytopes.geometry.rescaling import Rescaled, rescaled_values
from occufrl.regularizers import Powers, Regularizer
from occufrl.regularizers.builtin import sum_of_powers


class Pairs(OptimisticKernel):
    """ψ sees q(x,a) and not the kernel."""

    name = "pairs"
    default_residual = 1e-6
    residual_is_optional = True
    # Ties make the gap linear in the residual, so the slower bounds would seldom improve on this.
    small_gap = 1e-7

    def rescaled(self, cost: Floats, powers: Powers) -> Rescaled | None:
        """The step in units of the likeliest plausible path, unless that changes nothing."""
        net, (_, upper, radius) = self.network, self.sets
        most = (upper + radius[net.sources()] / 2).clip(max=1) if self.sets.is_ball else upper
        return rescaled_values(net._replace(out_probability=most), cost, powers)

    def measure(self, cost: Floats, regularizer: Regularizer, answer: Answer) -> Certificate:
        net, powers = self.network, regularizer.powers
        multipliers = vector("multipliers", answer.multipliers, net.n_states).copy()
        point = self.follow(answer._replace(multipliers=multipliers))
        if not regularizer.steep:
            return Certificate(point, math.inf, None)
        terms = self.terms(cost, regularizer, point)
        found = self._compare(point, self.polytope._leaders, terms, np.empty(0))
        if powers is None:  # the compiled bound on the gap holds for sums of powers
            return found._replace(gap=math.inf)
        if found.residual == math.inf and (rare := self.rescaled(cost, powers)) is not None:
            return self._measure_rescaled(point, rare)._replace(point=point)
        return found

    def _measure_rescaled(self, point: Point, rare: Rescaled) -> Certificate:
        net, log_q = self.network, self.log_coordinates(point)
        with np.errstate(all="ignore"):
            log_z, psi = log_q - rare.log_units[net.owner], sum_of_powers(*rare.powers)
            weights = np.exp(log_q - rare.log_scales[net.owner])
            terms = rare.cost, psi.slope(log_z), psi.curvature(log_z), log_q
            point = point._replace(occupancy=weights, multipliers=np.empty(0))
        return self._compare(point, np.arange(net.n_pairs, dtype=np.uint32), terms, rare.gains())

    def _compare(
        self, point: Point, leaders: Integers, terms: PairTerms, gains: Floats
    ) -> Certificate:
        _, _, curvature, _ = terms
        if not (curvature.min() > 0 and curvature.max() < math.inf):
            return Certificate(point, math.inf, math.inf, 0.0, math.inf)
        residual, unexplained, gap = kernels.certify_pairs(
            tuple(self.network), self.sets, leaders, terms, point[:6], gains
        )
        return Certificate(point, gap, residual, 0.0, unexplained)
