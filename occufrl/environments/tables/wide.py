"""Tables with one column for each next state."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from occufrl._inputs import ROW_SUM_TOLERANCE
from occufrl.environments.labels import Finder
from occufrl.environments.tables.cells import Cells, is_number_like
from occufrl.environments.tables.columns import Columns, usual_role
from occufrl.environments.tables.sheets import Sheet, sheet_of

_LONG = ("next_state", "probability")
_DECORATED = re.compile(r"(?:p|pr|prob|probability|to|next)[ _:(\[]+(.+?)[)\]]?", re.IGNORECASE)


def wide_sheet(raw: Cells, columns: Columns, required: Sequence[str]) -> Sheet | None:
    """The table with one row a transition, or None if no column is named after a state."""
    found = columns.candidates(raw.where, raw.header)
    long = [raw.header[found[role][0]] for role in _LONG if role in found]
    if "state" not in found or columns.chosen.keys() & _LONG:
        return None
    # A state may be called P or T. Titles such as those are short names only if they are no state.
    if len(long) == 2 and max(map(len, long)) > 4:
        return None
    written = list(dict.fromkeys(map(str, raw.columns[found["state"][0]])))
    states = Finder(written)
    if any(states.find(title) is None for title in long) and len(long) == 2:
        return None
    by_spelling = Counter(map(_spelling, written))
    respelt = {_spelling(label): label for label in written if by_spelling[_spelling(label)] == 1}
    # A column such as R stays the reward beside a state r.
    labels = {t: _label(t, states, {} if usual_role(t) else respelt) for t in raw.header}
    named = {title for title in raw.header if title and states.find(labels[title]) is not None}
    found = columns.candidates(raw.where, raw.header, reserved=named)
    roles = {role: found[role] for role in found if role not in (*_LONG, "terminated")}
    taken = {column for claims in roles.values() for column in claims}
    free = [k for k, title in enumerate(raw.header) if title and k not in taken]
    targets = [k for k in free if raw.header[k] in named]
    if not targets:
        return None

    # Other columns of numbers are states without rows, but only if probability is left for them.
    if (_probabilities(raw, targets).sum(axis=1) < 1 - ROW_SUM_TOLERANCE).any():
        others = [k for k in free if k not in targets and _holds_numbers(raw.columns[k])]
        if others and _fits(_probabilities(raw, targets + others)):
            targets = sorted(targets + others)
    if endings := [k for k in found.get("terminated", ()) if k not in targets]:
        roles["terminated"] = endings
    needed = [role for role in required if role not in _LONG]
    sheet = sheet_of(raw, roles | {f"to {k}": [k] for k in targets}, needed)
    table = _probabilities(raw, targets)
    kept = table != 0
    kept[:, 0] |= ~kept.any(axis=1)  # A row of zeros must still be seen, to be refused.
    row, target = np.nonzero(kept)
    following = [labels[raw.header[targets[k]]] for k in target.tolist()]
    return (
        sheet.take(row, roles)
        .with_column("next_state", "the header", following)
        .with_column("probability", "probability", table[row, target])
    )


def _label(title: str, states: Finder, respelt: dict[str, str]) -> str:
    """The state that a column is for. A header may have been given another letter case."""
    decorated = _DECORATED.fullmatch(title[:200])
    bare = decorated[1] if decorated else title
    for text in (title, bare):
        if states.find(text) is not None:
            return text
        if _spelling(text) in respelt:
            return respelt[_spelling(text)]
    return bare


def _spelling(text: str) -> str:
    return text.strip().casefold().replace("_", " ")


def _holds_numbers(cells: Sequence[Any]) -> bool:
    filled = [cell for cell in cells if str(cell).strip()]
    return bool(filled) and all(map(is_number_like, filled))


def _fits(table: Any) -> bool:
    return bool((table.sum(axis=1) <= 1 + ROW_SUM_TOLERANCE).all())


def _probabilities(raw: Cells, targets: list[int]) -> Any:
    """A (rows, targets) array, in which an empty cell is 0."""
    titles = {str(k): raw.header[k] for k in targets}
    cells = {str(k): _zero_if_empty(raw.columns[k]) for k in targets}
    sheet = Sheet(raw.name, titles, cells, raw.places, raw.unit, raw.delimiter)
    return np.column_stack(sheet.numbers(*cells))


def _zero_if_empty(cells: Sequence[Any]) -> Sequence[Any]:
    return cells if isinstance(cells, np.ndarray) else [c if str(c).strip() else 0 for c in cells]
