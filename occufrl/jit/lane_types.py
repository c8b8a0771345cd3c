"""Numba's side of `lanes`: the vector types, their arithmetic, and arrays of them."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import boxing, cgutils
from numba.core.typeconv import Conversion
from numba.extending import (
    box,
    lower_builtin,
    lower_cast,
    models,
    register_model,
    type_callable,
    unbox,
)
from numba.np.arrayobj import populate_array

import occufrl.jit.lanes as lanes
from occufrl.jit.lanes import WIDTH

_DOUBLE, _INT32, _INT64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
_VECTOR = ir.VectorType(_DOUBLE, WIDTH)
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


class _Vector(types.Type):  # type: ignore[misc]
    """A value for each lane. A single value converts to it by being repeated."""

    def __init__(self, of_numbers: bool) -> None:
        self.of_numbers = of_numbers
        super().__init__("Lanes" if of_numbers else "Mask")

    def can_convert_from(self, context: Any, other: Any) -> Any:
        single = (types.Float, types.Integer) if self.of_numbers else types.Boolean
        return Conversion.safe if isinstance(other, single) else None


class _LaneArray(types.Array):  # type: ignore[misc]
    def __init__(self, ndim: int, layout: str = "C") -> None:
        super().__init__(LANES, ndim, layout, name=f"lanes({ndim}d, {layout})", aligned=False)

    def copy(self, dtype: Any = None, ndim: int | None = None, layout: str = "", **_: Any) -> Any:
        return _LaneArray(self.ndim if ndim is None else ndim, layout or self.layout)


LANES, MASK = _Vector(True), _Vector(False)


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Vector) -> None:
        element = _DOUBLE if kind.of_numbers else ir.IntType(1)
        super().__init__(manager, kind, ir.VectorType(element, WIDTH))


register_model(_Vector)(_VectorModel)
register_model(_LaneArray)(models.ArrayModel)
box(_LaneArray)(boxing.box_unsupported)
unbox(_LaneArray)(boxing.unbox_unsupported)


def _repeated(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, WIDTH), ir.Undefined)
    first = builder.insert_element(empty, value, _INT32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_INT32, WIDTH)([0] * WIDTH))


def _widen(context: Any, builder: Any, source: Any, target: _Vector, value: Any) -> Any:
    single = types.float64 if target.of_numbers else types.boolean
    return _repeated(builder, context.cast(builder, value, source, single))


for _single in (types.Float, types.Integer, types.Boolean):
    lower_cast(_single, _Vector)(_widen)


def _define(function: Any, kinds: str, build: Callable[..., Any], *, single: bool = False) -> None:
    """Compile `function` as `build(builder, *arguments)`, with all arguments at one width.

    `kinds` has a letter for each argument and then the result: a number, a truth value, or a pair
    of numbers. Without `single`, a call that has no vector is left to Numba's own definition.
    """

    def kind(letter: str, wide: bool) -> Any:
        number, truth = (LANES, MASK) if wide else (types.float64, types.boolean)
        return {"n": number, "t": truth, "p": types.UniTuple(number, 2)}[letter]

    def result(*given: Any) -> Any:
        wide = any(isinstance(one, _Vector) for one in given)
        if len(given) != len(kinds) - 1 or not (wide or single):
            return None
        return kind(kinds[-1], wide)(*(kind(letter, wide) for letter in kinds[:-1]))

    typers = (lambda a: result(a), lambda a, b: result(a, b), lambda a, b, c: result(a, b, c))
    type_callable(function)(lambda context: typers[len(kinds) - 2])
    for wide in (True, False) if single else (True,):
        lower_builtin(function, *(kind(letter, wide) for letter in kinds[:-1]))(
            lambda context, builder, signature, values: build(builder, *values)
        )


def _llvm(name: str) -> Callable[..., Any]:
    def build(builder: Any, *values: Any) -> Any:
        kind = values[0].type
        full = f"llvm.{name}.{f'v{WIDTH}' if kind == _VECTOR else ''}f64"
        declared = ir.FunctionType(kind, [kind] * len(values))
        return builder.call(cgutils.get_or_insert_function(builder.module, declared, full), values)

    return build


def _bits(builder: Any, number: Any) -> tuple[Any, Callable[[int], Any]]:
    """A number's bits, and a maker of constants of that type."""
    if number.type != _VECTOR:
        return builder.bitcast(number, _INT64), _INT64
    kind = ir.VectorType(_INT64, WIDTH)
    return builder.bitcast(number, kind), lambda value: kind([value] * WIDTH)


def _power_of_two(builder: Any, shifted: Any) -> Any:
    bits, constant = _bits(builder, shifted)
    return builder.bitcast(
        builder.shl(builder.add(bits, constant(1023)), constant(52)), shifted.type
    )


def _split_exponent(builder: Any, number: Any) -> Any:
    bits, constant = _bits(builder, number)
    exponent = builder.ashr(builder.sub(bits, constant(_ROOT_HALF_BITS)), constant(52))
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, constant(52))), number.type)
    return cgutils.pack_array(builder, [builder.sitofp(exponent, number.type), mantissa])


def _any(builder: Any, mask: Any) -> Any:
    if not isinstance(mask.type, ir.VectorType):
        return mask
    return builder.icmp_unsigned(
        "!=", builder.bitcast(mask, ir.IntType(WIDTH)), ir.IntType(WIDTH)(0)
    )


def _compare(sign: str) -> Callable[..., Any]:
    return lambda builder, left, right: builder.fcmp_ordered(sign, left, right)


def _extreme(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(sign, b, a), b, a)


for _name, _kinds, _instruction in (
    *(("add", "nnn", "fadd"), ("sub", "nnn", "fsub"), ("mul", "nnn", "fmul")),
    *(("truediv", "nnn", "fdiv"), ("and", "ttt", "and_"), ("or", "ttt", "or_")),
):
    for _form in (f"__{_name}__", f"__i{_name}__"):
        _define(getattr(operator, _form), _kinds, getattr(ir.IRBuilder, _instruction))
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define(getattr(operator, _name), "nnt", _compare(_sign))
_define(operator.neg, "nn", ir.IRBuilder.fneg)
_define(min, "nnn", _extreme("<"))
_define(max, "nnn", _extreme(">"))
_define(abs, "nn", _llvm("fabs"))
_define(math.sqrt, "nn", _llvm("sqrt"))
_define(lanes.where, "tnnn", ir.IRBuilder.select, single=True)
_define(lanes.negated, "tt", ir.IRBuilder.not_, single=True)
_define(lanes.fused, "nnnn", _llvm("fmuladd"), single=True)
_define(lanes.power_of_two, "nn", _power_of_two, single=True)
_define(lanes.split_exponent, "np", _split_exponent, single=True)


def _builtin(function: Any, typer: Callable[..., Any], arguments: int) -> Callable[[Any], Any]:
    type_callable(function)(lambda context: typer)
    register: Callable[[Any], Any] = lower_builtin(function, *[types.Any] * arguments)
    return register


@_builtin(lanes.any_lane, lambda condition: types.boolean, 1)
def _any_lane(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return _any(builder, values[0])


@_builtin(lanes.lane, lambda number, index: types.float64, 2)
def _lane(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    if signature.args[0] == LANES:
        return builder.extract_element(*values)
    return context.cast(builder, values[0], signature.args[0], types.float64)


@_builtin(lanes.gathered, lambda vector, indices, first: LANES, 3)
def _gathered(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    vector, indices = (
        context.make_array(signature.args[k])(context, builder, values[k]).data for k in range(2)
    )
    result = _VECTOR(ir.Undefined)
    for k in range(WIDTH):
        index = builder.load(builder.gep(indices, [builder.add(values[2], _INT64(k))]))
        result = builder.insert_element(
            result, builder.load(builder.gep(vector, [index])), _INT32(k)
        )
    return result


@_builtin(lanes.products_by_eighths, lambda left, right: left.dtype, 2)
def _products_by_eighths(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    arrays = [
        context.make_array(kind)(context, builder, one)
        for kind, one in zip(signature.args, values, strict=True)
    ]
    wide = signature.return_type == LANES
    # Eight floats fill one vector; eight `Lanes` need one each.
    sums = [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in range(8 if wide else 1)]

    def load(array: Any, index: Any) -> Any:
        address = builder.gep(array.data, [index])
        if not wide:
            address = builder.bitcast(address, _VECTOR.as_pointer())
        value = builder.load(address, align=8)
        return value if value.type == _VECTOR else _repeated(builder, value)

    with cgutils.for_range(builder, builder.lshr(arrays[0].nitems, _INT64(3))) as loop:
        for k, total in enumerate(sums):
            index = builder.add(builder.shl(loop.index, _INT64(3)), _INT64(k))
            factors = (load(array, index) for array in arrays)
            builder.store(_llvm("fmuladd")(builder, *factors, builder.load(total)), total)
    parts = [builder.load(total) for total in sums]
    if not wide:
        parts = [builder.extract_element(parts[0], _INT32(k)) for k in range(8)]
    while (half := len(parts) // 2) > 0:
        parts = [builder.fadd(a, b) for a, b in zip(parts[:half], parts[half:], strict=True)]
    return parts[0]


_FLOATS, _COLUMNS = types.Array(types.float64, 1, "C"), types.Array(types.float64, 2, "C")


@_builtin(lanes.as_numbers, lambda columns, each: _FLOATS if len(each) == 1 else _LaneArray(1), 2)
def _as_numbers(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    source = context.make_array(signature.args[0])(context, builder, values[0])
    return _view(context, builder, signature, values[0], [builder.extract_value(source.shape, 0)])


@_builtin(lanes.as_columns, lambda numbers: _COLUMNS, 1)
def _as_columns(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    source = context.make_array(signature.args[0])(context, builder, values[0])
    width = _INT64(WIDTH if signature.args[0].dtype == LANES else 1)
    return _view(context, builder, signature, values[0], [source.nitems, width])


@_builtin(lanes.tail, lambda vector, first: vector(vector, types.int64), 2)
def _tail(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, first = signature.return_type, values[1]
    source = context.make_array(kind)(context, builder, values[0])
    if context.enable_nrt:
        context.nrt.incref(builder, kind, values[0])
    data, size = builder.gep(source.data, [first]), builder.sub(source.nitems, first)
    return _array(context, builder, kind, data, [size], source.meminfo)


@_builtin(
    lanes.carved,
    lambda memory, first, rows, size: memory.copy(ndim=2)(memory, *[types.int64] * 3),
    4,
)
def _carved(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    source = context.make_array(signature.args[0])(context, builder, values[0])
    context.nrt.incref(builder, signature.args[0], values[0])
    data = builder.gep(source.data, [values[1]])
    return _array(context, builder, signature.return_type, data, values[2:], source.meminfo)


@_builtin(
    lanes.workspace,
    lambda like, rows, size: like.copy(ndim=2, layout="C", readonly=False)(
        like, types.int64, types.int64
    ),
    3,
)
def _workspace(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, shape = signature.return_type, values[1:]
    size = _INT64(8 * WIDTH if kind.dtype == LANES else 8)
    memory = context.nrt.meminfo_alloc_aligned(builder, builder.mul(builder.mul(*shape), size), 64)
    return _array(context, builder, kind, context.nrt.meminfo_data(builder, memory), shape, memory)


def _view(context: Any, builder: Any, signature: Any, array: Any, shape: list[Any]) -> Any:
    """The same memory, as an array of the signature's result type."""
    source = context.make_array(signature.args[0])(context, builder, array)
    if context.enable_nrt:
        context.nrt.incref(builder, signature.args[0], array)
    return _array(context, builder, signature.return_type, source.data, shape, source.meminfo)


def _array(context: Any, builder: Any, kind: Any, data: Any, shape: Any, memory: Any) -> Any:
    array = context.make_array(kind)(context, builder)
    size = _INT64(8 * WIDTH if kind.dtype == LANES else 8)
    strides = [*(builder.mul(size, extent) for extent in shape[1:]), size]
    populate_array(
        array, builder.bitcast(data, array.data.type), list(shape), strides, size, memory
    )
    return array._getvalue()
