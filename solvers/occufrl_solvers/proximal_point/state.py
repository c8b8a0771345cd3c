"""The problem in the method's own form, and the arrays that its passes fill."""

import math
from typing import NamedTuple

import numpy as np

from occufrl.jit.compiling import kernel, leaf
from occufrl.jit.lanes import WIDTH, as_numbers, carved
from occufrl.jit.loops import short_range
from occufrl.solving import Floats, Network
from occufrl_solvers.newton_krylov.workspace import Work, lay_out, memory_needed
from occufrl_solvers.proximal_point.knapsacks import Rows, entries, knapsacks, moves

_HUGE = 1e200
_LANES = tuple(range(WIDTH))


class Objective(NamedTuple):
    """⟨cost, q⟩ + ψ(q), with qφ″(q) = Σ coefficients·(q/unit)^exponents."""

    cost: Floats
    exponents: Floats
    coefficients: Floats
    log_unit: Floats  # by state, and 0 unless the step is rescaled


class Fill(NamedTuple):
    """The knapsacks, by entry: y = min(capacity, e^z) with z = ln centre + rate·(λ − v(x′))."""

    log_centre: Floats
    centre: Floats
    rate: Floats  # the proximal step's size
    temperature: Floats  # 1/rate
    exponent: Floats  # z
    accepted: Floats  # z before the step that is being tried
    capacity: Floats
    log_capacity: Floats
    free: Floats  # 1 below the capacity, and 0 at it
    filled: Floats  # y
    share: Floats  # the entry's part of its next state's mass
    gain: Floats  # as in `Flows`


_FIELDS = len(Fill._fields)


class Flows(NamedTuple):
    """What a forward pass finds."""

    log_base: Floats  # by move
    probability: Floats
    share: Floats  # the move's part of its next state's mass
    gain: Floats  # turns the next state's v into this one's units, and is 1 unless rescaled
    onward: Floats  # by row: the smoothed min ⟨p, v⟩
    onward_size: Floats  # ⟨p, |v|⟩
    log_flow: Floats  # ln of the q that follows the row
    inverse_curvature: Floats  # the mean of 1/(qφ″) over that q
    scratch: Floats
    portion: Floats  # by pair: its part of that q
    values: Floats  # by state: the unknown v
    log_mass: Floats
    residual: Floats  # the v that the state's mass calls for, less v


class State(NamedTuple):
    """Everything that a stage reads and changes."""

    net: Network
    rows: Rows
    objective: Objective
    fill: Fill
    vectors: Fill  # the same memory, `WIDTH` entries at a time
    flows: Flows
    work: Work


@kernel
def _as_fill(e: Floats) -> Fill:
    return Fill(e[0], e[1], e[2], e[3], e[4], e[5], e[6], e[7], e[8], e[9], e[10], e[11])


@leaf
def _set_constants(rows: Rows, fill: Fill, flows: Flows, gains: Floats) -> None:
    for t in moves(rows, 0, rows.leader.size):
        flows.log_base[t] = math.log(rows.base[t]) if rows.base[t] > 0.0 else -math.inf
        flows.gain[t] = gains[t] if gains.size else 1.0
    capacity, log_capacity = 1.0, 0.0
    for g in knapsacks(rows, 0, rows.leader.size):
        for e in entries(rows, g):
            if rows.capacity[e] != capacity:
                capacity, log_capacity = rows.capacity[e], math.log(rows.capacity[e])
            fill.capacity[e], fill.log_capacity[e] = capacity, log_capacity
            fill.gain[e] = flows.gain[rows.move[e]]
        # An entry that only pads a vector stays empty.
        for e in short_range(rows.last_entry[g], rows.first_entry[g + 1]):
            fill.exponent[e] = fill.accepted[e] = fill.log_capacity[e] = -_HUGE
            fill.log_centre[e], fill.temperature[e] = -_HUGE, _HUGE


@kernel
def allocate(net: Network, rows: Rows, objective: Objective, gains: Floats) -> State:
    """`gains` is empty unless the step is rescaled."""
    n_rows, n_terms = rows.leader.size, objective.exponents.size
    n_vectors = int(rows.first_entry[rows.first_knapsack[n_rows]] // WIDTH)
    memory = np.zeros((_FIELDS * n_vectors, WIDTH))
    fill = _as_fill(memory.reshape(_FIELDS, n_vectors * WIDTH))
    vectors = _as_fill(carved(as_numbers(memory, _LANES), 0, _FIELDS, n_vectors))
    m, r = np.empty((4, rows.next_state.size)), np.zeros((5, n_rows))
    s, portion = np.zeros((3, net.first_pair.size - 1)), np.empty(net.pairs.size)
    flows = Flows(m[0], m[1], m[2], m[3], r[0], r[1], r[2], r[3], r[4], portion, s[0], s[1], s[2])
    _set_constants(rows, fill, flows, gains)
    work = lay_out(net, np.empty(memory_needed(net, n_terms)), n_terms)[0]
    return State(net, rows, objective, fill, vectors, flows, work)
