"""Transition tables: text files, workbooks, records and DataFrames."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from occufrl._inputs import Integers
from occufrl.environments.endings import Ending
from occufrl.environments.environment import Environment
from occufrl.environments.labels import Finder, odd_spelling, read_labels, twins
from occufrl.environments.stationary import Transitions, build, checked_start
from occufrl.environments.tables.cells import Cells, read_cells
from occufrl.environments.tables.columns import LOG_COLUMNS, Columns, cost_names, usual_role
from occufrl.environments.tables.rewards import Labelled, read_rewards
from occufrl.environments.tables.sheets import IF_LOGGED, Sheet, as_rewards, read_numbers, sheet_of
from occufrl.environments.tables.wide import wide_sheet
from occufrl.environments.warnings import warn, warn_of_unused
from occufrl.errors import InputError

_REQUIRED = ("state", "action", "next_state", "probability")


def from_table(
    source: Any,
    name: str = "table",
    terminal: Sequence[Hashable] = (),
    *,
    ending: Ending,
    start: Any = None,
    outcome: Any = None,
    columns: Any = None,
    rewards: Any = None,
    costs: Any = None,
    minimize: bool = False,
) -> Environment:
    """`source` is what `read_cells` takes, and so is `rewards`.

    A cost in the role of the reward is a negative reward. `costs` names columns for budgets. A
    transition into one of the `terminal` states ends the episode.
    """
    chosen, names = Columns().choosing(columns), cost_names(costs)
    chosen = replace(chosen, is_cost=True) if minimize else chosen
    sheet, if_logged = _read_sheet(source, chosen.with_costs(names), has_rewards=rewards is None)
    numbers, spent = read_numbers(sheet, ("probability", "reward"), names)
    probability = numbers["probability"]
    sheet.refuse_negative(probability)
    ends = np.zeros(len(probability), dtype=bool)
    if "terminated" in sheet.cells:
        ends = sheet.flags("terminated")
        sheet = _with_next_states(sheet, ends.tolist())
    states, (state, next_state) = read_labels(sheet, "state", "next_state")
    actions, [action] = read_labels(sheet, "action")
    _refuse_misspellings(sheet, states, state, next_state)
    places = dict(zip(terminal, map(Finder(states).find, terminal), strict=True))
    warn_of_unused(sheet.name, "terminal state", (x for x in places if places[x] is None))
    marked = [place for place in places.values() if place is not None]
    ends |= np.isin(next_state, marked) | np.isin(state, marked)
    keys = {
        "state": Labelled(states, state),
        "action": Labelled(actions, action),
        "next_state": Labelled(states, next_state),
    }
    if "outcome" in sheet.cells:
        outcomes, [codes] = read_labels(sheet, "outcome")
        keys["outcome"] = Labelled(outcomes, codes)
    reward = (
        as_rewards(sheet, numbers["reward"], chosen)
        if "reward" in numbers
        else read_rewards(rewards, chosen, sheet, keys)
    )

    ending.require(sheet.name, has_start=start is not None)
    rows = _rows_of_outcome(sheet, keys.get("outcome"), outcome)
    states, (state, next_state) = _in_use(states, state[rows], next_state[rows])
    actions, [action] = _in_use(actions, action[rows])
    transitions = Transitions(
        *(state, action, next_state, probability[rows], reward[rows], states, actions),
        ends=ends[rows] if ends[rows].any() else None,
        place=lambda entry: sheet.place(int(rows[entry])),
    )
    initial = checked_start(transitions, start, ending, sheet.name)
    spelling = odd_spelling(actions) or odd_spelling(states)
    try:
        amounts = {column: values[rows] for column, values in spent.items()}
        env = build(transitions, initial, ending, name, costs=amounts)
    except InputError as error:
        note = f". Note that {spelling}" if spelling else ""
        raise InputError(f"{error}{note}{if_logged}") from None
    if spelling:
        warn(f"{name}: {spelling}; spell them the same if they are one")
    return env


def _read_sheet(source: Any, columns: Columns, *, has_rewards: bool) -> tuple[Sheet, str]:
    """The sheet, and what to add to a refusal if it has the columns of a log."""
    required = [*_REQUIRED, "reward"] if has_rewards else _REQUIRED
    if not has_rewards and columns.chosen.get("reward") is not None:
        # That choice is of a column in the table of rewards.
        others = {role: choice for role, choice in columns.chosen.items() if role != "reward"}
        columns = replace(columns, chosen=others)
    raw = read_cells(source, columns)
    _refuse_log(raw, columns)
    found = columns.candidates(raw.where, raw.header)
    sheet = wide_sheet(raw, columns, required) or sheet_of(raw, found, required)
    if not has_rewards and "reward" in sheet.cells:
        raise InputError(
            f"{sheet.name} has its own column {sheet.titles['reward']!r}; remove it, or leave out "
            "--rewards (rewards= in Python)"
        )
    logged = {LOG_COLUMNS.role_of(title) for title in raw.header} & {"episode", "truncated"}
    return sheet, IF_LOGGED * bool(logged)


def _refuse_log(raw: Cells, columns: Columns) -> None:
    """In a log, a column t counts the steps. It must not pass for the probabilities."""
    claims = [title for title in raw.header if usual_role(title) == "probability"]
    if claims not in (["t"], ["T"]) or "probability" in columns.chosen:
        return
    if "2" in map(str, raw.columns[raw.header.index(claims[0])]):
        raise InputError(
            f"{raw.name} looks like a log, whose column {claims[0]!r} counts the steps; give "
            "--log, or use oc.estimate in Python"
        )


def _with_next_states(sheet: Sheet, ends: list[bool]) -> Sheet:
    """A row that ends the episode need not name a next state."""
    if isinstance(sheet.cells["next_state"], np.ndarray):
        return sheet
    rows = zip(sheet.cells["state"], sheet.cells["next_state"], ends, strict=True)
    cells = [here if end and not str(there).strip() else there for here, there, end in rows]
    return sheet.with_column("next_state", sheet.titles["next_state"], cells)


def _rows_of_outcome(sheet: Sheet, column: Labelled | None, outcome: Any) -> Integers:
    if column is None:
        if outcome is not None:
            raise InputError(
                f"{sheet.name} has no column idoutcome, so it holds one model; "
                "leave out --outcome (outcome= in Python)"
            )
        return np.arange(len(sheet.places))
    labels, codes = column
    if outcome is None and len(labels) == 1:
        outcome = labels[0]
    outcomes = Finder(labels)
    if outcome is None or (position := outcomes.find(outcome)) is None:
        problem = f"holds {len(labels)} models" if outcome is None else f"has no model {outcome!r}"
        raise InputError(
            f"{sheet.name} {problem} in its column {sheet.titles['outcome']!r}; choose with "
            f"--outcome (outcome= in Python) from {outcomes.choices(outcome)}"
        )
    return np.flatnonzero(codes == position)


def _in_use(labels: list[Hashable], *columns: Integers) -> tuple[list[Hashable], list[Integers]]:
    """The labels that occur in these columns, and the columns renumbered to match."""
    used = np.zeros(len(labels), dtype=bool)
    for column in columns:
        used[column] = True
    position = np.cumsum(used) - 1
    return [labels[k] for k in np.flatnonzero(used)], [position[column] for column in columns]


def _refuse_misspellings(
    sheet: Sheet, labels: list[Hashable], state: Integers, next_state: Integers
) -> None:
    """A second spelling of a state would quietly become a terminal or an unreachable state."""
    left, entered = (np.bincount(column, minlength=len(labels)) for column in (state, next_state))
    for pair in twins(labels):
        for odd, other in (pair, pair[::-1]):
            if not (left[odd] and entered[odd]):
                sheet.refuse(
                    int(np.argmax((state == odd) | (next_state == odd))),
                    f"the state {labels[odd]!r} looks like {labels[other]!r}; spell them "
                    "the same if they are one state, and rename one if they are two",
                )
