"""The smoothed rows: each room minimises ⟨y, v⟩ + Σ (y ln(y/anchor) − y + anchor)/heat."""

import math

import numpy as np

from occufrl.jit.compiling import inlined
from occufrl.jit.vectors import exp_or_zero
from occufrl.solving import Network
from occufrl_solvers.smoothing.rooms import Rooms
from occufrl_solvers.smoothing.state import Fill, Flows

_ROUNDING = 2e-16
_MAX_STEPS = 60
# Below this, e^s is 1 + s to 1e-14.
_LINEAR = 1e-7


@inlined
def _weigh(fill: Fill, entries: range, level: float, log_unit: float) -> tuple[float, float]:
    """given = exp(z + heat·level)/unit. Returns its sum over the free entries, and the slope."""
    z, heat, given, free = fill.exponent, fill.heat, fill.given, fill.free
    total = rate = 0.0
    for e in entries:
        given[e] = exp_or_zero(min(z[e] + heat[e] * level - log_unit, 600.0))
    for e in entries:
        total, rate = total + free[e] * given[e], rate + free[e] * given[e] * heat[e]
    return total, rate


@inlined
def _fill_room(rooms: Rooms, fill: Fill, g: int) -> None:
    """Add heat·s to each z, so that Σ min(width, e^z) is the room's amount.

    Any guess of the entries that are at their widths gives an s that is too low, and from then on
    more only join them. The first guess is the last accepted point's. For one guess, ln Σ e^z is
    convex in s, and linear if the heats are equal. The loops mask entries instead of branching.
    """
    begin, end = np.uint64(rooms.first_entry[g]), np.uint64(rooms.first_entry[g + 1])
    entries, width = range(begin, end), rooms.width
    z, heat, given, free = fill.exponent, fill.heat, fill.given, fill.free
    # Where some widths add up to the amount, their rounding error would swamp a rare state.
    amount = rooms.amount[g] - min(rooms.amount[g] / 2, _ROUNDING * (end - begin + 4))
    hottest, total = 0.0, 1.0
    rest, uneven, level, log_unit, scale = amount, False, 0.0, 0.0, 1.0
    for e in entries:
        free[e] = fill.accepted[e] <= fill.log_width[e]
        rest -= (1 - free[e]) * width[e]
        uneven, hottest = uneven | (heat[e] != heat[begin]), max(hottest, heat[e])
    if uneven:
        rate = 0.0
        for e in entries:
            level += free[e] * given[e] * (fill.accepted[e] - z[e])
            rate += free[e] * given[e] * heat[e]
        level = level / rate if rate > 0.0 else math.inf
    for attempt in range(np.int64(end - begin) + 2):
        if not rest > 0.0:
            rest = amount
            for e in entries:
                free[e] = 1.0 if width[e] >= rest else free[e]
                rest -= (1 - free[e]) * width[e]
        log_unit, highest = math.log(rest) if uneven else 0.0, math.inf
        for e in entries:
            alone = (log_unit - z[e]) * fill.temperature[e]
            highest = min(highest, alone if free[e] else math.inf)
        level, total = min(level, highest) if uneven else highest, 1.0
        for step in range(_MAX_STEPS):
            total, rate = _weigh(fill, entries, level, log_unit)
            if not (uneven and abs(total - 1) > 1e-13) or step == _MAX_STEPS - 1:
                break
            move = (1 - total) / rate if total else math.inf
            if hottest * abs(move) < _LINEAR:
                for e in entries:
                    given[e] += given[e] * heat[e] * move
                level, total = level + move, 1.0
                break
            # ln t·t is (t − 1)(t + 1)/2, to third order.
            move *= (
                (1 + total) / 2 if abs(total - 1) < 0.01 else math.log(total) * total / (total - 1)
            )
            following = min(highest, level + move) if total else highest
            if following == level:
                break
            level = following
        scale, rest, changed = rest / total, amount, False
        for e in entries:
            stays = (scale * given[e] <= width[e]) & ((attempt == 0) | (free[e] == 1.0))
            changed |= stays != free[e]
            free[e] = stays
            rest -= (1 - free[e]) * width[e]
        if not changed:
            break
    log_scale = 1 - total if uneven and abs(total - 1) < 1e-9 else math.log(scale) - log_unit
    for e in entries:
        exponent, log_width = z[e] + heat[e] * level + log_scale, fill.log_width[e]
        z[e] = min(exponent, log_width) if free[e] else max(exponent, log_width + 1e-13)
        given[e] = scale * given[e] if free[e] else width[e]


@inlined
def divergence(fill: Fill, e: int) -> float:
    """What the smoothing of one entry adds to its pair's Q."""
    y, log_y = fill.given[e], min(fill.exponent[e], fill.log_width[e])
    return float((y * (log_y - fill.log_anchor[e] - 1) + fill.anchor[e]) * fill.temperature[e])


@inlined
def fill_rows(net: Network, rooms: Rooms, fill: Fill, flows: Flows, h: int) -> None:
    """The rows of layer h from the exponents z, and their smoothed values."""
    values, row = flows.values, flows.row
    for i in range(net.first_pair[net.layers[h]], net.first_pair[net.layers[h + 1]]):
        if flows.leader[i] != i:
            continue
        onward = size = 0.0
        moves = range(np.uint64(net.out_start[i]), np.uint64(net.out_start[i + 1]))
        for t in moves:
            row[t] = rooms.base[t]
        for g in range(rooms.first_room[i], rooms.first_room[i + 1]):
            _fill_room(rooms, fill, g)
            for e in range(np.uint64(rooms.first_entry[g]), np.uint64(rooms.first_entry[g + 1])):
                row[rooms.move[e]] += fill.given[e]
                onward += divergence(fill, e)
        for t in moves:
            term = row[t] * flows.gain[t] * values[net.out_state[t]]
            onward, size = onward + term, size + abs(term)
        flows.onward[i], flows.onward_size[i] = onward, size


@inlined
def tilt_rows(net: Network, rooms: Rooms, fill: Fill, flows: Flows, h: int) -> None:
    """z = ln anchor + heat·(λ − v(x′)) in layer h, with λ the v of the entry most free to move."""
    first, last = net.first_pair[net.layers[h]], net.first_pair[net.layers[h + 1]]
    for g in range(rooms.first_room[first], rooms.first_room[last]):
        freest, level = -math.inf, 0.0
        for e in range(rooms.first_entry[g], rooms.first_entry[g + 1]):
            freedom = min(fill.anchor[e], rooms.width[e] - fill.anchor[e]) * fill.heat[e]
            if freedom > freest:
                freest, level = freedom, fill.gain[e] * flows.values[rooms.state[e]]
        for e in range(rooms.first_entry[g], rooms.first_entry[g + 1]):
            below = level - fill.gain[e] * flows.values[rooms.state[e]]
            tilt = fill.heat[e] * below if abs(below) > 4 * _ROUNDING * abs(level) else 0.0
            fill.exponent[e] = fill.accepted[e] = fill.log_anchor[e] + tilt
