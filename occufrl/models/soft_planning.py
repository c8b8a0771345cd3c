"""Planning with causal entropy on a network with cycles, by soft policy iteration."""

from typing import NamedTuple

import numpy as np

from occufrl import passes
from occufrl._inputs import Floats
from occufrl.models.chains import Chains
from occufrl.passes.forms import DEEP

_MAX_ROUNDS = 100
_LONGEST = 1e12  # steps, beyond which a policy counts as circling for ever
# After a round that changes no ln π by more than this, the error is about its square.
_LAST_CHANGE = 1e-7
_ROUNDING = 4e-15  # of the Bellman equation, which a long episode magnifies in ln π


class SoftPlan(NamedTuple):
    """π ∝ exp(−Q/temperature), where Q = cost + Pv and v is the soft minimum of Q."""

    log_policy: Floats
    values: Floats
    rounds: int


def soft_plan(
    chains: Chains,
    cost: Floats,
    temperatures: Floats,
    start: Floats | None = None,
    *,
    may_circle: bool,
) -> SoftPlan | None:
    """From ln π = `start`, or else the greedy policy. None if the values fall without a limit."""
    if start is None:
        if (greedy := chains.plan(cost)) is None:
            return None
        start = np.where(greedy[1], 0.0, -np.inf)
    net, log_policy = chains.network, start
    temperature, policy = temperatures.take(net.owner), np.exp(start)
    values, reduced = np.zeros(net.n_states), cost
    for rounds in range(1, _MAX_ROUNDS):
        loss = reduced + temperature * np.where(policy > 0, log_policy, 0.0)
        found = chains.values(policy, np.array([loss, np.ones(len(loss))][: 1 + may_circle]))
        if found is None or (may_circle and found[1].max() > _LONGEST):
            return None
        change, before = found[0], log_policy
        values = values + change
        if np.abs(change).max() < 1:  # only the change of v enters, so its size adds no rounding
            reduced = reduced - chains.value_drops(change)
        else:
            values -= 0.0 if chains.exits.any() else values[0]  # a bias has no level
            reduced = cost - chains.value_drops(values)
        policy, log_policy, errors = passes.normalise(net.first_pair, -reduced / temperature)
        settled = np.abs(log_policy - before) <= _LAST_CHANGE * np.maximum(1, log_policy / -DEEP)
        if settled.all() or np.abs(errors).max() < _ROUNDING:
            return SoftPlan(log_policy, values, rounds)
    return None
