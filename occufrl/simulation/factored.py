"""Runs on a factored model, whose adversary chooses the losses of the factors."""

from collections.abc import Iterator

import numpy as np

from occufrl._inputs import Floats, cached
from occufrl.jit.clock import paused
from occufrl.learners.base import Learner
from occufrl.learners.batch import EpisodeBatch
from occufrl.learners.feedback import FEEDBACK, Walk
from occufrl.learners.linear import LinearLearner
from occufrl.models.factored import FactoredMDP
from occufrl.simulation.playing import draw
from occufrl.simulation.world import React, World, generator_of


class FactoredWorld(World):
    """Playing an episode touches H states. Scoring it touches all, and is not timed.

    With `coins`, each loss is drawn as 0 or 1.
    """

    mdp: FactoredMDP

    def __init__(self, mdp: FactoredMDP, learner: Learner, *, coins: bool) -> None:
        super().__init__(mdp, learner, None)
        self.loss_layout = mdp._loss_layout
        self._coins, self._full = coins, not FEEDBACK[learner.feedback].weighted
        self._start, self._arrivals = mdp.layout.initial.cumsum(), mdp._arrivals.cumsum(axis=2)
        self._least: dict[bytes, float] = {}

    def walks(self, block: EpisodeBatch, react: React | None) -> Iterator[Walk]:
        for place, (theta, uniforms) in enumerate(zip(block.tables, block.uniforms, strict=True)):
            with paused():
                policy = self.learner.policy
                if not isinstance(self.learner, LinearLearner):  # whose table is a softmax
                    policy = self.mdp.layout.as_policy(policy)
                if react:
                    react(policy)
                block.expected[place] = (self.mdp._factor_occupancy(policy) * theta).sum()
            states, actions, losses, table = self._walk(policy, theta, uniforms)
            block.losses[place] = losses
            yield states, actions, losses, table

    def least_losses(self, tables: Floats) -> Floats:
        # Most adversaries repeat their tables, and planning costs a pass over the states.
        known, self._least = self._least, {}
        with paused():
            for table in tables:
                key = table.tobytes()
                if key not in known:
                    known[key] = self.mdp.least_loss(table.reshape(self.loss_layout.shape))
                self._least[key] = known[key]
        return np.array([self._least[table.tobytes()] for table in tables])

    @cached
    def _uniform_occupancy(self) -> Floats:
        with paused():
            return self.mdp._factor_occupancy(self.mdp.layout.uniform_policy).ravel()

    def _walk(self, policy: Floats, theta: Floats, uniforms: Floats) -> Walk:
        mdp, rng = self.mdp, generator_of(uniforms)
        states, actions, losses = [], [], []
        arrival, size = self._start, len(self._start)
        for h, (for_state, for_action, for_factor, coin) in enumerate(rng.random((mdp.horizon, 4))):
            x = draw(arrival, for_state)
            states.append(h * size + x)
            actions.append(draw(policy[states[-1]].cumsum(), for_action))
            vector = mdp._vectors[h, actions[-1], :, x]
            mean = min(1.0, vector @ theta[h])
            losses.append(float(coin < mean) if self._coins else mean)
            if h + 1 < mdp.horizon:
                arrival = self._arrivals[h, draw(vector.cumsum(), for_factor)]
        table = mdp.loss_table(theta) if self._full else theta
        return np.array(states), np.array(actions), np.array(losses), table
