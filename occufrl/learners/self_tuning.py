"""The parts that let a learner tune itself. docs/self-tuning.md has the argument for them."""

import math
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.estimators import _overflow
from occufrl.learners import kernels
from occufrl.learners.batch import AWAITED, PREDICTED, Rule
from occufrl.learners.history import History
from occufrl.models.episode import Episode
from occufrl.models.layout import Layout
from occufrl.polytopes import Polytope
from occufrl.regularizers import SHANNON, Powers, Regularizer
from occufrl.solving import solve
from occufrl.solving.certificate import objective
from occufrl.solving.posing import pose


@dataclass(frozen=True)
class Prediction:
    """m = max(0, mean − r) with r = 2·sd/√N + 1/N, from each pair's N observed losses.

    With `pooled`, m is that of all layers together, moved to within r of the pair's own mean.
    """

    layout: Layout
    pooled: bool = False
    full: bool = False
    anytime: bool = False  # whether the memory has that rule's table

    def __call__(self, history: History) -> Floats:
        """m, as the `hint` of `FTRL`."""
        predicted: Floats = self.recalled(history.memory)[PREDICTED]
        return predicted

    def remember(self, episode: Episode, history: History) -> Floats:
        """`updated`, as the `memory` of `FTRL`."""
        return self.updated(history.memory, episode)

    def recalled(self, memory: Floats | None) -> Floats:
        """The memory, which is all zeros before the first episode."""
        return np.zeros((AWAITED + self.anytime, *self.layout.shape)) if memory is None else memory

    def updated(self, memory: Floats | None, episode: Episode) -> Floats:
        """A new memory, which has taken in the episode's losses."""
        memory = self.recalled(memory).copy()
        seen, losses = _places(self.layout, episode), episode.losses
        if self.full and (table := episode.all_losses) is not None:
            seen, losses = np.arange(table.size), table.ravel()
        kernels.predict(memory.reshape(len(memory), -1), seen, losses, self.pooled_layers)
        return memory

    @property
    def pooled_layers(self) -> int:
        return self.layout.horizon if self.pooled else 0


@dataclass(frozen=True)
class ControlVariate:
    """ℓ̂ = c + (ℓ − c)·1{visited}/(q + γ), with c = min(m, cap·q).

    The cap keeps ℓ̂ above −cap, and makes a pair that is seldom tried look good until it is tried
    again. What γ withholds from the unbiased estimate is added up, and γ yields where that sum
    would fall below −cap. So a false prediction can hide a pair's merit by no more than the cap.

    Over Ω_t, the episodes that the cap has skipped are charged at m once a visit finds ℓ ≥ m.

    Under the `anytime` rule, episode t multiplies the cap and divides γ by √(2(t + 50)), and the
    sum may fall to −10·cap. A lucky visit counts only as far as would lift the pair's q to 0.3,
    at the learner's `rate` and with the `powers` of its regularizer. The rest is withheld.
    On layers, the cap is divided by E² once a pair's expected visits since its last are E > 1.
    """

    prediction: Prediction
    cap: float
    gamma: float
    anytime: bool = False
    rate: "SelfTunedRate | None" = None
    powers: Powers | None = None
    # `remember` follows the call for the same episode, and needs the same work.
    _handed_on: list[Any] = field(default_factory=list, init=False, compare=False, repr=False)

    def __call__(self, episode: Episode, history: History) -> Floats:
        """ℓ̂, as the `estimator` of `FTRL`."""
        estimate, memory = self._from_history(episode, history)
        self._handed_on[:] = episode, history, memory
        return estimate

    def remember(self, episode: Episode, history: History) -> Floats:
        """The next memory, the prediction's included, as the `memory` of `FTRL`."""
        last_episode, last_history, memory = self._handed_on or (None, None, None)
        self._handed_on.clear()
        if last_episode is not episode or last_history is not history:
            _, memory = self._from_history(episode, history)
        return self.prediction.updated(memory, episode)

    def estimate(
        self,
        episode: Episode,
        memory: Floats,
        polytope: Polytope,
        policy: Floats,
        visits: Floats,
        rates: Floats,
        number: int,
    ) -> tuple[Floats, Floats]:
        """ℓ̂ in the episode of this number, and the memory with its new sums.

        `visits` is q, or q̄, at the visited pairs, and `rates` is η there.
        """
        layout, memory, estimate = polytope.layout, memory.copy(), np.empty(polytope.layout.shape)
        powers = self.powers or cast(Powers, SHANNON.powers)
        if layout.has_cycles:  # visits come in clusters, so a large E does not make one overdue
            memory[AWAITED:] = 0.0
        # Over Ω_t the network holds one plausible kernel, and that serves the cap.
        occupancy = polytope._expected_visits(policy, episode)
        h = kernels.control_variate(
            memory.reshape(len(memory), -1), occupancy.ravel(),
            _places(layout, episode), episode.losses, visits, rates, powers[:],
            float(self.cap), float(self.gamma), self.anytime, number,
            polytope.row_sets is not None, estimate.ravel(),
        )  # fmt: skip
        if h >= 0:
            raise _overflow(layout, episode, h, visits)
        return estimate, memory

    def limits(self, number: int) -> tuple[float, float]:
        """The cap and γ in the episode of this number."""
        growth = kernels.growth(self.anytime, number)
        return self.cap * growth, self.gamma / growth

    def _from_history(self, episode: Episode, history: History) -> tuple[Floats, Floats]:
        step, visits = history.step, history.visit_probability(episode)
        assert step is not None
        memory = self.prediction.recalled(history.memory)
        rates = np.full(len(visits), 1.0 if self.rate is None else self.rate(history))
        number = history.rounds + 1
        return self.estimate(episode, memory, step.polytope, step.policy, visits, rates, number)


@dataclass(frozen=True)
class SelfTunedRate:
    """η = R/(H + Σ δ), where R is the range of ψ, after AdaFTRL (Orabona and Pál, 2018).

    δ = F(q) − min F, for F = ⟨·, Σ ℓ̂⟩ + ψ/η, is how far the step just played is from the step
    that knew its estimate. `options` are those of the learner's own calls of `solve`.

    Without the `second_solve`, for Shannon over Ω_t, δ is a bound from one backward pass.
    """

    range: float
    regularizer: Regularizer
    options: dict[str, Any]
    length: float  # H, or the usual length of an episode without a horizon
    second_solve: bool

    def __call__(self, history: History) -> float:
        """η, for `Adaptive`."""
        return self.range / (self.length + float(history.tally))

    def stability(self, history: History) -> float:
        """δ, as the `tally` of `FTRL`."""
        played, eta, psi = history.step, self(history), self.regularizer
        assert played is not None
        polytope, total, point = played.polytope, history.total, played.point
        if not self.second_solve:
            surprise = history.estimate - (0.0 if history.hint is None else history.hint)
            logs = point.log_policy, point.occupancy, point.log_transitions
            bound = kernels.soft_shortfall(tuple(polytope.network), *logs, surprise.ravel(), eta)
            return bound / eta
        informed = solve(
            polytope, total, eta=eta, regularizer=psi, warm_start=played, **self.options
        )
        problem = pose(polytope, total, eta, psi, on=self.options["on"])
        powers, points = problem.regularizer._legendre_powers, (point, informed.point)
        if problem.separable and powers is not None:
            log_z = map(problem.geometry.log_coordinates, points)
            return kernels.shortfall(problem.cost, *powers, *log_z) / eta
        return max(0.0, objective(problem, points[0]) - objective(problem, points[1])) / eta


def compiled_rule(control: ControlVariate, rate: SelfTunedRate) -> Rule:
    """The rule of a learner that is made of these parts."""
    return Rule(
        gamma=float(control.gamma),
        range=float(rate.range),
        length=float(rate.length),
        second_solve=rate.second_solve,
        cap=float(control.cap),
        anytime=control.anytime,
        pooled_layers=control.prediction.pooled_layers,
    )


def worst_case(spread: float, control: ControlVariate, pairs: int, episodes: int) -> float:
    """C(K + 2) + 2.1√(C(n + H)T) + nΣγ + H(floor − K) with C = 2R + 3H, for Shannon over Ω."""
    horizon = control.prediction.layout.horizon
    size, (cap, gamma) = 2 * spread + 3 * horizon, control.limits(episodes)
    if control.prediction.full:
        return 3 * size + 2.1 * math.sqrt(size * horizon * episodes)
    bias = pairs * gamma * episodes
    if control.anytime:  # Σ_t 1/√(t + 50) ≤ 2T/√(T + 50)
        bias = 2 * bias + horizon * (kernels.ANYTIME_FLOOR - 1) * cap
    return size * (cap + 2) + 2.1 * math.sqrt(size * (pairs + horizon) * episodes) + bias


def _places(layout: Layout, episode: Episode) -> Integers:
    """Where the episode's pairs are in a flat table."""
    return episode.states * layout.n_actions + episode.actions
