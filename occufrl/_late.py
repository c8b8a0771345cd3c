"""Libraries that take long to import, and that an ordinary step never needs."""

from importlib import import_module
from typing import Any


class _ImportedOnUse:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self._module), name)


cp, pd, optimize = map(_ImportedOnUse, ("cvxpy", "pandas", "scipy.optimize"))
mpl, pyplot = map(_ImportedOnUse, ("matplotlib", "matplotlib.pyplot"))
