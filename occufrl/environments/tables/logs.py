"""Logs: tables with a row for each step that was taken."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from occufrl._inputs import Booleans, Floats, Integers
from occufrl.environments.labels import MISSING, distinct_cells, odd_spelling, plain, read_labels
from occufrl.environments.tables.cells import is_number_like, read_cells
from occufrl.environments.tables.columns import (
    HOW_TO_CHOOSE,
    LOG_COLUMNS,
    Columns,
    cost_names,
    cost_role,
    names_a_cost,
    plain_title,
)
from occufrl.environments.tables.sheets import Sheet, as_rewards, read_numbers, sheet_of
from occufrl.environments.warnings import warn
from occufrl.errors import InputError

#: The next state of a step whose outcome the log does not hold.
UNKNOWN = -1
_FLAGS = ("terminated", "truncated", "done")
# Rows are taken as one after the other if at most this share does not go on from the last.
_MOST_BREAKS = 0.2


class Log(NamedTuple):
    """The steps, episode by episode. States and actions are positions in their lists of labels."""

    sheet: Sheet
    rows: Integers  # each step's row of the sheet
    state_labels: list[Hashable]
    action_labels: list[Hashable]
    state: Integers
    action: Integers
    next_state: Integers
    terminated: Booleans
    first: Booleans | None  # which steps begin an episode, if the log shows that
    step: Integers | None  # each step's number in its episode, if the log shows that
    reward: Floats
    costs: dict[str, Floats]

    @property
    def pair(self) -> Integers:
        """x·A + a for each step."""
        return self.state.astype(np.int64) * len(self.action_labels) + self.action

    @property
    def marks_ends(self) -> bool:
        """Whether some column says why an episode stopped."""
        return any(flag in self.sheet.cells for flag in _FLAGS)

    def refuse(self, wrong: Booleans, role: str, rule: str) -> None:
        _refuse(self.sheet, self.rows[wrong], role, rule)

    def stops_early(self, horizon: int | None) -> bool:
        """Whether an episode is shorter than another, or than the horizon."""
        if self.first is None or self.step is None:
            return False
        last_steps = self.step[np.append(self.first[1:], True)]
        return bool(last_steps.min() < (horizon - 1 if horizon else last_steps.max()))

    def warn_of_unmarked_ends(self) -> None:
        warn(
            f"{self.sheet.name} does not say whether an episode terminated or was only cut off, so "
            "none is taken as terminated. If some did, the result is wrong: add a column "
            "'terminated'"
        )


def read_log(
    source: Any,
    columns: Any = None,
    *,
    costs: Any = None,
    horizon: int | None = None,
    with_rewards: bool = True,
) -> Log:
    """`source` is what `read_cells` takes. A row without an action only gives a last state."""
    sheet, chosen, names = _read_sheet(source, columns, cost_names(costs), with_rewards)
    sheet, idle = _filled(sheet, "action")
    sheet, unsaid = _filled(sheet, "next_state")
    roles = [role for role in ("state", "next_state") if role in sheet.cells]
    states, (state, *following) = read_labels(sheet, *roles)
    actions, [action] = read_labels(sheet, "action")
    for spelling in filter(None, map(odd_spelling, (states, actions))):
        warn(f"{sheet.name}: {spelling}; spell them the same if they are one")
    next_state = np.where(unsaid, UNKNOWN, following[0] if following else UNKNOWN)
    flags = {role: sheet.flags(role) for role in _FLAGS if role in sheet.cells}
    stops = np.any([np.zeros(len(state), dtype=bool), *flags.values()], axis=0)

    rows, first, step = _episodes(sheet, state, next_state, stops, idle)
    state, action, next_state = state[rows], action[rows], next_state[rows]
    idle, stops = idle[rows], stops[rows]
    flags = {role: marks[rows] for role, marks in flags.items()}
    goes_on = np.zeros(len(rows), dtype=bool) if first is None else np.append(~first[1:], False)
    _refuse(sheet, rows[idle & goes_on], "action", "only an episode's last row may have none")
    closed = goes_on & np.roll(idle, -1)
    derived = closed & (next_state == UNKNOWN) if following else goes_on & (closed | ~stops)
    next_state = np.where(derived, np.roll(state, -1), next_state)
    flags = {role: (marks | (closed & np.roll(marks, -1)))[~idle] for role, marks in flags.items()}

    rows = rows[~idle]
    reward, spent = _amounts(sheet, rows, chosen, names) if with_rewards else (np.empty(0), {})
    log = Log(
        *(sheet, rows, states, actions, state[~idle], action[~idle], next_state[~idle]),
        terminated=np.zeros(len(rows), dtype=bool),
        first=None if first is None else first[~idle],
        step=None if step is None else step[~idle],
        reward=reward,
        costs=spent,
    )
    return _without_bias(log._replace(terminated=_terminated(log, flags, horizon)))


def _read_sheet(
    source: Any, given: Any, costs: list[str], with_rewards: bool
) -> tuple[Sheet, Columns, list[str]]:
    """Beside a reward, a column called cost or loss is one for a budget."""
    columns = LOG_COLUMNS.choosing(given)
    raw = read_cells(source, columns.with_costs(costs))
    found = columns.with_costs(costs).candidates(raw.where, raw.header)
    amounts = [k for k, title in enumerate(raw.header) if columns.role_of(title) == "reward"]
    taken = {k for role, claims in found.items() if role != "reward" for k in claims}
    rewards = [k for k in amounts if not names_a_cost(raw.header[k]) and k not in taken]
    if rewards and "reward" not in columns.chosen:
        others = (raw.header[k] for k in amounts if k not in rewards and k not in taken)
        costs = [*costs, *others]
        found = columns.with_costs(costs).candidates(raw.where, raw.header)
    if not with_rewards and "reward" in found:
        found["reward"] = found["reward"][:1]
    placed = found.keys() & {"next_state", "episode", "step", *_FLAGS}
    if not ({"state", "action"} <= found.keys() and placed):
        raise InputError(
            f"{raw.where}: the log has the columns {', '.join(raw.header[:12])}; give the columns "
            f"state and action, with next_state or episode, or choose them with {HOW_TO_CHOOSE}"
        )
    if with_rewards and "reward" not in found:
        raise InputError(
            f"{raw.where}: the log has no column reward, loss or cost; choose one with "
            f"{HOW_TO_CHOOSE}. For the transitions alone, use ConfidenceSet.from_trajectories"
        )
    return sheet_of(raw, found, ()), columns, costs


def _filled(sheet: Sheet, role: str) -> tuple[Sheet, Booleans]:
    """The sheet with some label in each empty cell of a column, and which cells were empty."""
    if role not in sheet.cells:
        return sheet, np.ones(len(sheet.places), dtype=bool)
    codes, found = distinct_cells(sheet, role)
    blanks = {cell for cell in found if isinstance(cell, str) and MISSING.fullmatch(cell)}
    # NA marks a missing number, but among words it may be a word.
    if any(isinstance(c, str) and c and c not in blanks and not is_number_like(c) for c in found):
        blanks = {"NA", "nan", "NaN"} if role == "next_state" else set()
    blanks -= set(distinct_cells(sheet, "state")[1]) if blanks and role == "next_state" else set()
    empty = np.array([cell == "" or cell in blanks for cell in found])[codes]
    if not empty.any():
        return sheet, empty
    if role == "action" and empty.all():
        _refuse(sheet, np.flatnonzero(empty), role, "it must not be empty")
    cells = list(sheet.cells[role])
    stand_in = (
        sheet.cells["state"] if role == "next_state" else [cells[int(empty.argmin())]] * len(cells)
    )
    for row in np.flatnonzero(empty).tolist():
        cells[row] = stand_in[row]
    return sheet.with_column(role, sheet.titles[role], cells), empty


def _episodes(
    sheet: Sheet, state: Integers, next_state: Integers, stops: Booleans, idle: Booleans
) -> tuple[Integers, Booleans | None, Integers | None]:
    """The order of the rows, and in that order which begin an episode and each one's step."""
    rows, step = np.arange(len(state)), _steps(sheet)
    has_next = "next_state" in sheet.cells
    if "episode" in sheet.cells:
        episode, found = distinct_cells(sheet, "episode")
        unnamed = np.array([cell == "" for cell in found])[episode]
        _refuse(sheet, rows[unnamed], "episode", "it must not be empty")
        rows = np.lexsort((rows if step is None else step, episode))
        first = np.append(True, np.diff(episode[rows]) != 0)
    elif step is not None:
        first = step == step.min()
    else:
        after_stop = np.append(True, stops[:-1] & ~idle[1:] | idle[:-1])
        breaks = ~after_stop & (np.roll(next_state, 1) != state) & has_next
        if breaks.sum() > _MOST_BREAKS * (~after_stop).sum():
            return rows, None, None
        first = after_stop | breaks
    if step is None:
        return rows, first, _since(first, np.arange(len(rows)))
    step = step[rows]
    if not has_next:
        skipping = ~first[1:] & (np.diff(step) != 1)
        _refuse(sheet, rows[1:][skipping], "step", "an episode's steps must be consecutive")
    if plain_title(sheet.titles["step"]) not in ("step", "layer"):  # a clock may start anywhere
        step = _since(first, step) if "episode" in sheet.cells else step - step.min()
    return rows, first, step


def _since(first: Booleans, counter: Integers) -> Integers:
    """The counter less its value at the beginning of the episode."""
    return np.asarray(counter - counter[first][np.cumsum(first) - 1])


def _steps(sheet: Sheet) -> Integers | None:
    if "step" not in sheet.cells:
        return None
    [steps] = sheet.numbers("step")
    wrong = np.flatnonzero((steps != steps.round()) | (np.abs(steps) > 2**53))
    _refuse(sheet, wrong, "step", "it must be a whole number, or give columns={'step': None}")
    return steps.astype(np.int64)


def _amounts(
    sheet: Sheet, rows: Integers, columns: Columns, costs: list[str]
) -> tuple[Floats, dict[str, Floats]]:
    if len(rows) < len(sheet.places):
        sheet, rows = sheet.take(rows, ["reward", *map(cost_role, costs)]), np.arange(len(rows))
    numbers, spent = read_numbers(sheet, ["reward"], costs)
    infinite = np.flatnonzero(~np.isfinite(numbers["reward"]))
    _refuse(sheet, infinite, "reward", "what was logged must be finite")
    rewards = as_rewards(sheet, numbers["reward"], columns)
    return rewards[rows], {name: amounts[rows] for name, amounts in spent.items()}


def _terminated(log: Log, flags: dict[str, Booleans], horizon: int | None) -> Booleans:
    """Which steps ended their episode for good. A time limit does not."""
    if "truncated" in flags or len(flags) != 1:
        ends = flags.get("terminated")
        if ends is None and "done" in flags:
            ends = flags["done"] & ~flags["truncated"]
        return log.terminated if ends is None else ends
    [(role, marks)] = flags.items()
    cut = np.zeros(len(marks), dtype=bool)
    if log.step is not None and (longest := int(log.step.max())) > 0:
        at_limit = log.step == longest
        limited = longest + 1 == horizon or (role == "done" and at_limit.sum() > 1)
        if limited and marks[at_limit].all():
            cut = at_limit & _could_go_on(log, marks, at_limit)
    if cut.any() or (role == "done" and marks.any()):
        guess = f", except in {cut.sum():,} of the longest episodes" * bool(cut.any())
        warn(
            f"{log.sheet.name}: the column {log.sheet.titles[role]!r} does not tell an episode "
            f"that terminated from one that a time limit truncated. It is read as "
            f"terminated{guess}; to be sure, give the columns 'terminated' and 'truncated'"
        )
    return marks & ~cut


def _could_go_on(log: Log, marks: Booleans, at_limit: Booleans) -> Booleans:
    """Whether the rest of the log shows that a step need not have been the last."""
    move = log.pair * (len(log.state_labels) + 1) + log.next_state
    survives = ~np.isin(move, move[marks & ~at_limit]) & np.isin(log.next_state, log.state)
    return np.where(log.next_state == UNKNOWN, np.isin(log.pair, log.pair[~marks]), survives)


def _without_bias(log: Log) -> Log:
    """Where a time limit hides every move that went on, counting those that ended would bias."""
    lost = (log.next_state == UNKNOWN) & ~log.terminated
    if log.step is None or not lost.any() or not log.terminated.any():
        return log
    hidden = np.isin(log.step, np.setdiff1d(log.step[lost], log.step[~lost & ~log.terminated]))
    may_end = np.isin(log.pair, log.pair[log.terminated])
    if (others := int((lost & ~hidden & may_end).sum())) > 1:
        warn(
            f"{log.sheet.name}: {others:,} steps that did not terminate have no next state, so "
            "termination looks likelier than it is; give their next_state"
        )
    dropped = hidden & log.terminated & np.isin(log.pair, log.pair[~log.terminated])
    next_state = np.where(dropped, UNKNOWN, log.next_state)
    return log._replace(next_state=next_state, terminated=log.terminated & ~dropped)


def _refuse(sheet: Sheet, rows: Integers, role: str, rule: str) -> None:
    """Raise an `InputError` that names the first of these rows, if any."""
    for row in rows[:1].tolist():
        sheet.refuse(row, f"the log's {role} is {plain(sheet.cells[role][row])!r}; {rule}")
