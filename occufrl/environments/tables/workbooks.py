"""The rows of an Excel workbook."""

import warnings
import zipfile
from contextlib import closing
from pathlib import Path
from typing import Any

from occufrl.environments import files

MAX_WORKBOOK_BYTES = 2 * 10**8


def worksheets(path: Path) -> dict[str, dict[int, list[Any]]]:
    """For each worksheet that holds something, the rows that do, by their number from 1."""
    import openpyxl

    files.check_file(path)
    refusal = f"{path} cannot be read as an Excel workbook"
    with files.decoding(refusal), warnings.catch_warnings(action="ignore"):
        with zipfile.ZipFile(path) as archive:
            size = sum(item.file_size for item in archive.infolist())
        files.check_amount(path, size, MAX_WORKBOOK_BYTES, "bytes once unpacked")
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            return _filled_rows(path, book)


def _filled_rows(path: Path, book: Any) -> dict[str, dict[int, list[Any]]]:
    """A cell that is only formatted is stored too, however far it lies from the table."""
    sheets: dict[str, dict[int, list[Any]]] = {}
    earlier = stored = 0
    for sheet in book.worksheets:
        # One far cell spans a huge rectangle, which pandas.read_excel would fill at once.
        sheet.reset_dimensions()
        width = spanned = 0
        for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
            stored += len(row)
            files.check_amount(path, stored, 10 * files.MAX_CELLS, "formatted cells or more")
            if row.count(None) == len(row):
                continue
            cells = ["" if cell is None else cell for cell in row]
            while cells and not str(cells[-1]).strip():
                cells.pop()
            if cells:
                sheets.setdefault(sheet.title, {})[number] = cells
                width = max(width, len(cells))
                spanned = width * number
                files.check_amount(path, earlier + spanned, files.MAX_CELLS, "cells or more")
        earlier += spanned
    return sheets
