"""What compiling needs: Numba's decorators, vector lanes, the cache and Ctrl-C."""

import sys
from collections.abc import Callable
from importlib import import_module

from occufrl.jit.clock import paused


def on_first_use(package: str, *modules: str) -> Callable[[str], object]:
    """A package's `__getattr__` that finds a kernel in these modules, so that Numba loads late."""

    def find(name: str) -> object:
        for module in () if name.startswith("_") else modules:
            with paused():
                found = getattr(import_module(f"{package}.{module}"), name, None)
            if found is not None:
                setattr(sys.modules[package], name, found)
                return found
        raise AttributeError(name)

    return find
