"""From logged trajectories to counts of a layout's transitions."""

import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from occufrl._inputs import Integers
from occufrl.environments.endings import SINK, is_sink
from occufrl.environments.labels import Finder
from occufrl.environments.tables.cells import is_records
from occufrl.environments.tables.logs import UNKNOWN, Log, read_log
from occufrl.errors import InputError
from occufrl.models.episode import Episode
from occufrl.models.layout import Layout


def count_transitions(
    layout: Layout, trajectories: Any, columns: Any, *, pooled: bool
) -> tuple[sparse.csr_array, Integers]:
    """N(x,a,x′) as a joined matrix, and the states to which the log says that terminations lead."""
    sinks: Integers = np.empty(0, np.int64)
    is_table = hasattr(trajectories, "columns") or isinstance(trajectories, str | os.PathLike)
    if hasattr(trajectories, "columns") and not len(trajectories):
        moves = _from_episodes(layout, [])
    elif is_table or is_records(trajectories):
        horizon = None if layout.has_cycles else layout.horizon
        log = read_log(trajectories, columns, horizon=horizon, with_rewards=False)
        found = np.flatnonzero([is_sink(label) for label in layout.state_labels])
        found = found[layout.available[found].sum(axis=1) == 1]
        _warn_of_unmarked_ends(log, horizon, has_sink=bool(len(found)))
        moves, sinks = _from_log(layout, log, found, pooled), found if log.marks_ends else sinks
    else:
        moves = _from_episodes(layout, trajectories)
    states, actions, following = moves
    places = (states * layout.n_actions + actions, following)
    shape = (layout.available.size, layout.n_states)
    return sparse.csr_array((np.ones(len(states)), places), shape=shape), sinks


def _from_episodes(layout: Layout, episodes: Any) -> tuple[Integers, Integers, Integers]:
    rule = "trajectories must be a list of Episode objects, a DataFrame or a table file"
    if not isinstance(episodes, Iterable):
        raise InputError(f"{rule}, not {type(episodes).__name__}")
    moves = [np.empty((3, 0), np.int64)]
    for number, episode in enumerate(episodes):
        if not isinstance(episode, Episode):
            raise InputError(f"{rule}, but trajectories[{number}] is a {type(episode).__name__}")
        try:
            checked = episode.checked(layout)
        except InputError as error:
            raise InputError(f"trajectories[{number}]: {error}") from None
        moves.append(np.array([checked.states[:-1], checked.actions[:-1], checked.states[1:]]))
    states, actions, following = np.concatenate(moves, axis=1)
    return states, actions, following


def _warn_of_unmarked_ends(log: Log, horizon: int | None, *, has_sink: bool) -> None:
    if log.marks_ends or any(map(is_sink, log.state_labels)):
        return
    if has_sink or (horizon and "next_state" not in log.sheet.cells and log.stops_early(horizon)):
        log.warn_of_unmarked_ends()


def _from_log(
    layout: Layout, log: Log, sinks: Integers, pooled: bool
) -> tuple[Integers, Integers, Integers]:
    """A terminated step leads to the next layer's sink or, if it has none, to its next state."""
    layers = _layers(layout, log, pooled)
    # The last layer leads nowhere, but a pooled kernel learns from its transitions too.
    if pooled:
        layers = layers.clip(max=layout.horizon - 2)
    onward = layers if layout.has_cycles else layers + 1
    sink_of = np.full(layout.horizon + 1, UNKNOWN)
    sink_of[layout.state_layers[sinks]] = sinks
    ends = log.terminated & (sink_of[onward] != UNKNOWN)
    moves = (log.next_state != UNKNOWN) & ~ends & (onward < layout.horizon)
    at_limit = (layers if log.step is None else log.step) >= layout.horizon - 1
    log.refuse(
        log.terminated & ~ends & ~moves & (layout.has_cycles | ~at_limit),
        "state",
        f"the episode terminates after it, but the model has no state {SINK!r} to lead to. Give "
        "the column next_state, or load the model with its terminated transitions",
    )
    counted = moves | ends
    states = _states(layout, log, "state", layers, counted)
    following = np.where(ends, sink_of[onward], _states(layout, log, "next_state", onward, moves))
    find = Finder(layout.action_labels).find
    named = np.array([_or_unknown(find(label)) for label in log.action_labels])
    numbered = _numbers(log.action_labels, layout.n_actions)
    readings = [reading[log.action] for reading in (named, numbered)]
    actions = _best_reading(log, "action", readings, counted, "no action has it")
    unavailable = counted & ~layout.available[states, actions]
    log.refuse(unavailable, "action", "it is unavailable in that state")
    return states[counted], actions[counted], following[counted]


def _layers(layout: Layout, log: Log, pooled: bool) -> Integers:
    """Each step's layer, from its place in its episode or else from its state."""
    numbered = log.sheet.cells.keys() & {"episode", "step"} or "next_state" not in log.sheet.cells
    if layout.has_cycles or (pooled and not numbered):
        return np.zeros(len(log.rows), np.int64)
    if numbered and log.step is not None:
        role = "step" if "step" in log.sheet.cells else "state"
        wrong = (log.step < 0) | ((log.step >= layout.horizon) & (not pooled))
        log.refuse(wrong, role, f"steps are numbered from 0 to {layout.horizon - 1}")
        return log.step
    if len(set(layout.state_labels)) < layout.n_states:
        raise InputError("the layers share labels, so the log needs a column step or episode")
    find = Finder(layout.state_labels).find
    rows = np.array([_or_unknown(find(label)) for label in log.state_labels])[log.state]
    log.refuse(rows == UNKNOWN, "state", "no state has that label")
    return layout.state_layers.take(rows)


def _states(layout: Layout, log: Log, role: str, layers: Integers, needed: Any) -> Integers:
    """The row of each step's state, or of its next state, in these layers."""

    @cache
    def finder(layer: int) -> Callable[[Hashable], int | None]:
        return Finder(layout.state_labels[layout.layer(layer)]).find

    codes, size = getattr(log, role).clip(0), len(log.state_labels)
    layers = layers.clip(max=layout.horizon - 1)
    keys, inverse = np.unique(layers * size + codes, return_inverse=True)
    places = [finder(key // size)(log.state_labels[key % size]) for key in keys.tolist()]
    within = np.array(list(map(_or_unknown, places)))[inverse]
    named = np.where(within == UNKNOWN, UNKNOWN, layout.offsets[layers] + within)
    numbered = _numbers(log.state_labels, layout.n_states)[codes]
    if layout.stationary:  # a pooled set counts a step of the last layer in the one before
        moved = layout.offsets[layers] + numbered % layout.layer_sizes[0]
        own = layout.state_layers[numbered]
        fits = (own == layers) | ((own > layers) & (layers >= layout.horizon - 2))
        numbered = np.where(fits & (numbered != UNKNOWN), moved, UNKNOWN)
    else:
        numbered = np.where(layout.state_layers[numbered] == layers, numbered, UNKNOWN)
    rule = "no state of its layer has that label (steps count from 0)"
    return _best_reading(log, role, [named, numbered], needed, rule)


def _numbers(labels: Sequence[Hashable], size: int) -> Integers:
    """The labels read as indices."""
    return np.array([k if isinstance(k, int) and 0 <= k < size else UNKNOWN for k in labels])


def _or_unknown(position: int | None) -> int:
    return UNKNOWN if position is None else position


def _best_reading(
    log: Log, role: str, readings: list[Integers], needed: Any, rule: str
) -> Integers:
    """A column holds labels throughout, or else indices throughout."""
    found = min(readings, key=lambda reading: int((needed & (reading == UNKNOWN)).sum()))
    wrong = needed & (found == UNKNOWN)
    if role not in log.sheet.cells:  # a next state is the state of the following row
        role, wrong = "state", np.roll(wrong, 1)
    log.refuse(wrong, role, rule)
    return found
