"""Where runs are played: here, in local processes, or on Dask. Each way yields their reports.

Pickle carries the experiment to the workers, and is never stored.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, suppress
from importlib import import_module
from itertools import islice
from typing import IO, Any

from occufrl.errors import InputError
from occufrl.experiments.playing import Bundle, Experiment, Report, play
from occufrl.storage.manifest import Task

Reports = Generator[Report, None, None]
Inbox = queue.Queue[tuple["_Process", Report | None]]

_LAST = ("finished", "failed")
_BROKEN = (EOFError, OSError, pickle.UnpicklingError)
_CONNECT_SECONDS = 5
_THREAD_VARIABLES = ("OMP", "OPENBLAS", "MKL", "NUMBA")
# Unlike multiprocessing, this does not import the user's script again. Ctrl-C is the parent's.
_WORKER = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[1:]; "
    "from occufrl.experiments.workers import serve; serve()"
)


def for_travel(experiment: Experiment) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(experiment))
    except Exception as error:
        raise InputError(
            f"the learners or the adversary cannot be sent to another process ({error}); "
            "use jobs=1, or take that object out of your functions"
        ) from error


def here(experiment: Experiment, bundles: Iterator[Bundle]) -> Reports:
    for bundle in bundles:
        yield from play(experiment, bundle)


def in_processes(
    parcel: bytes, bundles: Iterator[Bundle], jobs: int, meanwhile: Experiment | None
) -> Reports:
    """With `meanwhile`, this process plays until a worker is ready, which a short sweep saves."""
    waiting, playing = next(bundles, None), dict[_Process, list[Task]]()
    inbox: Inbox = queue.Queue(maxsize=jobs)
    idle, starting = list[_Process](), set[_Process]()
    own: Reports | None = None
    with ExitStack() as cleanup:
        while waiting or playing or own:
            if waiting and meanwhile and not own:
                own, waiting = here(meanwhile, iter([waiting])), next(bundles, None)
                cleanup.callback(own.close)
            while waiting and idle:
                process = idle.pop()
                playing[process] = [task for task, _ in waiting]
                process.send(waiting)
                waiting = next(bundles, None)
            while waiting and len(playing) + len(starting) + bool(own) < jobs:
                starting.add(cleanup.enter_context(closing(_Process(parcel, inbox))))
            if own and inbox.empty():
                if report := next(own, None):
                    yield report
                else:
                    own = None
                continue
            process, report = inbox.get()
            if process in starting:  # if it has died, its first bundle will say so
                starting.remove(process)
                meanwhile = None
                idle.append(process)
            elif process in playing and report is None:
                error = f"its worker process ended with exit code {process.close()}"
                yield from (Report(task, "failed", error=error) for task in playing.pop(process))
            elif process in playing and report:
                if report.kind in _LAST:
                    playing[process].remove(report.task)
                if not playing[process]:
                    del playing[process]
                    idle.append(process)
                yield report
            while idle and not waiting:
                idle.pop().close()


class _Process:
    """A worker, and the thread that talks to it. Its None in the inbox says that it is ready,
    and a second one that it has died."""

    def __init__(self, parcel: bytes, inbox: Inbox) -> None:
        self._child = subprocess.Popen(
            [sys.executable, "-c", _WORKER, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {f"{name}_NUM_THREADS": "1" for name in _THREAD_VARIABLES},
        )
        self._inbox, self._closed = inbox, False
        self._orders: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._talk, args=(parcel,), daemon=True).start()

    def send(self, order: Bundle) -> None:
        self._orders.put(order)

    def close(self) -> int:
        self._closed = True
        self._orders.put(None)
        self._child.kill()
        return self._child.wait()

    def _talk(self, parcel: bytes) -> None:
        orders, reports = self._child.stdin, self._child.stdout
        assert orders is not None and reports is not None
        with suppress(*_BROKEN):
            _send(parcel, orders)
            pickle.load(reports)
        self._deliver(None)
        with suppress(*_BROKEN), orders, reports:
            while (order := self._orders.get()) is not None:
                _send(order, orders)
                for _ in order:
                    while (report := pickle.load(reports)).kind not in _LAST:
                        self._deliver(report)
                    self._deliver(report)
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(timeout=1)  # for the worker's own exit code
        self._deliver(None)

    def _deliver(self, report: Report | None) -> None:
        # The inbox is short, so that checkpoints do not pile up in front of a slow disk.
        while not self._closed:
            with suppress(queue.Full):
                return self._inbox.put((self, report), timeout=0.1)


def _send(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def serve() -> None:
    """A worker's life. Its input ends when the parent does, however the parent ends."""
    reports, incoming = os.fdopen(os.dup(1), "wb"), os.fdopen(os.dup(0), "rb")
    os.dup2(2, 1)  # what a user's function prints must not mix with the reports
    orders: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                orders.put(pickle.load(incoming))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    experiment = pickle.loads(orders.get())
    with suppress(BrokenPipeError):
        import_module("occufrl_solvers.newton")  # with Numba, the slow part of starting
        _send(None, reports)
        while True:
            for report in play(experiment, orders.get()):
                sys.stdout.flush()
                _send(report, reports)
    os._exit(0)


def connect(address: str) -> Any:
    """A Dask client, provided that the scheduler answers."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a scheduler needs Dask: pip install 'occufrl[dask]'") from None
    if not isinstance(address, str) or not address.strip():
        raise InputError(f"scheduler must be an address such as tcp://HOST:8786, not {address!r}")
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    if not client.nthreads():
        print(f"Waiting for a worker to join the scheduler at {address}.", file=sys.stderr)
    return client


def on_dask(parcel: bytes, bundles: Iterator[Bundle], client: Any) -> Reports:
    """Each Dask task plays as far as the next checkpoint, so a lost worker costs only that much.

    The client writes every file, so the workers need no shared disk.
    """
    from distributed import as_completed

    playing, completed = dict[Any, list[Task]](), as_completed(loop=client.loop)
    # Unlike scattered data, the result of a task is made again when its worker is lost.
    shared = _submit(client, bytes, parcel)

    def submit(bundle: Bundle) -> None:
        future = _submit(client, _play_to_checkpoints, shared, bundle)
        playing[future] = [task for task, _ in bundle]
        completed.add(future)

    while True:
        for bundle in islice(bundles, max(0, 2 * dask_threads(client) - len(playing))):
            submit(bundle)
        if not playing:
            return
        future = next(completed)
        tasks = playing.pop(future)
        try:
            reports = future.result()
        except Exception as error:
            message = f"{type(error).__name__}: {error}"
            reports = [Report(task, "failed", error=message) for task in tasks]
        if client.status != "running":
            raise ConnectionError("the Dask scheduler was lost; the same sweep again continues")
        if rest := [(one.task, one.content) for one in reports if one.kind == "checkpoint"]:
            submit(rest)
        yield from reports


def dask_threads(client: Any) -> int:
    return max(1, sum(client.nthreads().values()))


def _submit(client: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(function, *arguments, pure=False)


def _play_to_checkpoints(parcel: bytes, bundle: Bundle) -> list[Report]:
    """Play until each run has a checkpoint or has ended, and return the latest of those."""
    latest: dict[Task, Report] = {}
    for report in play(pickle.loads(parcel), bundle):
        if report.kind != "progress":
            latest[report.task] = report
        if len(latest) == len(bundle):
            break
    return list(latest.values())
