"""The occupancy polytope Ω of a known model."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from occufrl import passes
from occufrl._inputs import Booleans, Floats, cached, frozen
from occufrl.errors import InputError
from occufrl.jit.lanes import WIDTH
from occufrl.models import layers as _layers
from occufrl.models.layered import LayeredMDP, require_any_mdp, require_mdp
from occufrl.models.layout import Layout
from occufrl.models.repetition import RepeatedKernel
from occufrl.models.stationary import StationaryMDP
from occufrl.passes.forms import Network, summing_matrix
from occufrl.polytopes.base import LinearSystem, Polytope
from occufrl.polytopes.geometry.known import Known


class OccupancyPolytope(Polytope):
    """Ω = {q ≥ 0 : Σ_a q(x′,a) = initial(x′) + Σ q(x,a) P(x′|x,a)}, the lecture's Lemma 1."""

    mdp: LayeredMDP

    def __new__(cls, mdp: object = None, *args: Any, **kwargs: Any) -> "OccupancyPolytope":
        if cls is OccupancyPolytope and mdp is not None and require_any_mdp(mdp).layout.has_cycles:
            from occufrl.polytopes.cyclic import CyclicPolytope

            return super().__new__(CyclicPolytope)
        return super().__new__(cls)

    def __init__(self, mdp: LayeredMDP | StationaryMDP) -> None:
        require_mdp(mdp)
        vars(self).update(mdp=mdp, layout=mdp.layout, _folded=mdp._folded, row_sets=None)

    vars(__new__)["__wrapped__"] = __init__  # so that help shows this signature

    @cached
    def network(self) -> Network:
        """The model's network."""
        return self.mdp.network

    def constraint_matrix(self) -> tuple[sparse.csr_array, Floats]:
        """(A, b) with Ω = {q ≥ 0 : A @ q.ravel() = b}.

        A has a row for each state, and then one that holds each unavailable pair at 0.
        """
        layout = self.layout
        states = np.arange(layout.available.size) // layout.n_actions
        flow = summing_matrix(states, layout.n_states) - self.mdp.kernel.T
        unavailable = sparse.eye_array(len(states), format="csr")[~layout.available.ravel()]
        matrix = sparse.vstack([flow, unavailable], format="csr")
        return matrix, np.pad(layout.initial, (0, matrix.shape[0] - len(layout.initial)))

    def violation(self, occupancy: ArrayLike) -> float:
        table = self.layout.as_table(occupancy, "occupancy")
        if isinstance(stored := self.mdp._kernel, RepeatedKernel):
            entering = table.reshape(self.layout.horizon, -1)[:-1] @ stored.block
            residual = table.sum(axis=1) - np.append(self.layout.initial, entering)
        else:
            matrix, start = self.constraint_matrix()
            residual = matrix @ table.ravel() - start
        return max(float(np.abs(residual).max()), self._sign_violation(table))

    def linear_system(self) -> LinearSystem:
        return LinearSystem(
            *self.network.flow_equations(), sparse.csr_array((0, self.network.n_pairs))
        )

    def _least_values(self, tables: Floats) -> Floats:
        """`least_value` for each row of flat tables."""
        return passes.least_losses(tuple(self._folded), frozen(tables), tuple(range(WIDTH)))

    def _state_masses(self, policies: Floats) -> Floats:
        """Σ_a q(x,a) for each of a stack of policies."""
        return passes.state_masses(tuple(self._folded), policies)

    def _geometry(self, on_triples: bool = False) -> Known:
        if on_triples:
            raise InputError(
                'on="triples" needs a BoxPolytope or an L1Polytope; for a known kernel, use '
                "BoxPolytope(mdp.transitions, mdp.transitions, mdp.layout)"
            )
        return self._known

    @cached
    def _known(self) -> Known:
        return Known(self)

    def _reduced(self, layout: Layout, dropped: Booleans) -> "OccupancyPolytope":
        return OccupancyPolytope(LayeredMDP(layout, self.mdp.kernel))

    def _layers_of(self, rows: Floats, *, logs: bool = False) -> list[Any]:
        if not logs:
            return self.mdp.transitions
        kernel = _layers.with_data(self.mdp.kernel, np.log(self.mdp.kernel.data))
        return list(_layers.split(kernel, self.layout, dense=self.mdp._dense, fill=-np.inf))
