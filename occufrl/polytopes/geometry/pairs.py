"""Pairs over Ω_t, the lecture's step for unknown transitions."""

import math

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.polytopes import kernels
from occufrl.polytopes.geometry.optimistic_kernel import OptimisticKernel
from occufrl.polytopes.geometry.points import Answer, Certificate, Point, vector
from occufrl.polytopes.geometry.rescaling import Rescaled, rescaled_values
from occufrl.regularizers import Powers, Regularizer

# Ties make this gap linear in the residual, so the slower bounds would seldom improve on it.
_SMALL_GAP = 1e-7


class Pairs(OptimisticKernel):
    """ψ sees q(x,a) and not the kernel."""

    name = "pairs"
    default_residual = 1e-6
    residual_is_optional = True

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
        with np.errstate(all="ignore"):
            log_q = self.log_coordinates(point)
            slope = vector("φ′", regularizer.slope(log_q), net.n_pairs)
            curvature = vector("φ″", regularizer.curvature(log_q), net.n_pairs)
        found = self._compare(
            point, self.polytope._leaders, (cost, slope, curvature, log_q), np.empty(0)
        )
        if powers is None:  # the compiled bound on the gap holds for sums of powers
            return found._replace(gap=math.inf)
        if found.residual == math.inf and (rare := self.rescaled(cost, powers)) is not None:
            return self._measure_rescaled(point, rare)._replace(point=point)
        return found

    def _measure_rescaled(self, point: Point, rare: Rescaled) -> Certificate:
        net, log_q = self.network, self.log_coordinates(point)
        with np.errstate(all="ignore"):
            log_z = log_q - rare.log_units[net.owner]
            weights = np.exp(log_q - rare.log_scales[net.owner])
            terms = (rare.cost, *rare.derivatives(log_z), log_q)
            point = point._replace(occupancy=weights, multipliers=np.empty(0))
        return self._compare(point, np.arange(net.n_pairs, dtype=np.uint32), terms, rare.gains())

    def _compare(
        self,
        point: Point,
        leaders: Integers,
        terms: tuple[Floats, Floats, Floats, Floats],
        gains: Floats,
    ) -> Certificate:
        _, _, curvature, _ = terms
        if not (curvature.min() > 0 and curvature.max() < math.inf):
            return Certificate(point, math.inf, math.inf, 0.0, math.inf)
        residual, unexplained, gap = kernels.certify_pairs(
            tuple(self.network), self.sets, leaders, terms, point[:6], gains
        )
        return Certificate(point, gap, residual, 0.0, unexplained)

    def certify(self, cost: Floats, regularizer: Regularizer, answer: Answer) -> Certificate:
        found = self.measure(cost, regularizer, answer)
        return found if found.gap <= _SMALL_GAP else super().certify(cost, regularizer, answer)
