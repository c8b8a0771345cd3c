"""Everything about a layered MDP except its transition kernel."""

import copy
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from occufrl import _inputs
from occufrl._inputs import ROW_SUM_TOLERANCE, Booleans, Floats, Integers, frozen
from occufrl.errors import InputError


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Layout:
    """Layer sizes, start distribution, available actions and labels.

    States are numbered layer by layer. `available` is one (n_states, n_actions) table or a list of
    one table a layer. `state_labels` has one label a state; different layers may share labels.
    `stationary` says that all layers are copies of the same states, with one kernel between them.
    """

    layer_sizes: tuple[int, ...]
    n_actions: int
    n_states: int
    horizon: int
    shape: tuple[int, int]  # of losses, policies and occupancies
    offsets: Integers
    initial: Floats
    available: Booleans
    state_labels: Sequence[Hashable]
    action_labels: Sequence[Hashable]
    stationary: bool = False

    # What ends an episode. On layers, the last layer does.
    has_cycles = False  # whether there is one layer, to which the transitions return
    discount = 1.0
    average = False  # whether the walk never ends, so that losses count per step
    factored = False  # whether its model stores features and factors in place of a kernel

    def __init__(
        self,
        layer_sizes: Iterable[int],
        n_actions: int,
        *,
        initial: ArrayLike | None = None,
        available: ArrayLike | None = None,
        state_labels: Iterable[Hashable] | None = None,
        action_labels: Iterable[Hashable] | None = None,
        stationary: bool = False,
    ) -> None:
        sizes = tuple(_inputs.count("the size of a layer", size) for size in layer_sizes)
        n_actions = _inputs.count("n_actions", n_actions)
        n_states = sum(sizes)
        _inputs.check_size(_inputs.count("the number of layers", len(sizes)), n_states * n_actions)
        vars(self).update(
            layer_sizes=sizes,
            n_actions=n_actions,
            n_states=n_states,
            horizon=len(sizes),
            shape=(n_states, n_actions),
            offsets=frozen(np.cumsum((0, *sizes))),
            state_labels=_labels("state_labels", state_labels, n_states),
            action_labels=_labels("action_labels", action_labels, n_actions),
        )
        if len(set(self.action_labels)) < n_actions:
            raise InputError("action_labels must all be different")
        vars(self).update(
            initial=frozen(self._read_initial(initial)),
            available=frozen(self._read_available(available)),
            stationary=bool(stationary),
        )
        if stationary and not self._layers_alike():
            raise InputError("a stationary layout needs the same states and actions in every layer")

    def __repr__(self) -> str:
        return (
            f"Layout(horizon={self.horizon}, n_states={self.n_states}, n_actions={self.n_actions})"
        )

    @cached_property
    def state_layers(self) -> Integers:
        """The layer of each state, counted from 0."""
        return frozen(np.repeat(np.arange(self.horizon), self.layer_sizes))

    @cached_property
    def at_goal(self) -> Booleans:
        """The states at which an episode ends. Layers have none."""
        return frozen(np.zeros(self.n_states, dtype=bool))

    @cached_property
    def uniform_policy(self) -> Floats:
        """The policy that picks uniformly among the available actions."""
        policy: Floats = self.available / self.available.sum(axis=1, keepdims=True)
        return frozen(policy)

    def _with(self, **changes: Any) -> Self:
        """A copy with another `available` or `stationary`, which the caller vouches for."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        vars(changed).pop("uniform_policy", None)
        return changed

    def layer(self, h: int) -> slice:
        """The rows of layer `h`."""
        h = range(self.horizon)[h]
        return slice(int(self.offsets[h]), int(self.offsets[h + 1]))

    def index(self, label: Hashable, *, layer: int | None = None) -> int:
        """The row of the state with this label. Give `layer` where layers share labels."""
        rows = range(self.n_states)[slice(None) if layer is None else self.layer(layer)]
        found = [row for row in rows if self.state_labels[row] == label]
        if not found:
            where = "" if layer is None else f" in layer {layer}"
            raise InputError(f"no state{where} has the label {label!r}")
        if len(found) > 1:
            raise InputError(f"{len(found)} states have the label {label!r}; give layer=")
        return found[0]

    def describe(self, state: int, action: int | None = None) -> str:
        """A state, or a pair, in the user's labels."""
        text = f"state {self.state_labels[state]!r} (layer {self.state_layers[state]})"
        return text if action is None else f"{text}, action {self.action_labels[action]!r}"

    def as_table(self, values: ArrayLike, name: str = "losses") -> Floats:
        """A checked float64 copy of a finite (n_states, n_actions) table."""
        table = _inputs.floats(name, values)
        if table.shape != self.shape:
            if self.n_states > 1 or table.shape != (self.n_actions,):
                raise InputError(
                    f"{name} must have shape (n_states, n_actions) = {self.shape}, "
                    f"not {table.shape}"
                )
            table = table.reshape(self.shape)
        self.refuse(~np.isfinite(table), table, name, "every entry must be finite")
        return table

    def as_policy(self, values: ArrayLike, name: str = "policy") -> Floats:
        """A checked copy of a policy, with each row scaled to sum to exactly 1."""
        policy = self.as_table(values, name)
        self.refuse(policy < 0, policy, name, "a probability cannot be negative")
        unavailable = (policy > 0) & ~self.available
        self.refuse(unavailable, policy, name, "that action is unavailable, so it must be 0")
        sums = policy.sum(axis=1)
        for state in np.flatnonzero(np.abs(sums - 1) > ROW_SUM_TOLERANCE)[:1]:
            raise InputError(
                f"{name} sums to {sums[state]:.9g} at {self.describe(int(state))}; "
                "each row must sum to 1"
            )
        policy /= sums[:, None]
        return policy

    def refuse(self, wrong: Booleans, table: Floats, name: str, rule: str) -> None:
        """Raise an `InputError` that names the first pair at which `wrong` holds, if any."""
        if wrong.any():
            state, action = (int(index) for index in np.argwhere(wrong)[0])
            value = table[state, action]
            raise InputError(f"{name} is {value:g} at {self.describe(state, action)}; {rule}")

    def _layers_alike(self) -> bool:
        first = self.available[self.layer(0)]
        return len(set(self.layer_sizes)) == 1 and bool(
            (self.available.reshape(self.horizon, *first.shape) == first).all()
        )

    def _read_initial(self, initial: ArrayLike | None) -> Floats:
        size = self.layer_sizes[0]
        if initial is None:
            if size > 1:
                raise InputError(
                    f"the first layer has {size} states; give initial=, a distribution over them"
                )
            return np.ones(1)
        start = _inputs.floats("initial", initial)
        if start.shape != (size,):
            raise InputError(
                f"initial must have shape ({size},), one probability for each state of the first "
                f"layer, not {start.shape}"
            )
        for state in np.flatnonzero(~(start >= 0))[:1]:
            raise InputError(
                f"initial is {start[state]:g} at {self.describe(int(state))}; "
                "it must be a probability"
            )
        if not abs(start.sum() - 1) <= ROW_SUM_TOLERANCE:
            raise InputError(f"initial sums to {start.sum():.9g}; it must sum to 1")
        return start / divisor(start.sum(), size)

    def _read_available(self, available: ArrayLike | None) -> Booleans:
        if available is None:
            return np.ones(self.shape, dtype=bool)
        table = self.as_table(stacked(available), "available")
        self.refuse((table != 0) & (table != 1), table, "available", "it must be True or False")
        for state in np.flatnonzero(~table.any(axis=1))[:1]:
            raise InputError(
                f"{self.describe(int(state))} has no available action; give it at least one"
            )
        return table.astype(bool)


def divisor(sums: ArrayLike, terms: ArrayLike) -> Floats:
    """The sums, or 1 where one is 1 to rounding, so that normalising twice changes nothing."""
    exact = np.abs(np.subtract(sums, 1)) <= np.multiply(terms, np.finfo(float).eps)
    return np.where(exact, 1.0, sums)


def stacked(table: ArrayLike) -> ArrayLike:
    """The rows of a table that may have been given as a list of one table a layer."""
    if isinstance(table, list | tuple | np.ndarray) and len(table) and np.ndim(table[0]) == 2:
        return list(chain.from_iterable(table))
    return table


def _labels(name: str, labels: Iterable[Hashable] | None, size: int) -> Sequence[Hashable]:
    if labels is None:
        return range(size)
    given = tuple(labels.tolist() if isinstance(labels, np.ndarray) else labels)
    if len(given) != size:
        raise InputError(f"{name} must have {size} entries, not {len(given)}")
    return given
