"""From a Python function to LLVM's code, by Numba's passes with their repeated work left out."""

import inspect
import operator
from collections import Counter, defaultdict
from typing import Any

from llvmlite.ir import IntType
from numba import types
from numba.core import compiler, funcdesc, ir, lowering, typed_passes, untyped_passes
from numba.core.targetconfig import ConfigStack

from occufrl.jit.linking import Library

_ZERO = IntType(64)(0)
_DATA, _SHAPE = 4, 5  # places in an array's structure
_resolved: dict[Any, tuple[Any, Any]] = {}


class _Flags(compiler.Flags):  # type: ignore[misc]
    """Options that are compared by identity. Numba's own take a tenth of its time to compare."""

    __hash__, __eq__ = object.__hash__, object.__eq__


_inherited: dict[str, _Flags] = {}


def _for_callees(flags: Any) -> _Flags:
    """The options with which Numba compiles its own functions, such as `min`, for this caller."""
    own = _Flags()
    own.nrt, own.fastmath = flags.nrt, flags.fastmath
    return _inherited.setdefault(own.get_mangle_string(), own)


class _RememberingTypes:
    """Numba's typing context. That one tries each definition of `+` or `[]` again at each use."""

    def __init__(self, context: Any, flags: Any) -> None:
        self._context, self._flags = context, flags

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, kinds: Any, named: Any) -> Any:
        if named or not isinstance(function, types.Function):
            return self._context.resolve_function_type(function, kinds, named)
        key = function, tuple(kinds), self._flags
        if key not in _resolved:
            if (signature := self._context.resolve_function_type(function, kinds, {})) is None:
                return None
            _resolved[key] = signature, function._impl_keys.get(signature.args)
        signature, definition = _resolved[key]
        if definition is not None:
            function._impl_keys[signature.args] = definition
        return signature

    def resolve_setitem(self, *kinds: Any) -> Any:
        return self.resolve_function_type(self.resolve_value_type(operator.setitem), kinds, {})


class _Lower(lowering.Lower):  # type: ignore[misc]
    """Numba's lowering, less the code that LLVM would only have to remove."""

    context: Any
    types: _RememberingTypes

    def init(self) -> None:
        super().init()
        assignments = [one for block in self.blocks.values() for one in block.find_insts(ir.Assign)]
        times = Counter(one.target.name for one in assignments)
        # What the first block sets for good needs no place on the stack.
        opening = self.blocks[self.firstblk].find_insts(ir.Assign)
        self._fixed = {one.target.name: None for one in opening if times[one.target.name] == 1}
        # The caller keeps an argument alive, so references to its parts need no counting.
        self._borrowed: set[str] = set()
        for one in assignments:
            if times[one.target.name] == 1 and self._is_part_of_argument(one.value):
                self._borrowed.add(one.target.name)
        self._uncounted = self.context.subtarget(enable_nrt=False)

    def _is_part_of_argument(self, value: Any) -> bool:
        if isinstance(value, ir.Expr) and value.op in ("getattr", "static_getitem", "exhaust_iter"):
            whole = value.value.name
            return whole in self._borrowed and isinstance(self.typeof(whole), types.BaseTuple)
        return isinstance(value, ir.Arg) or (
            isinstance(value, ir.Var) and value.name in self._borrowed
        )

    def _is_counted(self, name: str) -> bool:
        model = self.context.data_model_manager[self.typeof(name)]
        return bool(
            self.context.enable_nrt and name not in self._borrowed and model.contains_nrt_meminfo()
        )

    def pre_block(self, block: Any) -> None:
        self._cur_ir_block = block

    def lower_block(self, block: Any) -> None:
        counting = self.context
        for statement in block.body:
            self.loc = statement.loc
            if isinstance(statement, ir.Assign):
                name = statement.target.name
                self.context = self._uncounted if name in self._borrowed else counting
                self.storevar(self.lower_assign(self.typeof(name), statement), name)
                self.context = counting
            elif not isinstance(statement, ir.Del):
                self.lower_inst(statement)
            elif self._is_counted(statement.value):
                self.delvar(statement.value)

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        if self._is_counted(name) or name in self._singly_assigned_vars:
            super().storevar(value, name)
        elif name in self._fixed:
            self._blk_local_varmap[name] = value
        else:
            self.builder.store(value, self.getvar(name))

    def lower_binop(self, kind: Any, expression: Any, operation: Any) -> Any:
        if operation in (operator.pow, operator.ipow):  # a constant exponent has code of its own
            return super().lower_binop(kind, expression, operation)
        signature = self.fndesc.calltypes[expression]
        result = self._apply(operation, signature, expression.lhs, expression.rhs)
        return self.context.cast(self.builder, result, signature.return_type, kind)

    def lower_getitem(self, kind: Any, _: Any, array: Any, index: Any, signature: Any) -> Any:
        if (address := self._address(signature, array, index)) is None:
            item = self._apply(operator.getitem, signature, array, index)
        else:
            item = self.context.unpack_value(self.builder, signature.return_type, *address)
        return self.context.cast(self.builder, item, signature.return_type, kind)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> None:
        if (address := self._address(signature, array, index)) is None:
            self._apply(operator.setitem, signature, array, index, value)
        else:
            given, stored = signature.args[2], signature.args[0].dtype
            item = self.context.cast(self.builder, self._cast_var(value, given), given, stored)
            self.context.pack_value(self.builder, stored, item, *address)

    def _apply(self, operation: Any, signature: Any, *variables: Any) -> Any:
        function = self.types.resolve_value_type(operation)
        found = self.types.resolve_function_type(function, signature.args, {})
        values = [self._cast_var(*pair) for pair in zip(variables, signature.args, strict=True)]
        return self.context.get_function(function, found)(self.builder, values)

    def _address(self, signature: Any, array: Any, index: Any) -> tuple[Any, int | None] | None:
        """The address and alignment of an entry of a contiguous vector. None for other items."""
        builder, (kind, index_kind, *_) = self.builder, signature.args
        if (
            not (isinstance(kind, types.Array) and (kind.ndim, kind.layout) == (1, "C"))
            or index_kind not in (types.int64, types.uint64)
            or self.context.enable_boundscheck
        ):
            return None
        vector, place = self._cast_var(array, kind), self._cast_var(index, index_kind)
        if index_kind.signed:
            from_end = builder.add(place, builder.extract_value(vector, [_SHAPE, 0]))
            place = builder.select(builder.icmp_signed("<", place, _ZERO), from_end, place)
        return builder.gep(
            builder.extract_value(vector, _DATA), [place]
        ), None if kind.aligned else 1


class Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    """Numba's passes as far as LLVM's code, which is left in a `Library`."""

    def _compile_core(self) -> Any:
        state, stock = self.state, compiler.DefaultPassBuilder
        passes = stock.define_untyped_pipeline(state).passes
        passes += [*stock.define_typed_pipeline(state).passes, (typed_passes.IRLegalization, "")]
        needless = {untyped_passes.WithLifting}
        if not any(map(inspect.iscode, state.func_id.code.co_consts)):
            needless |= {untyped_passes.InlineClosureLikes}
        if not state.flags.nrt:  # then no expression makes an array, and nothing is released
            needless |= {typed_passes.NopythonRewrites, typed_passes.IRLegalization}
        inherited = _for_callees(state.flags)
        state.typingctx = _RememberingTypes(state.typingctx, inherited)
        with ConfigStack().enter(inherited):
            for step in (kind() for kind, _ in passes if kind not in needless):
                step.analysis = defaultdict(dict)
                step.run_pass(state)
            return self._lower()

    def _lower(self) -> Any:
        state, library = self.state, Library()
        context, flags = state.targetctx, state.flags
        descriptor = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            state.func_ir, state.typemap, state.return_type, state.calltypes,
            mangler=context.mangler, inline=flags.forceinline, noalias=flags.noalias,
            abi_tags=[flags.get_mangle_string()],
        )  # fmt: skip
        with context.push_code_library(library):
            lower = _Lower(context, library, descriptor, state.func_ir, metadata=state.metadata)
            lower.types = state.typingctx
            lower.lower()
        return compiler.compile_result(library=library, fndesc=descriptor, environment=lower.env)
