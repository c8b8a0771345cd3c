"""The passes over a network with cycles, each of which is a linear solve.

`exits` is the probability that an episode ends after each pair.
"""

import math

import numpy as np

from occufrl._inputs import Booleans, Floats, Integers
from occufrl.jit.compiling import kernel, leaf
from occufrl.jit.loops import short_range
from occufrl.jit.vectors import add_multiple, copy, exp_or_zero, log_add, logarithm
from occufrl.numerics.substochastic import Pattern, factor, solve, solve_in_logs
from occufrl.passes.forms import Flat, Network
from occufrl.passes.layered import normalise_rows

# While masses and pivots are within this factor of 1, what underflows cannot matter beside them.
_WIDEST = 1e80
# A smaller gain, beside the terms that it comes from, is rounding.
_LEAST_GAIN = 1e-13


@kernel
def normalise(first_pair: Integers, log_weights: Floats) -> tuple[Floats, Floats, Floats]:
    """π and ln π in proportion to the weights, or uniform where all are 0, and ln of their sums."""
    policy, log_policy = np.empty(log_weights.size), np.empty(log_weights.size)
    tops, log_sums = np.empty(first_pair.size - 1), np.empty(first_pair.size - 1)
    normalise_rows(first_pair, log_weights, policy, log_policy, tops, log_sums)
    add_multiple(log_sums, 1.0, tops)
    return policy, log_policy, log_sums


@kernel
def fill_occupancy(owner: Integers, log_policy: Floats, log_mass: Floats, q: Floats) -> bool:
    """q = mπ. Whether it is finite."""
    total = 0.0
    for i in range(q.size):
        q[i] = math.exp(log_mass[owner[i]] + log_policy[i])
        total += q[i]
    return total < math.inf


@kernel
def value_drops(arrays: Flat, exits: Floats, values: Floats) -> Floats:
    """v(x) − Σ P(x′|x,a) v(x′), as a sum of differences, in which a large level of v cancels."""
    net, drops = Network(*arrays), np.empty(exits.size)
    for i in range(exits.size):
        here = values[net.owner[i]]
        drop = exits[i] * here
        for t in short_range(net.out_start[i], net.out_start[i + 1]):
            drop += net.out_probability[t] * (here - values[net.out_state[t]])
        drops[i] = drop
    return drops


@leaf
def _factor_chain(
    net: Network, pattern: Pattern, exits: Floats, policy: Floats, factors: Floats, work: Floats
) -> float:
    """Factor I − P under the policy, into zeroed `factors`. Returns the least pivot.

    The rows of `work` are the chances of ending, to which the pairs' are added, the pivots, and two
    spare ones.
    """
    for i in range(policy.size):
        work[0, pattern.rank[net.owner[i]]] += policy[i] * exits[i]
        for t in short_range(net.out_start[i], net.out_start[i + 1]):
            factors[pattern.slot[t]] += policy[i] * net.out_probability[t]
    return factor(pattern, factors, work[0], work[1], work[2:])


@kernel
def eliminate_values(
    arrays: Flat, places: Flat, exits: Floats, policy: Floats, values: Floats
) -> bool:
    """Overwrite each row of `values`, a mean loss by state, with V. False if the policy circles."""
    net, pattern = Network(*arrays), Pattern(*places)
    factors, work = np.zeros(2 * pattern.later.size + 1), np.zeros((4, net.initial.size))
    if not _factor_chain(net, pattern, exits, policy, factors, work) > 0.0:
        return False
    for k in range(len(values)):
        solve(pattern, factors, work[1], False, values[k], work[2])
    return True


@kernel
def eliminate_masses(
    arrays: Flat, places: Flat, exits: Floats, log_policy: Floats, log_mass: Floats
) -> bool:
    """m = initial + Σ m π P. `log_mass` is −∞ where m is 0, and is then overwritten with ln m.

    False if the numbers are too far apart for floats, in which case only its zeros are kept.
    """
    net, pattern = Network(*arrays), Pattern(*places)
    factors, work = np.zeros(2 * pattern.later.size + 1), np.zeros((4, log_mass.size))
    policy, mass = np.empty(exits.size), work[3]
    for i in range(policy.size):
        policy[i] = exp_or_zero(log_policy[i])
    for x in range(mass.size):  # an episode that came to a state without mass would end there
        work[0, pattern.rank[x]] = log_mass[x] == -math.inf
    if not _factor_chain(net, pattern, exits, policy, factors, work) > 1 / _WIDEST:
        return False
    copy(net.initial, mass)
    solve(pattern, factors, work[1], True, mass, work[2])
    for x in range(mass.size):
        if log_mass[x] > -math.inf:
            if not 1 / _WIDEST < mass[x] < _WIDEST:
                return False
            log_mass[x] = logarithm(mass[x])
    return True


@kernel
def eliminate_log_masses(
    arrays: Flat, places: Flat, exits: Floats, log_policy: Floats, log_mass: Floats
) -> bool:
    """`eliminate_masses` in logs, which is slow and has no limits. False if the policy circles."""
    net, pattern, n = Network(*arrays), Pattern(*places), log_mass.size
    factors, sums, y = np.full(2 * pattern.later.size + 1, -math.inf), np.empty(n), np.empty(n)
    for x in range(n):
        ending = 0.0 if log_mass[x] == -math.inf else -math.inf
        for i in range(net.first_pair[x], net.first_pair[x + 1]):
            ending = log_add(ending, log_policy[i] + np.log(exits[i]))
            for t in range(net.out_start[i], net.out_start[i + 1]):
                at = pattern.slot[t]
                factors[at] = log_add(factors[at], log_policy[i] + np.log(net.out_probability[t]))
        sums[pattern.rank[x]], y[pattern.rank[x]] = ending, np.log(net.initial[x])
    solved = solve_in_logs(pattern, factors, sums, y, np.empty(n), np.empty(n, np.uint32))
    for x in range(n):
        log_mass[x] = y[pattern.rank[x]]
    return solved


@kernel
def trace_paths(arrays: Flat, log_policy: Floats) -> Floats:
    """ln of the probability of one short path to each state, and −∞ where the policy has none."""
    net = Network(*arrays)
    log_mass, queue, size = np.empty(net.initial.size), np.empty(net.initial.size, np.int64), 0
    for x in range(log_mass.size):
        log_mass[x] = -math.inf
        if net.initial[x] > 0.0:
            log_mass[x], queue[size], size = math.log(net.initial[x]), x, size + 1
    for head in range(log_mass.size):
        if head == size:
            break
        x = queue[head]
        for i in range(net.first_pair[x], net.first_pair[x + 1]):
            for t in range(net.out_start[i], net.out_start[i + 1]):
                y = net.out_state[t]
                if log_mass[y] == -math.inf < log_policy[i] and net.out_probability[t] > 0.0:
                    log_mass[y] = log_mass[x] + log_policy[i] + math.log(net.out_probability[t])
                    queue[size], size = y, size + 1
    return log_mass


@kernel
def sweep_in_logs(arrays: Flat, log_policy: Floats, log_mass: Floats) -> None:
    """Gauss–Seidel on the flow equations, there and back."""
    net = Network(*arrays)
    for visit in range(2 * log_mass.size):
        x = min(visit, 2 * log_mass.size - 1 - visit)
        top = -math.inf
        for t in range(net.in_start[x], net.in_start[x + 1]):
            if net.in_probability[t] > 0.0:
                top = max(top, log_mass[net.owner[net.in_pair[t]]] + log_policy[net.in_pair[t]])
        total = 0.0
        for t in range(net.in_start[x], net.in_start[x + 1]):
            log_q = log_mass[net.owner[net.in_pair[t]]] + log_policy[net.in_pair[t]]
            total += net.in_probability[t] * exp_or_zero(min(log_q - top, 0.0))
        log_mass[x] = top + math.log(total) if top > -math.inf else top
        if net.initial[x] > 0.0:
            log_mass[x] = log_add(log_mass[x], math.log(net.initial[x]))


@kernel
def improve(arrays: Flat, loss: Floats, sizes: Floats, values: Floats, choice: Integers) -> bool:
    """Sweeps of V ← min(V, ℓ + PV) from a policy's own V. Whether a state changed its pair.

    `sizes` is the policy's V under |ℓ|. A tie changes nothing, so no free cycle is ever closed.
    """
    net, changed = Network(*arrays), False
    for visit in range(4 * values.size):
        x = visit % (2 * values.size)
        x = min(x, 2 * values.size - 1 - x)
        for i in range(net.first_pair[x], net.first_pair[x + 1]):
            value, size = loss[i], abs(loss[i])
            for t in range(net.out_start[i], net.out_start[i + 1]):
                value += net.out_probability[t] * values[net.out_state[t]]
                size += net.out_probability[t] * sizes[net.out_state[t]]
            if value < values[x] - _LEAST_GAIN * (size + sizes[x]):
                changed |= choice[x] != i
                values[x], sizes[x], choice[x] = value, size, i
    return changed


@kernel
def prune(in_start: Integers, in_row: Integers, allowed: Booleans, dead: Booleans) -> None:
    """Disallow each pair that can enter a dead state. A state dies with its last allowed pair."""
    n_actions = allowed.shape[1]
    left, stack, size = np.zeros(dead.size, np.int64), np.empty(dead.size, np.int64), 0
    for x in range(dead.size):
        for a in range(n_actions):
            left[x] += allowed[x, a]
        if dead[x]:
            stack[size], size = x, size + 1
    while size:
        size -= 1
        y = stack[size]
        for t in range(in_start[y], in_start[y + 1]):
            x, a = divmod(in_row[t], n_actions)
            left[x] -= allowed[x, a]
            allowed[x, a] = False
            if left[x] == 0 and not dead[x]:
                dead[x], stack[size], size = True, x, size + 1


@kernel
def fill_in(start: Integers, earlier: Integers, most: int) -> tuple[Integers, Integers]:
    """The rows of L, from those of a symmetric pattern below its diagonal. Empty beyond `most`.

    Row k has the places on the paths up the elimination tree from its own entries.
    """
    n, size = start.size - 1, 0
    parent, seen = np.empty(n, np.int64), np.empty(n, np.int64)
    row_start, columns = np.zeros(n + 1, np.int64), np.empty(most + n, np.int32)
    for k in range(n):
        parent[k], seen[k] = -1, k
        for t in range(start[k], start[k + 1]):
            j = earlier[t]
            while seen[j] != k:
                if parent[j] < 0:
                    parent[j] = k
                seen[j], columns[size], size = k, j, size + 1
                j = parent[j]
        row_start[k + 1] = size
        if size > most:
            return row_start[:0], columns[:0]
    return row_start, columns[:size]
