"""Models that were unrolled from a stationary one, and their kernel stored once."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from occufrl import _inputs
from occufrl._inputs import Floats
from occufrl.errors import InputError
from occufrl.models import layers as _layers
from occufrl.models.layout import Layout

# With no more transitions than this over all layers, a kernel fits the fastest caches as it is.
_MOST_UNFOLDED = 5000


@dataclass(frozen=True, eq=False)
class RepeatedKernel:
    """A joined kernel in which one (S · A, S) block leads from each layer to the next."""

    block: sparse.csr_array
    layout: Layout

    @staticmethod
    def pays(entries: int, horizon: int) -> bool:
        """Whether a block with so many entries is worth storing only once."""
        return horizon > 2 and entries * (horizon - 1) > _MOST_UNFOLDED

    @property
    def nnz(self) -> int:
        return int(self.block.nnz * (self.layout.horizon - 1))

    @property
    def fits(self) -> bool:
        """Whether `unrolled` is within the limit on transitions."""
        return self.nnz <= _inputs.MAX_TRANSITIONS

    def unrolled(self) -> sparse.csr_array:
        if not self.fits:
            raise InputError(
                f"this needs each layer's transitions apart, {self.nnz:,} in all, above the limit "
                f"of {_inputs.MAX_TRANSITIONS:,}; use a shorter horizon. At this size, solve with "
                "a steep regularizer, planning, learning with known transitions and .npz files work"
            )
        blocks = [self.block] * (self.layout.horizon - 1)
        return _layers.stochastic("transitions", blocks, self.layout)

    def __matmul__(self, values: Floats) -> Floats:
        onward = self.block @ values.reshape(self.layout.horizon, -1)[1:].T
        return np.append(onward.T, np.zeros(self.block.shape[0]))


def first_block(kernel: sparse.csr_array, layout: Layout) -> sparse.csr_array:
    """The transitions from the first layer to the second."""
    return kernel[: layout.layer_sizes[0] * layout.n_actions, layout.layer(1)]


def with_stationarity(
    layout: Layout, kernel: sparse.csr_array | RepeatedKernel, stated: object
) -> Layout:
    """The layout, marked stationary if that is stated and its layers are still alike.

    Where nothing is stated (`None`), the labels must repeat in every layer too.
    """
    if stated not in (None, True, False):
        raise InputError(f"'stationary' must be true or false, not {stated!r}")
    if stated is None:
        labels = tuple(layout.state_labels)
        stated = labels == labels[: layout.layer_sizes[0]] * layout.horizon
    if not (stated and layout._layers_alike()):
        return layout
    if not (isinstance(kernel, RepeatedKernel) or _layers.repeats(kernel, layout)):
        return layout
    return layout._with(stationary=True)
