"""Newton's method on v within a stage, and the linear step from one stage to the next."""

import math

import numpy as np

from occufrl.jit.compiling import kernel, leaf, pasted
from occufrl.jit.vectors import add_multiple, copy
from occufrl.passes.forms import Flat
from occufrl.solving import Floats
from occufrl_solvers.smoothing.anchors import anchor_rows, bias, pull_toward_ties
from occufrl_solvers.smoothing.envelope import Jacobian, substitute
from occufrl_solvers.smoothing.forward import flow_forward
from occufrl_solvers.smoothing.jacobian import linearise, right_side
from occufrl_solvers.smoothing.state import State, unpack

_MAX_HALVINGS = 12
_SHORTER = 0.4
# After a step that gains this much, the factorisation serves once more.
_GOOD_GAIN = 30.0


@leaf
def _norm(miss: Floats, scale: Floats) -> float:
    total = 0.0
    for x in range(miss.size):
        total += (miss[x] / scale[x]) ** 2
    return math.sqrt(total)


@pasted
def _predict(state: State, matrix: Jacobian, cooling: float, earlier_cost: Floats) -> None:
    """Move v to first order toward the unsmoothed solution, from a stage that had `earlier_cost`.

    Without this, a lower temperature would magnify what is left of each tie.
    """
    net, rooms, (cost, _, _), fill, flows, work = state
    change, inflow = np.empty(flows.values.size), np.zeros(flows.values.size)
    drive = np.empty(cost.size)
    pull_toward_ties(state, cooling, drive, inflow)
    for i in range(cost.size - 1, -1, -1):
        rise = flows.miss[net.owner[i]] + (cost[i] - earlier_cost[i])
        drive[i] = drive[flows.leader[i]] + rise
    linearise(net, rooms, fill, flows, work, matrix)
    right_side(net, flows, work, drive, change)
    add_multiple(change, 1.0, inflow)
    substitute(matrix, change)
    add_multiple(flows.values, 1.0, change)


@kernel
def settle(
    parts: Flat,
    jacobian: Flat,
    temperature: float,
    target: float,
    enough: float,
    max_steps: int,
    cooling: float,
    earlier_cost: Floats,
) -> tuple[float, float, int]:
    """Steps with backtracking, until the largest miss is at most `target`.

    z follows dv and not v, whose rounding the heat would magnify. Returns that miss, the `bias`,
    and the number of factorisations. The miss is infinite if no step could lower it. With
    `cooling`, the ratio to the last stage's temperature, a new stage is begun first.
    """
    state, matrix = unpack(parts), Jacobian(*jacobian)
    net, rooms, _, fill, flows, work = state
    if cooling:
        _predict(state, matrix, cooling, earlier_cost)
        anchor_rows(parts, temperature)
    n = flows.values.size
    change, start, scale, drive = np.empty(n), np.empty(n), np.empty(n), np.empty(net.pairs.size)
    copy(fill.exponent, fill.accepted)
    worst, steps, reused = flow_forward(state), 0, False
    while target < worst < math.inf and steps < max_steps:
        if not reused:
            linearise(net, rooms, fill, flows, work, matrix)
            steps += 1
        for i in range(drive.size):
            drive[i] = flows.miss[net.owner[i]]
        right_side(net, flows, work, drive, change)
        substitute(matrix, change)
        copy(flows.values, start)
        copy(work.stiffness, scale)
        copy(fill.exponent, fill.accepted)
        norm, length, before = _norm(flows.miss, scale), 1.0, worst
        for halvings in range(_MAX_HALVINGS + 1):
            for x in range(n):
                flows.values[x] = start[x] + length * change[x]
            for e in range(fill.heat.size):
                dv = fill.gain[e] * change[rooms.state[e]]
                fill.exponent[e] = fill.accepted[e] - length * fill.heat[e] * dv
            worst = flow_forward(state)
            if _norm(flows.miss, scale) < norm * (1 - 1e-4 * length) or worst <= target:
                break
            if reused and halvings == 1:
                break
            if halvings == _MAX_HALVINGS:
                return math.inf, math.inf, steps
            length *= _SHORTER
        reused = worst * _GOOD_GAIN < before
    return worst, bias(state, temperature, enough), steps


@kernel
def read_answer(parts: Flat) -> tuple[Floats, Floats, Floats]:
    """ln π, v and ln p. An entry that underflows is summed in logs."""
    net, rooms, _, fill, flows, work = unpack(parts)
    out = np.empty(net.out_state.size)
    for i in range(flows.leader.size):
        first, last, leader = net.out_start[i], net.out_start[i + 1], flows.leader[i]
        if leader != i:
            copy(out[net.out_start[leader] : net.out_start[leader + 1]], out[first:last])
            continue
        for t in range(first, last):
            unmoved = flows.row[t] == rooms.base[t] or flows.row[t] < 1e-280
            out[t] = flows.log_base[t] if unmoved else math.log(flows.row[t])
        begin, end = rooms.first_room[i], rooms.first_room[i + 1]
        for e in range(rooms.first_entry[begin], rooms.first_entry[end]):
            t = rooms.move[e]
            if flows.row[t] < 1e-280:
                high, low = max(out[t], fill.exponent[e]), min(out[t], fill.exponent[e])
                out[t] = high + math.log1p(math.exp(low - high)) if low - high > -40 else high
    return work.log_policy, flows.values, out
