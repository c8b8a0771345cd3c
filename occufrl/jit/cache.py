"""Numba's cache, made to depend on every kernel's source and to serve many processes at once."""

import functools
import hashlib
import pickle
import re
import sys
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache

from occufrl.jit.cache_files import locked, stamped, write_stamped

Content = TypeVar("Content")

_PACKAGES, _PYTHON = ("occufrl", "occufrl_solvers"), sys.implementation.cache_tag
_IMPORT = re.compile(rb"^from (occufrl[\w.]*) import", re.MULTILINE)


@functools.cache
def source_digest() -> str:
    """A hash of the version, the files that hold kernels, and the files that those import from.

    Compiled code contains its callees and its constants, but Numba watches only its own file.
    """
    sources: dict[str, bytes] = {}
    for package in _PACKAGES:
        spec = find_spec(package)
        assert spec is not None and spec.origin is not None
        folder = Path(spec.origin).parent
        for path in folder.rglob("[a-z_]*.py"):
            name = ".".join(path.relative_to(folder.parent).with_suffix("").parts)
            sources[name.removesuffix(".__init__")] = path.read_bytes()
    watched = set()
    for name, text in sources.items():
        if name.startswith("occufrl.jit") or b"occufrl.jit.compiling" in text:
            watched |= {name, *map(bytes.decode, _IMPORT.findall(text))}
    version: str = sys.modules["occufrl"].__version__
    texts = [sources.get(name, b"") for name in sorted(watched)]
    return hashlib.sha256(b"\0".join([version.encode(), *texts])).hexdigest()


class _Files(IndexDataCacheFile):  # type: ignore[misc]
    """A file for each key. Processes that write to Numba's shared index can mix up its entries."""

    def stem(self, key: object) -> str:
        name = hashlib.sha256(repr((key, self._version)).encode()).hexdigest()[:16]
        return f"{self._index_path.removesuffix('.nbi')}.{name}"

    def holds(self, key: object) -> bool:
        return stamped(f"{self.stem(key)}.nbc", repr(self._source_stamp)) is not None

    def load(self, key: object) -> Any:
        content = stamped(f"{self.stem(key)}.nbc", repr(self._source_stamp))
        return content and pickle.loads(content)

    def save(self, key: object, content: object) -> None:
        try:
            write_stamped(f"{self.stem(key)}.nbc", repr(self._source_stamp), self._dump(content))
        except OSError:
            _warn_of_no_cache()


class Cache(FunctionCache):  # type: ignore[misc]
    """The compiled forms of one function, in the folder that Numba chooses for it."""

    _cache_file: Any

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Older Numbas stamp a file with its date, which each new installation changes.
        ours = function.__module__.partition(".")[0] in _PACKAGES
        stamp = source_digest(), None if ours else self._cache_file._source_stamp
        name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}.{_PYTHON}"
        self._cache_file = _Files(self._cache_path, name, stamp)

    def entry(self, key: object, codegen: Any) -> "Entry":
        return Entry(self._cache_file, self._index_key(key, codegen))


class Entry(NamedTuple):
    """The place of one compiled form. Without `files`, nothing is kept."""

    files: _Files | None
    key: object = None

    def path(self, suffix: str) -> str | None:
        return self.files and f"{self.files.stem(self.key)}.{suffix}"

    def exists(self) -> bool:
        return self.files is not None and self.files.holds(self.key)

    def load_or_make(self, make: Callable[[], Content]) -> Content:
        """While one process makes the content, the others wait, and then load it."""
        if self.files is None:
            return make()
        content: Content | None = self.files.load(self.key)
        if content is None:
            with locked(self.path("lock")):
                if (content := self.files.load(self.key)) is None:
                    self.files.save(self.key, content := make())
        return content


class NoCache(NullCache):  # type: ignore[misc]
    def entry(self, key: object, codegen: Any) -> Entry:
        return Entry(None)


def cache_of(function: Callable[..., Any]) -> Cache | NoCache:
    try:
        return Cache(function)
    except RuntimeError as error:
        if "no locator available" not in str(error):
            raise
        _warn_of_no_cache()
        return NoCache()


@functools.cache
def _warn_of_no_cache() -> None:
    warnings.warn(
        "no folder for compiled code is writable, so occufrl compiles again in each process; "
        "set NUMBA_CACHE_DIR to a writable folder to compile only once",
        stacklevel=1,
    )
