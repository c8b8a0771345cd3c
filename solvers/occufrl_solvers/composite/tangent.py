"""Newton's method on the tangent of what is not separable.

Write the step as min ⟨cost, z⟩ + G(q) + ψ₀(z), with ψ₀ separable. For a linear term θ in the place
of G the geometry's own method gives q(θ), and the step is the θ with θ = ∇G(q(θ)). Where Newton's
method is too far from that, all but ψ₀ and causal entropy is raised gradually to its size.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from occufrl.errors import SolverError
from occufrl.passes.forms import DEEP
from occufrl.regularizers.coupled import Coupled
from occufrl.solving import Answer, Floats, Point, Problem
from occufrl.solving.derivative import with_curvature
from occufrl.solving.factorising import Change
from occufrl.solving.response import Response, linearise

Method = Callable[[Problem], Iterator[Answer]]

# From a change of ln q this small, the linearised step is exact to rounding.
_CLOSE = 1e-7
_STAGE_CLOSE = 0.3
_MAX_STAGES, _MAX_STEPS, _MAX_ANSWERS = 60, 40, 3
_SHORTEST = 1 / 40


class Split(NamedTuple):
    """A problem, its separable part, and the regularizer whose terms on the masses are in G."""

    whole: Problem
    inner: Problem
    masses: Coupled | None

    @classmethod
    def of(cls, problem: Problem) -> "Split":
        psi, inner = problem.regularizer, problem._replace(objective=None)
        if not isinstance(psi, Coupled):
            return cls(problem, inner, None)
        assert psi.inner is not None
        return cls(problem, inner._replace(regularizer=psi.inner), psi)


class _Iterate(NamedTuple):
    tangent: Floats  # θ, on the pairs
    answer: Answer
    point: Point
    miss: Floats  # ∇G(q) − θ


class _Search:
    """The equation for θ, with the cost, ηf and the terms on states taken `share` times."""

    def __init__(self, split: Split, method: Method) -> None:
        self.problem, self._inner, self._masses = split
        self._method, self._geometry = method, self.problem.geometry
        self._unit = 1.0 if self._masses is None else self._masses.unit
        self.share, self.steps = 1.0, 0

    def gradient(self, point: Point) -> Floats:
        net, objective = self.problem.network, self.problem.objective
        gradient = np.zeros(net.n_pairs)
        if objective is not None:
            gradient += self.share * objective(point.occupancy)[1]
        if self._masses is not None:
            gradient += self._masses.with_states_times(self.share).mass_slope(point.log_mass)[
                net.owner
            ]
        return gradient

    def place(self, tangent: Floats, near: Point | None) -> _Iterate | None:
        """q(θ), or None if it cannot be found or the gradient there is not finite."""
        cost = (self.share * self.problem.cost + self.problem.spread(tangent)) / self._unit
        scale = max(1.0, float(np.abs(cost).max()))
        if not scale < math.inf:
            return None
        tol = None if self._geometry.residual_is_optional else 1e-12
        inner = self._inner._replace(cost=cost, scale=scale, tol=tol, warm_start=near)
        try:
            answer = next(self._method(inner))
        except SolverError:
            return None
        point = self._geometry.follow(answer)
        miss = self.gradient(point) - tangent
        return _Iterate(tangent, answer, point, miss) if np.isfinite(miss).all() else None

    def direction(self, here: _Iterate, accuracy: float) -> tuple[Floats, Change, Floats]:
        """dθ, the change of the step that it brings, and the weights of the miss."""
        net, point = self.problem.network, here.point
        masses = self._masses and self._masses.with_states_times(self.share)
        terms = linearise(self._geometry, masses or self.problem.regularizer, point)
        response, objective = Response(self._geometry, terms), self.problem.objective
        scaled = None if objective is None else objective.times(self.share)
        move = with_curvature(response, scaled, point.occupancy, here.miss, accuracy)[0]
        change = response(move, accuracy / 1e3)
        if masses is not None:
            move = move + (masses.mass_curvature(point.log_mass) * change.log_mass)[net.owner]
        self.steps += 1
        return move, change, terms.softness

    def approach(self, here: _Iterate, close: float) -> Iterator[tuple[_Iterate, Change]]:
        """Damped Newton steps. It yields the iterates whose next change of ln q is `close`."""
        net, last, length = self.problem.network, 1.0, 1.0
        for _ in range(_MAX_STEPS):
            move, change, weights = self.direction(here, min(1e-3, max(last * 1e-2, 1e-7)))
            depth = np.maximum(1.0, here.point.log_coordinates(net) / -DEEP)
            size = float(np.abs(change.log_occupancy(net) / depth).max())
            # Once a small change shrinks no more, rounding has taken over.
            if reached := size <= close or last / 2 < size < 1e-5:
                yield here, change
            last, length = size, min(1.0, 4 * length)
            norm = np.linalg.norm(here.miss * weights / depth)
            while True:
                trial = self.place(here.tangent + length * move, here.point)
                if trial is not None and np.linalg.norm(trial.miss * weights / depth) < norm:
                    break
                length /= 3
                if length < _SHORTEST or size < 1e-5:
                    if size < 1e-5 and not reached:
                        yield here, change
                    return
            here = trial

    def answers(self, start: _Iterate) -> Iterator[Answer]:
        """The last change is applied to the answer itself, since G magnifies an inner error."""
        for _, (here, change) in zip(
            range(_MAX_ANSWERS), self.approach(start, _CLOSE), strict=False
        ):
            point = here.point
            yield here.answer._replace(
                log_policy=point.log_policy + change.log_policy,
                multipliers=self._unit * here.answer.multipliers + change.multipliers,
                log_transitions=point.log_transitions + change.log_transitions,
                iterations=self.steps,
            )
            if not self._geometry.differentiable:  # the change may have crossed a kink
                values = self._unit * here.answer.multipliers
                yield here.answer._replace(multipliers=values, iterations=self.steps)

    def raised_gradually(self) -> _Iterate | None:
        """An iterate near the solution, by way of the steps for growing shares."""
        self.share = 0.0
        here = self.place(np.zeros(self.problem.network.n_pairs), None)
        reached, growth = 0.0, 8.0
        if here is None:
            return None
        self.share, log_q = 1.0, here.point.log_coordinates(self.problem.network)
        spread = np.ptp(self._cost_by_pair() + self.gradient(here.point))
        weight = min(1.0, float(np.median(self.problem.regularizer.curvature(log_q))))
        first = min(1.0, growth * weight / (1 + float(spread)))
        for _ in range(_MAX_STAGES):
            self.share = min(1.0, reached * growth or first)
            # The same q: what the cost gains, θ gives up.
            tangent = here.tangent - (self.share - reached) * self._cost_by_pair()
            start = here._replace(tangent=tangent, miss=self.gradient(here.point) - tangent)
            steps = self.steps
            found = next(self.approach(start, _STAGE_CLOSE), None)
            if found is None:
                growth, first = math.sqrt(growth), first / 10
                if growth < 1.02:
                    return None
                continue
            here, reached = found[0], self.share
            if reached == 1:
                return here
            if self.steps - steps <= 4:
                growth = min(growth**1.5, 100.0)
        return None

    def _cost_by_pair(self) -> Floats:
        pair = self._geometry.spread(np.arange(self.problem.network.n_pairs))
        return np.bincount(pair, self.problem.cost) / np.bincount(pair)


def solve_by_tangents(split: Split, method: Method) -> Iterator[Answer]:
    """Answers to a problem without budgets. `method` solves `split.inner`."""
    search, earlier = _Search(split, method), split.whole.warm_start

    def from_nearby() -> _Iterate | None:
        if earlier is not None:
            return search.place(search.gradient(earlier), earlier)
        if split.whole.objective is None:
            return search.place(np.zeros(split.whole.network.n_pairs), None)
        return None

    for begin in (from_nearby, search.raised_gradually):
        with np.errstate(all="ignore"):
            start = begin()
        answers = iter(()) if start is None else search.answers(start)
        while True:
            with np.errstate(all="ignore"):
                answer = next(answers, None)
            if answer is None:
                break
            yield answer
    raise SolverError("Newton's method on the terms that are not separable converged no further")
