"""The layered MDP."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from occufrl import _html, _inputs, passes
from occufrl._inputs import Floats, cached
from occufrl.errors import InputError
from occufrl.models import layers as _layers
from occufrl.models.base import TabularModel
from occufrl.models.layout import Layout
from occufrl.models.network import build_network, fold_network
from occufrl.models.repetition import RepeatedKernel, first_block
from occufrl.models.stationary import NEEDS_HORIZON, StationaryMDP
from occufrl.models.stationary_inputs import as_matrix
from occufrl.passes.forms import Network


@dataclass(frozen=True, eq=False, init=False, repr=False)
class LayeredMDP(TabularModel):
    """A finite-horizon MDP whose transitions lead from each layer to the next.

    `kernel` is a sparse (n_states · n_actions, n_states) matrix with P(·|x,a) in row
    x · n_actions + a. The constructor takes that matrix or per-layer arrays. If the layers'
    transitions differ, the model's own layout is not `stationary`.
    """

    layout: Layout
    _kernel: sparse.csr_array | RepeatedKernel
    _dense: bool

    def __init__(self, layout: Layout, transitions: Any) -> None:
        if isinstance(transitions, RepeatedKernel):
            vars(self).update(
                layout=layout, _kernel=RepeatedKernel(transitions.block, layout), _dense=False
            )
            return
        kernel = stored = _layers.stochastic("transitions", transitions, layout)
        if layout.stationary and not _layers.repeats(kernel, layout):
            layout = layout._with(stationary=False)
        if layout.stationary and RepeatedKernel.pays(kernel.nnz // layout.horizon, layout.horizon):
            stored = RepeatedKernel(first_block(kernel, layout), layout)
        vars(self).update(layout=layout, _kernel=stored, _dense=_layers.all_dense(transitions))

    @classmethod
    def from_layers(
        cls,
        transitions: _layers.Layers,
        initial: ArrayLike | None = None,
        available: ArrayLike | None = None,
        *,
        state_labels: Iterable[Hashable] | None = None,
        action_labels: Iterable[Hashable] | None = None,
    ) -> Self:
        """`transitions[h]` is dense (S_h, A, S_h+1), or sparse (S_h · A, S_h+1) by row x·A + a."""
        layers = _layers.as_layers("transitions", transitions)
        layout = Layout(
            *_layers.infer_sizes(layers, initial, available),
            initial=initial,
            available=available,
            state_labels=state_labels,
            action_labels=action_labels,
        )
        return cls(layout, layers)

    @classmethod
    def from_stationary(
        cls,
        transitions: Any,
        *,
        horizon: int,
        initial: ArrayLike | None = None,
        available: ArrayLike | None = None,
        state_labels: Iterable[Hashable] | None = None,
        action_labels: Iterable[Hashable] | None = None,
    ) -> Self:
        """Unroll a kernel, dense (S, A, S) or sparse (S · A, S). State s of layer h is h·S + s."""
        horizon = _inputs.count("horizon", horizon)
        layer = as_matrix(transitions)
        size, n_actions = layer.shape[1], layer.shape[0] // layer.shape[1]
        _inputs.check_size(horizon, horizon * size * n_actions, layer.nnz)
        one = Layout(
            [size],
            n_actions,
            initial=initial,
            available=available,
            state_labels=state_labels,
            action_labels=action_labels,
        )

        def repeated(times: int) -> Layout:
            return Layout(
                [size] * times,
                n_actions,
                initial=one.initial,
                available=np.tile(one.available, (times, 1)),
                state_labels=tuple(one.state_labels) * times,
                action_labels=one.action_labels,
                stationary=True,
            )

        two, layout = repeated(2), repeated(horizon)
        block = first_block(cls(two, [layer]).kernel, two)
        if RepeatedKernel.pays(block.nnz, horizon):
            return cls(layout, RepeatedKernel(block, layout))
        return cls(layout, [block] * (horizon - 1))

    @classmethod
    def from_networkx(cls, graph: Any) -> "LayeredMDP":
        """Nodes are states; each edge has an `action` and a `probability`. See docs/sources.md."""
        from occufrl.models.graphs import from_networkx

        return from_networkx(graph)

    @classmethod
    def bandit(cls, n_actions: int, contexts: ArrayLike | None = None) -> Self:
        """One layer. `contexts` is the distribution of the state; without it there is one state."""
        size = 1 if contexts is None else _inputs.floats("contexts", contexts).size
        return cls(Layout([size], n_actions, initial=contexts), [])

    def to_networkx(self) -> Any:
        """A `MultiDiGraph` from which `from_networkx` builds this model again."""
        from occufrl.models.graphs import to_networkx

        return to_networkx(self)

    def _facts(self) -> dict[str, Any]:
        layout = self.layout
        return {
            "horizon": self.horizon,
            "states": self.n_states,
            "layer sizes": _html.some(layout.layer_sizes),
            "actions": _html.some(layout.action_labels),
            "reachable pairs": self._folded.n_pairs,
            "transitions": self._kernel.nnz,
        }

    def __repr__(self) -> str:
        return (
            f"LayeredMDP(horizon={self.horizon}, n_states={self.n_states}, "
            f"n_actions={self.n_actions}, transitions={self._kernel.nnz})"
        )

    @property
    def _usual_length(self) -> float:
        """The H of a default learning rate."""
        return self.horizon

    @property
    def transitions(self) -> list[Any]:
        """The kernel by layer: dense if it was given as dense layers, and sparse otherwise."""
        return list(_layers.split(self.kernel, self.layout, dense=self._dense))

    @property
    def uniform_policy(self) -> Floats:
        """The policy that picks uniformly among the available actions."""
        return self.layout.uniform_policy

    @cached_property
    def kernel(self) -> sparse.csr_array:
        """P over all layers. A stationary model stores one layer's until this is asked for."""
        stored = self._kernel
        return stored.unrolled() if isinstance(stored, RepeatedKernel) else stored

    @cached
    def _folded(self) -> Network:
        """`network`, with transitions that repeat stored once."""
        stored = self._kernel
        folded = fold_network(stored) if isinstance(stored, RepeatedKernel) else None
        return folded or self.network

    @cached_property
    def network(self) -> Network:
        """The reachable part of the model, as solvers see it."""
        return build_network(self.layout, self.kernel)

    def occupancy(self, policy: ArrayLike) -> Floats:
        """q(x,a), the probability that an episode of the policy visits (x,a)."""
        pairs = self._folded.pairs
        table = np.zeros(self.layout.shape)
        table.put(pairs, passes.occupancy(self._folded, self.layout.as_policy(policy).take(pairs)))
        return table

    def q_values(self, policy: ArrayLike | None, losses: ArrayLike) -> Floats:
        """Q(x,a) = ℓ(x,a) + Σ P(x′|x,a) V(x′), or 0 if a is unavailable. None means the best."""
        return self._bellman(policy, losses)[1]

    def values(self, policy: ArrayLike | None, losses: ArrayLike) -> Floats:
        """V(x), the expected loss from x on. A policy of None means the best one."""
        return self._bellman(policy, losses)[0]

    def best_policy(self, losses: ArrayLike) -> Floats:
        """A deterministic policy of least expected loss from every state, reachable or not."""
        action_values = np.where(self.layout.available, self.q_values(None, losses), np.inf)
        best = action_values.argmin(axis=1)
        return np.array(np.arange(self.n_actions) == best[:, None], dtype=np.float64)

    def _best_from_start(self, losses: Floats) -> Floats:
        """A best policy, which need be so only at the states that an episode can reach."""
        return self.best_policy(losses)

    def _bellman(self, policy: ArrayLike | None, losses: ArrayLike) -> tuple[Floats, Floats]:
        # Unlike the compiled passes, this one covers the unreachable states too.
        layout = self.layout
        chosen = None if policy is None else layout.as_policy(policy)
        action_values = layout.as_table(losses) * layout.available
        values = np.zeros(self.n_states)
        for h in reversed(range(self.horizon)):
            rows = layout.layer(h)
            here, stored = action_values[rows], self._kernel
            if not isinstance(stored, RepeatedKernel):
                block = stored[rows.start * self.n_actions : rows.stop * self.n_actions]
                here += (block @ values).reshape(here.shape)
            elif h + 1 < self.horizon:
                here += (stored.block @ values[layout.layer(h + 1)]).reshape(here.shape)
            if chosen is None:
                values[rows] = here.min(axis=1, where=layout.available[rows], initial=np.inf)
            else:
                values[rows] = (chosen[rows] * here).sum(axis=1)
        return values, action_values


MDP = LayeredMDP | StationaryMDP


def require_any_mdp(mdp: object) -> MDP:
    if not isinstance(mdp, MDP):
        usual = f"mdp must be a LayeredMDP, such as env.mdp, not {type(mdp).__name__}"
        raise InputError(getattr(mdp, "_why_not_tabular", usual))
    return mdp


def require_mdp(mdp: object) -> None:
    if require_any_mdp(mdp).layout.has_cycles:
        raise InputError(NEEDS_HORIZON)
