"""Calling a solver's compiled step by its address, so that one loop serves any solver and width."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from occufrl.solving.compiled_step import Solutions

_COLUMNS = types.float64[:, ::1]
_SOLUTIONS = types.UniTuple(_COLUMNS, len(Solutions._fields))


def _call_step(
    typing: Any, address: Any, constants: Any, costs: Any, starts: Any, scales: Any
) -> Any:
    """step(constants, costs, starts, scales), for the `StepKernel` at this address."""
    taken = constants, _COLUMNS, _COLUMNS, _COLUMNS

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention = context.call_conv
        kind = convention.get_function_type(_SOLUTIONS, taken)
        step = builder.inttoptr(values[0], kind.as_pointer())
        status, found = convention.call_function(builder, step, _SOLUTIONS, taken, values[1:])
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return found

    return _SOLUTIONS(types.int64, *taken), emit


call_step: Any = intrinsic(_call_step)
