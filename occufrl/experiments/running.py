"""Playing the runs that an experiment still lacks, and keeping what they report."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from occufrl.experiments import workers
from occufrl.experiments.playing import Experiment, bundles
from occufrl.experiments.results import Comparison, Failure, assemble
from occufrl.progress import progress_bar
from occufrl.storage import run_file
from occufrl.storage.folder import Folder
from occufrl.storage.manifest import Manifest, Task, tasks_of

# Full lanes take about as long as this many runs alone, so a job gains only from fewer runs.
_RUNS_PER_LANES = 3


class Runner(NamedTuple):
    """Where runs are played: on a Dask `client`, in `jobs` processes, or here."""

    jobs: int
    client: Any
    progress: bool
    stop_if_asked: Callable[[], None]

    def complete(
        self, experiment: Experiment, manifest: Manifest, folder: Folder | None
    ) -> Comparison:
        """Every run of the manifest: read from the folder, which must be held, or else played."""
        asked = tasks_of(manifest)
        records = {task: run for task in asked if folder and (run := folder.run(task))}
        tasks = [task for task in asked if task not in records]
        played, failures = dict.fromkeys(tasks, 0), []
        reports = self._reports(experiment, tasks, folder)
        bar = progress_bar(len(tasks) * experiment.episodes, "episode", shown=self.progress)
        with closing(reports), bar as advance:
            for report in reports:
                task = report.task
                if folder and report.kind == "checkpoint":
                    folder.keep_checkpoint(task, report.content)
                elif folder and report.kind == "finished":
                    folder.keep_run(task, report.content)
                self.stop_if_asked()
                if report.kind == "finished":
                    records[task] = run_file.FORMAT.unpack(report.content, "a run")[1]
                elif report.kind == "failed":
                    label = experiment.settings[task.setting].label
                    failures.append(Failure(label, task.seed, report.error, report.traceback))
                reached = experiment.episodes if report.kind == "failed" else report.played
                advance(reached - played[task])
                played[task] = reached
        return assemble(manifest, records, tuple(sorted(failures)), folder.path if folder else None)

    def _reports(
        self, experiment: Experiment, tasks: list[Task], folder: Folder | None
    ) -> workers.Reports:
        jobs = self.jobs if self.client is None else workers.dask_threads(self.client)
        # Built-in learners do not crash a process, so they need not be kept out of this one.
        built_in = all(isinstance(setting.maker, str) for setting in experiment.settings)
        groups = bundles(experiment, tasks, jobs)
        if self.client is None and built_in and 1 < jobs <= len(tasks) / _RUNS_PER_LANES:
            together = bundles(experiment, tasks, 1)
            groups = together if len(together) == 1 else groups
        orders = (
            [(task, folder.checkpoint(task) if folder else None) for task in bundle]
            for bundle in groups
        )
        if self.client is None and jobs == 1:
            return workers.here(experiment, orders)
        parcel = workers.for_travel(experiment)
        if self.client is None:
            meanwhile = experiment if built_in else None
            return workers.in_processes(parcel, orders, min(jobs, len(groups)), meanwhile)
        return workers.on_dask(parcel, orders, self.client)


@contextmanager
def interruptible(folder: Folder | None) -> Iterator[Callable[[], None]]:
    """A function that raises KeyboardInterrupt if Ctrl-C was pressed.

    Compiled code can swallow that exception, or turn it into what looks like a failed run.
    """
    pressed = threading.Event()

    def on_signal(*_: object) -> None:
        pressed.set()
        raise KeyboardInterrupt

    def stop_if_asked() -> None:
        if pressed.is_set():
            raise KeyboardInterrupt

    ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    if ours:
        signal.signal(signal.SIGINT, on_signal)
    try:
        yield stop_if_asked
    except KeyboardInterrupt as interrupt:
        if folder:
            interrupt.add_note(f"Finished runs and checkpoints are kept in {folder.path}.")
        raise
    finally:
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
