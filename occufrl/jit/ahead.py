"""Compiling a kernel on another core, while this process compiles those that it needs first."""

import atexit
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

_HELPER = (
    "import pickle, sys; sys.path[:] = sys.argv[1:]; "
    "kernel, kinds = pickle.load(sys.stdin.buffer); kernel.compile(kinds)"
)
_asked: set[object] = set()


def compile_elsewhere(kernel: Any, example: tuple[Any, ...]) -> None:
    """Start on a kernel that will soon get arguments like these. Nothing relies on the outcome.

    The result arrives through the cache, whose locks keep the two from doing the same work.
    """
    if kernel in _asked:
        return
    _asked.add(kernel)
    from numba import typeof

    from occufrl.jit.cache import Cache
    from occufrl.jit.machine_code import can_start_helpers

    if not isinstance(getattr(kernel, "_cache", None), Cache) or not can_start_helpers():
        return
    kinds = tuple(map(typeof, example))
    if kernel.is_compiled(kinds):
        return
    command, silent = [sys.executable, "-c", _HELPER, *map(str, sys.path)], subprocess.DEVNULL
    with suppress(OSError):
        helper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=silent, stderr=silent)
        atexit.register(helper.kill)
        order = pickle.dumps((kernel, kinds))
        threading.Thread(target=helper.communicate, args=(order,), daemon=True).start()
