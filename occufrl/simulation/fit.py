"""Whether a learner, a model and an adversary belong together."""

from typing import Any

import numpy as np

from occufrl.adversaries import Reactive
from occufrl.adversaries.named import not_linear
from occufrl.environments.environment import Environment
from occufrl.errors import InputError
from occufrl.learners.base import Learner
from occufrl.learners.linear import LinearLearner
from occufrl.models.factored import FactoredMDP
from occufrl.models.layered import MDP, require_any_mdp
from occufrl.models.layout import Layout
from occufrl.models.repetition import RepeatedKernel


def _ending(layout: Layout) -> tuple[object, ...]:
    return layout.has_cycles, layout.average, layout.discount, layout.at_goal.tobytes()


def _same_moves(one: Any, other: Any) -> bool:
    if one is other:
        return True
    if one.layout.factored or other.layout.factored:
        factors = (
            (vars(one).get(name), vars(other).get(name)) for name in ("_vectors", "_arrivals")
        )
        return all(np.array_equal(*pair) for pair in factors)
    ours, theirs = one._kernel, other._kernel
    if isinstance(ours, RepeatedKernel) and isinstance(theirs, RepeatedKernel):
        left, right = ours.block, theirs.block
    else:
        left, right = one.kernel, other.kernel
    alike = one.layout.shape == other.layout.shape and left.shape == right.shape
    return alike and bool(abs(left - right).max() <= 1e-12)


def check_fit(learner: Learner, mdp: MDP | FactoredMDP, adversary: Any) -> None:
    if not isinstance(learner, Learner):
        raise InputError(f"learner must be a Learner, as make_learner returns, not {learner!r}")
    ours = (mdp if isinstance(mdp, FactoredMDP) else require_any_mdp(mdp)).layout
    if isinstance(learner, LinearLearner):
        learner._list_states(ours)
    theirs = learner.layout
    if ours.layer_sizes != theirs.layer_sizes or not np.array_equal(
        ours.available, theirs.available
    ):
        raise InputError(
            f"the learner was made for {theirs}, but the model has other layers or actions"
        )
    if _ending(ours) != _ending(theirs):
        raise InputError("the learner was made for a model with another horizon, discount or goal")
    if ours.factored and isinstance(adversary, Reactive):
        raise InputError(not_linear("reactive"))
    if isinstance(adversary, Environment) and not _same_moves(adversary.mdp, mdp):
        raise InputError(
            "an environment draws its own next states, so mdp must be its model; "
            "to use only its mean losses, pass env.losses"
        )
