"""The model that a log suggests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from occufrl import _inputs
from occufrl._inputs import Floats, frozen
from occufrl._late import pd
from occufrl.confidence import ConfidenceSet
from occufrl.environments import Environment
from occufrl.environments.endings import Ending
from occufrl.environments.start import read_start
from occufrl.environments.stationary import Transitions, build
from occufrl.environments.tables.columns import cost_role
from occufrl.environments.tables.logs import UNKNOWN, Log, read_log
from occufrl.environments.warnings import warn
from occufrl.errors import InputError
from occufrl.models.layers import entry_rows, per_entry
from occufrl.offline.evidence import Amounts, Evidence
from occufrl.offline.safe_plan import SafePlan, safe_plan
from occufrl.offline.warnings import SELDOM, warn_of_changes_with_time, warn_of_rare_pairs
from occufrl.polytopes.budgets import Budget, as_budgets


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Environment):
    """An `Environment` from a log, with what is known of its errors. `estimate` makes it.

    An action that the log never took in a state is unavailable there. Guarantees fail with
    probability at most `delta`.
    """

    delta: float = field(kw_only=True)
    _evidence: Evidence = field(kw_only=True)
    _discount: float = field(kw_only=True)

    @property
    def reward_range(self) -> tuple[float, float]:
        """The least and the greatest reward of one step, as stated or else as seen."""
        return self._evidence.rewards.least, self._evidence.rewards.most

    @cached_property
    def visits(self) -> Floats:
        """N(x,a) as a table. Layers share their counts, so each shows the whole log's."""
        one = self._evidence.visits.reshape(-1, self.mdp.n_actions)
        return frozen(np.tile(one, (self.mdp.layout.horizon, 1)))

    def rare_pairs(self, fewer_than: int = SELDOM) -> Any:
        """A DataFrame of the state, action and visits of the pairs seen seldom or never."""
        layout, visits = self.mdp.layout, self._evidence.visits
        met = visits.reshape(-1, layout.n_actions).sum(axis=1) > 0
        met[self._evidence.moves.indices] = True
        met[-1] &= not self._evidence.has_sink
        few = visits < _inputs.count("fewer_than", fewer_than)
        rare = np.flatnonzero(few & met.repeat(layout.n_actions))
        rare = rare[np.argsort(visits[rare], kind="stable")]
        states = [layout.state_labels[x] for x in rare // layout.n_actions]
        actions = [layout.action_labels[a] for a in rare % layout.n_actions]
        return pd.DataFrame(
            {"state": states, "action": actions, "visits": visits[rare].astype(int)}
        )

    @cached_property
    def logging_policy(self) -> Floats:
        """The share of each state's visits at which each action was taken."""
        weights = np.where(self.mdp.layout.available, self.visits.clip(1), 0.0)
        policy: Floats = weights / weights.sum(axis=1, keepdims=True)
        return frozen(policy)

    @cached_property
    def data_occupancy(self) -> Floats:
        """The data's own occupancy: that of the logging policy in the estimated model."""
        occupancy: Floats = self.mdp.occupancy(self.logging_policy)
        return frozen(occupancy)

    @cached_property
    def confidence(self) -> ConfidenceSet:
        """The plausible kernels. It is built on first use, since it stores every transition."""
        layout, moves = self.mdp.layout, self._evidence.moves.tocoo()
        if not layout.has_cycles:
            # Rewards that are discounted differ by layer, but the kernel does not.
            layout = layout._with(stationary=True)
        empty = ConfidenceSet(layout, episodes=1, kind="beta", delta=self.delta, pooled=None)
        if layout.horizon == 1 and not layout.has_cycles:
            return empty
        if self._evidence.has_sink:
            empty = empty._with_sinks(layout.offsets[1:] - 1)
        places = moves.row, moves.col + (0 if layout.has_cycles else moves.shape[1])
        shape = layout.available.size, layout.n_states
        return empty.with_counts(sparse.csr_array((moves.data, places), shape))

    def safe_plan(self, *, constraints: Sequence[Budget] = ()) -> SafePlan:
        """The best policy against the worst plausible kernel, rewards and start.

        With probability at least 1 − `delta` it earns its `guaranteed_reward` in the true model,
        and keeps the budgets there. See docs/logs.md.
        """
        budgets = as_budgets(constraints)
        return safe_plan(self, self._evidence, self._discount, self.delta, budgets)


def estimate(
    log: Any,
    *,
    discount: float | None = None,
    horizon: int | None = None,
    start: Any = None,
    columns: Mapping[str, str | int | None] | Sequence[str | None] | None = None,
    costs: Sequence[str | int] | str | None = None,
    reward_range: tuple[float, float] | None = None,
    cost_ranges: Mapping[str, tuple[float, float]] | None = None,
    delta: float = 0.05,
) -> Estimate:
    """The model, mean losses and costs that a log suggests. docs/logs.md gives its columns.

    `log` is a DataFrame, records or a table file with a row for each step. Give a `discount`, a
    `horizon` or both. `start` is as for `load`, and by default is where the logged episodes began.
    A guarantee needs the range of a step's reward, and of each cost by name; without one, the range
    that was seen is used, with a warning.
    """
    ending, delta = Ending(horizon, discount).checked(), _inputs.fraction("delta", delta)
    if horizon is None and discount in (None, 1):
        raise InputError(
            "a log does not say how much the future counts; give --discount below 1, or --horizon "
            "(discount= or horizon= in Python)"
        )
    steps = read_log(log, columns, costs=costs, horizon=ending.horizon)
    _inputs.check_size(1, len(steps.state_labels) * len(steps.action_labels))
    initial, starts = _start(steps, start)
    evidence = _evidence(steps, starts, reward_range, cost_ranges or {})
    transitions = _transitions(steps, evidence)
    spent = {
        name: 0.0 - cost.scaled(-1).means(evidence.visits)[transitions.pair]
        for name, cost in evidence.costs.items()
    }
    name = Path(log).name if isinstance(log, str | Path) else "log"
    env = build(transitions, initial, ending, name, costs=spent)
    parts = {part.name: getattr(env, part.name) for part in fields(env)}
    found = Estimate(**parts, delta=delta, _evidence=evidence, _discount=ending.discount or 1.0)
    if not steps.marks_ends and steps.stops_early(None):
        steps.warn_of_unmarked_ends()
    warn_of_rare_pairs(steps, evidence)
    warn_of_changes_with_time(steps, evidence, ending.horizon)
    return found


def _start(log: Log, start: Any) -> tuple[Floats, Floats | None]:
    """The start distribution, and the counts behind it if it is uncertain."""
    size = len(log.state_labels)
    if start is not None or size == 1:
        return read_start(start, log.state_labels, log.sheet.name), None
    if log.first is None:
        warn(
            f"{log.sheet.name} does not show where episodes begin, so they start in the state of "
            "a random row; give --start (start= in Python) for another start"
        )
        return np.bincount(log.state, minlength=size) / len(log.state), None
    counts = np.bincount(log.state[log.first], minlength=size).astype(float)
    return counts / counts.sum(), counts if np.count_nonzero(counts) > 1 else None


def _evidence(
    log: Log, starts: Floats | None, reward_range: Any, cost_ranges: Mapping[str, Any]
) -> Evidence:
    has_sink, n_actions = bool(log.terminated.any()), len(log.action_labels)
    size = len(log.state_labels) + has_sink
    following = np.where(log.terminated, size - 1, log.next_state)
    pair, known = log.pair, following != UNKNOWN
    entries = np.ones(known.sum()), (pair[known], following[known])
    if not isinstance(cost_ranges, Mapping):
        raise InputError("cost_ranges must be a mapping such as {'fuel': (0, 5)}")
    for name in cost_ranges:
        _inputs.one_of("cost column", name, log.costs)

    def amounts(role: str, values: Floats, stated: Any, option: str) -> Amounts:
        totals = np.bincount(pair, values, size * n_actions).astype(float)
        return Amounts(totals, *_range(log, role, values, stated, option))

    return Evidence(
        sparse.csr_array(entries, shape=(size * n_actions, size)),
        np.bincount(pair, minlength=size * n_actions).astype(float),
        None if starts is None else np.pad(starts, (0, int(has_sink))),
        amounts("reward", log.reward, reward_range, "reward_range"),
        {
            name: amounts(cost_role(name), values, cost_ranges.get(name), "cost_ranges")
            for name, values in log.costs.items()
        },
        has_sink,
        log.marks_ends,
    )


def _range(log: Log, role: str, values: Floats, stated: Any, option: str) -> tuple[float, float]:
    if stated is None:
        least, most = float(values.min()), float(values.max())
        warn(
            f"{log.sheet.name}: guarantees take the {role} of every step to lie in the range that "
            f"was seen, {least:g} to {most:g}; state the true range with "
            f"--{option.replace('_', '-').removesuffix('s')} ({option}= in Python)"
        )
        return least, most
    if np.shape(stated) != (2,):
        raise InputError(f"{option} must give a least and a greatest value, not {stated!r}")
    least, most = (_inputs.number(f"an end of {option}", end) for end in stated)
    negated = "; a loss or a cost is a negative reward" * (role == "reward")
    rule = f"it lies outside the range {least:g} to {most:g} of {option}{negated}"
    log.refuse((values < least) | (values > most), role, rule)
    return least, most


def _transitions(log: Log, evidence: Evidence) -> Transitions:
    """The observed frequencies. A state that shows no move stays put."""
    size, n_actions, moves = len(log.state_labels), len(log.action_labels), evidence.moves
    trials = moves.sum(axis=1)
    stuck = ~trials.reshape(-1, n_actions)[:size].any(axis=1)
    staying = (evidence.visits.reshape(-1, n_actions)[:size] > 0) & stuck[:, None]
    staying[:, 0] |= stuck & ~staying.any(axis=1)
    loops = np.flatnonzero(staying)
    pair, following = np.r_[entry_rows(moves), loops], np.r_[moves.indices, loops // n_actions]
    ends = following == size
    return Transitions(
        pair // n_actions,
        pair % n_actions,
        np.where(ends, pair // n_actions, following),
        np.r_[moves.data / per_entry(moves, trials), np.ones(len(loops))],
        evidence.rewards.means(evidence.visits)[pair],
        log.state_labels,
        log.action_labels,
        ends=ends if evidence.has_sink else None,
    )
