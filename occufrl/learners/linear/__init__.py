"""Learners that see a state only through its features. docs/features.md describes them."""

from typing import Any

from occufrl.learners.linear.fits import CorrectedFit, RidgeFit
from occufrl.learners.linear.learner import LinearLearner
from occufrl.learners.registry import named
from occufrl.models.features import Features
from occufrl.models.layout import Layout

__all__ = ["LinearLearner"]


@named("linear-po", transitions="features")
def linear_policy_optimization(
    model: Features | Layout,
    episodes: int,
    *,
    features: Any = None,
    pooled: bool | None = None,
    bonus: float = 1.0,
    landmarks: int | None = None,
) -> LinearLearner:
    """A softmax of least-squares estimates and a bonus, after Luo, Wei and Lee (2021)."""
    return LinearLearner(model, features, CorrectedFit, bonus, pooled, landmarks)


@named("lsvi-ucb", transitions="features")
def least_squares_value_iteration(
    model: Features | Layout,
    episodes: int,
    *,
    features: Any = None,
    pooled: bool | None = None,
    bonus: float = 1.0,
    landmarks: int | None = None,
) -> LinearLearner:
    """Greedy on optimistic least-squares values (Jin, Yang, Wang and Jordan, 2020)."""
    return LinearLearner(model, features, RidgeFit, bonus, pooled, landmarks)
