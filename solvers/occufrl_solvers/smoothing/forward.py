"""From v to a point of the polytope, in one forward pass, and how far v is from fitting it."""

import math

from occufrl.jit.compiling import inlined, leaf
from occufrl.jit.vectors import exp_or_zero, logarithm
from occufrl.passes.layered import TINY
from occufrl.solving import Network
from occufrl_solvers.newton.memory import Work
from occufrl_solvers.newton.states import power_layer, softmin_layer, sum_layer
from occufrl_solvers.smoothing.rooms import Rooms
from occufrl_solvers.smoothing.rows import fill_rows
from occufrl_solvers.smoothing.state import Fill, Flows, Objective, State

_ROUNDING = 4e-16


@inlined
def choose_policy(net: Network, objective: Objective, flows: Flows, work: Work, h: int) -> None:
    """The best policy for each state's mass and Q = cost + onward, and the v that it implies."""
    cost, exponents, coefficients = objective
    first, last = net.first_pair[net.layers[h]], net.first_pair[net.layers[h + 1]]
    for i in range(first, last):
        work.action_values[i] = cost[i] + flows.onward[flows.leader[i]]
    for x in range(net.layers[h], net.layers[h + 1]):
        flows.log_relative[x] = flows.log_mass[x] - flows.log_unit[x]
    if exponents.size == 1 and exponents[0] < 0.0:
        power_layer(net, h, exponents[0], coefficients[0], flows.log_relative, work)
        for i in range(first, last):
            exact = work.log_policy[i]
            work.log_policy[i] = logarithm(work.policy[i]) if work.policy[i] >= TINY else exact
    elif coefficients.size == 1:
        softmin_layer(net, h, coefficients[0, 0], flows.log_relative, work)
    else:
        sum_layer(net, h, exponents, coefficients, flows.log_relative, work)


@inlined
def pool_pairs(net: Network, flows: Flows, work: Work, h: int) -> None:
    """ln of the q that follows each leader's row, and each pair's portion of it."""
    first, last = net.first_pair[net.layers[h]], net.first_pair[net.layers[h + 1]]
    leader, log_pool, portion, total = (
        flows.leader,
        flows.log_pool,
        flows.portion,
        work.action_values,
    )
    for i in range(first, last):
        log_pool[i] = portion[i] = flows.log_mass[net.owner[i]] + work.log_policy[i]
        log_pool[leader[i]] = max(log_pool[leader[i]], portion[i])
    for i in range(first, last):
        below = portion[i] - log_pool[leader[i]]
        portion[i], total[i] = exp_or_zero(below) if below else 1.0, 0.0
        total[leader[i]] += portion[i]
    for i in range(first, last):
        portion[i] /= total[leader[i]]
        flows.pool_softness[i] = 0.0
        flows.pool_softness[leader[i]] += portion[i] * work.softness[i]
        if total[i] > 1.0:
            log_pool[i] += math.log(total[i])


@inlined
def _flow(net: Network, rooms: Rooms, fill: Fill, flows: Flows, work: Work, h: int) -> bool:
    """The masses of layer h + 1 and the shares in them, or False if a mass would underflow."""
    pairs = range(net.first_pair[net.layers[h]], net.first_pair[net.layers[h + 1]])
    states, mass, share = range(net.layers[h + 1], net.layers[h + 2]), work.mass, flows.share
    pool = work.action_values
    for x in states:
        mass[x] = 0.0
    for i in pairs:
        if flows.leader[i] == i:
            q = pool[i] = exp_or_zero(flows.log_pool[i])
            for t in range(net.out_start[i], net.out_start[i + 1]):
                mass[net.out_state[t]] += q * flows.row[t]
    for x in states:
        if not mass[x] > TINY:
            return False
        flows.log_mass[x], mass[x] = math.log(mass[x]), 1 / mass[x]
    for i in pairs:
        if flows.leader[i] == i:
            for t in range(net.out_start[i], net.out_start[i + 1]):
                share[t] = pool[i] * mass[net.out_state[t]] * flows.row[t]
            begin, end = rooms.first_room[i], rooms.first_room[i + 1]
            for e in range(rooms.first_entry[begin], rooms.first_entry[end]):
                fill.share[e] = pool[i] * mass[rooms.state[e]] * fill.given[e]
    return True


@inlined
def _flow_in_logs(net: Network, rooms: Rooms, fill: Fill, flows: Flows, work: Work, h: int) -> None:
    """As `_flow`, with each term taken relative to the largest that enters its state."""
    first, last = net.first_pair[net.layers[h]], net.first_pair[net.layers[h + 1]]
    states, total, top = range(net.layers[h + 1], net.layers[h + 2]), work.mass, flows.log_mass
    entries = range(
        rooms.first_entry[rooms.first_room[first]], rooms.first_entry[rooms.first_room[last]]
    )
    share = flows.share
    for x in states:
        total[x], top[x] = 0.0, -1e300
    for i in range(first, last):
        if flows.leader[i] == i:
            for t in range(net.out_start[i], net.out_start[i + 1]):
                share[t] = flows.log_pool[i] + flows.log_base[t]
                top[net.out_state[t]] = max(top[net.out_state[t]], share[t])
            begin, end = rooms.first_room[i], rooms.first_room[i + 1]
            for e in range(rooms.first_entry[begin], rooms.first_entry[end]):
                fill.share[e] = flows.log_pool[i] + min(fill.exponent[e], fill.log_width[e])
                top[rooms.state[e]] = max(top[rooms.state[e]], fill.share[e])
    for e in entries:
        fill.share[e] = exp_or_zero(fill.share[e] - top[rooms.state[e]])
        total[rooms.state[e]] += fill.share[e]
    for i in range(first, last):
        if flows.leader[i] == i:
            for t in range(net.out_start[i], net.out_start[i + 1]):
                below = share[t] - top[net.out_state[t]]
                share[t] = exp_or_zero(below) if below > -700.0 else 0.0
                total[net.out_state[t]] += share[t]
    for x in states:
        top[x], total[x] = top[x] + math.log(total[x]), 1 / total[x]
    for i in range(first, last):
        if flows.leader[i] == i:
            for t in range(net.out_start[i], net.out_start[i + 1]):
                share[t] *= total[net.out_state[t]]
    for e in entries:
        fill.share[e] *= total[rooms.state[e]]
        share[rooms.move[e]] += fill.share[e]


@leaf
def flow_forward(state: State) -> float:
    """Layer by layer: the rows and the policy for v, the next masses, and each state's miss.

    A miss within the rounding of its own equation counts as 0. Returns the largest, relative to
    the state's qφ″.
    """
    net, rooms, objective, fill, flows, work = state
    worst = 0.0
    for x in range(net.initial.size):
        flows.log_mass[x] = math.log(net.initial[x])
    for h in range(net.layers.size - 1):
        fill_rows(net, rooms, fill, flows, h)
        choose_policy(net, objective, flows, work, h)
        for x in range(net.layers[h], net.layers[h + 1]):
            size = abs(flows.values[x]) + work.stiffness[x] * (1 - flows.log_mass[x])
            for i in range(net.first_pair[x], net.first_pair[x + 1]):
                terms = abs(objective.cost[i]) + flows.onward_size[flows.leader[i]]
                size += work.policy[i] * work.softness[i] * work.stiffness[x] * terms
            miss = work.values[x] - flows.values[x]
            flows.miss[x] = 0.0 if abs(miss) <= _ROUNDING * size else miss
            error = abs(flows.miss[x]) / work.stiffness[x]
            worst = max(worst, error) if error == error else math.inf
        pool_pairs(net, flows, work, h)
        if h + 2 < net.layers.size and not _flow(net, rooms, fill, flows, work, h):
            _flow_in_logs(net, rooms, fill, flows, work, h)
    return worst
