"""Showing a person who waits how compiling goes on."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

_SILENT_SECONDS = 1.0


class _Status:
    """One line, in a terminal or a notebook, that is rewritten and at last wiped."""

    def __init__(self) -> None:
        self.depth = self.done = self.width = 0
        self.seconds, self.quiet = 0.0, False

    def show(self, text: str) -> None:
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        if watched and not self.quiet and (text or self.width):
            print(f"\r{text:{self.width}}", end="" if text else "\r", file=sys.stderr, flush=True)
            self.width = len(text)


_status = _Status()


def keep_quiet() -> None:
    """For a process whose parent shows the progress."""
    _status.quiet = True


@contextmanager
def announced(name: str) -> Iterator[None]:
    """Around the compiling of one function, under Numba's lock."""
    if _status.depth == 0:
        _status.seconds -= time.perf_counter()
    _status.depth += 1
    try:
        if (seconds := _status.seconds + time.perf_counter()) > _SILENT_SECONDS:
            figures = f"{_status.done} functions in {seconds:.0f} s"
            _status.show(f"occufrl is compiling, once: {figures}, now {name[:22]}")
        yield
    finally:
        _status.depth, _status.done = _status.depth - 1, _status.done + 1
        if _status.depth == 0:
            _status.seconds += time.perf_counter()
            _status.show("")
