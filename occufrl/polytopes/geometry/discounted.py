"""Pairs and triples over a confidence polytope with a discount."""

import math

import numpy as np
from scipy import sparse

from occufrl import passes
from occufrl._inputs import Floats, Integers
from occufrl.errors import SolverError
from occufrl.numerics.sparse_lu import sparse_lu
from occufrl.passes.forms import ROUNDING_FLOOR
from occufrl.polytopes.geometry.optimistic_kernel import OptimisticKernel
from occufrl.polytopes.geometry.points import Answer, Certificate, Point, vector
from occufrl.polytopes.geometry.triples import Triples
from occufrl.regularizers import Regularizer


class _Discounted(OptimisticKernel):
    """The occupancy of a policy and a kernel is the solution of a linear system."""

    @property
    def horizon(self) -> float:
        return 1 / (1 - self.discount)

    def shifted_cost(self, losses: Floats, eta: float) -> tuple[Floats, Floats, float]:
        """ηL less its least entry, which every policy pays 1/(1 − γ) times; that total; a scale."""
        with np.errstate(all="ignore"):
            cost = eta * losses.take(self.network.pairs)
            least, scale = cost.min(), (1 + float(np.ptp(cost))) * self.horizon
        if not (math.isfinite(scale) and np.isfinite(losses).all()):
            return cost, np.zeros(1), math.nan
        return cost - least, np.array([least * self.horizon]), scale

    def follow(self, answer: Answer) -> Point:
        net, (log_weights, log_rows) = self.network, self.read(answer)
        policy, log_policy, _ = passes.normalise(net.first_pair, log_weights)
        if np.isnan(log_policy).any():
            raise SolverError("its policy is not a number")
        log_mass = self._log_masses(log_policy, log_rows)
        occupancy = np.exp(log_mass[net.owner] + log_policy)
        return Point(policy, log_policy, log_mass, occupancy, answer.multipliers, log_rows)

    def _log_masses(self, log_policy: Floats, log_rows: Floats) -> Floats:
        """ln m with m = initial + γ·chainᵀm, right at each state however rare.

        m is measured in units of each state's likeliest path, so that nothing underflows, and an
        M-matrix is factorised without cancellation off its diagonal.
        """
        net, sources = self.network, self.network.sources()
        size, tails, heads = net.n_states, net.owner[sources].astype(int), net.out_state.astype(int)
        log_moves = math.log(self.discount) + log_policy[sources] + log_rows
        with np.errstate(divide="ignore"):
            log_start = np.log(net.initial)
        units = log_start
        for _ in range(size):  # Bellman and Ford
            before, units = units, units.copy()
            np.maximum.at(units, heads, before[tails] + log_moves)
            if np.array_equal(units, before):
                break
        safe = np.where(units > -np.inf, units, 0.0)
        shares = np.exp(units[tails] + log_moves - safe[heads])
        system = sparse.eye_array(size) - sparse.csc_array((shares, (heads, tails)), (size, size))
        masses = sparse_lu(system, pivoting=False)(np.exp(log_start - safe))
        log_mass: Floats = units + np.log(masses.clip(1))
        return log_mass


class DiscountedPairs(_Discounted):
    """ψ sees q(x,a) and not the kernel. A step is held to its gap."""

    name = "discounted pairs"
    differentiable = True  # vacuously, since no step has a residual

    def has_residual(self, regularizer: Regularizer) -> bool:
        return False

    def measure(self, cost: Floats, regularizer: Regularizer, answer: Answer) -> Certificate:
        return Certificate(self.follow(answer), math.inf, None)


class DiscountedTriples(_Discounted, Triples):
    """z is q(x,a,x′) on the network's transitions."""

    name = "discounted triples"

    def dual_point(self, cost: Floats, values: Floats) -> tuple[Floats, Floats, Integers]:
        """ln q, ln p and p's groups at the minimiser of Shannon's Lagrangian for the multipliers v.

        p = argmin Σ p (cost + γ v(x′) + ln p), and ln q = v(x) − 1 − that minimum.
        """
        net = self.network
        onward = cost + self.discount * values[net.out_state]
        least, log_rows, groups = passes.entropic_rows(net.out_start, self.sets, onward)
        return values[net.owner] - 1 - least, log_rows, groups

    def measure(self, cost: Floats, regularizer: Regularizer, answer: Answer) -> Certificate:
        """The residual is max |ln z − ln z(v)|, for the Lagrangian's minimiser z(v).

        The feasible z is optimal if that is 0. The gap is its Lagrangian less the least one.
        """
        net, point = self.network, self.follow(answer)
        if not self.has_residual(regularizer):
            return Certificate(point, math.inf, None)
        values = vector("multipliers", answer.multipliers, net.n_states)
        if not np.isfinite(values).all():
            return Certificate(point, math.inf, math.inf, 0.0, math.inf)
        log_q, log_rows, _ = self.dual_point(cost, values)
        log_z = self.log_coordinates(point)
        with np.errstate(all="ignore"):
            errors = np.nan_to_num(np.abs(log_z - net.spread(log_q) - log_rows), nan=np.inf)
            z = np.exp(log_z)
            primal = z @ (cost + np.where(z > 0, log_z, 0.0))
            gap = primal - net.initial @ values + np.exp(log_q).sum()
        rounding = 4e-16 * (abs(primal) + net.initial @ np.abs(values))
        floor = ROUNDING_FLOOR * (np.abs(values).max() + np.abs(cost)) * self.horizon
        unexplained = float(errors.max(where=errors > floor, initial=0.0))
        gap = max(float(gap), 0.0) + float(rounding) if gap < math.inf else math.inf
        return Certificate(point, gap, float(errors.max()), 0.0, unexplained)
