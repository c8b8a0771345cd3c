"""Passes over many tables or policies at once, and the occupancy of a greedy plan."""

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.jit.compiling import kernel
from occufrl.jit.lanes import as_numbers, lane, workspace
from occufrl.jit.vectors import add_multiple, copy
from occufrl.passes.costs import regret_of_actions
from occufrl.passes.episodes import on_pairs
from occufrl.passes.forms import Flat, Network
from occufrl.passes.layered import occupancy


@kernel
def greedy_flow(arrays: Flat, action_values: Floats, rows: Floats) -> tuple[Floats, Floats]:
    """π(x) = the first argmin_a Q(x,a), and its occupancy under `rows`, or the network's kernel."""
    net = Network(*arrays)
    mass, policy = np.zeros(net.first_pair.size - 1), np.zeros(action_values.size)
    flow = np.zeros(action_values.size)
    for x in range(mass.size):
        best: int = np.int64(net.first_pair[x])  # type: ignore[assignment]
        for i in range(best + 1, np.int64(net.first_pair[x + 1])):
            if action_values[i] < action_values[best]:
                best = i
        policy[best], flow[best] = 1.0, net.initial[x] if x < net.initial.size else mass[x]
        for t in range(net.out_start[best], net.out_start[best + 1]):
            mass[net.out_state[t]] += flow[best] * (
                rows[t] if rows.size else net.out_probability[t]
            )
    return policy, flow


@kernel
def least_losses(arrays: Flat, tables: Floats, lanes: tuple[int, ...]) -> Floats:
    """min_π ⟨q^π, ℓ⟩ for each flat table ℓ. A table equal to the last one is not planned again."""
    net, width, least = Network(*arrays), len(lanes), np.empty(tables.shape[0])
    fresh, count = np.empty(least.size + 1, np.int64), 0
    for t in range(least.size):
        changed = t == 0
        for j in range(0 if changed else tables.shape[1]):
            changed |= tables[t, j] != tables[t - 1, j]
        fresh[count], count = t, count + changed
    fresh[count] = least.size
    columns = np.zeros((net.pairs.size, width))
    loss = as_numbers(columns, lanes)
    values = workspace(loss, 1, net.first_pair.size - 1)[0]
    onward = workspace(loss, 1, loss.size)[0]
    for first in range(0, count, width):
        for k in range(min(width, count - first)):
            table = tables[fresh[first + k]]
            for i in range(loss.size):
                columns[i, k] = table[np.uint64(net.pairs[i])]
        regret_of_actions(net, loss, values, onward)
        total = 0.0
        for x in range(net.initial.size):
            total += net.initial[x] * values[x]
        for k in range(min(width, count - first)):
            for t in range(fresh[first + k], fresh[first + k + 1]):
                least[t] = lane(total, k)
    return least


@kernel
def state_masses(arrays: Flat, policies: Floats) -> Floats:
    """Σ_a q(x,a) on the layout's states, for each of a stack of policy tables."""
    net, (count, n_states, n_actions) = Network(*arrays), policies.shape
    masses = np.zeros((count, n_states))
    for k in range(count):
        flow = occupancy(net, on_pairs(net.pairs, policies[k]))
        for i in range(flow.size):
            masses[k, net.pairs[i] // n_actions] += flow[i]
    return masses


@kernel
def add_tables(total: Floats, tables: Floats, places: Integers) -> Floats:
    """Add the flat tables to `total` in turn. Returns the totals after those at the `places`."""
    kept, count = np.empty((places.size, total.size)), 0
    for t in range(tables.shape[0]):
        add_multiple(total, 1.0, tables[t])
        if count < places.size and places[count] == t:
            copy(total, kept[count])
            count += 1
    return kept
