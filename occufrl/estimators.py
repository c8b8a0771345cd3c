"""Loss estimators. An estimator is a function of (episode, history) that returns a table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from occufrl import _inputs, passes
from occufrl._inputs import Floats
from occufrl.errors import InputError
from occufrl.models.episode import Episode
from occufrl.models.layout import Layout

if TYPE_CHECKING:
    from occufrl.learners.history import History

__all__ = [
    "AggregateWeighting",
    "ImportanceWeighting",
    "full_information",
    "importance_weighted",
    "importance_weighted_returns",
]

Estimator = Callable[[Episode, "History"], ArrayLike]


def importance_weighted(
    layout: Layout,
    episode: Episode,
    visit_probability: Floats,
    *,
    gamma: float = 0.0,
    baseline: float = 0.0,
) -> Floats:
    """ℓ̂(x,a) = (ℓ(x,a) − b)·1{visited}/(q(x,a) + γ) + b, given q at the H visited pairs.

    With b = 0 this is the lecture's Eq. (2) if γ = 0, and its Eq. (3) otherwise. A pair that an
    episode visits again gets a term for each visit.
    """
    episode = episode.checked(layout)
    return _weighted(layout, episode, episode.losses, visit_probability, gamma, baseline)


def importance_weighted_returns(
    layout: Layout, episode: Episode, visit_probability: Floats, *, gamma: float = 0.0
) -> Floats:
    """Q̂(x,a) = L_h·1{visited}/(q(x,a) + γ), with L_h the loss from step h on: Eq. (4)."""
    episode = episode.checked(layout)
    returns = episode.losses[::-1].cumsum()[::-1].copy()
    return _weighted(layout, episode, returns, visit_probability, gamma, 0.0)


def _weighted(
    layout: Layout,
    episode: Episode,
    observed: Floats,
    visit_probability: Floats,
    gamma: float,
    baseline: float,
) -> Floats:
    if np.shape(visit_probability) != episode.states.shape:
        raise InputError("visit_probability must have one entry for each step of the episode")
    table, walk = np.empty(layout.shape), (episode.states, episode.actions, observed)
    h = passes.weigh_by_importance(walk, visit_probability, gamma, baseline, table)
    if h >= 0:
        raise _overflow(layout, episode, h, visit_probability)
    return table


def _overflow(layout: Layout, episode: Episode, h: int, visit_probability: Floats) -> InputError:
    return InputError(
        f"the episode visits {layout.describe(episode.states[h], episode.actions[h])}, which "
        f"the learner's policy reaches with probability {visit_probability[h]:g}; "
        "play learner.policy, or give gamma > 0"
    )


@dataclass(frozen=True, kw_only=True)
class ImportanceWeighting:
    """`importance_weighted` by the played policy's occupancy, or by its upper bound."""

    gamma: float = 0.0
    baseline: float = 0.0
    #: Whether a compiled rollout may stand in for it. A subclass may estimate otherwise.
    _compiled: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        cls._compiled = False

    def __post_init__(self) -> None:
        vars(self).update(
            gamma=_inputs.nonnegative("gamma", self.gamma),
            baseline=_inputs.number("baseline", self.baseline),
        )

    def __call__(self, episode: Episode, history: "History") -> Floats:
        probability = history.visit_probability(episode)
        return importance_weighted(
            history.layout, episode, probability, gamma=self.gamma, baseline=self.baseline
        )


@dataclass(frozen=True, kw_only=True)
class AggregateWeighting(ImportanceWeighting):
    """ℓ̂(x,a) = (c − H·b)·1{x visited}·(1{a taken} − π(a|x))/(q(x,a) + γ), from the total loss c.

    With γ = 0 this is c·(1(x,a)/q(x,a) − 1(x)/q(x)), after Ito and others (2025), and its mean is
    the advantage Q − V of the policy played, whatever b is. It needs known transitions.
    """

    def __call__(self, episode: Episode, history: "History") -> Floats:
        layout = history.layout
        episode = episode.checked(layout)
        policy, occupancy = history._played(episode)
        states, actions = episode.states, episode.actions
        total = episode.losses.sum() - layout.horizon * self.baseline
        totals = np.full(layout.horizon, total)
        table = _weighted(layout, episode, totals, occupancy[states, actions], self.gamma, 0.0)
        if self.gamma:
            spread = policy[states] / (occupancy[states] + self.gamma)
        else:  # π/q is 1/q(x), also where π has underflowed
            spread = layout.available[states] / occupancy[states].sum(axis=1, keepdims=True)
        table[states] -= total * spread
        return table


def full_information(episode: Episode, history: "History") -> Floats:
    """The losses themselves."""
    assert episode.all_losses is not None
    return episode.all_losses
