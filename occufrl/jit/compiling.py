"""The decorators of compiled functions."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core.registry import CPUDispatcher

from occufrl.jit.announcing import announce_compiling
from occufrl.jit.lane_types import LANES

Function = TypeVar("Function", bound=Callable[..., Any])

# Without fastmath, which a kernel would else inherit from its caller, any width has the same bits.
_SHARED = {"error_model": "numpy", "no_cfunc_wrapper": True, "fastmath": False}
# Counting references to arrays would cost more than a small layer's arithmetic.
_LEAF = {**_SHARED, "_nrt": False, "no_cpython_wrapper": True}

announce_compiling()


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, or that allocates arrays."""
    return _compiled(function, _nrt=True, **_SHARED)


def pasted(function: Function) -> Function:
    """A `kernel` whose source is put into its callers, which spares a round of optimising."""
    return _compiled(function, inline="always", _nrt=True, **_SHARED)


def leaf(function: Function) -> Function:
    """Compile a function that only kernels call and that allocates nothing."""
    return _compiled(function, **_LEAF)


def leaf_reordering_sums(function: Function) -> Function:
    """A `leaf` whose sums may be reordered, so that they use vector instructions."""
    return _compiled(function, **_LEAF | {"fastmath": {"reassoc", "contract"}})


def inlined(function: Function) -> Function:
    """A `leaf` that becomes part of its callers, which saves passing it a whole `Network`."""
    return _compiled(function, forceinline=True, **_LEAF)


def parallel(function: Function) -> Function:
    """A `kernel` whose `prange` loops are shared among threads."""
    return _compiled(function, parallel=True, _nrt=True, **_SHARED)


def for_floats_only(compiled: Function) -> Function:
    """A leaf that is left out of kernels compiled for lanes, which must then never reach it."""

    def call(*arguments: Any) -> None:
        compiled(*arguments)

    def choose(*arguments: Any) -> Callable[..., None]:
        in_lanes = any(getattr(kind, "dtype", None) == LANES for kind in arguments)
        return (lambda *arguments: None) if in_lanes else call

    numba.extending.overload(call, jit_options=_LEAF, strict=False)(choose)
    return cast(Function, call)


class _Interruptible(CPUDispatcher):  # type: ignore[misc]
    """Numba calls Python to return an array, and wraps a Ctrl-C met there in SystemErrors."""

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        try:
            return CPUDispatcher.__call__(self, *arguments, **named)
        except SystemError as error:
            cause: BaseException | None = error
            while isinstance(cause, SystemError):
                cause = cause.__cause__
            if isinstance(cause, KeyboardInterrupt):
                raise cause from None
            raise


def _compiled(function: Function, **options: Any) -> Function:
    try:
        compiled = numba.njit(function, cache=True, **options)
    except RuntimeError as error:
        if "no locator available" not in str(error):
            raise
        _warn_of_no_cache()
        compiled = numba.njit(function, **options)
    # A number is returned without calling Python, and the wrapper costs as much as a small kernel.
    scalar = function.__annotations__.get("return", Any) in (None, bool, int, float)
    if not scalar and isinstance(compiled, CPUDispatcher):  # no dispatcher under NUMBA_DISABLE_JIT
        compiled.__class__ = _Interruptible
    return cast(Function, compiled)


@functools.cache
def _warn_of_no_cache() -> None:
    warnings.warn(
        "no folder for compiled code is writable, so occufrl compiles again in each process; "
        "set NUMBA_CACHE_DIR to a writable folder to compile only once",
        stacklevel=1,
    )
