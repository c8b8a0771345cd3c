"""What the known polytope and the confidence polytopes share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occufrl import _inputs, passes
from occufrl._inputs import Booleans, Floats, Integers, cached
from occufrl._late import cp
from occufrl.errors import InputError
from occufrl.models.episode import Episode
from occufrl.models.layout import Layout
from occufrl.passes.forms import LinearSystem, Network, RowSets, summing_matrix
from occufrl.polytopes import forbidding
from occufrl.polytopes.budgets import Budget, as_budgets, best_within, place_budgets
from occufrl.polytopes.geometry.base import Geometry
from occufrl.polytopes.geometry.points import NOTHING, Answer
from occufrl.polytopes.mixing import Mixture, Vertex
from occufrl.regularizers import SHANNON, Regularizer

__all__ = ["NOTHING", "LinearSystem", "Plan", "Polytope"]


@dataclass(frozen=True, eq=False)
class Plan:
    """A minimiser of a linear loss over a polytope, with the kernel that goes with it."""

    value: float
    policy: Floats
    occupancy: Floats
    _polytope: "Polytope"
    _rows: Floats
    #: λ ≥ 0, one for each `Budget`: the plan also minimises ⟨losses + Σ λ·cost, q⟩.
    budget_multipliers: Floats = field(default_factory=lambda: NOTHING)

    def __repr__(self) -> str:
        return f"Plan(value={self.value:.9g})"

    @property
    def transitions(self) -> list[Any]:
        """The kernel chosen, by layer."""
        return self._polytope._layers_of(self._rows)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Polytope(ABC):
    """The occupancy measures of all policies, under one kernel or under a set of kernels.

    `network` and `row_sets` are the flat form on which solvers work. `row_sets` is None when the
    kernel is known.
    """

    layout: Layout
    network: Network
    row_sets: RowSets | None
    # The end of a message, if a bound that the user did not set may be why a budget fails.
    _narrowed = ""

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(horizon={self.layout.horizon}, pairs={self._folded.n_pairs}, "
            f"transitions={self._folded._n_transitions})"
        )

    @cached
    def _folded(self) -> Network:
        """`network` for work that needs no single transition: those that repeat are stored once."""
        return self.network

    @abstractmethod
    def linear_system(self) -> LinearSystem:
        """The polytope's constraints on the reachable pairs."""

    @abstractmethod
    def violation(self, occupancy: ArrayLike) -> float:
        """The largest amount by which a table breaks a constraint of the polytope."""

    @abstractmethod
    def _layers_of(self, rows: Floats, *, logs: bool = False) -> list[Any]:
        """A kernel given on the network's transitions, shaped as a model's `transitions`."""

    @abstractmethod
    def _geometry(self, on_triples: bool = False) -> Geometry:
        """The kind of problem that a regularizer on the pairs, or on the triples, makes of it."""

    @abstractmethod
    def _reduced(self, layout: Layout, dropped: Booleans) -> "Polytope":
        """The polytope with this layout's actions, and no mass on some of the transitions."""

    def _may_reach(self, pairs: slice, moves: slice, deadly: Booleans) -> Booleans:
        return forbidding.row_totals(self.network, pairs, deadly) > 0

    def _must_reach(self, pairs: slice, moves: slice, deadly: Booleans) -> Booleans:
        """Which of the pairs put mass on a `deadly` transition under every plausible kernel."""
        return self._may_reach(pairs, moves, deadly)

    def _avoiding(self, losses: Floats, *, surely: bool = False) -> tuple["Polytope", Floats]:
        """What is left without the actions of infinite loss, and the finite losses."""
        table, forbidden = forbidding.finite_part(self.layout, losses)
        reaches = self._may_reach if surely else self._must_reach
        layout, dropped = forbidding.avoid(self.layout, self.network, forbidden, reaches)
        return self._reduced(layout, dropped), table

    def _occupancy(self, policy: Floats) -> Floats:
        """q of a checked policy, under the network's kernel."""
        return self.table(passes.occupancy(self._folded, policy.take(self._folded.pairs)))

    def _expected_visits(self, policy: Floats, episode: Episode) -> Floats:
        """The visits to each pair that were expected of this episode."""
        return self._occupancy(policy)

    def _extreme_occupancy(self, policy: Floats, sign: float) -> Floats:
        """The least (sign 1) or greatest (sign −1) plausible q. With a known kernel, both are q."""
        return self._occupancy(policy)

    def _reach(self, policy: Floats, states: Integers, sign: float) -> Floats:
        """The least or greatest plausible probability of visiting each of the states."""
        return np.asarray(self._occupancy(policy)[states].sum(axis=1))

    def _plan(self, loss: Floats, pessimistic: bool) -> tuple[Floats, Floats, Floats]:
        """V, Q and the chosen rows."""
        sign = -1.0 if pessimistic else 1.0
        return passes.plan(self._folded, self.row_sets, loss, NOTHING, NOTHING, sign)

    def _vertex(self, loss: Floats) -> Vertex:
        """The deterministic plan of least loss, for a loss on the network's pairs."""
        _, action_values, rows = self._plan(loss, False)
        return Vertex(*passes.greedy_flow(tuple(self.network), action_values, rows), rows)

    def _mixed(self, mixture: Mixture) -> Vertex:
        """The one policy and kernel that have the mixture's occupancy."""
        net, heaviest = self._folded, mixture.plans[0]
        if len(mixture.plans) == 1:
            return heaviest
        parts = mixture.weights[:, None] * [plan.occupancy for plan in mixture.plans]
        occupancy = parts.sum(axis=0)
        mass = np.bincount(net.owner, occupancy)[net.owner]
        policy = np.divide(occupancy, mass, out=heaviest.policy.copy(), where=mass > 0)
        if not heaviest.rows.size:
            return Vertex(policy, occupancy, heaviest.rows)
        parts[0, occupancy == 0] = 1
        shares = (parts / parts.sum(axis=0))[:, net.sources()]
        rows = (shares * [plan.rows for plan in mixture.plans]).sum(axis=0)
        return Vertex(policy, occupancy, rows)

    def contains(self, occupancy: ArrayLike, *, tol: float = 1e-9) -> bool:
        """Whether the table breaks no constraint of the polytope by more than `tol`."""
        return self.violation(occupancy) <= _inputs.nonnegative("tol", tol)

    def policy(self, occupancy: ArrayLike) -> Floats:
        """π(a|x) = q(x,a) / Σ_b q(x,b), and uniform where that sum is 0."""
        table = self.layout.as_table(occupancy, "occupancy")
        # Conic solvers return entries just below 0.
        self.layout.refuse(table < -1e-6, table, "occupancy", "it cannot be negative")
        weights = table.clip(0) * self.layout.available
        mass = weights.sum(axis=1, keepdims=True)
        policy = self.layout.uniform_policy.copy()
        np.divide(weights, mass, out=policy, where=mass > 0)
        return policy

    def minimize(
        self, losses: ArrayLike, *, pessimistic: bool = False, constraints: Sequence[Budget] = ()
    ) -> Plan:
        """min ⟨q, losses⟩ by backward induction. A loss of np.inf forbids its action.

        An uncertain kernel is chosen for the policy, or against it if `pessimistic`. With
        `constraints` this is the linear program under those budgets, whose policy may randomise.
        """
        budgets = as_budgets(constraints)
        if budgets and pessimistic and self.row_sets is not None:
            raise InputError(
                "pessimistic=True cannot take constraints: each cost has its own worst kernel, so "
                'that is no linear program. Leave one out, or see the safe learner "dope"'
            )
        given = _inputs.floats("losses", losses)
        polytope, table = (
            self._avoiding(given, surely=pessimistic)
            if forbidding.forbids(given)
            else (self, self.layout.as_table(given))
        )
        net = polytope._folded
        loss, prices = table.take(net.pairs), NOTHING
        if budgets:
            placed = place_budgets(polytope, budgets)
            mixture = best_within(polytope, loss, placed)
            prices = placed.prices(mixture)
            choice, occupancy, rows = polytope._mixed(mixture)
            value, values = float(loss @ occupancy), np.zeros(net.n_states)
        else:
            values, action_values, rows = polytope._plan(loss, pessimistic)
            best = np.flatnonzero(action_values == values[net.owner])
            choice = np.zeros(net.n_pairs)
            choice[best[np.unique(net.owner[best], return_index=True)[1]]] = 1
            value = float(net.initial @ values[: len(net.initial)])
        with np.errstate(divide="ignore"):
            point = polytope._geometry().follow(Answer(np.log(choice), values, 0, np.log(rows)))
        policy = polytope._policy_table(choice)
        if polytope is not self:
            point = self._geometry().embed(point, polytope, policy)
            rows = np.exp(point.log_transitions)
        return Plan(value, policy, self.table(point.occupancy), self, rows, prices)

    def least_value(self, loss: Floats, triple_loss: Floats = NOTHING) -> float:
        """The value of `minimize`, for losses on the network's pairs and transitions."""
        values, _, _ = passes.plan(self._folded, self.row_sets, loss, triple_loss, NOTHING, 1.0)
        return float(self._folded.initial @ values[: len(self._folded.initial)])

    def to_cvxpy(self) -> tuple[Any, list[Any]]:
        """(q, constraints) for your own cvxpy problem. q has shape (n_states, n_actions).

        Unreachable and unavailable pairs are the constant 0, so apply a logarithm to
        `q[polytope.reachable]` only.
        """
        system = self.linear_system()
        z = cp.Variable(system.equalities.shape[1], nonneg=True)
        return self._cvxpy_table(z), system.constrain(z)

    def ftrl_problem(
        self,
        losses: ArrayLike,
        *,
        eta: ArrayLike,
        regularizer: Regularizer | str = SHANNON,
        on: str = "pairs",
    ) -> tuple[Any, Any]:
        """(q, problem): min ⟨q, η·losses⟩ + ψ(q) as a `cvxpy.Problem`. Solving it fills q."""
        geometry = self._geometry(
            _inputs.one_of("value of on", on, ("pairs", "triples")) != "pairs"
        )
        cost, placed, shift, _ = geometry.place_objective(
            self.layout.as_table(losses), eta, regularizer
        )
        z, objective, system, signs = geometry.cone_form(cost, placed)
        return self._cvxpy_table(z), cp.Problem(
            cp.Minimize(objective + shift.sum()), system + signs
        )

    @property
    def reachable(self) -> Booleans:
        """The pairs that are positive at some point of the polytope."""
        return self.table(np.ones(self._folded.n_pairs)).astype(bool)

    def table(self, values: Floats, fill: float = 0.0) -> Floats:
        """Values on the network's pairs as an (n_states, n_actions) table."""
        table = np.full(self.layout.shape, fill) if fill else np.zeros(self.layout.shape)
        table.ravel()[self._folded.pairs] = values
        return table

    def _policy_table(self, policy: Floats) -> Floats:
        """As `table`, with the uniform policy at unreachable states."""
        table = self.layout.uniform_policy.copy()
        table.ravel()[self._folded.pairs] = policy
        return table

    def _cvxpy_table(self, z: Any) -> Any:
        """As `table`, for the variable of the linear system."""
        spread = summing_matrix(self._folded.pairs, self.layout.available.size)
        return cp.reshape(spread @ z[: self._folded.n_pairs], self.layout.shape, order="C")

    def _sign_violation(self, table: Floats) -> float:
        """How far a table is from being non-negative, and 0 where nothing can flow."""
        return float(np.where(self.reachable, -table, np.abs(table)).max(initial=0.0))
