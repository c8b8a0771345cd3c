"""The entropic projection of transition rows on their plausible sets, in NumPy."""

import numpy as np

from occufrl.numerics.roots import increasing_root
from occufrl.solving import Floats, Integers, Problem

# Where some bounds add up to exactly 1, aiming just short of it picks the least c that fits.
_WHOLE = 1 - 2e-15


def log_sums(logs: Floats, starts: Integers) -> Floats:
    """ln Σ exp over the runs that begin at `starts`."""
    return np.logaddexp.reduceat(logs, starts)


def entropic_rows(
    problem: Problem, cost: Floats, pairs: slice, moves: slice, starts: Integers
) -> Floats:
    """ln of argmin Σ p (cost + ln p) over the plausible rows of one layer.

    On a box p = clip(c·e^−cost, lower, upper). On a ball p = clip(centre, a·e^−cost, b·e^−cost),
    where a raises entries by radius/2 in all and b lowers others by as much.
    """
    sets = problem.polytope.row_sets
    assert sets is not None
    row = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(cost)))
    log_weight = -cost - log_sums(-cost, starts)[row]
    log_lower, log_upper = np.log(sets.lower[moves]), np.log(sets.upper[moves])

    def scaled(low: Floats | float, high: Floats | float, total: Floats | float) -> Floats:
        """ln(c·weight), for the c at which its clipped entries sum to `total`."""

        def residual(log_c: Floats) -> tuple[Floats, Floats]:
            free = log_c[row] + log_weight
            entries = np.exp(free.clip(low, high))
            moving = entries * ((low < free) & (free < high))
            return np.add.reduceat(entries, starts) - total, np.add.reduceat(moving, starts)

        highest = 1 - np.minimum.reduceat(log_weight, starts)
        return increasing_root(residual, np.full(len(starts), -40.0), highest)[row] + log_weight

    if not sets.is_ball:
        return scaled(log_lower, log_upper, _WHOLE).clip(log_lower, log_upper)
    half = sets.radius[pairs] / 2
    distance = np.add.reduceat(np.abs(np.exp(log_weight) - sets.lower[moves]), starts)
    raised, lowered = scaled(log_lower, np.inf, 1 + half), scaled(-np.inf, log_upper, _WHOLE - half)
    on_edge = np.where(half[row] > 0, log_lower.clip(raised, lowered), log_lower)
    return np.where(((distance <= 2 * half) | (half >= 1))[row], log_weight, on_edge)
