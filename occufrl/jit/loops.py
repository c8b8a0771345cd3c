"""Loops over a state's actions or a row's entries, which are too short to optimise."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import lower_builtin, models, register_model, type_callable

_INT64 = ir.IntType(64)


def short_range(first: Any, last: Any) -> range:
    """`range` for a loop of a few turns, which the compiler must not unroll or vectorise.

    Preparing for that would cost more than the loop.
    """
    return range(first, last)


class _Turns(types.SimpleIteratorType):  # type: ignore[misc]
    """The iterator of a `short_range`."""


@register_model(_Turns)
class _TurnsModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Turns) -> None:
        members = [("next", types.EphemeralPointer(types.uint64)), ("last", types.uint64)]
        super().__init__(manager, kind, members)


class _ShortRange(types.SimpleIterableType):  # type: ignore[misc]
    pass


@register_model(_ShortRange)
class _ShortRangeModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _ShortRange) -> None:
        super().__init__(manager, kind, [("first", types.uint64), ("last", types.uint64)])


_SHORT_RANGE = _ShortRange("short_range", _Turns("turns", types.uint64))


type_callable(short_range)(lambda _: lambda first, last: _SHORT_RANGE(types.uint64, types.uint64))


@lower_builtin(short_range, types.Any, types.Any)  # type: ignore[untyped-decorator]
def _short_range(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return cgutils.make_anonymous_struct(builder, values)


@lower_builtin("getiter", _ShortRange)  # type: ignore[untyped-decorator]
def _first_turn(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    first, last = (builder.extract_value(values[0], k) for k in range(2))
    return cgutils.make_anonymous_struct(builder, [cgutils.alloca_once_value(builder, first), last])


@lower_builtin("iternext", _Turns)  # type: ignore[untyped-decorator]
@iternext_impl(RefType.UNTRACKED)  # type: ignore[untyped-decorator]
def _next_turn(context: Any, builder: Any, signature: Any, values: Any, result: Any) -> None:
    state = context.make_helper(builder, signature.args[0], values[0])
    index = builder.load(state.next)
    result.set_valid(builder.icmp_unsigned("<", index, state.last))
    result.yield_(index)
    # Empty assembly hides the step from the compiler, which then cannot count the turns.
    following = builder.add(index, _INT64(1))
    hidden = builder.asm(ir.FunctionType(_INT64, [_INT64]), "", "=r,0", [following], False)
    hidden.attributes.add("readnone")
    builder.store(hidden, state.next)
