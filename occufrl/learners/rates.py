"""Default learning rates and regret bounds of FTRL. docs/learners.md derives them."""

import math
from typing import NamedTuple

import numpy as np

from occufrl.models.layered import MDP
from occufrl.regularizers import SHANNON, Euclidean, LogBarrier, Regularizer, Shannon, Tsallis
from occufrl.regularizers.coupled import separable_counterpart


class Tradeoff(NamedTuple):
    """E[regret] ≤ range/η + η·stability·T + drift·T, if `proven`."""

    range: float
    stability: float
    drift: float = 0.0
    proven: bool = True

    def best_rate(self, episodes: int) -> float:
        """The η that minimises `bound`."""
        return math.sqrt(self.range / (self.stability * episodes))

    def bound(self, eta: float, episodes: int) -> float:
        """The bound on the mean regret at this rate."""
        return self.range / eta + (eta * self.stability + self.drift) * episodes


def positive_log(value: float) -> float:
    """ln(value), or ln 2 where there is nothing to choose, so that a default rate is positive."""
    return math.log(value if value > 1 else 2)


def tradeoff(
    regularizer: Regularizer, mdp: MDP, episodes: int, *, full: bool, mirror: bool
) -> Tradeoff:
    """The range of ψ over the model's occupancies, and the stability of a step."""
    terms = _on_pairs(separable_counterpart(regularizer), mdp, episodes, full, mirror)
    if mdp.layout.has_cycles and regularizer == SHANNON:  # all visits can fall on one pair
        terms = terms._replace(range=mdp._usual_length * positive_log(mdp._folded.n_pairs))
    # The rate stays sensible for a coupled ψ and for repeated visits, but the proof does not hold.
    if mdp.layout.has_cycles or not regularizer._separable:
        terms = terms._replace(proven=False)
    return terms


def _on_pairs(
    regularizer: Regularizer, mdp: MDP, episodes: int, full: bool, mirror: bool
) -> Tradeoff:
    """`tradeoff` for a sum over the pairs, in a model with layers."""
    horizon, pairs = mdp._usual_length, mdp._folded.n_pairs
    kind = type(regularizer)
    if kind is Shannon:
        choices = pairs / horizon if full or mirror else pairs
        return Tradeoff(horizon * positive_log(choices), horizon if full else pairs)
    if isinstance(regularizer, Tsallis) and kind is Tsallis:
        alpha = regularizer.alpha
        spread = horizon if full else horizon ** (1 - alpha) * pairs**alpha
        return Tradeoff(horizon**alpha * pairs ** (1 - alpha) / (1 - alpha), spread / (2 * alpha))
    if kind is LogBarrier:
        return Tradeoff(pairs * positive_log(episodes), horizon / 2, drift=horizon / episodes)
    if kind is Euclidean and full:
        return Tradeoff(horizon / 2, pairs / 2)

    # The same two terms, read off at an evenly spread q. They give a sensible rate but no bound.
    phi = regularizer.on_pairs(mdp.layout, mdp._folded.pairs)
    q = np.full(pairs, min(horizon / pairs, 0.5))
    at_vertex = q * phi.value(np.ones(pairs)) + (1 - q) * phi.value(q / max(episodes, 10))
    stability = np.sum((1 if full else 1 / q) / phi.second_derivative(q)) / 2
    return Tradeoff(
        max(float(np.sum(at_vertex - phi.value(q))), 1e-6), float(stability), proven=False
    )
