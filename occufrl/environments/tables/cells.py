"""The cells of a table, from a text file, a workbook, records or a DataFrame."""

import csv
import os
import re
import warnings
import zipfile
from array import array
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from occufrl.environments import files, notes
from occufrl.environments.libraries import foreign
from occufrl.environments.tables.columns import NUMERIC, Columns
from occufrl.errors import InputError

MAX_WORKBOOK_BYTES = 2 * 10**8
MAX_CELLS = 2 * 10**7

_HEADER_LINES = 100
_DELIMITERS = ";\t|,"
_NUMBER_LIKE = re.compile(r"\W{0,4}(\d[\d\s.,/eE+-]{0,40}|inf|infinity|∞)\W{0,4}", re.IGNORECASE)

Row = Sequence[Any]


class Grid(NamedTuple):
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


def read_grid(source: Any, columns: Columns) -> Grid:
    """`source` is a path, a list of records or a DataFrame."""
    if isinstance(source, Grid):
        return source
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.suffix.lower() in (".json", ".jsonl"):
            return records_grid(files.json_value(path), str(path))
        is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
        return (_workbook_grid if is_workbook else _text_grid)(path, columns)
    return _frame_grid(source) if hasattr(source, "iloc") else records_grid(source, "the records")


def is_number_like(cell: Any) -> bool:
    """Whether a cell is a number in some spelling, and so no column's name."""
    return bool(_NUMBER_LIKE.fullmatch(str(cell).strip()))


def records_grid(records: Any, name: str) -> Grid:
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
    return Grid(name, name, header, cells, range(1, len(records) + 1), "record")


def _frame_grid(frame: Any) -> Grid:
    name = "the DataFrame"
    frame = (frame.to_frame() if frame.ndim == 1 else frame).dropna(how="all")
    places = frame.index
    if levels := [level for level in places.names if level is not None and level not in frame]:
        frame = frame.reset_index(level=levels)
    if frame.empty:
        raise InputError(f"{name} has no rows")
    cells = [
        column.to_numpy()
        if column.dtype.kind in "iuf" and not column.hasnans
        else column.astype(object).where(column.notna(), "").tolist()
        for _, column in frame.items()
    ]
    return Grid(name, name, [str(title).strip() for title in frame.columns], cells, places, "row")


def _text_grid(path: Path, columns: Columns) -> Grid:
    with files.opened(path) as file:
        lines = list(islice(file, _HEADER_LINES))
        if any("\0" in line for line in lines):
            files.refuse_encoding(path)
        delimiter, top = _split(lines, columns)
        if max(map(columns.named, top), default=0) < 3:
            foreign.refuse_known_language(path, lines)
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


def _workbook_grid(path: Path, columns: Columns) -> Grid:
    files.check_file(path)
    with files.decoding(path, "an Excel workbook"), warnings.catch_warnings(action="ignore"):
        sheets = _worksheets(path)
    if not sheets:
        raise InputError(f"{path} is empty")

    def merit(title: str) -> int:
        return max(map(columns.named, sheets[title][:_HEADER_LINES]))

    title = max(sheets, key=merit)
    rows = sheets.pop(title)
    notes.warn_of_unused(str(path), "worksheet", sheets, f"the table is read from {title!r}")
    first, has_header = _find_header(str(path), "row", rows[:_HEADER_LINES], columns)
    return _from_rows(str(path), "row", enumerate(rows[first:], first + 1), has_header)


def _worksheets(path: Path) -> dict[str, list[list[Any]]]:
    """The rows of each worksheet that is not empty."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        size = sum(item.file_size for item in archive.infolist())
    files.check_amount(path, size, MAX_WORKBOOK_BYTES, "bytes once unpacked")
    sheets: dict[str, list[list[Any]]] = {}
    cells = 0
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
        for sheet in book.worksheets:
            # One far cell spans a huge rectangle, which pandas.read_excel would fill at once.
            sheet.reset_dimensions()
            rows, width = [], 1
            for row in sheet.iter_rows(values_only=True):
                rows.append(["" if cell is None else cell for cell in row])
                width = max(width, len(row))
                files.check_amount(path, cells + width * len(rows), MAX_CELLS, "cells or more")
            cells += width * len(rows)
            if any(map(_filled, rows)):
                sheets[sheet.title] = rows
    return sheets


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
            notes.warn(f"{name}, {unit} {k + 1}: this row stands above the header and is not used")
    return first, True


def _is_comment(row: Row) -> bool:
    return _filled(row)[0].startswith("#")


def _from_rows(
    name: str,
    unit: str,
    rows: Iterable[tuple[int, list[Any]]],
    has_header: bool,
    delimiter: str | None = None,
) -> Grid:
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
    return Grid(name, where, header, by_column, places, unit, delimiter)
