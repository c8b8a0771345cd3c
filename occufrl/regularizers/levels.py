"""The step at each state alone, given its mass, for any separable regularizer."""

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.numerics.roots import increasing_root
from occufrl.regularizers.base import Regularizer


def fill_states(
    regularizer: Regularizer, action_values: Floats, state: Integers, log_mass: Floats
) -> tuple[Floats, Floats, Floats]:
    """v(x) with Σ_a (φ′)⁻¹(v(x) − Q(x,a)) = mass(x), ln π of that row, and ln of its own mass."""
    starts = np.flatnonzero(np.diff(state, prepend=-1))
    least = np.minimum.reduceat(action_values, starts)
    excess = action_values - least[state]

    def row(level: Floats) -> tuple[Floats, Floats]:
        log_q = regularizer.log_inverse(level[state] - excess)
        return log_q, np.logaddexp.reduceat(log_q, starts)

    def residual(level: Floats) -> tuple[Floats, Floats]:
        log_q, log_total = row(level)
        policy = np.exp(log_q - log_total[state])
        rates = np.where(policy > 1e-300, policy / regularizer.curvature(log_q), 0.0)
        return log_total - log_mass, np.add.reduceat(rates, starts)

    # The levels at which an action gets an even share of the mass, and at which it gets all.
    even = excess + regularizer.slope((log_mass - np.log(np.bincount(state)))[state])
    whole = excess + regularizer.slope(log_mass[state])
    high = np.fmin(np.maximum.reduceat(even, starts), np.minimum.reduceat(whole, starts))
    level = increasing_root(residual, np.minimum.reduceat(even, starts), high)
    log_q, log_total = row(level)
    return least + level, log_q - log_total[state], log_total
