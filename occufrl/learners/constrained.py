"""Learners that keep budgets whose costs, like the transitions, they see only along their paths.

Each episode they solve a linear program over Ω_t. They assume stochastic losses and costs.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occufrl import _inputs, passes
from occufrl._inputs import Floats, frozen
from occufrl.confidence import ConfidenceSet
from occufrl.errors import InputError
from occufrl.learners.base import TabularLearner
from occufrl.learners.knowledge import empty_set
from occufrl.learners.registry import named
from occufrl.models.episode import Episode
from occufrl.models.layout import Layout
from occufrl.polytopes import ConfidencePolytope
from occufrl.polytopes.budgets import Budget, Budgets, cost_tables

# The least slack that the safe policy is taken to leave, as a share of an episode's range of cost.
_LEAST_SLACK = 0.01
_TIGHT: dict[str, Any] = {"kind": "beta", "pooled": None, "delta": 0.05}


@named("opt-cmdp", transitions="unknown")
class OptimisticCMDP(TabularLearner):
    """After Efroni, Mannor and Pirotta (2020): the least plausible losses and costs, over Ω_t.

    Of a `Budget` it uses the limit and the range of the cost, and the table only if `known_costs`.
    A number in `constraints` is the limit of a cost in [0, 1]. A mean of N values lies within
    bonus_scale·range·√(ι/(2N)) of the truth. The set and the means each take half of `delta`.
    """

    _confidence: ConfidenceSet
    _learnt = "sums", "visits"

    def __init__(
        self,
        layout: Layout,
        episodes: int,
        *,
        constraints: Sequence[Budget | float] = (),
        known_costs: bool = False,
        bonus_scale: float = 1.0,
        **sets: Any,
    ) -> None:
        super().__init__(layout)
        self._limits, tables = _read_constraints(layout, constraints, known_costs)
        self._known = tables if known_costs else None
        budgets = tuple(one for one in constraints if isinstance(one, Budget))
        self._budgets = budgets if len(budgets) == len(constraints) else ()
        # The losses come first and the costs follow, here and in `_sums`.
        self._least = np.r_[0.0, tables.min(axis=(1, 2), initial=0.0)][:, None]
        self._most = np.r_[1.0, tables.max(axis=(1, 2), initial=0.0)][:, None]
        self._sums = np.zeros((len(self._most), *layout.shape))
        self._visits = np.zeros(layout.shape)
        sets = _TIGHT | sets
        half = _inputs.fraction("delta", sets["delta"]) / 2
        log_term = math.log(2 * episodes * len(self._most) * layout.available.sum() / half)
        self._width = _inputs.nonnegative("bonus_scale", bonus_scale) * math.sqrt(log_term / 2)
        self._confidence = empty_set(layout, episodes, sets | {"delta": half})
        self._plan(0)

    def learn(self, episode: Episode) -> None:
        """Count the episode, and solve the program again."""
        sums, visits = self._sums.copy(), self._visits.copy()
        sums[:, episode.states, episode.actions] += np.vstack([episode.losses, self._met(episode)])
        visits[episode.states, episode.actions] += 1
        confidence = self._confidence.observe(episode)
        self._policy = self._planned(confidence.polytope, sums, visits)
        self._sums, self._visits, self._confidence = sums, visits, confidence

    def _plan(self, rounds: int) -> None:
        self._policy = self._planned(self._confidence.polytope, self._sums, self._visits)

    def _met(self, episode: Episode) -> Floats:
        """The costs along the path."""
        count, costs = len(self._limits), episode.costs
        if self._known is not None:
            return self._known[:, episode.states, episode.actions]
        if not count:
            return np.empty((0, self.layout.horizon))
        if costs is None or len(costs) != count:
            raise InputError(
                f"{self.name} needs the costs of its {count} budgets along each path; give "
                "Episode(..., costs=), or as many budgets to run(..., constraints=)"
            )
        for k, h in np.argwhere((costs < self._least[1:]) | (costs > self._most[1:]))[:1]:
            raise InputError(
                f"the cost of budget {k} is {costs[k, h]:g} at step {h}, outside its range of "
                f"{self._least[k + 1, 0]:g} to {self._most[k + 1, 0]:g}"
            )
        return costs

    def _planned(self, polytope: ConfidencePolytope, sums: Floats, visits: Floats) -> Floats:
        pairs = polytope._folded.pairs
        samples = visits.take(pairs)
        means = sums.reshape(len(sums), -1).take(pairs, axis=1) / np.maximum(samples, 1)
        radius = np.where(samples > 0, self._width / np.sqrt(np.maximum(samples, 1)), 1.0)
        radii = (self._most - self._least) * radius
        if self._known is not None:
            means[1:], radii[1:] = self._known.reshape(len(sums) - 1, visits.size)[:, pairs], 0
        if not len(self._limits):
            return frozen(polytope._policy_table(polytope._vertex(means[0] - radii[0]).policy))
        return frozen(self._solved(polytope, means, radii))

    def _solved(self, polytope: ConfidencePolytope, means: Floats, radii: Floats) -> Floats:
        """If even the least costs break the budgets, it plays what overruns them least."""
        lower = means - radii
        budgets = Budgets.of(np.maximum(lower[1:], self._least[1:]), self._limits)
        return polytope._policy_table(polytope._mixed(budgets.mixture(polytope, lower[0])).policy)


@named("dope", transitions="unknown")
class DOPE(OptimisticCMDP):
    """After Bura and others (2022): optimistic about losses, and pessimistic about costs.

    It plays `safe_policy`, which must keep the budgets with room to spare, until its program has a
    solution. That is a table, "uniform", or the label of an action to take wherever available.
    With probability 1 − δ no episode's policy breaks a budget; docs/settings.md has the argument.
    """

    def __init__(
        self,
        layout: Layout,
        episodes: int,
        *,
        constraints: Sequence[Budget | float] = (),
        safe_policy: ArrayLike | None = None,
        known_costs: bool = False,
        bonus_scale: float = 1.0,
        **sets: Any,
    ) -> None:
        if constraints and safe_policy is None:
            raise InputError(
                'dope needs a safe_policy that keeps the budgets: a table, "uniform", or the label '
                "of an action. opt-cmdp needs none"
            )
        _inputs.one_of("kind of box", (_TIGHT | sets)["kind"], ("beta", "box"))
        self._safe = _read_policy(layout, "uniform" if safe_policy is None else safe_policy)
        super().__init__(
            layout,
            episodes,
            constraints=constraints,
            known_costs=known_costs,
            bonus_scale=bonus_scale,
            **sets,
        )

    def _solved(self, polytope: ConfidencePolytope, means: Floats, radii: Floats) -> Floats:
        net, horizon = polytope.network, self.layout.horizon
        lower = np.maximum(means - radii, self._least)[1:]
        upper = np.minimum(means + radii, self._most)[1:]
        # The true cost to go from two states differs by at most the later layers' ranges.
        starts = net.first_pair[net.layers].astype(np.int64)
        ranges = np.maximum.reduceat(upper, starts[:-1], 1) - np.minimum.reduceat(
            lower, starts[:-1], 1
        )
        later = np.pad(np.cumsum(ranges[:, :0:-1], axis=1)[:, ::-1], ((0, 0), (0, 1)))
        costs = upper + later.repeat(np.diff(starts), axis=1) * _diameters(polytope)

        safe = passes.occupancy(net, self._safe.take(net.pairs))
        least_slack = _LEAST_SLACK * horizon * (self._most - self._least)[1:, 0]
        slack = np.maximum(self._limits - means[1:] @ safe, least_slack)
        worth = np.divide(horizon, slack, out=np.zeros(len(slack)), where=slack > 0)
        loss = means[0] - radii[0] - worth @ (costs - means[1:])
        mixture = Budgets.of(costs, self._limits).mixture(polytope, loss)
        if mixture.proof is not None:
            return self._safe
        return polytope._policy_table(polytope._mixed(mixture).policy)


def _diameters(box: ConfidencePolytope) -> Floats:
    """A bound on the total variation between two plausible rows, for each pair."""
    lower, upper = box._row_sums(box.row_sets.lower), box._row_sums(box.row_sets.upper)
    diameters = np.zeros(box._folded.n_pairs)
    diameters[: len(lower)] = np.minimum(1 - lower, upper - 1).clip(0)
    return diameters


def _read_constraints(layout: Layout, constraints: Any, known: bool) -> tuple[Floats, Floats]:
    """The limits and the cost tables. Where there is only a limit, the table is of ones."""
    if not isinstance(constraints, list | tuple):
        raise InputError("constraints must be a list of Budget objects, or of limits")
    if known and not all(isinstance(one, Budget) for one in constraints):
        raise InputError("known_costs=True needs each constraint as a Budget, with its cost")
    ones = np.ones(layout.shape)
    budgets = [one if isinstance(one, Budget) else Budget(ones, one) for one in constraints]
    tables = cost_tables(layout, budgets).reshape(len(budgets), *layout.shape)
    return np.array([one.limit for one in budgets]), tables


def _read_policy(layout: Layout, policy: Any) -> Floats:
    if np.ndim(policy):
        return frozen(layout.as_policy(policy, "safe_policy"))
    labels = [str(label) for label in layout.action_labels]
    if _inputs.one_of("safe_policy", str(policy), [*labels, "uniform"]) not in labels:
        return layout.uniform_policy
    action = labels.index(str(policy))
    always = np.arange(layout.n_actions) == action
    return frozen(np.where(layout.available[:, [action]], always, layout.uniform_policy))
