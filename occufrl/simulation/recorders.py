"""The measures of a run. Each is a recorder on the episode loop."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from occufrl._inputs import Floats, Integers, cached
from occufrl.learners.base import Learner, State
from occufrl.learners.feedback import Walk
from occufrl.models.layered import MDP
from occufrl.polytopes import OccupancyPolytope, Polytope
from occufrl.polytopes.budgets import Budget, best_within, cost_tables, place_budgets
from occufrl.simulation.playing import Watcher
from occufrl.simulation.world import World


@dataclass
class Totals:
    """The sums up to each of some episodes. The first axis is the episode's."""

    world: World
    tables: Floats  # Σ ℓ_t, flat
    expected_loss: Floats  # Σ ⟨q_t, ℓ_t⟩
    policies: Floats  # π_t+1, unless episode t ends its block

    @cached
    def least_loss(self) -> Floats:
        """min_π ⟨q^π, Σ ℓ_t⟩."""
        return self.world.least_losses(self.tables)


def running_sums(start: float, terms: Floats) -> Floats:
    """The sum after each term. They are added in turn, so no split of a run rounds otherwise."""
    return np.concatenate(([start], terms)).cumsum()[1:]


def padded(curve: Floats, length: int) -> Floats:
    """NaN for the beginning, which a run lacks if it resumed a checkpoint older than the curve."""
    return np.concatenate((np.full(length - len(curve), np.nan), curve))


class Recorder:
    """Sees each episode, or each block of episodes, or both.

    The keys of its state are stored in checkpoints.
    """

    def watcher(self, learner: Learner) -> Watcher | None:
        """A function that sees every episode. The learner then takes the general path."""
        return None

    def add(self, learner: Learner, tables: Floats, marks: Integers, totals: Totals) -> None:
        """Called after a block with its flat tables, the curves' points in it, and their totals."""

    def get_state(self) -> State:
        return {}

    def set_state(self, state: State) -> None:
        pass


class Series(Recorder):
    """A figure at each point of the curves, stored under `key`."""

    key: str

    def __init__(self) -> None:
        self._values: list[float] = []

    def at(self, totals: Totals) -> Floats:
        raise NotImplementedError

    @property
    def values(self) -> Floats:
        return np.array(self._values)

    def latest(self, totals: Totals) -> float:
        """The figure now, for the totals of the last episode played."""
        return float(self.at(totals)[0])

    def add(self, learner: Learner, tables: Floats, marks: Integers, totals: Totals) -> None:
        if len(marks):
            self._values += self.at(totals).tolist()

    def get_state(self) -> State:
        return {self.key: self.values}

    def set_state(self, state: State) -> None:
        self._values = np.ravel(state.get(self.key, ())).tolist()


class Regret(Series):
    """Σ ⟨q_t, ℓ_t⟩ − min_π Σ ⟨q^π, ℓ_t⟩."""

    key = "regrets"

    def at(self, totals: Totals) -> Floats:
        return totals.expected_loss - totals.least_loss


class Summing(Series):
    """A series that needs a sum over all episodes. A checkpoint without it leaves it unknown."""

    total = 0.0

    def terms(self, world: World, tables: Floats) -> Floats:
        """What each episode of the block adds to the sum."""
        raise NotImplementedError

    def with_sums(self, totals: Totals, sums: Floats) -> Floats:
        return sums

    def at(self, totals: Totals) -> Floats:
        return self.with_sums(totals, np.array([self.total]))

    def add(self, learner: Learner, tables: Floats, marks: Integers, totals: Totals) -> None:
        sums = running_sums(self.total, self.terms(totals.world, tables))
        self._values += self.with_sums(totals, sums[marks]).tolist()
        self.total = float(sums[-1])

    def get_state(self) -> State:
        return super().get_state() | {f"{self.key}_sum": self.total}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.total = float(state.get(f"{self.key}_sum", math.nan))


class DynamicRegret(Summing):
    """Σ ⟨q_t, ℓ_t⟩ − Σ min_π ⟨q^π, ℓ_t⟩."""

    key = "dynamic_regret"

    def terms(self, world: World, tables: Floats) -> Floats:
        return world.least_losses(tables)

    def with_sums(self, totals: Totals, sums: Floats) -> Floats:
        return totals.expected_loss - sums


class FeasibleRegret(Series):
    """Σ ⟨q_t, ℓ_t⟩ − min Σ ⟨q, ℓ_t⟩ over the q that keep the budgets."""

    key = "feasible_regret"

    def __init__(self, mdp: MDP, budgets: Sequence[Budget]) -> None:
        super().__init__()
        self._polytope = OccupancyPolytope(mdp)
        self._budgets = place_budgets(self._polytope, budgets)

    def at(self, totals: Totals) -> Floats:
        losses = totals.tables.take(self._polytope._folded.pairs, axis=1)
        least: Floats = np.array([self._least(loss) for loss in losses])
        return totals.expected_loss - totals.world.weight * least

    def _least(self, loss: Floats) -> float:
        best = self._polytope._mixed(best_within(self._polytope, loss, self._budgets))
        return float(loss @ best.occupancy)


class Violation(Summing):
    """Σ_t Σ_k max(0, ⟨q_t, cost_k⟩ − limit_k), with the true kernel."""

    key = "violation"

    def __init__(self, mdp: MDP, budgets: Sequence[Budget]) -> None:
        super().__init__()
        self._polytope, self._pairs = OccupancyPolytope(mdp), mdp._folded.pairs
        self._limits = np.array([one.limit for one in budgets])
        costs = cost_tables(mdp.layout, budgets).reshape(len(budgets), -1)
        self._costs = costs.take(self._pairs, axis=1)
        self._overruns: list[float] = []

    def watcher(self, learner: Learner) -> Watcher:
        return self._charge

    def terms(self, world: World, tables: Floats) -> Floats:
        overruns, self._overruns = self._overruns, []
        return np.multiply(world.weight, overruns, dtype=np.float64)

    def _charge(self, learner: Learner, walk: Walk) -> None:
        policy = np.asarray(learner.policy, np.float64)
        spent = self._costs @ self._polytope._occupancy(policy).take(self._pairs)
        self._overruns.append(float(np.maximum(spent - self._limits, 0).sum()))


class UniformRegret(Series):
    """The regret that the uniform policy has on the same losses."""

    key = "uniform"

    def at(self, totals: Totals) -> Floats:
        return totals.world.uniform_losses(totals.tables) - totals.least_loss


class Coverage(Recorder):
    """Whether the learner's confidence set has held the true kernel in every episode."""

    def __init__(self, mdp: Any) -> None:
        self.covered, self._mdp = True, mdp
        self._checked: Polytope | None = None

    def watcher(self, learner: Learner) -> Watcher | None:
        return None if learner.confidence is None else self.check

    def get_state(self) -> dict[str, Any]:
        return {"covered": self.covered}

    def set_state(self, state: State) -> None:
        self.covered = bool(state["covered"])

    def check(self, learner: Learner, walk: Walk | None = None) -> None:
        """Look at the set with which the learner plays next."""
        confidence = learner.confidence
        if confidence is not None and self.covered and confidence.polytope is not self._checked:
            mdp = self._mdp._tabular if self._mdp.layout.factored else self._mdp
            self.covered, self._checked = confidence.covers(mdp), confidence.polytope


class Movement(Recorder):
    """The largest share of decisions that differ from the first policy's, at the curves' points.

    That share is Σ_x q_t(x)·½‖π_t(·|x) − π_1(·|x)‖₁ / H. The learner must not have played yet.
    """

    def __init__(self, learner: Learner, mdp: MDP) -> None:
        self.moved = 0.0
        self._first = mdp.layout.as_policy(learner.policy)

    def add(self, learner: Learner, tables: Floats, marks: Integers, totals: Totals) -> None:
        if len(marks):
            policies = totals.policies
            if len(policies) < len(marks):
                policies = np.append(policies, [learner.layout.as_policy(learner.policy)], axis=0)
            visits = totals.world.polytope._state_masses(policies)[:, :, None]
            changed = (visits * np.abs(policies - self._first)).sum(axis=(1, 2))
            self.moved = max(self.moved, float((changed / visits.sum(axis=(1, 2))).max() / 2))

    def get_state(self) -> State:
        return {"moved": self.moved}

    def set_state(self, state: State) -> None:
        self.moved = float(state["moved"])
