"""Where the methods start."""

import math

import numpy as np

from occufrl.errors import SolverError
from occufrl.polytopes.geometry.cyclic import Cyclic
from occufrl.solving import Floats, Point
from occufrl_solvers.group_balancing import Iterate


def warm(geometry: Cyclic, earlier: Point | None) -> Iterate | None:
    """An earlier step, unless it has zeros."""
    net = geometry.folded
    if earlier is None or not (log_q := earlier.log_coordinates(net)).min() > -math.inf:
        return None
    known = len(earlier.multipliers) == net.n_states
    return Iterate(log_q, earlier.multipliers if known else np.zeros(net.n_states))


def flat(geometry: Cyclic) -> Iterate:
    """The same q at every pair, which is no occupancy."""
    net = geometry.folded
    level = math.log(geometry.horizon / net.n_pairs)
    level = min(level - 0.1, -1.0) if geometry.has_goal else level
    return Iterate(np.zeros(net.n_pairs) + level, np.zeros(net.n_states))


def uniform(geometry: Cyclic) -> Floats:
    """ln q of the uniform policy, whose episodes may be far too long."""
    net = geometry.folded
    return _log_occupancy(geometry, -np.log(np.diff(net.first_pair)).take(net.owner))


def mixture(geometry: Cyclic, *parts: Floats) -> Iterate:
    """A mean of occupancies, given as ln q, with enough of the quickest to keep episodes short."""
    mdp, log_weights = geometry.mdp, np.full(len(parts), -math.log(len(parts)))
    if geometry.has_goal and mdp.discount == 1:
        slack = (mdp.max_length or mdp._ample_length) - mdp._least_length
        log_weights += np.minimum(0.0, math.log(slack) - np.logaddexp.reduce(parts, axis=1)) - 0.1
        with np.errstate(divide="ignore"):
            parts += (_log_occupancy(geometry, np.log(mdp._quickest[1])),)
        log_weights = np.append(log_weights, math.log1p(-np.exp(log_weights).sum()))
    log_q = np.logaddexp.reduce(log_weights[:, None] + parts)
    return Iterate(log_q, np.zeros(geometry.folded.n_states))


def _log_occupancy(geometry: Cyclic, log_policy: Floats) -> Floats:
    if (log_mass := geometry.chains.log_masses(log_policy)) is None:
        raise SolverError("it found no policy to start from")
    return log_mass.take(geometry.folded.owner) + log_policy
