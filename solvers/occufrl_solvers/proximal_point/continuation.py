"""Continuation in the cost and then in the temperature, with Newton's method on v at each stage."""

import math

import numpy as np

from occufrl.jit.compiling import inlined, kernel, leaf
from occufrl.jit.loops import short_range
from occufrl.jit.signals import interrupt_pending
from occufrl.jit.vectors import add_multiple, copy, log_add
from occufrl.jit.vectors import fill as fill_with
from occufrl.numerics.continuation import next_growth
from occufrl.numerics.line_search import decreases_enough
from occufrl.passes.forms import Flat
from occufrl.solving import Floats, Integers, Network, RowSets
from occufrl_solvers.proximal_point.centres import bias, move_centres, pull_toward_ties, start_from
from occufrl_solvers.proximal_point.forward import choose_policy, flow_forward
from occufrl_solvers.proximal_point.jacobian import Jacobian, empty_jacobian, linearise, make_up_for
from occufrl_solvers.proximal_point.knapsacks import entries, find_rows, knapsacks
from occufrl_solvers.proximal_point.rows import fill_rows, tilt_rows
from occufrl_solvers.proximal_point.state import Objective, State, allocate

#: How `follow_stages` can end.
ENDED, FAILED, INTERRUPTED = range(3)
# A stage is solved to this share of its temperature. A looser one leaves v many temperatures away
# from where the next stage needs it, and Newton's method then meets one kink at a time.
_STAGE_TARGET = 0.3
_COLDEST, _COLDEST_START, _WARM = 1e-9, 1e-6, 0.3
_MAX_STEPS, _MAX_RAISING_STEPS, _MAX_STAGES = 16, 10, 200
# From a cold start, a step may no more than double the barrier's v at a rare state.
_MAX_FIRST_STEPS = 100
_GROWTH, _LEAST_GROWTH = 5.0, 1.1
_SHRINK, _SHORTEST = 0.4, 1e-5
# After a step that gains this much, the factorisation serves once more.
_GOOD_GAIN = 30.0


@inlined
def _norm(residual: Floats, scale: Floats) -> float:
    total = 0.0
    for x in short_range(0, residual.size):
        total += (residual[x] / scale[x]) ** 2
    return math.sqrt(total)


@leaf
def _newton(state: State, jacobian: Jacobian, target: float, max_steps: int) -> tuple[float, int]:
    """Steps with backtracking, until the largest residual is at most `target`.

    z follows dv and not v, whose rounding the rate would magnify. Returns that residual, which is
    infinite if no step could lower it, and the number of factorisations.
    """
    net, rows, _, fill, _, flows, work = state
    change, scale, rise = work.value_change, work.inverse_mass, work.change
    worst, steps, reused = flow_forward(state), 0, False
    while target < worst < math.inf and steps < max_steps and not interrupt_pending():
        if not reused:
            linearise(state, jacobian)
            steps += 1
        for i in short_range(0, rise.size):
            rise[i] = flows.residual[net.owner[i]]
        fill_with(change, 0.0)
        make_up_for(state, jacobian.matrix, rise, change)
        copy(flows.values, work.mass_change)
        copy(work.stiffness, scale)
        copy(fill.exponent, fill.accepted)
        norm, length, before = _norm(flows.residual, scale), 1.0, worst
        while True:
            copy(work.mass_change, flows.values)
            add_multiple(flows.values, length, change)
            for g in knapsacks(rows, 0, rows.leader.size):
                for e in entries(rows, g):
                    dv = fill.gain[e] * change[rows.state[e]]
                    fill.exponent[e] = fill.accepted[e] - length * fill.rate[e] * dv
            worst = flow_forward(state)
            gained = decreases_enough(_norm(flows.residual, scale), norm, length)
            if gained or worst <= target or (reused and length < 1):
                break
            if (length := length * _SHRINK) < _SHORTEST:
                return math.inf, steps
        reused = worst * _GOOD_GAIN < before
    return worst, steps


@leaf
def _predict(state: State, jacobian: Jacobian, cooling: float, earlier_cost: Floats) -> None:
    """Move v to first order toward the unsmoothed solution, from a stage that had `earlier_cost`.

    Without this, a lower temperature would magnify what is left of each tie.
    """
    net, rows, objective, _, _, flows, work = state
    pull_toward_ties(state, cooling, flows.scratch, work.value_change)
    for i in short_range(0, earlier_cost.size):
        rise = flows.residual[net.owner[i]] + (objective.cost[i] - earlier_cost[i])
        work.change[i] = flows.scratch[rows.of_pair[i]] + rise
    linearise(state, jacobian)
    make_up_for(state, jacobian.matrix, work.change, work.value_change)
    add_multiple(flows.values, 1.0, work.value_change)


@leaf
def _begin(state: State, start: Flat) -> float:
    """Place the first centres and v. Returns the temperature, which a nearer start makes lower."""
    net, rows, objective, fill, vectors, flows, work = state
    (log_mass, log_policy, log_rows, values), temperature = start, 1.0
    if log_rows.size:
        start_from(state, log_mass, log_policy, log_rows)
        copy(values, flows.values)
        move_centres(state, _COLDEST_START)
        temperature = min(1.0, max(_WARM * flow_forward(state), _COLDEST_START))
    start_from(state, log_mass, log_policy, log_rows)
    move_centres(state, temperature)
    # Going backward, find the v at which each state would give out its present mass.
    for h in range(net.layers.size - 2 if temperature == 1 else -1, -1, -1):
        tilt_rows(rows, fill, flows.values, h)
        fill_rows(rows, fill, vectors, flows, h)
        choose_policy(net, rows, objective, flows, work, h)
        for x in short_range(net.layers[h], net.layers[h + 1]):
            flows.values[x] = work.values[x]
    copy(fill.exponent, fill.accepted)
    return temperature


@leaf
def _lower_cost(cost: Floats, level: float, typical: float, out: Floats) -> bool:
    """No cost exceeds `level`: those above `typical` are clipped, and the rest scaled as one.

    Returns whether that changed any.
    """
    cap, lowered = max(level, typical), False
    for i in short_range(0, cost.size):
        lowered |= abs(cost[i]) > level
    for i in short_range(0, cost.size):
        out[i] = min(max(cost[i], -cap), cap) * (level / cap) if lowered else cost[i]
    return lowered


@inlined
def _haste(steps: int, raising: bool) -> float:
    """How much further the next stage may go, after one that took so many Newton steps."""
    if raising:
        return 3.0 if steps <= 2 else 1.0
    return 1.0 if steps > 1 else 3.0 if steps else 10.0


@leaf
def _keep(state: State, kept: Floats, restore: bool) -> None:
    """Copy what a stage changes and a forward pass cannot find again, or copy it back."""
    fill, used = state.fill, 0
    for own in (*fill[:5], state.flows.values):
        spare = kept[used : used + own.size]
        copy(spare if restore else own, own if restore else spare)
        used += own.size


@leaf
def _continue(
    state: State, jacobian: Jacobian, kept: Floats, cost: Floats, start: Flat, sizes: Flat
) -> tuple[bool, int]:
    """Whether the stages reached the accuracy, and their number of factorisations.

    At the coldest temperature, moving the centres still lowers the bias.
    """
    (level, typical, accuracy), stage_cost = sizes, state.objective.cost
    raising, earlier_cost = _lower_cost(cost, level, typical, stage_cost), state.work.flow
    temperature, most = _begin(state, start), _MAX_STEPS if start[0].size else _MAX_FIRST_STEPS
    residual, steps = _newton(state, jacobian, _STAGE_TARGET * temperature, most)
    if not residual <= _STAGE_TARGET * temperature:
        return False, steps
    growth, coldest_stages = _GROWTH * (1.0 if raising else _haste(steps, raising)), 0
    for _ in range(_MAX_STAGES):
        if not raising and (coldest_stages == 3 or bias(state, temperature, accuracy) <= accuracy):
            if residual <= accuracy / 10:
                return True, steps
            residual, taken = _newton(state, jacobian, accuracy / 10, _MAX_STEPS)
            steps += taken
            if not residual <= accuracy / 10:
                break
            continue
        _keep(state, kept, False)
        copy(stage_cost, earlier_cost)
        lowered = raising and _lower_cost(cost, level * growth, typical, stage_cost)
        colder = temperature if raising else max(temperature / growth, _COLDEST)
        _predict(state, jacobian, colder / temperature, earlier_cost)
        move_centres(state, colder)
        most = _MAX_RAISING_STEPS if raising else _MAX_STEPS
        residual, taken = _newton(state, jacobian, _STAGE_TARGET * colder, most)
        solved, steps = residual <= _STAGE_TARGET * colder, steps + taken + 1
        if solved:
            level, temperature = level * growth, colder
        else:
            _keep(state, kept, True)
            copy(earlier_cost, stage_cost)
            copy(state.fill.exponent, state.fill.accepted)
            residual = flow_forward(state)
        growth = next_growth(growth, solved, _haste(taken, raising))
        if solved and raising and not lowered:
            raising, growth = False, _GROWTH
        coldest_stages += temperature == _COLDEST
        if growth < _LEAST_GROWTH:
            break
    return False, steps


@leaf
def _write_rows(state: State, out: Floats) -> None:
    """ln p for every pair. An entry that underflows is summed in logs."""
    net, rows, _, fill, _, flows, _ = state
    row, log_row = flows.probability, flows.share
    for t in short_range(0, row.size):
        unmoved = row[t] == rows.base[t] or row[t] < 1e-280
        log_row[t] = flows.log_base[t] if unmoved else math.log(row[t])
    for g in knapsacks(rows, 0, rows.leader.size):
        for e in entries(rows, g):
            if row[rows.move[e]] < 1e-280:
                log_row[rows.move[e]] = log_add(log_row[rows.move[e]], fill.exponent[e])
    for i in range(net.pairs.size):
        r = rows.of_pair[i]
        copy(log_row[rows.first_move[r] : rows.first_move[r + 1]], out[net.out_start[i] :])


@kernel
def follow_stages(
    arrays: Flat,
    sets: RowSets,
    leader: Integers,
    objective: Flat,
    gains: Floats,
    start: Flat,
    sizes: tuple[float, float, float],
) -> tuple[Floats, Floats, Floats, int, int]:
    """ln π, v, ln p, the number of factorisations, and how it ended. The point is always feasible.

    `start` is ln m, ln π, ln p and v, or some of them empty. `sizes` are the level to which the
    cost is lowered at first, the size of a typical cost, and the accuracy.
    """
    net, cost = Network(*arrays), objective[0]
    own = Objective(np.empty(cost.size), *objective[1:])
    state = allocate(net, find_rows(net, sets, leader), own, gains)
    kept = np.empty(5 * state.fill.rate.size + state.flows.values.size)
    ended, steps = _continue(state, empty_jacobian(net), kept, cost, start, sizes)
    log_policy, log_rows = np.empty(cost.size), np.empty(net.out_state.size)
    copy(state.work.log_policy, log_policy)
    _write_rows(state, log_rows)
    outcome = INTERRUPTED if interrupt_pending() else ENDED if ended else FAILED
    return log_policy, state.flows.values, log_rows, steps, outcome
