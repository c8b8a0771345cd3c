"""A JSON document, or a mapping, that holds a list of transitions among other items."""

from collections.abc import Hashable, Mapping
from typing import Any

from occufrl.environments.endings import Ending
from occufrl.environments.environment import Environment
from occufrl.environments.labels import from_json, read_labels
from occufrl.environments.tables.cells import is_records, records_cells, table_key
from occufrl.environments.tables.columns import Columns, plain_title, usual_role
from occufrl.environments.tables.sheets import Sheet
from occufrl.environments.tables.transitions import from_table
from occufrl.environments.warnings import DISCOUNTS, warn_of_unused
from occufrl.errors import InputError

_STARTS = ("start", "initial", "startstate", "initialstate", "init")
_TERMINALS = ("terminal", "terminals", "terminalstates", "endstates", "finalstates")
_NAMES = ("state", "name", "id", "label")


def from_document(
    document: Mapping[Any, Any],
    where: str,
    name: str = "table",
    *,
    ending: Ending,
    start: Any = None,
    columns: Any = None,
    rewards: Any = None,
    **options: Any,
) -> Environment:
    """The list that names the most columns has the transitions.

    The document may also state its discount, horizon, start and terminal states, the last by
    their labels or as marks in a list of states. `options` go to `from_table`.
    """
    key = table_key(document, Columns().choosing(columns))
    terminal: list[Hashable] = []
    unused = []
    # The ending that the user gives replaces the document's horizon.
    usable = DISCOUNTS if ending.is_given else ("horizon", *DISCOUNTS)
    stated = {title: document[title] for title in usable if title in document}
    for title, value in document.items():
        item = plain_title(str(title))
        if title == key or title in stated:
            continue
        if item in _STARTS:
            start = value if start is None else start
        elif item in _TERMINALS:
            terminal += map(from_json, value if isinstance(value, list) else [value])
        elif item == "states" and is_records(value):
            marked, starts = _marks(value, f"the states of {where}")
            terminal += marked
            start = starts if start is None else start
        elif item == "rewards" and is_records(value) and rewards is None:
            rewards = records_cells(value, f"the rewards of {where}")
        else:
            unused.append(title)
    warn_of_unused(where, "item", unused)
    cells = records_cells(document[key], where)
    options |= {"start": start, "columns": columns, "rewards": rewards}
    return from_table(cells, name, terminal, ending=ending.with_stated(where, stated), **options)


def _marks(records: Any, where: str) -> tuple[list[Hashable], dict[Hashable, float] | None]:
    """The terminal states in a list of states, and the start distribution if it marks one."""
    raw = records_cells(records, where)
    by_title = dict(zip(raw.header, raw.columns, strict=True))
    claims = {
        "state": [title for one in _NAMES for title in by_title if plain_title(title) == one],
        "terminated": [title for title in by_title if usual_role(title) == "terminated"],
        "start": [title for title in by_title if plain_title(title).removeprefix("is") in _STARTS],
    }
    titles = {role: found[0] for role, found in claims.items() if found}
    if "state" not in titles:
        raise InputError(f"{where} do not say which state each is; give each a 'name'")
    warn_of_unused(where, "column", (one for one in by_title if one not in titles.values()))
    sheet = Sheet(where, titles, {r: by_title[t] for r, t in titles.items()}, raw.places, raw.unit)
    labels, [codes] = read_labels(sheet, "state")
    terminal, starts = (
        [labels[code] for code in codes[sheet.flags(role)]] if role in titles else []
        for role in ("terminated", "start")
    )
    return terminal, {label: 1 / len(starts) for label in starts} or None
