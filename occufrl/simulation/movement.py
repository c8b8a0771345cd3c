"""How far a learner's policy has moved."""

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.learners.base import Learner, State
from occufrl.models.layered import MDP
from occufrl.simulation.recorders import Recorder, Totals


class Movement(Recorder):
    """The largest share of decisions that differ from the first policy's, at the curves' points.

    That share is Σ_x q_t(x)·½‖π_t(·|x) − π_1(·|x)‖₁ / H. The learner must not have played yet.
    """

    def __init__(self, learner: Learner, mdp: MDP) -> None:
        self.moved = 0.0
        self._first = mdp.layout.as_policy(learner.policy)

    def add(self, learner: Learner, tables: Floats, marks: Integers, totals: Totals) -> None:
        if len(marks):
            policies = totals.policies
            if len(policies) < len(marks):
                policies = np.append(policies, [learner.layout.as_policy(learner.policy)], axis=0)
            visits = totals.world.polytope._state_masses(policies)[:, :, None]
            changed = (visits * np.abs(policies - self._first)).sum(axis=(1, 2))
            self.moved = max(self.moved, float((changed / visits.sum(axis=(1, 2))).max() / 2))

    def get_state(self) -> State:
        return {"moved": self.moved}

    def set_state(self, state: State) -> None:
        self.moved = float(state["moved"])
