"""The named learners that optimise the policy at each state of an MDP."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occufrl._inputs import Floats
from occufrl.confidence import ConfidenceSet
from occufrl.learners import q_estimates
from occufrl.learners.base import TabularLearner
from occufrl.learners.feedback import feedback_model
from occufrl.learners.knowledge import Knowledge, knowledge
from occufrl.learners.rates import Tradeoff, tradeoff
from occufrl.learners.registry import named
from occufrl.learners.schedules import Schedule, as_schedule, times
from occufrl.learners.statewise import Statewise
from occufrl.models.episode import Episode
from occufrl.models.layered import MDP, LayeredMDP
from occufrl.models.layout import Layout
from occufrl.polytopes import Polytope
from occufrl.regularizers import SHANNON, Regularizer, as_regularizer


class Uniform(TabularLearner):
    """Plays every available action equally often, and learns nothing."""

    _learnt = ()

    @property
    def policy(self) -> Floats:
        """The uniform policy."""
        return self.layout.uniform_policy

    def learn(self, episode: Episode) -> None:
        """Ignore the episode."""


@named("uniform", transitions="either", cycles=True)
def uniform(model: MDP | Layout, episodes: int) -> Uniform:
    """Uniform play, the reference that a learner must beat."""
    return Uniform(model)


@named("po")
def policy_optimization(
    model: MDP | ConfidenceSet,
    episodes: int,
    *,
    regularizer: Regularizer | str = SHANNON,
    eta: Schedule | None = None,
    gamma: Schedule | None = None,
    baseline: float = 0.0,
    feedback: str = "bandit",
    initial_policy: ArrayLike | None = None,
) -> Statewise:
    """Algorithm 2. The default η and γ minimise Theorem 2's γ|X||A|T + H ln|A|/η + ηH³T/γ."""
    regularizer, known = as_regularizer(regularizer), Knowledge(model)
    horizon, pairs = known.layout.horizon, known.n_pairs
    terms = state_tradeoff(regularizer, known.polytope, episodes, full=True)
    rate, bias = terms.best_rate(episodes) / horizon, 0.0
    shown = feedback_model(feedback)
    if not shown.full:
        bias = (horizon**2 * math.sqrt(terms.range * terms.stability / episodes) / pairs) ** (2 / 3)
        rate *= math.sqrt(bias)
    eta = as_schedule("eta", rate if eta is None else eta)
    gamma = as_schedule("gamma", bias * shown.weighted if gamma is None else gamma, zero=True)
    textbook = regularizer == SHANNON and not baseline and initial_policy is None
    proven, bound = textbook and known.exact and shown.textbook, None
    if proven and isinstance(eta, float) and isinstance(gamma, float) and gamma:
        theorem = Tradeoff(horizon * terms.range, horizon**3 / gamma, drift=gamma * pairs)
        bound = partial(theorem.bound, eta)
    return Statewise(
        known,
        eta=eta,
        gamma=gamma,
        baseline=baseline,
        regularizer=regularizer,
        feedback=feedback,
        initial_policy=initial_policy,
        bound=bound,
    )


@named("po-bonus")
def with_bonuses(
    mdp: LayeredMDP,
    episodes: int,
    *,
    regularizer: Regularizer | str = SHANNON,
    eta: Schedule | None = None,
    gamma: Schedule | None = None,
    baseline: float = 0.0,
    initial_policy: ArrayLike | None = None,
) -> Statewise:
    """Algorithm 3. The default η minimises Theorem 3's H ln|A|/η + 2ηH²|X||A|T + 4ηH⁵T."""
    regularizer, known, horizon = as_regularizer(regularizer), Knowledge(mdp), mdp.horizon
    terms = state_tradeoff(regularizer, known.polytope, episodes, full=True)
    stability = terms.stability * (2 * horizon**2 * known.n_pairs + 4 * horizon**5)
    theorem, limit = Tradeoff(horizon * terms.range, stability), 1 / (2 * horizon**2)
    eta = as_schedule("eta", min(limit, theorem.best_rate(episodes)) if eta is None else eta)
    gamma = as_schedule("gamma", times(horizon, eta) if gamma is None else gamma)
    textbook, bound = regularizer == SHANNON and not baseline and initial_policy is None, None
    if textbook and isinstance(eta, float) and isinstance(gamma, float):
        proven = eta <= limit and math.isclose(gamma, eta * horizon, rel_tol=1e-12)
        bound = partial(theorem.bound, eta) if proven else None
    return Statewise(
        known,
        eta=eta,
        estimator=q_estimates.with_bonus,
        gamma=gamma,
        baseline=baseline,
        regularizer=regularizer,
        initial_policy=initial_policy,
        bound=bound,
    )


@named("po-dilated", transitions="either")
def with_dilated_bonuses(
    model: LayeredMDP | Layout,
    episodes: int,
    *,
    regularizer: Regularizer | str = SHANNON,
    eta: Schedule | None = None,
    gamma: Schedule | None = None,
    baseline: float = 0.0,
    initial_policy: ArrayLike | None = None,
    **sets: Any,
) -> Statewise:
    """After Luo, Wei and Lee (2021)."""
    known = knowledge(model, episodes, sets, box_width=_dilated_width)
    horizon = model.horizon
    rate = min(1 / (24 * horizon**3), 1 / math.sqrt(known.n_pairs * horizon * episodes))
    eta = as_schedule("eta", rate if eta is None else eta)
    gamma = as_schedule("gamma", times(2 * horizon, eta) if gamma is None else gamma)
    return Statewise(
        known,
        eta=eta,
        estimator=q_estimates.with_dilated_bonus,
        gamma=gamma,
        baseline=baseline,
        regularizer=as_regularizer(regularizer),
        initial_policy=initial_policy,
    )


@named("pomd", transitions="either")
def optimistic_policy_optimization(
    model: LayeredMDP | Layout,
    episodes: int,
    *,
    regularizer: Regularizer | str = SHANNON,
    eta: Schedule | None = None,
    gamma: Schedule | None = None,
    baseline: float = 0.0,
    initial_policy: ArrayLike | None = None,
    **sets: Any,
) -> Statewise:
    """After Shani, Efroni, Rosenberg and Mannor (2020): Algorithm 2 over a confidence set."""
    return policy_optimization(
        knowledge(model, episodes, sets).given,
        episodes,
        regularizer=regularizer,
        eta=eta,
        gamma=gamma,
        baseline=baseline,
        initial_policy=initial_policy,
    )


def state_tradeoff(
    regularizer: Regularizer, polytope: Polytope, episodes: int, *, full: bool
) -> Tradeoff:
    """The range and stability of the bandit problem at the state with the most actions."""
    layout, pairs = polytope.layout, polytope.reachable
    state = int(pairs.sum(axis=1).argmax())
    arms = state * layout.n_actions + np.flatnonzero(pairs[state])
    phi = regularizer.on_pairs(layout, arms)
    return tradeoff(phi, LayeredMDP.bandit(len(arms)), episodes, full=full, mirror=True)


def _dilated_width(estimate: Floats, visits: Floats, log_term: float) -> Floats:
    return np.asarray(4 * np.sqrt(estimate * log_term / visits) + 28 * log_term / (3 * visits))
