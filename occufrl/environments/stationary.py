"""From a list of rewarded transitions to an environment. Every stationary source comes this way."""

import copy
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from occufrl import _inputs
from occufrl._inputs import ROW_SUM_TOLERANCE, Booleans, Floats, Integers
from occufrl.environments import warnings as doubts
from occufrl.environments.endings import SINK, Ending, find_goal, losses_to_goal
from occufrl.environments.environment import Environment, Outcomes, RewardMap
from occufrl.errors import InputError
from occufrl.models.layered import MDP, LayeredMDP
from occufrl.models.layout import divisor
from occufrl.models.stationary import StationaryMDP

__all__ = [
    "SINK",
    "Transitions",
    "allowed",
    "build",
    "in_order",
    "unroll",
    "weights_by_layer",
    "with_goal",
]


class Transitions(NamedTuple):
    """One entry a transition. States and actions are positions in their lists of labels.

    `ends` marks the entries that end the episode, and `place` says where the source has an entry.
    """

    state: Integers
    action: Integers
    next_state: Integers
    probability: Floats
    reward: Floats
    state_labels: Sequence[Hashable]
    action_labels: Sequence[Hashable]
    ends: Booleans | None = None
    place: Callable[[int], str] | None = None


def unroll(transitions: Transitions, *, initial: Floats, horizon: int, name: str) -> Environment:
    """`build`, with only a horizon."""
    return build(transitions, initial, Ending(horizon), name)


def build(transitions: Transitions, initial: Floats, ending: Ending, name: str) -> Environment:
    """Repeated transitions add. A pair without any, or with a reward of −∞, is unavailable.

    A state without any is terminal: its one action stays there and earns a reward of 0. Entries
    that end the episode lead to one more such state, the sink. A goal is terminal too.
    """
    horizon = 1 if ending.horizon is None else _inputs.count("horizon", ending.horizon)
    given, (transitions, at_goal) = transitions, with_goal(transitions, initial, ending.goal, name)
    n_states, n_actions = len(transitions.state_labels), len(transitions.action_labels)
    n_pairs = n_states * n_actions
    _inputs.check_size(horizon, horizon * n_pairs)
    terminal = np.flatnonzero(np.bincount(transitions.state, minlength=n_states) == 0)
    pair = np.r_[
        transitions.state.astype(np.int64) * n_actions + transitions.action, terminal * n_actions
    ]
    next_state = np.r_[transitions.next_state, terminal]
    probability = np.r_[transitions.probability, np.ones(len(terminal))]
    reward = np.r_[transitions.reward, np.zeros(len(terminal))]

    def describe(pair: int) -> str:
        state, action = divmod(pair, n_actions)
        return (
            f"state {transitions.state_labels[state]!r}, "
            f"action {transitions.action_labels[action]!r}"
        )

    kept = np.flatnonzero(allowed(pair, probability, reward, n_actions, describe, name))
    order, probability = in_order(pair[kept], next_state[kept], probability[kept], describe, name)
    pair, next_state, reward = (column[kept[order]] for column in (pair, next_state, reward))
    kernel = sparse.csr_array((probability, (pair, next_state)), shape=(n_pairs, n_states))
    parts: dict[str, Any] = {
        "initial": initial if given.ends is None else np.append(initial, 0.0),
        "available": np.bincount(pair, minlength=n_pairs).reshape(n_states, n_actions) > 0,
        "state_labels": transitions.state_labels,
        "action_labels": transitions.action_labels,
    }
    mdp: MDP
    copies, reward_map = 1, RewardMap.covering(reward)
    loss = reward_map.loss(reward)
    if ending.horizon is None:
        mdp = StationaryMDP(kernel, discount=ending.discount, goal=at_goal, **parts)
        if at_goal.any():
            exits = np.where(at_goal[next_state], 1.0, 1 - mdp.discount)
            reward_map, loss = losses_to_goal(reward, exits * ~at_goal[pair // n_actions])
    else:
        mdp = LayeredMDP.from_stationary(kernel, horizon=horizon, **parts)
        if ending.discount not in (None, 1):
            _inputs.check_size(horizon, n_pairs, horizon * len(pair))  # each layer has its losses
            copies, discounted = horizon, np.outer(weights_by_layer(ending), reward).ravel()
            reward_map = RewardMap.covering(discounted)
            # The layers' losses differ, so learners must not pool them.
            mdp, loss = _unpooled(mdp), reward_map.loss(discounted)
    rows = np.add.outer(n_pairs * np.arange(copies), pair).ravel()
    starts = np.searchsorted(rows, np.arange(copies * n_pairs + 1))
    outcomes = Outcomes.of(starts, np.tile(next_state, copies), np.tile(probability, copies), loss)
    _check_states(given, initial, at_goal[: len(initial)], name)
    doubts.warn_of_penalties(name, reward, lambda entry: describe(int(pair[entry])))
    losses = np.tile(outcomes.mean_losses().reshape(-1, n_actions), (horizon // copies, 1))
    return Environment(mdp, losses, reward_map=reward_map, name=name, outcomes=outcomes)


def weights_by_layer(ending: Ending) -> Floats:
    """γ^h for each layer. A model without a horizon has one layer."""
    return np.power(ending.discount or 1.0, np.arange(ending.horizon or 1), dtype=np.float64)


def _unpooled(mdp: LayeredMDP) -> LayeredMDP:
    layout = copy.copy(mdp.layout)
    vars(layout)["stationary"] = False
    return LayeredMDP(layout, mdp._kernel)


def with_goal(
    transitions: Transitions, initial: Floats, goal: Any, name: str
) -> tuple[Transitions, Booleans]:
    """The transitions with the sink and without those that leave a goal, and the goal states."""
    ended = _with_sink(transitions)
    size = len(ended.state_labels)
    if goal is None:
        return ended, np.zeros(size, dtype=bool)
    idle = (ended.next_state == ended.state) & (ended.reward == 0)
    idle |= (ended.probability == 0) | (ended.reward == -np.inf)
    over = np.bincount(ended.state, ~idle, size) == 0
    at_goal = find_goal(goal, ended.state_labels, over, name)
    if transitions.ends is not None:
        # An entry that ends the episode in a goal arrives there, and not in the sink.
        arrives = at_goal[transitions.next_state] & ~at_goal[-1]
        next_state = np.where(arrives, transitions.next_state, ended.next_state)
        ended = ended._replace(next_state=next_state)
    kept = ~at_goal[ended.state]
    if not initial[~at_goal[: len(initial)]].any():
        raise InputError(f"{name}: every episode starts at a goal; give another start or goal")
    columns: dict[str, Any] = {name: getattr(ended, name)[kept] for name in ended._fields[:5]}
    return ended._replace(**columns), at_goal


def _with_sink(transitions: Transitions) -> Transitions:
    if transitions.ends is None:
        return transitions
    labels, sink = list(transitions.state_labels), SINK
    while sink in labels:
        sink += "*"
    next_state = np.where(transitions.ends, len(labels), transitions.next_state)
    return transitions._replace(next_state=next_state, state_labels=[*labels, sink], ends=None)


def _check_states(transitions: Transitions, initial: Floats, goal: Booleans, name: str) -> None:
    state, next_state, size = transitions.state, transitions.next_state, len(initial)
    moves = slice(None) if transitions.ends is None else ~transitions.ends

    def place(wanted: int) -> str | None:
        entry = int(np.argmax((state == wanted) | (next_state == wanted)))
        return transitions.place(entry) if transitions.place else None

    doubts.check_states(
        name,
        transitions.state_labels,
        left=(np.bincount(state, minlength=size) > 0) | goal,
        entered=np.bincount(next_state[moves], minlength=size) > 0,
        initial=initial,
        place=place,
    )


def allowed(
    pair: Integers,
    probability: Floats,
    reward: Floats,
    n_actions: int,
    describe: Callable[[int], str],
    name: str,
) -> Booleans:
    """Which entries remain once each pair that can earn −∞ is taken out."""
    barred = reward == -np.inf
    possible = np.bincount(pair, barred & (probability != 0)) > 0
    kept: Booleans = ~(barred | possible[pair])
    for entry in np.flatnonzero(kept & ~np.isfinite(reward))[:1]:
        raise InputError(
            f"{name}: a reward of {describe(int(pair[entry]))} is {reward[entry]:g}; "
            "it must be finite, or -inf for an unavailable action"
        )
    choices = np.bincount(pair[kept] // n_actions, minlength=len(possible))
    for stuck in pair[choices[pair // n_actions] == 0][:1]:
        state = describe(int(stuck)).rpartition(", action ")[0]
        raise InputError(f"{name}: {state} has no available action; give one a finite reward")
    return kept


def in_order(
    pair: Integers,
    next_state: Integers,
    probability: Floats,
    describe: Callable[[int], str],
    name: str,
) -> tuple[Integers, Floats]:
    """The possible entries by pair and next state, and their probabilities scaled to sum to 1.

    With one order, sums round the same way however the source lists its transitions.
    """
    for entry in np.flatnonzero(~(probability >= 0))[:1]:
        raise InputError(
            f"{name}: a probability of {describe(int(pair[entry]))} is {probability[entry]:g}; "
            "it must be a number from 0 to 1"
        )
    order = np.argsort(pair * (int(next_state.max()) + 1) + next_state, kind="stable")
    order = order[probability[order] > 0]
    listed = np.bincount(pair)
    sums = np.bincount(pair[order], probability[order], len(listed))
    wrong = (np.abs(sums - 1) > ROW_SUM_TOLERANCE * (1 + 1e-9)) & (listed > 0)
    for row in np.flatnonzero(wrong)[:1]:
        raise InputError(
            f"{name}: the probabilities of {describe(int(row))} sum to {sums[row]:.9g}; "
            f"they must sum to 1 within {ROW_SUM_TOLERANCE:g}"
        )
    terms = np.bincount(pair[order], minlength=len(listed))
    return order, probability[order] / divisor(sums, terms)[pair[order]]
