"""The learners' compiled updates. Numba is imported on first use."""

from typing import TYPE_CHECKING

from occufrl.jit import on_first_use

if TYPE_CHECKING:
    from occufrl.learners.kernels.rollout import *
    from occufrl.learners.kernels.simplex import *
    from occufrl.learners.kernels.stochastic import *
    from occufrl.learners.kernels.tuning import *
else:
    __getattr__ = on_first_use(__name__, "simplex", "stochastic", "tuning", "rollout")
