"""Online learners, and the parts from which they are built."""

# Importing a module registers its learners.
from occufrl.learners import (  # noqa: F401
    adaptive,
    bandits,
    constrained,
    linear,
    occupancy,
    policy_gradient,
    policy_optimization,
    ppo,
    stochastic,
)
from occufrl.learners.base import Learner
from occufrl.learners.decomposition import performance_difference
from occufrl.learners.ftrl import FTRL
from occufrl.learners.history import Adaptive, History
from occufrl.learners.registry import learner_names, learner_options, make_learner

__all__ = [
    "FTRL",
    "Adaptive",
    "History",
    "Learner",
    "learner_names",
    "learner_options",
    "make_learner",
    "performance_difference",
]
