"""The problem in the method's own form, and the arrays that its passes fill."""

import math
from typing import NamedTuple

import numpy as np

from occufrl.jit.compiling import kernel
from occufrl.jit.vectors import copy
from occufrl.passes.forms import Flat
from occufrl.solving import Floats, Integers, Network, RowSets
from occufrl_solvers.newton.memory import Work
from occufrl_solvers.smoothing.rooms import Rooms, find_rooms

#: The first rows of a `Memory`'s entries that a forward pass reads and cannot find again.
KEPT_ROWS = 5


class Objective(NamedTuple):
    """⟨cost, q⟩ + ψ(q), with qφ″(q) = Σ coefficients·q^exponents."""

    cost: Floats
    exponents: Floats
    coefficients: Floats


class Fill(NamedTuple):
    """The smoothed rooms, by entry: y = min(width, e^z) with z = ln anchor + heat·(λ − v(x′))."""

    log_anchor: Floats
    anchor: Floats
    heat: Floats
    temperature: Floats  # 1/heat
    exponent: Floats  # z
    log_width: Floats
    free: Floats  # 1 below the width, and 0 at it
    accepted: Floats  # z before the step that is being tried
    given: Floats  # y
    share: Floats  # the entry's part of its next state's mass
    gain: Floats  # as in `Flows`


class Flows(NamedTuple):
    """What a forward pass finds. Rows are kept only for leaders."""

    leader: Integers
    log_base: Floats  # by transition
    row: Floats
    share: Floats  # the transition's part of its next state's mass
    gain: Floats  # turns the next state's v into this one's units, and is 1 unless rescaled
    onward: Floats  # by leader: the smoothed min ⟨p, v⟩
    onward_size: Floats  # ⟨p, |v|⟩
    log_pool: Floats  # ln of the q that follows the leader's row
    pool_softness: Floats  # the mean of 1/(qφ″) over that q
    portion: Floats  # by pair: its part of that q
    values: Floats  # by state: the unknown v
    log_mass: Floats
    miss: Floats  # the v that the state's mass calls for, less v
    log_unit: Floats  # the objective is written in q/unit, and masses are the true ones
    log_relative: Floats  # ln(mass/unit)


class Memory(NamedTuple):
    """The arrays of a `State`, stacked, since each array costs time in a call from Python."""

    entries: Floats
    transitions: Floats
    pairs: Floats
    states: Floats
    leader: Integers
    terms: Floats


class State(NamedTuple):
    """Everything that a stage reads and changes."""

    net: Network
    rooms: Rooms
    objective: Objective
    fill: Fill
    flows: Flows
    work: Work


@kernel
def allocate(
    arrays: Flat, sets: RowSets, leader: Integers, n_terms: int, log_units: Floats, gains: Floats
) -> tuple[Flat, Flat]:
    """The leaders' `Rooms`, and a `Memory` with the logarithms of their widths and bases.

    The units and gains of a step that is not rescaled are empty.
    """
    net = Network(*arrays)
    rooms = find_rooms(net, sets, leader)
    entries, transitions = np.empty((11, rooms.width.size)), np.empty((4, net.out_state.size))
    pairs, states = np.zeros((9, leader.size)), np.zeros((9, net.first_pair.size - 1))
    width, log_width, log_base = rooms.width, entries[5], transitions[0]
    for e in range(width.size):
        log_width[e] = log_width[e - 1] if e and width[e] == width[e - 1] else math.log(width[e])
        entries[10, e] = gains[rooms.move[e]] if gains.size else 1.0
    copy(log_units, states[7, : log_units.size])
    for i in range(leader.size):
        for t in range(net.out_start[i], net.out_start[i + (leader[i] == i)]):
            log_base[t] = math.log(rooms.base[t]) if rooms.base[t] > 0.0 else -math.inf
            transitions[3, t] = gains[t] if gains.size else 1.0
    return rooms[:], (entries, transitions, pairs, states, leader, np.empty(2 * n_terms))


@kernel
def unpack(parts: tuple[Flat, Flat, Flat, Flat]) -> State:
    """From a `Network`, `Rooms`, an `Objective` and a `Memory`, as plain tuples."""
    e, t, p, s, leader, terms = parts[3]
    fill = Fill(e[0], e[1], e[2], e[3], e[4], e[5], e[6], e[7], e[8], e[9], e[10])
    flows = Flows(
        leader, t[0], t[1], t[2], t[3], p[0], p[1], p[2], p[3], p[4], s[0], s[1], s[2], s[7], s[8]
    )
    unused = terms[:0]
    work = Work(
        action_values=p[5],
        policy=p[6],
        log_policy=p[7],
        softness=p[8],
        weight=unused,
        flow=unused,
        inverse_mass=unused,
        change=unused,
        values=s[3],
        stiffness=s[4],
        level=s[5],
        mass=s[6],
        log_mass=unused,
        value_change=unused,
        mass_change=unused,
        terms=terms,
        share=unused,
        rows=unused,
        log_rows=unused,
        row_change=unused,
        group=leader[:0],
    )
    return State(Network(*parts[0]), Rooms(*parts[1]), Objective(*parts[2]), fill, flows, work)
