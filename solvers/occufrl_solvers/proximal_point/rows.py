"""The smoothed rows: each knapsack minimises ⟨y, v⟩ + Σ (y ln(y/centre) − y + centre)/rate."""

import math

import numpy as np

from occufrl.jit.compiling import inlined, leaf
from occufrl.jit.lanes import WIDTH, any_lane, lane, negated, where
from occufrl.jit.loops import short_range
from occufrl.jit.vectors import exp_or_zero
from occufrl.passes.row_blocks import over_lanes
from occufrl.solving import Floats
from occufrl_solvers.proximal_point.knapsacks import Rows, entries, knapsacks, moves
from occufrl_solvers.proximal_point.state import Fill, Flows

_ROUNDING = 2e-16
_MAX_STEPS = 60
# Below this, e^s is 1 + s to 1e-14.
_LINEAR = 1e-7


@inlined
def _sum(x: float) -> float:
    even = (lane(x, 0) + lane(x, 4)) + (lane(x, 2) + lane(x, 6))
    return even + ((lane(x, 1) + lane(x, 5)) + (lane(x, 3) + lane(x, 7)))


@inlined
def divergence(fill: Fill, e: int) -> float:
    """What the smoothing of one entry adds to its pair's Q."""
    y, log_y = fill.filled[e], min(fill.exponent[e], fill.log_capacity[e])
    term: float = (y * (log_y - fill.log_centre[e] - 1) + fill.centre[e]) * fill.temperature[e]
    return term


@inlined
def _free_some(fill: Fill, each: range, rest: float) -> float:
    """Free the full entries that would leave nothing of the amount. Returns what is left."""
    for e in each:
        fill.free[e] = 1.0 if fill.capacity[e] >= rest else fill.free[e]
        rest -= (1 - fill.free[e]) * fill.capacity[e]
    return rest


@inlined
def _fill_knapsack(rows: Rows, entrywise: Fill, fill: Fill, g: int) -> float:
    """Add rate·s to each z, so that Σ min(capacity, e^z) = amount. Returns the `divergence`.

    Any guess of the entries that are full gives an s that is too low, and from then on more only
    join them. The first guess is the last accepted point's. For one guess, ln Σ e^z is convex in
    s, and linear if the rates are equal. `fill` holds the entries as vectors.
    """
    begin, end = np.int64(rows.first_entry[g]), np.int64(rows.last_entry[g])
    span = short_range(begin // WIDTH, (end + WIDTH - 1) // WIDTH)
    # Where some capacities add up to the amount, their rounding error would swamp a rare state.
    amount = rows.amount[g] - min(rows.amount[g] / 2, _ROUNDING * (end - begin + 4))
    z, rate, capacity = fill.exponent, fill.rate, fill.capacity
    filled, free = fill.filled, fill.free
    full = drift = weight = fastest = 0.0
    for e in span:
        free[e] = where(fill.accepted[e] <= fill.log_capacity[e], 1.0, 0.0)
        full, fastest = full + (1 - free[e]) * capacity[e], max(fastest, rate[e])
        drift += free[e] * filled[e] * (fill.accepted[e] - z[e])
        weight += free[e] * filled[e] * rate[e]
    rest, most_rate, slower = amount - _sum(full), over_lanes(fastest, True), False
    for e in span:
        slower |= (rate[e] < most_rate) & (capacity[e] > 0.0)
    uneven = any_lane(slower)
    level = _sum(drift) / _sum(weight) if uneven and _sum(weight) > 0.0 else math.inf
    for guess in range(end - begin + 2):
        if not rest > 0.0:
            rest = _free_some(entrywise, entries(rows, g), amount)
        log_unit, alone = math.log(rest) if uneven else 0.0, math.inf
        for e in span:
            own_level = (log_unit - z[e]) * fill.temperature[e]
            alone = min(alone, where(free[e] == 1.0, own_level, math.inf))
        highest = -over_lanes(-alone, True)
        level, total = min(level, highest) if uneven else highest, 1.0
        for step in range(_MAX_STEPS):
            mass = slope = 0.0
            for e in span:
                filled[e] = exp_or_zero(min(z[e] + rate[e] * level - log_unit, 600.0))
                mass, slope = mass + free[e] * filled[e], slope + free[e] * filled[e] * rate[e]
            total = _sum(mass)
            if not (uneven and abs(total - 1) > 1e-13) or step == _MAX_STEPS - 1:
                break
            move = (1 - total) / _sum(slope) if total else math.inf
            if most_rate * abs(move) < _LINEAR:
                for e in span:
                    filled[e] += filled[e] * rate[e] * move
                level, total = level + move, 1.0
                break
            # ln t·t is (t − 1)(t + 1)/2, to third order.
            near = abs(total - 1) < 0.01
            move *= (1 + total) / 2 if near else math.log(total) * total / (total - 1)
            following = min(highest, level + move) if total else highest
            if following == level:
                break
            level = following
        scale, full, changed = rest / total, 0.0, False
        for e in span:
            stays = (scale * filled[e] <= capacity[e]) & ((free[e] == 1.0) | (guess == 0))
            changed |= negated(where(stays, 1.0, 0.0) == free[e])
            free[e] = where(stays, 1.0, 0.0)
            full += (1 - free[e]) * capacity[e]
        if not any_lane(changed):
            break
        rest = amount - _sum(full)
    log_scale = 1 - total if uneven and abs(total - 1) < 1e-9 else math.log(scale) - log_unit
    smoothing = 0.0
    for e in span:
        exponent, log_capacity = z[e] + rate[e] * level + log_scale, fill.log_capacity[e]
        z[e] = where(
            free[e] == 1.0, min(exponent, log_capacity), max(exponent, log_capacity + 1e-13)
        )
        filled[e] = where(free[e] == 1.0, scale * filled[e], capacity[e])
        smoothing += divergence(fill, e)
    return _sum(smoothing)


@leaf
def fill_rows(rows: Rows, fill: Fill, vectors: Fill, flows: Flows, h: int) -> None:
    """The rows of layer h from the exponents z, and their smoothed values."""
    for r in range(rows.first_row[h], rows.first_row[h + 1]):
        onward = size = 0.0
        for t in moves(rows, r, r + 1):
            flows.probability[t] = rows.base[t]
        for g in knapsacks(rows, r, r + 1):
            onward += _fill_knapsack(rows, fill, vectors, g)
            for e in entries(rows, g):
                flows.probability[rows.move[e]] += fill.filled[e]
        for t in moves(rows, r, r + 1):
            term = flows.probability[t] * flows.gain[t] * flows.values[rows.next_state[t]]
            onward, size = onward + term, size + abs(term)
        flows.onward[r], flows.onward_size[r] = onward, size


@leaf
def tilt_rows(rows: Rows, fill: Fill, values: Floats, h: int) -> None:
    """z = ln centre + rate·(λ − v(x′)) in layer h, with λ the v of the entry most free to move."""
    for g in knapsacks(rows, rows.first_row[h], rows.first_row[h + 1]):
        freest, level = -math.inf, 0.0
        for e in entries(rows, g):
            freedom = min(fill.centre[e], fill.capacity[e] - fill.centre[e]) * fill.rate[e]
            if freedom > freest:
                freest, level = freedom, fill.gain[e] * values[rows.state[e]]
        for e in entries(rows, g):
            below = level - fill.gain[e] * values[rows.state[e]]
            tilt = fill.rate[e] * below if abs(below) > 4 * _ROUNDING * abs(level) else 0.0
            fill.exponent[e] = fill.accepted[e] = fill.log_centre[e] + tilt
