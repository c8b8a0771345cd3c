"""The occupancy polytope of a model without a horizon."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from occufrl import _inputs
from occufrl._inputs import Floats
from occufrl.errors import InputError, SolverError
from occufrl.models import layers as _layers
from occufrl.models.stationary import NEGATIVE_CYCLE, StationaryMDP
from occufrl.passes.forms import LinearSystem, summing_matrix
from occufrl.polytopes import forbidding
from occufrl.polytopes.base import NOTHING, Plan
from occufrl.polytopes.budgets import Budget, as_budgets, best_within, place_budgets
from occufrl.polytopes.geometry.cyclic import Bounded, Cyclic
from occufrl.polytopes.geometry.points import Answer
from occufrl.polytopes.known import OccupancyPolytope
from occufrl.polytopes.mixing import Vertex


class CyclicPolytope(OccupancyPolytope):
    """{q ≥ 0 : Σ_a q(x′,a) = initial(x′) + γ Σ q(x,a) P(x′|x,a)}, within the model's `max_length`.

    `OccupancyPolytope(mdp)` gives this for a `StationaryMDP`. q is 0 at a goal.
    """

    mdp: StationaryMDP  # type: ignore[assignment]

    def __init__(self, mdp: StationaryMDP) -> None:
        vars(self).update(mdp=mdp, layout=mdp.layout, network=mdp.network, row_sets=None)

    def __repr__(self) -> str:
        return f"OccupancyPolytope({self.mdp!r})"

    def _least_values(self, tables: Floats) -> Floats:
        """`least_value` for each row of flat tables. One equal to the last is not planned again."""
        changed = np.append(True, (tables[1:] != tables[:-1]).any(axis=1))
        losses = tables[changed].take(self._folded.pairs, axis=1)
        least: Floats = np.array([self.least_value(one) for one in losses])[changed.cumsum() - 1]
        return least

    def _state_masses(self, policies: Floats) -> Floats:
        return np.array([self.mdp.occupancy(policy).sum(axis=1) for policy in policies])

    def constraint_matrix(self) -> tuple[sparse.csr_array, Floats]:
        """(A, b) with A @ q.ravel() = b. The bound on the length is not among them.

        A has a row for each state but the goals, and then one that holds each other pair at 0.
        """
        mdp, size = self.mdp, self.layout.available.size
        flow = summing_matrix(np.arange(size) // mdp.n_actions, mdp.n_states)
        flow = sparse.csr_array(flow - mdp.discount * mdp.kernel.T)[~mdp.at_goal]
        idle = sparse.eye_array(size, format="csr")[~mdp.reachable.ravel()]
        start = np.pad(self.layout.initial[~mdp.at_goal], (0, idle.shape[0]))
        return sparse.vstack([flow, idle], format="csr"), start

    def violation(self, occupancy: ArrayLike) -> float:
        """As for layers. Mass on a cycle that nothing enters counts too, since no policy has it."""
        from occufrl.passes.cycles import trace_paths

        broken, net = super().violation(occupancy), self.network
        q = self.layout.as_table(occupancy, "occupancy").take(net.pairs)
        entered = trace_paths(tuple(net), np.where(q > 0, 0.0, -np.inf)) > -np.inf
        stray = float(q[~entered[net.owner]].max(initial=0.0))
        return max(broken, stray, float(q.sum()) - (self.mdp.max_length or np.inf))

    def linear_system(self) -> LinearSystem:
        system, limit = super().linear_system(), self.mdp.max_length
        if limit is None:
            return system
        # What exits equals what starts, which makes Σq ≤ limit homogeneous.
        row = 1 / limit - self.mdp._chains.exits / self.network.initial.sum()
        return system._replace(inequalities=sparse.csr_array(row[None]))

    def minimize(
        self, losses: ArrayLike, *, pessimistic: bool = False, constraints: Sequence[Budget] = ()
    ) -> Plan:
        """min ⟨q, losses⟩ by policy iteration. A loss of np.inf forbids its action.

        Under `constraints`, or where `max_length` binds, the policy may randomise.
        """
        polytope, table = self._avoiding(_inputs.floats("losses", losses))
        loss = table.take(polytope.network.pairs)
        if budgets := as_budgets(constraints):
            best = polytope._mixed(best_within(polytope, loss, place_budgets(polytope, budgets)))
        else:
            best = polytope._vertex(loss)
        policy, occupancy = polytope._realised(best.occupancy, best.policy)
        if np.abs(occupancy - best.occupancy).max() > 1e-6 * occupancy.sum():
            raise InputError(NEGATIVE_CYCLE)
        policy, table = polytope._policy_table(policy), polytope.table(occupancy)
        return Plan(float(loss @ occupancy), policy, table, self, NOTHING)

    def least_value(self, loss: Floats, triple_loss: Floats = NOTHING) -> float:
        return float(loss @ self._vertex(loss).occupancy)

    def _vertex(self, loss: Floats) -> Vertex:
        """Where the bound on the length has a say, the occupancy may hold a circulation."""
        chains = self.mdp._chains
        if (plan := chains.plan(loss)) is not None:
            policy, occupancy = self._realised(plan[1], plan[1])
            if occupancy.sum() <= (self.mdp.max_length or np.inf):
                return Vertex(policy, occupancy, NOTHING)
        way_out = np.bincount(chains._way_out, minlength=len(loss)).astype(np.float64)
        return Vertex(way_out, self._linear_program(loss), NOTHING)

    def _realised(self, flows: Floats, elsewhere: Floats) -> tuple[Floats, Floats]:
        """The policy of these flows, which is `elsewhere` where they are 0, and its own q."""
        owner, weights = self.network.owner, flows.clip(0)
        weights = np.where(np.bincount(owner, weights)[owner] > 0, weights, elsewhere)
        with np.errstate(divide="ignore"):
            point = self._geometry().follow(Answer(np.log(weights), NOTHING))
        return point.policy, point.occupancy

    def _linear_program(self, loss: Floats) -> Floats:
        from scipy.optimize import linprog

        system, size = self.linear_system(), len(loss)
        bound = (np.ones((1, size)), [self.mdp._longest])
        tight = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
        cost = loss / (np.abs(loss).max() or 1.0)
        result = linprog(cost, *bound, system.equalities, system.start, options=tight)
        if not result.success:
            raise SolverError(f"the linear program within max_length failed: {result.message}")
        return np.asarray(result.x)

    def _geometry(self, on_triples: bool = False) -> Cyclic:  # type: ignore[override]
        if on_triples:
            raise InputError('on="triples" needs a confidence polytope, which needs a horizon')
        return (Cyclic if self.mdp.max_length is None else Bounded)(self, self.mdp)

    def _avoiding(self, losses: Floats, *, surely: bool = False) -> tuple["CyclicPolytope", Floats]:
        table, forbidden = forbidding.finite_part(self.layout, losses)
        if not forbidden.any():
            return self, table
        allowed = self.layout.available & ~forbidden
        model = self.mdp._restricted(forbidding.with_actions(self.layout, allowed), allowed)
        return CyclicPolytope(model), table

    def _policy_table(self, policy: Floats) -> Floats:
        return self.mdp._policy_table(policy)

    def _layers_of(self, rows: Floats, *, logs: bool = False) -> Any:
        transitions = self.mdp.transitions
        if logs and sparse.issparse(transitions):
            return _layers.with_data(transitions, np.log(transitions.data))
        with np.errstate(divide="ignore"):
            return np.log(transitions) if logs else transitions
