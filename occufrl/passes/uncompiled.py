"""A first answer without waiting for the compiler: the kernels' own source, run by Python.

The arithmetic is strict, so the answer has the bits that the compiled kernels will give, on any
processor with a fused multiply-add.
"""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any, ParamSpec, TypeVar

import numpy as np

from occufrl._inputs import Floats
from occufrl.passes.forms import Network, RowSets

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Python takes a few seconds for a step with this many pairs and transitions.
_MOST_ENTRIES = 5000
_called: set[object] = set()


class _NotCached(Exception):
    pass


def first_uncompiled(
    kernel: Callable[Arguments, Result], net: Network, sets: RowSets | None, coefficients: Floats
) -> Callable[Arguments, Result]:
    """The kernel. Its first call runs in Python if it would have to compile, for one power on a
    small Ω. Later calls are worth compiling for."""
    if kernel in _called:
        return kernel
    _called.add(kernel)
    if (
        sets is not None
        or coefficients.size > 1
        or net._is_folded
        or net.n_pairs + len(net.out_state) > _MOST_ENTRIES
    ):
        return kernel
    from numba.core import event

    class Objector(event.Listener):  # type: ignore[misc]
        def on_start(self, started: event.Event) -> None:
            raise _NotCached

        def on_end(self, ended: event.Event) -> None:
            pass

    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        try:
            with event.install_listener("numba:compile", Objector()):
                return kernel(*arguments, **options)
        except _NotCached:
            with np.errstate(all="ignore"):
                result: Result = in_python(kernel)(*arguments, **options)
            return result

    return call


@cache
def in_python(kernel: Any) -> Callable[..., Any]:
    """The kernel's source as a function that calls the source of its callees."""
    source = kernel.py_func
    names = source.__globals__ | {"fused": _fused, "products_by_eighths": _products_by_eighths}
    for name in source.__code__.co_names:
        if hasattr(names.get(name), "py_func"):
            names[name] = in_python(names[name])
    return FunctionType(source.__code__, names)


def _fused(left: float, right: float, addend: float) -> np.float64:
    """left·right + addend in whole numbers, rounded once."""
    rough = np.float64(left) * right + addend
    if not abs(rough) < 1e308:
        return rough
    (a, b), (c, d), (e, f) = (float(one).as_integer_ratio() for one in (left, right, addend))
    return np.float64((a * c * f + e * b * d) / (b * d * f))


def _products_by_eighths(left: Floats, right: Floats) -> np.float64:
    sums = np.zeros(8)
    for i in range(left.size - left.size % 8):
        sums[i % 8] = _fused(left[i], right[i], sums[i % 8])
    while len(sums) > 1:
        sums = sums[: len(sums) // 2] + sums[len(sums) // 2 :]
    return np.float64(sums[0])
