"""A problem that is described by feature vectors, so that its states need never be listed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occufrl import _inputs
from occufrl._inputs import Floats, frozen
from occufrl.errors import InputError
from occufrl.models.layout import Layout

MAX_NORM = 100.0


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Features:
    """φ: `function(h, state)` is (n_actions, dimension), for the layers h = 0 to `horizon` − 1.

    A state is any object. `example` is one of layer 0, which shows the shape. An array
    (n_states, n_actions, dimension) may replace the function, and the states are then its rows.
    `stationary` says that features, losses and transitions are the same in every layer.
    No feature vector may have a norm above 100.
    """

    function: Callable[[int, Any], ArrayLike] | Floats
    horizon: int
    example: Any
    stationary: bool
    n_actions: int
    dimension: int

    _why_not_tabular = (
        "Features have no states or transitions, and make only linear-po and lsvi-ucb; anything "
        "else needs a model, and ftrl then takes them as features="
    )

    def __init__(
        self,
        function: Callable[[int, Any], ArrayLike] | ArrayLike,
        *,
        horizon: int,
        example: Any = 0,
        stationary: bool = False,
    ) -> None:
        horizon = _inputs.count("horizon", horizon)
        _inputs.check_size(horizon, 0)
        if not callable(function):
            function = frozen(_inputs.floats("features", function))
            if function.ndim != 3:
                raise InputError(
                    "features must be a function of the layer and the state, or an array "
                    f"(n_states, n_actions, dimension), not one of shape {function.shape}"
                )
        vars(self).update(
            function=function, horizon=horizon, example=example, stationary=bool(stationary)
        )
        try:
            shape = self._unchecked(0, example).shape
        except Exception as error:
            error.add_note(f"Features tried its function on the state example={example!r:.60}.")
            raise
        if len(shape) != 2 or not all(shape):
            raise InputError(
                "the features of a state must have shape (n_actions, dimension), with one vector "
                f"for each action, not {shape}"
            )
        vars(self).update(n_actions=shape[0], dimension=shape[1])
        self(0, example)

    def __repr__(self) -> str:
        return (
            f"Features(horizon={self.horizon}, n_actions={self.n_actions}, "
            f"dimension={self.dimension})"
        )

    def __call__(self, h: int, state: Any) -> Floats:
        """A checked copy of the state's feature vectors."""
        vectors = self._unchecked(h, state)
        if vectors.shape != (self.n_actions, self.dimension):
            raise InputError(
                f"{_whose(h, state)} have shape {vectors.shape}, but the example's have "
                f"{(self.n_actions, self.dimension)}"
            )
        if not _small(vectors).all():
            if not np.isfinite(vectors).all():
                raise InputError(f"{_whose(h, state)} must be finite, but hold NaN or infinity")
            raise InputError(
                f"{_whose(h, state)} have a norm above {MAX_NORM:g}, with an entry of "
                f"{np.abs(vectors).max():g}; scale all features to norms of about 1"
            )
        return vectors

    def _unchecked(self, h: int, state: Any) -> Floats:
        if callable(self.function):
            return _inputs.floats("the features", self.function(h, state))
        row = _inputs.count("the state, a row of the features,", state, least=0)
        if row >= len(self.function):
            raise InputError(f"the features have {len(self.function)} rows, and no row {row}")
        return np.array(self.function[row])

    def _of_layer(self, layout: Layout, h: int) -> Floats:
        """The features of a tabular model's layer, as (n_actions, dimension, states)."""
        if (self.horizon, self.n_actions) != (layout.horizon, layout.n_actions):
            raise InputError(f"{self} do not fit {layout}")
        rows = layout.layer(h)
        if not callable(self.function):
            if len(self.function) != layout.n_states:
                raise InputError(
                    f"the features have {len(self.function)} rows, but the model has "
                    f"{layout.n_states} states over all layers"
                )
            if _small(self.function[rows]).all():
                return np.ascontiguousarray(self.function[rows].transpose(1, 2, 0))
        return np.stack([self(h, row) for row in range(rows.start, rows.stop)], axis=-1)

    @property
    def _layout(self) -> Layout | None:
        """The states of the model that these features belong to, if it lists them."""
        return None


def features_on(layout: Layout, given: Any) -> Features:
    """The option `features=` of a learner on a tabular model."""
    return given if isinstance(given, Features) else Features(given, horizon=layout.horizon)


def row_in(layout: Layout, h: int, state: Any) -> int:
    """The state, provided that it is a row index of this layer."""
    row, rows = _inputs.count("the state", state, least=0), layout.layer(h)
    if not rows.start <= row < rows.stop:
        raise InputError(
            f"state {row} is not in layer {h}, whose row indices run from {rows.start} to "
            f"{rows.stop - 1}"
        )
    return row


def _small(vectors: Floats) -> Any:
    """Whether each vector's norm is within the limit. NaN is not."""
    return np.einsum("...i,...i", vectors, vectors) <= MAX_NORM**2


def _whose(h: int, state: Any) -> str:
    return f"the features of state {state!r:.60} in layer {h}"
