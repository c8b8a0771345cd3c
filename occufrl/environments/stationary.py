"""From a list of rewarded transitions to an environment. Every stationary source comes this way."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from occufrl import _inputs
from occufrl._inputs import ROW_SUM_TOLERANCE, Booleans, Floats, Integers
from occufrl.environments.endings import SINK, Ending, find_goal, losses_to_goal
from occufrl.environments.environment import Environment, Outcomes, RewardMap
from occufrl.environments.start import read_start
from occufrl.environments.warnings import check_states, warn_of_penalties
from occufrl.errors import InputError
from occufrl.models.layered import MDP, LayeredMDP
from occufrl.models.layout import divisor
from occufrl.models.stationary import StationaryMDP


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


def checked_start(transitions: Transitions, start: Any, ending: Ending, name: str) -> Floats:
    """The start distribution, provided that the ending is known too.

    A walk that never restarts forgets where it began, so it may start anywhere.
    """
    ending.require(name, has_start=start is not None)
    size, ends = len(transitions.state_labels), transitions.ends
    if start is None and ending.average and ending.goal is None:
        restarts = len(np.unique(transitions.state)) < size or (ends is not None and ends.any())
        start = None if restarts else dict.fromkeys(transitions.state_labels, 1 / size)
    return read_start(start, transitions.state_labels, name)


def build(
    transitions: Transitions,
    initial: Floats,
    ending: Ending,
    name: str,
    *,
    costs: Mapping[str, Floats] | None = None,
    has_dead_ends: bool = False,
) -> Environment:
    """Repeated transitions add. A pair without any, or with a reward of −∞, is unavailable.

    A state without any is terminal: its one action stays there and earns a reward of 0. Entries
    that end the episode lead to one more such state, the sink. A goal is terminal too. With the
    average reward, whatever would lead to a terminal state leads to the start.

    `costs` has an amount for each entry. In a source that `has_dead_ends`, these are no slip.
    """
    ending = ending.checked()
    horizon = ending.horizon or 1
    given, (transitions, at_goal) = transitions, _with_goal(transitions, initial, ending.goal, name)
    transitions, start = (
        _restarting(transitions, initial) if ending.average else (transitions, initial)
    )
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
    _check_states(given, initial, at_goal[: len(initial)], name, _fate(ending, has_dead_ends))
    kernel = sparse.csr_array((probability, (pair, next_state)), shape=(n_pairs, n_states))
    parts: dict[str, Any] = {
        "initial": np.pad(start, (0, n_states - len(start))),
        "available": np.bincount(pair, minlength=n_pairs).reshape(n_states, n_actions) > 0,
        "state_labels": transitions.state_labels,
        "action_labels": transitions.action_labels,
    }
    mdp: MDP
    copies, reward_map = 1, RewardMap.covering(reward)
    loss = reward_map.loss(reward)
    if ending.average:
        mdp = StationaryMDP(kernel, average=True, **parts)
    elif ending.horizon is None:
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
    warn_of_penalties(name, reward, lambda entry: describe(int(pair[entry])))
    losses = np.tile(outcomes.mean_losses().reshape(-1, n_actions), (horizon // copies, 1))
    # Costs are discounted as rewards are, and stop at a goal.
    played = parts["available"] & ~at_goal[:n_states, None]
    spent: dict[str, Any] = {
        column: np.kron(weights_by_layer(ending)[:, None], _pair_means(given, amounts, played))
        for column, amounts in (costs or {}).items()
    }
    return Environment(
        mdp, losses, reward_map=reward_map, name=name, outcomes=outcomes, costs=spent
    )


def _pair_means(transitions: Transitions, amounts: Floats, played: Booleans) -> Floats:
    """Σ p·amount for each pair that is played, and 0 for the others."""
    pair = transitions.state.astype(np.int64) * played.shape[1] + transitions.action
    mass = np.bincount(pair, transitions.probability, played.size).reshape(played.shape)
    total = np.bincount(pair, transitions.probability * amounts, played.size).reshape(played.shape)
    means: Floats = np.divide(total, mass, out=np.zeros(played.shape), where=played & (mass > 0))
    return means


def weights_by_layer(ending: Ending) -> Floats:
    """γ^h for each layer. A model without a horizon has one layer."""
    return np.power(ending.discount or 1.0, np.arange(ending.horizon or 1), dtype=np.float64)


def _unpooled(mdp: LayeredMDP) -> LayeredMDP:
    layout = copy.copy(mdp.layout)
    vars(layout)["stationary"] = False
    return LayeredMDP(layout, mdp._kernel)


def _with_goal(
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


def _restarting(transitions: Transitions, initial: Floats) -> tuple[Transitions, Floats]:
    """The walk that goes on from the start whenever it would enter a state without transitions.

    Those states are never visited, and lead to the start too. The sink is left out.
    """
    size = len(initial)
    over = np.bincount(transitions.state, minlength=size + 1) == 0
    if initial[over[:size]].any() and initial[~over[:size]].any():
        initial = initial * ~over[:size] / (initial @ ~over[:size])
    starts, idle = np.flatnonzero(initial), np.flatnonzero(over[:size])
    ends = over[transitions.next_state]
    _inputs.check_size(1, size, int(ends.sum()) * len(starts))
    entry = np.r_[np.flatnonzero(~ends), np.flatnonzero(ends).repeat(len(starts))]
    anew = np.tile(starts, ends.sum())
    shares = np.r_[np.ones(len(entry) - len(anew)), initial[anew]]
    walk = Transitions(
        np.r_[transitions.state[entry], idle],
        np.r_[transitions.action[entry], 0 * idle],
        np.r_[transitions.next_state[~ends], anew, np.full(len(idle), starts[0])],
        np.r_[transitions.probability[entry] * shares, np.ones(len(idle))],
        np.r_[transitions.reward[entry], np.zeros(len(idle))],
        transitions.state_labels[:size],
        transitions.action_labels,
    )
    return walk, initial


def _fate(ending: Ending, has_dead_ends: bool) -> str | None:
    """What a state without transitions is taken as, if that needs saying."""
    if ending.average:
        return "terminal, so the walk restarts instead of entering it"
    if ending.horizon is None and ending.discount in (None, 1):
        return None if has_dead_ends else "a dead end, which a way to the goal must never risk"
    return "terminal, and earns 0 from then on"


def _check_states(
    transitions: Transitions, initial: Floats, goal: Booleans, name: str, fate: str | None
) -> None:
    state, next_state, size = transitions.state, transitions.next_state, len(initial)
    moves = slice(None) if transitions.ends is None else ~transitions.ends

    def place(wanted: int) -> str | None:
        entry = int(np.argmax((state == wanted) | (next_state == wanted)))
        return transitions.place(entry) if transitions.place else None

    check_states(
        name,
        transitions.state_labels,
        left=(np.bincount(state, minlength=size) > 0) | goal,
        entered=np.bincount(next_state[moves], minlength=size) > 0,
        initial=initial,
        place=place,
        fate=fate,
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
