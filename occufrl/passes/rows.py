"""The best plausible transition row of one pair, for a linear and for an entropic cost."""

import math

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.jit.compiling import inlined, leaf
from occufrl.jit.vectors import exp_or_zero
from occufrl.passes.forms import ROW_ROUNDING, RowSets

# What becomes of an entry of an entropic row. Entries of one free group move together.
CLIPPED, FREE, LOWERED = 0, 1, 2
#: Where an entropic row is written: the group of each entry, p and ln p.
Row = tuple[Integers, Floats, Floats]
_ROUNDING = 2e-16


@inlined
def is_ball(sets: RowSets) -> bool:
    """`RowSets.is_ball`, since compiled code cannot call a property."""
    return sets.radius.size > 0


@leaf
def _sort(keys: Floats, order: Integers) -> None:
    """Shell sort of `order[1:]` by key. `order[0]` is the length of the last sort.

    Neighbouring pairs often rank the same next states, so the last order is tried first.
    """
    size = keys.size
    if order[0] != size:
        order[0] = size
        for k in range(size):
            order[k + 1] = k
    k = 1
    while k < size and keys[order[k]] <= keys[order[k + 1]]:
        k += 1
    stride = 0 if k >= size else 1
    while 0 < stride < size // 9:
        stride = 3 * stride + 1
    while stride > 0:
        for k in range(stride + 1, size + 1):
            moved, place = order[k], k
            while place > stride and keys[order[place - stride]] > keys[moved]:
                order[place] = order[place - stride]
                place -= stride
            order[place] = moved
        stride //= 3


@leaf
def missing_mass(centre: Floats) -> float:
    """1 − Σ centre, or 0 if that is rounding or the pair has no transitions."""
    missing = 1.0 if centre.size else 0.0
    for k in range(centre.size):
        missing -= centre[k]
    return missing if missing > ROW_ROUNDING * (centre.size + 4) else 0.0


@leaf
def cheapest_row(
    sets: RowSets, pair: int, first: np.int64, cost: Floats, order: Integers, row: Floats
) -> float:
    """min ⟨p, cost⟩ over the pair's plausible rows, with the minimiser in `row`.

    A box fills from its lower bounds, cheapest entry first. A ball moves radius/2 of its centre
    from the dearest entries to the cheapest one.
    """
    size = cost.size
    _sort(cost, order)
    spare = 1.0
    for k in range(size):
        row[k] = sets.lower[first + k]
        spare -= row[k]
    if not is_ball(sets):
        for rank in range(1, size + 1):
            k = order[rank]
            added = max(0.0, min(spare, sets.upper[first + k] - row[k]))
            row[k] += added
            spare -= added
    else:
        missing = missing_mass(row[:size])
        spare = max(0.0, sets.radius[pair] - missing) / 2
        if missing:
            row[order[1]] += missing
        for rank in range(size, 1, -1):
            moved = min(spare, row[order[rank]])
            row[order[rank]] -= moved
            row[order[1]] += moved
            spare -= moved
    total = 0.0
    for k in range(size):
        total += row[k] * cost[k]
    return total


@inlined
def _weigh(cost: Floats, group: Integers, label: int, row: Floats) -> float:
    """row = exp(least − cost) on one group. Returns that least cost."""
    least = math.inf
    for k in range(cost.size):
        if group[k] == label:
            least = min(least, cost[k])
    for k in range(cost.size):
        if group[k] == label:
            row[k] = exp_or_zero(least - cost[k])
    return least


@inlined
def _clip_softmin(
    cost: Floats, lower: Floats, upper: Floats, spare: float, label: int, out: Row
) -> None:
    """p = clip(c·e^−cost, lower, upper) on one group, with c such that Σ p = spare + Σ lower.

    Bitran and Hax's pegging: share the mass among the free entries, peg those on the side whose
    bounds are violated by more, and repeat. An empty array of bounds stands for none.
    """
    group, row, log_row = out
    least = _weigh(cost, group, label, row)
    # Which entries are free is hard to predict, so the loops mask them instead of branching.
    while True:
        weight, mass, n_free = 0.0, spare, 0
        for k in range(cost.size):
            free = group[k] == label
            weight += free * row[k]
            mass += free * lower[k] if lower.size else 0.0
            n_free += free
        if n_free == 0:
            return
        if weight < 1e-30:
            least = _weigh(cost, group, label, row)
            continue
        scale = max(mass, 1e-270) / weight
        under = over = 0.0
        for k in range(cost.size):
            free, share = group[k] == label, scale * row[k]
            under += (free & (share < lower[k])) * (lower[k] - share) if lower.size else 0.0
            over += (free & (share > upper[k])) * (share - upper[k]) if upper.size else 0.0
        if not under + over > 0.0:
            break
        for k in range(cost.size if under >= over else 0):
            kind, entry, bound = group[k], row[k], lower[k]
            pegged = (kind == label) & (scale * entry < bound)
            group[k], row[k] = CLIPPED if pegged else kind, bound if pegged else entry
        for k in range(cost.size if under < over else 0):
            kind, entry, bound = group[k], row[k], upper[k]
            pegged = (kind == label) & (scale * entry > bound)
            group[k], row[k] = CLIPPED if pegged else kind, bound if pegged else entry
            spare -= pegged * (bound - (lower[k] if lower.size else 0.0))
    log_scale = math.log(scale)
    for k in range(cost.size):
        free, entry, log_entry = group[k] == label, row[k], log_row[k]
        row[k] = scale * entry if free else entry
        log_row[k] = log_scale + (least - cost[k]) if free else log_entry


@leaf
def entropic_row(sets: RowSets, pair: int, first: np.int64, cost: Floats, out: Row) -> float:
    """min Σ p (cost + ln p) over the pair's plausible rows, with the minimiser in `out`.

    On a box p = clip(c·e^−cost, lower, upper). On a ball p = clip(centre, a·e^−cost, b·e^−cost),
    where a raises entries by radius/2 in all and b lowers others by as much.
    """
    size, (group, row, log_row) = cost.size, out
    lower, upper = sets.lower[first : first + size], sets.upper[first:]
    spare, rounding = 1.0, _ROUNDING * (size + 4)
    for k in range(size):
        group[k] = FREE
        spare -= lower[k]
    # Where some bounds add up to exactly the mass to be shared, a whole range of factors fits to
    # rounding, and tiny entries would depend on that rounding. Aiming just off picks one end.
    if not is_ball(sets):
        spare -= min(max(spare, 0.0) / 2, rounding)
        _clip_softmin(cost, lower, upper, spare, FREE, out)
    elif sets.radius[pair] == 0.0:
        # A radius of a rounding error would already swallow the centre's tiny entries.
        for k in range(size):
            group[k], row[k] = CLIPPED, lower[k]
    else:
        _clip_softmin(cost, lower[:0], upper[:0], 1.0, FREE, out)
        missing = missing_mass(lower)
        moved, half = 0.0, (sets.radius[pair] + missing) / 2 * (1 + rounding)
        for k in range(size):
            moved += max(0.0, row[k] - lower[k])
        if half < 1.0 and moved > half:
            # What this row lowers cannot rise, which pegging would see only to rounding.
            for k in range(size):
                if lower[k] > 0.0 and row[k] <= lower[k]:
                    group[k], row[k] = CLIPPED, lower[k]
            _clip_softmin(cost, lower, upper[:0], half, FREE, out)
            spare = missing - half
            for k in range(size):
                if group[k] == CLIPPED:
                    group[k] = LOWERED
                    spare += lower[k] * (1 - rounding / 2)
            _clip_softmin(cost, lower[:0], upper, spare, LOWERED, out)
    total = 0.0
    for k in range(size):
        if group[k] == CLIPPED:
            log_row[k] = math.log(row[k])
        total += row[k] * (cost[k] + log_row[k])
    return total
