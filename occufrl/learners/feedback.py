"""The feedback models: what a learner is shown of an episode. A new one is a row of `FEEDBACK`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from occufrl import _inputs
from occufrl._inputs import Floats, Integers
from occufrl.confidence import ConfidenceSet
from occufrl.errors import InputError
from occufrl.estimators import AggregateWeighting, Estimator, ImportanceWeighting, full_information
from occufrl.learners.history import History, step_of_policy
from occufrl.models.episode import Episode
from occufrl.models.layout import Layout
from occufrl.polytopes import Polytope

#: All that happened in an episode: its states, actions and losses, and the adversary's table.
Walk = tuple[Integers, Integers, Floats, Floats]

NO_WEIGHTS = (
    "gamma and baseline belong to the importance-weighted estimator, which is not used with full "
    "information or with another estimator"
)


class Feedback(NamedTuple):
    """Recipes ask a row what it is, and never look at its name."""

    #: The episode as the learner sees it. The walk is known to fit the layout.
    observe: Callable[[Layout, Integers, Integers, Floats, Floats], Episode]
    #: The default estimate of the losses from such an episode.
    estimator: Estimator
    #: The field of an `Episode` that must be given, and what to say if it is not.
    needs: tuple[str, str] | None = None
    #: Whether an episode's total loss is enough.
    total_only: bool = False

    @property
    def full(self) -> bool:
        """Whether the estimate is the table of losses itself."""
        return self.estimator is full_information

    @property
    def weighted(self) -> bool:
        """Whether it is plain importance weighting, which a learner may replace with its own."""
        return self.estimator == ImportanceWeighting()

    @property
    def textbook(self) -> bool:
        """Whether it is bandit feedback or full information, as the regret bounds assume."""
        return (self.weighted and self.observe is _on_path) or (
            self.full and self.observe is _everywhere
        )

    @property
    def takes_gamma(self) -> bool:
        """Whether the estimator has a γ and a baseline."""
        return isinstance(self.estimator, ImportanceWeighting)

    def adjusted(self, gamma: float, baseline: float) -> Estimator:
        """The estimator with this γ and this baseline, where they are not 0."""
        given = {name: one for name, one in (("gamma", gamma), ("baseline", baseline)) if one != 0}
        if not given:
            return self.estimator
        if not isinstance(self.estimator, ImportanceWeighting):
            raise InputError(NO_WEIGHTS)
        return replace(self.estimator, **given)

    def estimate(
        self,
        episode: Episode,
        polytope: Polytope,
        policy: Floats,
        rounds: int,
        confidence: ConfidenceSet | None = None,
    ) -> Floats:
        """ℓ̂ for a learner that keeps a policy and no `History`. Its estimator sees no totals."""
        if self.full and episode.all_losses is not None:
            return episode.all_losses
        layout, step = polytope.layout, step_of_policy(polytope, policy)
        zeros = np.zeros(layout.shape)
        history = History(layout, rounds, rounds, zeros, zeros, step=step, confidence=confidence)
        return layout.as_table(self.estimator(episode, history), "the estimate")


def _on_path(
    layout: Layout, states: Integers, actions: Integers, losses: Floats, table: Floats
) -> Episode:
    return Episode._valid(layout, states, actions, losses, None)


def _everywhere(
    layout: Layout, states: Integers, actions: Integers, losses: Floats, table: Floats
) -> Episode:
    revealed = table.copy()
    seen: Any = slice(None)
    if layout.has_cycles:  # the last visit's outcome is no fair draw
        seen = np.unique(states * layout.n_actions + actions, return_index=True)[1]
    revealed[states[seen], actions[seen]] = losses[seen]
    return Episode._valid(layout, states, actions, losses, revealed)


def _in_total(
    layout: Layout, states: Integers, actions: Integers, losses: Floats, table: Floats
) -> Episode:
    total = float(losses.sum())
    spread = np.full(len(losses), total / len(losses))
    return Episode._valid(layout, states, actions, spread, None)._with(total=total)


FEEDBACK = {
    "bandit": Feedback(_on_path, ImportanceWeighting()),
    "full": Feedback(
        _everywhere,
        full_information,
        (
            "all_losses",
            "needs full information, but the episode has only bandit feedback; "
            "give Episode(..., all_losses=table)",
        ),
    ),
    "aggregate": Feedback(_in_total, AggregateWeighting(), total_only=True),
}


def feedback_model(name: str) -> Feedback:
    """The row of this name."""
    return FEEDBACK[_inputs.one_of("feedback", name, FEEDBACK)]
