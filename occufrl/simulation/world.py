"""The true model's side of a run: it plays each policy, and scores it exactly."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from occufrl import passes
from occufrl._inputs import Floats, cached, frozen
from occufrl.environments.environment import Outcomes
from occufrl.errors import InputError
from occufrl.learners.base import Learner, State
from occufrl.learners.batch import EpisodeBatch, Simulator
from occufrl.learners.feedback import Walk
from occufrl.models.layout import Layout
from occufrl.polytopes import OccupancyPolytope

#: Shows an adversary that reacts the policy of the next episode, before its table is read.
React = Callable[[Floats], None]

_FLOAT = np.dtype(np.float64)


def generator_of(uniforms: Floats) -> np.random.Generator:
    """All the draws of an episode follow from its few uniform numbers."""
    return np.random.default_rng(uniforms.ravel().view(np.uint64))


class World:
    """One run's model. A subclass writes `play`, or `walks` if it plays many episodes at once.

    `outcomes` are those of an `Environment` that draws its own losses.
    """

    #: The model as a compiled rollout reads it, if one can play here.
    compiled: Simulator | None = None
    #: How many times an episode counts a table: a block's length, where q is per step.
    weight = 1

    def __init__(self, mdp: Any, learner: Learner, outcomes: Outcomes | None) -> None:
        self.mdp, self.learner, self._own_outcomes = mdp, learner, outcomes
        #: What the adversary's tables must fit.
        self.loss_layout: Layout = mdp.layout

    @cached
    def outcomes(self) -> Outcomes:
        return self._own_outcomes or Outcomes.of_model(self.mdp)

    @cached
    def polytope(self) -> OccupancyPolytope:
        return OccupancyPolytope(self.mdp)

    def play(self, policy: Floats, table: Floats, uniforms: Floats) -> tuple[float, Walk]:
        """The expected loss of a checked policy, and an episode that follows from the uniforms."""
        raise NotImplementedError

    def walks(self, block: EpisodeBatch, react: React | None) -> Iterator[Walk]:
        """Play the block's episodes one by one, each with the learner's policy of that moment."""
        for place, (table, uniforms) in enumerate(zip(block.tables, block.uniforms, strict=True)):
            policy = self.mdp.layout.as_policy(self.learner.policy)
            if react:
                react(policy)
            block.expected[place], walk = self.play(policy, table, uniforms)
            block.losses[place, 0] = walk[2].sum()
            if (slot := block.slots[place]) >= 0:
                block.policies[slot] = policy
            yield walk

    def score(self, block: EpisodeBatch, played: int) -> None:
        """Fill in what `walks` has left open for the episodes that it played."""

    def least_losses(self, tables: Floats) -> Floats:
        """The comparator: the least expected loss of any policy, for each of these flat tables."""
        return self.polytope._least_values(tables)

    def uniform_losses(self, tables: Floats) -> Floats:
        """The expected loss of the uniform policy, for each of these flat tables."""
        losses: Floats = (tables * self._uniform_occupancy).sum(axis=1)
        return losses

    def get_state(self) -> State:
        """What one episode leaves to the next, for a checkpoint."""
        return {}

    def set_state(self, state: State) -> None:
        """Continue from what `get_state` gave."""

    @cached
    def _uniform_occupancy(self) -> Floats:
        occupancy: Floats = self.mdp.occupancy(self.mdp.uniform_policy).ravel()
        return occupancy


class LayeredWorld(World):
    """Episodes of H steps. A block's policies are kept, and scored together."""

    compiled: Simulator

    def __init__(self, mdp: Any, learner: Learner, outcomes: Outcomes | None) -> None:
        super().__init__(mdp, learner, outcomes)
        self.compiled = Simulator(mdp.layout.offsets, mdp.layout.initial, *self.outcomes)

    def walks(self, block: EpisodeBatch, react: React | None) -> Iterator[Walk]:
        learner, layout, shape = self.learner, self.mdp.layout, self.mdp.layout.shape
        play = partial(passes.play_if_policy, tuple(self.compiled), layout.available)
        self._policies = np.empty(block.tables.shape)
        walks = block.states, block.actions, block.losses
        episodes = zip(block.tables, block.uniforms, *walks, self._policies, strict=True)
        for table, uniforms, states, actions, losses, kept in episodes:
            policy = learner.policy
            plain = type(policy) is np.ndarray and policy.shape == shape and policy.dtype == _FLOAT
            if react:
                react(policy if plain else layout.as_policy(policy))
            if not (plain and play(policy, table, uniforms, states, actions, losses, kept)):
                # The slow check names the fault, or evens out the rounding.
                policy = frozen(layout.as_policy(policy))
                if not play(policy, table, uniforms, states, actions, losses, kept):
                    raise InputError("the learner's policy is not a distribution at every state")
            yield states, actions, losses, table

    def score(self, block: EpisodeBatch, played: int) -> None:
        policies, slots = self._policies[:played], block.slots[:played]
        block.policies[slots[slots >= 0]] = policies[slots >= 0]
        passes.expected_losses(tuple(self.mdp._folded), policies, block.tables, block.expected)
