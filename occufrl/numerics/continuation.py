"""Continuation: a hard problem is reached through easier ones, each started from the last."""

import math
from collections.abc import Iterator

from numba.extending import register_jitable

_MAX_STAGES = 300
_MOST_GROWTH = 1e3


@register_jitable  # type: ignore[untyped-decorator]
def next_growth(growth: float, solved: bool, haste: float) -> float:
    """The next stage's factor: `haste` times larger, or half as far in logs after a failure."""
    return min(growth * haste, _MOST_GROWTH) if solved else math.sqrt(growth)


class Continuation:
    """The values of a parameter t that grows geometrically from `first` to `last`.

    The caller solves a stage for each value. Unless it then calls `retreat`, the stage counts as
    solved and t becomes `reached`. The values end early once t would grow by under `least_growth`.
    """

    def __init__(
        self,
        first: float,
        last: float = 1.0,
        *,
        reached: float = 0.0,
        growth: float = 4.0,
        least_growth: float = 1.01,
    ) -> None:
        self.reached, self._first, self._last = reached, first, last
        self._growth, self._least_growth, self._failed = growth, least_growth, False

    @property
    def finished(self) -> bool:
        """Whether the last stage was solved."""
        return self.reached == self._last

    def __iter__(self) -> Iterator[float]:
        value = self._first
        for _ in range(_MAX_STAGES):
            if self.finished or self._growth < self._least_growth:
                return
            value, self._failed = min(value, self._last), False
            yield value
            if self._failed:
                tried = value / self.reached if self.reached else self._growth
                self._growth = next_growth(tried, False, 1.0)
            else:
                self.reached = value
            value = self.reached * self._growth or value / 10

    def retreat(self) -> None:
        """The stage failed. Go half as far in ln t, or ten times less far if none has succeeded."""
        self._failed = True

    def hasten(self, factor: float) -> None:
        """The stage was easy, so let t grow by this factor more."""
        self._growth = next_growth(self._growth, True, factor)
