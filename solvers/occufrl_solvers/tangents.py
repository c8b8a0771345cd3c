"""Newton's method on the tangent of what is not separable.

Write the step as min ⟨cost, z⟩ + G(q) + ψ₀(z), with ψ₀ separable. For a linear term θ in the place
of G the geometry's own method gives q(θ), and the step is the θ with θ = ∇G(q(θ)). Where Newton's
method is too far from that, continuation raises all but ψ₀ and causal entropy to its size.
"""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from occufrl.errors import SolverError
from occufrl.numerics.continuation import Continuation
from occufrl.numerics.line_search import step_lengths
from occufrl.passes.forms import DEEP
from occufrl.regularizers.coupled import Coupled
from occufrl.solving import Answer, Floats, Point, Problem
from occufrl.solving.derivative import with_curvature
from occufrl.solving.factorising import Change
from occufrl.solving.response import Response, linearise
from occufrl_solvers.methods import Method, in_turn

# From a change of ln q this small, the linearised step is exact to rounding.
_CLOSE = 1e-7
_STAGE_CLOSE, _GROWTH = 0.3, 8.0
_MAX_STEPS, _MAX_ANSWERS = 40, 3
# Once a change this small shrinks no more, rounding has taken over.
_ROUNDING = 1e-5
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
    residual: Floats  # ∇G(q) − θ


class _Search:
    """The equation for θ, with the cost, ηf and the terms on states taken `share` times."""

    def __init__(self, split: Split, method: Method) -> None:
        self.problem, self._inner, self._masses = split
        self._method, self._geometry = method, self.problem.geometry
        self._unit = 1.0 if self._masses is None else self._masses.unit
        self.share, self.steps = 1.0, 0

    @np.errstate(all="ignore")
    def gradient(self, point: Point) -> Floats:
        net, objective = self.problem.network, self.problem.objective
        gradient = np.zeros(net.n_pairs)
        if objective is not None:
            gradient += self.share * objective(point.occupancy)[1]
        if self._masses is not None:
            masses = self._masses.with_states_times(self.share)
            gradient += masses.mass_slope(point.log_mass)[net.owner]
        return gradient

    @np.errstate(all="ignore")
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
        residual = self.gradient(point) - tangent
        return _Iterate(tangent, answer, point, residual) if np.isfinite(residual).all() else None

    @np.errstate(all="ignore")
    def direction(self, here: _Iterate, accuracy: float) -> tuple[Floats, Change, Floats]:
        """dθ, the change of the step that it brings, and the weights of the residual."""
        net, point = self.problem.network, here.point
        masses = self._masses and self._masses.with_states_times(self.share)
        terms = linearise(self._geometry, masses or self.problem.regularizer, point)
        response, objective = Response(self._geometry, terms), self.problem.objective
        scaled = None if objective is None else objective.times(self.share)
        move = with_curvature(response, scaled, point.occupancy, here.residual, accuracy).cost
        change = response(move, accuracy / 1e3)
        if masses is not None:
            move = move + (masses.mass_curvature(point.log_mass) * change.log_mass)[net.owner]
        self.steps += 1
        return move, change, terms.inverse_curvature

    def approach(self, here: _Iterate, close: float) -> Iterator[tuple[_Iterate, Change]]:
        """Damped Newton steps. It yields the iterates whose next change of ln q is `close`."""
        net, last, length = self.problem.network, 1.0, 1.0
        for _ in range(_MAX_STEPS):
            move, change, weights = self.direction(here, min(1e-3, max(last * 1e-2, 1e-7)))
            depth = np.maximum(1.0, here.point.log_coordinates(net) / -DEEP)
            size = float(np.abs(change.log_occupancy(net) / depth).max())
            if reached := size <= close or last / 2 < size < _ROUNDING:
                yield here, change
            last, norm = size, _norm(here.residual, weights / depth)
            shortest, first = _SHORTEST if size >= _ROUNDING else 1.0, min(1.0, 4 * length)
            for length in step_lengths(first, shrink=1 / 3, shortest=shortest):
                trial = self.place(here.tangent + length * move, here.point)
                if trial is not None and _norm(trial.residual, weights / depth) < norm:
                    here = trial
                    break
            else:
                if size < _ROUNDING and not reached:
                    yield here, change
                return

    def answers(self, start: _Iterate | None) -> Iterator[Answer]:
        """The last change is applied to the answer itself, since G magnifies an inner error."""
        for here, change in islice(self.approach(start, _CLOSE) if start else (), _MAX_ANSWERS):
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

    def directly(self) -> Iterator[Answer]:
        """From the warm start's own tangent, or from none if there is no objective."""
        problem = self.problem
        if (earlier := problem.warm_start) is not None:
            yield from self.answers(self.place(self.gradient(earlier), earlier))
        elif problem.objective is None:
            yield from self.answers(self.place(np.zeros(problem.network.n_pairs), None))

    def by_continuation(self) -> Iterator[Answer]:
        """By way of the steps for growing shares."""
        self.share, problem, net = 0.0, self.problem, self.problem.network
        if (here := self.place(np.zeros(net.n_pairs), None)) is None:
            return
        self.share, pair = 1.0, self._geometry.spread(np.arange(net.n_pairs))
        cost = np.bincount(pair, problem.cost) / np.bincount(pair)
        spread = float(np.ptp(cost + self.gradient(here.point)))
        weight = np.median(problem.regularizer.curvature(here.point.log_coordinates(net)))
        first = _GROWTH * min(1.0, float(weight)) / (1 + spread)
        stages = Continuation(first, growth=_GROWTH, least_growth=1.02)
        for self.share in stages:
            # The same q: what the cost gains, θ gives up.
            tangent, steps = here.tangent - (self.share - stages.reached) * cost, self.steps
            start = here._replace(tangent=tangent, residual=self.gradient(here.point) - tangent)
            if (found := next(self.approach(start, _STAGE_CLOSE), None)) is None:
                stages.retreat()
            else:
                here = found[0]
                stages.hasten(2.5 if self.steps - steps <= 4 else 1)
        yield from self.answers(here if stages.finished else None)


@np.errstate(all="ignore")
def _norm(residual: Floats, weights: Floats) -> float:
    return float(np.linalg.norm(residual * weights))


def solve_by_tangents(split: Split, method: Method) -> Iterator[Answer]:
    """Answers to a problem without budgets. `method` solves `split.inner`."""
    methods = {"tangents": _Search.directly, "tangents with continuation": _Search.by_continuation}
    return in_turn(methods, _Search(split, method))
