"""Playing one episode, and checking one that a user brings."""

import numpy as np

from occufrl._inputs import Booleans, Floats, Integers
from occufrl.jit.compiling import kernel, leaf
from occufrl.jit.vectors import fill
from occufrl.passes.forms import Flat, Network, Trajectory
from occufrl.passes.layered import occupancy


@leaf
def _draw(probabilities: Floats, uniform: float) -> int:
    """The first index whose cumulative probability exceeds `uniform`; never an impossible one."""
    chosen = 0
    for k in range(probabilities.size):
        if probabilities[k] > 0.0:
            chosen = k
            uniform -= probabilities[k]
            if uniform < 0.0:
                break
    return chosen


@kernel
def on_pairs(pairs: Integers, table: Floats) -> Floats:
    """A table's entries at a network's pairs."""
    values = np.empty(pairs.size)
    for i in range(pairs.size):
        values[i] = table.flat[np.uint64(pairs[i])]
    return values


@leaf
def expected_loss(pairs: Integers, flow: Floats, table: Floats) -> float:
    """⟨q, table⟩, for q on a network's pairs."""
    total = 0.0
    for i in range(pairs.size):
        total += flow[i] * table.flat[np.uint64(pairs[i])]
    return total


@leaf
def play(simulator: Flat, policy: Floats, table: Floats, uniforms: Floats, out: Trajectory) -> None:
    """Sample an episode. uniforms[0] draws the actions, and uniforms[1] the states."""
    states, actions, losses = out
    offsets, initial, start, next_state, probability, outcome_loss = simulator
    horizon, n_actions, rows = offsets.size - 1, policy.shape[1], start.size - 1
    x = _draw(initial, uniforms[1, horizon])
    for h in range(horizon):
        a = _draw(policy[x], uniforms[0, h])
        states[h], actions[h], losses[h] = x, a, table[x, a]
        row = (x * n_actions + a) % rows
        if start[row] < start[row + 1]:
            t = start[row] + _draw(probability[start[row] : start[row + 1]], uniforms[1, h])
            losses[h] = outcome_loss[t] if outcome_loss.size else losses[h]
            x = offsets[h + 1] + next_state[t]


@kernel
def play_if_policy(
    simulator: Flat,
    available: Booleans,
    policy: Floats,
    table: Floats,
    uniforms: Floats,
    states: Integers,
    actions: Integers,
    losses: Floats,
    kept: Floats,
) -> bool:
    """`play` and copy the policy, unless some row is not a distribution over its actions."""
    for x in range(policy.shape[0]):
        total, valid = 0.0, True
        for a in range(policy.shape[1]):
            total, kept[x, a] = total + policy[x, a], policy[x, a]
            valid &= (policy[x, a] == 0.0) | ((policy[x, a] > 0.0) & available[x, a])
        if not (valid and abs(total - 1) <= 1e-12):
            return False
    play(simulator, kept, table, uniforms, (states, actions, losses))
    return True


@kernel
def expected_losses(arrays: Flat, policies: Floats, tables: Floats, out: Floats) -> None:
    """⟨q_t, table_t⟩ for a stack of policies."""
    net = Network(*arrays)
    for t in range(policies.shape[0]):
        flow = occupancy(net, on_pairs(net.pairs, policies[t]))
        out[t] = expected_loss(net.pairs, flow, tables[t])


@kernel
def find_transitions(
    row_start: Integers, targets: Integers, n_actions: int, states: Integers, actions: Integers
) -> Integers:
    """Where each transition of an episode is stored in a joined matrix, or −1 if it is not."""
    entries = np.empty(states.size - 1, np.int64)
    for h in range(entries.size):
        row = states[h] * n_actions + actions[h]
        entries[h] = -1
        for t in range(row_start[row], row_start[row + 1]):
            if targets[t] == states[h + 1]:
                entries[h] = t
    return entries


@kernel
def weigh_by_importance(
    walk: Trajectory, probability: Floats, gamma: float, baseline: float, table: Floats
) -> int:
    """table = (ℓ − b)·1{visited}/(q + γ) + b. Returns the first step that overflows, or −1."""
    states, actions, losses = walk
    for x in range(table.shape[0]):
        fill(table[x], baseline)
    for h in range(states.size):
        weighted = (losses[h] - baseline) / (probability[h] + gamma)
        if not abs(weighted) < 1e300:
            return h
        table[states[h], actions[h]] += weighted
    return -1
