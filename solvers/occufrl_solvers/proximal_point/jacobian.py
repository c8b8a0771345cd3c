"""The linearised flow equations in dv, each divided by its state's mass.

That scale keeps a state of mass e^−3000 in the system, and costs the matrix its symmetry.
"""

from typing import NamedTuple

import numpy as np

from occufrl.jit.compiling import inlined, kernel, leaf, leaf_reordering_sums
from occufrl.jit.loops import short_range
from occufrl.jit.vectors import fill as fill_with
from occufrl.numerics.envelope import Envelope, add_outer, factorise, substitute
from occufrl.solving import Floats, Integers, Network
from occufrl.solving.kernels.tridiagonal import envelope_of_states
from occufrl_solvers.proximal_point.knapsacks import Rows, entries, knapsacks, moves
from occufrl_solvers.proximal_point.state import Fill, State

_NEGLIGIBLE = 1e-20
# At a power of two, the rows of the panel would evict each other from the cache.
_SHORT, _PANEL = 7, 112
# A layer's first state, its number of states, and the columns of the panel that are in use.
_Layer = tuple[np.int64, np.int64, int]


class Jacobian(NamedTuple):
    matrix: Envelope
    states: Integers  # these two hold a knapsack's free entries
    vectors: Floats
    panel: Floats  # (2, states of a layer, columns): outer products that wait to be added together


@kernel
def empty_jacobian(net: Network) -> Jacobian:
    widest = 0
    for h in range(1, net.layers.size - 1):
        widest = max(widest, int(np.int64(net.layers[h + 1]) - np.int64(net.layers[h])))
    scratch = np.empty(widest, np.uint32), np.empty((3, widest)), np.empty((2, widest, _PANEL))
    return Jacobian(envelope_of_states(net), *scratch)


@leaf_reordering_sums
def _add_panel(matrix: Envelope, panel: Floats, layer: _Layer) -> None:
    """Add left·rightᵀ off the diagonal of the layer's block."""
    (first, size, columns), left, right = layer, panel[0], panel[1]
    for j in short_range(0, size if columns else 0):
        row = matrix.origin[np.uint64(first) + j] + np.uint64(first)
        for k in short_range(0, j):
            below = above = 0.0
            for column in range(np.uint64(columns)):
                below += left[j, column] * right[k, column]
                above += left[k, column] * right[j, column]
            matrix.below[row + k] += below
            matrix.above[row + k] += above


@inlined
def _add_outer(
    jacobian: Jacobian, layer: _Layer, factor: float, states: Integers, left: Floats, right: Floats
) -> _Layer:
    """`add_outer` within a layer. Long vectors join the panel."""
    (first, size, column), panel = layer, jacobian.panel
    if states.size < _SHORT or states.size < size // 2:
        add_outer(jacobian.matrix, factor, states, left, right)
        return layer
    for j in short_range(0, size if states.size < size else 0):
        panel[0, j, np.uint64(column)] = panel[1, j, np.uint64(column)] = 0.0
    for j in short_range(0, states.size):
        place = np.uint64(states[j] - first)
        # Subnormal products would slow the sums.
        panel[0, place, np.uint64(column)] = factor * left[j] if left[j] > 1e-140 else 0.0
        panel[1, place, np.uint64(column)] = right[j] if right[j] > 1e-140 else 0.0
    if column + 1 == _PANEL:
        _add_panel(jacobian.matrix, panel, (first, size, column + 1))
    return first, size, (column + 1) % _PANEL


@inlined
def _add_knapsack(rows: Rows, fill: Fill, jacobian: Jacobian, layer: _Layer, g: int) -> _Layer:
    """d ln y = rate·(dλ − dv(x′)) at the free entries, with the dλ that keeps their sum."""
    states, vectors, diagonal = jacobian.states, jacobian.vectors, jacobian.matrix.diagonal
    left, right, gain = vectors[0], vectors[1], vectors[2]
    count, largest, others, least = np.uint64(0), 0.0, 0.0, _NEGLIGIBLE * rows.amount[g]
    for e in entries(rows, g):
        states[count], left[count] = rows.state[e], fill.share[e] * fill.rate[e]
        right[count], gain[count] = fill.filled[e] * fill.rate[e], fill.gain[e]
        matters = (fill.share[e] > _NEGLIGIBLE) | (fill.filled[e] > least)
        count += np.uint64(matters & (fill.free[e] == 1.0))
    if count < 2:
        return layer
    for k in short_range(0, count):
        largest, others = max(largest, right[k]), others + min(largest, right[k])
    scale = 1 / (largest + others)
    for k in short_range(0, count):
        diagonal[states[k]] += left[k] * (others + (largest - right[k])) * scale * gain[k]
        right[k] *= scale * gain[k]
    return _add_outer(jacobian, layer, -1.0, states[:count], left, right)


@inlined
def _link_to_next_layer(state: State, jacobian: Jacobian, layer: _Layer, x: int) -> None:
    """Column and row x at the next layer's states. They are summed apart, which is quicker."""
    (net, rows, _, _, _, flows, work), matrix = state, jacobian.matrix
    first, below, above = np.uint64(layer[0]), jacobian.vectors[1], jacobian.vectors[2]
    fill_with(below, 0.0)
    fill_with(above, 0.0)
    outward = inward = 0.0
    for i in range(net.first_pair[x], net.first_pair[x + 1]):
        outward += work.policy[i] * work.inverse_curvature[i]
        inward += flows.portion[i] * work.inverse_curvature[i]
        if net.owner[i + 1] != x or rows.of_pair[i + 1] != rows.of_pair[i]:
            for t in moves(rows, rows.of_pair[i], rows.of_pair[i] + 1):
                below[rows.next_state[t] - first] -= inward * flows.share[t]
                above[rows.next_state[t] - first] -= outward * flows.probability[t] * flows.gain[t]
            outward = inward = 0.0
    for y in short_range(first, first + np.uint64(layer[1])):
        if matrix.first[y] <= x:
            place = matrix.origin[y] + np.uint64(x)
            matrix.below[place], matrix.above[place] = below[y - first], above[y - first]


@leaf
def linearise(state: State, jacobian: Jacobian) -> None:
    """Factorise the map from dv to d ln(outflow/inflow), with d ln q = (dv(x) − ⟨p, dv⟩)/(qφ″)."""
    (net, rows, _, fill, _, flows, work), matrix = state, jacobian.matrix
    share, row, scaled_row = flows.share, flows.probability, jacobian.vectors[0]
    fill_with(matrix.below, 0.0)
    fill_with(matrix.above, 0.0)
    fill_with(matrix.diagonal, 0.0)
    for i in short_range(0, net.pairs.size):
        matrix.diagonal[net.owner[i]] += work.policy[i] * work.inverse_curvature[i]
    for h in range(net.layers.size - 2):
        first = np.int64(net.layers[h + 1])
        layer = first, np.int64(net.layers[h + 2]) - first, 0
        for x in range(net.layers[h], net.layers[h + 1]):
            _link_to_next_layer(state, jacobian, layer, x)
        for r in range(rows.first_row[h], rows.first_row[h + 1]):
            begin, factor = np.uint64(rows.first_move[r]), flows.inverse_curvature[r]
            for t in moves(rows, r, r + 1):
                scaled_row[t - begin] = row[t] * flows.gain[t]
                matrix.diagonal[rows.next_state[t]] += factor * share[t] * scaled_row[t - begin]
            states = rows.next_state[begin : rows.first_move[r + 1]]
            layer = _add_outer(jacobian, layer, factor, states, share[begin:], scaled_row)
            for g in knapsacks(rows, r, r + 1):
                layer = _add_knapsack(rows, fill, jacobian, layer, g)
        _add_panel(matrix, jacobian.panel, layer)
    factorise(matrix)


@leaf
def make_up_for(state: State, matrix: Envelope, rise: Floats, change: Floats) -> None:
    """The dv that offsets a `rise` of each pair's Q, and the relative inflow given in `change`."""
    net, rows, _, _, _, flows, work = state
    fill_with(flows.scratch, 0.0)
    for i in short_range(0, rise.size):
        fall = work.inverse_curvature[i] * rise[i]
        change[net.owner[i]] += work.policy[i] * fall
        flows.scratch[rows.of_pair[i]] += flows.portion[i] * fall
    for r in range(rows.leader.size):
        for t in moves(rows, r, r + 1):
            change[rows.next_state[t]] -= flows.share[t] * flows.scratch[r]
    substitute(matrix, change)
