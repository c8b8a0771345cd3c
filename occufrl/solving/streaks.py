"""A solver's fast path: many steps in one call, one after another or side by side."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from occufrl._inputs import Floats
from occufrl.passes.forms import Rule, Stretch, World

if TYPE_CHECKING:
    from occufrl.solving.problem import Problem
    from occufrl.solving.step import Step


class Runner(NamedTuple):
    """Where a learner stands before a stretch of episodes."""

    rule: Rule
    step: "Step"
    total: Floats  # the sum of the loss estimates
    memory: Floats  # of a rule that tunes itself, and else empty
    tally: float
    world: World
    stretch: Stretch


class Streak(NamedTuple):
    """Where a learner stands after the first `episodes` of a stretch."""

    episodes: int
    step: "Step"
    total: Floats  # the sum of the loss estimates
    estimate: Floats  # the latest of them
    memory: Floats
    tally: float
    worst_residual: float
    worst_gap: float


class FastPath(Protocol):
    """For one polytope and regularizer. Each step has the bits that `solve` would give it.

    Equal fast paths can take each other's runners. None stands for work left to the general path.
    """

    @property
    def width(self) -> int:
        """How many runs it is worth taking at once."""

    def play(self, runners: Sequence[Runner]) -> list[Streak | None]:
        """Play what it can of stretches of one length. All rules tune themselves, or none."""

    def solve(self, problems: "Sequence[Problem]") -> "list[Step | None]":
        """Cold steps that differ only in their costs."""
