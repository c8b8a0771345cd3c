"""What a learner knows of the transitions: the model itself, or only a confidence set."""

import inspect
from collections.abc import Mapping
from functools import cached_property
from typing import Any, cast

from occufrl.confidence import ConfidenceSet, Width
from occufrl.errors import InputError
from occufrl.learners.base import NO_CYCLES
from occufrl.models.layered import MDP
from occufrl.models.layout import Layout
from occufrl.polytopes import OccupancyPolytope, Polytope

#: What a recipe with a parameter `**sets` takes: all that follows the layout and the episodes.
SET_OPTIONS = list(inspect.signature(ConfidenceSet).parameters)[2:]


class Knowledge:
    """Learners ask this, and never look at the type of what they were `given`.

    One of `mdp` and `confidence` is None.
    """

    def __init__(self, given: MDP | ConfidenceSet) -> None:
        if not isinstance(given, MDP | ConfidenceSet):
            raise InputError(
                f"model must be a LayeredMDP, a StationaryMDP or a ConfidenceSet, not {given!r}"
            )
        self.given, self.layout = given, given.layout
        self.mdp = given if isinstance(given, MDP) else None
        self.confidence = given if isinstance(given, ConfidenceSet) else None

    @property
    def exact(self) -> bool:
        """Whether the transitions are known."""
        return self.confidence is None

    @cached_property
    def estimate(self) -> MDP:
        """The model, or the one at the centre of the set."""
        return self.mdp or cast(ConfidenceSet, self.confidence).estimate

    @cached_property
    def polytope(self) -> Polytope:
        """Ω, or Ω_t."""
        return self.confidence.polytope if self.confidence else OccupancyPolytope(self.estimate)

    @property
    def n_pairs(self) -> int:
        """|X||A|, without the pairs that are known to be unreachable."""
        return int((self.layout.available if self.mdp is None else self.mdp.reachable).sum())


def knowledge(
    model: MDP | Layout, episodes: int, sets: Mapping[str, Any], **usual: Any
) -> Knowledge:
    """That of the model itself, or for a layout that of an `empty_set`."""
    if isinstance(model, Layout):
        return Knowledge(empty_set(model, episodes, sets, **usual))
    others = (sets[name] for name in sets.keys() - {"pooled", "width_scale"})
    if sets.get("pooled") or sets.get("width_scale", 1) != 1 or any(v is not None for v in others):
        raise InputError(f'the options {", ".join(SET_OPTIONS)} need transitions="unknown"')
    return Knowledge(model)


def empty_set(
    layout: Layout,
    episodes: int,
    sets: Mapping[str, Any],
    *,
    box_width: Width | None = None,
    **usual: Any,
) -> ConfidenceSet:
    """A set with the user's options `sets`, and the learner's `usual` ones for those left open."""
    if layout.has_cycles:
        raise InputError(NO_CYCLES)
    left_open = {name for name in ("kind", "delta") if sets.get(name) is None}
    options = usual | {name: sets[name] for name in sets.keys() - left_open}
    if options.get("kind", "box") == "box" and options.get("width") is None:
        options["width"] = box_width
    return ConfidenceSet(layout, episodes=episodes, **options)
