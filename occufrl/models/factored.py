"""The linear MDP, stored as its factors."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occufrl import _inputs
from occufrl._inputs import Floats, frozen
from occufrl.errors import InputError
from occufrl.models.base import Model
from occufrl.models.features import Features, row_in
from occufrl.models.layered import LayeredMDP
from occufrl.models.layout import Layout

_MAX_WRITTEN_OUT = 2 * 10**7  # transitions


class _States(Layout):
    factored = True


class _Factors(Layout):
    """The shape of a factored model's losses: a row a layer, and a column a factor."""

    def describe(self, state: int, action: int | None = None) -> str:
        return f"layer {state}, factor {action}"

    def as_table(self, values: ArrayLike, name: str = "losses") -> Floats:
        shape = _inputs.floats(name, values).shape
        if shape != self.shape and (1, *shape) != self.shape:
            raise InputError(
                f"{name} must be linear in the features, and so have the shape of env.losses, "
                f"(horizon, dimension) = {self.shape}, not {shape}"
            )
        return super().as_table(values, name)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class FactoredMDP(Model):
    """P(x′|x,a) = Σ_z φ_z(x,a)·μ_z(x′) and ℓ(x,a) = Σ_z φ_z(x,a)·θ_z, over the factors z.

    Each φ(x,a) and each μ_z is a distribution. Losses are given by θ, as an array (horizon,
    dimension). The constructor takes φ as (horizon, n_actions, dimension, states) and μ as
    (horizon − 1, dimension, states). State s of layer h is h·states + s.
    """

    layout: Layout
    _vectors: Floats
    _arrivals: Floats

    _kernel = None
    _why_not_tabular = (
        "this model stores features and factors, and serves run and compare; for anything else, "
        "write it out with env.to_tabular() in Python"
    )

    def __init__(self, vectors: Floats, arrivals: Floats, initial: Floats) -> None:
        horizon, n_actions, _, size = vectors.shape
        layout = _States([size] * horizon, n_actions, initial=initial)
        vars(self).update(layout=layout, _vectors=frozen(vectors), _arrivals=frozen(arrivals))

    def __repr__(self) -> str:
        return (
            f"FactoredMDP(horizon={self.horizon}, n_states={self.layout.n_states}, "
            f"n_actions={self.layout.n_actions}, dimension={self.features.dimension})"
        )

    def _facts(self) -> dict[str, Any]:
        sizes = {"states": self.layout.n_states, "actions": self.layout.n_actions}
        return {"horizon": self.horizon, **sizes, "dimension": self.features.dimension}

    @cached_property
    def features(self) -> Features:
        """φ, whose states are row indices."""
        return _OwnFeatures(self)

    @cached_property
    def _loss_layout(self) -> Layout:
        return _Factors([1] * self.horizon, self.features.dimension)

    def loss_table(self, losses: ArrayLike) -> Floats:
        """The (n_states, n_actions) table that the factors' losses θ stand for."""
        theta = self._loss_layout.as_table(losses)
        table: Floats = np.einsum("hads,hd->hsa", self._vectors, theta).clip(0, 1)
        return table.reshape(self.layout.shape)

    def factor_occupancy(self, policy: ArrayLike) -> Floats:
        """E φ in each layer. Its inner product with θ is the policy's expected loss."""
        return self._factor_occupancy(self.layout.as_policy(policy))

    def least_loss(self, losses: ArrayLike) -> float:
        """The least expected loss of any policy, under the factors' losses θ."""
        theta = self._loss_layout.as_table(losses)
        values = (theta[-1] @ self._vectors[-1]).min(axis=0)
        for h in reversed(range(self.horizon - 1)):
            values = ((theta[h] + self._arrivals[h] @ values) @ self._vectors[h]).min(axis=0)
        return float(self.layout.initial @ values)

    def _factor_occupancy(self, policy: Floats) -> Floats:
        means, masses = np.empty(self._loss_layout.shape), self.layout.initial
        for h, vectors in enumerate(self._vectors):
            flow = policy[self.layout.layer(h)].T * masses
            means[h] = sum(one @ mass for one, mass in zip(vectors, flow, strict=True))
            if h + 1 < self.horizon:
                masses = means[h] @ self._arrivals[h]
        return means

    @cached_property
    def _tabular(self) -> LayeredMDP:
        """The same model with its kernel written out."""
        layout = self.layout
        entries = (self.horizon - 1) * layout.n_actions * layout.layer_sizes[0] ** 2
        if entries > _MAX_WRITTEN_OUT:
            raise InputError(
                f"this needs the model's kernel, which would have {entries:,} transitions; "
                "use fewer states, or the learners linear-po and lsvi-ucb"
            )
        pairs = zip(self._vectors, self._arrivals, strict=False)
        layers = [vectors.transpose(2, 0, 1) @ arrivals for vectors, arrivals in pairs]
        plain = Layout(layout.layer_sizes, layout.n_actions, initial=layout.initial)
        return LayeredMDP(plain, layers)


class _OwnFeatures(Features):
    """A factored model's features, which are stored by layer already."""

    _mdp: FactoredMDP

    def __init__(self, mdp: FactoredMDP) -> None:
        vars(self)["_mdp"] = mdp
        super().__init__(self._at, horizon=mdp.horizon)

    def _at(self, h: int, state: Any) -> Floats:
        place = row_in(self._layout, h, state) - self._layout.offsets[h]
        vectors: Floats = self._mdp._vectors[h, :, :, place]
        return vectors

    def _of_layer(self, layout: Layout, h: int) -> Floats:
        if (layout.layer_sizes, layout.shape) != (self._layout.layer_sizes, self._layout.shape):
            raise InputError(f"the features of {self._mdp} do not fit {layout}")
        vectors: Floats = self._mdp._vectors[h]
        return vectors

    @property
    def _layout(self) -> Layout:
        return self._mdp.layout
