"""The conditions of a step, linearised, and solved by GMRES on a layered network."""

import numpy as np

from occufrl._inputs import Floats
from occufrl.jit.compiling import kernel, leaf
from occufrl.jit.vectors import copy, fill
from occufrl.numerics.gmres import extend_basis, start_basis, write_solution
from occufrl.passes.forms import Flat, Network
from occufrl.passes.layered import expect_next
from occufrl.solving.factorising import Change, Linearised


@leaf
def _move_row(net: Network, terms: Linearised, i: int, values: Floats, rows: Floats) -> float:
    """Σ p dv, and in `rows` d ln p = row_freedom·(the mean of dv in the entry's group − dv)."""
    entries = range(net.out_start[i], net.out_start[i + 1])
    total = first = second = 0.0
    first_mass = second_mass = 1e-300
    for t in entries:
        entry, onward = terms.rows[t], values[net.out_state[t]]
        total += entry * onward
        if terms.groups[t] == 1:
            first, first_mass = first + entry * onward, first_mass + entry
        elif terms.groups[t] == 2:
            second, second_mass = second + entry * onward, second_mass + entry
    first, second = first / first_mass, second / second_mass
    for t in entries:
        mean = first if terms.groups[t] == 1 else second
        rows[t] = (terms.groups[t] > 0) * terms.row_freedom * (mean - values[net.out_state[t]])
    return total


@leaf
def _sweep(net: Network, terms: Linearised, cost: Floats, du: Floats, out: Change) -> None:
    """Backward, dv and d ln π = s (dv − dQ − c·du) with Σ π d ln π = 0; then d ln m, forward."""
    change, masses, values, rows = out
    for h in range(net.layers.size - 2, -1, -1):
        if not rows.size:
            expect_next(net, h, values, change)
        for x in range(net.layers[h], net.layers[h + 1]):
            total = weight = 0.0
            for i in range(net.first_pair[x], net.first_pair[x + 1]):
                if rows.size:
                    change[i] = _move_row(net, terms, i, values, rows)
                change[i] += terms.coupling[i] * du[x] + (cost[i] if cost.size else 0.0)
                part = terms.policy[i] * terms.inverse_curvature[i]
                total, weight = total + part * change[i], weight + part
            values[x] = total = total / weight
            for i in range(net.first_pair[x], net.first_pair[x + 1]):
                change[i] = terms.inverse_curvature[i] * (total - change[i])
    fill(masses, 0.0)
    for i in range(change.size):
        leaving = masses[net.owner[i]] + change[i]
        for t in range(net.out_start[i], net.out_start[i + 1]):
            masses[net.out_state[t]] += terms.shares[t] * (leaving + (rows[t] if rows.size else 0))


@kernel
def respond(
    arrays: Flat, fields: Flat, cost: Floats, accuracy: float, limit: int
) -> tuple[Flat, bool]:
    """The fields of the `Change` for a change of the cost, and whether du = d ln m was met."""
    net, terms = Network(*arrays), Linearised(*fields)
    n_states = net.first_pair.size - 1
    values, du, masses = np.empty(n_states), np.zeros(n_states), np.empty(n_states)
    out = Change(np.empty(cost.size), masses, values, np.empty(terms.groups.size))
    basis, small = np.empty((limit + 1, n_states)), np.empty((limit + 3, limit + 1))
    _sweep(net, terms, cost, du, out)
    copy(masses, basis[0])
    size, left = 0, start_basis(basis, small, True)
    goal = accuracy * left
    while left > goal and size < limit:
        _sweep(net, terms, cost[:0], basis[size], out)
        for x in range(n_states):
            basis[size + 1, x] = basis[size, x] - masses[x]
        left, size = extend_basis(basis, small, size, goal), size + 1
    write_solution(basis, small, size, du)
    _sweep(net, terms, cost, du, out)
    return out[:], left <= goal
