"""The arrays of a MATLAB .mat file."""

import io
import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from occufrl import _inputs
from occufrl.environments import files
from occufrl.errors import InputError

_HEADER_BYTES, _BLOCK_BYTES = 128, 2**14
_ORDERS = {b"\0\1IM": "<", b"\1\0MI": ">"}
# The types of data elements, and the classes of arrays, in version 5 of the format.
_MATRIX, _COMPRESSED = 14, 15
_PLAIN = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CELL, _STRUCT, _SPARSE, _OPEN_CLASSES = 1, 2, 5, {1, 2, *range(4, 16)}


def read_mat(path: Path) -> dict[str, Any]:
    """The variables by name. A cell array becomes a list, and a struct gives its fields."""
    from scipy.io import loadmat

    data = path.read_bytes()
    if (order := _ORDERS.get(data[_HEADER_BYTES - 4 : _HEADER_BYTES])) is None:
        raise InputError(
            f"{path} is not a MAT-file of version 5 to 7, and version 7.3 is not read; "
            "save it with save('model.mat', 'P', 'R', '-v7')"
        )
    with files.decoding(f"{path} cannot be read as a MAT-file"):
        _check_contents(path, memoryview(data)[_HEADER_BYTES:], order)
        variables: dict[str, Any] = {}
        for name, value in loadmat(io.BytesIO(data), spmatrix=False).items():
            if name.startswith("__"):
                continue
            fields = value.dtype.names if value.shape == (1, 1) else None
            for key, part in [(f, value[f][0, 0]) for f in fields] if fields else [(name, value)]:
                variables[f"{name}.{key}" if key in variables else key] = _plain(part)
        return variables


def _plain(value: Any) -> Any:
    if sparse.issparse(value):
        files.check_sparse(value)
        return value
    if value.dtype == object:
        return [_plain(part) for part in value.ravel()]
    return value.item() if value.size == 1 else value


def _check_contents(path: Path, data: memoryview, order: str) -> None:
    """SciPy trusts the sizes and types that a file states: wrong ones exhaust memory or crash."""
    unpacked = numbers = 0
    for kind, content in _elements(data, order):
        if kind == _COMPRESSED:
            stream, whole = zlib.decompressobj(), bytearray()
            for first in range(0, len(content), _BLOCK_BYTES):
                whole += stream.decompress(content[first : first + _BLOCK_BYTES])
                stated = struct.unpack_from(f"{order}I", whole, 4)[0]
                size = unpacked + max(stated, len(whole))
                files.check_amount(path, size, files.MAX_FILE_BYTES, "bytes once unpacked")
            unpacked += len(whole)
            [(kind, content)] = _elements(memoryview(whole), order)
        numbers += _count_numbers(kind, content, order)
        files.check_amount(path, numbers, _inputs.MAX_TRANSITIONS, "numbers or more")


def _elements(data: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    """The type and the content of each data element. A small one shares 8 bytes with its tag."""
    while data:
        kind, size = struct.unpack_from(f"{order}II", data)
        if kind >> 16:
            kind, size, first, end = kind & 0xFFFF, kind >> 16, 4, 8
        else:
            first, end = 8, 8 + size + (0 if kind == _COMPRESSED else -size % 8)
        if first + size > min(end, len(data)):
            raise ValueError("it is cut short")
        yield kind, data[first : first + size]
        data = data[end:]


def _count_numbers(kind: int, content: memoryview, order: str) -> int:
    """The size of an array, provided that its parts are those that its class calls for."""
    if kind != _MATRIX:
        raise ValueError("it is damaged")
    if not content:
        return 0
    parts = list(_elements(content, order))
    flags, _ = struct.unpack(f"{order}II", parts[0][1])
    form, is_complex = flags & 0xFF, flags >> 11 & 1
    if form not in _OPEN_CLASSES:
        raise ValueError("it holds a MATLAB object; save only numeric and cell arrays")
    shape = np.frombuffer(parts[1][1], f"{order}u4").tolist()
    size, n_plain, n_arrays = math.prod(shape), 4 + is_complex, 0
    if form == _CELL:
        n_plain, n_arrays = 3, size
    elif form == _STRUCT:
        n_fields = len(parts[4][1]) // struct.unpack(f"{order}I", parts[3][1])[0]
        n_plain, n_arrays = 5, size * n_fields
    elif form == _SPARSE:
        size, n_plain = sum(shape), 6 + is_complex
    if len(parts) != n_plain + n_arrays or any(kind not in _PLAIN for kind, _ in parts[:n_plain]):
        raise ValueError("it is damaged")
    return size + sum(_count_numbers(*part, order) for part in parts[n_plain:])
