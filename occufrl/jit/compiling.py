"""The decorators of compiled functions."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from occufrl.jit.dispatch import Cached, Kernel, StockKernel
from occufrl.jit.lane_types import LANES

Function = TypeVar("Function", bound=Callable[..., Any])

# Our back end reaches into Numba, so other releases keep their own, which is slower to compile.
_OWN_BACK_END = (0, 62) <= numba.version_info[:2] <= (0, 68)
# Without fastmath, which a kernel would else inherit from its caller, any width has the same bits.
_SHARED = {
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "fastmath": False,
    "forceinline": False,
}
# Counting references to arrays would cost more than a small layer's arithmetic.
_LEAF = {**_SHARED, "_nrt": False, "no_cpython_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, or that allocates arrays."""
    return _compiled(function, _nrt=True, **_SHARED)


def leaf(function: Function) -> Function:
    """Compile a function that only kernels call and that allocates nothing."""
    return _compiled(function, **_LEAF)


def leaf_reordering_sums(function: Function) -> Function:
    """A `leaf` whose sums may be reordered, so that they use vector instructions."""
    return _compiled(function, **_LEAF | {"fastmath": {"reassoc", "contract"}})


def inlined(function: Function) -> Function:
    """A `leaf` that becomes part of its callers, which saves passing it a whole `Network`."""
    return _compiled(function, **_LEAF | {"forceinline": True})


def parallel(function: Function) -> Function:
    """A `kernel` whose `prange` loops are shared among threads."""
    return _compiled(function, parallel=True, _nrt=True, **_SHARED)


def either(
    condition: Callable[..., bool], first: Callable[..., Any], second: Callable[..., Any] | None
) -> Callable[..., Any]:
    """A function that calls `first` if `condition` holds for its arguments' types, else `second`.

    The other one is not even compiled for those types. In place of a missing one, it gives False.
    """

    def chosen(kinds: Any) -> Any:
        return first if condition(*kinds) else second

    def call(*arguments: Any) -> Any:
        function = chosen(_types(arguments))
        return False if function is None else function(*arguments)

    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = staticmethod(call)

        def generic(self, kinds: Any, named: Any) -> Any:
            if (function := chosen(kinds)) is None:
                return numba.boolean(*kinds)
            return numba.typeof(function).get_call_type(self.context, kinds, {}).replace(pysig=None)

    infer_global(call, numba.types.Function(Typing))

    @lower_builtin(call, numba.types.VarArg(numba.types.Any))  # type: ignore[untyped-decorator]
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if (function := chosen(signature.args)) is None:
            return context.get_constant(numba.boolean, False)
        return context.get_function(numba.typeof(function), signature)(builder, values)

    return call


def for_floats_only(compiled: Callable[..., None]) -> Callable[..., Any]:
    """A leaf that is left out of kernels compiled for lanes, which must then never reach it."""

    def on_floats(*kinds: Any) -> bool:
        return all(getattr(kind, "dtype", None) != LANES for kind in kinds)

    return either(on_floats, compiled, None)


def is_compiled(function: Callable[..., Any], *arguments: Any) -> bool:
    """Whether a kernel is ready for arguments like these, in this process or in the cache."""
    return not isinstance(function, Cached) or function.is_compiled(_types(arguments))


def address_of(function: Callable[..., Any], *arguments: Any) -> int:
    """Where a kernel's code for arguments like these is, in Numba's calling convention."""
    return cast(Cached, function).address(_types(arguments))


def _types(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(numba.typeof, arguments))


def _compiled(function: Function, **options: Any) -> Function:
    if numba.config.DISABLE_JIT:
        return function
    kind = Kernel if _OWN_BACK_END and "parallel" not in options else StockKernel
    return cast(Function, kind(function, options))
