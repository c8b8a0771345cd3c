"""The occupancy polytope of a model without a horizon."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from occufrl import _inputs, passes
from occufrl._inputs import Floats, cached
from occufrl._late import optimize
from occufrl.errors import InputError, SolverError
from occufrl.models import layers as _layers
from occufrl.models.episode import Episode
from occufrl.models.stationary import NEGATIVE_CYCLE, StationaryMDP
from occufrl.models.walks import block_visits
from occufrl.passes.forms import LinearSystem, summing_matrix
from occufrl.polytopes import forbidding
from occufrl.polytopes.base import NOTHING, Plan, Polytope
from occufrl.polytopes.budgets import Budget, as_budgets, best_within, cost_tables, place_budgets
from occufrl.polytopes.geometry.cyclic import Bounded, Cyclic
from occufrl.polytopes.known import OccupancyPolytope
from occufrl.polytopes.mixing import Vertex

_TOLERANCES = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
_INFEASIBLE, _UNBOUNDED = 2, 3  # statuses of linprog


class _NegativeCycle(InputError):
    """A linear loss has no minimum."""


class CyclicPolytope(OccupancyPolytope):
    """{q ≥ 0 : Σ_a q(x′,a) = initial(x′) + γ Σ q(x,a) P(x′|x,a)}, within the model's `max_length`.

    `OccupancyPolytope(mdp)` gives this for a `StationaryMDP`. q is 0 at a goal. With average
    reward, Σq = 1 takes the place of `initial`, and q is 0 at transient states.
    """

    mdp: StationaryMDP  # type: ignore[assignment]

    def __init__(self, mdp: StationaryMDP) -> None:
        vars(self).update(mdp=mdp, layout=mdp.layout, network=mdp.network, row_sets=None)

    def __repr__(self) -> str:
        return f"OccupancyPolytope({self.mdp!r})"

    @cached
    def _bound(self) -> float | None:
        """The bound on Σq, if any."""
        return self.mdp.max_length

    @cached
    def _for_plans(self) -> "CyclicPolytope":
        """The polytope without a bound that the user did not set, which only steps need."""
        twin = CyclicPolytope(self.mdp)
        vars(twin).update(_bound=self.mdp._max_length)
        return twin

    @property
    def _narrowed(self) -> str:  # type: ignore[override]
        if self._bound == self.mdp._max_length:
            return ""
        return f", within the default max_length of {self._bound:g}; give max_length= for more"

    def _least_values(self, tables: Floats) -> Floats:
        """The value of `minimize` for each row of flat tables. One equal to the last is reused."""
        changed = np.append(True, (tables[1:] != tables[:-1]).any(axis=1))
        losses = tables[changed].take(self._folded.pairs, axis=1)
        least = np.array([self._for_plans.least_value(one) for one in losses])
        return np.asarray(least[changed.cumsum() - 1])

    def _occupancy(self, policy: Floats) -> Floats:
        return self.mdp.occupancy(policy)

    def _expected_visits(self, policy: Floats, episode: Episode) -> Floats:
        """With average reward, those of a block depend on where it began."""
        if self.layout.average:
            return block_visits(self.mdp, policy, episode)
        return self.mdp.occupancy(policy)

    def _state_masses(self, policies: Floats) -> Floats:
        return np.array([self.mdp.occupancy(policy).sum(axis=1) for policy in policies])

    def constraint_matrix(self) -> tuple[sparse.csr_array, Floats]:
        """(A, b) with A @ q.ravel() = b. The bound on the length is not among them.

        A has a row for each state but the goals, then with average reward one for Σq = 1, and
        then one that holds each other pair at 0.
        """
        mdp, size = self.mdp, self.layout.available.size
        flow = summing_matrix(np.arange(size) // mdp.n_actions, mdp.n_states)
        flow = sparse.csr_array(flow - mdp.discount * mdp.kernel.T)[~mdp.at_goal]
        start = self.layout.initial[~mdp.at_goal]
        if mdp.average:
            flow, start = _normalised(flow)
        idle = sparse.eye_array(size, format="csr")[~mdp.reachable.ravel()]
        return sparse.vstack([flow, idle], format="csr"), np.pad(start, (0, idle.shape[0]))

    def violation(self, occupancy: ArrayLike) -> float:
        """As for layers. Mass on a cycle that no episode enters counts too: no policy has it."""
        broken, net = super().violation(occupancy), self.network
        if self.mdp.average:
            return broken
        q = self.layout.as_table(occupancy, "occupancy").take(net.pairs)
        entered = passes.trace_paths(tuple(net), np.where(q > 0, 0.0, -np.inf)) > -np.inf
        stray = float(q[~entered[net.owner]].max(initial=0.0))
        return max(broken, stray, float(q.sum()) - (self.mdp._max_length or np.inf))

    def linear_system(self) -> LinearSystem:
        system = super().linear_system()
        if self.mdp.average:
            return LinearSystem(*_normalised(system.equalities), system.inequalities)
        if self._bound is None:
            return system
        # What exits equals what starts, which makes Σq ≤ bound homogeneous.
        row = 1 / self._bound - self.mdp._chains.exits / self.network.initial.sum()
        return system._replace(inequalities=sparse.csr_array(row[None]))

    def to_cvxpy(self) -> tuple[Any, list[Any]]:
        """As for layers. The length is bounded only if the model was given a `max_length`."""
        return Polytope.to_cvxpy(self._for_plans)

    def minimize(
        self, losses: ArrayLike, *, pessimistic: bool = False, constraints: Sequence[Budget] = ()
    ) -> Plan:
        """min ⟨q, losses⟩ by policy iteration. A loss of np.inf forbids its action.

        Under `constraints`, or where a given `max_length` binds, the policy may randomise.
        """
        polytope, table = self._avoiding(_inputs.floats("losses", losses))
        polytope, mdp = polytope._for_plans, polytope.mdp
        loss = table.take(polytope.network.pairs)
        if budgets := as_budgets(constraints):
            best, prices = polytope._best_within(loss, budgets)
        elif mdp.average:  # which also refuses if it pays to stay among the transient states
            policy = mdp.best_policy(table)
            occupancy = mdp.occupancy(policy)
            return Plan(float(np.vdot(table, occupancy)), policy, occupancy, self, NOTHING)
        else:
            best, prices = polytope._vertex(loss), NOTHING
        policy, occupancy = polytope._realised(best.occupancy, best.policy)
        if np.abs(occupancy - best.occupancy).max() > 1e-6 * occupancy.sum():
            raise InputError(
                _split(float(loss @ best.occupancy)) if mdp.average else NEGATIVE_CYCLE
            )
        policy, table = polytope._policy_table(policy), polytope.table(occupancy)
        return Plan(float(loss @ occupancy), policy, table, self, NOTHING, prices)

    def least_value(self, loss: Floats, triple_loss: Floats = NOTHING) -> float:
        return float(loss @ self._vertex(loss).occupancy)

    def _best_within(self, loss: Floats, budgets: Sequence[Budget]) -> tuple[Vertex, Floats]:
        """The best point under budgets, and their prices."""
        try:
            placed = place_budgets(self, budgets)
            mixture = best_within(self, loss, placed)
            return self._mixed(mixture), placed.prices(mixture)
        except _NegativeCycle:  # no mixture of plans holds such a cycle, but a budget may bound it
            costs = cost_tables(self.layout, budgets).reshape(len(budgets), -1)
            limits = np.array([budget.limit for budget in budgets])
            return self._linear_program(loss, costs.take(self.network.pairs, axis=1), limits)

    def _vertex(self, loss: Floats) -> Vertex:
        """Where the bound on the length has a say, the occupancy may hold a circulation."""
        if (plan := self.mdp._chains.plan(loss)) is not None:
            _, choice = plan
            policy, occupancy = self._realised(choice, choice)
            if occupancy.sum() <= (self._bound or np.inf):
                return Vertex(policy, occupancy, NOTHING)
        if self._bound is None:
            raise _NegativeCycle(NEGATIVE_CYCLE)
        return self._linear_program(loss, np.ones((1, len(loss))), np.array([self._bound]))[0]

    def _realised(self, flows: Floats, elsewhere: Floats) -> tuple[Floats, Floats]:
        """The policy of these flows, which is `elsewhere` where they are 0, and its own q."""
        owner, weights = self.network.owner, flows.clip(0)
        weights = np.where(np.bincount(owner, weights)[owner] > 0, weights, elsewhere)
        with np.errstate(divide="ignore"):
            point = self._geometry().point_of(np.log(weights))
        return point.policy, point.occupancy

    def _linear_program(self, loss: Floats, costs: Floats, limits: Floats) -> tuple[Vertex, Floats]:
        """argmin ⟨q, loss⟩ with costs·q ≤ limits, and the prices of those."""
        system, unit = self.linear_system(), np.abs(loss).max() or 1.0
        result = optimize.linprog(
            loss / unit, costs, limits, system.equalities, system.start, options=_TOLERANCES
        )
        if result.status == _UNBOUNDED:
            raise InputError(NEGATIVE_CYCLE)
        if result.status == _INFEASIBLE:
            raise InputError("no policy meets the budgets")
        if not result.success:
            raise SolverError(f"the linear program failed: {result.message}")
        way_out = np.bincount(self.mdp._chains.way_out, minlength=len(loss)).astype(np.float64)
        return Vertex(way_out, result.x, NOTHING), -unit * result.ineqlin.marginals

    def _geometry(self, on_triples: bool = False) -> Cyclic:  # type: ignore[override]
        if on_triples:
            raise InputError('on="triples" needs a confidence polytope, which needs a horizon')
        return self._cyclic

    @cached
    def _cyclic(self) -> Cyclic:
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


def _normalised(flow: sparse.csr_array) -> tuple[sparse.csr_array, Floats]:
    """The flow equations of a walk without a start, and Σq = 1."""
    rows, size = flow.shape
    return sparse.vstack([flow, np.ones((1, size))], format="csr"), np.append(np.zeros(rows), 1.0)


def _split(value: float) -> str:
    return (
        f"the linear program has the value {value:.9g}, but its answer is no policy's own: it "
        "shares the time among classes of states and never moves between them. A step with a "
        "large eta comes close to it, with a policy that seldom moves between them"
    )
