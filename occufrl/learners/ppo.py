"""Proximal policy optimisation for contextual bandits."""

import math

import numpy as np
from numpy.typing import ArrayLike

from occufrl import _inputs
from occufrl._inputs import Floats, Seed
from occufrl.errors import InputError
from occufrl.learners.policy_gradient import Batch, SoftmaxLearner, log_gradient
from occufrl.learners.registry import named
from occufrl.learners.schedules import Schedule
from occufrl.learners.softmax import Softmax
from occufrl.models.layered import LayeredMDP

# Once the policy has settled no weight reaches the target, and η would double for ever.
_MOST_DOUBLINGS = 20


@named("ppo", one_layer=True)
class PPO(SoftmaxLearner):
    """Minibatch gradient descent on mean(ρ·(ℓ − b) + KL/η), where ρ = π_θ(a|x)/π_old(a|x)."""

    _learnt = *SoftmaxLearner._learnt, "key", "doublings"

    def __init__(
        self,
        mdp: LayeredMDP,
        episodes: int,
        *,
        features: ArrayLike | None = None,
        eta: Schedule = 1.0,
        baseline: float | str = 0.0,
        kl: str = "exact",
        kl_target: float | None = None,
        clip: float | None = None,
        batch_size: int | None = None,
        minibatch_size: int = 64,
        epochs: int = 10,
        step_size: float | None = None,
        initial_policy: ArrayLike | None = None,
        seed: Seed = 0,
    ) -> None:
        super().__init__(
            mdp,
            Softmax(mdp.layout, features, initial_policy),
            eta=eta,
            baseline=baseline,
            batch_size=min(2048, math.isqrt(episodes)) if batch_size is None else batch_size,
        )
        self._kl = _inputs.one_of("value of kl", kl, ("exact", "reverse", "sampled", "none"))
        if kl == "none" and kl_target is not None:
            raise InputError('kl_target adapts the weight of the KL term, which kl="none" drops')
        self._kl_target = None if kl_target is None else _inputs.positive("kl_target", kl_target)
        self._clip = math.inf if clip is None else _inputs.positive("clip", clip)
        self._minibatch_size = _inputs.count("minibatch_size", minibatch_size)
        self._epochs = _inputs.count("epochs", epochs)
        self._step_size = None if step_size is None else _inputs.positive("step_size", step_size)
        self._key, self._doublings = int(_inputs.generator(seed).integers(2**53)), 0

    def _improve(self, seen: Batch | Floats, eta: float) -> None:
        assert isinstance(seen, Batch)
        eta *= 2.0**self._doublings
        # The KL term's curvature is about spread/η, and a longer step would oscillate.
        step_size = self._step_size or min(1, eta) / self._softmax.spread
        theta, size = self.theta, len(seen.actions)
        shuffler = np.random.default_rng([self._key, self.rounds])
        for _ in range(self._epochs):
            order = shuffler.permutation(size)
            for part in np.array_split(order, math.ceil(size / self._minibatch_size)):
                minibatch = Batch(seen.contexts[part], seen.actions[part], seen.advantages[part])
                theta = theta - step_size * self._gradient(theta, minibatch, eta)
        doublings = self._doublings
        if self._kl_target is not None:
            moved = self._divergence(theta, seen) / self._kl_target
            doublings += int(moved < 1 / 1.5) - int(moved > 1.5)
        self._move_to(theta)
        self._doublings = max(-_MOST_DOUBLINGS, min(doublings, _MOST_DOUBLINGS))

    def _compare(self, theta: Floats, batch: Batch) -> tuple[Floats, Floats, Floats]:
        """π_θ and ln(π_θ/π_old) at the batch's contexts, and the latter at its actions."""
        log_policy = self._softmax.log_policy(theta, batch.contexts)
        change = log_policy - self._log_policy[batch.contexts]
        log_ratio = np.where(self.layout.available[batch.contexts], change, 0.0)
        return np.exp(log_policy), log_ratio, log_ratio[np.arange(len(change)), batch.actions]

    def _gradient(self, theta: Floats, batch: Batch, eta: float) -> Floats:
        policy, log_ratio, taken = self._compare(theta, batch)
        ratio = np.exp(taken)
        # max(ρ·A, clip(ρ)·A) is flat once ρ has moved far enough in the direction that pays.
        clipped = np.where(batch.advantages > 0, 1 - ratio, ratio - 1) > self._clip
        factors = np.where(clipped, 0.0, ratio * batch.advantages)
        if self._kl == "sampled":
            factors += (ratio - 1) / eta
        by_logit = log_gradient(policy, batch.actions, factors)
        if self._kl == "exact":
            divergence = (policy * log_ratio).sum(axis=1, keepdims=True)
            by_logit += policy * (log_ratio - divergence) / eta
        elif self._kl == "reverse":
            by_logit += (policy - self._policy[batch.contexts]) / eta
        return self._softmax.gradient(by_logit, batch.contexts) / len(ratio)

    def _divergence(self, theta: Floats, batch: Batch) -> float:
        """The batch's mean of KL(π_θ, π_old), of KL(π_old, π_θ), or of ρ − 1 − ln ρ."""
        policy, log_ratio, taken = self._compare(theta, batch)
        if self._kl == "sampled":
            return float(np.mean(np.expm1(taken) - taken))
        weights = policy if self._kl == "exact" else -self._policy[batch.contexts]
        return float((weights * log_ratio).sum(axis=1).mean())
