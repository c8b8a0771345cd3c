"""Backtracking, and the damped Newton method that it makes for a system of equations."""

from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

import numpy as np
from numba.extending import register_jitable

from occufrl._inputs import Floats
from occufrl.errors import SolverError

#: The share of the predicted gain that a step must achieve.
ARMIJO = 1e-4


class _HasResidual(Protocol):
    @property
    def residual(self) -> Floats: ...


Iterate = TypeVar("Iterate", bound=_HasResidual)


def step_lengths(first: float = 1.0, *, shrink: float = 0.5, shortest: float) -> Iterator[float]:
    """The lengths to try in turn. The first is tried however short it is."""
    yield first
    while (first := first * shrink) >= shortest:
        yield first


@register_jitable  # type: ignore[untyped-decorator]
def decreases_enough(norm: float, before: float, length: float) -> bool:
    """Armijo's condition on the residual's norm, after this share of a Newton step."""
    return norm < (1 - ARMIJO * length) * before


def damped_newton(
    here: Iterate,
    line: Callable[[Iterate], Callable[[float], Iterate | None]],
    tolerance: float,
    *,
    shortest: float,
    limit: int,
) -> tuple[Iterate, int, bool]:
    """The last iterate, the number of steps, and whether max |residual| is within the tolerance.

    `line(here)` finds Newton's direction, and returns the function from a length to the iterate
    there. A `SolverError` from it, as for a singular matrix, ends the search.
    """
    for steps in range(limit):
        if np.abs(here.residual).max() <= tolerance:
            return here, steps, True
        try:
            along, before = line(here), np.linalg.norm(here.residual)
        except SolverError:
            break
        for length in step_lengths(shortest=shortest):
            trial = along(length)
            if trial and decreases_enough(np.linalg.norm(trial.residual), before, length):
                here = trial
                break
        else:
            break
    return here, steps, False
