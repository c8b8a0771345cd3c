"""Follow the regularized leader over occupancy measures, assembled from parts."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from occufrl import _inputs
from occufrl._inputs import Floats, frozen
from occufrl.confidence import ConfidenceSet
from occufrl.errors import InputError
from occufrl.estimators import Estimator
from occufrl.learners.base import NO_CYCLES, NO_TOTALS, Learner, State, nested, part_of
from occufrl.learners.batch import Rule, Simulator
from occufrl.learners.feedback import FEEDBACK
from occufrl.learners.history import Adaptive, History, step_of_policy
from occufrl.learners.knowledge import Knowledge
from occufrl.learners.rollout import CompiledRollout
from occufrl.learners.sharing import FixedShare
from occufrl.models.episode import Episode
from occufrl.models.layered import MDP
from occufrl.polytopes import OccupancyPolytope, Polytope
from occufrl.regularizers import SHANNON, Regularizer, as_regularizer
from occufrl.solving import Budget, Solver, Step, solve
from occufrl.solving.posing import pose
from occufrl.solving.solve import fast_path

Rate = ArrayLike | Callable[[int], ArrayLike] | Adaptive


class FTRL(Learner):
    """q_t = argmin ⟨q, Σ_{s<t} ℓ̂_s + hint⟩ + ψ(q)/η, the lecture's Algorithm 1.

    - `model` is an MDP, or a `ConfidenceSet` if the transitions are unknown.
    - `eta` is a number, a table, a function of the episode t = 1, 2, ..., or `Adaptive`.
    - `estimator(episode, history)` returns ℓ̂, and `hint(history)` a guess of the next one.
    - `tally(history)` is called after each estimate, and its sum is `history.tally`.
    - `memory(episode, history)` returns the next `history.memory`, an array that is saved with the
      learner. It is None before the first episode.
    - `mirror` takes mirror-descent steps, starting from argmin ψ.
    - `share` takes them too, each from the last step mixed with this share of the most even one.
    - `initial_policy` replaces ψ by the divergence from that policy's occupancy.
    - `on_estimate` steps over the polytope of the estimated kernel instead of the confidence
      polytope, and `restart` forgets the estimates whenever the confidence set is rebuilt.
    """

    _weighs_by_policy = True
    #: Whether a compiled rollout may stand in for `update`. A subclass may learn otherwise.
    _compiled = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._compiled = False

    def __init__(
        self,
        model: MDP | ConfidenceSet,
        *,
        eta: Rate,
        regularizer: Regularizer | str | Adaptive = SHANNON,
        estimator: Estimator | None = None,
        hint: Callable[[History], ArrayLike] | None = None,
        tally: Callable[[History], ArrayLike] | None = None,
        memory: Callable[[Episode, History], ArrayLike] | None = None,
        feedback: str = "bandit",
        mirror: bool = False,
        share: float = 0.0,
        initial_policy: ArrayLike | None = None,
        on: str = "pairs",
        on_estimate: bool = False,
        restart: bool = False,
        constraints: Sequence[Budget] = (),
        solver: Solver | str = "auto",
        bound: Callable[[int], float] | None = None,
    ) -> None:
        known = Knowledge(model)
        super().__init__(known.mdp or known.layout, feedback=feedback, bound=bound)
        if not known.exact and self.layout.has_cycles:
            raise InputError(NO_CYCLES)
        if not known.exact and FEEDBACK[feedback].total_only and estimator is None:
            raise InputError(NO_TOTALS)
        parts = {"estimator": estimator, "hint": hint, "tally": tally, "memory": memory}
        for name, part in parts.items():
            if part is not None and not callable(part):
                raise InputError(f"{name} must be a function, not {type(part).__name__}")
        self.eta: Any = eta
        if not (callable(eta) or isinstance(eta, Adaptive)):
            scalar = not isinstance(eta, (np.ndarray, list, tuple))
            self.eta = _inputs.positive("eta", eta) if scalar else _inputs.floats("eta", eta)
        self.regularizer = (
            regularizer if isinstance(regularizer, Adaptive) else as_regularizer(regularizer)
        )
        self._estimator = estimator or FEEDBACK[feedback].estimator
        self._hint, self._tally = hint, tally
        self._memory = memory
        self._share = FixedShare(share, on) if share else None
        self._mirror = mirror or bool(share)
        self._on_estimate, self._restart = on_estimate, restart
        self._options: dict[str, Any] = {"on": on, "constraints": constraints, "solver": solver}
        self._plain_weights = getattr(self._estimator, "_compiled", False) is True
        extras = any(part is not None for part in (hint, tally, memory, initial_policy))
        self._plain = self._plain_weights and not (extras or share or on_estimate or restart)
        self._stated: tuple[Rule, object, object] | None = None

        self._zeros = frozen(np.zeros(self.layout.shape))
        start = History(self.layout, 0, 0, self._zeros, self._zeros, confidence=known.confidence)
        polytope = OccupancyPolytope(known.estimate) if on_estimate else known.polytope
        self._initial = (
            None if initial_policy is None else self._step_at(polytope, start, initial_policy)
        )
        self._advance(start, polytope)
        self._budgets = tuple(one for one in constraints or () if isinstance(one, Budget))

    @property
    def history(self) -> History:
        """What the parts see."""
        return self._history

    @property
    def step(self) -> Step:
        """The step whose policy is played next."""
        assert self._history.step is not None
        return self._history.step

    @property
    def policy(self) -> Floats:
        """The policy of the latest step."""
        return self.step.policy

    @property
    def confidence(self) -> ConfidenceSet | None:
        """The current confidence set, if the transitions are unknown."""
        return self._history.confidence

    def learn(self, episode: Episode) -> None:
        """Add the episode's estimate to the total, and solve the next step."""
        past, polytope = self._history, self.step.polytope
        estimate: Any = self._estimator(episode, past)
        if not self._plain_weights:  # its table may be anything
            estimate = self.layout.as_table(estimate, "the estimate")
        since_restart, total, confidence = past.since_restart + 1, past.total + estimate, None
        if past.confidence is not None:
            confidence = past.confidence.observe(episode)
            if confidence.epoch != past.confidence.epoch:
                polytope = self._polytope_of(confidence)
                if self._restart:
                    since_restart, total = 0, self._zeros
        history = past._replace(
            rounds=past.rounds + 1,
            since_restart=since_restart,
            total=total,
            estimate=estimate,
            confidence=confidence,
            memory=None if self._memory is None else _kept(self._memory(episode, past)),
        )
        if self._tally is not None:
            history = history._replace(tally=past.tally + np.asarray(self._tally(history)))
        self._advance(history, polytope)

    def get_state(self) -> State:
        """The history, with its step and its confidence set."""
        history = self._history
        state = {name: getattr(history, name) for name in _SAVED_HISTORY}
        state |= {"hint": self._zeros if history.hint is None else history.hint}
        state |= nested("step", self.step.get_state())
        state |= {
            name: getattr(self, name) for name in _SAVED_WORST if getattr(self, name) is not None
        }
        if history.memory is not None:
            state["memory"] = history.memory
        if history.confidence is not None:
            state |= nested("confidence", history.confidence.get_state())
        return state

    def set_state(self, state: State) -> None:
        """Continue from what `get_state` gave."""
        confidence, polytope = self.confidence, self.step.polytope
        if confidence is not None:
            confidence = confidence.restored(part_of("confidence", state))
            polytope = self._polytope_of(confidence)
        self._history = History(
            self.layout,
            int(state["rounds"]),
            int(state["since_restart"]),
            self.layout.as_table(state["total"], "the saved total"),
            self.layout.as_table(state["estimate"], "the saved estimate"),
            np.array(state["tally"])[()],
            Step.restored(polytope, part_of("step", state)),
            confidence,
            _kept(state["memory"]) if "memory" in state else None,
            None if self._hint is None else np.array(state["hint"]),
        )
        self.rounds = self._history.rounds
        for name in _SAVED_WORST:
            setattr(self, name, float(state[name]) if name in state else None)

    def _stating(self, rule: Rule) -> Self:
        """This learner, whose recipe vouches that its parts do what the rule says."""
        self._stated = rule, self.eta, self.regularizer
        return self

    def _rule(self) -> Rule | None:
        """Its recipe's rule, or importance weighting at a constant rate. Users may set `eta`."""
        if self._stated is not None:
            rule, eta, regularizer = self._stated
            return rule if eta is self.eta and regularizer is self.regularizer else None
        weighting: Any = self._estimator
        other_slope = self._mirror and self.regularizer != SHANNON  # only Shannon's is compiled
        if not self._plain or other_slope or not isinstance(self.eta, float):
            return None
        return Rule(float(self.eta), weighting.gamma, weighting.baseline, bool(self._mirror))

    def _rollout(self, mdp: MDP, simulator: Simulator) -> CompiledRollout | None:
        shown, polytope, options = FEEDBACK[self.feedback], self.step.polytope, self._options
        wrapped = not self._compiled or {"update", "learn"} & set(vars(self))
        if (rule := self._rule()) is None or wrapped or options["constraints"]:
            return None
        if not (shown.textbook and shown.weighted and isinstance(self.regularizer, Regularizer)):
            return None
        # With known transitions, the step's own occupancy scores the episode.
        ours, true = polytope._folded, mdp._folded
        if self.confidence is None and not (ours is true or all(map(np.array_equal, ours, true))):
            return None
        problem = pose(polytope, self._zeros, 1.0, self.regularizer, on=options["on"])
        if (step := fast_path(problem, options["solver"])) is None:
            return None
        return CompiledRollout(rule, step, simulator, true, lambda: self._history, self._keep)

    def _keep(self, history: History, residual: float | None, gap: float) -> None:
        self._history, self.rounds = history, history.rounds
        self._record(residual, gap)

    def _record(self, residual: float | None, gap: float) -> None:
        self.worst_gap = max(self.worst_gap or 0.0, gap)
        if residual is not None:
            self.worst_residual = max(self.worst_residual or 0.0, residual)

    def _advance(self, history: History, polytope: Polytope) -> None:
        """Solve the next step, and change the learner only once that has succeeded."""
        continuing = self._mirror and history.since_restart > 0
        losses, hint = history.estimate if continuing else history.total, None
        if self._hint is not None:
            hint = self.layout.as_table(self._hint(history), "the hint")
            losses = (
                losses + hint - (history.hint if continuing and history.hint is not None else 0.0)
            )
        eta = self.eta
        if not isinstance(eta, float):
            eta = eta(history.rounds + 1) if callable(eta) else _chosen(eta, history)
        previous = history.step if continuing else self._initial
        if continuing and self._share is not None:
            previous = self._share(self.step)
        step = solve(
            polytope,
            losses,
            eta=eta,
            regularizer=_chosen(self.regularizer, history),
            previous=previous,
            warm_start=history.step,
            **self._options,
        )
        self._history = history._replace(step=step, hint=hint)
        self._record(step.residual, step.gap)

    def _polytope_of(self, confidence: ConfidenceSet) -> Polytope:
        return OccupancyPolytope(confidence.estimate) if self._on_estimate else confidence.polytope

    def _step_at(self, polytope: Polytope, history: History, policy: ArrayLike) -> Step:
        """The point of the initial policy."""
        if history.confidence is not None:
            raise InputError("initial_policy needs known transitions")
        table = self.layout.as_policy(policy, "initial_policy")
        regularizer = _chosen(self.regularizer, history)
        if regularizer.steep:
            rule = f"{regularizer!r} never leaves a zero, so it must be positive"
            self.layout.refuse((table == 0) & polytope.reachable, table, "initial_policy", rule)
        return step_of_policy(polytope, table)


_SAVED_HISTORY = ("rounds", "since_restart", "total", "estimate", "tally")
_SAVED_WORST = ("worst_residual", "worst_gap")


def _kept(memory: ArrayLike) -> Floats:
    """A read-only copy, so that an update that fails cannot have changed it."""
    return frozen(_inputs.floats("the memory", memory))


def _chosen(part: Any, history: History) -> Any:
    return part.rule(history) if isinstance(part, Adaptive) else part
