"""The certificate for a regularizer that couples the actions of a state."""

import math

import numpy as np

from occufrl import passes
from occufrl._inputs import Floats
from occufrl.polytopes.geometry.base import Geometry
from occufrl.polytopes.geometry.points import NOTHING, Answer, Certificate, Point
from occufrl.regularizers.coupled import Coupled

# In the gap a lighter state counts as this light, which is 0 all the same and keeps its policy.
_LEAST_LOG_MASS = -800.0


def has_residual(geometry: Geometry, psi: Coupled) -> bool:
    """Whether `certify_coupled` gives a residual."""
    if psi._causal_alone and not geometry.differentiable:
        return True
    return psi.inner is not None and geometry.has_residual(psi.inner)


def certify_coupled(geometry: Geometry, cost: Floats, psi: Coupled, answer: Answer) -> Certificate:
    """The geometry's residual with the masses' terms linearised, and the gap of the whole ψ."""
    with np.errstate(all="ignore"):
        if psi._causal_alone and not geometry.differentiable:
            found = _soft_bellman_error(geometry, cost, psi, geometry.follow(answer))
        elif psi.inner is not None and geometry.has_residual(psi.inner):
            slope = psi.mass_slope(geometry.follow(answer).log_mass)
            linear = (cost + slope[psi.state]) / psi.unit
            claim = answer._replace(multipliers=np.divide(answer.multipliers, psi.unit))
            found = geometry.measure(linear, psi.inner, claim)._replace(gap=math.inf)
        else:
            found = geometry.measure(cost, psi, answer)
    point = found.point
    log_mass = np.where(point.log_mass > -np.inf, point.log_mass, _LEAST_LOG_MASS)
    log_z = geometry.log_coordinates(point._replace(log_mass=log_mass))
    return geometry.bound_gap(found, cost, psi, answer, log_z)


def _soft_bellman_error(
    geometry: Geometry, cost: Floats, psi: Coupled, point: Point
) -> Certificate:
    """Under the loss cost + w ln π, each action is as good as any and each row is the cheapest.

    No mass enters that, so it holds even at states to which the chosen kernel sends none.
    """
    net, temperature = geometry.network, psi.causal[psi.state]
    loss = cost + temperature * point.log_policy
    sets = geometry.polytope.row_sets
    values, action_values, _ = passes.plan(net, sets, loss, NOTHING, point.policy, 1.0)
    onward = np.exp(point.log_transitions) * values[net.out_state]
    chosen = loss + np.bincount(net.sources(), onward, net.n_pairs)
    errors = np.maximum(np.abs(action_values - values[net.owner]), chosen - action_values)
    residual = float(np.nan_to_num(errors / temperature, nan=np.inf, posinf=np.inf).max())
    return Certificate(point._replace(multipliers=values), math.inf, residual, 0.0, residual)
