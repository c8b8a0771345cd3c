"""The best policy against the worst model that a log leaves plausible."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import sparse

from occufrl._inputs import Booleans, Floats
from occufrl.environments import Environment
from occufrl.errors import InputError
from occufrl.offline.evidence import Amounts, Evidence, SparseBox, widened
from occufrl.polytopes import OccupancyPolytope, Plan
from occufrl.polytopes.base import NOTHING
from occufrl.polytopes.budgets import Budget, cost_tables
from occufrl.polytopes.robust_values import best_values, greedy, policy_values

_MAX_ROUNDS = 30
# The share of a budget that is left unspent, so that a converging search ends within it.
_MARGIN = 1e-6


@dataclass(frozen=True, eq=False)
class SafePlan(Plan):
    """A policy with what it is sure to earn, and to spend, unless the log misleads.

    `guaranteed_reward` is in the log's units, and `value` is the same as a loss.
    `guaranteed_costs` has an upper bound for each budget. `occupancy` is the estimated model's.
    """

    guaranteed_reward: float = field(kw_only=True)
    guaranteed_costs: Floats = field(kw_only=True)
    #: The states at which the guarantee rests on the policy. At the others any action will do.
    _decided: Booleans = field(kw_only=True)

    def __repr__(self) -> str:
        return f"SafePlan(guaranteed_reward={self.guaranteed_reward:.9g})"


class _Worst(NamedTuple):
    """A policy and a bound on its total loss. Arrays have a row a layer, and an entry a pair.

    `penalised` is the loss under which the estimated model gives the policy those same values.
    """

    policy: Floats
    total: float
    penalised: Floats
    offset: float  # what the uncertain start adds


class _Plausible:
    """The models that the evidence allows, with one more state for all those that it never saw.

    That state has the last pair, stays where it is, and is as bad as a state can be.
    """

    def __init__(self, env: Environment, evidence: Evidence, discount: float, delta: float) -> None:
        layout, size = env.mdp.layout, evidence.moves.shape[1]
        self.env, self.evidence, self.discount = env, evidence, discount
        self.pairs = np.flatnonzero(layout.available[:size])
        self.owner = np.append(self.pairs // layout.n_actions, size)
        self.weights = discount ** np.arange(layout.horizon)
        self._learnt = self.pairs[: len(self.pairs) - evidence.has_sink]
        # Half of δ is for the unseen states. Transitions, means and starts share the rest.
        self._error = delta / 2 / ((len(self._learnt) + 1) * (size + 1 + len(evidence.costs)))
        self._box = SparseBox(evidence.moves[self._learnt], self._error, delta / 2)
        self._staying = sparse.eye_array(size + 1, format="csr")[size - evidence.has_sink :]
        self._estimated = widened(_one_kernel(env, size)[self.pairs])
        self._initial = np.append(layout.initial, 0.0)
        self._starts = None
        if evidence.starts is not None:
            self._starts = SparseBox(sparse.csr_array([evidence.starts]), self._error, delta / 2)

    def upper_losses(self, amounts: Amounts) -> Floats:
        """A bound on each pair's mean, by layer. Nothing is paid after the end."""
        evidence, worst = self.evidence, self._worst_step(amounts.most)
        upper = amounts.upper_means(evidence.visits, self._error)[self._learnt]
        losses = np.r_[upper, [0.0] * evidence.has_sink, worst]
        return np.outer(self.weights, losses)

    def upper_costs(self, table: Floats) -> Floats:
        """A multiple of one of the log's costs is uncertain. Any other table is taken as it is."""
        known = table.reshape(len(self.weights), -1)[:, self.pairs]
        for name, amounts in self.evidence.costs.items():
            logged = self.env.costs[name].reshape(len(known), -1)[:, self.pairs]
            factor = float((known * logged).sum() / (logged**2).sum()) if logged.any() else 1.0
            if factor and np.allclose(known, factor * logged, rtol=1e-9, atol=0):
                return self.upper_losses(amounts.scaled(factor))
        return np.column_stack([known, [self._worst_step(row.max()) for row in known]])

    def worst(self, losses: Floats, policy: Floats | None = None) -> _Worst:
        """The policy's greatest plausible loss. Without one, the policy for which that is least."""
        if self.env.mdp.layout.has_cycles:

            def choose(values: Floats) -> tuple[sparse.csr_array, Floats]:
                return self._dearest_rows(values), losses[0]

            if policy is None:
                found = best_values(choose, self.owner, self.discount)
            else:
                found = policy_values(choose, self.owner, self.discount, policy[0])
            values, error, chosen = found.values, found.error, found.policy[None]
            penalised = (found.action_values[:-1] - self.discount * (self._estimated @ values))[
                None
            ]
        else:
            values, error, chosen = np.zeros(len(self._initial)), 0.0, np.zeros(losses.shape)
            penalised = np.zeros((len(losses), len(self.pairs)))
            for h in reversed(range(len(losses))):
                action_values = losses[h] + self._dearest_rows(values) @ values
                penalised[h] = action_values[:-1] - self._estimated @ values
                chosen[h] = greedy(action_values, self.owner) if policy is None else policy[h]
                values = np.bincount(self.owner, chosen[h] * action_values).astype(float)
        total = usual = float(self._initial @ values)
        if self._starts is not None:
            total = float((self._starts.dearest_rows(values) @ values)[0])
        return _Worst(chosen, total + error, penalised, total + error - usual)

    def table(self, values: Floats) -> Floats:
        """Values on the pairs, by layer, as a table of the estimated model."""
        table = np.zeros(self.env.mdp.layout.shape)
        table.reshape(len(values), -1)[:, self.pairs] = values[:, : len(self.pairs)]
        return table

    def _dearest_rows(self, values: Floats) -> sparse.csr_array:
        return sparse.vstack([self._box.dearest_rows(values), self._staying], format="csr")

    def _worst_step(self, most: float) -> float:
        """Where every step gains, the worst is that the episode ends."""
        return max(most, 0.0) if self.evidence.may_end else most


def _one_kernel(env: Environment, size: int) -> sparse.csr_array:
    """The estimated kernel of one step, without unrolling the layers."""
    assert env.outcomes is not None
    start, next_state, probability, _ = env.outcomes
    start = start[: size * env.mdp.n_actions + 1].astype(np.int64)
    parts = probability[: start[-1]], next_state[: start[-1]].astype(np.int64), start
    return sparse.csr_array(parts, shape=(len(start) - 1, size))


def safe_plan(
    env: Environment, evidence: Evidence, discount: float, delta: float, budgets: Sequence[Budget]
) -> SafePlan:
    """All bounds hold together for every policy, so they hold for the one that is chosen."""
    models, layout = _Plausible(env, evidence, discount, delta), env.mdp.layout
    losses = models.upper_losses(evidence.rewards.scaled(-1.0))
    costs = [models.upper_costs(table) for table in cost_tables(layout, budgets)]
    limits = np.array([budget.limit for budget in budgets])
    best, prices = models.worst(losses), np.zeros(len(budgets))
    spent = np.array([models.worst(cost, best.policy).total for cost in costs])
    if (spent > limits).any():
        best, spent, prices = _within_budgets(models, losses, costs, limits)
    policy, reward_map = models.table(best.policy), env.reward_map
    steps = 1 / (1 - discount) if layout.has_cycles else layout.horizon
    return SafePlan(
        (reward_map.best * steps + best.total) / reward_map.span,
        policy,
        env.mdp.occupancy(policy),
        OccupancyPolytope(env.mdp),
        NOTHING,
        budget_multipliers=prices / reward_map.span,
        guaranteed_reward=0.0 - best.total,
        guaranteed_costs=spent,
        _decided=np.tile(evidence.visits.reshape(-1, layout.n_actions).any(axis=1), layout.horizon),
    )


def _within_budgets(
    models: _Plausible, losses: Floats, costs: list[Floats], limits: Floats
) -> tuple[_Worst, Floats, Floats]:
    """Each cost has its own worst kernel, so this is no linear program, but a sequence of them.

    Each is the estimated model's, with the penalties that make it exact at the last policy. Of the
    policies whose worst case keeps the budgets, the best is returned with its costs and prices.
    """
    policy = cautious = _most_cautious(models, costs, limits)
    polytope, best = OccupancyPolytope(models.env.mdp), None
    prices, margins, last = np.zeros(len(costs)), _MARGIN * np.abs(limits), np.inf
    for round_ in range(_MAX_ROUNDS):
        found, spending = models.worst(losses, policy), [models.worst(c, policy) for c in costs]
        spent = np.array([one.total for one in spending])
        if (spent <= limits).all():
            if best is None or found.total <= best[0].total:
                best = found, spent, prices
            if abs(found.total - last) <= _MARGIN * abs(last) < np.inf:
                break
        elif round_ > _MAX_ROUNDS // 3:  # the policies circle just outside the budgets
            margins = margins + (spent - limits).clip(0)
        last, rooms = found.total, limits - margins
        budgets = [
            Budget(models.table(one.penalised), room - one.offset)
            for one, room in zip(spending, rooms, strict=True)
        ]
        try:
            plan = polytope.minimize(models.table(found.penalised), constraints=budgets)
        except InputError:  # no policy keeps these budgets
            break
        # The program is indifferent at states that only another model than the estimate reaches.
        visited = plan.occupancy.sum(axis=1, keepdims=True) > 0
        table = np.where(visited, plan.policy, models.table(cautious))
        policy = np.pad(
            table.reshape(len(losses), -1)[:, models.pairs], ((0, 0), (0, 1)), constant_values=1
        )
        prices = plan.budget_multipliers
    if best is None:
        raise InputError(
            "no policy was found that is sure to keep the budgets together, although each alone "
            "can be kept; raise a limit, or log more steps"
        )
    return best


def _most_cautious(models: _Plausible, costs: list[Floats], limits: Floats) -> Floats:
    """The policy of least worst-case cost, provided that each budget can be kept."""
    for k, (cost, limit) in enumerate(zip(costs, limits, strict=True)):
        if (least := models.worst(cost)).total > limit:
            raise InputError(
                f"no policy is sure to meet budget {k}: its limit is {limit:.9g}, but the least "
                f"cost that this log can guarantee is {least.total:.9g}; raise the limit, or log "
                "more steps"
            )
    if len(costs) > 1:
        least = models.worst(np.sum([cost / (np.ptp(cost) or 1.0) for cost in costs], axis=0))
    return least.policy
