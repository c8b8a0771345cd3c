"""Models with their losses: built in, from Gymnasium, and from files."""

from occufrl.environments.builtin.tabular import (
    combination_lock,
    deep_sea,
    random_layered,
    riverswim,
)
from occufrl.environments.environment import Environment, RewardMap
from occufrl.environments.loading import load

__all__ = [
    "Environment",
    "RewardMap",
    "combination_lock",
    "deep_sea",
    "load",
    "random_layered",
    "riverswim",
]
