"""The named learners for bandits, which are the models of one layer."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from occufrl import _inputs
from occufrl.errors import InputError
from occufrl.learners import kernels
from occufrl.learners.feedback import feedback_model
from occufrl.learners.knowledge import Knowledge
from occufrl.learners.policy_optimization import state_tradeoff
from occufrl.learners.q_estimates import evaluated
from occufrl.learners.rates import Tradeoff
from occufrl.learners.registry import named
from occufrl.learners.schedules import Schedule, as_schedule, at
from occufrl.learners.simplex import OVERFLOW
from occufrl.learners.statewise import Statewise
from occufrl.models.episode import Episode
from occufrl.models.layered import LayeredMDP
from occufrl.polytopes import OccupancyPolytope
from occufrl.regularizers import SHANNON, Regularizer, Tsallis, as_regularizer


class Bandit(Statewise):
    """`Statewise` on one layer with a built-in regularizer, in one compiled call a round.

    The estimate is (ℓ − b)·1{visited}/(q + γ) + b. With `reduced_variance`, b is 0 at the arms
    with q < η². The policy played is (1 − A·exploration)·π + exploration.
    """

    _takes_delay = False
    _learnt = ()  # nothing beyond what `Statewise` saves

    def __init__(
        self,
        mdp: LayeredMDP,
        *,
        eta: Schedule,
        regularizer: Regularizer = SHANNON,
        gamma: Schedule = 0.0,
        baseline: float = 0.0,
        reduced_variance: bool = False,
        exploration: Schedule = 0.0,
        initial_policy: ArrayLike | None = None,
        bound: Callable[[int], float] | None = None,
    ) -> None:
        super().__init__(
            Knowledge(mdp),
            eta=eta,
            gamma=gamma,
            baseline=baseline,
            regularizer=regularizer,
            initial_policy=initial_policy,
            bound=bound,
        )
        assert self._step.law is not None
        self._law = self._step.law
        self._reduced_variance, self._contexts = reduced_variance, mdp.layout.initial.copy()
        self._exploration = as_schedule("exploration", exploration, zero=True)
        available = mdp.layout.available
        arms = available.sum(axis=1, keepdims=True)
        self._most_arms = int(arms.max())
        floor = self._floor(1)
        self._standing[1] = (1 - arms * floor) * self._policy + floor * available

    def learn(self, episode: Episode) -> None:
        """Add the round's estimate to the total, and take the step."""
        number, eta, gamma = self.rounds + 1, self.eta, self._gamma
        following = np.empty(self._standing.shape)
        if not kernels.bandit_round(
            episode.states.item(),
            episode.actions.item(),
            episode.losses.item(),
            self._contexts,
            self._step.offset,
            self._standing,
            gamma(number) if callable(gamma) else gamma,
            self._baseline,
            at(eta, number) ** 2 if self._reduced_variance else 0.0,
            eta(number + 1) if callable(eta) else eta,
            *self._law,
            self._floor(number + 1) if self._exploration else 0.0,
            following,
        ):
            # The estimator says so if the arm played had no chance.
            evaluated(episode, self._polytope, self._policy, at(gamma, number), self._baseline)
            raise InputError(OVERFLOW)
        self._keep(following)

    def _floor(self, number: int) -> float:
        floor = at(self._exploration, number)
        if floor * self._most_arms > 1:
            raise InputError(
                f"each of {self._most_arms} arms cannot get a probability of {floor:g}; "
                f"exploration, which is eta by default, must be at most 1/{self._most_arms}"
            )
        return floor


@named("follow-the-leader", one_layer=True)
def follow_the_leader(mdp: LayeredMDP, episodes: int, *, feedback: str = "full") -> Statewise:
    """Uniform over the arms of least total loss, with full information."""
    _require_full("follow-the-leader", feedback)
    return Statewise(Knowledge(mdp), eta=1.0, regularizer=None, feedback=feedback)


@named("hedge", one_layer=True)
def hedge(
    mdp: LayeredMDP,
    episodes: int,
    *,
    eta: Schedule | None = None,
    feedback: str = "full",
    initial_policy: ArrayLike | None = None,
) -> Statewise:
    """π ∝ exp(−η Σ ℓ), with full information. The default η is √(ln A/T)."""
    _require_full("hedge", feedback)
    terms = _tradeoff(SHANNON, mdp, episodes, full=True)
    eta = as_schedule("eta", terms.best_rate(episodes) if eta is None else eta)
    textbook = initial_policy is None and feedback_model(feedback).textbook
    return Statewise(
        Knowledge(mdp),
        eta=eta,
        feedback=feedback,
        initial_policy=initial_policy,
        bound=_bound(terms, mdp, eta, 0.0) if textbook else None,
    )


def _exp3(
    remedy: str | None,
    mdp: LayeredMDP,
    episodes: int,
    *,
    eta: Schedule | None = None,
    gamma: Schedule | None = None,
    baseline: float = 0.0,
    exploration: Schedule | None = None,
    initial_policy: ArrayLike | None = None,
) -> Bandit:
    """Exponential weights on importance-weighted losses. The `remedy` is η by default."""
    terms = _tradeoff(SHANNON, mdp, episodes, full=False)
    rate = terms.best_rate(episodes)
    if remedy == "exploration":
        rate = min(rate, 0.5 / mdp.n_actions)
    eta = as_schedule("eta", rate if eta is None else eta)
    if gamma is None:
        gamma = eta if remedy == "gamma" else 0.0
    if exploration is None:
        exploration = eta if remedy == "exploration" else 0.0
    gamma = as_schedule("gamma", gamma, zero=True)
    textbook = not (baseline or exploration) and initial_policy is None
    return Bandit(
        mdp,
        eta=eta,
        gamma=gamma,
        baseline=baseline,
        exploration=exploration,
        initial_policy=initial_policy,
        bound=_bound(terms, mdp, eta, gamma) if textbook else None,
    )


# Weighting the reward 1 − ℓ is weighting the loss with a baseline of 1.
named("exp3-naive", one_layer=True, doc="EXP3 on r/π, which is there to be seen failing.")(
    partial(_exp3, None, baseline=1.0)
)
named("exp3-explore", one_layer=True, doc="EXP3 on r/π′, playing π′ = (1 − Aη)π + η.")(
    partial(_exp3, "exploration", baseline=1.0)
)
named("exp3", one_layer=True, doc="EXP3 on the importance-weighted loss ℓ/π.")(partial(_exp3, None))
named("exp3-ix", one_layer=True, doc="EXP3 with implicit exploration, on ℓ/(π + η).")(
    partial(_exp3, "gamma")
)
named(
    "exp3-wrong-bias", one_layer=True, doc="EXP3 on r/(π + η), which is there to be seen failing."
)(partial(_exp3, "gamma", baseline=1.0))


@named("tsallis-inf", one_layer=True)
def tsallis_inf(
    mdp: LayeredMDP,
    episodes: int,
    *,
    estimator: str = "importance-weighted",
    eta: Schedule | None = None,
    initial_policy: ArrayLike | None = None,
) -> Bandit:
    """After Zimmert and Seldin: ψ = −4 Σ√w, with η = 2/√t, or 4/√t at reduced variance."""
    choices = ("importance-weighted", "reduced-variance")
    reduced = _inputs.one_of("estimator of tsallis-inf", estimator, choices) == choices[1]
    contexts = mdp._folded.n_states
    textbook = eta is None and initial_policy is None and not reduced and contexts == 1
    usual = partial(_decaying, (4 if reduced else 2) / math.sqrt(contexts))
    return Bandit(
        mdp,
        eta=usual if eta is None else as_schedule("eta", eta),
        regularizer=2 * Tsallis(0.5),
        baseline=0.5 if reduced else 0.0,
        reduced_variance=reduced,
        initial_policy=initial_policy,
        bound=partial(_tsallis_bound, mdp._folded.n_pairs) if textbook else None,
    )


@named("mirror-descent", one_layer=True)
def mirror_descent(
    mdp: LayeredMDP,
    episodes: int,
    *,
    regularizer: Regularizer | str = SHANNON,
    eta: Schedule | None = None,
    gamma: Schedule = 0.0,
    baseline: float = 0.0,
    feedback: str = "bandit",
    initial_policy: ArrayLike | None = None,
) -> Statewise:
    """argmin ⟨π, ℓ̂⟩ + D_ψ(π, π_t)/η on one layer, for any regularizer."""
    regularizer, shown = as_regularizer(regularizer), feedback_model(feedback)
    terms = _tradeoff(regularizer, mdp, episodes, full=shown.full)
    eta = as_schedule("eta", terms.best_rate(episodes) if eta is None else eta)
    gamma = as_schedule("gamma", gamma, zero=True)
    textbook = terms.proven and shown.textbook and not baseline and initial_policy is None
    return Statewise(
        Knowledge(mdp),
        eta=eta,
        gamma=gamma,
        baseline=baseline,
        regularizer=regularizer,
        feedback=feedback,
        mirror=True,
        initial_policy=initial_policy,
        bound=_bound(terms, mdp, eta, gamma) if textbook else None,
    )


def _require_full(name: str, feedback: str) -> None:
    if not feedback_model(feedback).full:
        raise InputError(f"{name} needs full information, not feedback={feedback!r}; try exp3")


def _tradeoff(regularizer: Regularizer, mdp: LayeredMDP, episodes: int, *, full: bool) -> Tradeoff:
    """A context of probability μ has 1/μ times the variance, and μ times the weight in regret."""
    terms = state_tradeoff(regularizer, OccupancyPolytope(mdp), episodes, full=full)
    return terms if full else terms._replace(stability=terms.stability * mdp._folded.n_states)


def _bound(
    terms: Tradeoff, mdp: LayeredMDP, eta: Schedule, gamma: Schedule
) -> Callable[[int], float] | None:
    if callable(eta) or callable(gamma):
        return None
    return partial(terms._replace(drift=terms.drift + gamma * mdp._folded.n_pairs).bound, eta)


def _decaying(scale: float, episode: int) -> float:
    return scale / math.sqrt(episode)


def _tsallis_bound(arms: int, episodes: int) -> float:
    return 4 * math.sqrt(arms * episodes) + 1
