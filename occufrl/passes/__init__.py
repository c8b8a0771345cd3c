"""Compiled passes over a `Network`. Numba is imported on first use."""

from typing import TYPE_CHECKING

from occufrl.jit import on_first_use

if TYPE_CHECKING:
    from occufrl.passes.costs import shifted_cost as shifted_cost
    from occufrl.passes.episodes import expected_losses as expected_losses
    from occufrl.passes.episodes import find_transitions as find_transitions
    from occufrl.passes.episodes import play_if_policy as play_if_policy
    from occufrl.passes.episodes import weigh_by_importance as weigh_by_importance
    from occufrl.passes.layered import evaluate as evaluate
    from occufrl.passes.layered import occupancy as occupancy
    from occufrl.passes.layered import spread_reachability as spread_reachability
    from occufrl.passes.optimistic import implausibility as implausibility
    from occufrl.passes.optimistic import least_expectations as least_expectations
    from occufrl.passes.optimistic import plan as plan
else:
    __getattr__ = on_first_use(__name__, "layered", "costs", "episodes", "optimistic")
