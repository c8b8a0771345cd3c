"""PRISM's explicit files: transitions in .tra, with rewards and labels in the files beside it."""

import glob
import os
import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from occufrl import _inputs
from occufrl._inputs import Floats, Integers
from occufrl.environments import files, notes
from occufrl.environments.endings import Ending
from occufrl.environments.environment import Environment
from occufrl.environments.start import read_start
from occufrl.environments.stationary import Transitions, build
from occufrl.environments.tables.columns import Columns
from occufrl.environments.tables.rewards import matching_entries
from occufrl.environments.tables.sheets import Sheet, as_rewards
from occufrl.errors import InputError

_BY_STATE, _BY_TRANSITION = (".srew", ".rews"), (".trew", ".rewt")
# By the number of counts in the first line: a Markov chain's indices, or an MDP's.
_INDICES = {2: ("state", "next_state"), 3: ("state", "choice", "next_state")}
_COUNT = re.compile("[0-9]{1,15}")


def from_prism(
    path: Path,
    *,
    horizon: int | None = None,
    discount: float | None = None,
    goal: Any = None,
    start: Any = None,
    rewards: Any = None,
) -> Environment:
    """State and transition rewards add. `rewards` names one file to take in place of them."""
    counts, rows = _lines(path)
    if len(counts) not in _INDICES or not rows:
        raise InputError(
            f"{path} must begin with the numbers of states, choices and transitions of an MDP, "
            "and then list the transitions, as PRISM exports it"
        )
    if start is None:
        start = _initial_state(path.with_suffix(".lab"))
    ending = Ending.of(str(path), horizon, discount, goal, has_start=start is not None)
    size, roles = counts[0], _INDICES[len(counts)]
    _inputs.check_size(horizon or 1, (horizon or 1) * size)
    sheet = _sheet(path, rows, [*roles, "probability"])
    index = {role: _indices(sheet, role, len(rows) if role == "choice" else size) for role in roles}
    [probability] = sheet.numbers("probability")

    reward = np.zeros(len(rows))
    for file in _reward_files(path, rewards):
        reward += _rewards(file, size, index)
    state = index["state"]
    names = ["".join(fields[len(roles) + 1 :]) for _, fields in rows]
    action, labels = _actions(state, index.get("choice", 0 * state), names)
    transitions = Transitions(
        *(state, action, index["next_state"], probability, reward, range(size), labels),
        place=sheet.place,
    )
    initial = read_start(start, range(size), str(path))
    return build(transitions, initial, ending, path.name)


def _lines(path: Path) -> tuple[list[int], list[tuple[int, list[str]]]]:
    """The counts in the first line, and the number and fields of each other line."""
    with files.opened(path) as file:
        split = enumerate((line.partition("#")[0].split() for line in file), 1)
        rows = [(number, fields) for number, fields in split if fields]
    if not rows or not all(map(_COUNT.fullmatch, rows[0][1])):
        raise InputError(f"{path} must begin with a line of counts, as PRISM's explicit files do")
    counts = [int(field) for field in rows.pop(0)[1]]
    if counts[-1] != len(rows) and len(counts) < 4:
        raise InputError(
            f"{path} announces {counts[-1]:,} entries in its first line but has {len(rows):,}; "
            "export it again, with one entry a line"
        )
    return counts, rows


def _sheet(path: Path, rows: list[tuple[int, list[str]]], roles: Sequence[str]) -> Sheet:
    spare = roles[-1] == "probability"  # The name of the action may follow.
    for number, fields in rows:
        if not len(roles) <= len(fields) <= len(roles) + spare:
            raise InputError(f"{path}, line {number}: the fields must be {', '.join(roles)}")
    cells: dict[str, Any] = {role: [row[k] for _, row in rows] for k, role in enumerate(roles)}
    return Sheet(str(path), {role: role for role in roles}, cells, [number for number, _ in rows])


def _indices(sheet: Sheet, role: str, limit: int) -> Integers:
    for row, cell in enumerate(sheet.cells[role]):
        if not _COUNT.fullmatch(cell) or int(cell) >= limit:
            sheet.refuse(row, f"the {role} is {cell!r}; it must be a number from 0 to {limit - 1}")
    return np.array(sheet.cells[role], dtype=np.int64)


def _actions(
    state: Integers, choice: Integers, names: list[str]
) -> tuple[Integers, Sequence[Hashable]]:
    """Actions go by name if that tells each state's choices apart, and otherwise by number."""
    named = set(zip(state.tolist(), choice.tolist(), names, strict=True))
    if all(names) and len(named) == len({x[:2] for x in named}) == len({x[::2] for x in named}):
        position = {name: k for k, name in enumerate(dict.fromkeys(names))}
        return np.array([position[name] for name in names]), list(position)
    return choice, range(int(choice.max()) + 1)


def _reward_files(path: Path, chosen: Any) -> list[Path]:
    suffixes = (*_BY_STATE, *_BY_TRANSITION)
    if chosen is not None:
        if not isinstance(chosen, str | os.PathLike) or Path(chosen).suffix not in suffixes:
            raise InputError(f"the rewards of {path} must be a .srew or a .trew file")
        return [Path(chosen)]
    # PRISM numbers the files where a model has several reward structures.
    beside = sorted(path.parent.glob(f"{glob.escape(path.stem)}*"))
    beside = [
        file
        for file in beside
        if file.suffix in suffixes and re.fullmatch(r"\d*", file.stem[len(path.stem) :])
    ]
    own = {file.suffix in _BY_STATE: file for file in beside if file.stem == path.stem}
    remedy = "choose one with --rewards FILE (rewards= in Python)"
    others = [file.name for file in beside if file not in own.values()]
    notes.warn_of_unused(str(path), "reward file", others, remedy)
    if not own:
        notes.warn(f"{path} has no {path.stem}.trew or {path.stem}.srew beside it, so all earn 0")
    return list(own.values())


def _rewards(path: Path, size: int, index: dict[str, Integers]) -> Floats:
    counts, rows = _lines(path)
    roles = ["state"] if path.suffix in _BY_STATE else list(index)
    if counts[0] != size or len(counts) != max(2, len(roles)):
        raise InputError(f"{path} is not for this model: its counts do not fit the {size} states")
    sheet = _sheet(path, rows, [*roles, "reward"])
    values = as_rewards(sheet, sheet.numbers("reward")[0], Columns())
    theirs = [_indices(sheet, role, int(index[role].max()) + size) for role in roles]
    entry = matching_entries(sheet, values, theirs, [index[role] for role in roles])
    return np.append(values, 0.0)[entry]


def _initial_state(path: Path) -> int | None:
    """The state that a .lab file labels "init"."""
    if not path.is_file():
        return None
    with files.opened(path) as file:
        text = re.sub("#.*", "", file.read())
    if not (declared := re.search(r'\b(\d+)="init"', text)):
        return None
    labelled = re.findall(r"^ *(\d{1,15}) *:(.*)", text, re.MULTILINE)
    states = [state for state, labels in labelled if declared[1] in labels.split()]
    if len(states) > 1:
        raise InputError(
            f"{path} has the initial states {notes.listed(states, len(states))}; choose one, or "
            "give their probabilities, with --start (start= in Python)"
        )
    return int(states[0]) if states else None
