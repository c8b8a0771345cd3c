"""The linearised flow equations in dv, each divided by its state's mass.

That scale keeps a state of mass e^−3000 in the system, and costs the matrix its symmetry.
"""

import numpy as np

from occufrl.jit.compiling import inlined, leaf, leaf_reordering_sums
from occufrl.jit.vectors import fill as fill_with
from occufrl.solving import Floats, Integers, Network
from occufrl_solvers.newton.memory import Work
from occufrl_solvers.smoothing.envelope import PANEL, Jacobian, factorise
from occufrl_solvers.smoothing.rooms import Rooms
from occufrl_solvers.smoothing.state import Fill, Flows

_NEGLIGIBLE = 1e-20
_SHORT = 7
_Layer = tuple[np.int64, np.int64, int]


@leaf_reordering_sums
def _add_panel(matrix: Jacobian, first: np.int64, last: np.int64, columns: int) -> None:
    """Add left·rightᵀ off the diagonal of the states first:last."""
    left, right = matrix.panel[0], matrix.panel[1]
    for j in range(np.uint64(last - first if columns else 0)):
        row = matrix.origin[np.uint64(first) + j] + np.uint64(first)
        for k in range(j):
            below = above = 0.0
            for column in range(np.uint64(columns)):
                below += left[j, column] * right[k, column]
                above += left[k, column] * right[j, column]
            matrix.below[row + k] += below
            matrix.above[row + k] += above


@inlined
def _add_outer(
    matrix: Jacobian,
    layer: _Layer,
    factor: float,
    states: Integers,
    left: Floats,
    right: Floats,
) -> int:
    """Add factor·left·rightᵀ off the diagonal, for vectors on some increasing states of a layer.

    `layer` is its first state, its end, and the columns of the panel that are in use. Long vectors
    join the panel, whose new number of columns this returns.
    """
    first, last, columns = layer
    size, panel = np.uint64(states.size), matrix.panel
    if states.size < _SHORT or states.size < (last - first) // 2:
        for j in range(size):
            row, of_row, of_column = matrix.origin[states[j]], factor * left[j], factor * right[j]
            for k in range(j):
                matrix.below[row + states[k]] += of_row * right[k]
                matrix.above[row + states[k]] += of_column * left[k]
        return columns
    column = np.uint64(columns)
    for j in range(np.uint64(last - first if states.size < last - first else 0)):
        panel[0, j, column] = panel[1, j, column] = 0.0
    for j in range(size):
        place = np.uint64(states[j] - first)
        # Subnormal products would slow the sums.
        panel[0, place, column] = factor * left[j] if left[j] > 1e-140 else 0.0
        panel[1, place, column] = right[j] if right[j] > 1e-140 else 0.0
    if columns + 1 < PANEL:
        return columns + 1
    _add_panel(matrix, first, last, PANEL)
    return 0


@inlined
def _add_room(rooms: Rooms, fill: Fill, matrix: Jacobian, layer: _Layer, g: int) -> int:
    """d ln y = heat·(dλ − dv(x′)) at the free entries, with the dλ that keeps their sum."""
    states, vectors = matrix.states, matrix.vectors
    left, right, gain = vectors[0], vectors[1], vectors[2]
    count, largest, others, least = np.uint64(0), 0.0, 0.0, _NEGLIGIBLE * rooms.amount[g]
    for e in range(np.uint64(rooms.first_entry[g]), np.uint64(rooms.first_entry[g + 1])):
        states[count], left[count] = rooms.state[e], fill.share[e] * fill.heat[e]
        right[count], gain[count] = fill.given[e] * fill.heat[e], fill.gain[e]
        matters = (fill.share[e] > _NEGLIGIBLE) | (fill.given[e] > least)
        count += np.uint64(matters & (fill.free[e] == 1.0))
    if count < 2:
        return layer[2]
    for k in range(count):
        largest, others = max(largest, right[k]), others + min(largest, right[k])
    firmness = 1 / (largest + others)
    for k in range(count):
        matrix.diagonal[states[k]] += left[k] * (others + (largest - right[k])) * firmness * gain[k]
        right[k] *= firmness * gain[k]
    return _add_outer(matrix, layer, -1.0, states[:count], left, right)


@leaf
def linearise(
    net: Network, rooms: Rooms, fill: Fill, flows: Flows, work: Work, matrix: Jacobian
) -> None:
    """Factorise the map from dv to d ln(outflow/inflow), with d ln q = (dv(x) − ⟨p, dv⟩)/(qφ″)."""
    origin, below, above, diagonal = matrix.origin, matrix.below, matrix.above, matrix.diagonal
    row, share, gain, scaled_row = flows.row, flows.share, flows.gain, matrix.vectors[0]
    fill_with(below, 0.0)
    fill_with(above, 0.0)
    fill_with(diagonal, 0.0)
    for i in range(flows.leader.size):
        diagonal[net.owner[i]] += work.policy[i] * work.softness[i]
    for h in range(net.layers.size - 2):
        begin, end, columns = np.int64(net.layers[h + 1]), np.int64(net.layers[h + 2]), 0
        outward = inward = 0.0
        for i in range(net.first_pair[net.layers[h]], net.first_pair[begin]):
            x, leader = net.owner[i], flows.leader[i]
            first, last = np.uint64(net.out_start[leader]), np.uint64(net.out_start[leader + 1])
            outward += work.policy[i] * work.softness[i]
            inward += flows.portion[i] * work.softness[i]
            if net.owner[i + 1] != x or flows.leader[i + 1] != leader:
                for t in range(first, last):
                    place = origin[net.out_state[t]] + x
                    below[place] -= inward * share[t]
                    above[place] -= outward * row[t] * gain[t]
                outward = inward = 0.0
            if leader == i:
                softness, states = flows.pool_softness[i], net.out_state[first:last]
                for t in range(first, last):
                    scaled_row[t - first] = row[t] * gain[t]
                    diagonal[net.out_state[t]] += softness * share[t] * scaled_row[t - first]
                layer = begin, end, columns
                columns = _add_outer(matrix, layer, softness, states, share[first:], scaled_row)
                for g in range(rooms.first_room[i], rooms.first_room[i + 1]):
                    columns = _add_room(rooms, fill, matrix, (begin, end, columns), g)
        _add_panel(matrix, begin, end, columns)
    factorise(matrix)


@inlined
def right_side(net: Network, flows: Flows, work: Work, drive: Floats, out: Floats) -> None:
    """What dv must make up for, if each pair's Q rises by `drive`, which is used up."""
    fill_with(out, 0.0)
    for i in range(drive.size):
        change = work.softness[i] * drive[i]
        out[net.owner[i]] += work.policy[i] * change
        drive[i] = 0.0
        drive[flows.leader[i]] += flows.portion[i] * change
    for i in range(drive.size):
        if flows.leader[i] == i:
            for t in range(net.out_start[i], net.out_start[i + 1]):
                out[net.out_state[t]] -= flows.share[t] * drive[i]
