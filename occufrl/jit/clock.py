"""A clock that stands still while its thread compiles or loads kernels."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class _Pauses(threading.local):
    seconds = 0.0


_pauses = _Pauses()


def working_time() -> float:
    """`time.perf_counter()`, less the time that this thread has spent in `paused`."""
    return time.perf_counter() - _pauses.seconds


@contextmanager
def paused() -> Iterator[None]:
    stopped_at = working_time()
    try:
        yield
    finally:
        _pauses.seconds = time.perf_counter() - stopped_at
