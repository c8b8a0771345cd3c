"""Learners that see a state only through its features. docs/features.md describes them."""

from functools import partial

from occufrl.learners.linear.fits import CorrectedFit, RidgeFit
from occufrl.learners.linear.learner import LinearLearner
from occufrl.learners.registry import named

__all__ = ["LinearLearner"]


named(
    "linear-po",
    transitions="features",
    doc="A softmax of least-squares estimates and a bonus, after Luo, Wei and Lee (2021).",
)(partial(LinearLearner, CorrectedFit))
named(
    "lsvi-ucb",
    transitions="features",
    doc="Greedy on optimistic least-squares values (Jin, Yang, Wang and Jordan, 2020).",
)(partial(LinearLearner, RidgeFit))
