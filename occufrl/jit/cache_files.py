"""Files of compiled code that many processes read and write at once."""

import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

# A process that keeps a lock for longer has probably been suspended.
_PATIENCE_SECONDS = 120


def stamped(path: str, stamp: str) -> bytes | None:
    """The content of a file, if it is whole and was written with this stamp."""
    try:
        header, _, content = Path(path).read_bytes().partition(b"\n")
    except OSError:
        return None
    return content if header == _header(stamp, content) else None


def write_stamped(path: str, stamp: str, content: bytes) -> None:
    temporary = Path(path).with_name(uuid.uuid4().hex)
    temporary.parent.mkdir(parents=True, exist_ok=True)
    try:
        temporary.write_bytes(_header(stamp, content) + b"\n" + content)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def _header(stamp: str, content: bytes) -> bytes:
    return f"{stamp} {zlib.crc32(content)}".encode()


@contextmanager
def locked(path: str | None) -> Iterator[None]:
    """The lock only spares work, so the block also runs where it cannot be had."""
    from filelock import FileLock

    with ExitStack() as held:
        if path is not None:
            with suppress(OSError, NotImplementedError):
                held.enter_context(FileLock(path).acquire(_PATIENCE_SECONDS, poll_interval=0.01))
        yield
