"""What the two geometries over Ω_t share: the optimistic kernel is part of the answer."""

from typing import Protocol

import numpy as np

from occufrl import passes
from occufrl._inputs import Floats, Integers
from occufrl.passes.forms import RowSets
from occufrl.polytopes import kernels
from occufrl.polytopes.geometry.base import NEGLIGIBLE, Domain, Geometry
from occufrl.polytopes.geometry.points import Answer, Point, vector

# An entry within this share of a bound is at it.
_PEGGED = 1e-9


class SetOfKernels(Domain, Protocol):
    """What these geometries need of a confidence polytope."""

    @property
    def row_sets(self) -> RowSets: ...

    @property
    def _leaders(self) -> Integers: ...

    def _plausible_rows(self, flows: Floats) -> Floats: ...


class OptimisticKernel(Geometry):
    differentiable = False
    polytope: SetOfKernels

    @property
    def sets(self) -> RowSets:
        return self.polytope.row_sets

    def follow(self, answer: Answer) -> Point:
        log_weights, log_rows = self.read(answer)
        flows = kernels.follow_rows(self.network, log_weights, log_rows)
        return Point(*flows, answer.multipliers, log_rows)

    def moving_rows(self, point: Point) -> tuple[Floats, Integers]:
        """A box frees what is between its bounds, and a ball's edge what is off its centre."""
        log_rows, (lower, upper, radius) = point.log_transitions, self.sets
        with np.errstate(divide="ignore"):
            above, below = log_rows > np.log(lower) + _PEGGED, log_rows < np.log(upper) - _PEGGED
        if not self.sets.is_ball:
            return log_rows, (above & below).astype(np.int8)
        sources = self.network.sources()
        distance = np.bincount(sources, np.abs(np.exp(log_rows) - lower), len(radius))
        inside = (distance < radius * (1 - _PEGGED)) | (radius >= 2)
        return log_rows, np.where(inside[sources], 1, above + 2 * below).astype(np.int8)

    def embed(self, point: Point, smaller: Domain, policy: Floats) -> Point:
        net = self.network
        kept = np.isin(net.pairs, smaller.network.pairs)[net.sources()]
        log_rows = np.where(kept, -np.inf, np.log(net.out_probability))
        places = np.searchsorted(transition_keys(self.polytope), transition_keys(smaller))
        log_rows[places] = point.log_transitions
        return super().embed(point, smaller, policy)._replace(log_transitions=log_rows)

    def read(self, answer: Answer) -> tuple[Floats, Floats]:
        """The answer's policy, and its kernel moved into the set if it is outside; both in logs."""
        net = self.network
        log_weights = vector("log_policy", answer.log_policy, net.n_pairs)
        log_rows = vector("log_transitions", answer.log_transitions, len(net.out_state))
        if passes.implausibility(tuple(net), self.sets, log_rows) <= NEGLIGIBLE:
            return log_weights, log_rows.copy()
        with np.errstate(all="ignore"):
            rows = self.polytope._plausible_rows(np.nan_to_num(np.exp(log_rows)))
            return log_weights, np.log(rows)


def transition_keys(polytope: Domain) -> Integers:
    """An increasing name for each transition, the same in every polytope of the layout."""
    net, layout = polytope.network, polytope.layout
    next_states = net.pairs[net.first_pair[net.out_state]] // layout.n_actions
    return net.pairs[net.sources()] * layout.n_states + next_states
