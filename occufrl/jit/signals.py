"""Letting a long compiled loop notice Ctrl-C."""

from collections.abc import Callable

from numba import types
from numba.extending import overload

_take_interrupt = types.ExternalFunction("PyOS_InterruptOccurred", types.intc())
_set_interrupt = types.ExternalFunction("PyErr_SetInterrupt", types.void())


def interrupt_pending() -> bool:
    """Whether Ctrl-C waits for Python to handle it. In uncompiled code it never has to wait."""
    return False


@overload(interrupt_pending)  # type: ignore[untyped-decorator]
def _compiled_interrupt_pending() -> Callable[[], bool]:
    def peek() -> bool:
        if not _take_interrupt():
            return False
        _set_interrupt()
        return True

    return peek
