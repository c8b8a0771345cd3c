"""The user's names for states and actions: in a table's cells, in an option, and in JSON."""

import difflib
import math
import re
import unicodedata
from collections.abc import Hashable, Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np

from occufrl._inputs import Integers
from occufrl._late import pd
from occufrl.environments.tables.sheets import EMPTY, Sheet
from occufrl.errors import InputError

# Leading zeros make an id text, as in 007. R and NumPy write whole numbers as 1e+05.
_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]{0,30})([.,][0-9]*)?([eE][+-][0-9]{1,2})?")
_THOUSAND = re.compile(r"[1-9][0-9]{0,2}[.,]000")
MISSING = re.compile(r"n/?a|nan|null|[?-]|#n/a|#\S+[!?]", re.IGNORECASE)


def read_labels(sheet: Sheet, *roles: str) -> tuple[list[Hashable], list[Integers]]:
    """The labels that these columns share, and each cell's position among them.

    If all are whole numbers they are integers, in rising order. Otherwise they stay as they were
    written, in the order of first appearance.
    """
    columns = [distinct_cells(sheet, role) for role in roles]
    written = list(dict.fromkeys(label for _, found in columns for label in found))
    whole = {label: _whole(label) for label in written}
    words = [label for label in written if whole[label] is None]
    numbered = len(words) < len(written) and all(MISSING.fullmatch(str(word)) for word in words)
    for role, (codes, found) in zip(roles, columns, strict=True):
        seen: dict[int | None, Hashable] = {}
        for code, label in enumerate(found):
            problem = None
            twin = seen.setdefault(whole[label], label)
            if label == "":
                problem = EMPTY
            elif numbered and MISSING.fullmatch(str(label)):
                problem = f"is {label!r}, which marks a missing value; fill it in"
            elif not words and twin != label and _THOUSAND.fullmatch(str(label)):
                problem = f"is {label!r}, which may be the id {twin!r}; write ids in plain digits"
            if problem:
                sheet.refuse_cell(int(np.argmax(codes == code)), role, problem)
    meaning: dict[Hashable, Any] = {label: label if words else whole[label] for label in written}
    labels: list[Hashable] = written if words else sorted(set(meaning.values()))
    position = {label: k for k, label in enumerate(labels)}
    return labels, [
        np.array([position[meaning[label]] for label in found])[codes] for codes, found in columns
    ]


def twins(labels: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """The positions of labels that may be two spellings of one name."""
    first: dict[Hashable, int] = {}
    for k, label in enumerate(labels):
        if isinstance(label, str):
            text = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
            bare = re.sub(r"^[#']*(0+(?=\d))?|\.$", "", text)
            if (twin := first.setdefault(_spelling(bare), k)) != k:
                yield k, twin


def odd_spelling(labels: Sequence[Hashable]) -> str | None:
    """The first of the `twins`, for a message."""
    for one, other in twins(labels):
        return f"{labels[one]!r} and {labels[other]!r} are different labels"
    return None


class Finder:
    """Finds a label from itself or from its text, since a command line has only text."""

    def __init__(self, labels: Sequence[Hashable]) -> None:
        self._labels = labels
        self._exact = {label: k for k, label in enumerate(labels)}

    @cached_property
    def _by_text(self) -> dict[Hashable, list[int]]:
        found: dict[Hashable, list[int]] = {}
        for k, label in enumerate(self._labels):
            found.setdefault(_spelling(label), []).append(k)
        return found

    def find(self, label: object) -> int | None:
        if isinstance(label, Hashable) and label in self._exact:
            return self._exact[label]
        matches = self._by_text.get(_spelling(label), [])
        return matches[0] if len(matches) == 1 else None

    def choices(self, wrong: object = None) -> str:
        """Some of the labels, for a message."""
        shown = [repr(label) for label in self._labels[:8]]
        if len(self._labels) > 8:
            shown[-2:] = ["...", repr(self._labels[-1])]
        texts = {label.lower(): label for label in self._labels[:10_000] if isinstance(label, str)}
        nearest = [] if wrong is None else difflib.get_close_matches(str(wrong).lower(), texts, 1)
        return ", ".join(shown) + (f" (did you mean {texts[nearest[0]]!r}?)" if nearest else "")


def plain(label: Any) -> Any:
    """The label with each NumPy scalar as the Python value that it equals."""
    if isinstance(label, tuple):
        return tuple(map(plain, label))
    return label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label


def to_json(label: Any) -> Any:
    """A tuple becomes a list."""
    label = plain(label)
    if isinstance(label, tuple):
        return [to_json(part) for part in label]
    if isinstance(label, str | int | None) or (isinstance(label, float) and not math.isnan(label)):
        return label
    raise InputError(
        f"cannot save the label {label!r}; use text, numbers, None or tuples of these as labels"
    )


def from_json(value: Any) -> Any:
    return tuple(map(from_json, value)) if isinstance(value, list) else value


def distinct_cells(sheet: Sheet, role: str) -> tuple[Integers, list[Hashable]]:
    """Each cell's position among the column's distinct cells, and those."""
    try:
        cells = sheet.cells[role]
        column = pd.Series(cells, dtype=None if isinstance(cells, np.ndarray) else object)
        codes, found = column.factorize()
        for row in np.flatnonzero(codes < 0)[:1].tolist():
            sheet.refuse_cell(row, role, EMPTY)
    except TypeError as error:
        raise InputError(
            f"{sheet.name}: the column {sheet.titles[role]!r} must hold labels, such as numbers, "
            f"text or tuples: {error}"
        ) from None
    return codes, [_clean(cell) if isinstance(cell, str) else cell for cell in found.tolist()]


def _clean(text: str) -> str:
    return unicodedata.normalize("NFC", text.replace("\u200b", "").strip().replace("\xa0", " "))


def _number(text: str) -> Decimal | None:
    text = text.replace("−", "-")
    return Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def _whole(label: Hashable) -> int | None:
    number = _number(str(label))
    return int(number) if number is not None and number == int(number) else None


def _spelling(label: object) -> Hashable:
    text = _clean(str(plain(label)))
    number = _number(text)
    return text if number is None else number
