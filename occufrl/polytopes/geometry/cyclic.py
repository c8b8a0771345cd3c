"""Pairs over the polytope of a stationary model, where q counts visits."""

import math

import numpy as np

from occufrl import passes
from occufrl._inputs import Floats
from occufrl.errors import SolverError
from occufrl.models.stationary import StationaryMDP
from occufrl.passes.forms import DEEP, ROUNDING_FLOOR
from occufrl.polytopes.geometry.base import Domain, Geometry
from occufrl.polytopes.geometry.points import Answer, Certificate, Point, vector
from occufrl.regularizers import Regularizer

# A length within this share of its bound may have a price, and one further above is no answer.
_AT_BOUND = 1e-6


class Cyclic(Geometry):
    """The kernel is given, and a policy's occupancy is the solution of a linear system."""

    name = "cyclic"

    def __init__(self, polytope: Domain, mdp: StationaryMDP) -> None:
        super().__init__(polytope)
        self.mdp, self.chains = mdp, mdp._chains

    @property
    def horizon(self) -> float:
        """A bound on Σq."""
        return self.mdp._longest

    def shifted_cost(self, losses: Floats, eta: float) -> tuple[Floats, Floats, float]:
        """ηL, less a constant if all policies pay it equally often; its total; and the scale."""
        net = self.network
        cost, shift, scale = passes.shifted_cost(net.layers, net.first_pair, net.pairs, losses, eta)
        if self.mdp.at_goal.any() and not math.isnan(scale):
            cost, shift = eta * losses.take(net.pairs), np.zeros(1)
            scale = float(np.abs(cost).max())
        return cost, shift * self.horizon, (1 + scale) * self.horizon

    def follow(self, answer: Answer) -> Point:
        net = self.network
        weights = vector("log_policy", answer.log_policy, net.n_pairs)
        top = np.maximum.reduceat(weights, net.first_pair[:-1])[net.owner]
        log_policy = np.subtract(weights, top, out=np.zeros(net.n_pairs), where=weights != top)
        log_policy -= np.log(np.bincount(net.owner, np.exp(log_policy)))[net.owner]
        log_mass = None if np.isnan(log_policy).any() else self.chains.log_masses(log_policy)
        if log_mass is None:
            raise SolverError("its policy has no finite occupancy")
        occupancy = np.exp(log_mass[net.owner] + log_policy)
        return Point(np.exp(log_policy), log_policy, log_mass, occupancy, answer.multipliers)

    def has_residual(self, regularizer: Regularizer) -> bool:
        return regularizer.steep

    def measure(self, cost: Floats, regularizer: Regularizer, answer: Answer) -> Certificate:
        """max |Q − V| / (qφ″(q)), with the policy's Q and V under the loss cost + φ′(q) + λ.

        λ ≥ 0 is the price of the bound on the length. Any λ gives a valid certificate.
        """
        point, limit = self.follow(answer), self.mdp.max_length
        overrun = -1.0 if limit is None else float(point.occupancy.sum()) / limit - 1
        unmeasured = Certificate(point, math.inf, math.inf, max(overrun, 0.0), math.inf)
        if not regularizer.steep:
            return unmeasured._replace(residual=None)
        with np.errstate(all="ignore"):
            return self._stationarity(cost, regularizer, unmeasured, overrun)

    def _stationarity(
        self, cost: Floats, regularizer: Regularizer, unmeasured: Certificate, overrun: float
    ) -> Certificate:
        net, point = self.network, unmeasured.point
        log_q = self.log_coordinates(point)
        slope, curvature = regularizer.slope(log_q), regularizer.curvature(log_q)
        if not (curvature.min() > 0 and curvature.max() < math.inf):
            return unmeasured
        units = curvature * np.maximum(1.0, log_q * (-1 / DEEP))
        losses = [cost + slope, np.ones(net.n_pairs)][: 2 if overrun > -_AT_BOUND else 1]
        least_units = np.minimum.reduceat(units, net.first_pair[:-1])
        if (found := self.chains.evaluate(point.policy, np.array(losses), least_units)) is None:
            return unmeasured
        values, price = found[0], 0.0
        advantages = (found[1] - values[:, net.owner]) / units
        if len(losses) == 2 and (steps := advantages[1]).any():
            price = max(0.0, -float(advantages[0] @ steps / (steps @ steps)))
            advantages[0] += price * steps
            values[0] += price * values[1]
        # The difference of two large numbers can round to 0, which must not pass for no error.
        errors = np.maximum(np.abs(advantages[0]), 1e-16 * np.abs(values[0, net.owner]) / units)
        worst, floors = float(errors.max()), np.zeros(1)
        if not worst < math.inf:
            return unmeasured
        if worst > self.default_residual:
            terms = np.abs(cost) + np.abs(slope) + price
            if (sizes := self.chains.evaluate(point.policy, terms[None], least_units)) is not None:
                floors = ROUNDING_FLOOR * (sizes[1][0] + sizes[0][0, net.owner]) / units
        off_bound = max(overrun, min(price, -overrun))
        gap = math.inf
        if worst < 1:
            gap = float((point.occupancy * curvature) @ (errors * errors / (1 - errors)))
            gap += price * max(-overrun, 0.0) * self.horizon
        return Certificate(
            point._replace(multipliers=values[0]),
            gap,
            max(worst, off_bound),
            unmeasured.violation,
            float(errors.max(where=errors > floors, initial=off_bound)),
        )

    def certify(self, cost: Floats, regularizer: Regularizer, answer: Answer) -> Certificate:
        found = super().certify(cost, regularizer, answer)
        return found._replace(gap=math.inf) if found.violation > _AT_BOUND else found

    def dual_slopes(self, cost: Floats, answer: Answer) -> Floats | None:
        net = self.network
        if answer.slopes is not None and self.mdp.max_length is not None:
            return vector("slopes", answer.slopes, net.n_pairs)
        values = vector("multipliers", answer.multipliers, net.n_states)
        slopes: Floats = values[net.owner] - cost - self.chains.kernel @ values
        return slopes


class Bounded(Cyclic):
    """Shortest paths with a bound on the length, where Newton's method may find no way in."""

    residual_is_optional = True
