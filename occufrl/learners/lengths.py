"""The terms of a default rate, where episodes have no fixed length."""

from types import SimpleNamespace
from typing import cast

from occufrl.learners.rates import Tradeoff, positive_log, tradeoff
from occufrl.models.layered import MDP, LayeredMDP
from occufrl.models.stationary import StationaryMDP
from occufrl.regularizers import SHANNON, Regularizer


def usual_length(mdp: MDP) -> float:
    """H, or else the least expected number of steps, which is 1/(1 − γ) without a goal.

    With average reward it is 1, since q and the estimates are per step.
    """
    if mdp.layout.average:
        return 1.0
    if mdp.layout.has_cycles:
        return max(1.0, cast(StationaryMDP, mdp)._least_length)
    return mdp.layout.horizon


def any_tradeoff(
    regularizer: Regularizer, mdp: MDP, episodes: int, *, full: bool, mirror: bool
) -> Tradeoff:
    """`tradeoff`, with `usual_length` for H. Repeated visits void its proof."""
    if not mdp.layout.has_cycles:
        return tradeoff(regularizer, cast(LayeredMDP, mdp), episodes, full=full, mirror=mirror)
    length = usual_length(mdp)
    alike = cast(
        LayeredMDP, SimpleNamespace(horizon=length, _folded=mdp._folded, layout=mdp.layout)
    )
    terms = tradeoff(regularizer, alike, episodes, full=full, mirror=mirror)._replace(proven=False)
    if regularizer == SHANNON:  # all visits can fall on one pair
        return terms._replace(range=length * positive_log(mdp._folded.n_pairs))
    return terms
