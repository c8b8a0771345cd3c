"""Following, evaluating and improving policies on a network with cycles."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from occufrl._inputs import Floats, Integers, frozen
from occufrl.errors import InputError, SolverError
from occufrl.models import elimination
from occufrl.passes.forms import Flat, Network

_RESTART = 40
# Elimination takes a guess of ln m within 299 either way, and one path gives only a lower bound.
_HEADROOM = 280.0
_MAX_IMPROVEMENTS = 10_000


class Chains:
    """The linear algebra of one network. The order of elimination is found once."""

    def __init__(self, network: Network) -> None:
        self.network = network
        backward = frozen(network.out_start[network.first_pair]), network.out_state
        self._rows = backward, (network.in_start, frozen(network.owner[network.in_pair]))
        #: Whether to eliminate, for each method in the order in which to try them.
        self.methods = elimination.methods(*backward)
        self._patterns: dict[bool, tuple[Flat, Flat]] = {}

    def room(self, *, forward: bool, direct: bool) -> Flat:
        """A new `Chain`, for masses or for values."""
        if direct not in self._patterns:
            self._patterns[direct] = elimination.patterns(*self._rows, direct=direct)
        n, size = self.network.n_states, 1 if direct else _RESTART
        pattern = self._patterns[direct][forward]
        weight, factors = np.empty(len(pattern[0])), np.empty(n + 2 * len(pattern[3]) + 1)
        krylov = np.empty((size + 1, n)), np.empty((size + 3, size + 1))
        return (*self._rows[forward], *pattern, weight, factors, *krylov)

    def __reduce__(self) -> tuple[type, tuple[Network]]:
        # Copies of read-only arrays are writable, for which Numba would compile again.
        return Chains, (self.network,)

    def guess_masses(self, log_policy: Floats, *, direct: bool) -> Floats:
        """A start for `settle_masses`, from one path to each state."""
        from occufrl.passes import cycles

        least = cycles.trace_paths(tuple(self.network), log_policy)
        return np.minimum(least + _HEADROOM, 0.0) if direct else least

    def log_masses(self, log_policy: Floats) -> Floats | None:
        """ln Σ_a q(x,a), exact however small, or None if the policy circles for ever."""
        from occufrl.passes import cycles

        arrays = tuple(self.network)
        for direct in self.methods:
            log_mass = self.guess_masses(log_policy, direct=direct)
            room = self.room(forward=True, direct=direct)
            if cycles.settle_masses(arrays, room, log_policy, log_mass, 0.0)[1]:
                return log_mass
        return None

    def evaluate(
        self, policy: Floats, losses: Floats, unit: Floats | None = None
    ) -> tuple[Floats, Floats] | None:
        """V and Q for each row of `losses`, or None if the policy circles for ever.

        `unit` is what each state's error in V counts against, if the solve iterates.
        """
        from occufrl.passes import cycles

        unit = np.ones(self.network.n_states) if unit is None else unit
        for direct in self.methods:
            room = self.room(forward=False, direct=direct)
            *found, solved = cycles.evaluate_chain(tuple(self.network), room, policy, losses, unit)
            if solved:
                return found[0], found[1]
        return None

    def plan(self, loss: Floats) -> tuple[Floats, Floats] | None:
        """V* and a policy that has it, by policy iteration. None if a cycle has a negative loss."""
        from occufrl.passes import cycles

        choice, losses = self._way_out.copy(), np.array([loss, np.abs(loss)])
        for _ in range(_MAX_IMPROVEMENTS):
            policy = np.zeros(self.network.n_pairs)
            policy[choice] = 1
            if (found := self.evaluate(policy, losses)) is None:
                return None
            values, sizes = found[0]
            if not self.methods[0]:
                sizes = sizes + sizes.mean()  # an iteration's error is spread over all states
            if not cycles.improve(tuple(self.network), loss, sizes, values.copy(), choice):
                return values, policy
        raise SolverError(f"policy iteration did not settle in {_MAX_IMPROVEMENTS} rounds")

    @cached_property
    def kernel(self) -> sparse.csr_array:
        """γP, of shape (n_pairs, n_states)."""
        return self.network.kernel()

    @cached_property
    def exits(self) -> Floats:
        """The probability that the episode ends after each pair."""
        exits = 1 - self.kernel @ np.ones(self.network.n_states)
        return np.where(exits > 1e-14, exits, 0.0)

    @cached_property
    def _way_out(self) -> Integers:
        """A pair for each state, such that episodes end: the likeliest way to the end."""
        net = self.network
        n, ends = net.n_states, np.flatnonzero(self.exits)
        if len(ends) == net.n_pairs:
            return net.first_pair[:-1].astype(np.int64)
        pairs, root = n + np.arange(net.n_pairs), n + net.n_pairs
        tails = np.concatenate([net.out_state, pairs, np.full(len(ends), root)])
        heads = np.concatenate([n + net.sources(), net.owner, n + ends])
        chances = np.concatenate([net.out_probability, np.ones(net.n_pairs), self.exits[ends]])
        back = sparse.csr_matrix((1e-3 - np.log(chances), (tails, heads)), (root + 1, root + 1))
        before = csgraph.dijkstra(back, indices=root, return_predecessors=True)[1]
        if before[:n].min() < 0:
            raise InputError(
                "episodes are too long to compute with: at some state, every way to end them has "
                "a probability below 1e-14; give a discount"
            )
        return np.asarray(before[:n] - n, dtype=np.int64)
