"""The Euclidean step on a model with cycles, with its budgets as further rows of the dual.

The constraints are Bz = b for z ≥ 0, which is q and then each budget's slack. At multipliers y,
which are v and then the prices, z = rate·max(depth, 0) with depth = Bᵀy − cost. Each Newton step
solves B·diag(active rates)·Bᵀ d = b − Bz by conjugate gradients, and searches exactly along d.
"""

import math
from typing import NamedTuple

import numpy as np

from occufrl.jit.compiling import inlined, kernel, leaf
from occufrl.jit.loops import short_range
from occufrl.jit.signals import interrupt_pending
from occufrl.jit.vectors import add_multiple, copy, dot, fill
from occufrl.numerics.conjugate_gradients import conjugate_step, start_search
from occufrl.passes.forms import Flat
from occufrl.solving import Floats, Integers, Network

# A slack costs slack²/(2·rate), which is nothing to rounding.
_SLACK_RATE = 1e12
_MAX_STEPS, _MAX_PRODUCTS, _MAX_LIFTS = 150, 5000, 3
# Conjugate gradients lower the residual by this factor, and by that again if no pair has changed.
_FORCING = 0.02
# With one active pair a state, no flow answers a price. This share of the diagonal stands in.
_DAMPING = 1e-7
# The rounding error of a row's residual, for each unit of its multiplier and its diagonal.
_NOISE = 1e-15


class _Program(NamedTuple):
    """B by columns, and the other data."""

    start: Integers
    row: Integers
    entry: Floats
    cost: Floats
    rate: Floats
    right: Floats  # b


class _Work(NamedTuple):
    """By column, and from `y` on by row."""

    active: Integers
    depth: Floats
    rise: Floats  # of the depth along the step
    y: Floats
    gradient: Floats  # b − Bz
    diagonal: Floats
    step: Floats
    residual: Floats  # the last three are for conjugate gradients
    search: Floats
    image: Floats


@leaf
def _write_columns(net: Network, costs: Floats, program: _Program) -> None:
    start, row, entry = program[:3]
    n_states, end = net.first_pair.size - 1, 0
    for i in range(net.pairs.size):
        start[i], row[end], entry[end], end = end, net.owner[i], 1.0, end + 1
        for t in short_range(net.out_start[i], net.out_start[i + 1]):
            if net.out_state[t] == net.owner[i]:
                entry[start[i]] -= net.out_probability[t]
            else:
                row[end], entry[end], end = net.out_state[t], -net.out_probability[t], end + 1
        for k in range(len(costs)):
            row[end], entry[end], end = n_states + k, -costs[k, i], end + 1
    for k in range(len(costs)):
        start[net.pairs.size + k], row[end], entry[end], end = end, n_states + k, -1.0, end + 1
    start[-1] = end


@inlined
def _along(program: _Program, i: int, vector: Floats) -> float:
    total = 0.0
    for t in short_range(program.start[i], program.start[np.uint32(i + 1)]):
        total += program.entry[t] * vector[program.row[t]]
    return total


@inlined
def _add_column(program: _Program, i: int, factor: float, vector: Floats) -> None:
    for t in short_range(program.start[i], program.start[np.uint32(i + 1)]):
        vector[program.row[t]] += factor * program.entry[t]


@leaf
def _find_active(
    program: _Program, first: Integers, y: Floats, depth: Floats, out: Integers
) -> int:
    """List the columns whose depth is not negative, and each state's deepest. Returns their number.

    First v rises at states without mass, which cannot lower the dual. With a pair active in every
    state, Newton's matrix is never singular.
    """
    for sweep in range(_MAX_LIFTS + 1):
        count, lifted = 0, False
        for x in range(first.size - 2, -1, -1):
            deepest = -math.inf
            for i in short_range(first[x], first[x + 1]):
                depth[i] = _along(program, i, y) - program.cost[i]
                deepest = max(deepest, depth[i])
            for i in short_range(first[x], first[x + 1]):
                out[count], count = i, count + (depth[i] >= min(deepest, 0.0))
            if deepest < 0.0 and sweep < _MAX_LIFTS:
                y[x], lifted = y[x] - deepest, True
        if not lifted:
            break
    for i in short_range(first[-1], depth.size):
        depth[i] = _along(program, i, y)
        out[count], count = i, count + (depth[i] >= 0.0)
    return count


@leaf
def _solve(program: _Program, count: int, n_states: int, work: _Work, reduction: float) -> bool:
    """The step, for so many active columns. False if conjugate gradients take too long."""
    residual, diagonal, search, image = work.residual, work.diagonal, work.search, work.image
    copy(work.gradient, residual)
    size = start_search(residual, diagonal, work.step, search)
    goal = reduction**2 * size
    for _ in range(_MAX_PRODUCTS):
        if not size > goal or interrupt_pending():
            return True
        for x in range(image.size):
            image[x] = _DAMPING * diagonal[x] * search[x] if x >= n_states else 0.0
        for i in work.active[:count]:
            _add_column(program, i, program.rate[i] * _along(program, i, search), image)
        size = conjugate_step(residual, diagonal, work.step, search, image, size)[1]
    return False


@leaf
def _best_length(rate: Floats, depth: Floats, rise: Floats, first_slope: float) -> float:
    """Where the dual's slope is 0, by Newton's method in a bracket. It is piecewise linear."""
    low, high, length = 0.0, math.inf, 1.0
    for _ in range(40):
        slope, bend = first_slope, 0.0
        for i in short_range(0, rate.size):
            there = max(depth[i] + length * rise[i], 0.0)
            slope -= rate[i] * rise[i] * (there - max(depth[i], 0.0))
            bend += rate[i] * rise[i] * rise[i] * (there > 0.0)
        if not abs(slope) > 1e-3 * first_slope:
            break
        low, high = (length, high) if slope > 0.0 else (low, length)
        length += slope / bend
        if not low < length < high:
            length = min((low + high) / 2, 4 * low + 1)
    return length


@leaf
def _ascend(program: _Program, first: Integers, work: _Work, target: float) -> tuple[int, bool]:
    """Newton steps from y, the first as if all columns were active."""
    (active, depth, rise, y, gradient, diagonal, step), rate = work[:7], program.rate
    count, reduction = rate.size, _FORCING
    for i in short_range(0, count):
        active[i], depth[i] = i, -program.cost[i]
    for steps in range(_MAX_STEPS):
        copy(program.right, gradient)
        fill(diagonal, 1e-300)
        for i in active[:count]:
            z = rate[i] * (max(depth[i], 0.0) if steps else depth[i])
            _add_column(program, i, -z, gradient)
            for t in short_range(program.start[i], program.start[i + 1]):
                diagonal[program.row[t]] += rate[i] * program.entry[t] ** 2
        met = steps > 0
        for x in short_range(0, y.size):
            met &= abs(gradient[x]) <= target + _NOISE * abs(y[x]) * diagonal[x]
        if met:
            return steps, True
        if not _solve(program, count, first.size - 1, work, reduction):
            break
        for i in short_range(0, rate.size):
            rise[i] = _along(program, i, step)
        length = _best_length(rate, depth, rise, dot(gradient, step)) if steps else 1.0
        if not length < math.inf or interrupt_pending():
            break
        add_multiple(y, length, step)
        before, count = count, _find_active(program, first, y, depth, active)
        reduction = max(reduction * _FORCING, 1e-6) if count == before else _FORCING
    return steps, False


@kernel
def ascend_with_cycles(
    arrays: Flat, cost: Floats, rates: Floats, costs: Floats, limits: Floats, target: float
) -> tuple[Floats, Floats, int, bool]:
    """ln q up to constants, y, the number of steps, and whether each row is within `target`."""
    net = Network(*arrays)
    n_states, n_columns = net.first_pair.size - 1, cost.size + limits.size
    size, columns = net.out_state.size + costs.size + n_columns, np.zeros((4, n_columns))
    rows, start = np.zeros((8, n_states + limits.size)), np.empty(n_columns + 1, np.uint32)
    program = _Program(
        start, np.empty(size, np.uint32), np.empty(size), columns[2], columns[3], rows[7]
    )
    by_row = rows[0], rows[1], rows[2], rows[3], rows[4], rows[5], rows[6]
    work = _Work(np.empty(n_columns + 1, np.uint32), columns[0], columns[1], *by_row)
    _write_columns(net, costs, program)
    fill(program.rate, _SLACK_RATE)
    copy(rates, program.rate)
    copy(cost, program.cost)
    copy(net.initial, program.right)
    add_multiple(program.right[n_states:], -1.0, limits)
    steps, met = _ascend(program, net.first_pair, work, target)
    depth, log_policy = work.depth, np.empty(cost.size)
    for x in range(n_states):
        pairs, deepest = short_range(net.first_pair[x], net.first_pair[x + 1]), -math.inf
        for i in pairs:
            deepest = max(deepest, depth[i])
        for i in pairs:  # a state without mass takes its best actions
            weight = rates[i] * (depth[i] if deepest > 0.0 else depth[i] == deepest)
            log_policy[i] = math.log(weight) if weight > 0.0 else -math.inf
    return log_policy, work.y, steps, met
