"""A table's columns by role, and its numbers as people really write them."""

import math
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import numpy as np

from occufrl._inputs import Booleans, Floats, Integers
from occufrl.environments.tables.cells import Cells, is_number_like
from occufrl.environments.tables.columns import (
    HOW_TO_CHOOSE,
    LOG_COLUMNS,
    Columns,
    cost_role,
    holds_amounts,
    missing_columns,
    names_a_cost,
)
from occufrl.environments.warnings import warn, warn_of_unused
from occufrl.errors import InputError

IF_LOGGED = ". If each row is a logged step, give --log, or use oc.estimate in Python"
EMPTY = "is empty; fill it in, or remove the row if it is a note or a total"

_OTHER_MARK = {".": ",", ",": "."}
# By decimal mark: a number whose thousands are grouped with the other mark or with spaces.
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other}\s'’]\d{{3}})+([{mark}]\d*)?")
    for mark, other in _OTHER_MARK.items()
}
_TWO_READINGS = re.compile(r"\s*[+−-]?[1-9]\d{0,2}[.,]\d{3}\s*")
# A number with one mark that cannot group thousands. Most cells are such, and need no more care.
_PLAIN = re.compile(r"-?(?![1-9]\d{0,2}[.,]\d{3}\Z)\d{1,30}([.,]\d+)?([eE][+-]?\d\d?)?", re.ASCII)
_CURRENCY = re.compile(r"\s?[$€£¥₹]\s*")
_BRACKETED = re.compile(r"\(\s*([\d.,][^()]*?)\s?\)|([\d.,]+)-")
_FRACTION = re.compile(r"(-?\d{1,18}) ?/ ?([1-9]\d{0,17})")
_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "x", "1", "1.0", "1,0"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "", "0", "0.0", "0,0"), False
)


@dataclass(frozen=True)
class Sheet:
    """`cells` and `titles` are by role. `places` numbers each row in `unit`s, for messages."""

    name: str
    titles: dict[str, str]
    cells: dict[str, Sequence[Any]]
    places: Sequence[Any]
    unit: str = "line"
    delimiter: str | None = None

    def place(self, row: int) -> str:
        return f"{self.unit} {self.places[row]}"

    def refuse(self, row: int, problem: str) -> NoReturn:
        raise InputError(f"{self.name}, {self.place(row)}: {problem}")

    def refuse_cell(self, row: int, role: str, problem: str) -> NoReturn:
        self.refuse(row, f"the cell in column {self.titles[role]!r} {problem}")

    def refuse_negative(self, probability: Floats) -> None:
        for row in np.flatnonzero(probability < 0)[:1].tolist():
            self.refuse(row, f"the probability is {probability[row]:g}; it cannot be negative")

    def with_column(self, role: str, title: str, cells: Any) -> Self:
        return replace(self, titles=self.titles | {role: title}, cells=self.cells | {role: cells})

    def take(self, rows: Integers, roles: Collection[str]) -> Self:
        """These rows of those of these columns that are present."""
        picked = rows.tolist()
        cells: dict[str, Any] = {
            role: column[rows] if isinstance(column, np.ndarray) else [column[k] for k in picked]
            for role, column in self.cells.items()
            if role in roles
        }
        return replace(self, cells=cells, places=[self.places[k] for k in picked])

    def flags(self, role: str) -> Booleans:
        """A column of true and false, in which an empty cell is false."""
        cells = self.cells[role]
        if isinstance(cells, np.ndarray) and np.isin(cells, (0, 1)).all():
            return cells.astype(bool)
        texts = list(map(str, cells))
        meanings = {text: _FLAGS.get(text.strip().casefold()) for text in set(texts)}
        flags = [meanings[text] for text in texts]
        if None in flags:
            row, verb = flags.index(None), "starts" if role == "start" else "ends"
            self.refuse_cell(
                row,
                role,
                f"is {cells[row]!r}; it must be true or false, or 1 or 0, to say whether the "
                f"episode {verb}. If the column means something else, rename it",
            )
        return np.array(flags, dtype=bool)

    def numbers(self, *roles: str) -> list[Floats]:
        """These columns, which share one decimal mark. Only an amount may be infinite."""
        marks = {mark for mark in ".," if any(self._shows_decimal(mark, role) for role in roles)}
        if not marks and self.delimiter != ";":
            marks = {"."}
        return [self._numbers(role, marks) for role in roles]

    def _shows_decimal(self, mark: str, role: str) -> bool:
        if isinstance(self.cells[role], np.ndarray):
            return False
        marked = (cell for cell in self.cells[role] if isinstance(cell, str) and mark in cell)
        if not holds_amounts(role):
            return any(marked)
        return any(not _GROUPED[_OTHER_MARK[mark]].fullmatch(_signed(cell)) for cell in marked)

    def _numbers(self, role: str, marks: set[str]) -> Floats:
        cells = self.cells[role]
        try:
            values = np.array(cells, dtype=np.float64)
            plain = marks == {"."} and values.ndim == 1 and not _holds_truth_values(cells)
            if plain and np.isfinite(values).all():
                return values
        except (TypeError, ValueError, OverflowError):
            pass
        values, is_amount = np.empty(len(cells)), holds_amounts(role)
        for row, cell in enumerate(cells):
            if isinstance(cell, str) and _PLAIN.fullmatch(cell):
                values[row] = float(cell.replace(",", "."))
                continue
            try:
                values[row] = self._number(cell, marks, is_amount=is_amount)
            except ValueError as problem:
                self.refuse_cell(row, role, str(problem))
        return values

    def _number(self, cell: Any, marks: set[str], *, is_amount: bool) -> float:
        if isinstance(cell, tuple):
            raise ValueError("holds a list; it must be one number")
        text = _signed(str(cell))
        if not text:
            raise ValueError(EMPTY)
        text, unit = (text[:-1].rstrip(), 100) if text.endswith("%") else (text, 1)
        if fraction := _FRACTION.fullmatch(text):
            text, unit = fraction[1], unit * int(fraction[2])
        typed = is_amount and isinstance(cell, str)
        if typed and _TWO_READINGS.fullmatch(text) and marks != {text[-4]}:
            if text[-4] == "." or marks != {"."} or self.delimiter != ",":
                whole = text[:-4] + text[-3:]
                raise ValueError(
                    f"is {text!r}, where {text[-4]!r} may be a decimal mark or a thousands "
                    f"separator; write {text}0 or {whole}"
                )
            text = text.replace(",", "")
        for mark, grouped in _GROUPED.items():
            if not _TWO_READINGS.fullmatch(text) and grouped.fullmatch(text):
                text = re.sub(rf"[^\d{mark}+-]", "", text)
        try:
            value = float(text.replace(",", ".")) / unit
        except ValueError:
            value = math.nan
        if not (
            math.isfinite(value) or (is_amount and "inf" in text.lower() and math.isinf(value))
        ):
            raise ValueError(f"is {cell!r:.80}; it must be a finite number")
        return value


def _holds_truth_values(cells: Any) -> bool:
    """Whether True or False is among the cells, which NumPy would read as 1 or 0."""
    return not isinstance(cells, np.ndarray) and not {bool, np.bool_}.isdisjoint(map(type, cells))


def _signed(cell: str) -> str:
    """A number's text without its currency, and with a plain minus for −1, (1) or 1-."""
    text = unicodedata.normalize("NFKC", cell).replace("−", "-").replace("–", "-")
    text = _CURRENCY.sub("", text).replace("∞", "inf").strip()
    return f"-{inner[1] or inner[2]}" if (inner := _BRACKETED.fullmatch(text)) else text


def sheet_of(raw: Cells, found: Mapping[str, Sequence[int]], required: Sequence[str]) -> Sheet:
    """The columns that were found for each role. Any other that holds something is warned of."""
    if missing := [role for role in required if role not in found]:
        raise _missing(raw, missing)
    titles = [title or f"column {k}" for k, title in enumerate(raw.header)]
    for role, (column, *rivals) in found.items():
        if rivals:
            raise InputError(
                f"{raw.where}: the columns {titles[column]!r} and {titles[rivals[0]]!r} both give "
                f"the {role}; remove or rename one, or choose with {HOW_TO_CHOOSE}"
            )
    if not len(raw.places):
        raise InputError(f"{raw.name} has a header but no rows")
    used = {role: columns[0] for role, columns in found.items()}
    taken = set(used.values())
    unused = [
        title or k
        for k, (title, cells) in enumerate(zip(raw.header, raw.columns, strict=True))
        if k not in taken and not _says_nothing(title, cells)
    ]
    warn_of_unused(raw.name, "column", unused, f"give one a role with {HOW_TO_CHOOSE}")
    return Sheet(
        raw.name,
        {role: titles[column] for role, column in used.items()},
        {role: raw.columns[column] for role, column in used.items()},
        raw.places,
        raw.unit,
        raw.delimiter,
    )


def read_numbers(
    sheet: Sheet, roles: Sequence[str], costs: Sequence[str]
) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """Those of the roles' columns that are present, and the cost columns by their names."""
    present = [role for role in (*roles, *map(cost_role, costs)) if role in sheet.cells]
    numbers = dict(zip(present, sheet.numbers(*present), strict=True))
    spent = {name: numbers.pop(cost_role(name)) for name in costs}
    for name, amounts in spent.items():
        for row in np.flatnonzero(~np.isfinite(amounts))[:1].tolist():
            sheet.refuse(row, f"the cost in column {name!r} is {amounts[row]:g}; it must be finite")
    return numbers, spent


def as_rewards(sheet: Sheet, values: Floats, columns: Columns) -> Floats:
    """The values of the reward's column, negated if it is a loss or a cost."""
    title = sheet.titles["reward"]
    is_cost = names_a_cost(title) if columns.is_cost is None else columns.is_cost
    if names_a_cost(title) and not is_cost:
        warn(
            f"{sheet.name}: the column {title!r} was chosen as the reward, so it is maximised; "
            "choose it as the cost to have it minimised"
        )
    rewards = 0.0 - values if is_cost else values
    for row in np.flatnonzero(rewards == np.inf)[:1].tolist():
        rule = f"it must be finite, or {-values[row]:g} for an unavailable action"
        sheet.refuse_cell(row, "reward", f"is {values[row]:g}; {rule}")
    return rewards


def _says_nothing(title: str, cells: Sequence[Any]) -> bool:
    """Whether a column is empty, or is the row numbers that pandas and R write without a name."""
    if title in ("", "Unnamed: 0") and (first := str(cells[0])) in ("0", "1"):
        return all(str(cell) == str(k) for k, cell in enumerate(cells, int(first)))
    return not any(str(cell).strip() for cell in cells)


def _missing(raw: Cells, roles: list[str]) -> InputError:
    if sum(map(is_number_like, raw.header)) > 1 and "state" in roles:
        return InputError(
            f"{raw.where}: the table has no header; add one, or give the columns by position "
            "from 0, as in --column state=0 --column action=1 --column next_state=2 "
            "--column probability=3 --column reward=4 (columns= in Python)"
        )
    logged = {LOG_COLUMNS.role_of(title) for title in raw.header} >= {"state", "action"}
    also = IF_LOGGED * (logged and "probability" in roles)
    rewards = ", or give the rewards with --rewards FILE (rewards=)" * (roles == ["reward"])
    problem = missing_columns(raw.where, raw.header, roles)
    return InputError(
        f"{problem}. Rename a column, or choose it with {HOW_TO_CHOOSE}{rewards}{also}"
    )
