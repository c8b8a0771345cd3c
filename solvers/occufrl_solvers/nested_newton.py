"""Shannon's step as a fixed point: it is causal entropy's for the cost + 1 + u, where u = ln m.

Soft policy iteration switches the actions of all states at once, and a path passes those switches
one by one. So where actions slip and η is large, Newton's method on u needs far fewer steps.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from occufrl.models.soft_planning import soft_plan
from occufrl.numerics.line_search import damped_newton
from occufrl.polytopes.geometry.cyclic import Cyclic
from occufrl.regularizers import SHANNON
from occufrl.solving import Floats, Point
from occufrl.solving.cyclic_response import CyclicResponse
from occufrl.solving.response import linearise
from occufrl_solvers.group_balancing import Iterate

_MAX_STEPS = 40
_CLOSE = 0.5  # in ln m


class _Trial(NamedTuple):
    point: Point
    residual: Floats  # ln m − u


def approach(geometry: Cyclic, cost: Floats) -> tuple[Iterate | None, int]:
    """An occupancy close to the step, if one is found, and the Newton steps taken."""
    net, limit = geometry.folded, geometry.mdp.max_length

    def attempt(guess: Floats, log_policy: Floats | None) -> _Trial | None:
        loss, ones = cost + 1 + guess.take(net.owner), np.ones(net.n_states)
        plan = soft_plan(geometry.chains, loss, ones, log_policy, may_circle=bool(limit))
        if plan is None or (flow := geometry.chains.follow(plan.log_policy)) is None:
            return None
        return _Trial(Point(*flow, plan.values), flow.log_mass - guess)

    def line(here: _Trial) -> Callable[[float], _Trial | None]:
        point, residual = here
        response = CyclicResponse(geometry, linearise(geometry, SHANNON, point))
        guess = point.log_mass - residual
        move = residual + response(residual.take(net.owner)).log_mass
        return lambda length: attempt(guess + length * move, point.log_policy)

    if (start := attempt(np.zeros(net.n_states), None)) is None:
        return None, 0
    (point, _), steps, close = damped_newton(start, line, _CLOSE, shortest=0.01, limit=_MAX_STEPS)
    if not close or point.occupancy.sum() > (limit or math.inf):
        return None, steps
    return Iterate(point.log_coordinates(net), point.multipliers), steps
