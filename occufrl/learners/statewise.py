"""FTRL or mirror descent at each state, on an estimate of Q."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from occufrl import _inputs
from occufrl._inputs import Floats, frozen
from occufrl.confidence import ConfidenceSet
from occufrl.errors import InputError
from occufrl.learners.base import State, TabularLearner, saved_like
from occufrl.learners.feedback import FEEDBACK, NO_WEIGHTS
from occufrl.learners.knowledge import Knowledge
from occufrl.learners.q_estimates import evaluated, q_values
from occufrl.learners.schedules import Schedule, at
from occufrl.learners.simplex import SimplexStep
from occufrl.models.episode import Episode
from occufrl.polytopes import Polytope
from occufrl.regularizers import SHANNON, Regularizer

#: Q̂ as a table that is 0 at unreachable states, from (episode, polytope, policy played, γ, b).
QEstimator = Callable[[Episode, Polytope, Floats, float, float], Floats]


class Statewise(TabularLearner):
    """π_t(·|x) = argmin_p ⟨p, Σ_{s<t} Q̂_s(x,·)⟩ + ψ(p)/η_t, the lecture's Algorithms 2 and 3.

    - `eta` and `gamma` have been through `as_schedule`.
    - `estimator`, `gamma` and `baseline` serve importance weighting. With another feedback model,
      Q̂ is Q^π of that model's own estimate of the losses.
    - `mirror` takes mirror-descent steps instead, starting from argmin ψ.
    - `initial_policy` replaces ψ by the divergence from that policy.
    - A `regularizer` of None follows the leader.
    """

    _weighs_by_policy, _takes_totals = True, False

    def __init__(
        self,
        known: Knowledge,
        *,
        eta: Schedule,
        estimator: QEstimator = evaluated,
        gamma: Schedule = 0.0,
        baseline: float = 0.0,
        regularizer: Regularizer | None = SHANNON,
        feedback: str = "bandit",
        mirror: bool = False,
        initial_policy: ArrayLike | None = None,
        bound: Callable[[int], float] | None = None,
    ) -> None:
        super().__init__(known.mdp or known.layout, feedback=feedback, bound=bound)
        weighted = FEEDBACK[feedback].weighted
        if not weighted and (gamma or baseline):
            raise InputError(NO_WEIGHTS)
        self.eta, self.regularizer = eta, regularizer
        self._estimator, self._mirror = estimator if weighted else None, mirror
        self._gamma, self._baseline = gamma, _inputs.number("baseline", baseline)
        self._confidence, self._polytope = known.confidence, known.polytope
        self._step = SimplexStep(self._polytope, regularizer, initial_policy)
        standing = np.zeros((2, *self.layout.shape))
        self._step(standing[0], at(self.eta, 1), standing[1])
        self._keep(standing)

    def learn(self, episode: Episode) -> None:
        """Add the episode's Q̂ to the total, and step at every state."""
        number = self.rounds + 1
        played = self._policy if episode.policy is None else episode.policy
        if self._estimator is None:
            estimate = q_values(self._polytope, played, self._estimated_losses(episode))
        else:
            gamma = at(self._gamma, number)
            estimate = self._estimator(episode, self._polytope, played, gamma, self._baseline)
        rate, total = at(self.eta, number + 1), self._standing[0]
        if self._mirror:
            # With a steep ψ no projection clips, and the total keeps what underflows in the policy.
            if self.regularizer is not None and not self.regularizer.steep:
                total = self._step.total_at(self._policy)
            with np.errstate(over="ignore"):
                estimate, rate = rate * estimate, 1.0
        standing = np.empty_like(self._standing)
        self._step(np.add(total, estimate, out=standing[0]), rate, standing[1])
        if self._confidence is not None:
            self._trust(self._confidence.observe(episode))
        self._keep(standing)

    def get_state(self) -> State:
        """The total, the policy and the confidence set's counts."""
        return super().get_state() | {"total": self._standing[0].copy(), "policy": self._policy}

    def set_state(self, state: State) -> None:
        """Continue from what `get_state` gave."""
        tables = [saved_like(self._policy, name, state) for name in ("total", "policy")]
        super().set_state(state)
        if self._confidence is not None:
            self._trust(self._confidence)
        self._keep(np.array(tables))

    def _estimated_losses(self, episode: Episode) -> Floats:
        seen_from = self._polytope, self._policy, self.rounds, self._confidence
        return FEEDBACK[self.feedback].estimate(episode, *seen_from)

    def _keep(self, standing: Floats) -> None:
        """The total and the policy share an array, so that compiled code takes one argument."""
        self._standing, self._policy = standing, frozen(standing[1])

    def _trust(self, confidence: ConfidenceSet) -> None:
        self._confidence, self._polytope = confidence, confidence.polytope
