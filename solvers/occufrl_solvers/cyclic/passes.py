"""The map F(u) = u − ln m on a model with cycles, and Newton's direction for it."""

import math

import numpy as np

from occufrl.jit.compiling import kernel, leaf
from occufrl.jit.signals import interrupt_pending
from occufrl.jit.vectors import fill
from occufrl.numerics.substochastic import Chain, add_solution, extend_basis, normalise, solve
from occufrl.passes.cycles import expect, factor_backward
from occufrl.passes.forms import DEEP, Flat
from occufrl.passes.layered import TINY
from occufrl.solving import Floats, Network
from occufrl_solvers.newton.memory import Work
from occufrl_solvers.newton.states import power_layer, softmin_layer, sum_layer

_MAX_ROUNDS = 100
_MOST_BASIS = 150


@leaf
def choose_policy(
    net: Network,
    cost: Floats,
    exponents: Floats,
    coefficients: Floats,
    u: Floats,
    values: Floats,
    work: Work,
) -> None:
    """π, and in `work.values` the T with Σ_a (φ′)⁻¹(T − cost − Pv) = e^u."""
    expect(net, values, work.action_values)
    for i in range(cost.size):
        work.action_values[i] += cost[i]
    if exponents.size > 1 or (exponents[0] == 0.0 and coefficients.size > 1):
        sum_layer(net, 0, exponents, coefficients, u, work)
    elif exponents[0] == 0.0:
        softmin_layer(net, 0, coefficients[0, 0], u, work)
    else:
        power_layer(net, 0, exponents[0], coefficients[0], u, work)


@leaf
def fill_log_policy(exponents: Floats, work: Work) -> None:
    """ln π, which `choose_policy` takes for one negative power only where π underflows."""
    for i in range(work.policy.size if exponents.size == 1 and exponents[0] < 0.0 else 0):
        if work.policy[i] >= TINY:
            work.log_policy[i] = math.log(work.policy[i])


@leaf
def factor_response(net: Network, work: Work, backward: Chain) -> bool:
    """Factor the chain along which v responds to Q, whose weights are πs/Σπs."""
    for x in range(work.values.size):
        total = 0.0
        for i in range(net.first_pair[x], net.first_pair[x + 1]):
            work.change[i] = work.policy[i] * work.softness[i]
            total += work.change[i]
        for i in range(net.first_pair[x], net.first_pair[x + 1]):
            work.change[i] /= total
    return factor_backward(net, work.change, backward)


@kernel
def soften(
    arrays: Flat,
    room: Flat,
    scratch: Flat,
    cost: Floats,
    exponents: Floats,
    coefficients: Floats,
    u: Floats,
    values: Floats,
    tolerance: float,
) -> bool:
    """Soft policy iteration on `values`, until Σ_a (φ′)⁻¹(v − cost − Pv) = e^u. Whether it settled.

    It leaves ln π in `scratch`, and the response of v factored in `room`.
    """
    net, backward, work = Network(*arrays), Chain(*room), Work(*scratch)
    miss, unit, change = np.empty(u.size), np.empty(u.size), np.empty(u.size)
    before = factored_at = math.inf
    rounding = min(max(tolerance, 4e-16), 1e-13)
    for _ in range(_MAX_ROUNDS):
        choose_policy(net, cost, exponents, coefficients, u, values, work)
        error = 0.0
        for x in range(u.size):
            miss[x] = work.values[x] - values[x]
            unit[x] = work.stiffness[x] * max(1.0, -u[x] / DEEP)
            if not abs(miss[x]) + unit[x] < math.inf:
                return False
            error = max(error, (abs(miss[x]) - rounding * abs(values[x])) / unit[x])
        if error <= tolerance or (before / 2 < error < 1e-8 and factored_at < 1e-3):
            fill_log_policy(exponents, work)
            return factored_at < 1e-2 or factor_response(net, work, backward)
        # While the error falls fast, the last factors serve again.
        if not (error < 0.1 * before and error < 0.1):
            if not factor_response(net, work, backward) or interrupt_pending():
                return False
            factored_at = error
        fill(change, 0.0)
        solve(backward, miss, unit, max(1e-7, min(1e-3, 1e-2 * error)), change)
        for x in range(u.size):
            values[x] += change[x]
        before = error
    return False


@leaf
def _respond(net: Network, backward: Chain, work: Work, du: Floats, reduction: float) -> None:
    """dv = (du + Σ π s P dv) / Σ π s, and d ln π = s (dv − P dv) − du."""
    for x in range(du.size):
        work.mass[x], work.value_change[x] = du[x] * work.stiffness[x], 0.0
    solve(backward, work.mass, work.stiffness, reduction, work.value_change)
    expect(net, work.value_change, work.change)
    for i in range(work.change.size):
        x = net.owner[i]
        work.change[i] = work.softness[i] * (work.value_change[x] - work.change[i]) - du[x]


@kernel
def newton_direction(
    arrays: Flat,
    backward_room: Flat,
    forward_room: Flat,
    scratch: Flat,
    ratio: Floats,
    miss: Floats,
    depth: Floats,
    reduction: float,
) -> tuple[Floats, Floats]:
    """du with du − d ln m = −F by GMRES, and its dv. `miss` is F in units of `depth`.

    Both chains are factored, and `ratio` is what `settle_masses` returned.
    """
    net, work = Network(*arrays), Work(*scratch)
    backward, forward = Chain(*backward_room), Chain(*forward_room)
    limit, inner = min(miss.size, _MOST_BASIS), max(1e-10, 1e-3 * reduction)
    basis, small = np.empty((limit + 1, miss.size)), np.empty((limit + 3, limit + 1))
    du = np.empty(miss.size)
    for x in range(miss.size):
        basis[0, x] = -miss[x]
    left = small[-1, 0] = normalise(basis[0])
    goal, size = reduction * left, 0
    while left > goal and size < limit and not interrupt_pending():
        for x in range(miss.size):
            du[x] = basis[size, x] * depth[x]
        _respond(net, backward, work, du, inner)
        for x in range(miss.size):
            total = 0.0
            for t in range(net.in_start[x], net.in_start[x + 1]):
                total += forward.weight[t] * ratio[forward.column[t]] * work.change[net.in_pair[t]]
            work.mass[x], work.mass_change[x] = total, 0.0
        solve(forward, work.mass, depth, inner, work.mass_change)
        for x in range(miss.size):
            basis[size + 1, x] = (du[x] - work.mass_change[x] / ratio[x]) / depth[x]
        left, size = extend_basis(basis, small, size), size + 1
    fill(du, 0.0)
    add_solution(basis, small, size, depth, du)
    _respond(net, backward, work, du, inner)
    return du, work.value_change.copy()
