"""The regularized step at each state, on the simplex of its actions."""

import numpy as np
from numpy.typing import ArrayLike

from occufrl._inputs import Floats
from occufrl.errors import InputError, SolverError
from occufrl.learners import kernels
from occufrl.polytopes import Polytope
from occufrl.regularizers import Regularizer
from occufrl.regularizers.coupled import on_simplex
from occufrl.regularizers.levels import fill_states

OVERFLOW = "eta times the sum of the loss estimates overflows; give a smaller eta"


class SimplexStep:
    """π(·|x) = argmin_p ⟨p, offset(x,·) + rate·total(x,·)⟩ + ψ(p), at every state at once.

    The offset is −ψ′(initial_policy), which turns ψ into the divergence from that policy, and is
    infinite at unavailable actions. Without a regularizer, the leaders share the probability.
    """

    def __init__(
        self, polytope: Polytope, regularizer: Regularizer | None, initial_policy: ArrayLike | None
    ) -> None:
        layout = self._layout = polytope.layout
        regularizer = None if regularizer is None else on_simplex(regularizer)
        choosing = polytope.reachable & (layout.available.sum(axis=1, keepdims=True) > 1)
        self._pairs = np.flatnonzero(choosing)
        states = self._pairs // layout.n_actions
        _, self._first, self._owner = np.unique(states, return_index=True, return_inverse=True)
        self._phi = None if regularizer is None else regularizer.on_pairs(layout, self._pairs)
        powers = None if regularizer is None else regularizer.powers
        #: (power, coefficient) of φ″(p) = coefficient·p^(power − 1), if compiled code can take it.
        self.law: tuple[float, float] | None = None
        if powers is not None and powers.coefficients.size == 1 and powers.coefficients.all():
            self.law = powers.exponents.item(), powers.coefficients.item()
        self.offset = np.where(layout.available, 0.0, np.inf)
        if initial_policy is not None:
            assert regularizer is not None
            table = layout.as_policy(initial_policy, "initial_policy")
            if regularizer.steep:
                rule = f"{regularizer!r} never leaves a zero, so it must be positive"
                layout.refuse((table == 0) & choosing, table, "initial_policy", rule)
            self.offset += self.total_at(table)

    def __call__(self, total: Floats, rate: float, policy: Floats) -> None:
        """Write the minimiser into `policy`. Rows of unreachable states must be constant."""
        if self.law is not None:
            if not kernels.simplex_step(self.offset, total, rate, self.law, 0.0, policy):
                raise InputError(OVERFLOW)
            return
        policy[:] = self._layout.uniform_policy
        if not len(self._pairs):
            return
        with np.errstate(all="ignore"):
            cost = self.offset.take(self._pairs) + rate * total.take(self._pairs)
            if not (np.abs(cost) < 1e300).all():
                raise InputError(OVERFLOW)
            gaps = cost - np.minimum.reduceat(cost, self._first)[self._owner]
            weights = (gaps == 0) * 1.0 if self._phi is None else self._weights(self._phi, gaps)
        policy.put(self._pairs, weights / np.add.reduceat(weights, self._first)[self._owner])

    def total_at(self, policy: Floats) -> Floats:
        """The total whose step at rate 1 is this policy: −ψ′(policy) − offset."""
        assert self._phi is not None
        total = np.zeros(self._layout.shape)
        slopes = self._phi.derivative(policy.take(self._pairs))
        total.put(self._pairs, -slopes - self.offset.take(self._pairs))
        return total

    def penalty(self, policy: Floats) -> Floats:
        """ψ(π(·|x)) at each state, and 0 where there is nothing to choose."""
        assert self._phi is not None
        layout, terms = self._layout, self._phi.value(policy.take(self._pairs))
        return np.asarray(np.bincount(self._pairs // layout.n_actions, terms, layout.n_states))

    def _weights(self, phi: Regularizer, gaps: Floats) -> Floats:
        """(φ′)⁻¹(v(x) − gap), with the v(x) that makes each state's sum 1."""

        _, log_policy, log_totals = fill_states(phi, gaps, self._owner, np.zeros(len(self._first)))
        errors = np.abs(np.expm1(log_totals))
        for row in np.flatnonzero(~(errors <= 1e-9))[:1]:
            state = int(self._pairs[self._first[row]]) // self._layout.n_actions
            raise SolverError(
                f"the step with {phi!r} misses a sum of 1 by {errors[row]:.3g} at "
                f"{self._layout.describe(state)}; check that the regularizer is strictly convex "
                "and that its derivatives agree"
            )
        return np.exp(log_policy)
