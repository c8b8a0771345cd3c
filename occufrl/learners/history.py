"""What the parts of an FTRL learner may look at."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from occufrl._inputs import Floats
from occufrl.confidence import ConfidenceSet
from occufrl.errors import InputError
from occufrl.learners.q_estimates import visit_probability
from occufrl.models.episode import Episode
from occufrl.models.layout import Layout
from occufrl.polytopes import Polytope
from occufrl.solving import Step


class History(NamedTuple):
    """What an `FTRL` learner has seen. Its arrays must not be changed."""

    layout: Layout
    rounds: int  # episodes so far
    since_restart: int  # episodes in `total`
    total: Floats  # the sum of the loss estimates
    estimate: Floats  # the latest estimate, or zeros
    tally: Any = 0.0  # the sum of what the learner's `tally` function returned
    step: Step | None = None  # the latest step solved
    confidence: ConfidenceSet | None = None
    memory: Floats | None = None  # what the learner's `memory` function last returned
    hint: Floats | None = None  # the guess with which `step` was solved, if the learner makes one

    def visit_probability(self, episode: Episode) -> Floats:
        """q(x_h, a_h) of the latest step's policy, or its upper bound if the kernel is unknown.

        If the episode carries the policy that played it, this is the larger of the two policies'.
        With average reward it is the expected visits in the block, given its first state.
        """
        assert self.step is not None
        if self.confidence is None:
            return self._visits(episode)[episode.states, episode.actions]
        polytope = self.confidence.polytope
        upper = visit_probability(polytope, self.step.policy, episode)
        if episode.policy is None:
            return upper
        return np.maximum(upper, visit_probability(polytope, episode.policy, episode))

    def _visits(self, episode: Episode) -> Floats:
        """`visit_probability` at every pair, for known transitions."""
        step = self.step
        assert step is not None
        if self.layout.average:
            return step.polytope._expected_visits(step.policy, episode)
        if episode.policy is None:
            return step.occupancy
        return np.maximum(step.occupancy, step.polytope._occupancy(episode.policy))

    def _played(self, episode: Episode) -> tuple[Floats, Floats]:
        """The policy that played the episode, and its occupancy."""
        assert self.step is not None
        if self.confidence is not None:
            raise InputError("this estimator needs the exact occupancy, and so known transitions")
        if episode.policy is None:
            return self.step.policy, self.step.occupancy
        return episode.policy, self.step.polytope._occupancy(episode.policy)


def step_of_policy(polytope: Polytope, policy: Floats) -> Step:
    """The policy's point under the network's kernel, in logs, since its occupancy may underflow."""
    with np.errstate(divide="ignore"):
        point = polytope._geometry().point_of(np.log(policy.take(polytope._folded.pairs)))
    return Step(polytope, point, 0.0, None, 0.0, 0, "given", np.zeros(polytope.layout.horizon))


@dataclass(frozen=True)
class Adaptive:
    """A learning rate or a regularizer that `rule(history)` chooses before each step."""

    rule: Callable[[History], Any]
