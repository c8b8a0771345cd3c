"""What a learner that may or may not know the transitions starts from."""

from typing import Any, NamedTuple, TypeVar

from occufrl.confidence import ConfidenceSet, Width
from occufrl.errors import InputError
from occufrl.learners.base import NO_CYCLES
from occufrl.models.layered import MDP
from occufrl.models.layout import Layout

Model = TypeVar("Model", bound=MDP)


class SetOptions(NamedTuple):
    """The options of a learner's `ConfidenceSet`.

    A recipe with a parameter `sets` takes each of them as an option of its own.
    """

    kind: str | None = None
    pooled: bool | None = False
    delta: float | None = None
    width: Width | None = None
    width_scale: float = 1.0
    support: Any = None

    def confidence(
        self,
        layout: Layout,
        episodes: int,
        *,
        kind: str = "box",
        delta: float = 0.05,
        box_width: Width | None = None,
    ) -> ConfidenceSet:
        """An empty set. The keywords are the learner's usual values, for the options left open."""
        if layout.has_cycles:
            raise InputError(NO_CYCLES)
        kind = kind if self.kind is None else self.kind
        filled = self._replace(
            kind=kind,
            delta=delta if self.delta is None else self.delta,
            width=box_width if self.width is None and kind == "box" else self.width,
        )
        return ConfidenceSet(layout, episodes=episodes, **filled._asdict())

    def knowledge(
        self, model: Model | Layout, episodes: int, **usual: Any
    ) -> Model | ConfidenceSet:
        """The model itself, or `confidence` for a layout."""
        if isinstance(model, Layout):
            return self.confidence(model, episodes, **usual)
        given = self.kind, self.delta, self.width, self.support
        if self.pooled or self.width_scale != 1 or any(one is not None for one in given):
            raise InputError(
                'kind, pooled, delta, width, width_scale and support need transitions="unknown"'
            )
        return model


#: The papers' sets, which count each layer apart, and sets that pool where the model allows.
UNPOOLED, POOLED = SetOptions(), SetOptions(pooled=None)
