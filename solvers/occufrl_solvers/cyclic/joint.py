"""Newton's method on u and v at once, which nests no solve inside another.

The equations are each state's own: v = T(u, v), the value at which its q sums to e^u, and
e^u = its inflow. It needs a start from which no mass has far to go.
"""

import math

import numpy as np

from occufrl.jit.compiling import kernel, leaf
from occufrl.jit.loops import short_range
from occufrl.jit.signals import interrupt_pending
from occufrl.jit.vectors import add_multiple, dot, exp_or_zero, fill, logarithm
from occufrl.numerics.substochastic import (
    Chain,
    add_solution,
    extend_basis,
    factor,
    normalise,
    solve,
)
from occufrl.passes.cycles import collect, expect
from occufrl.passes.forms import Flat
from occufrl.solving import Floats, Network
from occufrl_solvers.cyclic.passes import choose_policy, factor_response, fill_log_policy
from occufrl_solvers.newton.krylov import damped
from occufrl_solvers.newton.memory import Work

_MAX_STEPS, _MOST_BASIS = 24, 100
# The most that a step changes any u, and how far u moves before the chains are factored again.
_MOST_MOVE, _MOST_DRIFT = 1.5, 1.0
_HOPELESS_MOVE = 150.0


@leaf
def _measure(
    net: Network, work: Work, u: Floats, values: Floats, value_miss: Floats, inflow: Floats
) -> tuple[float, float]:
    """T − v, the inflow and its log. Returns the largest miss and their norm, in units of u."""
    for x in range(u.size):
        work.mass[x] = exp_or_zero(u[x])
    for i in range(work.flow.size):
        work.flow[i] = work.policy[i] * work.mass[net.owner[i]]
        work.weight[i] = work.policy[i] * work.softness[i]
    collect(net, work.flow, inflow)
    worst = squares = 0.0
    for x in range(u.size):
        inflow[x] += net.initial[x]
        work.inverse_mass[x], work.log_mass[x] = 1 / inflow[x], logarithm(inflow[x])
        value_miss[x] = work.values[x] - values[x]
        first, second = value_miss[x] / work.stiffness[x], u[x] - work.log_mass[x]
        worst, squares = max(worst, abs(first), abs(second)), squares + first**2 + second**2
    return worst, math.sqrt(squares)


@leaf
def _imbalance(net: Network, work: Work, here: Floats, onward: Floats, out: Floats) -> None:
    """out = du − d ln inflow, for d ln q = s (here − P onward). du goes to `work.mass_change`."""
    change, du = work.change, work.mass_change
    expect(net, onward, change)
    for x in range(du.size):
        total = 0.0
        for i in short_range(net.first_pair[x], net.first_pair[x + 1]):
            part = work.weight[i] * (here[x] - change[i])
            total, change[i] = total + part, part * work.mass[x]
        du[x] = total
    collect(net, change, out)
    for x in range(du.size):
        out[x] = du[x] - out[x] * work.inverse_mass[x]


@leaf
def _factor_chains(net: Network, work: Work, backward: Chain, forward: Chain) -> bool:
    for x in range(work.mass.size):
        for t in range(net.in_start[x], net.in_start[x + 1]):
            entering = net.in_probability[t] * work.flow[net.in_pair[t]]
            forward.weight[t] = entering * work.inverse_mass[x]
    return factor(forward) and factor_response(net, work, backward)


@leaf
def _precondition(
    work: Work, backward: Chain, forward: Chain, factored: bool, wanted: Floats, dv: Floats
) -> None:
    """The dv with this imbalance if no policy responded, or if states were also on their own."""
    if factored:
        solve(forward, wanted, wanted, 0.0, dv)
    for x in range(dv.size):
        dv[x] = (dv[x] if factored else wanted[x]) * work.stiffness[x]
    if factored:
        solve(backward, dv, dv, 0.0, dv)


@kernel
def find_jointly(
    arrays: Flat,
    backward_room: Flat,
    forward_room: Flat,
    scratch: Flat,
    cost: Floats,
    exponents: Floats,
    coefficients: Floats,
    u: Floats,
    values: Floats,
    target: float,
) -> tuple[float, int]:
    """Update u and v until no miss exceeds the target. Returns the largest, and the steps taken.

    It leaves ln π in `scratch`. The miss is ∞ if the start was too far away.
    """
    net, work, n = Network(*arrays), Work(*scratch), u.size
    backward, forward = Chain(*backward_room), Chain(*forward_room)
    # Where the factors are nearly full, the chain mixes so fast that GMRES does without them. Its
    # one slow mode, a constant in v, is then solved for apart.
    factored = backward.rank.size > 0 and 8 * backward.later.size < n * n
    limit, own = min(n, _MOST_BASIS), np.zeros((6, n))
    basis, small = np.empty((limit + 1, n)), np.empty((limit + 3, limit + 1))
    value_miss, inflow, spare, of_constant, zeros, ones = (
        own[0], own[1], own[2], own[3], own[4], own[5]
    )  # fmt: skip
    du, dv, power = work.mass_change, work.value_change, exponents[0] * (exponents.size == 1)
    before = drift = math.inf
    fill(ones, 1.0)
    for step in range(_MAX_STEPS):
        choose_policy(net, cost, exponents, coefficients, u, values, work)
        worst, norm = _measure(net, work, u, values, value_miss, inflow)
        if not norm < math.inf or interrupt_pending():
            break
        gain, before = norm / before, norm
        if worst <= target or (worst < 1e-7 and gain > 0.5):
            fill_log_policy(exponents, work)
            return worst, step
        if factored and drift > _MOST_DRIFT:
            drift = 0.0
            if not _factor_chains(net, work, backward, forward):
                break

        _imbalance(net, work, value_miss, zeros, basis[0])
        for x in range(n):
            basis[0, x] += work.log_mass[x] - u[x]
        reduction = max(min(0.1, 0.9 * gain * gain if gain else 0.1), 0.5 * target / worst)
        goal, share = reduction * min(norm, math.sqrt(dot(basis[0], basis[0]))), 0.0
        if not factored:
            _imbalance(net, work, ones, ones, of_constant)
            share = 1 / dot(of_constant, inflow)
        constant = share * dot(basis[0], inflow)
        add_multiple(basis[0], -constant, of_constant)
        left = small[-1, 0] = normalise(basis[0])
        size = 0
        while left > goal and size < limit and not interrupt_pending():
            image = basis[size + 1]
            _precondition(work, backward, forward, factored, basis[size], dv)
            _imbalance(net, work, dv, dv, image)
            add_multiple(image, -share * dot(image, inflow), of_constant)
            left, size = extend_basis(basis, small, size), size + 1
        fill(spare, 0.0)
        add_solution(basis, small, size, ones, spare)
        _precondition(work, backward, forward, factored, spare, dv)
        _imbalance(net, work, dv, dv, spare)
        add_multiple(dv, constant - share * dot(spare, inflow), ones)

        for x in range(n):
            spare[x] = dv[x] - value_miss[x]
        _imbalance(net, work, spare, dv, basis[0])
        farthest = _MOST_MOVE
        for x in range(n):
            farthest = max(farthest, abs(du[x]))
        if farthest > _HOPELESS_MOVE or left > 0.5 * norm:
            break
        length, moved = _MOST_MOVE / farthest, 0.0
        for x in range(n):
            move = damped(length * du[x], power) if power < 0.0 else length * du[x]
            u[x], values[x], moved = u[x] + move, values[x] + length * dv[x], max(moved, abs(move))
        drift += moved
    return math.inf, 0
