"""The MDP without a horizon: discounted, played until a goal, or judged per step."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from occufrl import _html, _inputs
from occufrl._inputs import Booleans, Floats, frozen
from occufrl.errors import InputError
from occufrl.models import average as endless
from occufrl.models import ending
from occufrl.models import layers as _layers
from occufrl.models import stationary_inputs as reading
from occufrl.models.base import TabularModel
from occufrl.models.chains import Chains, plan_everywhere
from occufrl.models.layout import Layout
from occufrl.models.recurrence import EndlessChains
from occufrl.passes.forms import Network

NEGATIVE_CYCLE = (
    "a policy can circle for ever at a negative total loss, so no path to the goal is the "
    "shortest; give a discount, or make the losses along that cycle positive"
)
NEEDS_HORIZON = (
    "this needs a model with a horizon, not a StationaryMDP; load the source with --horizon "
    "(horizon= in Python)"
)
_NEVER_ENDS = "the policy does not reach the goal with probability 1, or takes too long to tell"


class _NoHorizon(InputError, AttributeError):
    """Refuses whatever counts on a horizon, and lets `hasattr` say that there is none."""


class StationaryLayout(Layout):
    """One layer, to which the transitions return, and what ends an episode."""

    has_cycles = True

    def describe(self, state: int, action: int | None = None) -> str:
        """A state, or a pair, in the user's labels."""
        return super().describe(state, action).replace(" (layer 0)", "", 1)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class StationaryMDP(TabularModel):
    """An MDP whose episodes end at a goal, or with probability 1 − `discount` after each step.

    With `average=True` the walk never ends: q is its stationary distribution, and losses count
    per step.

    `transitions` is dense (S, A, S), or sparse (S · A, S) by row x·A + a, as `kernel` is. `goal`
    lists the labels of the goal states, at which nothing is played or lost. Without a discount,
    `max_length` bounds the expected number of steps. See docs/infinite-horizons.md.
    """

    layout: Layout
    kernel: sparse.csr_array
    discount: float
    at_goal: Booleans
    network: Network
    _max_length: float | None
    _dense: bool
    _usable: Booleans  # the pairs that keep the goal within reach

    def __init__(
        self,
        transitions: Any,
        initial: ArrayLike | None = None,
        *,
        discount: float | None = None,
        goal: Iterable[Hashable] | Hashable | None = None,
        max_length: float | None = None,
        average: bool = False,
        available: ArrayLike | None = None,
        state_labels: Iterable[Hashable] | None = None,
        action_labels: Iterable[Hashable] | None = None,
    ) -> None:
        kernel = reading.as_matrix(transitions)
        size = kernel.shape[1]
        if initial is None and size > 1:
            raise InputError(f"give initial, a distribution over the {size} states")
        layout = StationaryLayout(
            [size],
            kernel.shape[0] // size,
            initial=initial,
            available=available,
            state_labels=state_labels,
            action_labels=action_labels,
        )
        at_goal = frozen(reading.read_goal(goal, layout))
        vars(layout).update(at_goal=at_goal)
        vars(self).update(
            kernel=_layers.stochastic("transitions", kernel, layout),
            discount=reading.read_discount(discount, at_goal, average=average),
            at_goal=at_goal,
            _max_length=None if max_length is None else _inputs.positive("max_length", max_length),
            _dense=not sparse.issparse(transitions),
        )
        vars(layout).update(discount=self.discount, average=bool(average))
        if max_length is not None and average:
            raise InputError("with average=True the walk never ends, so give no max_length")
        if max_length is not None and self.discount < 1:
            raise InputError("max_length is for a model without a discount; use a Budget instead")
        if not layout.initial[~at_goal].any():
            raise InputError("every episode starts at a goal; give another start or another goal")
        self._connect(
            layout, layout.available, "no policy reaches the goal with probability 1 from"
        )
        if max_length is not None and max_length <= (least := self._least_length):
            raise InputError(
                f"max_length is {max_length:g}, but it must exceed {least:.9g}, the least expected "
                "number of steps to the goal"
            )

    def _connect(self, layout: Layout, allowed: Booleans, problem: str) -> None:
        must_end = self.discount == 1 and not layout.average
        usable = ending.usable_pairs(self.kernel, allowed, self.at_goal, must_end=must_end)
        for state in np.flatnonzero((layout.initial > 0) & ~usable.any(axis=1) & ~self.at_goal)[:1]:
            raise InputError(f"{problem} {layout.describe(int(state))}, where episodes can start")
        if layout.average:
            network = endless.recurrent_network(self.kernel, usable, layout)
        else:
            network = ending.cyclic_network(self.kernel, usable, layout.initial, self.discount)
        vars(self).update(layout=layout, network=network, _folded=network, _usable=usable)

    def _restricted(self, layout: Layout, allowed: Booleans) -> "StationaryMDP":
        """The model with only the allowed actions, and the same bound on the length."""
        model = object.__new__(StationaryMDP)
        kept = ("kernel", "discount", "at_goal", "_max_length", "_dense")
        vars(model).update({name: vars(self)[name] for name in kept})
        model._connect(layout, allowed, "no policy avoids the actions of loss inf from")
        for state in np.flatnonzero((model.reachable & ~self.reachable).any(axis=1))[:1]:
            raise InputError(
                f"the actions of loss inf keep the walk at {layout.describe(int(state))}, which is "
                "transient in the model; make them unavailable in the model instead"
            )
        if self.max_length is None or self.max_length > model._least_length:
            vars(model).update(max_length=self.max_length)
        elif self._max_length is not None:
            raise InputError("the actions of loss inf leave no way to the goal within max_length")
        return model

    @classmethod
    def from_networkx(
        cls,
        graph: Any,
        *,
        discount: float | None = None,
        goal: Any = None,
        average: bool | None = None,
    ) -> "StationaryMDP":
        """Nodes are states; each edge has an `action` and a `probability`. Cycles are allowed."""
        from occufrl.models.cyclic_graphs import from_networkx

        return from_networkx(graph, discount, goal, average)

    def to_networkx(self) -> Any:
        """A `MultiDiGraph` from which `from_networkx` builds this model again."""
        from occufrl.models.cyclic_graphs import to_networkx

        return to_networkx(self)

    def _facts(self) -> dict[str, Any]:
        goal = {"goal": _html.some(self.goal)} if self.goal else {}
        return {
            **({"average": True} if self.average else {"discount": self.discount}),
            **goal,
            "states": self.n_states,
            "actions": _html.some(self.layout.action_labels),
            "reachable pairs": self.network.n_pairs,
            "transitions": self.kernel.nnz,
        }

    def _ending(self) -> str:
        """What ends an episode, in words."""
        parts = ["average reward"] * self.average
        parts += [f"discount {self.discount:.10g}"] * (self.discount < 1)
        parts += [f"goal {_html.some(self.goal)}"] * bool(self.goal)
        if self.max_length is not None:
            parts.append(f"at most {self.max_length:g} steps on average")
        return ", ".join(parts)

    def __repr__(self) -> str:
        ends = f"discount={self.discount:g}, goals={len(self.goal)}"
        return (
            f"StationaryMDP({'average=True' if self.average else ends}, "
            f"n_states={self.n_states}, n_actions={self.n_actions}, transitions={self.kernel.nnz})"
        )

    @property
    def _kernel(self) -> sparse.csr_array:
        return self.kernel

    @property
    def horizon(self) -> int:
        """There is none, so this raises."""
        raise _NoHorizon(NEEDS_HORIZON)

    @property
    def average(self) -> bool:
        """Whether the walk never ends, so that losses count per step."""
        return self.layout.average

    @property
    def goal(self) -> list[Hashable]:
        """The labels of the goal states."""
        return [self.layout.state_labels[x] for x in np.flatnonzero(self.at_goal).tolist()]

    @property
    def transitions(self) -> Any:
        """The kernel, dense or sparse as it was given. The rows of a goal are 0."""
        shape = (*self.layout.shape, self.n_states)
        return self.kernel.toarray().reshape(shape) if self._dense else self.kernel.copy()

    @cached_property
    def uniform_policy(self) -> Floats:
        """The policy that picks uniformly among the actions that keep the goal within reach."""
        usable = self._usable
        choices = np.where(usable.any(axis=1, keepdims=True), usable, self.layout.available)
        policy: Floats = choices / choices.sum(axis=1, keepdims=True)
        return frozen(policy)

    @cached_property
    def max_length(self) -> float | None:
        """The bound on the expected number of steps, or None if none is given or needed.

        Where a policy can circle for ever, the default is ten times the larger of the number of
        reachable states and the least expected length. The default binds steps, and never plans.
        """
        if self._max_length is not None or self.discount < 1 or self.average:
            return self._max_length
        if not ending.circling_pairs(self.kernel, self.reachable).any():
            return None
        return self._ample_length

    @cached_property
    def _chains(self) -> Chains:
        if not self.average:
            return Chains.on(self.network, self.kernel, self.discount)
        inside = self.reachable.sum(axis=1) > 0
        entry = endless.entry(self.kernel, self.uniform_policy, self.layout.initial, inside)
        return EndlessChains(self.network, entry)

    @cached_property
    def _whole(self) -> EndlessChains:
        """With `average`, the chains on all pairs, transient and unreachable ones included."""
        layout, chains = self.layout, self._chains
        if isinstance(chains, EndlessChains) and self.network.n_pairs == layout.available.sum():
            return chains
        network = ending.cyclic_network(self.kernel, layout.available, np.ones(self.n_states), 1.0)
        return EndlessChains(network, layout.initial)

    @cached_property
    def _least_length(self) -> float:
        """The least Σq over the polytope."""
        if not self.at_goal.any():
            return 1.0 if self.average else 1 / (1 - self.discount)
        return float(self.network.initial @ self._quickest[0])

    @property
    def _usual_length(self) -> float:
        """The H of a default learning rate. With average reward it is 1, since q is per step."""
        return max(1.0, self._least_length)

    @cached_property
    def _quickest(self) -> tuple[Floats, Floats]:
        """The least expected number of steps from each state of the network, and its policy."""
        if (found := self._chains.plan(np.ones(self.network.n_pairs))) is None:
            raise InputError("episodes are too long to compute with; give a discount")
        return found

    @cached_property
    def _ample_length(self) -> float:
        """A Σq that only a policy which dawdles would exceed."""
        if self.average or self.discount < 1:
            return 1.0 if self.average else 1 / (1 - self.discount)
        return float(np.ceil(10 * max(self.network.n_states, self._least_length)))

    def occupancy(self, policy: ArrayLike) -> Floats:
        """q(x,a), the expected number of visits to (x,a) in an episode of the policy.

        With `average`, it is the share of the steps in the long run, from the start.
        """
        chains = self._whole if self.average else self._chains
        net, table = chains.network, np.zeros(self.layout.shape)
        choice = self.layout.as_policy(policy).take(net.pairs)
        with np.errstate(divide="ignore"):
            log_mass = chains.log_masses(np.log(choice))
        astray = np.bincount(net.owner, choice) < 1 - 1e-12
        if log_mass is None or np.isfinite(log_mass[astray]).any():
            raise InputError(_NEVER_ENDS)
        table.put(net.pairs, np.exp(log_mass)[net.owner] * choice)
        return table

    def values(self, policy: ArrayLike | None, losses: ArrayLike) -> Floats:
        """V(x), the expected loss from x on, and inf if the episode may never end.

        With `average`, it is the gain: the loss per step. A policy of None means the best one.
        """
        table = self.layout.as_table(losses)
        if self.average:
            return self._gain_and_bias(policy, table)[0]
        if policy is None:
            return self._best(self.kernel, self._usable, table)[0]
        chosen = self.layout.as_policy(policy)
        owner = np.arange(chosen.size) // self.n_actions
        chain = _layers.policy_chain(chosen.ravel(), owner, self.kernel)
        chain.eliminate_zeros()
        everywhere = np.ones((self.n_states, 1), dtype=bool)
        usable = ending.usable_pairs(chain, everywhere, self.at_goal, must_end=self.discount == 1)
        return self._best(chain, usable, (chosen * table).sum(axis=1), _NEVER_ENDS)[0]

    def bias(self, policy: ArrayLike | None, losses: ArrayLike) -> Floats:
        """With `average`, h(x): the expected sum of loss − gain over all the steps from x on."""
        if not self.average:
            raise InputError("only a model with average=True has a bias; use values")
        return self._gain_and_bias(policy, self.layout.as_table(losses))[1]

    def q_values(self, policy: ArrayLike | None, losses: ArrayLike) -> Floats:
        """Q(x,a) = ℓ(x,a) + γ Σ P(x′|x,a) V(x′), or 0 if a is unavailable or x a goal.

        With `average`, it is ℓ(x,a) − gain(x) + Σ P(x′|x,a) h(x′), for the bias h.
        """
        table = self.layout.as_table(losses)
        if self.average:
            gain, values = self._gain_and_bias(policy, table)
            table -= gain[:, None]
        else:
            values = self.values(policy, table)
        onward = (self.kernel @ values).reshape(self.layout.shape)
        played = self.layout.available & ~self.at_goal[:, None]
        return np.where(played, table + self.discount * onward, 0.0)

    def best_policy(self, losses: ArrayLike) -> Floats:
        """A deterministic policy of least expected loss from every state, reachable or not.

        With `average`, that holds for every state that the walk can reach.
        """
        table, usable = self.layout.as_table(losses), self._usable
        if self.average:
            policy = endless.best_policy(self._chains, self.kernel, usable, self.layout, table)
        else:
            policy = self._best(self.kernel, usable, table)[1]
        idle = np.flatnonzero(~policy.any(axis=1))
        policy[idle, self.layout.available[idle].argmax(axis=1)] = 1
        return policy

    def _best_from_start(self, losses: Floats) -> Floats:
        """As `best_policy`, but a cycle that no episode can reach does not matter."""
        if self.average:
            return self.best_policy(losses)
        if (found := self._chains.plan(losses.take(self.network.pairs))) is None:
            raise InputError(NEGATIVE_CYCLE)
        _, policy = found
        return self._policy_table(policy)

    def _gain_and_bias(self, policy: ArrayLike | None, table: Floats) -> tuple[Floats, Floats]:
        chosen = self.best_policy(table) if policy is None else self.layout.as_policy(policy)
        pairs = self._whole.network.pairs
        gains, biases = self._whole.gain_and_bias(chosen.take(pairs), table.take(pairs)[None])
        return gains[0], biases[0]

    def _policy_table(self, policy: Floats) -> Floats:
        """A policy on the network's pairs as a table, which is uniform at the other states."""
        table = np.zeros(self.layout.shape)
        table.put(self.network.pairs, policy)
        return np.where(table.any(axis=1, keepdims=True), table, self.uniform_policy)

    def _best(
        self, kernel: sparse.csr_array, usable: Booleans, table: Floats, why: str = NEGATIVE_CYCLE
    ) -> tuple[Floats, Floats]:
        if (found := plan_everywhere(kernel, usable, table, self.discount)) is None:
            raise InputError(why)
        values, policy = found
        return np.where(self.at_goal, 0.0, values), policy
