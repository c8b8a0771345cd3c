"""The compiled rollout: a batch of episodes played and learnt from in one call.

On a small model, Python's share of an episode is larger than the solver's. A rollout chains the
kernels that the general path calls one by one, certificate included, and gives the same bits.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from occufrl._inputs import frozen
from occufrl.jit.lanes import WIDTH
from occufrl.learners import kernels
from occufrl.learners.batch import AWAITED, PREDICTED, EpisodeBatch, Rule, Simulator
from occufrl.learners.history import History
from occufrl.passes.forms import Network
from occufrl.polytopes import Polytope
from occufrl.solving import Step
from occufrl.solving.compiled_step import (
    GAP,
    RESIDUAL,
    CompiledStep,
    Solutions,
    filled,
    repays,
    saved_by_lanes,
)

# Roughly, in seconds: compiling the rollout, and Python's share of a step on the general path.
_COMPILING, _SAVED = 5.0, 1.5e-4
# Fewer episodes than this do not repay even loading it.
_LEAST_EPISODES = 16


@dataclass
class CompiledRollout:
    """One learner in one model. `keep` takes its new history, and the largest residual and gap."""

    rule: Rule
    step: CompiledStep
    simulator: Simulator
    network: Network  # of the true model
    history: Callable[[], History]
    keep: Callable[[History, float, float], None]
    stopped_at: int = -1  # the learner's rounds when it last had to stop

    @property
    def kind(self) -> Hashable:
        """Rollouts of one kind in one model can go side by side."""
        known = self.history().confidence is None
        return self.step.kind, self.rule.range > 0, self.rule.anytime, known

    @property
    def latest(self) -> Step:
        """The step that is played next."""
        step = self.history().step
        assert step is not None
        return step


Job = tuple[CompiledRollout, EpisodeBatch]


def roll_out(jobs: Sequence[Job], episodes_left: int) -> list[int] | None:
    """Play batches of one length and kind, and say how many episodes of each that was.

    A rollout stops before an episode that needs the general path: one whose step takes more than
    the solver's first attempt, or that rebuilds the confidence set. None says that so few
    `episodes_left` do not repay compiling.
    """
    if episodes_left < _LEAST_EPISODES:
        return None
    if all(rollout.stopped_at == rollout.history().rounds for rollout, _ in jobs):
        return [0] * len(jobs)
    first, batch = jobs[0]
    step, polytope, size = first.step, first.latest.polytope, len(batch.expected)
    widths: list[int] = []
    while (left := len(jobs) - sum(widths)) > 0:
        wide = step.lanes_repay(polytope, min(left, WIDTH), size, episodes_left)
        widths.append(WIDTH if wide else 1)
    saved = _SAVED * (1 + (first.rule.range > 0) + (polytope.row_sets is not None))
    saved += saved_by_lanes(polytope) * (widths[0] > 1)
    share, example = len(jobs) * saved / _COMPILING, lambda: (0, *_arguments(jobs[:1], 1))
    key = kernels.play_and_learn, polytope.row_sets is None
    if not repays(key, kernels.play_and_learn, example, share * size, share * episodes_left):
        return None
    played: list[int] = []
    for width in widths:
        played += _play(jobs[len(played) : len(played) + width], width)
    return played


def _play(jobs: Sequence[Job], width: int) -> list[int]:
    first = jobs[0][0]
    constants, *_, learners = arguments = _arguments(jobs, width)
    solved, before, after = kernels.play_and_learn(first.step.address(constants, width), *arguments)
    states, shape = kernels.LearnerStates(*learners), first.latest.polytope.layout.shape
    played: list[int] = states.played.tolist()
    for k, (rollout, batch) in enumerate(jobs):
        past, count = rollout.history(), played[k]
        if count < len(batch.expected) and (count < solved or len(jobs) == 1):
            rollout.stopped_at = past.rounds + count
        if not count:
            continue
        # The last episode that was solved may not have been accepted for this run.
        found = Solutions(*(after if count == solved else before))
        history = past._replace(
            rounds=past.rounds + count,
            since_restart=past.since_restart + count,
            total=states.total[k].reshape(shape),
            estimate=states.estimate[k].reshape(shape),
            step=first.step.step_of(rollout.latest.polytope, found, k, states.shift[k]),
        )
        if rollout.rule.range:
            memory, tally = frozen(states.memory[k].reshape(-1, *shape)), float(states.tally[k])
            history = history._replace(memory=memory, tally=tally, hint=memory[PREDICTED])
        if past.confidence is not None:
            counted = past.confidence._counted(batch.states[:count], batch.actions[:count])
            history = history._replace(confidence=counted)
        rollout.keep(history, float(states.worst[k, RESIDUAL]), float(states.worst[k, GAP]))
    return played


def _arguments(jobs: Sequence[Job], width: int) -> tuple[Any, ...]:
    """Those after the step. Tuples have `WIDTH` entries at any width, so the loop compiles once."""
    first, rollouts = jobs[0][0], [rollout for rollout, _ in jobs]
    polytope, histories = first.latest.polytope, [rollout.history() for rollout in rollouts]
    net, count, size = polytope._folded, len(jobs), polytope.layout.available.size
    unused = np.zeros((AWAITED + first.rule.anytime if first.rule.range else 0, size))
    states = kernels.LearnerStates(
        total=np.array([past.total.ravel() for past in histories]),
        estimate=np.empty((count, size)),
        memory=np.array(
            [unused if p.memory is None else p.memory.reshape(-1, size) for p in histories]
        ),
        tally=np.array([float(past.tally) for past in histories]),
        shift=np.empty((count, polytope.layout.horizon)),
        policy=np.array([rollout.latest.policy for rollout in rollouts]),
        rounds=np.array([past.rounds for past in histories]),
        played=np.zeros(count, np.int64),
        worst=np.zeros((count, 4)),
    )
    points = [rollouts[k].latest.point for k in filled(count, width)]
    columns = [np.array([point[part] for point in points]).T.copy() for part in range(6)]
    padded = [jobs[k] for k in filled(count, 1 if polytope.row_sets is not None else WIDTH)]
    return (
        first.step.constants(polytope, width),
        tuple(net),
        tuple(first.step.powers),
        _uncertainty(first, polytope),
        tuple(first.simulator),
        tuple(rollout.rule for rollout, _ in padded),
        tuple(batch for _, batch in padded),
        (*columns, np.zeros((4, width))),
        tuple(states),
    )


def _uncertainty(rollout: CompiledRollout, polytope: Polytope) -> tuple[Any, ...] | None:
    confidence = rollout.history().confidence
    if confidence is None:
        return None
    sets, leaders = polytope.row_sets, confidence.polytope._leaders
    return tuple(rollout.network), sets, leaders, confidence._until_rebuild.copy()
