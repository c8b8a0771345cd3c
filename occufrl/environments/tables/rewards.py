"""Rewards in a table of their own: by state, by pair or by transition."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.environments.labels import Finder, read_labels
from occufrl.environments.tables.cells import read_cells
from occufrl.environments.tables.columns import Columns, titled
from occufrl.environments.tables.sheets import Sheet, as_rewards, sheet_of
from occufrl.environments.warnings import listed, warn
from occufrl.errors import InputError

_KEYS = ("state", "action", "next_state", "outcome")


class Labelled(NamedTuple):
    """A column of the transitions: its labels, and each row's position among them."""

    labels: Sequence[Hashable]
    codes: Integers


def read_rewards(
    source: Any, columns: Columns, table: Sheet, keys: Mapping[str, Labelled]
) -> Floats:
    """The reward of each row of `table`. The two tables are matched on the columns they share."""
    sheet, columns = _reward_sheet(source, columns)
    rewards = as_rewards(sheet, sheet.numbers("reward")[0], columns)
    roles = [role for role in _KEYS if role in sheet.cells]
    if not roles or not set(roles) <= keys.keys():
        raise InputError(
            f"{sheet.name} must say what each reward is for, in columns that {table.name} has too: "
            "state; or state and action; or state, action and next_state"
        )
    theirs = [_codes(sheet, role, keys[role].labels, table.name) for role in roles]
    entry = matching_entries(sheet, rewards, theirs, [keys[role].codes for role in roles])
    if len(lacking := np.flatnonzero(entry < 0)):
        first = ", ".join(f"{r} {keys[r].labels[keys[r].codes[lacking[0]]]!r}" for r in roles)
        warn(
            f"{sheet.name} gives no reward for {len(lacking):,} of the transitions, so they earn "
            f"0; the first has {first} ({table.name}, {table.place(int(lacking[0]))})"
        )
    return np.append(rewards, 0.0)[entry]


def matching_entries(
    sheet: Sheet, rewards: Floats, theirs: Sequence[Integers], ours: Sequence[Integers]
) -> Integers:
    """For each transition, the row of `sheet` with the same key, or −1."""
    keys = np.concatenate([np.column_stack(theirs), np.column_stack(ours)])
    _, first, key = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    own, wanted = np.split(first[key.ravel()], [len(rewards)])
    for row in np.flatnonzero(rewards != rewards[own])[:1].tolist():
        sheet.refuse(row, f"{sheet.place(own[row])} has another reward for the same entry")
    if len(idle := np.flatnonzero(~np.isin(own, wanted) & (rewards != 0)).tolist()):
        warn(
            f"{sheet.name}: no transition earns the reward in "
            f"{listed(map(sheet.place, idle), len(idle))}, so it is not used. A state's "
            "reward is paid on leaving it, which a state without rows never does"
        )
    return np.where(wanted < len(rewards), wanted, -1)


def _reward_sheet(source: Any, columns: Columns) -> tuple[Sheet, Columns]:
    """Chosen names hold here too, where they occur. Of the positions, only the reward's does."""
    chosen = {
        role: choice
        for role, choice in columns.chosen.items()
        if (role == "reward" and choice is not None)
        or (role in _KEYS and isinstance(choice, str) and not choice.isdigit())
    }
    columns = replace(columns, roles=(*_KEYS, "reward"), chosen=chosen)
    raw = read_cells(source, columns)
    present = {r: c for r, c in chosen.items() if r == "reward" or titled(raw.header, str(c))}
    found = replace(columns, chosen=present).candidates(raw.where, raw.header)
    return sheet_of(raw, found, ["reward"]), columns


def _codes(sheet: Sheet, role: str, labels: Sequence[Hashable], table: str) -> Integers:
    named, [codes] = read_labels(sheet, role)
    finder = Finder(labels)
    positions = [finder.find(label) for label in named]
    for code in (code for code, position in enumerate(positions) if position is None):
        sheet.refuse(
            int(np.argmax(codes == code)),
            f"{table} has no {role} {named[code]!r}; it has {finder.choices(named[code])}",
        )
    return np.array(positions)[codes]
