"""Many scalar equations at once."""

from collections.abc import Callable

import numpy as np

from occufrl._inputs import Floats

_MAX_STEPS = 200


def increasing_root(
    function: Callable[[Floats], tuple[Floats, Floats]],
    low: Floats,
    high: Floats,
    start: Floats | None = None,
) -> Floats:
    """Where each entry of an increasing function crosses 0, clipped to [low, high].

    `function` returns its values and its derivatives. Newton's method starts at `start` or `high`,
    and bisection takes over wherever a step leaves the bracket or fails to shrink.
    """
    point = high if start is None else start
    last_move = earlier_move = 2 * (high - low)
    settled = np.zeros(point.shape, dtype=bool)
    with np.errstate(all="ignore"):
        for _ in range(_MAX_STEPS):
            value, derivative = function(point)
            low, high = np.where(value > 0, low, point), np.where(value >= 0, point, high)
            newton = point - value / derivative
            move = np.abs(newton - point)
            good = (low <= newton) & (newton <= high) & np.isfinite(derivative)
            close = good & (np.abs(value) <= 1e-9) & (move <= 1e-9 * np.abs(point) + 1e-15)
            following = np.where(
                close | good & (move <= earlier_move / 2), newton, (low + high) / 2
            )
            earlier_move, last_move = last_move, np.abs(following - point)
            point = np.where(settled, point, following)
            settled |= close | (last_move <= 1e-15 * np.abs(point))
            if settled.all():
                break
    return point
