"""Opening a source's files, within the size limits."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn, TextIO

from occufrl.errors import InputError

MAX_FILE_BYTES = 10**9
MAX_CELLS = 2 * 10**7
_MOST_UNLISTED = 100_000


def check_file(path: Path) -> None:
    """Refuse a path that is missing, a folder or too large."""
    if path.is_dir() or not path.exists():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {problem}; give the path of a file")
    check_amount(path, path.stat().st_size, MAX_FILE_BYTES, "bytes")


def check_amount(name: object, amount: int, limit: int, unit: str) -> None:
    """Refuse a source that has more than `limit` of something."""
    if amount > limit:
        raise InputError(
            f"{name} has {amount:,} {unit}, above the limit of {limit:,}; "
            "give oc.load a DataFrame or sparse arrays"
        )


def check_numbering(name: object, what: str, count: int, entries: int) -> None:
    """A few bytes can number 10⁸ states or actions, all of which would take memory."""
    if count > 2 * entries + _MOST_UNLISTED:
        raise InputError(
            f"{name} numbers {count:,} {what} but has transitions for at most {2 * entries:,}; "
            f"number the {what} from 0 without gaps, or check that the file is whole"
        )


@contextmanager
def opened(path: Path) -> Iterator[TextIO]:
    """A text file, which must be UTF-8."""
    check_file(path)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError:
        refuse_encoding(path)


def refuse_encoding(path: Path) -> NoReturn:
    raise InputError(
        f"{path} is not UTF-8 text; save it again with the encoding UTF-8 "
        "(for a table in a spreadsheet, as 'CSV UTF-8')"
    ) from None


def json_value(path: Path) -> Any:
    """What a JSON file holds. A .jsonl file holds the list of its lines."""
    with opened(path) as file:
        lines = file.readlines()
    if path.suffix.lower() == ".jsonl":
        lines = ["[", ",".join(line for line in lines if line.strip()), "]"]

    def mapping(items: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(items)) < len(items):
            [(key, _)] = Counter(key for key, _ in items).most_common(1)
            raise ValueError(f"the key {key!r:.60} is repeated in one object; keep one of them")
        return found

    try:
        return json.loads("".join(lines), object_pairs_hook=mapping)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None


@contextmanager
def decoding(refusal: str) -> Iterator[None]:
    """Another library's decoder may raise anything at all on a damaged file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        problem = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"{refusal}: {problem}") from None


def check_sparse(matrix: Any) -> None:
    """SciPy's compiled loops trust a matrix's indices, and its own check skips an empty one."""
    matrix.check_format(full_check=True)
    if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
        raise ValueError("the offsets of a sparse matrix must not decrease")
