"""The learners' compiled updates. Numba is imported on first use."""

from typing import TYPE_CHECKING

from occufrl.jit import on_first_use

if TYPE_CHECKING:
    from occufrl.learners.kernels.simplex import bandit_round as bandit_round
    from occufrl.learners.kernels.simplex import simplex_step as simplex_step
    from occufrl.learners.kernels.stochastic import greedy_policy as greedy_policy
    from occufrl.learners.kernels.stochastic import learn_q as learn_q
    from occufrl.learners.kernels.stochastic import record as record
    from occufrl.learners.kernels.tuning import control_variate as control_variate
    from occufrl.learners.kernels.tuning import growth as growth
    from occufrl.learners.kernels.tuning import predict as predict
    from occufrl.learners.kernels.tuning import shortfall as shortfall
    from occufrl.learners.kernels.tuning import soft_shortfall as soft_shortfall
else:
    __getattr__ = on_first_use(__name__, "simplex", "stochastic", "tuning")
