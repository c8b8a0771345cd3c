"""What every learner has."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from occufrl import _inputs
from occufrl._inputs import Floats
from occufrl.confidence import ConfidenceSet
from occufrl.errors import InputError
from occufrl.learners.batch import Simulator
from occufrl.learners.feedback import FEEDBACK
from occufrl.learners.rollout import CompiledRollout
from occufrl.models.episode import Episode
from occufrl.models.layered import MDP
from occufrl.models.layout import Layout
from occufrl.polytopes.budgets import Budget

#: Arrays, numbers and text by name, and nothing that needs pickle.
State = dict[str, Any]

NO_TOTALS = (
    'feedback="aggregate" works with ftrl, o-reps, anytime-ftrl and ada-ftrl, and needs known '
    "transitions"
)
NO_CYCLES = (
    "a model without a horizon works with ftrl, o-reps, anytime-ftrl and ada-ftrl, with known "
    "transitions, full or bandit feedback and no delay, and with psrl if it has a discount; for "
    "anything else, load the source with --horizon (horizon=)"
)


class Learner(ABC):
    """Plays `policy`, and learns from each episode through `update`.

    A subclass writes `policy` and `learn`, and may write `get_state` and `set_state` so that it
    can be saved.
    """

    #: The name and the options given to `make_learner`, if that made it.
    name: str | None = None
    settings: Mapping[str, Any] = {}
    #: The largest residual and gap of the steps solved so far, if it solves any.
    worst_residual: float | None = None
    worst_gap: float | None = None
    #: The budgets by which a run scores it, unless the run is given others.
    _budgets: tuple[Budget, ...] = ()
    #: Whether its estimates divide by the policy, so that an episode must have come from that.
    _weighs_by_policy = False
    #: Whether `learn` is right for an episode of an earlier policy, and for a total loss.
    _takes_delay = _takes_totals = True

    def __init__(
        self,
        model: MDP | Layout,
        *,
        feedback: str = "bandit",
        bound: Callable[[int], float] | None = None,
    ) -> None:
        self.layout = model if isinstance(model, Layout) else model.layout
        self.feedback = _inputs.one_of("feedback", feedback, FEEDBACK)
        if FEEDBACK[feedback].total_only and not self._takes_totals:
            raise InputError(NO_TOTALS)
        if self.layout.has_cycles and FEEDBACK[feedback].total_only:
            raise InputError(NO_CYCLES)
        self.rounds = 0
        self._kernel = None if isinstance(model, Layout) else model._kernel
        self._bound = bound

    def __repr__(self) -> str:
        return f"<{self.name or type(self).__name__} learner after {self.rounds} episodes>"

    @property
    @abstractmethod
    def policy(self) -> Floats:
        """The (n_states, n_actions) policy to play next, extra exploration included."""

    @abstractmethod
    def learn(self, episode: Episode) -> None:
        """Take in a checked episode. If it raises, the learner must be unchanged."""

    @property
    def confidence(self) -> ConfidenceSet | None:
        """The current confidence set, if the transitions are unknown."""
        return None

    @property
    def savable(self) -> bool:
        """Whether `get_state` knows all of it: a subclass that learns anew must write its own."""
        for kind in type(self).__mro__:
            if {"get_state", "_learnt"} & set(vars(kind)):
                return kind is not Learner
            if {"learn", "update"} & set(vars(kind)):
                return False
        return False

    def update(self, episode: Episode) -> None:
        """Learn from an episode that was played with `policy`, or with the one that it carries."""
        if not isinstance(episode, Episode):
            raise InputError(f"update takes an Episode, not {type(episode).__name__}")
        needs = FEEDBACK[self.feedback].needs
        if needs is not None and getattr(episode, needs[0]) is None:
            raise InputError(f"{self.name or type(self).__name__} {needs[1]}")
        episode = episode.checked(self.layout, self._kernel)
        if not episode._from_loop:
            self._check_origin(episode)
        self.learn(episode)
        self.rounds += 1

    def regret_bound(self, episodes: int) -> float | None:
        """The proven bound on expected regret at these settings, or None if there is none."""
        return None if self._bound is None else self._bound(_inputs.count("episodes", episodes))

    def get_state(self) -> State:
        """All that the learner has learnt, `rounds` included."""
        raise NotImplementedError(f"{type(self).__name__} has no get_state, so it cannot be saved")

    def set_state(self, state: State) -> None:
        """Continue exactly as the learner with the same settings whose `get_state` gave this."""
        raise NotImplementedError(
            f"{type(self).__name__} has no set_state, so it cannot be restored"
        )

    def _check_origin(self, episode: Episode) -> None:
        """Refuse a user's episode from which this learner would draw a wrong estimate."""
        if episode.total is not None and not FEEDBACK[self.feedback].total_only:
            raise InputError(f"this learner needs each step's loss, not their total; {NO_TOTALS}")
        if episode.policy is not None:
            if not self._takes_delay and not np.allclose(episode.policy, self.policy, 1e-9, 0):
                self._require_delay()
        elif self._weighs_by_policy and not FEEDBACK[self.feedback].full:
            advice = "; play learner.policy, or give the one played as Episode(..., policy=)"
            episode._require_from(self.layout, self.policy, "the learner's policy", advice)

    def _require_delay(self) -> None:
        if not self._takes_delay:
            raise InputError(
                f"{self.name or type(self).__name__} cannot learn from the episodes of an earlier "
                "policy; ftrl, anytime-ftrl, uob-reps, po and their families take a delay"
            )

    def _rollout(self, mdp: MDP, simulator: Simulator) -> CompiledRollout | None:
        """A compiled way to play and learn from many episodes. The general path is the default."""
        return None


class TabularLearner(Learner):
    """Keeps its policy as a table, and a confidence set if it has one."""

    _policy: Floats
    _confidence: ConfidenceSet | None = None
    #: The names in its state, which are part of the stored format. `_name` holds each.
    _learnt: tuple[str, ...] = ()

    @property
    def policy(self) -> Floats:
        return self._policy

    @property
    def confidence(self) -> ConfidenceSet | None:
        return self._confidence

    def get_state(self) -> State:
        """All that the learner has learnt, `rounds` included."""
        state = {name: copy.copy(getattr(self, f"_{name}")) for name in self._learnt}
        if self._confidence is not None:
            state |= nested("confidence", self._confidence.get_state())
        return state | {"rounds": self.rounds}

    def set_state(self, state: State) -> None:
        """Continue from what `get_state` gave."""
        saved = {f"_{k}": saved_like(getattr(self, f"_{k}"), k, state) for k in self._learnt}
        if self._confidence is not None:
            saved["_confidence"] = self._confidence.restored(part_of("confidence", state))
        vars(self).update(saved, rounds=int(state["rounds"]))
        self._plan(self.rounds)

    def _plan(self, rounds: int) -> None:
        """Work out whatever follows from what it has learnt in so many episodes."""


def saved_like(own: Any, name: str, state: State) -> Any:
    """A copy of an entry of the state, provided that it can take the place of a learner's own."""
    if not isinstance(own, np.ndarray):
        return type(own)(state[name])
    saved = _inputs.floats(f"the saved {name}", state[name])
    if saved.shape != own.shape or not np.isfinite(saved).all():
        raise InputError(
            f"the saved {name} must be finite and have the shape {own.shape}, not {saved.shape}; "
            "it may belong to another model, or to other options"
        )
    return saved if own.flags.writeable else _inputs.frozen(saved)


def nested(prefix: str, state: State) -> State:
    """A part's state, under names that begin with the prefix."""
    return {f"{prefix}.{name}": value for name, value in state.items()}


def part_of(prefix: str, state: State) -> State:
    """The inverse of `nested`."""
    start = f"{prefix}."
    return {name.removeprefix(start): state[name] for name in state if name.startswith(start)}
