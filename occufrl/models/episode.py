"""What a learner sees of one episode."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from occufrl import _inputs, passes
from occufrl._inputs import Floats, Integers, frozen
from occufrl.errors import InputError
from occufrl.models.layout import Layout
from occufrl.models.repetition import RepeatedKernel

_LOSS_RULE = "a learner observes losses in [0, 1]"


@dataclass(frozen=True, eq=False, init=False)
class Episode:
    """The states (as row indices), actions and losses of one episode: H, or all before its end.

    - With full information, `all_losses` is the whole (n_states, n_actions) table.
    - `policy` is the policy that was played, if the learner may have moved on since.
    - `costs` has a row for each budget, with the H costs met along the path.
    - With aggregate feedback, give `total` instead of `losses`, which then spreads it evenly.
    - With `Features`, the states are whatever its function takes. An episode may then terminate
      early, and `after_end` is the loss of each step that remains.
    """

    states: Integers
    actions: Integers
    losses: Floats
    all_losses: Floats | None
    policy: Floats | None = None
    costs: Floats | None = None
    total: float | None = None
    after_end: float | None = None
    #: Whether the episode loop made it, so that it surely came from the learner's policy.
    _from_loop: ClassVar[bool] = True

    def __init__(
        self,
        states: ArrayLike | Sequence[Any],
        actions: ArrayLike,
        losses: ArrayLike | None = None,
        all_losses: ArrayLike | None = None,
        *,
        policy: ArrayLike | None = None,
        costs: ArrayLike | None = None,
        total: float | None = None,
        after_end: float | None = None,
    ) -> None:
        _inputs.refuse_mask("the episode", [states, actions])
        if (losses is None) == (total is None):
            raise InputError("give an episode either its losses, or only their total=")
        if total is not None:
            total = _inputs.number("total", total)
            losses = np.full(np.shape(actions), total / max(1, np.size(actions)))
        arrays = {"losses": losses, "all_losses": all_losses, "policy": policy, "costs": costs}
        vars(self).update(
            {k: None if v is None else frozen(_inputs.floats(k, v)) for k, v in arrays.items()},
            states=frozen(_as_array(states)),
            actions=frozen(np.array(actions)),
            total=total,
            after_end=None if after_end is None else _inputs.number("after_end", after_end),
            _given_states=list(states) if isinstance(states, list | tuple) else None,
            _valid_for=None,
            _from_loop=False,
        )

    @classmethod
    def _valid(cls, layout: Layout, states: Any, actions: Any, losses: Any, table: Any) -> Self:
        """An episode that is known to fit the layout, so that it is neither copied nor checked."""
        episode = object.__new__(cls)
        fields = episode.__dict__  # one by one, in half the time of `update`
        fields["states"], fields["actions"], fields["losses"] = states, actions, losses
        fields["all_losses"], fields["_valid_for"] = table, layout
        return episode

    def _with(self, **fields: Any) -> Self:
        """Add to an episode that `_valid` has just made."""
        vars(self).update(fields)
        return self

    def checked(
        self, layout: Layout, kernel: sparse.csr_array | RepeatedKernel | None = None
    ) -> "Episode":
        """This episode, provided that a model with this layout and kernel can produce it."""
        if self.__dict__["_valid_for"] is layout:
            return self
        steps, unit = (
            (self.states.size, "steps") if layout.has_cycles else (layout.horizon, "layers")
        )
        self._check_lengths(self.states.shape, steps, unit)
        states = _indices("states", self.states)
        _check_states(layout, states)
        actions = _checked_actions(self.actions, layout.n_actions)
        if steps and not layout.average and not layout.initial[states[0]]:
            raise InputError(f"no episode can start in {layout.describe(states[0])}")
        for h in np.flatnonzero(~layout.available[states, actions])[:1]:
            raise InputError(
                f"the episode takes the unavailable {layout.describe(states[h], actions[h])}"
            )
        if self.total is not None and not 0 <= self.total <= layout.horizon:
            raise InputError(
                f"the total loss is {self.total:g}; it must be in [0, {layout.horizon}]"
            )
        for h in np.flatnonzero(~((self.losses >= 0) & (self.losses <= 1)))[:1]:
            raise InputError(
                f"the loss is {self.losses[h]:g} at {layout.describe(states[h], actions[h])}; "
                f"{_LOSS_RULE}"
            )
        table = (
            None if self.all_losses is None else loss_table(layout, self.all_losses, "all_losses")
        )
        episode = Episode._valid(layout, states, actions, self.losses, table)._with(
            costs=self._checked_costs(steps), total=self.total, _from_loop=False
        )
        if self.policy is not None:
            policy = frozen(layout.as_policy(self.policy, "the episode's policy"))
            episode._with(policy=policy)._require_from(layout, policy, "the policy that it carries")
        if kernel is not None:
            episode._check_transitions(layout, kernel)
            if layout.has_cycles and not layout.average:
                episode._check_end(layout, kernel)
        return episode

    def _visited(self) -> list[Any]:
        """The states as they were given, which an array may have converted."""
        given = vars(self).get("_given_states")
        return given or list(self.states if self.states.ndim > 1 else self.states.tolist())

    def _check_steps(self, horizon: int, n_actions: int) -> None:
        """`checked`, for states that no model lists."""
        visited = len(self.states) if self.states.ndim else 0
        if not (visited == horizon or (0 < visited < horizon and self.after_end is not None)):
            raise InputError(
                f"the episode has {visited} states, not one for each of the {horizon} layers; if "
                "it terminated early, give after_end=, the loss of each step that remains"
            )
        self._check_lengths((visited,), visited, "states")
        _checked_actions(self.actions, n_actions)
        losses = np.r_[self.losses, self.after_end or 0]
        for h in np.flatnonzero(~((losses >= 0) & (losses <= 1)))[:1]:
            raise InputError(f"the loss is {losses[h]:g} at step {h}; {_LOSS_RULE}")

    def _check_lengths(self, of_states: tuple[int, ...], steps: int, unit: str) -> None:
        shapes = {"states": of_states, "actions": self.actions.shape, "losses": self.losses.shape}
        for name in (name for name in shapes if shapes[name] != (steps,)):
            raise InputError(
                f"the episode's {name} must have one entry for each of the {steps} {unit}, not "
                f"shape {shapes[name]}"
            )

    def _check_end(self, layout: Layout, kernel: Any) -> None:
        """An episode that was cut short would bias every estimate."""
        last = layout.initial
        if len(self.states):
            last = kernel[[self.states[-1] * layout.n_actions + self.actions[-1]]].toarray()[0]
        if not last[layout.at_goal].any() and (layout.discount == 1 or not len(self.states)):
            raise InputError("the episode stops before the goal; give all of its steps")

    def _require_from(self, layout: Layout, policy: Floats, whose: str, advice: str = "") -> None:
        """Refuse a checked episode that takes an action which the policy never does."""
        for h in np.flatnonzero(policy[self.states, self.actions] == 0)[:1]:
            raise InputError(
                f"the episode visits {layout.describe(self.states[h], self.actions[h])}, which "
                f"{whose} reaches with probability 0{advice}"
            )

    def _checked_costs(self, horizon: int) -> Floats | None:
        if self.costs is None:
            return None
        costs = np.atleast_2d(self.costs)
        if costs.ndim > 2 or costs.shape[1] != horizon:
            raise InputError(
                f"the episode's costs must have a row of {horizon} entries for each budget, not "
                f"shape {self.costs.shape}"
            )
        if not np.isfinite(costs).all():
            raise InputError("the episode's costs must be finite")
        return costs

    def _check_transitions(self, layout: Layout, kernel: sparse.csr_array | RepeatedKernel) -> None:
        """Refuse a checked episode that makes a move which the kernel does not store."""
        states = self.states
        if len(states) < 2:
            return
        if isinstance(kernel, RepeatedKernel):
            kernel, states = kernel.block, states % layout.layer_sizes[0]
        entries = passes.find_transitions(
            kernel.indptr, kernel.indices, layout.n_actions, states, self.actions
        )
        if entries.min() < 0:
            h = int(entries.argmin())
            raise InputError(
                f"the model cannot produce this episode: "
                f"{layout.describe(self.states[h], self.actions[h])} never leads to "
                f"{layout.describe(self.states[h + 1])}"
            )


def loss_table(layout: Layout, values: ArrayLike, name: str) -> Floats:
    """A checked, read-only table of losses in [0, 1]."""
    table = layout.as_table(values, name)
    layout.refuse((table < 0) | (table > 1), table, name, _LOSS_RULE)
    return frozen(table)


def _as_array(states: Any) -> Any:
    try:
        return np.array(states)
    except Exception:  # with features, a state is any object
        return np.fromiter(states, object)


def _checked_actions(given: Any, n_actions: int) -> Integers:
    actions = _indices("actions", given)
    for h in np.flatnonzero((actions < 0) | (actions >= n_actions))[:1]:
        raise InputError(
            f"the episode's action {actions[h]} at step {h} is not one of 0 to {n_actions - 1}"
        )
    return actions


def _check_states(layout: Layout, states: Integers) -> None:
    if layout.has_cycles:
        for h in np.flatnonzero(~np.isin(states, np.flatnonzero(~layout.at_goal)))[:1]:
            raise InputError(
                f"the episode's state {states[h]} at step {h} must be a row index below "
                f"{layout.n_states}, and no goal: nothing is played there"
            )
        return
    for h in np.flatnonzero((states < layout.offsets[:-1]) | (states >= layout.offsets[1:]))[:1]:
        raise InputError(
            f"the episode's state {states[h]} at step {h} is not in layer {h}, whose row "
            f"indices run from {layout.offsets[h]} to {layout.offsets[h + 1] - 1}"
        )


def _indices(name: str, values: Any) -> Integers:
    whole = values.dtype.kind in "iu" or (
        values.dtype.kind == "f" and np.all(values == values.round())
    )
    if not whole or np.abs(values).max(initial=0) > 2**62:
        raise InputError(f"the episode's {name} must be integer indices, not {values.tolist()}")
    indices: Integers = values.astype(np.int64)
    return indices
