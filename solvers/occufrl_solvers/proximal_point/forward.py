"""From v to a point of the polytope, in one forward pass, and how far v is from fitting it."""

import math

from occufrl.jit.compiling import inlined, leaf
from occufrl.jit.loops import short_range
from occufrl.jit.vectors import exp_or_zero, logarithm
from occufrl.passes.layered import TINY
from occufrl.solving import Floats, Network, Powers
from occufrl_solvers.newton_krylov.states import solve_layer
from occufrl_solvers.newton_krylov.workspace import Work
from occufrl_solvers.proximal_point.knapsacks import Rows, entries, knapsacks, moves
from occufrl_solvers.proximal_point.rows import fill_rows
from occufrl_solvers.proximal_point.state import Fill, Flows, Objective, State

_ROUNDING = 4e-16


@inlined
def pairs_of(net: Network, h: int) -> range:
    return short_range(net.first_pair[net.layers[h]], net.first_pair[net.layers[h + 1]])


@leaf
def choose_policy(
    net: Network, rows: Rows, objective: Objective, flows: Flows, work: Work, h: int
) -> None:
    """The best policy for each state's mass and Q = cost + onward, and the v that it implies."""
    (cost, exponents, coefficients, log_unit), u = objective, work.log_mass
    for i in pairs_of(net, h):
        work.action_values[i] = cost[i] + flows.onward[rows.of_pair[i]]
    for x in short_range(net.layers[h], net.layers[h + 1]):
        u[x] = flows.log_mass[x] - log_unit[x]
    solve_layer(net, h, Powers(exponents, coefficients), u, work)
    if exponents.size == 1 and exponents[0] < 0.0:  # which keeps ln π only where π is tiny
        for i in pairs_of(net, h):
            if work.policy[i] >= TINY:
                work.log_policy[i] = logarithm(work.policy[i])


@leaf
def gather_pairs(net: Network, rows: Rows, flows: Flows, work: Work, h: int) -> None:
    """ln of the q that follows each row, and each pair's portion of it."""
    log_flow, portion, total = flows.log_flow, flows.portion, flows.scratch
    for r in short_range(rows.first_row[h], rows.first_row[h + 1]):
        log_flow[r], total[r], flows.inverse_curvature[r] = -math.inf, 0.0, 0.0
    for i in pairs_of(net, h):
        portion[i] = flows.log_mass[net.owner[i]] + work.log_policy[i]
        log_flow[rows.of_pair[i]] = max(log_flow[rows.of_pair[i]], portion[i])
    for i in pairs_of(net, h):
        below = portion[i] - log_flow[rows.of_pair[i]]
        portion[i] = exp_or_zero(below) if below else 1.0
        total[rows.of_pair[i]] += portion[i]
    for i in pairs_of(net, h):
        portion[i] /= total[rows.of_pair[i]]
        flows.inverse_curvature[rows.of_pair[i]] += portion[i] * work.inverse_curvature[i]
    for r in short_range(rows.first_row[h], rows.first_row[h + 1]):
        log_flow[r] += math.log(total[r]) if total[r] > 1.0 else 0.0


@inlined
def _flow(rows: Rows, fill: Fill, flows: Flows, mass: Floats, states: range, h: int) -> bool:
    """The masses of layer h + 1 and the shares in them, or False if a mass would underflow."""
    first, last, flow = rows.first_row[h], rows.first_row[h + 1], flows.scratch
    for x in states:
        mass[x] = 0.0
    for r in range(first, last):
        q = flow[r] = exp_or_zero(flows.log_flow[r])
        for t in moves(rows, r, r + 1):
            mass[rows.next_state[t]] += q * flows.probability[t]
    for x in states:
        if not mass[x] > TINY:
            return False
        flows.log_mass[x], mass[x] = math.log(mass[x]), 1 / mass[x]
    for r in range(first, last):
        for t in moves(rows, r, r + 1):
            flows.share[t] = flow[r] * mass[rows.next_state[t]] * flows.probability[t]
    for g in knapsacks(rows, first, last):
        q = flow[rows.row[g]]
        for e in entries(rows, g):
            fill.share[e] = q * mass[rows.state[e]] * fill.filled[e]
    return True


@inlined
def _flow_in_logs(
    rows: Rows, fill: Fill, flows: Flows, total: Floats, states: range, h: int
) -> None:
    """As `_flow`, with each term taken relative to the largest that enters its state."""
    first, last, share, top = rows.first_row[h], rows.first_row[h + 1], flows.share, flows.log_mass
    for x in states:
        total[x], top[x] = 0.0, -1e300
    for r in range(first, last):
        for t in moves(rows, r, r + 1):
            share[t] = flows.log_flow[r] + flows.log_base[t]
            top[rows.next_state[t]] = max(top[rows.next_state[t]], share[t])
    for g in knapsacks(rows, first, last):
        for e in entries(rows, g):
            fill.share[e] = flows.log_flow[rows.row[g]] + min(
                fill.exponent[e], fill.log_capacity[e]
            )
            top[rows.state[e]] = max(top[rows.state[e]], fill.share[e])
    for t in moves(rows, first, last):
        below = share[t] - top[rows.next_state[t]]
        share[t] = exp_or_zero(below) if below > -700.0 else 0.0
    for g in knapsacks(rows, first, last):
        for e in entries(rows, g):
            fill.share[e] = exp_or_zero(fill.share[e] - top[rows.state[e]])
            share[rows.move[e]] += fill.share[e]
    for t in moves(rows, first, last):
        total[rows.next_state[t]] += share[t]
    for x in states:
        top[x], total[x] = top[x] + math.log(total[x]), 1 / total[x]
    for t in moves(rows, first, last):
        share[t] *= total[rows.next_state[t]]
    for g in knapsacks(rows, first, last):
        for e in entries(rows, g):
            fill.share[e] *= total[rows.state[e]]


@leaf
def flow_forward(state: State) -> float:
    """Layer by layer: the rows and the policy for v, the next masses, and each state's residual.

    A residual within the rounding of its own equation counts as 0. Returns the largest, relative
    to the state's qφ″.
    """
    net, rows, objective, fill, vectors, flows, work = state
    worst = 0.0
    for x in short_range(0, net.initial.size):
        flows.log_mass[x] = math.log(net.initial[x])
    for h in range(net.layers.size - 1):
        fill_rows(rows, fill, vectors, flows, h)
        choose_policy(net, rows, objective, flows, work, h)
        for x in range(net.layers[h], net.layers[h + 1]):
            size = abs(flows.values[x]) + work.stiffness[x] * (1 - flows.log_mass[x])
            for i in short_range(net.first_pair[x], net.first_pair[x + 1]):
                terms = abs(objective.cost[i]) + flows.onward_size[rows.of_pair[i]]
                size += work.policy[i] * work.inverse_curvature[i] * work.stiffness[x] * terms
            residual = work.values[x] - flows.values[x]
            flows.residual[x] = 0.0 if abs(residual) <= _ROUNDING * size else residual
            error = abs(flows.residual[x]) / work.stiffness[x]
            worst = max(worst, error) if error == error else math.inf
        gather_pairs(net, rows, flows, work, h)
        if h + 2 < net.layers.size:
            states = short_range(net.layers[h + 1], net.layers[h + 2])
            if not _flow(rows, fill, flows, work.mass, states, h):
                _flow_in_logs(rows, fill, flows, work.mass, states, h)
    return worst
