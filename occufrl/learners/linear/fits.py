"""Least-squares fits of the losses.

The first axis of every array is the group: a layer, or all layers if they are pooled. An episode's
steps are laid out as (group, step, ...), with zeros where it has none.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from occufrl._inputs import Floats

# Ridges and γ are relative to the mean of ‖φ‖², so that the features' units do not matter.
RIDGE = 0.05
_IMPLICIT_EXPLORATION = 0.01  # γ, which bounds the importance weights
_FORGETTING = 0.98  # of the policy's covariance, per episode
_RATE = 3.0


class Steps(NamedTuple):
    """An episode by group."""

    offered: Floats  # φ(x, ·), as (group, step, action, dimension)
    policy: Floats  # π(·|x)
    taken: Floats  # φ(x, a)
    losses: Floats
    present: Floats  # 1, or 0 where the episode has no step


class Bonus(NamedTuple):
    """a·√u + b·u, where u = φᵀΛ⁻¹φ is about 1/n after n visits in the direction of φ.

    The first term covers noise, and the second a few unlucky first visits.
    """

    inverses: Floats  # Λ⁻¹
    a: float
    b: float

    def __call__(self, groups: Any, features: Floats) -> Floats:
        """For features (..., dimension, state), with the matrices that `groups` indexes."""
        u = np.abs(np.einsum("...ds,...ds->...s", self.inverses[groups] @ features, features))
        return np.asarray(self.a * np.sqrt(u) + self.b * u)


class Estimate(NamedTuple):
    """What a fit says of each group."""

    losses: Floats  # θ, for which ℓ ≈ φᵀθ
    bonus: Bonus
    rates: Floats | None  # of the softmax; None is greedy


def outer(left: Floats, right: Floats) -> Floats:
    """Σ left·rightᵀ over each group's steps."""
    return left.transpose(0, 2, 1) @ right


def times(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[:, :, None])[:, :, 0]


def regularised_inverse(matrices: Floats, ridges: Floats) -> Floats:
    return np.asarray(np.linalg.inv(matrices + ridges[:, None, None] * np.eye(matrices.shape[1])))


class RidgeFit:
    """θ = Λ⁻¹ Σ φℓ with Λ = λI + Σ φφᵀ. The ridge pulls θ to 0, which is the best case.

    Its attributes are its whole state.
    """

    _RIDGE, _BONUS = RIDGE, (0.5, 0.0)

    def __init__(self, groups: int, dimension: int, n_actions: int) -> None:
        self.gram = np.zeros((groups, dimension, dimension))
        self.moment = np.zeros((groups, dimension))
        self.squares, self.count = np.zeros(groups), np.zeros(groups)

    @property
    def scale(self) -> Floats:
        """The mean of ‖φ‖², or 1 while it is 0."""
        return np.where(self.squares > 1e-100, self.squares / np.maximum(self.count, 1), 1.0)

    def add(self, steps: Steps, rounds: int) -> None:
        """Take in an episode, which follows this many."""
        self.gram += outer(steps.taken, steps.taken)
        self.moment += times(steps.taken.transpose(0, 2, 1), steps.losses)
        self.squares += (steps.taken**2).sum(axis=(1, 2))
        self.count += steps.present.sum(axis=1)

    def estimate(self, rounds: int, width: float = 1.0) -> Estimate:
        """After so many episodes, with the usual bonus times `width`."""
        inverse, (a, b) = regularised_inverse(self.gram, self._RIDGE * self.scale), self._BONUS
        return Estimate(times(inverse, self.moment), Bonus(inverse, width * a, width * b), None)


class CorrectedFit(RidgeFit):
    """The mean loss of all t episodes, θ = m + κ·(1/t) Σ_s (Σ̂_s + γI)⁻¹φ_s(ℓ_s − φ_sᵀm).

    The prediction m is a ridge fit that gives episode s the weight √(s/t). So a direction that
    is given up fades from Λ, and its bonus grows until it is tried again. The sum is the
    importance-weighted error of m, where Σ̂_s is the recent mean of E_π[φφᵀ]. James and Stein's
    factor κ in [0, 1] drops as much of it as noise would explain.

    The rate is η·t, with η = 3√(ln A/(1 + Σ_s (ℓ_s − φ_sᵀm_s)²·φ_sᵀ(Σ̂_s + γI)⁻¹φ_s)).
    """

    _RIDGE, _BONUS = 0.3, (0.15, 0.5)

    def __init__(self, groups: int, dimension: int, n_actions: int) -> None:
        super().__init__(groups, dimension, n_actions)
        self.log_actions, self.variance = np.array(math.log(n_actions)), np.zeros(groups)
        self.prediction, self.weighted_moment = np.zeros((2, *self.moment.shape))
        self.covariance, self.weighted_gram, self.noise = np.zeros((3, *self.gram.shape))

    def add(self, steps: Steps, rounds: int) -> None:
        errors = steps.losses - times(steps.taken, self.prediction)
        fading = math.sqrt(rounds / (rounds + 1))
        self.gram *= fading
        self.moment *= fading
        super().add(steps, rounds)

        flat = len(errors), -1, steps.taken.shape[2]
        offered, chances = steps.offered.reshape(flat), steps.policy.reshape(*flat[:2], 1)
        newest = (1 - _FORGETTING) / (1 - _FORGETTING ** (rounds + 1))
        self.covariance += newest * (outer(chances * offered, offered) - self.covariance)
        weighted = steps.taken @ regularised_inverse(
            self.covariance, _IMPLICIT_EXPLORATION * self.scale
        )
        surprise = outer(errors[:, :, None], weighted)
        self.weighted_gram += outer(weighted, steps.taken)
        self.weighted_moment += times(weighted.transpose(0, 2, 1), steps.losses)
        self.noise += outer(surprise, surprise)
        self.variance += (errors**2 * (weighted * steps.taken).sum(axis=2)).sum(axis=1)

    def estimate(self, rounds: int, width: float = 1.0) -> Estimate:
        self.prediction, bonus, _ = super().estimate(rounds, width)
        error = self.weighted_moment - times(self.weighted_gram, self.prediction)
        precision = regularised_inverse(self.noise, 1 / self.scale)
        # Were the error all noise, its size would be χ² with so many degrees of freedom.
        size = (error * times(precision, error)).sum(axis=1)
        freedom = np.abs((precision * self.noise).sum(axis=(1, 2)))
        kept = np.maximum(size - freedom - 3 * np.sqrt(freedom), 0) / np.maximum(size, 1e-300)
        mean = self.prediction + kept[:, None] * error / max(rounds, 1)
        rates = _RATE * rounds * np.sqrt(self.log_actions / (1 + self.variance))
        return Estimate(mean, bonus, rates)
