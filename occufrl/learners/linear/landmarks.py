"""A summary of all past transitions, whose size does not grow with their number."""

from typing import NamedTuple

import numpy as np

from occufrl._inputs import Booleans, Floats
from occufrl.learners.base import State

_ROUNDING = 1e-12


class Moves(NamedTuple):
    """For each step, a weight that belongs to the state `source` and is now filed at `target`."""

    weights: Floats
    source: Floats
    target: Floats


class Landmarks:
    """At most `capacity` next states a group, each with the sum of the φ that led to it.

    Regressing any V(x′) on φ needs only Σ_s φ_s·V(x′_s), which is then a sum over the landmarks.
    That is exact while the distinct states fit. After that, the two nearest are merged for each
    new one (online k-centre clustering). A state is its feature vectors, in any order.
    """

    def __init__(self, groups: int, n_actions: int, dimension: int, capacity: int) -> None:
        self._states = np.zeros((groups, n_actions * dimension, capacity))
        self._weights = np.zeros((groups, dimension, capacity))
        self._norms = np.full((groups, capacity), np.inf)  # squared, and infinite where unused
        self._counts = np.zeros(groups, np.int64)
        self._radii = np.zeros(groups)  # the squared distance of the last two that were merged
        self._shape, self._probe = (n_actions, dimension), np.cos(np.arange(dimension))

    @property
    def states(self) -> Floats:
        """Their features, as (group, action, dimension, landmark)."""
        return self._states.reshape(len(self._counts), *self._shape, -1)[..., : self._used]

    @property
    def weights(self) -> Floats:
        """Σ φ, as (group, dimension, landmark)."""
        return self._weights[..., : self._used]

    @property
    def _used(self) -> int:
        return max(1, int(self._counts.max()))

    def add(self, taken: Floats, following: Floats, known: Booleans) -> Moves | None:
        """File the `known` steps under their next states. Return what was filed inexactly."""
        order = (following @ self._probe).argsort(axis=2)
        following = np.take_along_axis(following, order[..., None], axis=2)
        source = following.reshape(*known.shape, -1)
        norms, used = (source**2).sum(axis=2), self._used
        apart = self._norms[:, None, :used] - 2 * source @ self._states[..., :used]
        nearest, distances = apart.argmin(axis=2), apart.min(axis=2) + norms
        near = known & (distances <= self._radii[:, None] + _ROUNDING * norms)
        groups = near.nonzero()[0]
        np.add.at(self._weights.transpose(0, 2, 1), (groups, nearest[near]), taken[near])
        weights = taken * (near & (distances > _ROUNDING * norms))[:, :, None]
        target = self._states[np.arange(len(known))[:, None], :, nearest]
        for group, step in zip(*(known & ~near).nonzero(), strict=True):
            if move := self._admit(group, source[group, step].copy(), taken[group, step]):
                weights[group, step], source[group, step], target[group, step] = move
        if not weights.any():
            return None
        return Moves(weights, source.reshape(following.shape), target.reshape(following.shape))

    def get_state(self) -> State:
        names = ("states", "weights", "norms")
        used = {name: getattr(self, f"_{name}")[..., : self._used].copy() for name in names}
        return used | {"counts": self._counts.copy(), "radii": self._radii.copy()}

    def set_state(self, state: State) -> None:
        self._counts, self._radii = np.array(state["counts"]), np.array(state["radii"])
        for name, unused in (("states", 0.0), ("weights", 0.0), ("norms", np.inf)):
            array = getattr(self, f"_{name}")
            array[..., : self._used], array[..., self._used :] = state[name], unused

    def _admit(self, group: int, state: Floats, weight: Floats) -> Moves | None:
        """Give a state a place of its own, unless an earlier step has brought one near it."""
        states, weights, norms = self._states[group], self._weights[group], self._norms[group]
        norm, place, move = state @ state, self._counts[group], None
        apart = norms - 2 * state @ states + norm
        nearest = apart.argmin()
        if apart[nearest] <= self._radii[group] + _ROUNDING * norm:
            weights[:, nearest] += weight
            return Moves(weight, state, states[:, nearest].copy())
        if place == len(norms):
            between = norms + norms[:, None] - 2 * states.T @ states
            np.fill_diagonal(between, np.inf)
            pair = divmod(between.argmin(), len(norms))
            self._radii[group] = between[pair]
            place, kept = sorted(pair, key=lambda one: weights[:, one] @ weights[:, one])
            move = Moves(weights[:, place].copy(), states[:, place].copy(), states[:, kept].copy())
            weights[:, kept] += move.weights
        else:
            self._counts[group] += 1
        states[:, place], weights[:, place], norms[place] = state, weight, norm
        return move
