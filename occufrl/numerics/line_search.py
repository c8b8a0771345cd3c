"""Backtracking, for Newton's method on a system of equations."""

from collections.abc import Iterator

from numba.extending import register_jitable

_ARMIJO = 1e-4


def step_lengths(first: float = 1.0, *, shrink: float = 0.5, shortest: float) -> Iterator[float]:
    """The lengths to try in turn. The first is tried however short it is."""
    yield first
    while (first := first * shrink) >= shortest:
        yield first


@register_jitable  # type: ignore[untyped-decorator]
def decreases_enough(norm: float, before: float, length: float) -> bool:
    """Armijo's condition on the residual's norm, after this share of a Newton step."""
    return norm < (1 - _ARMIJO * length) * before
