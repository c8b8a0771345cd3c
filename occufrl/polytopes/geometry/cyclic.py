"""Pairs over the polytope of a stationary model, where q counts visits."""

import math
from functools import cached_property
from typing import cast

import numpy as np

from occufrl import passes
from occufrl._inputs import Floats
from occufrl.errors import SolverError
from occufrl.models.average import lingering_states
from occufrl.models.balances import Circulation
from occufrl.models.chains import Chains
from occufrl.models.soft_planning import soft_plan
from occufrl.models.stationary import StationaryMDP
from occufrl.polytopes import kernels
from occufrl.polytopes.geometry.base import Domain, Geometry
from occufrl.polytopes.geometry.points import NOTHING, Answer, Certificate, Point, vector
from occufrl.regularizers import Regularizer
from occufrl.regularizers.coupled import Coupled

# A length within this share of its bound may have a price, and one further above is no answer.
_AT_BOUND = 1e-6
# Stands for the length of the slowest policy, where none can circle for ever.
_LONGEST = 1e100
# Below this residual, the gap that comes with it is as good as any other bound.
_CLOSE = 1e-5
# Nor is another bound sought on a Euclidean step's gap below this.
_SMALL_GAP = 1e-7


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

    @cached_property
    def circulation(self) -> Circulation:
        return Circulation.of(self.chains)

    def holds_total(self, occupancy: Floats) -> bool:
        """Whether a constraint fixes Σq at this point, so that every step has a price."""
        limit = self.mdp.max_length
        return self.mdp.average or (limit is not None and occupancy.sum() > (1 - _AT_BOUND) * limit)

    def caveat(self, point: Point, regularizer: Regularizer, cost: Floats | None) -> str | None:
        """That the default bound on the length binds, or that a walk need not settle."""
        if self.mdp.average:
            return self._about_lingering
        if self.mdp._max_length or not self.holds_total(point.occupancy):
            return None
        bound = f"the default max_length of {self.mdp.max_length:g} steps on average"
        if cost is not None and _has_no_minimum(self.chains, cost, regularizer):
            return (
                f"this step has no finite answer without {bound}: with {regularizer!r}, circling "
                "for ever gains more than it loses. Raise eta or the losses along the cycles, or "
                "give a discount or your own max_length="
            )
        return (
            f"this step is held to {bound}, and its episodes would be longer without that; "
            "give max_length= to choose the bound"
        )

    @cached_property
    def _about_lingering(self) -> str | None:
        mdp, layout = self.mdp, self.mdp.layout
        usable, inside = mdp._usable, mdp.reachable.sum(axis=1) > 0
        for state in lingering_states(mdp.kernel, usable, layout.initial, inside)[:1]:
            return (
                f"this step puts all its mass on the closed class, although a policy could stay "
                f"outside it for ever from {layout.describe(int(state))}; to count such policies, "
                "let the walk restart, or give a discount"
            )
        return None

    def shifted_cost(self, losses: Floats, eta: float) -> tuple[Floats, Floats, float]:
        """ηL, less a constant if all policies pay it equally often; its total; and the scale."""
        net, length = self.folded, self.mdp.max_length or self.mdp._ample_length
        cost, shift, scale = passes.shifted_cost(net.layers, net.first_pair, net.pairs, losses, eta)
        if self.has_goal and not math.isnan(scale):
            cost, shift = eta * losses.take(net.pairs), np.zeros(1)
            scale = float(np.abs(cost).max())
        return cost, shift * length, (1 + scale) * length

    def follow(self, answer: Answer) -> Point:
        net = self.folded
        found = self.chains.follow(vector("log_policy", answer.log_policy, net.n_pairs))
        if found is None:
            raise SolverError("its policy has no finite occupancy")
        return Point(*found, answer.multipliers)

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
            found = dual.at(np.array(answer.multipliers, dtype=np.float64))
            if found.residual is None or found.residual <= self.default_residual / 2:
                return found
            start = found if found.residual < 1 else dual.at(NOTHING)
            corrected = dual.corrected(start.point.multipliers)
        return corrected if corrected and _rank(corrected) < _rank(found) else found

    def certify(self, cost: Floats, regularizer: Regularizer, answer: Answer) -> Certificate:
        found = self.measure(cost, regularizer, answer)
        if found.violation > _AT_BOUND:
            return found._replace(gap=math.inf)
        if found.residual is not None and found.residual < _CLOSE:
            return found
        if (weights := regularizer._quadratic_weights) is not None:
            # Without the bound on the length, or the total, the minimum can only be lower.
            values = vector("multipliers", answer.multipliers, self.network.n_states)
            given = weights, found.point.occupancy, values
            if (gap := kernels.quadratic_gap(self.chains.arrays, cost, *given)) <= _SMALL_GAP:
                return found._replace(gap=gap)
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
    """The certificates of one point, for any v."""

    def __init__(
        self, geometry: Cyclic, point: Point, cost: Floats, psi: Regularizer, overrun: float
    ) -> None:
        self._geometry, self._point, self._overrun, size = geometry, point, overrun, len(cost)
        self._terms = *geometry.terms(cost, psi, point), point.occupancy
        self._zeros, self._advantages = np.zeros(len(point.log_mass)), np.empty(size)
        self._average, self._bounded, self._price = geometry.mdp.average, overrun > -_AT_BOUND, 0.0

    def at(
        self, values: Floats, correction: Floats | None = None, price: float | None = None
    ) -> Certificate:
        """Values of the wrong shape stand for 0. Without a `price`, the best that is allowed."""
        chains, point, overrun = self._geometry.chains, self._point, self._overrun
        values = values if values.shape == self._zeros.shape else self._zeros
        prices = (0.0, math.inf if self._bounded else 0.0) if price is None else (price, price)
        if self._average:
            values, prices = values - values[point.log_mass.argmax()], (-math.inf, math.inf)
        parts = values, self._zeros if correction is None else correction
        worst, unexplained, gap, self._price = kernels.measure_advantages(
            chains.arrays, chains.exits, self._terms, *parts, prices, self._advantages
        )
        if self._bounded:
            off_bound = max(overrun, min(self._price, -overrun))
            worst, unexplained = max(worst, off_bound), max(unexplained, off_bound)
            gap += self._price * max(-overrun, 0.0) * self._geometry.horizon
        point = Point(*point[:4], values if correction is None else values + correction)
        return Certificate(point, gap, worst, max(overrun, 0.0), unexplained)

    def corrected(self, values: Floats) -> Certificate | None:
        """The v last tried, plus the policy's values under its advantages if those can be found."""
        chains, (_, _, curvature, _, _) = self._geometry.chains, self._terms
        losses = np.array([self._advantages, np.ones(len(curvature))][: 1 + self._bounded])
        units = np.minimum.reduceat(curvature, chains.network.first_pair[:-1])
        if not (np.isfinite(losses).all() and units.min() > 0):
            return None
        if (own := chains.values(self._point.policy, losses, units)) is None:
            return None
        if not self._bounded:
            return self.at(values, own[0])
        # Any price leaves the mean advantage at 0, so it is fitted to the pairs by least squares.
        left, steps = (losses - [chains.value_drops(row) for row in own]) / curvature
        rise = max(-float(left @ steps / (steps @ steps)) if steps.any() else 0.0, -self._price)
        return self.at(values, own[0] + rise * own[1], self._price + rise)


def _rank(found: Certificate) -> tuple[bool, float | None]:
    return found.unexplained > Cyclic.default_residual, found.residual


def _has_no_minimum(chains: Chains, cost: Floats, psi: Regularizer) -> bool:
    """Whether adding ever more flow around some cycles keeps lowering ⟨cost, q⟩ + ψ(q).

    It is False for a regularizer whose growth is not known.
    """
    if psi._causal_alone:
        return not soft_plan(chains, cost, cast(Coupled, psi).causal, may_circle=True)
    if psi.powers is None or psi.powers.exponents.max() >= 0:
        return False
    # Here φ′ rises to 0 from below, so a cycle that costs nothing gains already.
    return bool(cost.min() <= 0) and chains.plan(cost - 1e-11 * (np.abs(cost).max() or 1)) is None
