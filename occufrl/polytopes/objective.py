"""From losses, a rate and a regularizer to ⟨cost, z⟩ + ψ(z) on a geometry's coordinates."""

import math

import numpy as np
from numpy.typing import ArrayLike

from occufrl import _inputs
from occufrl._inputs import Floats
from occufrl.errors import InputError
from occufrl.polytopes.geometry.base import Geometry
from occufrl.regularizers import Regularizer, as_regularizer


def place_objective(
    geometry: Geometry, losses: Floats, eta: ArrayLike, regularizer: Regularizer | str
) -> tuple[Floats, Regularizer, Floats, float]:
    """The cost ηL less a shift for each layer, ψ, those shifts, and the cost's scale."""
    layout, net = geometry.polytope.layout, geometry.folded
    regularizer = as_regularizer(regularizer)
    if isinstance(eta, (np.ndarray, list, tuple)) and np.ndim(eta):
        rates = layout.as_table(eta, "eta")
        wrong = rates < 0
        wrong.put(net.pairs, rates.take(net.pairs) <= 0)  # a rate of 0 elsewhere is never used
        layout.refuse(wrong, rates, "eta", "it must be positive")
        eta = rates.max()
        regularizer = eta / np.where(rates > 0, rates, eta) * regularizer
    cost, shift, scale = geometry.shifted_cost(losses.ravel(), _inputs.positive("eta", eta))
    if math.isnan(scale):
        layout.as_table(losses)
        raise InputError("eta times the losses overflows; use a smaller eta or smaller losses")
    placed = regularizer.on_pairs(layout, geometry.spread(net.pairs))
    return geometry.spread(cost), placed, shift, scale
