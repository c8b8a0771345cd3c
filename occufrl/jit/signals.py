"""Letting a long compiled loop notice Ctrl-C."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable


def interrupt_pending() -> bool:
    """Whether Ctrl-C waits for Python to handle it. In uncompiled code it never has to wait."""
    return False


type_callable(interrupt_pending)(lambda context: lambda: types.boolean)


@lower_builtin(interrupt_pending)  # type: ignore[untyped-decorator]
def _peek(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    def call(name: str, result: Any) -> Any:
        declared = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, []), name)
        return builder.call(declared, [])

    pending = cgutils.is_not_null(builder, call("PyOS_InterruptOccurred", ir.IntType(32)))
    with cgutils.if_unlikely(builder, pending):
        call("PyErr_SetInterrupt", ir.VoidType())  # asking has cleared it
    return pending
