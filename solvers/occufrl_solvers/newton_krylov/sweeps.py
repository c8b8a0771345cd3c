"""The map F(u) = u − ln m and its derivative for a known kernel.

u guesses ln q(x). A backward pass turns it into a policy, and m is that policy's state occupancy.
"""

from occufrl.jit.compiling import inlined, leaf
from occufrl.jit.lanes import any_lane, fused, tail, where
from occufrl.jit.loops import short_range
from occufrl.passes.layered import (
    TINY,
    collect_inflow,
    entering,
    expect_next,
    flow_forward,
    log_inflow,
)
from occufrl.solving import Floats, Network, Powers
from occufrl_solvers.newton_krylov.states import solve_layer
from occufrl_solvers.newton_krylov.workspace import Work


@leaf
def sweep_known(
    net: Network, rows: None, cost: Floats, powers: Powers, u: Floats, work: Work
) -> None:
    """Q = cost + Pv and v, backward; then ln m, forward."""
    for h in range(net.layers.size - 2, -1, -1):
        expect_next(net, h, work.values, work.action_values)
        for i in range(net.first_pair[net.layers[h]], net.first_pair[net.layers[h + 1]]):
            work.action_values[i] += cost[i]
        solve_layer(net, h, powers, u, work)
    flow_forward(net, work.policy, work.log_policy, work.mass, work.log_mass, work.flow, work.share)


@leaf
def _by_shares(net: Network, h: int, x: int, work: Work) -> float:
    """d ln m(x) = Σ share·d ln q over the transitions into x, where m(x) is too small to divide."""
    first, last, pairs, share, own = entering(net, h, x, work.share)
    if not own:
        log_inflow(net, h, x, work.policy, work.log_policy, work.log_mass, work.share)
    change, total = tail(work.action_values, pairs), 0.0
    for t in range(first, last):
        total += share[t] * change[net.in_pair[t]]
    return total


@inlined
def prepare_products(work: Work) -> bool:
    """What all products at one u share. Says whether some state's mass is too small to divide."""
    for i in range(work.policy.size):
        work.weight[i] = work.policy[i] * work.inverse_curvature[i]
    rare = False
    for x in range(work.mass.size):
        work.inverse_mass[x] = 1 / work.mass[x]
        rare |= any_lane(work.mass[x] < TINY)
    return rare


@leaf
def derivative_known(
    net: Network, rows: None, du: Floats, work: Work, rare: bool, out: Floats
) -> None:
    """out = du − d ln m. Backward, dv = (du + Σ π s dQ) / Σ π s; forward, dm(x′) = Σ P dq.

    Here dq = q·(d ln m + d ln π) with d ln π = s (dv − dQ) − du, and takes the place of dQ.
    """
    change, weight, policy, first_pair = work.change, work.weight, work.policy, net.first_pair
    for h in range(net.layers.size - 2, -1, -1):
        expect_next(net, h, work.value_change, change)
        for x in range(net.layers[h], net.layers[h + 1]):
            total = du[x]
            for i in short_range(first_pair[x], first_pair[x + 1]):
                total = fused(weight[i], change[i], total)
            work.value_change[x] = total * work.stiffness[x]
    for h in range(net.layers.size - 1):
        if h > 0:
            collect_inflow(net, h, change, work.mass_change)
        for x in range(net.layers[h], net.layers[h + 1]):
            mass, dv = work.mass[x], work.value_change[x]
            relative = work.mass_change[x] * work.inverse_mass[x] if h > 0 else 0.0
            if rare and h > 0 and any_lane(mass < TINY):
                relative = where(mass < TINY, _by_shares(net, h, x, work), relative)
            out[x] = excess = du[x] - relative
            if rare:
                for i in short_range(first_pair[x], first_pair[x + 1]):
                    work.action_values[i] = fused(
                        work.inverse_curvature[i], dv - change[i], -excess
                    )
            for i in short_range(first_pair[x], first_pair[x + 1]):
                change[i] = mass * fused(weight[i], dv - change[i], -policy[i] * excess)
