"""Who chooses each episode's losses."""

from occufrl.adversaries.base import Adversary
from occufrl.adversaries.named import as_adversary as as_adversary
from occufrl.adversaries.named import make_adversary
from occufrl.adversaries.reacting import Function, Reactive
from occufrl.adversaries.tables import (
    Bernoulli,
    Corrupted,
    Drifting,
    Fixed,
    Gap,
    Given,
    LowerBound,
    Switching,
)

__all__ = [
    "Adversary",
    "Bernoulli",
    "Corrupted",
    "Drifting",
    "Fixed",
    "Function",
    "Gap",
    "Given",
    "LowerBound",
    "Reactive",
    "Switching",
    "make_adversary",
]
