"""The least-squares estimate of linear losses, for FTRL with known transitions."""

import math
from typing import Any

import numpy as np

from occufrl import _inputs
from occufrl._inputs import Floats
from occufrl.errors import InputError
from occufrl.learners.feedback import Feedback
from occufrl.learners.history import History
from occufrl.learners.linear.fits import RIDGE, regularised_inverse, times
from occufrl.models.episode import Episode
from occufrl.models.features import features_on
from occufrl.models.layered import MDP

_NEGLIGIBLE = 1e-12  # an eigenvalue of a matrix whose diagonal is 1
_DAMPING, _OPTIMISM = 1.0, 0.1


class LeastSquares:
    """ℓ̂ = b + φᵀ(Σ + γI)⁻¹φ_t·(ℓ_t − b) in each layer, where Σ = Σ_x,a q·φφᵀ.

    With one-hot features this is `ImportanceWeighting`. `rank` is the sum of the layers' ranks,
    which takes the place of the number of pairs in the variance.
    """

    def __init__(
        self,
        mdp: MDP | None,
        features: Any,
        shown: Feedback,
        *,
        gamma: float = 0.0,
        baseline: float = 0.0,
    ) -> None:
        if mdp is None or not shown.weighted:
            raise InputError(
                'features= needs transitions="known" and bandit feedback; linear-po learns from '
                "features with unknown transitions"
            )
        self._gamma = _inputs.nonnegative("gamma", gamma)
        self._baseline = _inputs.number("baseline", baseline)
        layout, reachable = mdp.layout, mdp.reachable
        described = features_on(layout, features)
        self._layout, self._layers = layout, []
        for h in range(layout.horizon):
            by_pair = (
                described._of_layer(layout, h).transpose(2, 0, 1)
                * reachable[layout.layer(h), :, None]
            )
            self._layers.append(
                by_pair[:, :, by_pair.any(axis=(0, 1))].reshape(by_pair[..., 0].size, -1)
            )
        self.rank = sum(int(np.linalg.matrix_rank(layer)) for layer in self._layers if layer.size)
        if not self.rank:
            raise InputError("the features are 0 at every pair that can be reached")
        #: Whether no pair's loss says anything about another's.
        self.is_tabular = self.rank == reachable.sum()

    def __call__(self, episode: Episode, history: History) -> Floats:
        """ℓ̂, as the `estimator` of `FTRL`."""
        visits = self._visits(episode, history)
        estimates = [
            layer @ _solved(layer, mass, self._gamma, taken.T @ (losses - self._baseline))
            for layer, mass, (taken, losses) in zip(
                self._layers, visits, self._steps(episode), strict=True
            )
        ]
        return self._baseline + self._table(estimates)

    def _visits(self, episode: Episode, history: History) -> list[Floats]:
        """q in each layer. After a delay it is the larger of the played policy's and today's."""
        visits, layout = history._visits(episode), self._layout
        return [visits[layout.layer(h)].ravel() for h in range(layout.horizon)]

    def _steps(self, episode: Episode) -> list[tuple[Floats, Floats]]:
        """The features taken and the losses met in each layer."""
        layout, layers = self._layout, self._layout.state_layers[episode.states]
        pairs = (episode.states - layout.offsets[layers]) * layout.n_actions + episode.actions
        return [
            (layer[pairs[layers == h]], episode.losses[layers == h])
            for h, layer in enumerate(self._layers)
        ]

    def _table(self, by_layer: list[Floats]) -> Floats:
        return np.concatenate(by_layer).reshape(self._layout.shape)


class PredictedLeastSquares:
    """ℓ̂ = φᵀ[m + (Σ + γI)⁻¹φ_t·(ℓ_t − φ_tᵀm) − β(Σ + βI)⁻¹m], for the ridge fit m of the losses.

    The second term corrects m, and has only the variance of its errors. The third makes a direction
    that is seldom tried look good. γ = 1/√t and β = γ/10, in units of the mean of ‖φ‖².
    The memory holds each layer's Σ φφᵀ, with Σ φℓ as a last column.
    """

    def __init__(self, plain: LeastSquares) -> None:
        self._plain, self._layers = plain, plain._layers
        squares = [(layer**2).sum(axis=1) for layer in self._layers]
        self._scales = np.array([one.sum() / max(1, np.count_nonzero(one)) or 1 for one in squares])
        self._dimension = max(layer.shape[1] for layer in self._layers)

    def __call__(self, episode: Episode, history: History) -> Floats:
        """ℓ̂, as the `estimator` of `FTRL`."""
        visits, steps = self._plain._visits(episode, history), self._plain._steps(episode)
        units, estimates = self._scales / math.sqrt(history.rounds + 1), []
        for h, (layer, fit) in enumerate(zip(self._layers, self._fits(history), strict=True)):
            (taken, losses), gamma, beta = steps[h], _DAMPING * units[h], _OPTIMISM * units[h]
            surprise = _solved(layer, visits[h], gamma, taken.T @ (losses - taken @ fit))
            estimates.append(layer @ (fit + surprise - _solved(layer, visits[h], beta, beta * fit)))
        return self._plain._table(estimates)

    def hint(self, history: History) -> Floats:
        """φᵀm, as the `hint` of `FTRL`."""
        pairs = zip(self._layers, self._fits(history), strict=True)
        return self._plain._table([layer @ fit for layer, fit in pairs])

    def remember(self, episode: Episode, history: History) -> Floats:
        """The next sums, as the `memory` of `FTRL`."""
        memory = self._recalled(history).copy()
        for sums, (taken, losses) in zip(memory, self._plain._steps(episode), strict=True):
            used = taken.shape[1]
            sums[:used, :used] += taken.T @ taken
            sums[:used, -1] += taken.T @ losses
        return memory

    def _recalled(self, history: History) -> Floats:
        shape = len(self._layers), self._dimension, self._dimension + 1
        return np.zeros(shape) if history.memory is None else history.memory

    def _fits(self, history: History) -> list[Floats]:
        sums = self._recalled(history)
        fits = times(regularised_inverse(sums[:, :, :-1], RIDGE * self._scales), sums[:, :, -1])
        return [fit[: layer.shape[1]] for fit, layer in zip(fits, self._layers, strict=True)]


def _solved(features: Floats, visits: Floats, gamma: float, right: Floats) -> Floats:
    """(Σ + γI)⁺·right. Σ is scaled to a unit diagonal, so a rare feature is not rounded away."""
    covariance = (features.T * visits) @ features + gamma * np.eye(len(right))
    sizes = np.sqrt(np.maximum(covariance.diagonal(), np.finfo(float).tiny))
    values, vectors = np.linalg.eigh(covariance / sizes / sizes[:, None])
    kept = values > _NEGLIGIBLE
    solved: Floats = vectors[:, kept] @ ((right / sizes) @ vectors[:, kept] / values[kept]) / sizes
    return solved
