"""Path following on the balances of groups of states, for any regularizer that is Legendre.

Any occupancy is the step for some cost, so the cost moves from that one to the true one. Each
Newton step corrects what the last left and takes as much of the remaining change as keeps every
equation within about 1. Far from balance, Newton's matrix can be singular; near it, it cannot.

The unknowns are ln q, v and the price λ of a step, which holds Σq at 1 with average reward and
within its bound otherwise. The regularizer enters only through φ′ and qφ″.
"""

import math
from itertools import chain
from typing import NamedTuple

import numpy as np

from occufrl.errors import SolverError
from occufrl.models.balances import Balances
from occufrl.numerics.line_search import decreases_enough, step_lengths
from occufrl.passes.forms import DEEP
from occufrl.polytopes.geometry.cyclic import Cyclic
from occufrl.regularizers import Regularizer
from occufrl.solving import Answer, Floats

_MAX_STEPS = 500
# After a full step that changes no ln q by more than this, the error is about its square.
_LAST_MOVE = 1e-6
_RADIUS, _LEAST_RADIUS = 1.0, 1e-3  # how far any equation may be off along the path


class Iterate(NamedTuple):
    """ln q, v and λ, or a change of them."""

    log_q: Floats
    values: Floats
    price: float = 0.0


class _Place:
    """An iterate and its errors, at a point of the path. `cost` has λ + Pv − v added."""

    def __init__(self, path: "Path", here: Iterate, cost: Floats, progress: float) -> None:
        self.here, self.cost, self.progress, log_q = here, cost, progress, here.log_q
        self.pending = math.exp(-progress) * path.change  # what the cost has yet to take in
        self.balances = Balances(path.graph, log_q)
        self.imbalances, depths, self.shares = self.balances.measure(log_q)
        self.curvature = path.psi.curvature(log_q)
        self.advantages = cost + path.psi.slope(log_q)
        self.depths = np.maximum(1.0, log_q * (-1 / DEEP))
        self.log_total = log_q.max() + np.log(np.exp(log_q - log_q.max()).sum())
        self.overrun = self.log_total - path.log_limit
        off_limit = self.overrun if path.average or here.price > 0 else max(self.overrun, 0.0)
        parts = self.advantages / (self.curvature * self.depths), self.imbalances / depths
        errors = np.concatenate([*parts, [off_limit]])
        self.norm, self.worst = math.sqrt(errors @ errors), float(np.abs(errors).max())


class _Directions:
    """Newton's equations at a place, solved for its errors, its pending cost, and a rise of λ."""

    def __init__(self, path: "Path", place: _Place) -> None:
        self._path, self._place, balances = path, place, place.balances
        inverse_curvature = 1 / place.curvature
        weighted = balances.jacobian(place.shares, inverse_curvature)
        solve, priced = balances.solver(weighted), path.log_limit < math.inf
        costs = np.array(
            [place.advantages, place.pending, np.full(len(inverse_curvature), float(priced))]
        )
        rights = (weighted @ costs.T).T
        rights[0] -= place.imbalances
        self._levels = np.array([solve(right) if right.any() else right for right in rights])
        self._drops = (balances.drops @ self._levels.T).T
        self.moves = inverse_curvature * (self._drops - costs)
        self._growths = self.moves @ np.exp(place.here.log_q - place.log_total)
        self._exponent = np.log(place.curvature / path.psi.curvature(place.here.log_q - 0.1)) * 10
        if not np.isfinite(self._growths).all():
            raise SolverError("its linearised equations are singular to rounding")

    def step(self, length: float, pace: float) -> tuple[_Place, float]:
        """Take this length of the correction, and the share 1 − e^−pace of what is pending.

        Returns the place reached, and the largest change of ln q.
        """
        path, place, (log_q, values, price) = self._path, self._place, self._place.here
        share, progress = -math.expm1(-pace), place.progress + pace
        overrun = place.overrun + length * self._growths[0] + share * self._growths[1]
        if path.average or price > 0 or place.overrun > 0:
            overrun -= (1 - length) * place.overrun
        rise = 0.0
        if path.average or price > 0 or overrun > 0:
            rise = overrun / abs(self._growths[2])
            rise = rise if path.average else max(rise, -length * price)
        weights = np.array([length, share, rise])
        move = weights @ self.moves
        # Where qφ″ grows along a move, a shorter one changes φ′ as much as was planned.
        bend = move * self._exponent
        move = np.where(bend > 1e-3, np.log1p(bend) / self._exponent, move)
        values = values + place.balances.values(weights @ self._levels)
        here = Iterate(log_q + move, values, price + rise)
        farthest = float(np.abs(move / place.depths).max())
        # Near the end only the changes of v enter, so that its size adds no rounding.
        if farthest < 1e-3 and not pace:
            cost = place.cost + rise - weights @ self._drops
        else:
            cost = path.reduced(here, progress)
        return _Place(path, here, cost, progress), farthest


class Path:
    """The way to one step. `steps` counts Newton's steps along it."""

    def __init__(self, geometry: Cyclic, cost: Floats, psi: Regularizer) -> None:
        self._geometry, self._cost, self.psi, self.steps = geometry, cost, psi, 0
        self.graph, self.average = geometry.circulation, geometry.mdp.average
        self.log_limit = 0.0 if self.average else math.log(geometry.mdp.max_length or math.inf)
        self._first, self.change = cost, cost  # the path's first cost, and its whole change
        self._pace: float | None = None

    def reduced(self, here: Iterate, progress: float) -> Floats:
        """cost + λ + Pv − v, when the share e^−progress of the change is left.

        It is taken from the nearer end of the path, since either end may be huge.
        """
        if progress < 1:
            cost = self._first - math.expm1(-progress) * self.change
        else:
            cost = self._cost - math.exp(-progress) * self.change
        return cost + here.price - self._geometry.chains.value_drops(here.values)

    def follow(self, start: Iterate) -> Iterate | None:
        """The step, to rounding, from a start whose q is an occupancy, or None."""
        try:
            with np.errstate(all="ignore"):
                return self._follow(start)
        except SolverError:
            return None

    def _follow(self, start: Iterate) -> Iterate | None:
        place, radius = self._begin_at(start), _RADIUS
        # Each state's action can switch several times along the path.
        for _ in range(_MAX_STEPS + 10 * len(start.values)):
            directions, self.steps = _Directions(self, place), self.steps + 1
            found = self._advance(place, directions, radius) or _correct(place, directions)
            if found is None:
                # The policy's own occupancy is balanced again, and the path from it is narrower.
                own = self._geometry.follow(Answer(*place.here[:2]))
                here = place.here._replace(log_q=self._geometry.log_coordinates(own))
                place, radius = self._begin_at(here), radius / 2
                if radius < _LEAST_RADIUS:
                    return None
                continue
            (place, farthest), radius = found, min(1.05 * radius, _RADIUS)
            if max(farthest, place.worst) < _LAST_MOVE and not place.pending.any():
                return place.here
        return None

    def _advance(
        self, place: _Place, directions: _Directions, radius: float
    ) -> tuple[_Place, float] | None:
        """The step with the largest share of the pending cost that stays within the radius.

        The search begins near the last pace, or with the whole if the path has turned straight.
        """
        if not place.pending.any():
            return None
        reach = max(float(np.abs(directions.moves[1] / place.depths).max()), 1e-9)
        first = min(1.0, 8 / reach) if self._pace is None else min(3 * self._pace, 2.0)
        # While the errors are large, it is better to correct them than to creep on.
        shortest = (0.05 if place.worst > radius / 20 else 1e-6) / reach
        straight = self._pace is None or self._pace >= 0.5 or place.worst < radius / 100
        whole = [math.inf] if straight or reach < 1 else []
        for pace in chain(whole, step_lengths(first, shortest=shortest)):
            if (found := directions.step(1.0, pace))[0].worst <= radius:
                self._pace = pace
                return found
        return None

    def _begin_at(self, here: Iterate) -> _Place:
        """Begin the path at the cost for which this occupancy is the step."""
        slope = self.psi.slope(here.log_q)
        self._first = self._geometry.chains.value_drops(here.values) - here.price - slope
        self.change, self._pace = self._cost - self._first, None
        return _Place(self, here, -slope, 0.0)


def _correct(place: _Place, directions: _Directions) -> tuple[_Place, float] | None:
    """A damped Newton step, which takes in none of the pending cost."""
    for length in step_lengths(shortest=0.1):
        trial, farthest = directions.step(length, 0.0)
        if farthest < _LAST_MOVE or decreases_enough(trial.norm, place.norm, length):
            return trial, farthest
    return None
