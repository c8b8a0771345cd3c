"""Shannon's step as a fixed point: it is causal entropy's for the cost + 1 + u, where u = ln m.

Soft policy iteration switches the actions of all states at once, and a path passes those switches
one by one. So where actions slip and η is large, Newton's method on u needs far fewer steps.
"""

import math
from typing import NamedTuple

import numpy as np

from occufrl.errors import SolverError
from occufrl.models.soft_planning import soft_plan
from occufrl.numerics.line_search import decreases_enough, step_lengths
from occufrl.polytopes.geometry.cyclic import Cyclic
from occufrl.regularizers import SHANNON
from occufrl.solving import Floats, Point
from occufrl.solving.cyclic_response import CyclicResponse
from occufrl.solving.response import linearise
from occufrl_solvers.cyclic.group_balancing import Iterate

_MAX_STEPS = 40
_CLOSE = 0.5  # in ln m


class _Trial(NamedTuple):
    point: Point
    error: Floats  # ln m − u

    @property
    def norm(self) -> float:
        return float(np.linalg.norm(self.error))


def approach(geometry: Cyclic, cost: Floats) -> tuple[Iterate | None, int]:
    """An occupancy close to the step, if one is found, and the Newton steps taken."""
    net, limit = geometry.folded, geometry.mdp.max_length

    def attempt(guess: Floats, log_policy: Floats | None) -> _Trial | None:
        loss, ones = cost + 1 + guess.take(net.owner), np.ones(net.n_states)
        plan = soft_plan(geometry.chains, loss, ones, log_policy, may_circle=bool(limit))
        if plan is None or (flow := geometry.chains.follow(plan.log_policy)) is None:
            return None
        return _Trial(Point(*flow, plan.values), flow.log_mass - guess)

    if (here := attempt(np.zeros(net.n_states), None)) is None:
        return None, 0
    for steps in range(_MAX_STEPS):
        point, error = here
        if np.abs(error).max() < _CLOSE:
            near = Iterate(point.log_coordinates(net), point.multipliers)
            return near if point.occupancy.sum() <= (limit or math.inf) else None, steps
        try:
            response = CyclicResponse(geometry, linearise(geometry, SHANNON, point))
            move = error + response(error.take(net.owner)).log_mass
        except SolverError:
            break
        for length in step_lengths(shortest=0.01):
            trial = attempt(point.log_mass - error + length * move, point.log_policy)
            if trial and decreases_enough(trial.norm, here.norm, length):
                here = trial
                break
        else:
            break
    return None, steps
