"""Opening a live environment, and starting its episodes."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from occufrl import _inputs
from occufrl.environments.libraries import toy_text
from occufrl.progress import progress_bar


def opened(live: Any, horizon: int | None) -> AbstractContextManager[Any]:
    """The user's own environment, which stays open, or a new one for an id."""
    if isinstance(live, str):
        made: AbstractContextManager[Any] = toy_text.make(live, max_episode_steps=horizon)
        return made
    return nullcontext(live)


def starts(gym: Any, episodes: int, rng: np.random.Generator, progress: bool) -> Iterator[Any]:
    """The first observation of each episode."""
    episodes = _inputs.count("episodes", episodes)
    with progress_bar(episodes, "episode", shown=progress) as advance:
        first_seed = int(rng.integers(2**63))
        for episode in range(episodes):
            yield gym.reset(seed=None if episode else first_seed)[0]
            advance(1)
