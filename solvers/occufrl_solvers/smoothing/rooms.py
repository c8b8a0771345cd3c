"""Boxes and L1 balls in one form: a fixed base row, and amounts that are shared out above it."""

from typing import NamedTuple

import numpy as np

from occufrl.jit.compiling import kernel, leaf
from occufrl.passes.rows import is_ball, missing_mass
from occufrl.solving import Floats, Integers, Network, RowSets

# Room below this is left unused, so that the fullest entry of a room never underflows.
_NO_ROOM = 1e-250


class Rooms(NamedTuple):
    """A plausible row is `base` plus, for each room, some 0 ≤ y ≤ width with Σ y = amount.

    Pair i has the rooms `first_room[i]:first_room[i + 1]`, and room g the entries
    `first_entry[g]:first_entry[g + 1]`. An entry adds to the transition `move`, into `state`.
    """

    base: Floats
    first_room: Integers
    first_entry: Integers
    amount: Floats
    width: Floats
    move: Integers
    state: Integers


@leaf
def _add_room(
    net: Network, rooms: Rooms, i: int, widths: Floats, amount: float, spare: float
) -> None:
    """Let pair i share out `amount`, which leaves `spare` of the widths.

    No entry can move by more than the smaller of the two. Cutting the widths to twice that keeps
    the amount away from 0 and from their sum, where a slack would be lost to rounding.
    """
    g, first = rooms.first_room[i + 1], np.int64(net.out_start[i])
    reach, end, total = 2 * min(amount, spare), np.int64(rooms.first_entry[g]), 0.0
    for k in range(widths.size):
        width = min(widths[k], reach)
        if not width > _NO_ROOM:
            width = 0.0
        if spare < amount:
            rooms.base[first + k] += widths[k] - width
        if width > 0.0:
            rooms.width[end], rooms.move[end] = width, first + k
            rooms.state[end] = net.out_state[first + k]
            total += width
            end += 1
    rooms.amount[g] = total - spare if spare < amount else amount
    size = end - rooms.first_entry[g]
    if size == 1:
        rooms.base[rooms.move[end - 1]] += max(0.0, rooms.amount[g])
    elif size > 1:
        rooms.first_entry[g + 1], rooms.first_room[i + 1] = end, g + 1


@kernel
def find_rooms(net: Network, sets: RowSets, leader: Integers) -> Rooms:
    """A box is lower + {0 ≤ y ≤ upper − lower, Σ y = 1 − Σ lower}.

    A ball of radius 2ρ is {0 ≤ y ≤ centre, Σ y = 1 − ρ} + {y ≥ 0, Σ y = ρ}: it takes ρ away from
    the centre and puts it anywhere. Only a pair that is its own `leader` gets rooms and a base.
    """
    n_pairs, n_moves, copies = net.pairs.size, net.out_state.size, 2 if is_ball(sets) else 1
    rooms = Rooms(
        np.empty(n_moves),
        np.empty(n_pairs + 1, np.uint32),
        np.empty(copies * n_pairs + 1, np.uint32),
        np.empty(copies * n_pairs),
        np.empty(copies * n_moves),
        np.empty(copies * n_moves, np.uint32),
        np.empty(copies * n_moves, np.uint32),
    )
    scratch = np.empty(net.first_pair.size)
    rooms.first_room[0] = rooms.first_entry[0] = 0
    for i in range(n_pairs):
        rooms.first_room[i + 1] = rooms.first_room[i]
        if leader[i] != i:
            continue
        first = np.int64(net.out_start[i])
        widths = scratch[: net.out_start[i + 1] - first]
        amount, spare, added = 1.0, -1.0, 0.0
        for k in range(widths.size):
            lower, upper = 0.0 if copies == 2 else sets.lower[first + k], sets.upper[first + k]
            rooms.base[first + k], widths[k] = lower, upper - lower
            amount, spare = amount - lower, spare + upper
        if copies == 2:
            missing = missing_mass(widths)
            added = min(1.0, (sets.radius[i] + missing) / 2)
            amount, spare = 1 - added, max(0.0, added - missing)
        _add_room(net, rooms, i, widths, amount, spare)
        if copies == 2:
            for k in range(widths.size):
                widths[k] = 2.0
            _add_room(net, rooms, i, widths, added, 1.0)
    n_rooms = rooms.first_room[n_pairs]
    n_entries = rooms.first_entry[n_rooms]
    return Rooms(
        rooms.base,
        rooms.first_room,
        rooms.first_entry[: n_rooms + 1],
        rooms.amount[:n_rooms],
        rooms.width[:n_entries],
        rooms.move[:n_entries],
        rooms.state[:n_entries],
    )
