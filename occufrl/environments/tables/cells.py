"""The cells of a table, from a text file, a workbook, records or a DataFrame."""

import csv
import os
import re
from array import array
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from occufrl.environments import files, foreign
from occufrl.environments.files import MAX_CELLS
from occufrl.environments.tables.columns import NUMERIC, Columns
from occufrl.environments.tables.workbooks import worksheets
from occufrl.environments.warnings import warn, warn_of_unused
from occufrl.errors import InputError

_HEADER_LINES = 100
_DELIMITERS = ";\t|,"
_NUMBER_LIKE = re.compile(r"\W{0,4}(\d[\d\s.,/eE+-]{0,40}|inf|infinity|∞)\W{0,4}", re.IGNORECASE)

Row = Sequence[Any]


class Cells(NamedTuple):
    """`places` numbers each row in `unit`s, for messages. An empty cell is "".

    `where` is the place of the header, whose titles are all "" in a table without one.
    """

    name: str
    where: str
    header: list[str]
    columns: list[Sequence[Any]]
    places: Sequence[Any]
    unit: str
    delimiter: str | None = None


def read_cells(source: Any, columns: Columns) -> Cells:
    """`source` is a path, a list of records or a DataFrame."""
    if isinstance(source, Cells):
        return source
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.suffix.lower() in (".json", ".jsonl"):
            data = files.json_value(path)
            if (key := table_key(data, columns)) is not None:
                warn_of_unused(str(path), "item", (other for other in data if other != key))
            return records_cells(data if key is None else data[key], str(path))
        is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
        return (_workbook_cells if is_workbook else _text_cells)(path, columns)
    return _frame_cells(source) if hasattr(source, "iloc") else records_cells(source, "the records")


def is_number_like(cell: Any) -> bool:
    """Whether a cell is a number in some spelling, and so no column's name."""
    return bool(_NUMBER_LIKE.fullmatch(str(cell).strip()))


def is_records(data: Any) -> bool:
    return isinstance(data, list | tuple) and bool(data) and isinstance(data[0], Mapping)


def table_key(document: Any, columns: Columns) -> Any:
    """The key of the list of records that names the most columns, or None if there is no list."""
    items = document.items() if isinstance(document, Mapping) else ()
    named = {key: columns.named(list(value[0])) for key, value in items if is_records(value)}
    return max(named, key=named.__getitem__, default=None)


def records_cells(records: Any, name: str) -> Cells:
    """A list with one mapping a row. A list in a cell stands for a tuple."""
    if not isinstance(records, list | tuple) or not records:
        raise InputError(f"{name} must be a table: a file, a DataFrame or a list of records")
    for number, record in enumerate(records, 1):
        if not isinstance(record, Mapping):
            raise InputError(f"{name}, record {number}: it must map the columns' names to values")
    keys = list(dict.fromkeys(chain.from_iterable(records)))
    files.check_amount(name, len(keys) * len(records), MAX_CELLS, "cells")

    def cell(value: Any) -> Any:
        return (
            tuple(map(cell, value)) if isinstance(value, list) else "" if value is None else value
        )

    cells: list[Sequence[Any]] = [[cell(record.get(key)) for record in records] for key in keys]
    header = [str(key).strip() for key in keys]
    return Cells(name, name, header, cells, range(1, len(records) + 1), "record")


def _frame_cells(frame: Any) -> Cells:
    name = "the DataFrame"
    frame = (frame.to_frame() if frame.ndim == 1 else frame).dropna(how="all")
    places = frame.index
    if levels := [level for level in places.names if level is not None and level not in frame]:
        frame = frame.reset_index(level=levels)
    if frame.empty:
        raise InputError(f"{name} has no rows")
    cells = [
        column.to_numpy()
        if column.dtype.kind in "biuf" and not column.hasnans
        else column.astype(object).where(column.notna(), "").tolist()
        for _, column in frame.items()
    ]
    return Cells(name, name, [str(title).strip() for title in frame.columns], cells, places, "row")


def _text_cells(path: Path, columns: Columns) -> Cells:
    with files.opened(path) as file:
        lines = list(islice(file, _HEADER_LINES))
        if any("\0" in line for line in lines):
            files.refuse_encoding(path)
        delimiter, top = _split(lines, columns)
        if max(map(columns.named, top), default=0) < 3:
            foreign.refuse_known_language(path, lines)
            _refuse_prose(path, top, columns)
        first, has_header = _find_header(str(path), "line", top, columns)
        rest = chain(lines[first:], file)
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True)
        rows = ((first + reader.line_num, row) for row in reader)
        try:
            return _from_rows(str(path), "line", rows, has_header, delimiter)
        except csv.Error as error:
            raise InputError(
                f"{path}, line {first + reader.line_num}: {error}; look for an unclosed quote"
            ) from None


def _refuse_prose(path: Path, top: Sequence[Row], columns: Columns) -> None:
    """Text in which no line names columns, and most lines differ in length, is no table."""
    widths = [len(row) for row in top if _filled(row) and not _is_comment(row)]
    if columns.chosen or not widths or any(columns.named(row) > len(row) / 4 for row in top):
        return
    if max(widths) == 1 or 2 * max(map(widths.count, widths)) <= len(widths):
        raise InputError(
            f"{path} is text but not a table: no line names columns such as state and action, "
            "and its lines do not split into equally many cells"
        )


def _split(lines: list[str], columns: Columns) -> tuple[str, list[list[str]]]:
    """The delimiter that names the most columns, or else that gives the most cells."""

    def rows(mark: str) -> list[list[str]]:
        readers = (csv.reader([x[:10_000]], delimiter=mark, skipinitialspace=True) for x in lines)
        return [next(reader, []) for reader in readers]

    def merit(split: tuple[str, list[list[str]]]) -> tuple[int, int]:
        named = max(map(columns.named, split[1]), default=0)
        return named if named > 1 else 0, sum(map(len, split[1]))

    filled = [line for line in lines if line.strip() and not line.startswith("#")]
    spaced = 2 * sum(any(mark in line for mark in _DELIMITERS) for line in filled) < len(filled)
    return max(((mark, rows(mark)) for mark in _DELIMITERS + " " * spaced), key=merit)


def _workbook_cells(path: Path, columns: Columns) -> Cells:
    if not (sheets := worksheets(path)):
        raise InputError(f"{path} is empty")

    def top(rows: Mapping[int, Row]) -> list[Row]:
        return [rows.get(number, []) for number in range(1, _HEADER_LINES + 1)]

    title = max(sheets, key=lambda title: max(map(columns.named, top(sheets[title]))))
    rows = sheets.pop(title)
    warn_of_unused(str(path), "worksheet", sheets, f"the table is read from {title!r}")
    first, has_header = _find_header(str(path), "row", top(rows), columns)
    below = ((number, row) for number, row in rows.items() if number > first)
    return _from_rows(str(path), "row", below, has_header)


def _filled(row: Row) -> list[str]:
    return [text for cell in row if (text := str(cell).strip())]


def _find_header(name: str, unit: str, top: Sequence[Row], columns: Columns) -> tuple[int, bool]:
    """The table's first row, and whether that is a header. What stands above it is a title.

    The header names the most columns. Where numbers are chosen by position, it is the row above
    the first that has them, if there is one.
    """
    filled = [k for k, row in enumerate(top) if _filled(row)]
    if not filled:
        raise InputError(f"{name} is empty")
    # A table that is commented out is no rival to the one below it.
    first = max(filled, key=lambda k: (columns.named(top[k]), not _is_comment(top[k])))
    numeric = columns.positions(NUMERIC)

    def is_data(row: Row) -> bool:
        numbered = _filled(row) == list(map(str, range(max(5, len(row)))))
        return not numbered and any(is_number_like(row[k]) for k in numeric if k < len(row))

    data = next((k for k in filled if is_data(top[k]) and not _is_comment(top[k])), None)
    if data is not None and (columns.named(top[first]) < 2 or is_data(top[first])):
        above = [k for k in filled if k < data and len(_filled(top[k])) >= len(top[data]) - 1]
        return (above[-1], True) if above else (data, False)
    for k in range(first):
        cells = _filled(top[k])
        if len(cells) == len(_filled(top[first])) and sum(map(is_number_like, cells)) > 1:
            warn(f"{name}, {unit} {k + 1}: this row stands above the header and is not used")
    return first, True


def _is_comment(row: Row) -> bool:
    return _filled(row)[0].startswith("#")


def _from_rows(
    name: str,
    unit: str,
    rows: Iterable[tuple[int, list[Any]]],
    has_header: bool,
    delimiter: str | None = None,
) -> Cells:
    rows = iter(rows)
    place, first = next(rows)
    width = max((k + 1 for k, cell in enumerate(first) if str(cell).strip()), default=1)
    header = [str(cell).strip() if has_header else "" for cell in first[:width]]
    where = f"{name}, {unit} {place}"
    cells: list[Any] = []
    places = array("q")
    padding = 0
    for number, row in rows if has_header else chain([(place, first)], rows):
        if len(row) != width or not str(row[0]).strip():
            filled = _filled(row)
            if not filled or (len(row) < width and filled[0].startswith("#")):
                continue
            if _filled(row[width:]):
                quotes = f"put quotes around a label or a number that contains {delimiter!r}"
                raise InputError(
                    f"{name}, {unit} {number}: there are more cells than the {width} of the "
                    f"{'header' if has_header else 'first row'}; "
                    f"{quotes if delimiter else 'give each column a name'}"
                )
            padding += max(0, width - len(row))
            files.check_amount(name, padding, MAX_CELLS, "missing cells or more")
            row = row[:width] + [""] * (width - len(row))
        cells += row
        places.append(number)
    by_column: list[Sequence[Any]] = [cells[k::width] for k in range(width)]
    return Cells(name, where, header, by_column, places, unit, delimiter)
