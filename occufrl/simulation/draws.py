"""What is drawn for a run, block by block: the adversary's tables and the uniform numbers."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occufrl import _inputs
from occufrl._inputs import Floats, Integers, Seed, frozen
from occufrl.adversaries import as_adversary
from occufrl.errors import InputError
from occufrl.learners.batch import EpisodeBatch
from occufrl.models.episode import loss_table
from occufrl.models.layout import Layout

_BLOCK_EPISODES = 512
_BLOCK_ENTRIES = 2**17
_ADVERSARY, _ACTIONS, _TRANSITIONS = range(3)


class Draws:
    """Each block has its own random streams, so a restored run draws what an unbroken one would.

    `marks` are the episodes at which the curves have points.
    """

    def __init__(self, layout: Layout, adversary: Any, episodes: int, seed: Seed) -> None:
        self._adversary = as_adversary(adversary, layout.shape)
        if self._adversary.length is not None and self._adversary.length < episodes:
            raise InputError(
                f"the adversary has losses for {self._adversary.length} episodes, "
                f"not for {episodes}"
            )
        self._layout, self._episodes, self._seed = layout, episodes, _inputs.seed_sequence(seed)
        self._block_size = max(1, min(_BLOCK_EPISODES, _BLOCK_ENTRIES // layout.available.size))
        self.marks, self.reacts = _marks(episodes), self._adversary._reacts

    def block(self, played: int) -> EpisodeBatch:
        """The block after so many episodes. An adversary that reacts fills in its tables later."""
        numbers = range(played + 1, min(played + self._block_size, self._episodes) + 1)
        size, layout, rng = len(numbers), self._layout, self._stream(_ADVERSARY, played)
        if self.reacts:
            self._reaction = self._adversary._reactions(rng)
            self._chosen = np.empty((size, *layout.shape))
            tables = frozen(self._chosen.view())
        else:
            tables = frozen(self._checked(self._adversary.block(numbers, rng), numbers))
        steps, draws = (size, layout.horizon), (size, layout.horizon + 1)
        uniforms = [self._stream(one, played).random(draws) for one in (_ACTIONS, _TRANSITIONS)]
        walks = np.empty(steps, np.int64), np.empty(steps, np.int64), np.empty(steps)
        after_marks = self.marks_within(played, size - 1) + 1
        slots, policies = np.full(size, -1), np.empty((len(after_marks), *layout.shape))
        slots[after_marks] = np.arange(len(after_marks))
        return EpisodeBatch(tables, np.stack(uniforms, 1), *walks, np.empty(size), slots, policies)

    def marks_within(self, played: int, size: int) -> Integers:
        """The places of the marks among the next `size` episodes."""
        first, last = self.marks.searchsorted([played, played + size], side="right")
        return self.marks[first:last] - (played + 1)

    def react(self, played: int, place: int, policy: Floats) -> None:
        """Let the adversary fill in the table at this place of the latest block."""
        number = played + place + 1
        table: Any = self._reaction(number, frozen(policy.copy()))
        self._chosen[place] = self._checked([table], range(number, number + 1))[0]

    def _stream(self, purpose: int, played: int) -> np.random.Generator:
        key = (*self._seed.spawn_key, purpose, played // self._block_size)
        return np.random.default_rng(np.random.SeedSequence(self._seed.entropy, spawn_key=key))

    def _checked(self, given: ArrayLike, numbers: range) -> Floats:
        layout, name = self._layout, "the adversary's losses"
        tables = _inputs.floats(name, given)
        if tables.shape[:1] != (len(numbers),):
            raise InputError(f"the adversary's block must have a table for each of {numbers}")
        if tables.shape[1:] != layout.shape:
            layout.as_table(tables[0], name)
            tables = tables.reshape(len(numbers), *layout.shape)
        if not (tables.min() >= 0 and tables.max() <= 1):
            for number, table in zip(numbers, tables, strict=True):
                loss_table(layout, table, f"the adversary's loss in episode {number}")
        return tables


def _marks(episodes: int) -> Integers:
    """About 200 episodes, spaced to draw well on linear and on logarithmic axes."""
    spaced = np.r_[np.linspace(0, episodes, 101)[1:], np.geomspace(1, episodes, 100)]
    return frozen(np.unique(spaced.round().clip(1, episodes).astype(np.int64)))
