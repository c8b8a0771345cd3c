"""The confidence polytopes Ω_t: occupancy measures under any plausible kernel."""

from abc import abstractmethod
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from occufrl import _inputs
from occufrl._inputs import Floats, Integers
from occufrl._late import optimize
from occufrl.errors import InputError, SolverError
from occufrl.models import layers as _layers
from occufrl.models.layered import MDP
from occufrl.models.layers import per_entry, values_on, with_data
from occufrl.models.layout import Layout
from occufrl.models.network import build_network
from occufrl.passes.forms import Network, RowSets, summing_matrix
from occufrl.polytopes import kernels
from occufrl.polytopes.base import LinearSystem, Polytope
from occufrl.polytopes.geometry.base import Geometry
from occufrl.polytopes.geometry.optimistic_kernel import transition_keys
from occufrl.polytopes.geometry.pairs import Pairs
from occufrl.polytopes.geometry.triples import Triples

# A run asks each of a learner's sets whether it covers one model. That model's rows on their
# transitions, and the mass that it has elsewhere, are kept here, out of the learner's sight.
_ROWS_OF: WeakKeyDictionary[MDP, tuple[Integers, Floats, float]] = WeakKeyDictionary()


class ConfidencePolytope(Polytope):
    """Ω_t = {q^(π,P) : π is a policy and each row of P is plausible}."""

    row_sets: RowSets
    _inside: sparse.csr_array  # a plausible kernel that is positive wherever any is
    _entries: Integers  # which of its entries are the network's transitions
    _dense: bool

    @abstractmethod
    def _row_constraints(self, mass: sparse.csr_array) -> tuple[list[list[Any]], list[list[Any]]]:
        """Block rows of the equalities and inequalities. `mass` gives each triple its q(x,a)."""

    @abstractmethod
    def _pull_inside(self, rows: Floats) -> Floats:
        """Plausible rows close to the given distributions."""

    @abstractmethod
    def _row_violation(self, rows: Floats) -> float:
        """How far distributions on the network's transitions are from being plausible."""

    def upper_occupancy(self, policy: ArrayLike, *, states: ArrayLike | None = None) -> Floats:
        """The largest plausible q(x,a) of each pair, or only the rows of the given states."""
        return self._occupancy_bound(policy, states, -1.0)

    def lower_occupancy(self, policy: ArrayLike, *, states: ArrayLike | None = None) -> Floats:
        """The smallest plausible q(x,a) of each pair, or only the rows of the given states."""
        return self._occupancy_bound(policy, states, 1.0)

    def _extreme_occupancy(self, policy: Floats, sign: float) -> Floats:
        return self._reach(policy, np.arange(len(policy)), sign)[:, None] * policy

    def _reach(self, policy: Floats, states: Integers, sign: float) -> Floats:
        net, targets = self.network, self._network_state[states]
        bounds = kernels.extreme_reach(
            tuple(net), self.row_sets, self._leaders, policy.take(net.pairs), targets.clip(0), sign
        )
        return bounds * (targets >= 0)

    def covers(self, mdp: MDP, *, tol: float = 1e-9) -> bool:
        """Whether the model's row is plausible at every reachable pair."""
        theirs, ours = (
            (one.layer_sizes, one.n_actions, one.has_cycles) for one in (mdp.layout, self.layout)
        )
        if theirs != ours:
            raise InputError("the model and the polytope must have the same layers and actions")
        if (known := _ROWS_OF.get(mdp)) is None or known[0] is not self._keys:
            rows = values_on(self._inside, mdp.kernel)[self._entries]
            known = self._keys, rows, float(np.abs(self._row_sums(rows) - 1).max(initial=0.0))
            _ROWS_OF[mdp] = known
        _, rows, outside = known
        return bool(max(outside, self._row_violation(rows)) <= tol)

    def violation(self, occupancy: ArrayLike) -> float:
        """The flow equations' least residual under a plausible kernel, by a linear program."""
        table = self.layout.as_table(occupancy, "occupancy")
        q, n_states = table.take(self.network.pairs).clip(0), self.network.n_states
        equalities, start, inequalities = self.linear_system()
        balance, error = equalities[:n_states], -np.ones((n_states, 1))
        exact = equalities[n_states:]
        result = optimize.linprog(
            np.append(np.zeros(equalities.shape[1]), 1.0),
            A_ub=sparse.block_array([[balance, error], [-balance, error], [inequalities, None]]),
            b_ub=np.r_[start[:n_states], -start[:n_states], np.zeros(inequalities.shape[0])],
            A_eq=sparse.hstack([exact, sparse.csr_array((exact.shape[0], 1))]),
            b_eq=start[n_states:],
            bounds=[*zip(q, q, strict=True), *[(0, None)] * (equalities.shape[1] - len(q) + 1)],
            options={"primal_feasibility_tolerance": 1e-10, "presolve": False},
        )
        if not result.success:
            raise SolverError(f"the linear program for membership failed: {result.message}")
        return max(float(result.fun), self._sign_violation(table))

    def linear_system(self) -> LinearSystem:
        net = self.network
        mass = summing_matrix(net.sources(), net.n_pairs).T.tocsr()
        moving = slice(net.n_moving_pairs)
        flow = [
            summing_matrix(net.owner, net.n_states),
            -self.layout.discount * summing_matrix(net.out_state, net.n_states),
        ]
        marginal = [-sparse.eye_array(net.n_pairs, format="csr")[moving], mass.T.tocsr()[moving]]
        equalities, inequalities = self._row_constraints(mass)
        padding = [None] * (len(inequalities[0]) - 2)
        blocks = [[*flow, *padding], [*marginal, *padding], *equalities]
        matrix = sparse.block_array(blocks + inequalities, format="csr")
        split = sum(row[0].shape[0] for row in blocks)
        start = np.pad(net.initial, (0, split - len(net.initial)))
        return LinearSystem(matrix[:split], start, matrix[split:])

    def transitions(self, triples: Any) -> Any:
        """P(x′|x,a) = q(x,a,x′) / q(x,a), and some plausible row where q(x,a) = 0."""
        flows = values_on(self._inside, _layers.join("triples", triples, self.layout))
        return self._layers_of(self._normalised(flows[self._entries]))

    def _geometry(self, on_triples: bool = False) -> Geometry:
        return Triples(self) if on_triples else Pairs(self)

    def _joined(self, values: Floats) -> sparse.csr_array:
        """Values on the network's transitions as a matrix, with a plausible kernel elsewhere."""
        data = self._inside.data.copy()
        data[self._entries] = values
        return with_data(self._inside, data)

    def _plausible_rows(self, flows: Floats) -> Floats:
        """The kernel of the polytope closest to what inexact flows on the transitions suggest."""
        return self._pull_inside(self._normalised(flows.clip(0)))

    def _layers_of(self, rows: Floats, *, logs: bool = False) -> Any:
        data = np.log(self._inside.data) if logs else self._inside.data.copy()
        data[self._entries] = rows
        return self._by_layer(with_data(self._inside, data), -np.inf if logs else 0.0)

    def _by_layer(self, matrix: sparse.csr_array, fill: float = 0.0) -> Any:
        """A joined matrix, shaped as the polytope's transitions were given."""
        return _layers.split(matrix, self.layout, dense=self._dense, fill=fill)

    def _network_of(self, layout: Layout, inside: sparse.csr_array) -> Network:
        return build_network(layout, inside)

    def _store(
        self, layout: Layout, inside: sparse.csr_array, lower: Floats, upper: Floats, dense: bool
    ) -> None:
        """Keep the entries of `inside` that are positive, and their bounds."""
        positive = inside.data > 0
        inside = inside.copy()
        inside.eliminate_zeros()
        network = self._network_of(layout, inside)
        used = np.zeros(inside.shape[0], dtype=bool)
        used[network.pairs] = True
        entries = np.flatnonzero(per_entry(inside, used))
        bounds = RowSets(lower[positive][entries], upper[positive][entries], np.empty(0))
        vars(self).update(
            layout=layout,
            network=network,
            row_sets=bounds,
            _inside=inside,
            _entries=entries,
            _dense=dense,
        )

    @cached_property
    def _network_state(self) -> Integers:
        """Each state's number in the network, or −1 if it is unreachable."""
        numbers = np.full(self.layout.n_states, -1)
        numbers[self.network.pairs // self.layout.n_actions] = self.network.owner
        return numbers

    @cached_property
    def _leaders(self) -> Integers:
        """For each pair, the first one of its layer that has the same set of rows."""
        return kernels.find_leaders(self.network, self.row_sets)

    @cached_property
    def _keys(self) -> Integers:
        """Where each transition lies in a flattened kernel."""
        return transition_keys(self)

    @cached_property
    def _sources(self) -> Integers:
        return self.network.sources()

    def _row_sums(self, values: Floats) -> Floats:
        sums = np.bincount(self._sources, values, self.network.n_moving_pairs)
        return sums.astype(np.float64, copy=False)

    def _normalised(self, flows: Floats) -> Floats:
        sums = self._row_sums(flows)[self._sources]
        return np.divide(flows, sums, out=self.network.out_probability.copy(), where=sums > 0)

    def _occupancy_bound(self, policy: ArrayLike, states: ArrayLike | None, sign: float) -> Floats:
        table, n_states = self.layout.as_policy(policy), self.layout.n_states
        rows = np.arange(n_states) if states is None else np.asarray(states)
        if rows.ndim != 1 or rows.dtype.kind not in "iu" or ((rows < 0) | (rows >= n_states)).any():
            raise InputError(f"states must be a list of row indices from 0 to {n_states - 1}")
        bounds: Floats = self._reach(table, rows, sign)[:, None] * table[rows]
        return bounds


def possible_transitions(layout: Layout, support: Any) -> sparse.csr_array:
    """A joined matrix of ones on the support, or on all of each next layer if that is None."""
    if support is None and layout.has_cycles:
        _inputs.check_size(1, layout.available.size, layout.available.size * layout.n_states)
        support = np.ones((*layout.shape, layout.n_states), dtype=bool)
    elif support is None:
        sizes = layout.layer_sizes
        shapes = [(sizes[h], layout.n_actions, sizes[h + 1]) for h in range(layout.horizon - 1)]
        total = sum(here * actions * there for here, actions, there in shapes)
        _inputs.check_size(layout.horizon, layout.available.size, total)
        support = [np.ones(shape, dtype=bool) for shape in shapes]
    allowed = _layers.join("support", support, layout)
    allowed.data[:] = 1
    rule = "each available action needs a possible next state"
    _layers.checked_row_sums("support", allowed, layout, lambda sums: 1 - sums, rule)
    return allowed


def require_horizon_or_discount(layout: Layout) -> None:
    if layout.has_cycles and (layout.average or layout.at_goal.any()):
        raise InputError(
            "a confidence set needs a model with a horizon, or with a discount and no goal; load "
            "the source with --horizon or --discount alone (horizon=, discount= in Python)"
        )


def layout_for(name: str, layers: Any, layout: Layout | None) -> Layout:
    if isinstance(layout, Layout):
        require_horizon_or_discount(layout)
        return layout
    if layout is not None:
        raise InputError(f"layout must be a Layout such as mdp.layout, not {type(layout).__name__}")
    sizes, n_actions = _layers.infer_sizes(_layers.as_layers(name, layers))
    if sizes[0] > 1:
        raise InputError(
            f"the first layer has {sizes[0]} states; give layout=, which has the initial "
            "distribution"
        )
    return Layout(sizes, n_actions)
