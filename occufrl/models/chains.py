"""Following, evaluating and improving policies on a network with cycles."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from occufrl import passes
from occufrl._inputs import Booleans, Floats, Integers, frozen
from occufrl.errors import InputError, SolverError
from occufrl.models import elimination, ending
from occufrl.passes.forms import Flat, Network, rows_of

MAX_IMPROVEMENTS = 10_000
_MAX_RESCALINGS = 40
# An iteration's error is its residual times the steps before a visit, which must be fewer.
_MOST_STEPS = 1e6


class Flow(NamedTuple):
    """A policy and its occupancy."""

    policy: Floats
    log_policy: Floats
    log_mass: Floats
    occupancy: Floats


class Graph:
    """Which states lead to which. The order of elimination is found once, for every policy."""

    def __init__(self, net: Network) -> None:
        self.start, self.heads = frozen(net.out_start[net.first_pair]), net.out_state
        self.operations, self.methods = elimination.effort(self.start, self.heads)
        self._net = net

    @cached_property
    def pattern(self) -> Flat:
        return elimination.pattern(self.start, self.heads)

    @cached_property
    def sparse_pattern(self) -> Flat:
        """The `pattern` if its factors are sparse and quick to find, or else an empty one."""
        if self.methods[0] and 4 * len(self.pattern[2]) < self._net.n_states**2:
            return self.pattern
        return elimination.NO_PATTERN

    @cached_property
    def sources(self) -> Integers:
        """The pair that each transition leaves."""
        return self._net.sources()

    @cached_property
    def entering(self) -> tuple[Integers, Integers]:
        """The states that each transition leaves and enters, in the order of `in_pair`."""
        return frozen(self._net.owner[self._net.in_pair]), rows_of(self._net.in_start)


class Chains:
    """The linear algebra of one network. Episodes end after a pair with the chance `exits`."""

    def __init__(self, network: Network, exits: Floats, graph: Graph | None = None) -> None:
        self.network, self.arrays, self.exits = network, tuple(network), frozen(exits)
        self.graph = graph or Graph(network)

    def __reduce__(self) -> tuple[Any, ...]:
        # Copies of read-only arrays are writable, for which Numba would compile again.
        return Chains, (self.network, self.exits)

    @staticmethod
    def of(
        kernel: sparse.csr_array, usable: Booleans, initial: Floats, discount: float
    ) -> "Chains":
        """For the episodes that end on leaving the usable pairs' states, or by the discount."""
        return Chains.on(ending.cyclic_network(kernel, usable, initial, discount), kernel, discount)

    @staticmethod
    def on(network: Network, kernel: sparse.csr_array, discount: float) -> "Chains":
        """For a network that was made from this kernel."""
        outside = np.ones(kernel.shape[1])
        outside[network.pairs // (kernel.shape[0] // kernel.shape[1])] = 0
        return Chains(network, 1 - discount + discount * (kernel @ outside)[network.pairs])

    def cut_at(self, states: Integers, initial: Floats) -> "Chains":
        """For the episodes from `initial` that also end on entering one of these states."""
        net, graph, going = self.network, self.graph, np.ones(len(initial))
        going[states] = 0
        onward = net.out_probability * going.take(net.out_state)
        network = net._replace(
            initial=frozen(initial.copy()),
            out_probability=frozen(onward),
            in_probability=frozen(net.in_probability * going.take(graph.entering[1])),
        )
        stopped = np.bincount(graph.sources, net.out_probability - onward, net.n_pairs)
        return Chains(network, self.exits + stopped, graph)

    @cached_property
    def kernel(self) -> sparse.csr_array:
        """γP, of shape (n_pairs, n_states)."""
        return self.network.kernel()

    @cached_property
    def least_exit(self) -> float:
        return float(self.exits.min())

    @cached_property
    def without_loops(self) -> tuple[Network, Floats]:
        """The network with 0 for each self loop, and the chance that each pair leaves its state."""
        net, sources = self.network, self.graph.sources
        onward = net.out_probability * (net.owner.take(sources) != net.out_state)
        inward = net.in_probability * np.not_equal(*self.graph.entering)
        leaving = self.exits + np.bincount(sources, onward, net.n_pairs)
        return net._replace(out_probability=frozen(onward), in_probability=frozen(inward)), leaving

    def value_drops(self, values: Floats) -> Floats:
        """v(x) − Σ P(x′|x,a) v(x′)."""
        return passes.value_drops(self.arrays, self.exits, values)

    def follow(self, log_weights: Floats) -> Flow | None:
        """The flow of the policy in proportion to the weights, or None if it is not finite."""
        net = self.network
        policy, log_policy, log_sums = passes.normalise(net.first_pair, log_weights)
        # Weights that are no policy already are likely to be q.
        is_policy = abs(log_sums.item(0)) + abs(log_sums.item(-1)) < 1e-12
        if (log_mass := self.log_masses(log_policy, None if is_policy else log_sums)) is None:
            return None
        finite = passes.fill_occupancy(net.owner, log_policy, log_mass, q := np.empty(net.n_pairs))
        return Flow(policy, log_policy, log_mass, q) if finite else None

    def log_masses(self, log_policy: Floats, guess: Floats | None = None) -> Floats | None:
        """ln Σ_a q(x,a), exact however small, or None if the policy circles for ever.

        A `guess` of it can only save time.
        """
        for direct in self.graph.methods:
            log_mass = passes.trace_paths(self.arrays, log_policy)
            if not direct:
                if self._iterate_masses(log_policy, log_mass, guess):
                    return log_mass
                continue
            given = self.arrays, self.graph.pattern, self.exits, log_policy, log_mass
            if passes.eliminate_masses(*given) or passes.eliminate_log_masses(*given):
                return log_mass
        return None

    def _iterate_masses(self, log_policy: Floats, log_mass: Floats, guess: Floats | None) -> bool:
        """Improve `log_mass`. The unknown is m over its last estimate, which cannot underflow."""
        from occufrl.numerics.gauss_seidel import iterate

        (net, leaving), (tails, heads) = self.without_loops, self.graph.entering
        reached, ones = log_mass > -np.inf, np.ones(net.n_states)
        diagonal = np.where(reached, np.bincount(net.owner, np.exp(log_policy) * leaving), 1.0)
        traced = log_mass.copy()
        if guess is not None:  # it has the first attempt
            np.fmax(guess, traced, out=log_mass, where=reached)
        for attempt in range(guess is None, _MAX_RESCALINGS if diagonal.all() else 0):
            if attempt == 1:
                log_mass[:] = traced
            if attempt:
                passes.sweep_in_logs(self.arrays, log_policy, log_mass)
            scale = np.where(reached, log_mass, np.inf)
            shares = log_mass.take(tails) + log_policy.take(net.in_pair) - scale.take(heads)
            weights = net.in_probability * np.exp(np.minimum(shares, 300.0))
            matrix, ratio = (net.in_start, tails, weights, diagonal), ones.copy()
            start = np.where(reached, net.initial * np.exp(np.minimum(-scale, 300.0)), 1.0)
            solved = iterate(matrix, start, ones, 0.0, ratio)
            log_mass += np.log(
                ratio, where=(ratio > 1e-6) & (ratio < 1e100), out=np.zeros(len(ones))
            )
            if solved and ratio.min() > 1 / 30 and ratio.max() < 30:
                if self.least_exit * _MOST_STEPS > 1:
                    return True
                steps = ones.copy()
                return iterate(matrix, diagonal, ones, 1e-3, steps) and steps.max() < _MOST_STEPS
        return False

    def values(self, policy: Floats, losses: Floats, unit: Floats | None = None) -> Floats | None:
        """V for each row of `losses`, or None if the policy circles for ever.

        `unit` is what each state's error in V counts against, if the solve iterates.
        """
        for direct in self.graph.methods:
            values = np.array([self._by_state(policy * row) for row in losses])
            if direct:
                given = self.arrays, self.graph.pattern, self.exits, policy, values
                solved = passes.eliminate_values(*given)
            else:
                solved = self._iterate_values(policy, values, unit)
            if solved and np.isfinite(values).all():
                return values
        return None

    def _by_state(self, by_pair: Floats) -> Floats:
        return np.asarray(np.bincount(self.network.owner, by_pair), dtype=np.float64)

    def _iterate_values(self, policy: Floats, values: Floats, unit: Floats | None) -> bool:
        from occufrl.numerics.gauss_seidel import iterate

        (net, leaving), graph = self.without_loops, self.graph
        weights = policy.take(graph.sources) * net.out_probability
        matrix = graph.start, graph.heads, weights, self._by_state(policy * leaving)
        unit = np.ones(net.n_states) if unit is None else unit
        return all(iterate(matrix, row.copy(), unit, 0.0, row) for row in values)

    def plan(self, loss: Floats) -> tuple[Floats, Floats] | None:
        """V* and a policy that has it, by policy iteration. None if a cycle has a negative loss."""
        choice, losses = self.way_out.copy(), np.array([loss, np.abs(loss)])
        for _ in range(MAX_IMPROVEMENTS):
            policy = np.zeros(self.network.n_pairs)
            policy[choice] = 1
            if (found := self.values(policy, losses)) is None:
                return None
            values, sizes = found
            if not self._improve(loss, values, sizes, choice):
                return values, policy
        raise SolverError(f"policy iteration did not settle in {MAX_IMPROVEMENTS} rounds")

    def _improve(self, loss: Floats, values: Floats, sizes: Floats, choice: Integers) -> bool:
        if not self.graph.methods[0]:
            sizes = sizes + sizes.mean()  # an iteration's error is spread over all states
        return passes.improve(self.arrays, loss, sizes, values.copy(), choice)

    @cached_property
    def way_out(self) -> Integers:
        """A pair for each state, such that episodes end: the likeliest way to the end."""
        net = self.network
        n, ends = net.n_states, np.flatnonzero(self.exits > 1e-14)
        if len(ends) == net.n_pairs:
            return net.first_pair[:-1].astype(np.int64)
        pairs, root = n + np.arange(net.n_pairs), n + net.n_pairs
        tails = np.concatenate([net.out_state, pairs, np.full(len(ends), root)])
        heads = np.concatenate([n + net.sources(), net.owner, n + ends])
        chances = np.concatenate([net.out_probability, np.ones(net.n_pairs), self.exits[ends]])
        edges = 1e-3 - np.log(chances[chances > 0]), (tails[chances > 0], heads[chances > 0])
        back = sparse.csr_matrix(edges, (root + 1, root + 1))
        before = csgraph.dijkstra(back, indices=root, return_predecessors=True)[1]
        if before[:n].min() < 0:
            raise InputError(
                "episodes are too long to compute with: at some state, every way to end them has "
                "a probability below 1e-14; give a discount"
            )
        return np.asarray(before[:n] - n, dtype=np.int64)


def plan_everywhere(
    kernel: sparse.csr_array, usable: Booleans, losses: Floats, discount: float
) -> tuple[Floats, Floats] | None:
    """`Chains.plan` from every state, as tables. V is ∞ at a state without a usable pair."""
    values, policy = np.full(len(usable), np.inf), np.zeros(usable.shape)
    if usable.any():
        chains = Chains.of(kernel, usable, np.ones(len(usable)), discount)
        if (found := chains.plan(losses.take(chains.network.pairs))) is None:
            return None
        values[usable.any(axis=1)] = found[0]
        policy.put(chains.network.pairs, found[1])
    return values, policy
