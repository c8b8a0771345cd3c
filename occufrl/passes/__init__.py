"""Compiled passes over a `Network`. Numba is imported on first use."""

from typing import TYPE_CHECKING

from occufrl.jit import on_first_use

if TYPE_CHECKING:
    from occufrl.passes.costs import *
    from occufrl.passes.cycles import *
    from occufrl.passes.episodes import *
    from occufrl.passes.groups import *
    from occufrl.passes.layered import *
    from occufrl.passes.optimistic import *
    from occufrl.passes.plans import *
else:
    __getattr__ = on_first_use(
        __name__, "layered", "costs", "episodes", "optimistic", "plans", "cycles", "groups"
    )
