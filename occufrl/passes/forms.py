"""The flat arrays on which solvers and kernels work."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from occufrl import _inputs
from occufrl._inputs import Booleans, Floats, Integers, frozen

# The share of an equation's terms that rounding may take.
ROUNDING_FLOOR = 1e-12
# A row of n entries is known to n + 4 times this. Less mass than that is faint: no sum can see it.
ROW_ROUNDING = 1e-15
# Beyond this |ln q|, a float cannot hold ln q to 1e-9, and errors count relative to ln q / DEEP.
DEEP = 1e5
# `tuple(network)`. Numba takes twice as long to recognise a named tuple, which small steps notice.
Flat = tuple[Any, ...]
#: The states, actions and losses of an episode.
Trajectory = tuple[Integers, Integers, Floats]
#: What a certificate needs of each pair: its cost, φ′(q), qφ″(q) and ln q.
PairTerms = tuple[Floats, Floats, Floats, Floats]


class Network(NamedTuple):
    """The reachable states and their available actions, renumbered without gaps.

    Layer h has the states `layers[h]:layers[h + 1]`, and state x the pairs
    `first_pair[x]:first_pair[x + 1]`. The transitions are stored twice in compressed rows: `out_*`
    by the pair that they leave, and `in_*` by the state that they enter. For a confidence
    polytope they are the plausible transitions, with the probabilities of one kernel inside it.

    Inside the library a network may be folded: layers at the end that move as the one before
    them does store no transitions. Only the passes of `passes` can read that form.

    Index arrays other than `pairs` are uint32, so that compiled loops test for no negative index.
    """

    layers: Integers
    first_pair: Integers
    owner: Integers  # the state of each pair
    initial: Floats
    out_start: Integers
    out_state: Integers
    out_probability: Floats
    in_start: Integers
    in_pair: Integers
    in_probability: Floats
    dense: Booleans  # whether each pair of a layer leads to each state of the next
    pairs: Integers  # the position of each pair in a flattened (n_states, n_actions) table

    def __reduce__(self) -> tuple[Any, ...]:
        # Copies must stay read-only, or Numba would compile every kernel again for them.
        return read_only_network, tuple(self)

    @property
    def n_states(self) -> int:
        """The number of reachable states."""
        return len(self.first_pair) - 1

    @property
    def n_pairs(self) -> int:
        """The number of reachable pairs."""
        return len(self.pairs)

    @property
    def n_moving_pairs(self) -> int:
        """The number of pairs outside the last layer. They come first."""
        return int(self.first_pair[self.layers[-2]])

    @property
    def _n_transitions(self) -> int:
        """The number of transitions, whether they are stored or repeated."""
        entering = np.diff(self.in_start[self.layers[1:]].astype(np.int64))
        stored = entering[entering > 0]
        return len(self.in_pair) + int(stored[-1:].sum()) * (len(entering) - len(stored))

    @property
    def _can_unfold(self) -> bool:
        return self._n_transitions <= _inputs.MAX_TRANSITIONS

    def sources(self) -> Integers:
        """The pair that each transition leaves."""
        return rows_of(self.out_start)

    def spread(self, values: Any) -> Any:
        """A pair's value for each transition that leaves it, or once if none does."""
        return values.repeat(np.maximum(self.out_start[1:] - self.out_start[:-1], 1))

    def kernel(self) -> sparse.csr_array:
        """P, of shape (n_pairs, n_states)."""
        parts = (self.out_probability, self.out_state.view("i4"), self.out_start.view("i4"))
        return sparse.csr_array(parts, shape=(self.n_pairs, self.n_states))

    def flow_equations(self) -> tuple[sparse.csr_array, Floats]:
        """(A, b) such that Aq = b says: what leaves a state is what starts in or enters it."""
        start = np.pad(self.initial, (0, self.n_states - len(self.initial)))
        return (summing_matrix(self.owner, self.n_states) - self.kernel().T).tocsr(), start


class RowSets(NamedTuple):
    """The plausible transition rows of each pair, entry for entry with `Network.out_state`.

    A box has lower ≤ p ≤ upper and an empty `radius`. A ball has ‖p − centre‖₁ ≤ radius[pair],
    and both `lower` and `upper` hold its centre. Where next states were forbidden, the centre
    misses their mass d, so p adds up to (radius + d)/2 to it and takes (radius − d)/2 away.
    """

    lower: Floats
    upper: Floats
    radius: Floats

    @property
    def is_ball(self) -> bool:
        """Whether the sets are L1 balls, and not boxes."""
        return self.radius.size > 0


class LinearSystem(NamedTuple):
    """The set {z ≥ 0 : equalities·z = start, inequalities·z ≤ 0}.

    z begins with q on the network's pairs. In a confidence polytope q(x,a,x′) follows, and then
    any auxiliary variables. The first equalities are the flow equations, one a state.
    """

    equalities: sparse.csr_array
    start: Floats
    inequalities: sparse.csr_array

    def constrain(self, z: Any) -> list[Any]:
        """The equalities and inequalities as cvxpy constraints on z."""
        constraints = [self.equalities @ z == self.start]
        if self.inequalities.shape[0]:
            constraints.append(self.inequalities @ z <= 0)
        return constraints


def summing_matrix(groups: Integers, n_groups: int) -> sparse.csr_array:
    """The 0/1 matrix that adds up the entries of a vector by their group."""
    size = len(groups)
    positions = (groups.astype(np.int64), np.arange(size))
    return sparse.csr_array((np.ones(size), positions), shape=(n_groups, size))


def read_only_network(*arrays: Any) -> Network:
    return Network(*map(frozen, arrays))


def log_paths(net: Network, log_moves: Floats, combine: np.ufunc) -> Floats:
    """Each path to a state has ln initial + Σ `log_moves`, and `combine` makes one of all those."""
    reached, origin = np.full(net.n_states, -np.inf), net.owner[net.sources()]
    reached[: len(net.initial)] = np.log(net.initial)
    for first, last in pairwise(net.out_start[net.first_pair[net.layers[:-1]]]):
        arriving = reached[origin[first:last]] + log_moves[first:last]
        combine.at(reached, net.out_state[first:last], arriving)
    return reached


def rows_of(starts: Integers) -> Integers:
    """The row of each entry, given where each row starts."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))
