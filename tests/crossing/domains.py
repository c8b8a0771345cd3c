"""One small example of each geometry, and a cvxpy model of it that shares no library code."""

from functools import cache
from typing import NamedTuple

import cvxpy as cp
import numpy as np

import occufrl as oc

# Only the pair (0, 2) leads to state 3, so forbidding it leaves a state without mass.
_WEIGHTS = np.random.default_rng(0).uniform(0.3, 1, (4, 3, 4)) * [1, 1, 1, 0]
_WEIGHTS[0, 2, 3] = 2
KERNEL = _WEIGHTS / _WEIGHTS.sum(axis=2, keepdims=True)
START = np.array([0.5, 0.3, 0.2, 0])
FORBIDDEN = np.zeros((4, 3), dtype=bool)
FORBIDDEN[0, 2] = FORBIDDEN[1, 0] = True
WIDTH = 0.1


class Domain(NamedTuple):
    """`sets` is None for a known kernel, or else "box" or "ball"."""

    mdp: object
    sets: str | None = None
    on: str = "pairs"

    @property
    def kernel(self):
        return self.mdp.kernel.toarray().reshape(*self.mdp.layout.shape, -1)

    @property
    def forbidden(self):
        return np.resize(FORBIDDEN, self.mdp.layout.shape) & self.mdp.reachable


def _with_goal(leaving, **options):
    kernel = np.zeros((5, 3, 5))
    kernel[:4, :, :4], kernel[:4, :, 4] = KERNEL * (1 - leaving)[:, None], leaving
    kernel[4, :, 4] = 1
    return oc.StationaryMDP(kernel, np.append(START, 0), goal=[4], **options)


LAYERED = oc.LayeredMDP.from_stationary(KERNEL, horizon=3, initial=START)
DISCOUNTED = oc.StationaryMDP(KERNEL, START, discount=0.7)
DOMAINS = {
    "known": Domain(LAYERED),
    **{
        f"{kind}{sets} {on}": Domain(mdp, sets, on)
        for kind, mdp in (("", LAYERED), ("discounted ", DISCOUNTED))
        for sets in ("box", "ball")
        for on in ("pairs", "triples")
    },
    "average": Domain(oc.StationaryMDP(KERNEL, START, average=True)),
    "discounted": Domain(DISCOUNTED),
    "goal": Domain(_with_goal(np.array([0.2, 0.3, 0.4]))),
    "bounded": Domain(_with_goal(np.array([0.0, 0.5, 0.0]), max_length=4)),
}


@cache
def polytope_of(name):
    mdp, sets, _ = DOMAINS[name]
    if sets is None:
        return oc.OccupancyPolytope(mdp)
    rows = KERNEL if mdp.layout.has_cycles else np.array([KERNEL] * (mdp.horizon - 1))
    if sets == "box":
        return oc.BoxPolytope((rows - WIDTH).clip(0), (rows + WIDTH) * (rows > 0), mdp.layout)
    return oc.L1Polytope(rows, 2 * WIDTH, mdp.layout, rows)


class Program(NamedTuple):
    """`z` holds what the regularizer sees. Its entries belong to the pairs `pairs`."""

    q: object
    z: object
    pairs: np.ndarray
    entries: np.ndarray  # the flat places of z in a table of pairs, or of triples
    constraints: list


def program(domain, forbidden):
    """The polytope without the forbidden pairs, in variables q(x,a) and y(x,a,x′)."""
    mdp, kernel = domain.mdp, domain.kernel
    (n_states, n_actions), layout = mdp.layout.shape, mdp.layout
    start = np.pad(layout.initial, (0, n_states - len(layout.initial)))
    playing, seen = ~layout.at_goal, start > 0
    for _ in range(n_states):
        used = (seen & playing)[:, None] & ~forbidden
        seen |= kernel[used].any(axis=0)
    pairs = np.flatnonzero(used)
    rows = kernel.reshape(-1, n_states)[pairs]
    source, target = np.nonzero(rows)
    q, moving = cp.Variable(len(pairs), nonneg=True), rows.any(axis=1)
    nominal, owner = cp.multiply(rows[source, target], q[source]), _sums(source, len(pairs))
    flows, constraints = nominal, []
    if domain.sets:
        flows = cp.Variable(len(source), nonneg=True)
        distance = cp.abs(flows - nominal)
        box, ball = distance <= WIDTH * q[source], owner @ distance <= 2 * WIDTH * q
        constraints = [owner[moving] @ flows == q[moving], box if domain.sets == "box" else ball]
    entering = layout.discount * _sums(target, n_states) @ flows + (0 if layout.average else start)
    constraints.append((_sums(pairs // n_actions, n_states) @ q - entering)[seen & playing] == 0)
    if layout.average:
        constraints.append(cp.sum(q) == 1)
    if getattr(mdp, "max_length", None):
        constraints.append(cp.sum(q) <= mdp.max_length)
    table = cp.reshape(_sums(pairs, used.size) @ q, used.shape, order="C")
    if domain.on == "pairs":
        return Program(table, q, pairs, pairs, constraints)
    # A pair of the last layer has no next state, and stands for itself.
    last = np.flatnonzero(~moving)
    z = cp.hstack([flows, q[last]]) if len(last) else flows
    entries = np.r_[pairs[source] * n_states + target, pairs[last] * n_states]
    return Program(table, z, entries // n_states, entries, constraints)


def _sums(groups, size):
    return (np.arange(size)[:, None] == groups).astype(float)
