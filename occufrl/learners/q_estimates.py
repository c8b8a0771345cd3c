"""The estimates of Q on which policy optimisation steps, with known or unknown transitions."""

import numpy as np

from occufrl import passes
from occufrl._inputs import Floats
from occufrl.estimators import _weighted, importance_weighted
from occufrl.models.episode import Episode
from occufrl.polytopes import Polytope
from occufrl.polytopes.base import NOTHING

_UPPER, _LOWER = -1.0, 1.0


def evaluated(
    episode: Episode, polytope: Polytope, policy: Floats, gamma: float, baseline: float
) -> Floats:
    """Q^π(ℓ̂) with ℓ̂ = (ℓ − b)·1{visited}/(q̄ + γ) + b, the lecture's Algorithm 2."""
    visits = visit_probability(polytope, policy, episode)
    losses = importance_weighted(polytope.layout, episode, visits, gamma=gamma, baseline=baseline)
    return q_values(polytope, policy, losses)


def with_bonus(
    episode: Episode, polytope: Polytope, policy: Floats, gamma: float, baseline: float
) -> Floats:
    """Eq. (4) less Q^π(b), with b(x) = Σ_a π(a|x)·2γH/(q(x,a) + γ): the lecture's Algorithm 3."""
    horizon = polytope.layout.horizon
    q = polytope._extreme_occupancy(policy, _UPPER)
    bonus = _averaged(policy, 2 * gamma * horizon / (q + gamma))
    return _returns(episode, polytope, q, gamma, baseline) + q_values(polytope, policy, -bonus)


def with_dilated_bonus(
    episode: Episode, polytope: Polytope, policy: Floats, gamma: float, baseline: float
) -> Floats:
    """Eq. (4) at q̄, less B = b + (1 + 1/H)·max_P E[B(x′,a′)].

    b(x) = Σ_a π(a|x)·(3γH + H(q̄ − q̲))/(q̄ + γ).
    """
    layout = polytope.layout
    upper = polytope._extreme_occupancy(policy, _UPPER)
    lower = polytope._extreme_occupancy(policy, _LOWER)
    bonus = _averaged(policy, layout.horizon * (3 * gamma + upper - lower) / (upper + gamma))
    # Scaled by (1 + 1/H)^h in layer h, B obeys the plain Bellman equation.
    dilation = (1 + 1 / layout.horizon) ** layout.state_layers[:, None]
    dilated: Floats = q_values(polytope, policy, -bonus * dilation) / dilation
    return _returns(episode, polytope, upper, gamma, baseline) + dilated


def _returns(
    episode: Episode, polytope: Polytope, q: Floats, gamma: float, baseline: float
) -> Floats:
    """Σ_{k≥h} (ℓ_k − b)·1{visited}/(q + γ). Adding back (H − h)·b would change no step."""
    returns = (episode.losses - baseline)[::-1].cumsum()[::-1].copy()
    visits = q[episode.states, episode.actions]
    return _weighted(polytope.layout, episode, returns, visits, gamma, 0.0)


def _averaged(policy: Floats, table: Floats) -> Floats:
    """Σ_a π(a|x)·table(x,a), repeated for each action."""
    return np.broadcast_to((policy * table).sum(axis=1, keepdims=True), table.shape)


def q_values(polytope: Polytope, policy: Floats, losses: Floats) -> Floats:
    """Q = ℓ + min_p ⟨p, V⟩ over the plausible rows p, with V = Σ π Q."""
    net, sets = polytope._folded, polytope.row_sets
    flat_losses, flat_policy = losses.take(net.pairs), policy.take(net.pairs)
    _, action_values, _ = passes.plan(net, sets, flat_losses, NOTHING, flat_policy, 1.0)
    return polytope.table(action_values)


def visit_probability(polytope: Polytope, policy: Floats, episode: Episode) -> Floats:
    """q̄ at the visited pairs."""
    reach = polytope._reach(policy, episode.states, _UPPER)
    return reach * policy[episode.states, episode.actions]
