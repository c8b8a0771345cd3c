"""Pairs over the polytope of a stationary model, where q counts visits."""

import math
from functools import cached_property

import numpy as np

from occufrl import passes
from occufrl._inputs import Floats
from occufrl.errors import SolverError
from occufrl.models.balances import Circulation
from occufrl.models.stationary import StationaryMDP
from occufrl.polytopes.geometry.base import Domain, Geometry
from occufrl.polytopes.geometry.points import Answer, Certificate, Point, vector
from occufrl.polytopes.geometry.unbounded import has_no_minimum
from occufrl.regularizers import Regularizer

# A length within this share of its bound may have a price, and one further above is no answer.
_AT_BOUND = 1e-6
# Stands for the length of the slowest policy, where none can circle for ever.
_LONGEST = 1e100
# Below this residual, the gap that comes with it is as good as any other bound.
_CLOSE = 1e-5


class Cyclic(Geometry):
    """The kernel is given, and a policy's occupancy is the solution of a linear system."""

    name = "cyclic"

    def __init__(self, polytope: Domain, mdp: StationaryMDP) -> None:
        super().__init__(polytope)
        self.mdp, self.chains, self.has_goal = mdp, mdp._chains, bool(mdp.at_goal.any())

    @property
    def horizon(self) -> float:
        """A bound on Σq."""
        mdp = self.mdp
        return mdp._ample_length if mdp.average or mdp.discount < 1 else mdp.max_length or _LONGEST

    @property
    def has_cycles(self) -> bool:
        return True

    @cached_property
    def circulation(self) -> Circulation:
        return Circulation.of(self.chains)

    def holds_total(self, occupancy: Floats) -> bool:
        """Whether a constraint fixes Σq at this point, so that every step has a price."""
        limit = self.mdp.max_length
        return self.mdp.average or (limit is not None and occupancy.sum() > (1 - _AT_BOUND) * limit)

    def caveat(self, point: Point, regularizer: Regularizer, cost: Floats | None) -> str | None:
        """That the default bound on the length binds."""
        if self.mdp.average or self.mdp._max_length or not self.holds_total(point.occupancy):
            return None
        bound = f"the default max_length of {self.mdp.max_length:g} steps on average"
        if cost is not None and has_no_minimum(self.chains, cost, regularizer):
            return (
                f"this step has no finite answer without {bound}: with {regularizer!r}, circling "
                "for ever gains more than it loses. Raise eta or the losses along the cycles, or "
                "give a discount or your own max_length="
            )
        return (
            f"this step is held to {bound}, and its episodes would be longer without that; "
            "give max_length= to choose the bound"
        )

    def shifted_cost(self, losses: Floats, eta: float) -> tuple[Floats, Floats, float]:
        """ηL, less a constant if all policies pay it equally often; its total; and the scale."""
        net, length = self.network, self.mdp.max_length or self.mdp._ample_length
        cost, shift, scale = passes.shifted_cost(net.layers, net.first_pair, net.pairs, losses, eta)
        if self.has_goal and not math.isnan(scale):
            cost, shift = eta * losses.take(net.pairs), np.zeros(1)
            scale = float(np.abs(cost).max())
        return cost, shift * length, (1 + scale) * length

    def follow(self, answer: Answer) -> Point:
        from occufrl.passes.cycles import normalise

        net = self.network
        weights = vector("log_policy", answer.log_policy, net.n_pairs)
        policy, log_policy, log_sums = normalise(net.first_pair, weights)
        # Weights that are no policy already are likely to be q.
        guess = log_sums if abs(log_sums[0]) + abs(log_sums[-1]) > 1e-12 else None
        log_mass = self.chains.log_masses(log_policy, guess) if policy.sum() < math.inf else None
        if log_mass is None or log_mass.max() > 700:
            raise SolverError("its policy has no finite occupancy")
        occupancy = np.exp(log_mass.take(net.owner) + log_policy)
        return Point(policy, log_policy, log_mass, occupancy, answer.multipliers)

    def has_residual(self, regularizer: Regularizer) -> bool:
        return regularizer.steep

    def measure(self, cost: Floats, regularizer: Regularizer, answer: Answer) -> Certificate:
        """max |cost + λ + φ′(q) + Pv − v| / (qφ″(q)), at the policy's own q.

        That makes q exact for costs that are this many times qφ″ away, whatever v and the price λ
        of a step are. v is the answer's, or else is corrected by the policy's own values. Those
        alone would not do: they are lost to rounding where a group of states is seldom left.
        """
        point, limit = self.follow(answer), self.mdp.max_length
        overrun = -1.0 if limit is None else float(point.occupancy.sum()) / limit - 1
        if not regularizer.steep:
            return Certificate(point, math.inf, None, max(overrun, 0.0), math.inf)
        with np.errstate(all="ignore"):
            dual = _Dual(self, point, cost, regularizer, overrun)
            claimed = np.asarray(answer.multipliers, dtype=np.float64)
            found = dual.moved(claimed if claimed.shape == dual.values.shape else dual.values)
            if found.residual is None or found.residual <= self.default_residual / 2:
                return found
            if not found.residual < 1:
                dual = _Dual(self, point, cost, regularizer, overrun)
            corrected = dual.corrected()
        return corrected if corrected and _rank(corrected) < _rank(found) else found

    def certify(self, cost: Floats, regularizer: Regularizer, answer: Answer) -> Certificate:
        found = self.measure(cost, regularizer, answer)
        if found.violation > _AT_BOUND:
            return found._replace(gap=math.inf)
        if found.residual is not None and found.residual < _CLOSE:
            return found
        return self.bound_gap(found, cost, regularizer, answer, self.log_coordinates(found.point))

    def dual_slopes(self, cost: Floats, answer: Answer) -> Floats | None:
        net = self.network
        if answer.slopes is not None:
            return vector("slopes", answer.slopes, net.n_pairs)
        values = vector("multipliers", answer.multipliers, net.n_states)
        return self.chains.value_drops(values) - cost


class Bounded(Cyclic):
    """Shortest paths with a bound on the length, where a policy may circle in rare states."""

    residual_is_optional = True


class _Dual:
    """v and the price λ of a step, with the advantages that they leave at a point."""

    def __init__(
        self, geometry: Cyclic, point: Point, cost: Floats, psi: Regularizer, overrun: float
    ) -> None:
        self._geometry, self._point, self._overrun = geometry, point, overrun
        self._log_q = geometry.log_coordinates(point)
        slope, self._curvature = psi.slope(self._log_q), psi.curvature(self._log_q)
        self._advantages, self._sizes = cost + slope, np.abs(cost) + np.abs(slope)
        self._curvature = vector("φ″", self._curvature, len(cost))
        self._priced = geometry.mdp.average or overrun > -_AT_BOUND
        self.values, self._price = np.zeros(len(point.log_mass)), 0.0

    def moved(self, change: Floats) -> Certificate:
        """The certificate once v has moved, and λ has followed."""
        from occufrl.polytopes.kernels.advantages import relative_errors, subtract_drops

        geometry, point, overrun = self._geometry, self._point, self._overrun
        chains, q, change = geometry.chains, point.occupancy, change.copy()
        subtract_drops(chains.arrays, chains.exits, change, self._advantages, self._sizes)
        levels = self.values = self.values + change
        if self._priced:
            self._raise_price(-float(q @ self._advantages / q.sum()))
        if geometry.mdp.average:
            levels = self.values = levels - levels[point.log_mass.argmax()]
        terms = self._advantages, self._sizes, levels.take(chains.network.owner), self._curvature
        worst, unexplained, gap = relative_errors(*terms, self._log_q, q)
        off_bound = 0.0
        if self._priced and not geometry.mdp.average:
            off_bound = max(overrun, min(self._price, -overrun))
            gap += self._price * max(-overrun, 0.0) * geometry.horizon
        errors = max(worst, off_bound), max(overrun, 0.0), max(unexplained, off_bound)
        return Certificate(point._replace(multipliers=self.values), gap, *errors)

    def corrected(self) -> Certificate | None:
        """`moved` by the policy's values under the advantages, if those can be found."""
        chains, curvature = self._geometry.chains, self._curvature
        bounded = self._priced and not self._geometry.mdp.average
        losses = np.array([self._advantages, np.ones(len(curvature))][: 1 + bounded])
        units = np.minimum.reduceat(curvature, chains.network.first_pair[:-1])
        if not np.isfinite(losses).all():
            return None
        if (values := chains.values(self._point.policy, losses, units)) is None:
            return None
        if not bounded:
            return self.moved(values[0])
        # Any price leaves the mean advantage at 0, so it is fitted to the pairs by least squares.
        left, steps = (losses - [chains.value_drops(row) for row in values]) / curvature
        rise = self._raise_price(-float(left @ steps / (steps @ steps)) if steps.any() else 0.0)
        return self.moved(values[0] + rise * values[1])

    def _raise_price(self, rise: float) -> float:
        rise = rise if self._geometry.mdp.average else max(rise, -self._price)
        self._price += rise
        self._advantages += rise
        self._sizes += abs(rise)
        return rise


def _rank(found: Certificate) -> tuple[bool, float | None]:
    return found.unexplained > Cyclic.default_residual, found.residual
