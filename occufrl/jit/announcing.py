"""Telling a person who waits that compiling is under way."""

import sys

from numba.core import event

_NOTICE = "occufrl is compiling its kernels. This happens once, and can take a minute."


class _Announcer(event.Listener):  # type: ignore[misc]
    """Numba sends this event only for what it did not find in its cache."""

    announced = False

    def on_start(self, started: event.Event) -> None:
        ours = (started.data["dispatcher"].py_func.__module__ or "").startswith("occufrl")
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        if ours and watched and not self.announced:
            self.announced = True
            print(_NOTICE, file=sys.stderr, flush=True)

    def on_end(self, ended: event.Event) -> None:
        pass


def announce_compiling() -> None:
    event.register("numba:compile", _Announcer())
