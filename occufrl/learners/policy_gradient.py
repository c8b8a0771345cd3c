"""Contextual bandits by policy gradient: what all three learners share, REINFORCE and NPG."""

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from occufrl import _inputs
from occufrl._inputs import Floats, Integers, frozen
from occufrl.errors import InputError
from occufrl.learners.base import State, TabularLearner, saved_like
from occufrl.learners.feedback import FEEDBACK, feedback_model
from occufrl.learners.rates import positive_log
from occufrl.learners.registry import named
from occufrl.learners.schedules import Schedule, as_schedule, at
from occufrl.learners.softmax import Softmax
from occufrl.models.episode import Episode
from occufrl.models.layered import LayeredMDP
from occufrl.polytopes import OccupancyPolytope


class Batch(NamedTuple):
    """Episodes played with one policy. An advantage is the loss less the baseline."""

    contexts: Integers
    actions: Integers
    advantages: Floats


class SoftmaxLearner(TabularLearner):
    """Plays a softmax policy, and moves its parameters `theta` after each batch of episodes.

    `baseline` is a loss, or "mean" for the mean of ½ and the context's earlier losses.
    """

    _weighs_by_policy, _takes_delay, _takes_totals = True, False, False
    _learnt: tuple[str, ...] = "loss_sums", "visits"

    def __init__(
        self,
        mdp: LayeredMDP,
        softmax: Softmax,
        *,
        eta: Schedule,
        baseline: float | str = 0.0,
        batch_size: int = 1,
        feedback: str = "bandit",
    ) -> None:
        super().__init__(mdp, feedback=feedback)
        self.eta, self._softmax = as_schedule("eta", eta), softmax
        self._batch_size = _inputs.count("batch_size", batch_size)
        self._polytope = OccupancyPolytope(mdp)
        if not FEEDBACK[feedback].weighted and self._batch_size > 1:
            raise InputError(f"feedback={feedback!r} needs no samples, so batch_size must be 1")
        self._baseline = None
        if isinstance(baseline, str):
            _inputs.one_of("rule for the baseline", baseline, ["mean"])
        else:
            self._baseline = _inputs.number("baseline", baseline)
        self._loss_sums, self._visits = np.full(mdp.n_states, 0.5), np.ones(mdp.n_states)
        self._waiting: list[tuple[int, int, float]] = []
        self._move_to(np.zeros(softmax.shape))

    @abstractmethod
    def _improve(self, seen: Batch | Floats, eta: float) -> None:
        """Call `_move_to`, given a batch, or the feedback model's table of losses."""

    def learn(self, episode: Episode) -> None:
        """Add the episode to the batch, and move `theta` if that fills it."""
        x, a, loss = episode.states.item(), episode.actions.item(), episode.losses.item()
        mean = self._loss_sums[x] / self._visits[x]
        sample = x, a, loss - (mean if self._baseline is None else self._baseline)
        if len(self._waiting) + 1 < self._batch_size:
            self._waiting.append(sample)
        else:
            seen: Batch | Floats
            if (shown := FEEDBACK[self.feedback]).weighted:
                seen = Batch(*map(np.array, zip(*self._waiting, sample, strict=True)))
            else:
                seen = shown.estimate(episode, self._polytope, self._policy, self.rounds)
            eta = at(self.eta, self.rounds + 2)
            with np.errstate(all="ignore"):  # `_move_to` refuses what is not finite
                self._improve(seen, eta)
            self._waiting = []
        self._loss_sums[x] += loss
        self._visits[x] += 1

    def get_state(self) -> State:
        """`theta`, the unfinished batch and the baseline's sums."""
        waiting = np.array(self._waiting, dtype=np.float64).reshape(-1, 3)
        return super().get_state() | {"theta": self.theta, "waiting": waiting}

    def set_state(self, state: State) -> None:
        """Continue from what `get_state` gave."""
        theta = saved_like(self.theta, "theta", state)
        super().set_state(state)
        self._move_to(theta)
        self._waiting = [(int(x), int(a), float(gain)) for x, a, gain in state["waiting"]]

    def _move_to(self, theta: Floats) -> None:
        log_policy = self._softmax.log_policy(theta)
        policy = np.exp(log_policy)
        if not math.isfinite(policy.sum() + theta.sum()):
            raise InputError(
                f"the parameters of {self.name} overflow; play learner.policy, "
                "and give a smaller eta or step_size"
            )
        self.theta, self._policy, self._log_policy = frozen(theta), frozen(policy), log_policy

    def _occupancy(self) -> Floats:
        return self.layout.initial[:, None] * self._policy

    def _centred(self, losses: Floats) -> Floats:
        """ℓ(x,a) − Σ_b π(b|x) ℓ(x,b)."""
        return np.asarray(losses - (self._policy * losses).sum(axis=1, keepdims=True))


@named("reinforce", one_layer=True)
class Reinforce(SoftmaxLearner):
    """The policy gradient of a softmax policy, on one layer.

    θ ← θ − η·(ℓ − b)·∇ ln π(a|x), or θ ← θ − η·∇⟨q, ℓ⟩ with full information.
    """

    def __init__(
        self,
        mdp: LayeredMDP,
        episodes: int,
        *,
        features: ArrayLike | None = None,
        eta: Schedule | None = None,
        baseline: float | str = 0.0,
        feedback: str = "bandit",
        initial_policy: ArrayLike | None = None,
    ) -> None:
        softmax = Softmax(mdp.layout, features, initial_policy)
        if eta is None:
            eta = min(1, 10 / math.sqrt(episodes)) / softmax.spread
        super().__init__(mdp, softmax, eta=eta, baseline=baseline, feedback=feedback)

    def _improve(self, seen: Batch | Floats, eta: float) -> None:
        if isinstance(seen, Batch):
            by_logit = log_gradient(self._policy[seen.contexts], seen.actions, seen.advantages)
            gradient = self._softmax.gradient(by_logit, seen.contexts)
        else:
            gradient = self._softmax.gradient(self._occupancy() * self._centred(seen))
        self._move_to(self.theta - eta * gradient)


@named("npg", one_layer=True)
class NaturalGradient(SoftmaxLearner):
    """The natural policy gradient, by the Fisher matrix or by regression, on one layer.

    θ ← θ − η·h, where h = F⁺g, or h regresses a batch's advantages on ∇ ln π(a|x).
    """

    def __init__(
        self,
        mdp: LayeredMDP,
        episodes: int,
        *,
        features: ArrayLike | None = None,
        method: str = "fisher",
        eta: Schedule | None = None,
        baseline: float | str | None = None,
        batch_size: int | None = None,
        damping: float | None = None,
        feedback: str = "bandit",
        initial_policy: ArrayLike | None = None,
    ) -> None:
        softmax, shown = Softmax(mdp.layout, features, initial_policy), feedback_model(feedback)
        sampled = _inputs.one_of("method of npg", method, ("fisher", "regression")) != "fisher"
        sampled, dimension = sampled and shown.weighted, math.prod(softmax.shape)
        if batch_size is None:
            batch_size = math.isqrt(episodes) if sampled else 1
        batch_size = _inputs.count("batch_size", batch_size)
        if eta is None:
            variance = 1 if shown.full else dimension
            eta = batch_size * math.sqrt(positive_log(mdp.n_actions) / (variance * episodes))
        # A batch that holds only the likeliest actions has scores near 0. Fitting advantages that
        # are far from 0 with them, or fitting without damping, would send h far.
        if baseline is None:
            baseline = "mean" if sampled else 0.0
        if damping is None:
            damping = softmax.spread / (dimension * batch_size) if sampled else 0.0
        super().__init__(
            mdp, softmax, eta=eta, baseline=baseline, batch_size=batch_size, feedback=feedback
        )
        self._regression, self._damping = sampled, _inputs.nonnegative("damping", damping)

    def _improve(self, seen: Batch | Floats, eta: float) -> None:
        weights, sampled = self._occupancy(), self._regression
        if isinstance(seen, Batch):
            pairs = seen.contexts * self.layout.n_actions + seen.actions
            sums = np.bincount(pairs, seen.advantages, weights.size).reshape(weights.shape)
            if sampled:
                weights = np.bincount(pairs, None, weights.size).reshape(sums.shape) / len(pairs)
            targets = np.where(sums != 0, sums / (len(pairs) * weights), 0.0)
            rule = "the policy gives that action no chance; play learner.policy"
            self.layout.refuse(~np.isfinite(targets), targets, "the importance weight", rule)
        else:
            targets = seen
        if not sampled:
            targets = self._centred(targets)
        if sampled or self._damping or self._softmax.features is not None:
            direction = self._softmax.regress(self._policy, weights, targets, self._damping)
        else:
            # In a table F⁺g is the loss itself, even where the probabilities have underflowed.
            direction = targets * (self.layout.initial > 0)[:, None]
        self._move_to(self.theta - eta * direction)


def log_gradient(policy: Floats, actions: Integers, factors: Floats) -> Floats:
    """factor·∇ ln π(a) in the logits, which is factor·(e_a − π), for each row."""
    by_logit = -factors[:, None] * policy
    by_logit[np.arange(len(actions)), actions] += factors
    return by_logit
