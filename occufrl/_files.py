"""Writing files safely."""

import numbers
import os
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from occufrl.errors import InputError

_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,10}")
# A formula, or what would be rewritten as a number or a date, such as 007, 1e3 or 3/4.
_REWRITTEN = re.compile(r"[\t\r']|\s*[=+\-@]|\s*\.?\d[\d\s.,:/%eE+-]*$")


def spreadsheet_text(value: object) -> str:
    """The value as a CSV cell. Text that a spreadsheet would evaluate gets an apostrophe first.

    So does text that already begins with one, so dropping a leading apostrophe always undoes it.
    """
    text = str(value)
    if isinstance(value, numbers.Real) or _PLAIN_INTEGER.fullmatch(text):
        return text
    return f"'{text}" if _REWRITTEN.match(text) else text


def checked_suffix(path: str | os.PathLike[str], suffixes: Sequence[str]) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in suffixes:
        raise InputError(f"cannot write {path}: end its name in {' or '.join(suffixes)}")
    return suffix


def checked_target(path: str | os.PathLike[str]) -> Path:
    """The file that writing to the path would replace or make."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: the folder {Path(path).parent} does not exist")
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path with the same suffix, which replaces `path` if the block succeeds."""
    target = checked_target(path)
    temporary = target.with_name(f".{uuid.uuid4().hex}{Path(path).suffix}")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(target)
    except OSError as error:
        error.filename = error.filename or os.fspath(path)  # a failed write names no file
        raise
    finally:
        temporary.unlink(missing_ok=True)
