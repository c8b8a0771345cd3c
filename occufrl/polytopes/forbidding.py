"""A loss of np.inf forbids an action. What is left of a polytope then."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from occufrl._inputs import Booleans, Floats, frozen
from occufrl.errors import InputError
from occufrl.models.layout import Layout
from occufrl.passes.forms import Network

#: From (pairs, their transitions, which of those enter a dead state): the pairs that cannot miss.
MustReach = Callable[[slice, slice, Booleans], Booleans]


def forbids(losses: Floats) -> bool:
    return losses.size > 0 and losses.item(int(losses.argmax())) == np.inf


def finite_part(layout: Layout, losses: Floats) -> tuple[Floats, Booleans]:
    """The table with 0 for np.inf, and where that was."""
    table = layout.as_table(np.where(losses == np.inf, 0.0, losses))
    return table, (losses == np.inf).reshape(layout.shape)


def row_totals(net: Network, pairs: slice, values: Floats | Booleans) -> Floats:
    """The sum over each of these pairs' transitions."""
    starts = net.out_start[pairs].astype(np.int64)
    return np.add.reduceat(values.astype(np.float64), starts - starts[0])


def avoid(
    layout: Layout, net: Network, forbidden: Booleans, must_reach: MustReach
) -> tuple[Layout, Booleans]:
    """The layout without the forbidden actions, and the transitions that must get no mass.

    A state with no action left is dead, and an action that must lead to one is forbidden in turn.
    """
    banned = forbidden.take(net.pairs)
    dead = np.zeros(net.n_states, dtype=bool)
    while _ban(net, banned, dead, must_reach) and layout.has_cycles:
        pass
    for start in np.flatnonzero(dead[: len(net.initial)] & (net.initial > 0))[:1]:
        raise _unavoidable(layout, net, forbidden, dead, int(start))
    allowed = layout.available & ~forbidden
    allowed.put(net.pairs, ~banned)
    return with_actions(layout, allowed), dead[net.out_state] & ~banned[net.sources()]


def _ban(net: Network, banned: Booleans, dead: Booleans, must_reach: MustReach) -> bool:
    """Going backward, ban the pairs that must reach a dead state. Whether more states have died."""
    before = dead.sum()
    for first, last in reversed(list(pairwise(net.layers.tolist()))):
        pairs = slice(int(net.first_pair[first]), int(net.first_pair[last]))
        moves = slice(int(net.out_start[pairs.start]), int(net.out_start[pairs.stop]))
        if (deadly := dead[net.out_state[moves]]).any():
            banned[pairs] |= must_reach(pairs, moves, deadly)
        starts = net.first_pair[first:last].astype(np.int64) - pairs.start
        dead[first:last] = np.logical_and.reduceat(banned[pairs], starts)
    return bool(dead.sum() > before)


def with_actions(layout: Layout, allowed: Booleans) -> Layout:
    """The layout with only these actions, except at the states that would be left with none."""
    available = np.where(allowed.any(axis=1, keepdims=True), allowed, layout.available)
    return layout._with(available=frozen(available), stationary=False)


def _unavoidable(
    layout: Layout, net: Network, forbidden: Booleans, dead: Booleans, state: int
) -> InputError:
    if layout.has_cycles:
        start = layout.describe(int(net.pairs[net.first_pair[state]]) // layout.n_actions)
        return InputError(
            f"no policy avoids the actions of loss inf from {start}, where episodes can start"
        )
    while True:
        pairs = np.arange(net.first_pair[state], net.first_pair[state + 1])
        permitted = pairs[~forbidden.take(net.pairs[pairs])]
        if not len(permitted):
            return InputError(
                f"every action of {layout.describe(int(net.pairs[pairs[0]]) // layout.n_actions)} "
                "has the loss inf, and no policy avoids all such states; give one a finite loss"
            )
        onward = net.out_state[net.out_start[permitted[0]] : net.out_start[permitted[0] + 1]]
        state = int(onward[dead[onward]][0])
