"""From a list of rewarded transitions to an environment. Every stationary source comes this way."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from occufrl import _inputs
from occufrl._inputs import ROW_SUM_TOLERANCE, Booleans, Floats, Integers
from occufrl.environments.endings import SINK, Ending, find_goal, losses_to_goal
from occufrl.environments.environment import Environment, Outcomes, RewardMap
from occufrl.environments.start import read_start
from occufrl.environments.warnings import listed, near_names, warn, warn_of_penalties
from occufrl.errors import InputError
from occufrl.models.layered import MDP, LayeredMDP
from occufrl.models.layout import divisor
from occufrl.models.stationary import StationaryMDP

_COLUMNS = ("state", "action", "next_state", "probability", "reward")


class Transitions(NamedTuple):
    """One entry a transition. States and actions are positions in their lists of labels.

    `ends` marks the entries that end the episode, and `place` says where the source has an entry.
    `layers` has the layer of each state, if the source is layered.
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
    layers: Integers | None = None

    @property
    def pair(self) -> Integers:
        """x·A + a for each entry."""
        return self.state.astype(np.int64) * len(self.action_labels) + self.action

    def take(self, entries: Integers | Booleans) -> Self:
        """These entries, without their places in the source."""
        columns = {name: getattr(self, name)[entries] for name in _COLUMNS}
        ends = None if self.ends is None else self.ends[entries]
        return self._replace(**columns, ends=ends, place=None)

    def in_order(self) -> Self:
        """By pair and next state. Sums then round the same way however the source lists them."""
        key = self.pair * len(self.state_labels) + self.next_state
        return self.take(np.argsort(key, kind="stable"))

    def describe_state(self, entry: int) -> str:
        layer = "" if self.layers is None else f" (layer {self.layers[self.state[entry]]})"
        return f"state {self.state_labels[self.state[entry]]!r}{layer}"

    def describe(self, entry: int) -> str:
        return f"{self.describe_state(entry)}, action {self.action_labels[self.action[entry]]!r}"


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
    transitions = possible(_with_idle_moves(transitions), name)
    pair, next_state = transitions.pair, transitions.next_state
    probability, reward = transitions.probability, transitions.reward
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
            reward_map, loss = losses_to_goal(reward, exits * ~at_goal[transitions.state])
    else:
        mdp = LayeredMDP.from_stationary(kernel, horizon=horizon, **parts)
        if ending.discount not in (None, 1):
            _inputs.check_size(horizon, n_pairs, horizon * len(pair))  # each layer has its losses
            copies, discounted = horizon, np.outer(weights_by_layer(ending), reward).ravel()
            reward_map = RewardMap.covering(discounted)
            # The layers' losses differ, so learners must not pool them.
            mdp = LayeredMDP(mdp.layout._with(stationary=False), mdp._kernel)
            loss = reward_map.loss(discounted)
    rows = np.add.outer(n_pairs * np.arange(copies), pair).ravel()
    starts = np.searchsorted(rows, np.arange(copies * n_pairs + 1))
    outcomes = Outcomes.of(starts, np.tile(next_state, copies), np.tile(probability, copies), loss)
    warn_of_penalties(name, reward, transitions.describe)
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
    pair = transitions.pair
    mass = np.bincount(pair, transitions.probability, played.size).reshape(played.shape)
    total = np.bincount(pair, transitions.probability * amounts, played.size).reshape(played.shape)
    means: Floats = np.divide(total, mass, out=np.zeros(played.shape), where=played & (mass > 0))
    return means


def weights_by_layer(ending: Ending) -> Floats:
    """γ^h for each layer. A model without a horizon has one layer."""
    return np.power(ending.discount or 1.0, np.arange(ending.horizon or 1), dtype=np.float64)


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
    if not initial[~at_goal[: len(initial)]].any():
        raise InputError(f"{name}: every episode starts at a goal; give another start or goal")
    return ended.take(~at_goal[ended.state]), at_goal


def _with_sink(transitions: Transitions) -> Transitions:
    if transitions.ends is None:
        return transitions
    labels, sink = list(transitions.state_labels), SINK
    while sink in labels:
        sink += "*"
    next_state = np.where(transitions.ends, len(labels), transitions.next_state)
    return transitions._replace(next_state=next_state, state_labels=[*labels, sink], ends=None)


def _with_idle_moves(transitions: Transitions, target: int | None = None) -> Transitions:
    """Each state without transitions gets one, which earns 0 and stays, or leads to `target`."""
    size = len(transitions.state_labels)
    idle = np.flatnonzero(np.bincount(transitions.state, minlength=size) == 0)
    targets = idle if target is None else np.full_like(idle, target)
    return transitions._replace(
        state=np.r_[transitions.state, idle],
        action=np.r_[transitions.action, np.zeros_like(idle)],
        next_state=np.r_[transitions.next_state, targets],
        probability=np.r_[transitions.probability, np.ones(len(idle))],
        reward=np.r_[transitions.reward, np.zeros(len(idle))],
    )


def _restarting(transitions: Transitions, initial: Floats) -> tuple[Transitions, Floats]:
    """The walk that goes on from the start whenever it would enter a state without transitions.

    Those states are never visited, and lead to the start too. The sink is left out.
    """
    size = len(initial)
    over = np.bincount(transitions.state, minlength=size + 1) == 0
    if initial[over[:size]].any() and initial[~over[:size]].any():
        initial = initial * ~over[:size] / (initial @ ~over[:size])
    starts = np.flatnonzero(initial)
    ends = over[transitions.next_state]
    _inputs.check_size(1, size, int(ends.sum()) * len(starts))
    entry = np.r_[np.flatnonzero(~ends), np.flatnonzero(ends).repeat(len(starts))]
    anew = np.tile(starts, ends.sum())
    shares = np.r_[np.ones(len(entry) - len(anew)), initial[anew]]
    walk = transitions.take(entry)._replace(
        next_state=np.r_[transitions.next_state[~ends], anew],
        probability=transitions.probability[entry] * shares,
        state_labels=transitions.state_labels[:size],
    )
    return _with_idle_moves(walk, starts[0]), initial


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
    """Name the states that have no rows, with their `fate` if any, and those that look misspelt."""
    labels, place = transitions.state_labels, transitions.place
    moves = slice(None) if transitions.ends is None else ~transitions.ends
    left = (np.bincount(transitions.state, minlength=len(labels)) > 0) | goal
    entered = np.bincount(transitions.next_state[moves], minlength=len(labels)) > 0
    started = initial > 0
    terminal = np.flatnonzero(~left & (entered | started)).tolist()
    strays = np.flatnonzero(left & ~entered & ~started)[:20].tolist()
    if not terminal and not strays:
        return
    near = near_names(labels[k] for k in np.flatnonzero(left & (entered | started)).tolist())

    def shown(state: int) -> str:
        entry = int(np.argmax((transitions.state == state) | (transitions.next_state == state)))
        other = near(labels[state])
        hints = [place(entry) if place else None, other and f"did you mean {other!r}?"]
        return repr(labels[state]) + (f" ({'; '.join(filter(None, hints))})" if any(hints) else "")

    if not (started & left).any():
        raise InputError(
            f"{name}: the start {shown(int(started.argmax()))} has no transitions, so every "
            "episode would be over at once; start in a state that has some"
        )
    if terminal and fate:
        lost = f" {initial[~left].sum():.3g} of the episodes start in one." * any(started[~left])
        terminal[:200] = sorted(terminal[:200], key=lambda state: not near(labels[state]))
        warn(
            f"{name}: a state without transitions is taken as {fate}: "
            f"{listed(map(shown, terminal), len(terminal))}.{lost} If that is meant, "
            "give it a transition to itself"
        )
    if strays := [state for state in strays if near(labels[state])]:
        warn(
            f"{name}: nothing leads to {listed(map(shown, strays), len(strays))}, "
            "so its transitions are never used"
        )


def possible(transitions: Transitions, name: str) -> Transitions:
    """The entries that can happen, in order, with each pair's probabilities scaled to sum to 1."""
    kept = _available(transitions, name)
    for entry in np.flatnonzero(~(kept.probability >= 0))[:1].tolist():
        raise InputError(
            f"{name}: a probability of {kept.describe(entry)} is {kept.probability[entry]:g}; "
            "it must be a number from 0 to 1"
        )
    kept = kept.in_order()
    pair, positive = kept.pair, kept.probability > 0
    sums = np.bincount(pair, kept.probability)[pair]
    for entry in np.flatnonzero(np.abs(sums - 1) > ROW_SUM_TOLERANCE * (1 + 1e-9))[:1].tolist():
        raise InputError(
            f"{name}: the probabilities of {kept.describe(entry)} sum to {sums[entry]:.9g}; "
            f"they must sum to 1 within {ROW_SUM_TOLERANCE:g}"
        )
    terms = np.bincount(pair, positive)[pair]
    return kept._replace(probability=kept.probability / divisor(sums, terms)).take(positive)


def _available(transitions: Transitions, name: str) -> Transitions:
    """What remains once each pair that can earn −∞ is taken out."""
    state, pair, reward = transitions.state, transitions.pair, transitions.reward
    barred = reward == -np.inf
    forbidden = np.bincount(pair, barred & (transitions.probability != 0)) > 0
    kept = ~(barred | forbidden[pair])
    for entry in np.flatnonzero(kept & ~np.isfinite(reward))[:1].tolist():
        raise InputError(
            f"{name}: a reward of {transitions.describe(entry)} is {reward[entry]:g}; "
            "it must be finite, or -inf for an unavailable action"
        )
    for entry in np.flatnonzero(np.bincount(state, kept)[state] == 0)[:1].tolist():
        stuck = transitions.describe_state(entry)
        raise InputError(f"{name}: {stuck} has no available action; give one a finite reward")
    return transitions.take(kept)
