"""The updates of the learners that assume stochastic losses. Each covers a whole episode.

Transitions are counted in dense rows. Pair x·A + a has the entries start[r]:start[r + 1], one for
each state of the next layer, where r is that number modulo the number of rows. So a pooled kernel
is stored once.
"""

import math

import numpy as np

from occufrl._inputs import Booleans, Floats, Integers
from occufrl.jit.compiling import kernel, leaf
from occufrl.passes.forms import Flat, Trajectory


@leaf
def _choose(action_values: Floats, available: Booleans, policy: Floats) -> float:
    """min Q over the available actions. The actions that attain it share the policy equally."""
    least, ties = math.inf, 0
    for a in range(policy.size):
        if available[a] and action_values[a] <= least:
            ties = ties + 1 if action_values[a] == least else 1
            least = action_values[a]
    for a in range(policy.size):
        policy[a] = 1 / ties if available[a] and action_values[a] == least else 0.0
    return least


@kernel
def record(
    offsets: Integers, start: Integers, walk: Trajectory, counts: Floats, seen: Floats, level: float
) -> bool:
    """Count an episode's transitions, and add to each pair's visits and total loss in `seen`.

    With pooled rows, returns whether a visited pair's mean loss is further from its mean over all
    layers than Hoeffding's √((level + 2 ln N)/(2N)), for a layer with N visits.
    """
    states, actions, losses = walk
    horizon, n_actions, rows = states.size, seen.shape[2], start.size - 1
    for h in range(horizon):
        x, a = states[h], actions[h]
        seen[0, x, a] += 1
        seen[1, x, a] += losses[h]
        if h + 1 < horizon:
            counts[start[(x * n_actions + a) % rows] + states[h + 1] - offsets[h + 1]] += 1
    size = rows // n_actions
    for h in range(horizon if size < seen.shape[1] else 0):
        x, a, visits, total = states[h], actions[h], 0.0, 0.0
        for copy in range(x % size, seen.shape[1], size):
            visits += seen[0, copy, a]
            total += seen[1, copy, a]
        own = seen[0, x, a]
        if 2 * own * (seen[1, x, a] / own - total / visits) ** 2 > level + 2 * math.log(own):
            return True
    return False


@kernel
def greedy_policy(offsets: Integers, available: Booleans, start: Integers, model: Flat) -> Floats:
    """Backward induction on Q = ℓ − b + P·V, where each row of P is proportional to `weights`.

    `losses` and `samples` repeat if they cover one layer. With no `samples`, b = 0. Otherwise
    b = min(scale/√samples + (H − h)/n, H − h), where n is the row's weight, or `samples` in the
    last layer. A row of no weight adds nothing.
    """
    weights, losses, samples, scale = model
    horizon, (n_states, n_actions), rows = offsets.size - 1, available.shape, start.size - 1
    # Most weights are 0 in a large model, and a pooled row serves every layer.
    first, totals = np.zeros(rows + 1, np.int64), np.zeros(rows)
    targets, shares, kept = np.empty(weights.size, np.uint32), np.empty(weights.size), 0
    for row in range(rows):
        for t in range(start[row], start[row + 1]):
            if weights[t] > 0.0:
                targets[kept], shares[kept] = t - start[row], weights[t]
                totals[row] += weights[t]
                kept += 1
        first[row + 1] = kept

    values, action_values = np.zeros(n_states), np.empty(n_actions)
    policy = np.empty((n_states, n_actions))
    for h in range(horizon - 1, -1, -1):
        onward, left = values[offsets[h + 1] :], horizon - h
        row, pair = offsets[h] * n_actions % rows, offsets[h] * n_actions % losses.size
        for x in range(offsets[h], offsets[h + 1]):
            for a in range(n_actions):
                value = 0.0
                if left > 1 and totals[row] > 0.0:
                    for t in range(first[row], first[row + 1]):
                        value += shares[t] * onward[targets[t]]
                    value /= totals[row]
                if samples.size:
                    moves = totals[row] if left > 1 else samples[pair]
                    value -= min(scale / math.sqrt(max(samples[pair], 1.0)) + left / moves, left)
                action_values[a] = losses[pair] + value
                row, pair = row + 1, pair + 1
            values[x] = max(-h, _choose(action_values, available[x], policy[x]))
    return policy


@kernel
def learn_q(
    available: Booleans, walk: Trajectory, scale: float, tables: tuple[Floats, Floats, Floats]
) -> None:
    """Q ← (1 − α)Q + α(ℓ − b + V′) at each step, with α = (H + 1)/(H + n) and V = max(0, min Q).

    b = min(scale/√n + (H − h)/n, H − h). `tables` are n, Q and a policy that is kept greedy.
    """
    (states, actions, losses), (visits, action_values, policy) = walk, tables
    horizon = states.size
    for h in range(horizon):
        x, a, left, onward = states[h], actions[h], horizon - h, 0.0
        if left > 1:
            y = states[h + 1]
            onward = max(0.0, _choose(action_values[y], available[y], policy[y]))
        visits[x, a] += 1
        n = visits[x, a]
        bonus, rate = min(scale / math.sqrt(n) + left / n, left), (horizon + 1) / (horizon + n)
        action_values[x, a] += rate * (losses[h] - bonus + onward - action_values[x, a])
        _choose(action_values[x], available[x], policy[x])
