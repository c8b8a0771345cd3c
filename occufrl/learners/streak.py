"""How the parts of a learner say what compiled code may do in their place."""

from collections.abc import Callable
from typing import Any, NamedTuple

from occufrl.passes.forms import Network, Stretch, World
from occufrl.solving.streaks import FastPath, Runner, Streak


class Streaks(NamedTuple):
    """A learner's use of a solver's fast path: where it stands, and how it takes in the result."""

    path: FastPath
    runner: Callable[[World, Stretch], Runner]
    keep: Callable[[Streak], None]
    network: Network  # on which it knows its policy's occupancy
    tuned: bool

    @property
    def kind(self) -> tuple[FastPath, bool]:
        """Runs of equal kinds can go side by side."""
        return self.path, self.tuned


def compiled_form(part: object) -> Any:
    """What the part's own class declares in `_compiled`, or None.

    A declaration is not inherited, since a subclass may change what the part does.
    """
    declared = vars(type(part)).get("_compiled")
    return None if declared is None else declared(part)
