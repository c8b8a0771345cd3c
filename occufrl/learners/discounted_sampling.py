"""Posterior sampling in a discounted model."""

import numpy as np
from scipy.special import betainc, betaincinv

from occufrl import _inputs
from occufrl._inputs import Booleans, Floats, Integers, Seed, frozen
from occufrl.errors import InputError
from occufrl.learners.base import TabularLearner
from occufrl.models.episode import Episode
from occufrl.models.layout import Layout

# An action replaces the current one only if it is better by more than rounding could explain.
_ROUNDING = 1e-12


class DiscountedPSRL(TabularLearner):
    """Before each episode, plans in a model drawn from the posterior, with the priors of `PSRL`.

    An episode does not show where its last step led. Without a goal, only the discount can have
    ended it, which says nothing about the kernel. With one, each pair has an unknown chance of
    going on, at most the discount, and a Beta posterior that is cut off there.
    """

    _learnt = "counts", "seen", "key"

    def __init__(self, layout: Layout, seed: Seed) -> None:
        if layout.discount == 1:
            raise InputError(
                "psrl needs a horizon or a discount below 1, since the policy of a sampled model "
                "may never end an episode; load the source with horizon= or discount="
            )
        super().__init__(layout)
        _inputs.check_size(1, layout.available.size, layout.available.size * layout.n_states)
        self._counts = np.zeros((*layout.shape, layout.n_states))
        self._seen = np.zeros((2, *layout.shape))  # each pair's visits, and its total loss
        self._key = int(_inputs.generator(seed).integers(2**53))
        self._plan(0)

    def learn(self, episode: Episode) -> None:
        """Count the episode, and plan in a new draw."""
        states, actions = episode.states, episode.actions
        np.add.at(self._counts, (states[:-1], actions[:-1], states[1:]), 1)
        np.add.at(self._seen[0], (states, actions), 1)
        np.add.at(self._seen[1], (states, actions), episode.losses)
        self._plan(self.rounds + 1)

    def _plan(self, rounds: int) -> None:
        layout, (visits, totals) = self.layout, self._seen
        rng = np.random.default_rng([self._key, rounds])
        losses = rng.beta(1 + totals, 1 + (visits - totals).clip(0))
        rows = rng.standard_gamma(~layout.at_goal / layout.n_states + self._counts)
        rows *= (self._going_on(rng) / rows.sum(axis=2).clip(1e-300))[..., None]
        best = _policy_iteration(rows, losses, layout.available | layout.at_goal[:, None])
        greedy = np.arange(layout.n_actions) == best[:, None]
        self._policy = frozen(np.where(layout.at_goal[:, None], layout.uniform_policy, greedy))

    def _going_on(self, rng: np.random.Generator) -> Floats:
        """A draw of each pair's chance that the episode has another step."""
        discount, goals = self.layout.discount, float(self.layout.at_goal.mean())
        if not goals:
            return np.full(self.layout.shape, discount)
        moves = self._counts.sum(axis=2)
        shape = 1 - goals + moves, goals + self._seen[0] - moves
        below = betainc(*shape, discount)
        drawn = betaincinv(*shape, rng.random(moves.shape) * below)
        return np.where(below > 0, drawn, discount)


def _policy_iteration(rows: Floats, losses: Floats, available: Booleans) -> Integers:
    """Each state's best action, where Q = ℓ + rows·V and every row sums to less than 1."""
    states, losses = np.arange(len(rows)), np.where(available, losses, np.inf)
    actions: Integers = losses.argmin(axis=1)
    while True:
        flows = np.eye(len(rows)) - rows[states, actions]
        values = np.linalg.solve(flows, losses[states, actions])
        action_values = losses + rows @ values
        better = action_values.min(axis=1) < values - _ROUNDING * (1 + values.max()) ** 2
        if not better.any():
            return actions
        actions = np.where(better, action_values.argmin(axis=1), actions)
