"""The backward pass: least-squares action values, and the policy that they give.

Features come as (..., action, dimension, state), so that many states cost few operations.
"""

from typing import NamedTuple, cast

import numpy as np

from occufrl._inputs import AnyArray, Booleans, Floats
from occufrl.learners.base import State, nested, part_of
from occufrl.learners.linear.fits import RIDGE, Bonus, Estimate, outer, regularised_inverse
from occufrl.learners.linear.landmarks import Landmarks, Moves


class ActionValues(NamedTuple):
    """Q_h = φᵀw_h − bonus and π_h ∝ exp(−rate·Q_h), with a bonus and a rate for each group."""

    weights: Floats
    bonus: Bonus
    rates: Floats | None

    def policy(self, h: int, features: Floats, available: Booleans | None) -> Floats:
        """π_h, as (action, state)."""
        group = h % len(self.bonus.inverses)
        values = self.weights[h] @ features - self.bonus(group, features)
        return choose(values, None if self.rates is None else self.rates[group], available)


def choose(values: Floats, rate: Floats | None, available: Booleans | None = None) -> Floats:
    """The softmax over the first axis. Without a rate, the least values share the probability."""
    if available is not None:
        values = np.where(available, values, values.max(axis=0) + 1)
    gains = values.min(axis=0) - values
    chances = gains == 0 if rate is None else np.exp(rate * gains)
    if available is not None:
        chances = chances * available
    policy: Floats = chances / chances.sum(axis=0)
    return policy


def state_values(values: Floats, rate: Floats | None, steps_left: Floats | int) -> Floats:
    """V = Σ_a π·Q, with Q clipped to what the remaining steps can lose."""
    clipped = np.minimum(np.maximum(values, 0), steps_left)
    return np.asarray((choose(values, rate) * clipped).sum(axis=0))


class Transitions:
    """The regression of the next state's value on φ, over all past steps.

    Where a state is filed under another landmark, the difference of their values at that time is
    kept in `_offsets`. So the sum is right for the values that the learner had then.
    """

    def __init__(
        self, horizon: int, groups: int, n_actions: int, dimension: int, capacity: int
    ) -> None:
        self._landmarks = Landmarks(groups, n_actions, dimension, capacity)
        self._gram = np.zeros((groups, dimension, dimension))
        self._offsets = np.zeros((horizon, dimension))
        self._steps_after = np.arange(horizon - 1, -1, -1.0)

    def add(self, taken: Floats, following: Floats, known: Booleans, now: ActionValues) -> None:
        """Take in the steps whose next state is `known`."""
        taken = taken * known[:, :, None]
        self._gram += outer(taken, taken)
        if moves := self._landmarks.add(taken, following, known):
            self._offsets += self._misfiled(moves, now)

    def add_end(self, h: int, taken: Floats, loss: float) -> None:
        """Take in a step that terminated its episode, after which each step has this loss."""
        layers = slice(None) if len(self._gram) == 1 else slice(h, h + 1)
        self._gram[layers] += np.outer(taken, taken)
        self._offsets[layers] += np.outer(loss * self._steps_after[layers], taken)

    def plan(self, estimate: Estimate, scale: Floats) -> ActionValues:
        """w_h = θ + Λ⁻¹ Σ φ·V_h+1(x′), from the last layer to the first."""
        inverse, groups = regularised_inverse(self._gram, RIDGE * scale), len(scale)
        _, bonus, rates = estimate
        states, regression = self._landmarks.states, inverse @ self._landmarks.weights
        optimism = bonus(_next(np.arange(groups))[:, None], states)
        offsets = self._offsets.reshape(groups, -1, inverse.shape[1]) @ inverse
        weights = (estimate.losses[:, None] + offsets).reshape(self._offsets.shape)
        for h in reversed(range(len(weights) - 1)):
            group, rate = h % groups, None if rates is None else rates[(h + 1) % groups]
            values = weights[h + 1] @ states[group] - optimism[group]
            weights[h] += regression[group] @ state_values(values, rate, self._steps_after[h])
        return ActionValues(weights, bonus, rates)

    def get_state(self) -> State:
        own = {"gram": self._gram.copy(), "offsets": self._offsets.copy()}
        return own | nested("landmarks", self._landmarks.get_state())

    def set_state(self, state: State) -> None:
        self._gram, self._offsets = np.array(state["gram"]), np.array(state["offsets"])
        self._landmarks.set_state(part_of("landmarks", state))

    def _misfiled(self, moves: Moves, now: ActionValues) -> Floats:
        """Σ weight·(V_h+1(source) − V_h+1(target)), for every layer h."""
        groups, steps, dimension = moves.weights.shape
        both = np.concatenate((moves.source, moves.target), axis=1)
        states = np.ascontiguousarray(both.transpose(2, 0, 3, 1))
        weights = _next(now.weights).reshape(groups, -1, dimension)
        values = weights @ states - now.bonus(_next(np.arange(groups)), states)[:, :, None]
        rates = None if now.rates is None else _next(now.rates)[:, None, None]
        found = state_values(values, rates, self._steps_after.reshape(groups, -1, 1))
        return ((found[..., :steps] - found[..., steps:]) @ moves.weights).reshape(-1, dimension)


def _next(by_layer: AnyArray) -> AnyArray:
    """Each layer's successor. The last gets the first's, which it never uses."""
    return cast(AnyArray, np.concatenate((by_layer[1:], by_layer[:1])))
