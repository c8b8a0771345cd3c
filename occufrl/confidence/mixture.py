"""Intervals for a probability that hold at all times, from Robbins' mixture martingale."""

import math

import numpy as np
from scipy.special import betaln

from occufrl._inputs import Floats

# Newton's method needs about log2(n)/2 steps, and every iterate is a valid bound.
_MAX_STEPS = 100


def mixture_interval(hits: Floats, trials: Floats, error: float) -> tuple[Floats, Floats]:
    """The ends of {p : p^k (1 − p)^(n−k) ≥ error·B(k + ½, n − k + ½)/B(½, ½)}.

    The right side over the left is a martingale at the true p. By Ville's inequality, that p
    leaves the interval at some n with probability at most `error`.
    """
    misses = trials - hits
    level = math.log(error / math.pi) + betaln(hits + 0.5, misses + 0.5)
    return np.exp(_log_least(hits, misses, level)), -np.expm1(_log_least(misses, hits, level))


def _log_least(hits: Floats, misses: Floats, level: Floats) -> Floats:
    """The least u = ln p with hits·u + misses·ln(1 − e^u) ≥ level.

    The left side is concave in u, so Newton's method rises to the root from level/hits.
    """
    least, some = np.full(len(hits), -np.inf), hits > 0
    hits, misses, level = hits[some], misses[some], level[some]
    log_p = level / hits
    for _ in range(_MAX_STEPS):
        rest = -np.expm1(log_p)
        rise = (level - hits * log_p - misses * np.log(rest)) / (hits + misses - misses / rest)
        log_p += rise.clip(0)
        if not (rise > -1e-10 * log_p).any():
            break
    least[some] = log_p
    return least
