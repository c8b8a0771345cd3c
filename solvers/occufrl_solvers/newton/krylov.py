"""Newton's method on F(u) = 0, with GMRES for the steps."""

import math

from occufrl.jit.compiling import inlined, kernel
from occufrl.jit.lanes import (
    any_lane,
    negated,
    room,
    where,
    whole,
)
from occufrl.jit.loops import short_range
from occufrl.jit.signals import interrupt_pending
from occufrl.jit.vectors import add_multiple, dot, fill, logarithm
from occufrl.passes.costs import regret_of_actions
from occufrl.passes.forms import DEEP, Flat
from occufrl.passes.layered import TINY, flow_forward
from occufrl.solving import Floats, Network, RowSets
from occufrl_solvers.newton.memory import Work, lay_out, memory_needed
from occufrl_solvers.newton.sweeps import (
    derivative_known,
    derivative_triples,
    prepare_products,
    sweep_known,
    sweep_triples,
)

#: The number of steps that `find_masses` returns when Ctrl-C has stopped it.
INTERRUPTED = -1
# From this floor on, the cost is first made 0 at each state's best action. Rounding in what is
# left ends the search below the second figure.
_LARGE_FLOOR, MOST_ROUNDING = 1e-10, 1e-8
# A cold start goes this share of the way to even masses. A state far rarer owes that to the kernel.
_EVENING, _MOST_EVENING = 0.6, 20.0


@inlined
def _gmres(
    net: Network,
    sets: RowSets | None,
    work: Work,
    rare: bool,
    basis: Floats,
    small: Floats,
    depth: Floats,
    reduction: float,
    wanted: bool,
    step: Floats,
) -> None:
    """Solve F′·step = −basis[0] until its residual falls by `reduction`, in the `wanted` lanes.

    The unknowns and the equations are in units of `depth`, unless that is empty. Row j of `small`
    holds column j of the Hessenberg matrix, and three more rows the rotations and the right side.
    """
    limit = basis.shape[0] - 1
    cosines, sines, right = small[limit], small[limit + 1], small[limit + 2]
    length = right[0] = math.sqrt(dot(basis[0], basis[0]))
    goal, size, own_size = reduction * length, 0, 0.0
    going = wanted & (length > goal)
    while size < limit and any_lane(going) and not interrupt_pending():
        vector, following, column = basis[size], basis[size + 1], small[size]
        # A lane that has reached its goal goes on with zeros.
        scale, own_size = where(going, 1 / length, 0.0), where(going, size + 1, own_size)
        for x in range(vector.size):
            vector[x] *= scale
        for x in range(depth.size):
            step[x] = vector[x] * depth[x]
        change = step if depth.size else vector
        if sets is None:
            derivative_known(net, change, work, rare, following)
        if sets is not None:
            derivative_triples(net, change, work, following)
        for x in range(depth.size):
            following[x] /= depth[x]
        for j in range(size + 1):
            column[j] = dot(following, basis[j])
            add_multiple(following, -column[j], basis[j])
        length = math.sqrt(dot(following, following))
        for j in range(size):
            rotated = cosines[j] * column[j] + sines[j] * column[j + 1]
            column[j + 1] = cosines[j] * column[j + 1] - sines[j] * column[j]
            column[j] = rotated
        diagonal = math.sqrt(column[size] * column[size] + length * length)
        cosines[size], sines[size] = column[size] / diagonal, length / diagonal
        column[size], right[size + 1] = diagonal, -sines[size] * right[size]
        right[size] *= cosines[size]
        size += 1
        going &= abs(right[size]) > goal
    fill(step, 0.0)
    for j in range(size - 1, -1, -1):
        right[j] = where(j < own_size, right[j] / small[j, j], 0.0)
        for earlier in range(j):
            right[earlier] -= where(j < own_size, small[j, earlier] * right[j], 0.0)
        add_multiple(step, -right[j], basis[j])
    for x in range(depth.size):
        step[x] *= depth[x]


@inlined
def _measure(u: Floats, log_mass: Floats, out: Floats) -> tuple[float, float]:
    """out = F = u − ln m. Returns max |F|, relative to ln m / DEEP beyond that, and max −ln m."""
    worst = deepest = 0.0
    for x in range(u.size):
        out[x] = u[x] - log_mass[x]
        worst, deepest = max(worst, abs(out[x])), max(deepest, -log_mass[x])
    if any_lane(deepest > DEEP):
        worst = 0.0
        for x in range(u.size):
            worst = max(worst, abs(out[x]) / max(1.0, -log_mass[x] / DEEP))
    return worst, deepest


@inlined
def _cold_start(net: Network, work: Work, u: Floats) -> None:
    """ln m of the uniform policy, moved toward even masses, as the regularizer will move it."""
    for x in range(u.size):
        first, last = net.first_pair[x], net.first_pair[x + 1]
        for i in short_range(first, last):
            work.policy[i] = 1 / (last - first)
    flow_forward(net, work.policy, work.log_policy, work.mass, u, work.flow, work.share)
    for h in range(1, net.layers.size - 1):
        even = -logarithm(1.0 * (net.layers[h + 1] - net.layers[h]))
        for x in range(net.layers[h], net.layers[h + 1]):
            u[x] += min(_EVENING * (even - u[x]), _MOST_EVENING)


@inlined
def damped(move: float, power: float) -> float:
    """v is nearly linear in e^(power·u), so a fall of u is taken in that variable."""
    return logarithm(1 + power * min(move, 0.0)) / power + max(move, 0.0)


@kernel
def find_masses(
    arrays: Flat,
    sets: RowSets | None,
    cost: Floats,
    exponents: Floats,
    coefficients: Floats,
    start: Floats,
    target: float,
    floor: float,
    max_sweeps: int,
    memory: Floats,
) -> tuple[Floats, Floats, Floats, Floats, float, int]:
    """Iterate from `start`, or cold if it is empty, until max |F| ≤ target.

    Below `floor`, a step that gains little shows that rounding has taken over. Where |u| exceeds
    DEEP, F counts relative to it, so that one huge loss cannot drown the other states' equations.
    Returns ln π, v, ln p (on triples), u, max |F| and the number of Newton steps. `memory` may be
    empty; a caller that brings it spares the system from clearing new pages for each step.
    """
    net = Network(*arrays)
    n_states = net.first_pair.size - 1
    if memory.size == 0:
        memory = room(cost, 1, memory_needed(net, exponents.size))[0]
    n_triples, results = 0 if sets is None else net.out_state.size, room(cost, 2, n_states)
    work, own, basis, small = lay_out(net, memory, exponents.size, n_triples)
    u, step, newton_step, level, depth, potential = own[0], own[1], own[2], own[3], own[4], own[5]
    trial, values = results[0], results[1]
    if start.size == 0:
        _cold_start(net, work, u)
    for x in range(n_states):
        u[x] = start[x] if start.size else u[x]
        step[x] = work.level[x] = level[x] = potential[x] = trial[x] = 0.0
    log_policy = room(cost, 1, net.pairs.size)[0]
    if sets is None and any_lane(floor > _LARGE_FLOOR):
        regret_of_actions(net, cost, values, log_policy)
        for i in range(cost.size):
            log_policy[i] = where(floor > _LARGE_FLOOR, log_policy[i], cost[i])
        for x in range(n_states):
            potential[x] = where(floor > _LARGE_FLOOR, values[x], 0.0)
        cost = log_policy  # which is not needed until the end

    norm, miss, length, steps, done, deep = math.inf, math.inf, 1.0, 0.0, False, False
    power = exponents[0] if exponents.size == 1 else 0.0
    for _ in range(max_sweeps):
        for x in range(n_states):  # a lane that is done repeats its last sweep
            move = damped(length * step[x], power) if power < 0.0 else length * step[x]
            trial[x] = where(done, trial[x], u[x] + move)
            level[x] = work.level[x] = where(done, level[x], work.level[x])
        if sets is None:
            sweep_known(net, cost, exponents, coefficients, trial, work)
        if sets is not None:
            sweep_triples(net, sets, cost, trial, work)
        worst, deepest = _measure(trial, work.log_mass, basis[0])
        for x in range(n_states if any_lane(deep) else 0):
            basis[0, x] /= depth[x]
        trial_norm = math.sqrt(dot(basis[0], basis[0]))
        miss = where(done, miss, where(trial_norm < math.inf, worst, math.inf))
        if interrupt_pending():
            miss, steps = math.inf, INTERRUPTED
            break
        done |= (miss <= target) | ((miss <= min(floor, MOST_ROUNDING)) & (trial_norm > norm / 2))
        # A short step is taken even uphill, which carries the search over a kink of F.
        better = trial_norm < where(length > 0.1, 1 - 1e-4 * length, 2.0) * norm
        length = where(better, 1.0, length / 2)
        done |= negated(better) & ((length < 1e-7) | (steps == 0.0))
        moving = better & negated(done)
        if not any_lane(negated(done)):
            break
        if not any_lane(moving):
            continue

        # Far from the root a rough step is as good as an exact one.
        gain = trial_norm / norm
        rough = min(0.3, where(steps == 0.0, 0.1 * miss, 0.9 * gain * gain))
        for x in range(n_states):
            u[x] = where(moving, trial[x], u[x])
        was_deep, deep = deep, deep | (moving & (deepest > DEEP))
        if any_lane(deep):
            for x in range(n_states):
                here = max(1.0, max(abs(u[x]), -work.log_mass[x]) / DEEP)
                depth[x] = where(deep & moving, here, where(was_deep, depth[x], 1.0))
                basis[0, x] = (u[x] - work.log_mass[x]) / depth[x]
            trial_norm = math.sqrt(dot(basis[0], basis[0]))
        rare = prepare_products(work)
        units, reduction = depth[: n_states * any_lane(deep)], max(rough, 0.5 * target / miss)
        _gmres(net, sets, work, rare, basis, small, units, reduction, moving, newton_step)
        for x in range(n_states):
            step[x] = where(moving, newton_step[x], step[x])
        norm, steps = where(moving, trial_norm, norm), where(moving, steps + 1, steps)

    in_logs = exponents.size > 1 or exponents[0] == 0.0
    for i in range(log_policy.size):
        log_policy[i] = work.log_policy[i]
    for i in range(0 if in_logs else log_policy.size):
        log_policy[i] = where(work.policy[i] < TINY, log_policy[i], logarithm(work.policy[i]))
    for x in range(n_states):
        values[x] = work.values[x] + potential[x]
    return log_policy, values, work.log_rows, trial, miss, whole(steps)
