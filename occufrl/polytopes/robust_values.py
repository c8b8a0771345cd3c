"""Policy iteration with a discount, where each row of the kernel is chosen from a set.

A policy's values are found by the same iteration over the rows, so the rows may be chosen for the
policy or against it (Iyengar's robust policy iteration).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from occufrl._inputs import Floats, Integers
from occufrl.errors import SolverError
from occufrl.models.layers import policy_chain
from occufrl.models.stationary import StationaryMDP

_MAX_ROUNDS = 1000
_ROUNDING = 1e-13
_MOST_DENSE_STATES = 400

#: From the states' values to the rows chosen for them, and each pair's loss under those rows.
Chooser = Callable[[Floats], tuple[sparse.csr_array, Floats]]


class Values(NamedTuple):
    """Q = loss + γ·rows·V on the pairs. No state's V is off by more than `error`."""

    policy: Floats
    values: Floats
    action_values: Floats
    rows: sparse.csr_array
    error: float


def policy_values(
    choose: Chooser, owner: Integers, discount: float, policy: Floats, guess: Floats | None = None
) -> Values:
    """The fixed point of V = Σ_a π (loss + γ·rows·V). `owner` has each pair's state."""
    values = np.zeros(int(owner[-1]) + 1) if guess is None else guess
    settled = False
    for _ in range(_MAX_ROUNDS):
        rows, loss = choose(values)
        action_values = loss + discount * (rows @ values)
        residual = float(np.abs(np.bincount(owner, policy * action_values) - values).max())
        if settled or residual <= _ROUNDING * np.abs(values).max():
            return Values(policy, values, action_values, rows, residual / (1 - discount))
        before, mean_loss = values, np.bincount(owner, policy * loss).astype(float)
        values = _chain_values(policy_chain(policy, owner, rows), mean_loss, discount)
        settled = np.abs(values - before).max() <= _ROUNDING * np.abs(values).max() / (1 - discount)
    raise SolverError(f"the choice of a kernel did not settle in {_MAX_ROUNDS} rounds")


def best_values(choose: Chooser, owner: Integers, discount: float) -> Values:
    """The fixed point of V = min_a (loss + γ·rows·V), with a deterministic policy."""
    values = np.zeros(int(owner[-1]) + 1)
    policy = greedy(choose(values)[1], owner)
    for _ in range(_MAX_ROUNDS):
        found = policy_values(choose, owner, discount, policy, values)
        values, better = found.values, greedy(found.action_values, owner)
        gains = np.bincount(owner, (policy - better) * found.action_values)
        noise = _ROUNDING * np.abs(values).max() + 2 * found.error
        if gains.max() <= noise:
            return found._replace(error=found.error + float(gains.max()) / (1 - discount))
        policy = np.where(gains[owner] > noise, better, policy)
    raise SolverError(f"policy iteration did not settle in {_MAX_ROUNDS} rounds")


def greedy(action_values: Floats, owner: Integers) -> Floats:
    """The policy that takes each state's first action of least value."""
    order, policy = np.lexsort((action_values, owner)), np.zeros(len(owner))
    policy[order[np.append(True, owner[1:] != owner[:-1])]] = 1
    return policy


def _chain_values(chain: sparse.csr_array, loss: Floats, discount: float) -> Floats:
    if (size := len(loss)) <= _MOST_DENSE_STATES:
        return np.asarray(np.linalg.solve(np.eye(size) - discount * chain.toarray(), loss), float)
    model = StationaryMDP(chain, np.full(size, 1 / size), discount=discount)
    return model.values(None, loss[:, None])
