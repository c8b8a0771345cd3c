"""The named learners that step over occupancy measures."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occufrl import _inputs
from occufrl._inputs import Floats
from occufrl.confidence import bernstein_width
from occufrl.errors import InputError
from occufrl.estimators import Estimator, ImportanceWeighting
from occufrl.learners.base import NO_TOTALS
from occufrl.learners.feedback import NO_WEIGHTS, Feedback, feedback_model
from occufrl.learners.ftrl import FTRL, Rate
from occufrl.learners.history import Adaptive, History
from occufrl.learners.knowledge import empty_set, knowledge
from occufrl.learners.linear.estimator import LeastSquares
from occufrl.learners.rates import Tradeoff, positive_log, tradeoff
from occufrl.learners.registry import named
from occufrl.models.episode import Episode
from occufrl.models.layered import MDP, LayeredMDP
from occufrl.models.layout import Layout
from occufrl.regularizers import SHANNON, LogBarrier, Regularizer, Tsallis, as_regularizer
from occufrl.solving import Budget, Solver


def _known_transitions(
    mirror: bool,
    mdp: MDP,
    episodes: int,
    *,
    regularizer: Regularizer | str = SHANNON,
    eta: Rate | None = None,
    gamma: float = 0.0,
    baseline: float = 0.0,
    feedback: str = "bandit",
    estimator: Estimator | None = None,
    features: Any = None,
    hint: Callable[[History], ArrayLike] | None = None,
    initial_policy: ArrayLike | None = None,
    share: float = 0.0,
    constraints: Sequence[Budget] = (),
    solver: Solver | str = "auto",
) -> FTRL:
    """FTRL or mirror descent over Ω, at the rate that minimises the theory's bound."""
    regularizer, shown = as_regularizer(regularizer), feedback_model(feedback)
    terms = tradeoff(regularizer, mdp, episodes, full=shown.full, mirror=mirror)
    if shown.total_only:
        terms = _for_totals(terms, mdp.horizon)
    if features is not None:
        if estimator is not None:
            raise InputError("give either features= or estimator=, not both")
        estimator = LeastSquares(mdp, features, shown, gamma=gamma, baseline=baseline)
        gamma = baseline = 0.0
        if regularizer == SHANNON:
            terms = terms._replace(stability=estimator.rank)
    eta = terms.best_rate(episodes) * _tracking(share, mdp.layout, episodes) if eta is None else eta
    textbook = (
        not (baseline or estimator or hint or constraints or share) and initial_policy is None
    )
    weighting = _estimator(estimator, shown, gamma, baseline)
    bound = None
    if textbook and shown.textbook and terms.proven and isinstance(eta, Real):
        biased = terms._replace(drift=terms.drift + gamma * mdp._folded.n_pairs)
        bound = partial(biased.bound, float(eta))
    return FTRL(
        mdp,
        eta=eta,
        regularizer=regularizer,
        estimator=weighting,
        hint=hint,
        feedback=feedback,
        mirror=mirror,
        share=share,
        initial_policy=initial_policy,
        constraints=constraints,
        solver=solver,
        bound=bound,
    )


def _unknown_transitions(
    mirror: bool,
    layout: Layout,
    episodes: int,
    *,
    on: str = "pairs",
    feedback: str = "bandit",
    regularizer: Regularizer | str = SHANNON,
    eta: Rate | None = None,
    gamma: float | None = None,
    baseline: float = 0.0,
    estimator: Estimator | None = None,
    hint: Callable[[History], ArrayLike] | None = None,
    share: float = 0.0,
    constraints: Sequence[Budget] = (),
    solver: Solver | str = "auto",
    **sets: Any,
) -> FTRL:
    """FTRL or mirror descent over Ω_t, weighting by the upper occupancy bound."""
    regularizer, shown = as_regularizer(regularizer), feedback_model(feedback)
    if shown.total_only and estimator is None:
        raise InputError(NO_TOTALS)
    confidence, full = empty_set(layout, episodes, sets), shown.full
    horizon, pairs, delta = layout.horizon, int(layout.available.sum()), confidence.delta
    if not mirror:
        rate = tradeoff(
            regularizer, confidence.estimate, episodes, full=full, mirror=False
        ).best_rate(episodes)
    elif full:
        rate = math.sqrt(positive_log(layout.n_states * pairs / horizon**2) / episodes)
    else:
        rate = math.sqrt(horizon * math.log(horizon * pairs / delta) / (episodes * pairs))
    if gamma is None:
        gamma = rate if mirror and shown.takes_gamma and estimator is None else 0.0
    return FTRL(
        confidence,
        eta=rate * _tracking(share, layout, episodes) if eta is None else eta,
        regularizer=regularizer,
        estimator=_estimator(estimator, shown, gamma, baseline),
        hint=hint,
        feedback=feedback,
        mirror=mirror,
        share=share,
        on=on,
        constraints=constraints,
        solver=solver,
    )


named(
    "ftrl", cycles=True, doc="The lecture's Algorithm 1: FTRL over Ω on importance-weighted losses."
)(partial(_known_transitions, False))
named("o-reps", cycles=True, doc="Zimin and Neu (2013): mirror descent over Ω, from argmin ψ.")(
    partial(_known_transitions, True)
)
named(
    "ftrl-optimistic",
    transitions="unknown",
    doc="Algorithm 1 on pairs over Ω_t, weighting by the upper occupancy bound.",
)(partial(_unknown_transitions, False))
named(
    "uob-reps",
    transitions="unknown",
    doc="After Jin, Jin, Luo, Sra and Yu (2020): mirror descent on triples over a box.",
)(partial(_unknown_transitions, True, on="triples"))
named(
    "uc-o-reps",
    transitions="unknown",
    doc="After Rosenberg and Mansour (2019): mirror descent on triples over an L1 ball.",
)(partial(_unknown_transitions, True, on="triples", kind="l1", feedback="full"))


@named("bobw", transitions="either")
def best_of_both_worlds(
    model: LayeredMDP | Layout,
    episodes: int,
    *,
    beta: float | None = None,
    eta: float = 1.0,
    constraints: Sequence[Budget] = (),
    solver: Solver | str = "auto",
    **sets: Any,
) -> FTRL:
    """Jin, Huang and Luo (2021): ψ_t = −√t Σ√q / η − β Σ ln q, with t counted within an epoch."""
    barrier = _inputs.nonnegative("beta", 128 * model.horizon**4 if beta is None else beta)
    hybrid = Adaptive(partial(_hybrid, _inputs.positive("eta", eta), barrier * LogBarrier()))
    known = knowledge(model, episodes, sets, delta=max(episodes, 2) ** -3.0, box_width=_bobw_width)
    return FTRL(
        known.given,
        eta=1.0,
        regularizer=hybrid,
        estimator=None if known.exact else _with_bonus,
        on_estimate=not known.exact,
        restart=not known.exact,
        constraints=constraints,
        solver=solver,
    )


def _hybrid(eta: float, barrier: Regularizer, history: History) -> Regularizer:
    # Tsallis(0.5) is −2 Σ√q.
    return math.sqrt(history.since_restart + 1) / (2 * eta) * Tsallis(0.5) + barrier


def _bobw_width(estimate: Floats, visits: Floats, log_term: float) -> Floats:
    return bernstein_width(estimate, visits + 1, log_term)


def _with_bonus(episode: Episode, history: History) -> Floats:
    """ℓ̂ = ℓ·1{visited}/u − H·min(1, Σ_x′ width)."""
    assert history.confidence is not None
    bonus = history.layout.horizon * history.confidence.widths.clip(max=1)
    return np.asarray(ImportanceWeighting()(episode, history) - bonus)


def _for_totals(terms: Tradeoff, horizon: int) -> Tradeoff:
    """A total of typically H/2 stands in for each loss, and the estimate takes either sign."""
    return terms._replace(stability=terms.stability * max(1, horizon / 2) ** 2, proven=False)


def _tracking(share: float, layout: Layout, episodes: int) -> float:
    """The factor on η for αT switches. Each adds R + H·ln(e/α) to Shannon's range R = H·ln(n/H)."""
    if not _inputs.nonnegative("share", share):
        return 1.0
    choices = positive_log(layout.available.sum() / layout.horizon)
    return math.sqrt(1 + share * episodes * (1 + abs(1 - math.log(share)) / choices))


def _estimator(own: Estimator | None, shown: Feedback, gamma: float, baseline: float) -> Estimator:
    if own is None:
        return shown.adjusted(gamma, baseline)
    if gamma or baseline:
        raise InputError(NO_WEIGHTS)
    return own
