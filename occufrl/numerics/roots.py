"""Roots of monotone functions: many cheap ones at once, or one that is dear to call."""

import math
from collections.abc import Callable

import numpy as np

from occufrl._inputs import Floats

_MAX_STEPS = 200
_MOST_GROWTH = 100.0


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


def falling_root(
    function: Callable[[float], float], start: float, natural: float, most: float = math.inf
) -> None:
    """Call a falling function of t ≥ 0 until it returns 0, or t is pressed against 0 or `most`.

    It takes secant steps within a bracket, in ln t where the last two differ much. Until the root
    is bracketed, t goes to its `natural` size and then grows a hundredfold at most. If rounding
    ends the search, the last call is above the root.
    """
    low, high, point, tried = -1.0, math.inf, start, list[tuple[float, float]]()
    for _ in range(_MAX_STEPS):
        value = function(point)
        if value == 0 or point == (most if value > 0 else 0):
            return
        low, high = (point, high) if value > 0 else (low, point)
        if high - low <= 1e-15 * high < math.inf:
            break
        tried.append((point, value))
        point = _secant(*tried[-2:]) if len(tried) > 1 else point * math.exp(math.tanh(value))
        slow = len(tried) > 2 and abs(value) > abs(tried[-3][1]) / 2
        if high == math.inf:
            farthest = min(most, max(natural, _MOST_GROWTH * low))
            point = min(point, farthest) if point > low and not slow else farthest
        elif slow or not max(low, 0) < point < high:
            middle = math.sqrt(low * high) if low > 0 else high / 10
            point = 0.0 if low < 0 else middle if high > 2 * low else (low + high) / 2
    if value > 0 and high < math.inf:
        function(high)


def _secant(earlier: tuple[float, float], latest: tuple[float, float]) -> float:
    (before, old_value), (point, value) = earlier, latest
    if value == old_value:
        return math.nan
    share = value / (old_value - value)
    if before > 0 and point > 0 and not 0.5 < point / before < 2:
        return point * math.exp(min(share * math.log(point / before), 100))
    return point + share * (point - before)
