"""The usual rivals, which assume that the losses are stochastic and never see the transitions.

Their bonuses and priors are the defaults of rlberry's agents, turned from rewards into losses.
Their policies are greedy, and actions that tie share the probability.
"""

import math
from abc import abstractmethod

import numpy as np

from occufrl import _inputs
from occufrl._inputs import Floats, Seed, frozen
from occufrl.confidence.sets import pools
from occufrl.errors import InputError
from occufrl.learners import kernels
from occufrl.learners.base import Learner, TabularLearner
from occufrl.learners.discounted_sampling import DiscountedPSRL
from occufrl.learners.registry import named
from occufrl.models.episode import Episode
from occufrl.models.layout import Layout
from occufrl.polytopes.base import NOTHING

# How seldom losses that are alike in all layers may be taken for unlike.
_FALSE_ALARM = 0.01


class ModelBased(TabularLearner):
    """Counts transitions and losses, and plays the greedy policy of a model made from them.

    If pooled, the layers share their transitions. They also share their losses, until the data
    show that those differ by layer.
    """

    _learnt: tuple[str, ...] = "counts", "seen", "losses_pooled"

    def __init__(self, layout: Layout, pooled: bool | None) -> None:
        super().__init__(layout)
        self.pooled = self._losses_pooled = pools(layout, pooled)
        successors = np.repeat([*layout.layer_sizes[1:], 0], layout.layer_sizes)
        successors = successors[layout.layer(0) if self.pooled else slice(None)]
        self._successors = successors.repeat(layout.n_actions)
        _inputs.check_size(layout.horizon, layout.available.size, int(self._successors.sum()))
        self._start = np.concatenate([[0], np.cumsum(self._successors)])
        self._counts = np.zeros(self._start[-1])
        self._seen = np.zeros((2, *layout.shape))
        self._level = math.log(4 * layout.available.size / _FALSE_ALARM)

    def learn(self, episode: Episode) -> None:
        """Count the episode, and plan again."""
        walk = episode.states, episode.actions, episode.losses
        tables = self._counts, self._seen
        if kernels.record(self.layout.offsets, self._start, walk, *tables, self._level):
            self._losses_pooled = False
        self._plan(self.rounds + 1)

    @abstractmethod
    def _model(
        self, visits: Floats, totals: Floats, rounds: int
    ) -> tuple[Floats, Floats, Floats, float]:
        """The `model` of `greedy_policy`, given each pair's visits and total loss."""

    def _plan(self, rounds: int) -> None:
        layout = self.layout
        seen = self._seen.reshape(2, layout.horizon if self._losses_pooled else 1, -1).sum(axis=1)
        model = self._model(seen[0], seen[1], rounds)
        policy = kernels.greedy_policy(layout.offsets, layout.available, self._start, model)
        self._policy = frozen(policy)


@named("ucbvi", transitions="unknown")
class UCBVI(ModelBased):
    """After Azar, Osband and Munos (2017): plans on the mean losses less a bonus.

    A pair with n visits in layer h has the bonus min(bonus_scale/√n + (H − h)/n, H − h).
    """

    def __init__(
        self, layout: Layout, episodes: int, *, pooled: bool | None = None, bonus_scale: float = 1.0
    ) -> None:
        super().__init__(layout, pooled)
        self._bonus_scale = _inputs.nonnegative("bonus_scale", bonus_scale)
        self._plan(0)

    def _model(
        self, visits: Floats, totals: Floats, rounds: int
    ) -> tuple[Floats, Floats, Floats, float]:
        return self._counts, totals / np.maximum(visits, 1), visits, self._bonus_scale


class PSRL(ModelBased):
    """After Osband, Russo and Van Roy (2013): plans in a model drawn from the posterior.

    The priors are Dirichlet(1/S) for a row with S possible next states, and Beta(1, 1) for a loss.
    """

    _learnt = *ModelBased._learnt, "key"

    def __init__(self, layout: Layout, pooled: bool | None, seed: Seed) -> None:
        super().__init__(layout, pooled)
        self._prior = 1 / self._successors.repeat(self._successors)
        self._key = int(_inputs.generator(seed).integers(2**53))
        self._plan(0)

    def _model(
        self, visits: Floats, totals: Floats, rounds: int
    ) -> tuple[Floats, Floats, Floats, float]:
        rng = np.random.default_rng([self._key, rounds])
        # One call draws the Dirichlet rows and both halves of each Beta.
        draws = rng.standard_gamma(
            np.concatenate([1 + totals, 1 + visits - totals, self._prior + self._counts])
        )
        lost, spared = draws[: 2 * len(visits)].reshape(2, -1)
        return draws[2 * len(visits) :], lost / (lost + spared), NOTHING, 0.0


@named("psrl", transitions="unknown", cycles=True)
def posterior_sampling(
    layout: Layout, episodes: int, *, pooled: bool | None = None, seed: Seed = 0
) -> Learner:
    """After Osband, Russo and Van Roy (2013): plans in a draw from the posterior."""
    return DiscountedPSRL(layout, seed) if layout.has_cycles else PSRL(layout, pooled, seed)


@named("q-ucb", transitions="unknown")
class OptimisticQLearning(TabularLearner):
    """After Jin, Allen-Zhu, Bubeck and Jordan (2018): Q-learning with the bonus of `ucbvi`.

    The rate is (H + 1)/(H + n). Each layer has its own Q, so nothing is pooled.
    """

    _learnt = "visits", "action_values", "policy"

    def __init__(
        self, layout: Layout, episodes: int, *, pooled: bool | None = None, bonus_scale: float = 1.0
    ) -> None:
        super().__init__(layout)
        if pools(layout, pooled) and pooled:
            raise InputError("q-ucb keeps no kernel that could be pooled; ucbvi and psrl do")
        self._bonus_scale = _inputs.nonnegative("bonus_scale", bonus_scale)
        self._visits, self._action_values = np.zeros((2, *layout.shape))
        self._policy = layout.uniform_policy

    def learn(self, episode: Episode) -> None:
        """Update Q at the visited pairs."""
        walk, policy = (episode.states, episode.actions, episode.losses), self._policy.copy()
        tables = self._visits, self._action_values, policy
        kernels.learn_q(self.layout.available, walk, self._bonus_scale, tables)
        self._policy = frozen(policy)
