"""The explicit files of PRISM and Storm: transitions in .tra, with rewards and labels beside it."""

import glob
import os
import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from occufrl import _inputs
from occufrl._inputs import ROW_SUM_TOLERANCE, Floats, Integers
from occufrl.environments import files
from occufrl.environments.endings import SINK, Ending
from occufrl.environments.environment import Environment
from occufrl.environments.stationary import Transitions, build, checked_start
from occufrl.environments.tables.cells import is_number_like
from occufrl.environments.tables.columns import Columns
from occufrl.environments.tables.rewards import matching_entries
from occufrl.environments.tables.sheets import Sheet, as_rewards
from occufrl.environments.warnings import listed, warn, warn_of_unused
from occufrl.errors import InputError

_INDICES = {"dtmc": ("state", "next_state"), "mdp": ("state", "choice", "next_state")}
_CONTINUOUS = (
    "a continuous-time model, whose numbers are rates; export its embedded or uniformised chain"
)
_COUNT = re.compile("[0-9]{1,15}")
# The files of one reward structure differ only in the end of their names.
_REWARD_FILE = re.compile(
    r"(?P<structure>.*?)\.((?P<by_state>srew|rews|state\.rew|sta\.rew)|trew|rewt|tra(ns)?\.rew|rew)"
)


class _File(NamedTuple):
    """`counts` are those of PRISM's first line. Storm has none, and begins a .tra with its kind."""

    comments: str
    kind: str | None
    counts: list[int]
    rows: list[tuple[int, list[str]]]  # the number and the fields of each other line


def from_prism(
    path: Path, *, ending: Ending, start: Any = None, rewards: Any = None, minimize: bool = False
) -> Environment:
    """`rewards` picks a reward structure by its name or by one of its files.

    The start and the goal may be labels of the .lab file.
    """
    file = _read(path, counted=None)
    roles = _INDICES[_kind(path, file)]
    sheet = _sheet(path, file.rows, [*roles, "probability"])
    size = file.counts[0] if file.counts else _inputs.MAX_PAIRS
    _inputs.check_size(1, size)
    index = {
        role: _indices(sheet, role, len(file.rows) if role == "choice" else size) for role in roles
    }
    state, following = index["state"], index["next_state"]
    size = size if file.counts else int(max(state.max(), following.max())) + 1
    files.check_numbering(path, "states", size, len(file.rows))
    [probability] = sheet.numbers("probability")
    if "choice" not in index:
        _refuse_rates(path, state, probability)

    labels = _labels(path.with_suffix(".lab"))
    start = _start(path, labels, start)
    ending = ending._replace(goal=_goal(path, labels, ending.goal))
    ending.require(str(path), has_start=start is not None)
    reward = np.zeros(len(state))
    for reward_file in _reward_files(path, rewards):
        reward += _rewards(reward_file, file, sheet, index)
    names = ["".join(fields[len(roles) + 1 :]) for _, fields in file.rows]
    action, actions = _actions(state, index.get("choice", 0 * state), names)
    reward = 0.0 - reward if minimize else reward
    transitions = Transitions(
        state, action, following, probability, reward, range(size), actions, place=sheet.place
    )
    initial = checked_start(transitions, start, ending, str(path))
    return build(transitions, initial, ending, path.name)


def _read(path: Path, *, counted: bool | None) -> _File:
    """`counted` says whether the file begins with counts. For a .tra it is None: that shows."""
    comments, rows = [], []
    with files.opened(path) as text:
        for number, line in enumerate(text, 1):
            data, _, comment = line.partition("#")
            if fields := data.split():
                rows.append((number, fields))
            elif not rows:
                comments.append(comment)
    if counted is None and rows and len(rows[0][1]) == 1 and rows[0][1][0].isalpha():
        return _File("".join(comments), rows[0][1][0].lower(), [], rows[1:])
    if counted is False:
        return _File("".join(comments), None, [], rows)
    if not rows or not all(map(_COUNT.fullmatch, rows[0][1])):
        storm = ", or with mdp or dtmc, as Storm's do" * (counted is None)
        raise InputError(
            f"{path} must begin with a line of counts, as PRISM's explicit files do{storm}"
        )
    counts = [int(field) for field in rows.pop(0)[1]]
    if counts[-1] != len(rows) and len(counts) < 4:
        raise InputError(
            f"{path} announces {counts[-1]:,} entries in its first line but has {len(rows):,}; "
            "export it again, with one entry a line"
        )
    return _File("".join(comments), None, counts, rows)


def _kind(path: Path, file: _File) -> str:
    by_counts = {2: "dtmc", 3: "mdp"}.get(len(file.counts))
    stated = re.search(r"Transitions \((\w+)\)", file.comments)
    kind = file.kind or (stated[1].lower() if stated else by_counts)
    if kind is not None and kind not in _INDICES:
        what = _CONTINUOUS if kind in ("ctmc", "ctmdp", "ma") else "neither an MDP nor a DTMC"
        raise InputError(f"{path} holds a model of the kind {kind.upper()}: {what}")
    if kind is None or not file.rows or (file.counts and kind != by_counts):
        raise InputError(
            f"{path} must begin with the numbers of states, choices and transitions of an MDP, "
            "and then list the transitions, as PRISM exports it"
        )
    return kind


def _refuse_rates(path: Path, state: Integers, probability: Floats) -> None:
    """Older exports do not say what kind of chain they hold."""
    sums = np.bincount(state, probability)[state]
    for row in np.flatnonzero(np.abs(sums - 1) > ROW_SUM_TOLERANCE * (1 + 1e-9))[:1]:
        raise InputError(
            f"{path}: the probabilities of state {state[row]} sum to {sums[row]:.9g}, and must "
            f"sum to 1. If this is a CTMC, it is {_CONTINUOUS}"
        )


def _sheet(path: Path, rows: list[tuple[int, list[str]]], roles: Sequence[str]) -> Sheet:
    spare = "next_state" in roles  # The name of the action may follow.
    for number, fields in rows:
        numbered = roles[-1] == "reward" and len(fields) > len(roles) and is_number_like(fields[-1])
        if numbered or not len(roles) <= len(fields) <= len(roles) + spare:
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


def _structures(folder: Path, stem: str) -> dict[str, list[Path]]:
    """The files of each reward structure. PRISM adds a number to the stem, and Storm a name."""
    found: dict[str, dict[bool, Path]] = {}
    for file in sorted(folder.glob(f"{glob.escape(stem)}*")):
        match = _REWARD_FILE.fullmatch(file.name)
        if not match or not re.fullmatch(r"\d*|\..+", match["structure"][len(stem) :]):
            continue
        # A file of this name belongs to the model of this name, if there is one.
        if match["structure"] == stem or not (folder / f"{match['structure']}.tra").exists():
            found.setdefault(match["structure"], {})[bool(match["by_state"])] = file
    return {structure: list(pair.values()) for structure, pair in found.items()}


def _reward_files(path: Path, chosen: Any) -> list[Path]:
    """The state rewards and the transition rewards of one structure, which add."""
    if isinstance(chosen, str | os.PathLike) and (own := _REWARD_FILE.fullmatch(Path(chosen).name)):
        files.check_file(file := Path(chosen))
        pair = _structures(file.parent, own["structure"])[own["structure"]]
        return [file, *(other for other in pair if _by_state(other) != _by_state(file))]
    structures = _structures(path.parent, path.stem)
    if chosen is not None:
        named = {_name(path, structure, pair): pair for structure, pair in structures.items()}
        if not isinstance(chosen, str) or chosen not in named:
            raise InputError(
                f"the rewards of {path} must be a .srew, .trew or .rew file, or the name of a "
                f"reward structure beside it: {', '.join(map(repr, named)) or 'there is none'}"
            )
        return named[chosen]
    pair = structures.pop(next(iter(structures)) if len(structures) == 1 else path.stem, [])
    others = [file.name for other in structures.values() for file in other]
    remedy = "choose their structure with --rewards FILE (rewards= in Python)"
    warn_of_unused(str(path), "reward file", others, remedy)
    if not pair:
        warn(f"{path} has no {path.stem}.trew or {path.stem}.srew beside it, so all earn 0")
    return pair


def _by_state(path: Path) -> bool:
    match = _REWARD_FILE.fullmatch(path.name)
    return bool(match and match["by_state"])


def _name(path: Path, structure: str, pair: list[Path]) -> str:
    """The name in a structure's files, or else what their names add to the model's."""
    with files.opened(pair[0]) as file:
        stated = re.match(r'# Reward structure:? "(.+)"', file.readline())
    return stated[1] if stated else structure[len(path.stem) :].lstrip(".")


def _rewards(path: Path, model: _File, moves: Sheet, index: dict[str, Integers]) -> Floats:
    file = _read(path, counted=path.suffix != ".rew")
    by_state = _by_state(path) or (
        bool(file.rows) and not file.counts and len(file.rows[0][1]) == 2
    )
    roles = ["state"] if by_state else list(index)
    other_size = file.counts and model.counts and file.counts[0] != model.counts[0]
    if other_size or len(file.counts) not in (0, max(2, len(roles))):
        raise InputError(f"{path} is not for this model: its counts do not fit {moves.name}")
    if not file.rows:
        return np.zeros(len(moves.places))
    sheet = _sheet(path, file.rows, [*roles, "reward"])
    values = as_rewards(sheet, sheet.numbers("reward")[0], Columns())
    limit = max(model.counts[:1] + [int(column.max()) + 1 for column in index.values()])
    theirs = [_indices(sheet, role, limit) for role in roles]
    if not by_state and "choice" not in index:
        _refuse_repeats(path, moves, theirs, [index[role] for role in roles], limit)
    entry = matching_entries(sheet, values, theirs, [index[role] for role in roles])
    return np.append(values, 0.0)[entry]


def _refuse_repeats(
    path: Path, moves: Sheet, paid: list[Integers], listed: list[Integers], size: int
) -> None:
    """A chain may keep one row for each action, and a reward then belongs to only one of them."""
    keys, first, times = np.unique(
        listed[0] * size + listed[1], return_index=True, return_counts=True
    )
    for row in first[(times > 1) & np.isin(keys, paid[0] * size + paid[1])][:1].tolist():
        moves.refuse(
            row,
            f"this DTMC has repeated rows from state {listed[0][row]} to {listed[1][row]}, one for "
            f"each action, so a reward in {path.name} could be for any of them; export the model "
            "without actions, as in -exportmodel model.all:actions=false",
        )


def _labels(path: Path) -> dict[str, list[int]]:
    """The states of each label. PRISM numbers its labels, and Storm writes them out."""
    if not path.is_file():
        return {}
    with files.opened(path) as file:
        text = file.read()
    if storm := re.search(r"#DECLARATION(.*?)#END", text, re.DOTALL):
        names = {name: name for name in storm[1].split()}
    else:
        names = dict(re.findall(r'\b(\d+)="([^"]*)"', re.sub("#.*", "", text)))
    states: dict[str, list[int]] = {name: [] for name in names.values()}
    for state, marks in re.findall(r"^[ \t]*(\d{1,15})[ \t:]([^#\n]*)", text, re.MULTILINE):
        for mark in names.keys() & marks.lstrip(" :").split():
            states[names[mark]].append(int(state))
    return states


def _start(path: Path, labels: dict[str, list[int]], start: Any) -> Any:
    label = "init" if start is None else start
    if not isinstance(label, str) or not (states := labels.get(label)):
        return start
    if len(states) > 1:
        raise InputError(
            f"{path.with_suffix('.lab')} has the initial states "
            f"{listed(map(str, states), len(states))}; choose one, or give their "
            "probabilities, with --start (start= in Python)"
        )
    return states[0]


def _goal(path: Path, labels: dict[str, list[int]], goal: Any) -> Any:
    """The goal, with the states of each label in its place."""
    if not isinstance(goal, str | list | tuple | set):
        return goal
    states: list[Any] = []
    for one in [goal] if isinstance(goal, str) else goal:
        if not isinstance(one, str) or (one not in labels and (one == SINK or is_number_like(one))):
            states.append(one)
        elif labels.get(one):
            states += labels[one]
        else:
            known = ", ".join(repr(label) for label in labels if labels[label]) or "none"
            raise InputError(
                f"unknown goal {one!r}: no state has that label in {path.with_suffix('.lab')}, "
                f"whose labels are: {known}"
            )
    return states
