"""The passes over a network with cycles, each of which is a linear solve."""

import math

import numpy as np

from occufrl._inputs import Booleans, Floats, Integers
from occufrl.jit.compiling import kernel, leaf
from occufrl.jit.signals import interrupt_pending
from occufrl.jit.vectors import exp_or_zero, fill, sparse_rows
from occufrl.numerics.substochastic import Chain, factor, log_add, solve, solve_in_logs
from occufrl.passes.forms import Flat, Network

_MAX_RESCALINGS = 40
# A smaller gain, beside the terms that it comes from, is rounding.
_LEAST_GAIN = 1e-13


@leaf
def expect(net: Network, values: Floats, out: Floats) -> None:
    """out(x,a) = Σ P(x′|x,a) values(x′)."""
    last = net.first_pair[-1]
    sparse_rows(net.out_start, net.out_state, net.out_probability, values, net.layers[0], last, out)


@leaf
def collect(net: Network, flow: Floats, out: Floats) -> None:
    """out(x′) = Σ P(x′|x,a) flow(x,a)."""
    first, last = net.layers[0], net.layers[1]
    sparse_rows(net.in_start, net.in_pair, net.in_probability, flow, first, last, out)


@leaf
def factor_backward(net: Network, policy: Floats, backward: Chain) -> bool:
    """`factor` for W(x,x′) = Σ π(a|x) P(x′|x,a)."""
    for i in range(policy.size):
        for t in range(net.out_start[i], net.out_start[i + 1]):
            backward.weight[t] = policy[i] * net.out_probability[t]
    return factor(backward)


@kernel
def evaluate_chain(
    arrays: Flat, room: Flat, policy: Floats, losses: Floats, unit: Floats
) -> tuple[Floats, Floats, bool]:
    """V = Σ π Q and Q = ℓ + PV for each row of `losses`, and whether the solves succeeded."""
    net, backward = Network(*arrays), Chain(*room)
    values, action_values = np.zeros((len(losses), unit.size)), np.empty(losses.shape)
    mean, solved = np.empty(unit.size), factor_backward(net, policy, backward)
    for k in range(len(losses)):
        fill(mean, 0.0)
        for i in range(policy.size):
            mean[net.owner[i]] += policy[i] * losses[k, i]
        solved = solved and solve(backward, mean, unit, 0.0, values[k])
        expect(net, values[k], action_values[k])
        for i in range(policy.size):
            action_values[k, i] += losses[k, i]
    return values, action_values, solved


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
                if log_mass[y] == -math.inf and log_policy[i] > -math.inf:
                    log_mass[y] = log_mass[x] + log_policy[i] + math.log(net.out_probability[t])
                    queue[size], size = y, size + 1
    return log_mass


@leaf
def _sweep_in_logs(net: Network, log_policy: Floats, log_mass: Floats) -> None:
    """Gauss–Seidel on the flow equations, there and back."""
    for visit in range(2 * log_mass.size):
        x = min(visit, 2 * log_mass.size - 1 - visit)
        top = -math.inf
        for t in range(net.in_start[x], net.in_start[x + 1]):
            top = max(top, log_mass[net.owner[net.in_pair[t]]] + log_policy[net.in_pair[t]])
        total = 0.0
        for t in range(net.in_start[x], net.in_start[x + 1]):
            log_q = log_mass[net.owner[net.in_pair[t]]] + log_policy[net.in_pair[t]]
            total += net.in_probability[t] * exp_or_zero(log_q - top)
        log_mass[x] = top + math.log(total) if top > -math.inf else top
        if net.initial[x] > 0.0:
            log_mass[x] = log_add(log_mass[x], math.log(net.initial[x]))


@kernel
def settle_masses(
    arrays: Flat, room: Flat, log_policy: Floats, log_mass: Floats, reduction: float
) -> tuple[Floats, bool]:
    """m = initial + Σ m π P. `log_mass` holds a guess s, −∞ where m is 0, and then ln m.

    The unknown is z = m/e^s, which cannot underflow. Returns it, with its system factored in
    `room`, and whether that succeeded.
    """
    net, forward = Network(*arrays), Chain(*room)
    ratio, start, unit = np.empty(log_mass.size), np.empty(log_mass.size), np.ones(log_mass.size)
    direct = forward.rank.size > 0
    for attempt in range(2 if direct else _MAX_RESCALINGS):
        if direct and attempt:
            for t in range(forward.weight.size):
                forward.weight[t] = log_policy[net.in_pair[t]] + math.log(net.in_probability[t])
            for x in range(log_mass.size):
                log_mass[x] = math.log(net.initial[x]) if net.initial[x] > 0.0 else -math.inf
            solve_in_logs(forward, log_mass)
        elif not direct:
            _sweep_in_logs(net, log_policy, log_mass)
        for x in range(log_mass.size):
            reached, ratio[x] = log_mass[x] > -math.inf, 1.0
            start[x] = 0.0 if reached else 1.0
            if net.initial[x] > 0.0:
                start[x] = net.initial[x] * exp_or_zero(min(-log_mass[x], 700.0))
            for t in range(net.in_start[x], net.in_start[x + 1]):
                share = log_mass[forward.column[t]] - log_mass[x] + log_policy[net.in_pair[t]]
                share = exp_or_zero(min(share, 700.0)) if reached else 0.0
                forward.weight[t] = share * net.in_probability[t]
        if not factor(forward) or interrupt_pending():
            continue
        solved, widest = solve(forward, start, unit, reduction, ratio), 1e130 if direct else 30.0
        for x in range(log_mass.size):
            solved &= 1 / widest < ratio[x] < widest
            if 1e-130 < ratio[x] < 1e130 and (direct or ratio[x] > 1e-6):
                log_mass[x] += math.log(ratio[x])
        if solved:
            return ratio, True
    return ratio, False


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
