"""The named learners that need no tuning."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occufrl._inputs import Floats
from occufrl.confidence import Width, bernstein_width, l1_radius
from occufrl.confidence.sets import pools
from occufrl.errors import InputError
from occufrl.learners import q_estimates
from occufrl.learners.base import NO_TOTALS
from occufrl.learners.batch import PREDICTED
from occufrl.learners.feedback import FEEDBACK, Feedback, feedback_model
from occufrl.learners.ftrl import FTRL
from occufrl.learners.history import Adaptive, History
from occufrl.learners.knowledge import Knowledge, knowledge
from occufrl.learners.linear.estimator import LeastSquares, PredictedLeastSquares
from occufrl.learners.policy_optimization import state_tradeoff
from occufrl.learners.rates import tradeoff
from occufrl.learners.registry import named
from occufrl.learners.self_tuning import (
    ControlVariate,
    Prediction,
    SelfTunedRate,
    compiled_rule,
    worst_case,
)
from occufrl.learners.statewise import Statewise
from occufrl.models.episode import Episode
from occufrl.models.layered import MDP, LayeredMDP
from occufrl.models.layout import Layout
from occufrl.regularizers import SHANNON, Regularizer, as_regularizer
from occufrl.solving import Budget, Solver

# The cap of the control variate, in units of 1/η at the theory's rate. The worst-case bound and
# the time to notice a change grow with it, and the cost of looking for a change falls.
_CAP, _ANYTIME_CAP = 2.0, 2.5
# The range of a barrier grows with ln T. The anytime rule takes it at this T.
_USUAL_EPISODES = 10_000


def _self_tuning_ftrl(
    anytime: bool,
    model: MDP | Layout,
    episodes: int,
    *,
    regularizer: Regularizer | str = SHANNON,
    feedback: str = "bandit",
    features: Any = None,
    constraints: Sequence[Budget] = (),
    solver: Solver | str = "auto",
    **sets: Any,
) -> FTRL:
    """FTRL with predicted losses, a control variate and a rate that tunes itself."""
    regularizer, shown = as_regularizer(regularizer), feedback_model(feedback)
    known, control = _ingredients(anytime, model, episodes, regularizer, shown, sets)
    if shown.total_only and not known.exact:
        raise InputError(NO_TOTALS)
    # Over Ω_t, triples are the quicker step where there is a compiled method for them.
    on = "pairs" if known.exact or regularizer != SHANNON else "triples"
    options: dict[str, Any] = {"on": on, "constraints": constraints, "solver": solver}
    mdp, episodes = known.estimate, _USUAL_EPISODES if anytime else episodes
    spread = tradeoff(regularizer, mdp, episodes, full=shown.full, mirror=True).range
    second_solve = not (anytime and on == "triples")
    rate = SelfTunedRate(spread, regularizer, options, mdp._usual_length, second_solve)
    control = replace(control, rate=rate)
    learner = partial(
        FTRL, known.given, eta=Adaptive(rate), regularizer=regularizer, feedback=feedback, **options
    )
    if features is not None and not (plain := LeastSquares(known.mdp, features, shown)).is_tabular:
        fit = PredictedLeastSquares(plain)
        return learner(estimator=fit, hint=fit.hint, memory=fit.remember, tally=rate.stability)
    if not (shown.full or shown.weighted):  # the feedback model's own estimate has no prediction
        return learner(estimator=partial(_damped, shown, control), tally=rate.stability)
    textbook = shown.textbook and regularizer == SHANNON and not constraints
    proven = textbook and known.exact and not mdp.layout.has_cycles
    return learner(
        estimator=None if shown.full else control,
        hint=control.prediction,
        memory=control.prediction.remember if shown.full else control.remember,
        tally=rate.stability,
        bound=partial(worst_case, spread, control, mdp._folded.n_pairs) if proven else None,
    )._stating(compiled_rule(control, rate))


named(
    "anytime-ftrl",
    transitions="either",
    cycles=True,
    doc="FTRL that tunes itself, retests a lucky pair before trusting it, and needs no `episodes`.",
)(partial(_self_tuning_ftrl, True))
named(
    "ada-ftrl",
    transitions="either",
    cycles=True,
    doc="FTRL with predicted losses, a control variate and a rate that tunes itself.",
)(partial(_self_tuning_ftrl, False))


class AdaptiveStatewise(Statewise):
    """π(·|x) = argmin ⟨p, Σ Q̂(x,·) + Q^π(m)(x,·)⟩ + ψ(p)/η(x), with η(x) = R/(1 + Σ δ(x)).

    Q̂ is Q^π of the control variate's estimate, and δ(x) is `SelfTunedRate`'s δ at one state.
    """

    _takes_delay = False
    _learnt = "memory", "stability"

    def __init__(
        self,
        anytime: bool,
        model: LayeredMDP | Layout,
        episodes: int,
        *,
        regularizer: Regularizer | str = SHANNON,
        feedback: str = "bandit",
        **sets: Any,
    ) -> None:
        regularizer, shown = as_regularizer(regularizer), feedback_model(feedback)
        known, self._control = _ingredients(anytime, model, episodes, regularizer, shown, sets)
        episodes = _USUAL_EPISODES if anytime else episodes
        self._spread = state_tradeoff(regularizer, known.polytope, episodes, full=True).range
        self._memory = self._control.prediction.recalled(None)
        self._stability = np.ones(known.layout.n_states)
        super().__init__(known, eta=_unit, regularizer=regularizer, feedback=feedback)

    def learn(self, episode: Episode) -> None:
        """Add Q̂ to the total, tune each state's rate, and step on the total and the prediction."""
        played, (past, _), standing = self._policy, self._standing, np.empty_like(self._standing)
        total, policy = standing
        losses, memory = self._losses(episode)
        np.add(past, q_estimates.q_values(self._polytope, played, losses), out=total)
        eta = self._spread / self._stability
        self._step(eta[:, None] * total, 1.0, policy)
        penalty = self._step.penalty(played) - self._step.penalty(policy)
        missed = ((played - policy) * total).sum(axis=1) + penalty / eta
        stability = self._stability + np.maximum(missed, 0)
        hint = q_estimates.q_values(self._polytope, played, memory[PREDICTED])
        self._step((self._spread / stability)[:, None] * (total + hint), 1.0, policy)
        if self._confidence is not None:
            self._trust(self._confidence.observe(episode))
        self._memory, self._stability = memory, stability
        self._keep(standing)

    def _losses(self, episode: Episode) -> tuple[Floats, Floats]:
        """ℓ̂, and the next memory. Only importance weighting and full information predict."""
        shown, control, memory = FEEDBACK[self.feedback], self._control, self._memory
        if shown.weighted:
            polytope, policy = self._polytope, self._policy
            visits = q_estimates.visit_probability(polytope, policy, episode)
            rates = self._spread / self._stability[episode.states]
            losses, memory = control.estimate(
                episode, memory, polytope, policy, visits, rates, self.rounds + 1
            )
        else:
            losses = self._estimated_losses(episode)
        if shown.weighted or shown.full:
            memory = control.prediction.updated(memory, episode)
        return losses, memory


named(
    "anytime-po",
    transitions="either",
    doc="Policy optimisation with the parts of `anytime-ftrl`, and a rate for each state.",
)(partial(AdaptiveStatewise, True))
named(
    "ada-po",
    transitions="either",
    doc="Policy optimisation with the parts of `ada-ftrl`, and a rate for each state.",
)(partial(AdaptiveStatewise, False))


def _ingredients(
    anytime: bool,
    model: MDP | Layout,
    episodes: int,
    regularizer: Regularizer,
    shown: Feedback,
    sets: dict[str, Any],
) -> tuple[Knowledge, ControlVariate]:
    """What is known of the transitions, and the estimator."""
    pooled = sets.pop("pooled", None)  # predictions are pooled with known transitions too
    kind, width = sets.get("kind"), sets.get("width")
    if anytime and kind in ("box", "l1") and (width is None or callable(width)):
        usual = l1_radius if kind == "l1" else bernstein_width
        sets["width"] = partial(_at_all_times, width or usual)
    episodes = 1 if anytime else episodes
    known = knowledge(model, episodes, sets, kind="beta", pooled=pooled)
    mdp = known.estimate
    prediction = Prediction(known.layout, pools(known.layout, pooled), shown.full, anytime)
    rate = tradeoff(SHANNON, mdp, episodes, full=False, mirror=True).best_rate(episodes)
    powers = regularizer.on_pairs(mdp.layout, mdp._folded.pairs).powers
    cap = (_ANYTIME_CAP if anytime else _CAP) / rate
    return known, ControlVariate(prediction, cap, rate, anytime, powers=powers)


def _at_all_times(width: Width, first: Floats, visits: Floats, log_term: float) -> Floats:
    """The width with δ/(2N²) spent on each number N of visits, in place of δ/T."""
    spent: Any = log_term + math.log(2) + 2 * np.log(visits)
    return width(first, visits, spent)


def _damped(
    shown: Feedback, control: ControlVariate, episode: Episode, history: History
) -> ArrayLike:
    """The feedback model's estimate, with this episode's γ if it takes one. A total is centred."""
    if not shown.takes_gamma:
        return shown.estimator(episode, history)
    _, gamma = control.limits(history.rounds + 1)
    return shown.adjusted(gamma, 0.5 if shown.total_only else 0.0)(episode, history)


def _unit(episode: int) -> float:
    """Each state's own rate is folded into its total, so there is no one η to report."""
    return 1.0
