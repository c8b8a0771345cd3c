"""Runs of an experiment, as a stream of reports. They touch no file, so they can run anywhere."""

import math
import time
import traceback
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from occufrl.errors import InputError
from occufrl.experiments.grid import Setting
from occufrl.learners import Learner
from occufrl.models.layered import LayeredMDP
from occufrl.simulation import Simulation
from occufrl.simulation.loop import play_blocks
from occufrl.solving import Budget
from occufrl.storage import checkpoint_file, run_file
from occufrl.storage.manifest import Task

_SECONDS_BETWEEN_REPORTS = 0.2
_PLAY_PER_SAVE = 20  # play at least this many times as long as the last checkpoint took


@dataclass(frozen=True)
class Experiment:
    """All that a worker needs. `identity` is written into each run and checkpoint."""

    mdp: LayeredMDP
    adversary: Any
    settings: list[Setting]
    episodes: int
    identity: str
    checkpoint_seconds: float
    constraints: Sequence[Budget] | None = None
    block: int | None = None

    def simulation(self, setting: Setting, learner: Learner, **options: Any) -> Simulation:
        """A run of the setting's learner."""
        shared = {"episodes": self.episodes, "constraints": self.constraints, "block": self.block}
        options = shared | options
        return Simulation(learner, self.mdp, self.adversary, delay=setting.delay, **options)


#: Runs that are played side by side, each with its checkpoint.
Bundle = list[tuple[Task, bytes | None]]


class Report(NamedTuple):
    """`content` is a file's bytes for "checkpoint" and "finished"; "failed" has an `error`."""

    task: Task
    kind: Literal["progress", "checkpoint", "finished", "failed"]
    played: int = 0
    content: bytes = b""
    error: str = ""
    traceback: str = ""


def rehearse(experiment: Experiment) -> None:
    """Play each setting briefly, to refuse bad input and to compile before any worker starts."""
    mdp, episodes = experiment.mdp, experiment.episodes
    for setting in experiment.settings:
        learner = None
        try:
            learner = setting.make(mdp, episodes)
            experiment.simulation(setting, learner, seed=0)
            experiment.simulation(setting, learner, episodes=min(2, episodes), seed=0).play_block()
        except Exception as error:
            # A named learner's recipe raises the last two for an option of the wrong type.
            mistyped = learner is None and isinstance(setting.maker, str)
            if isinstance(error, (TypeError, ValueError) if mistyped else InputError):
                raise InputError(f"{setting.label}: {error}") from error
            # Anything else is the failure of some runs, which they will report.


def bundles(experiment: Experiment, tasks: list[Task], workers: int) -> list[list[Task]]:
    """The tasks, with those that can share vector lanes together, leaving no worker idle."""
    kinds = {index: _kind(experiment, index) for index in {task.setting for task in tasks}}
    share = math.ceil(len(tasks) / workers)
    found: list[list[Task]] = []
    filling: dict[Hashable, list[Task]] = {}
    for task in tasks:
        width, kind = kinds[task.setting]
        if kind not in filling or len(filling[kind]) >= min(width, share):
            filling[kind] = []
            found.append(filling[kind])
        filling[kind].append(task)
    return found


def _kind(experiment: Experiment, index: int) -> tuple[int, Hashable]:
    """The width and the kind of the setting's compiled rollout. Without one, runs play alone."""
    with suppress(Exception):  # its runs will report that
        setting = experiment.settings[index]
        learner = setting.make(experiment.mdp, experiment.episodes)
        if (rollout := experiment.simulation(setting, learner, seed=0).rollout) is not None:
            return rollout.step.width, rollout.kind
    return 1, None


def play(experiment: Experiment, bundle: Bundle) -> Iterator[Report]:
    """Reports until one for each run says "finished" or "failed"."""
    from threadpoolctl import threadpool_limits

    unfinished = dict(bundle)
    try:
        # One thread in every mode: jobs do not compete for cores, and sums keep one order.
        with threadpool_limits(1):
            for report in _play([_Run(experiment, *one) for one in bundle], experiment):
                if report.kind == "finished":
                    del unfinished[report.task]
                elif report.kind == "checkpoint":
                    unfinished[report.task] = report.content
                yield report
    except Exception as error:
        message, trace = f"{type(error).__name__}: {error}", traceback.format_exc()
        for task, checkpoint in unfinished.items():
            if len(bundle) > 1:  # alone, only the run at fault fails
                yield from play(experiment, [(task, checkpoint)])
            else:
                yield Report(task, "failed", error=message, traceback=trace)


class _Run:
    def __init__(self, experiment: Experiment, task: Task, checkpoint: bytes | None) -> None:
        setting, self.task = experiment.settings[task.setting], task
        self._header = run_file.header_of(experiment.identity, setting.label, task.seed)
        learner = setting.make(experiment.mdp, experiment.episodes, task.seed)
        self._recorders = run_file.recorders_for(learner, experiment.mdp)
        self.simulation = experiment.simulation(
            setting, learner, seed=task.seed, recorders=list(self._recorders.values())
        )
        if checkpoint is not None:
            checkpoint_file.restore(self.simulation, checkpoint, self._recorders.values())
        self._saving = learner.savable

    def report(self, *, save: bool) -> Report:
        simulation, played = self.simulation, self.simulation.played
        if simulation.finished:
            content = run_file.pack(self._header, simulation, self._recorders)
            return Report(self.task, "finished", played, content)
        if save and self._saving:
            try:
                content = checkpoint_file.pack(self._header, simulation)
                return Report(self.task, "checkpoint", played, content)
            except (NotImplementedError, ValueError):
                self._saving = False
        return Report(self.task, "progress", played)


def _play(runs: list[_Run], experiment: Experiment) -> Iterator[Report]:
    interval = experiment.checkpoint_seconds
    saved = reported = time.monotonic()
    while runs:
        # Runs that resume from different checkpoints join as the last catches up.
        first = min((run.simulation for run in runs), key=lambda one: one.played)
        play_blocks([run.simulation for run in runs if _beside(run.simulation, first)])
        now = time.monotonic()
        save, report = now - saved >= interval, now - reported >= _SECONDS_BETWEEN_REPORTS
        yield from (
            run.report(save=save) for run in runs if save or report or run.simulation.finished
        )
        runs = [run for run in runs if not run.simulation.finished]
        if report:
            reported = now
        if save:
            saved = time.monotonic()
            interval = max(experiment.checkpoint_seconds, _PLAY_PER_SAVE * (saved - now))


def _beside(one: Simulation, other: Simulation) -> bool:
    """A factory may make another kind of learner for each seed, so the paths are compared again."""
    if one.rollout is None or other.rollout is None:
        return one is other
    return one.played == other.played and one.rollout.kind == other.rollout.kind
