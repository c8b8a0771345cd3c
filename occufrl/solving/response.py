"""How a step moves when its cost does: the conditions of optimality, linearised and solved.

All changes are relative, so rare states count as much as common ones. At each pair
    d ln π = s·(dv(x) − dQ − c·d ln m(x)),    dQ = d cost + Σ P dv(x′),    Σ_a π d ln π = 0,
and at each state d ln m(x′) is the mean of d ln q + d ln p over what flows in.
"""

from typing import cast

import numpy as np

from occufrl._inputs import Floats
from occufrl.polytopes.geometry.base import Geometry
from occufrl.polytopes.geometry.cyclic import Cyclic
from occufrl.polytopes.geometry.points import Point
from occufrl.regularizers import Regularizer
from occufrl.regularizers.coupled import Coupled
from occufrl.solving.cyclic_response import CyclicResponse
from occufrl.solving.factorising import Change, Factorised, Linearised

_MOST_SWEEPS = 150
_FREELY = 1e6


def has_response(geometry: Geometry) -> bool:
    """Whether the equations are solved here, as they are unless a chosen kernel has cycles."""
    return geometry.polytope.row_sets is None or not geometry.has_cycles


def linearise(
    geometry: Geometry, regularizer: Regularizer, point: Point, barrier: Floats | float = 0.0
) -> Linearised:
    """At a point. `barrier` is more curvature, which only d ln π meets."""
    net = geometry.network
    log_q, (log_rows, groups) = point.log_coordinates(net), geometry.moving_rows(point)
    with np.errstate(all="ignore"):
        coupling = curvature = regularizer.curvature(log_q)
        if isinstance(regularizer, Coupled):
            coupling = curvature + regularizer.mass_curvature(point.log_mass).take(net.owner)
        log_flows = log_q.repeat(net.out_start[1:] - net.out_start[:-1]) + log_rows
        # The NaN of a state that nothing enters becomes 0.
        shares = np.fmax(np.exp(log_flows - point.log_mass.take(net.out_state)), 0.0)
        inverse_curvature = 1 / (curvature + barrier)
    rows = np.exp(log_rows) if len(groups) else shares[:0]
    row_freedom = float(inverse_curvature[0])
    if not geometry.differentiable:
        # On pairs, mass moves freely between tied next states, and only those have any to move.
        row_freedom = _FREELY * float(inverse_curvature.max())
        groups = groups * (shares > 1 / _FREELY)
    return Linearised(
        point.policy, inverse_curvature, coupling, rows, shares, groups, row_freedom, log_q
    )


class Response:
    """The solution of the equations, for any change of the cost on the pairs.

    On layers it takes compiled passes and GMRES. A factorisation serves where that is slow, and
    if `factorise` is set. Cycles have a class of their own.
    """

    def __init__(self, geometry: Geometry, terms: Linearised, *, factorise: bool = False) -> None:
        self.network, self.terms = geometry.network, terms
        self._direct: Factorised | CyclicResponse | None = None
        if geometry.has_cycles:
            self._direct = CyclicResponse(cast(Cyclic, geometry), terms)
        elif factorise or not geometry.differentiable:
            self._direct = Factorised(self.network, terms)

    def __call__(self, cost: Floats, accuracy: float) -> Change:
        if self._direct is None:
            from occufrl.solving.kernels.response import respond

            limit = min(self.network.n_states + 2, _MOST_SWEEPS)
            change, met = respond(tuple(self.network), self.terms[:], cost, accuracy, limit)
            if met:
                return Change._make(change)
            self._direct = Factorised(self.network, self.terms)
        return self._direct(cost)
