"""Newton's method on u = ln m, where v comes from soft policy iteration."""

import math
from typing import NamedTuple

import numpy as np

from occufrl.models.chains import Chains
from occufrl.passes.cycles import settle_masses
from occufrl.passes.forms import DEEP
from occufrl.solving import Answer, Floats, Powers
from occufrl_solvers.cyclic.joint import find_jointly
from occufrl_solvers.cyclic.passes import newton_direction, soften
from occufrl_solvers.newton.memory import Work

_MAX_TRIALS = 80
_NONE = np.empty(0)


class Root(NamedTuple):
    """Where Newton's method ended."""

    log_mass: Floats
    values: Floats
    log_policy: Floats
    converged: bool


class Equation:
    """The room for one step's solves. `steps` counts Newton's steps over all of them."""

    def __init__(
        self, chains: Chains, powers: Powers, horizon: float, direct: bool, floor: float
    ) -> None:
        self.network = net = chains.network
        self.chains, self.powers, self.horizon, self.steps = chains, powers, horizon, 0
        self._floor, self._direct = floor, direct
        self._arrays = tuple(net)
        self._backward = chains.room(forward=False, direct=direct)
        self._forward = chains.room(forward=True, direct=direct)
        by_pair, by_state = np.zeros((7, net.n_pairs)), np.zeros((8, net.n_states))
        terms, for_triples = np.empty(2 * len(powers.exponents)), [_NONE] * 4
        self._work = Work._make([*by_pair, *by_state, terms, *for_triples, np.empty(0, np.int8)])
        self._scratch = tuple(self._work)

    def answer(self, root: Root) -> Answer:
        """The root as the core takes it."""
        return Answer(root.log_policy, root.values, self.steps)

    def start(self) -> Floats:
        """A guess of u that is much flatter than ln m of the uniform policy.

        The regularizer draws mass to rare states, and too small a u there swamps v everywhere.
        """
        net = self.network
        log_policy = -np.log(np.diff(net.first_pair))[net.owner]
        log_mass = self.chains.guess_masses(log_policy, direct=self._direct)
        if not settle_masses(self._arrays, self._forward, log_policy, log_mass, 1e-3)[1]:
            return np.zeros(net.n_states)
        flat = math.log(min(np.exp(log_mass).sum(), self.horizon) / net.n_states)
        lowest = -3.0 if self.powers.exponents.min() < 0 else -math.inf
        return np.asarray(flat + (0.25 * (log_mass - flat)).clip(lowest, 3.0))

    def solve_jointly(self, cost: Floats, u: Floats, values: Floats, target: float) -> Root:
        """The quickest method, which `solve` finishes if rounding stops it short of the target."""
        u, values = u.copy(), values.copy()
        rooms = self._arrays, self._backward, self._forward, self._scratch
        miss, steps = find_jointly(*rooms, cost, *self.powers, u, values, target)
        self.steps += steps
        if miss <= target:
            return Root(u, values, self._work.log_policy.copy(), True)
        self._work.level[:] = 0
        return (
            self.solve(cost, u, values, target)
            if miss < math.inf
            else Root(u, values, _NONE, False)
        )

    def solve(self, cost: Floats, u: Floats, values: Floats, target: float) -> Root:
        """Iterate until max |F| ≤ target, or until rounding stops it below the floor."""
        net, floor, potential, guess = self.network, self._floor, np.zeros(len(u)), u
        best, worst = Root(u, values, _NONE, False), math.inf
        du = dv = potential
        depth, norm, length, centred = du + 1, math.inf, 1.0, False
        for _ in range(_MAX_TRIALS):
            trial, trial_values, log_mass = u + length * du, values + length * dv, guess.copy()
            rough = max(0.03 * min(worst, 1.0) ** 3, 1e-3 * target) / self.horizon
            ratio = self._follow(cost, trial, trial_values, log_mass, rough, length)
            miss = trial - log_mass
            if worst == math.inf and ratio is not None and np.abs(miss).max() < 0.3:
                worst, values = 0.0, trial_values  # so close a start deserves an exact look
                continue
            trial_norm = math.inf if ratio is None else _norm(miss / depth)
            # A short step is taken even uphill, which carries the search over a kink of F.
            if ratio is None or not trial_norm < (1 - 1e-4 * length if length > 0.1 else 2) * norm:
                length /= 2
                if length < 1e-3 or best.converged or norm == math.inf:
                    break
                continue
            depth = np.maximum(1.0, np.minimum(trial, log_mass) * (-1 / DEEP))
            miss /= depth
            worst, gain = float(np.abs(miss).max()), trial_norm / norm
            u, values, guess = trial, trial_values, log_mass
            converged = worst <= max(target, floor)
            best = Root(log_mass, values + potential, self._work.log_policy.copy(), converged)
            if (worst <= target and rough <= target) or (worst <= floor and gain > 0.5):
                break
            reduction = min(0.1, 0.5 * gain * gain if gain else 0.1 * worst)
            reduction = max(reduction, 0.3 * target / (worst + target + 1e-300), 1e-7)
            du, dv = self._direction(cost, (u, values, log_mass), ratio, miss, depth, reduction)
            norm, self.steps = _norm(miss), self.steps + 1
            length = min(1.0, 2 * length) if worst > 1 else 1.0
            if worst < 0.1 and not centred:
                # Less a potential, the cost has the same minimiser and no large terms to cancel.
                cost = cost + self.chains.kernel @ values - values[net.owner]
                potential, values, centred = values, 0.0 * values, True
        return best

    def _direction(
        self,
        cost: Floats,
        root: tuple[Floats, ...],
        ratio: Floats,
        miss: Floats,
        depth: Floats,
        reduction: float,
    ) -> tuple[Floats, Floats]:
        """Newton's du and dv at `root`, which is the u, v and ln m that were last followed."""
        rooms = self._arrays, self._backward, self._forward, self._scratch
        return newton_direction(*rooms, ratio, miss, depth, reduction)

    def _follow(
        self, cost: Floats, u: Floats, values: Floats, log_mass: Floats, rough: float, length: float
    ) -> Floats | None:
        """Update v and ln m for a u that lies `length` along the last direction, to about `rough`.

        None if the policy circles for ever.
        """
        given = self._arrays, self._backward, self._scratch
        if not soften(*given, cost, *self.powers, u, values, rough):
            self._work.level[:] = 0
            return None
        reduction = rough if rough > 1e-10 else 0.0
        ratio, solved = settle_masses(
            self._arrays, self._forward, self._work.log_policy, log_mass, reduction
        )
        return ratio if solved else None


def _norm(vector: Floats) -> float:
    return math.sqrt(vector @ vector)
