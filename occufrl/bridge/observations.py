"""Ready-made features for Gymnasium's observations."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from occufrl import _inputs
from occufrl._inputs import Floats, Seed
from occufrl.bridge.live import opened
from occufrl.errors import InputError
from occufrl.models.features import Features

_PROBING_STEPS = 1000
_UNBOUNDED = 1e6  # some environments write infinity as the largest float


def features(
    live: Any, *, horizon: int | None = None, size: int = 50, bandwidth: float = 1.0, seed: Seed = 0
) -> Features:
    """Features for a Gymnasium environment or its id, with a block of them for each action.

    Discrete observations are one-hot, part by part in a tuple. One with a `Box` gets `size` random
    Fourier features (Rahimi and Recht, 2007), which are alike for observations that are near.
    A smaller `bandwidth` tells more of them apart. `horizon` defaults to the time limit.
    """
    horizon = None if horizon is None else _inputs.count("horizon", horizon)
    size, bandwidth = _inputs.count("size", size), _inputs.positive("bandwidth", bandwidth)
    rng = _inputs.generator(seed)
    with opened(live, horizon) as gym:
        n_actions, space = discrete_actions(gym)[1], gym.observation_space
        horizon = horizon or getattr(gym.spec, "max_episode_steps", None)
        if horizon is None:
            raise InputError(
                "the environment has no time limit; give horizon=, the most steps of an episode"
            )
        if not space.is_np_flattenable:
            raise InputError(f"there are no ready-made features for {space}; write oc.Features")
        from gymnasium.spaces import flatten_space

        flat: Any = flatten_space(space)
        example = gym.reset(seed=int(rng.integers(2**63)))[0]
        encoding = _OneHot(space, n_actions)
        if flat.dtype.kind == "f" or flat.low.any() or (flat.high != 1).any():
            lengths = bandwidth * math.sqrt(flat.low.size) / 2 * _spreads(gym, flat, encoding, rng)
            frequencies = rng.standard_normal((size - 1, len(lengths))) / lengths
            encoding = _Fourier(space, n_actions, frequencies, rng.uniform(0, math.tau, size - 1))
    return Features(encoding, horizon=horizon, example=example, stationary=True)


def discrete_actions(gym: Any) -> tuple[int, int]:
    """The first action and the number of actions."""
    space = getattr(gym, "action_space", None)
    if space is None:
        raise InputError(f"give a Gymnasium environment or its id, not a {type(gym).__name__}")
    if space.shape != () or not hasattr(space, "n"):
        raise InputError(f"the actions must be Discrete, not {space}")
    return int(getattr(space, "start", 0)), int(space.n)


@dataclass(frozen=True, eq=False)
class _OneHot:
    space: Any
    n_actions: int

    def __call__(self, h: int, observation: Any) -> Floats:
        vector = self.encoded(self.flat(observation))
        blocks = np.eye(self.n_actions)[:, :, None] * vector
        return blocks.reshape(self.n_actions, -1)

    def flat(self, observation: Any) -> Floats:
        from gymnasium.spaces import flatdim, flatten

        with suppress(ValueError, TypeError, LookupError):
            flat = np.asarray(flatten(self.space, observation), dtype=np.float64)
            if flat.size == flatdim(self.space):
                return flat
        raise InputError(f"the features were made for {self.space}, not for {observation!r:.60}")

    def encoded(self, flat: Floats) -> Floats:
        return flat / math.sqrt(max(1, flat.sum()))


@dataclass(frozen=True, eq=False)
class _Fourier(_OneHot):
    """A constant and the waves cos(ωᵀx + b), each with half of a squared norm of about 1."""

    frequencies: Floats
    phases: Floats

    def encoded(self, flat: Floats) -> Floats:
        waves = np.cos(self.frequencies @ flat + self.phases) / math.sqrt(max(1, len(self.phases)))
        return np.append(waves, math.sqrt(0.5))


def _spreads(gym: Any, flat: Any, encoding: _OneHot, rng: np.random.Generator) -> Floats:
    """A quarter of each coordinate's range or, if unbounded, two deviations under random play."""
    spreads: Floats = flat.high.astype(np.float64) / 4 - flat.low.astype(np.float64) / 4
    if (unbounded := ~(spreads < _UNBOUNDED)).any():
        (first, n_actions), seen = discrete_actions(gym), []
        for action in rng.integers(n_actions, size=_PROBING_STEPS).tolist():
            observation, _, terminated, truncated, _ = gym.step(first + action)
            seen.append(encoding.flat(observation))
            if terminated or truncated:
                gym.reset()
        spreads[unbounded] = 2 * np.std(seen, axis=0)[unbounded]
    return np.where(spreads > 0, spreads, 1.0)
