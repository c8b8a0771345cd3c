"""The objects that compile a function for the types of its arguments, or find it in the cache."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

from numba import _dynfunc, types
from numba.core import compiler, sigutils, typing
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from occufrl.jit.announcing import announced
from occufrl.jit.cache import Entry, cache_of
from occufrl.jit.cache_files import locked
from occufrl.jit.clock import paused
from occufrl.jit.linking import Body, Executable, make_body, make_executable
from occufrl.jit.lowering import Pipeline

Types = tuple[Any, ...]


@contextmanager
def _preparing() -> Iterator[None]:
    """Compiling makes millions of objects that stay alive, so collecting garbage only costs."""
    with paused(), global_compiler_lock:
        collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if collecting:
                gc.enable()


class Cached(CPUDispatcher):  # type: ignore[misc]
    """A function whose compiled forms are kept in our cache."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any], **more: Any) -> None:
        super().__init__(function, targetoptions={"nopython": True, **options}, **more)
        self._cache = cache_of(function)

    def __reduce__(self) -> str:  # by name, as a function is
        return str(self.__qualname__)

    def is_compiled(self, kinds: Types) -> bool:
        raise NotImplementedError

    def address(self, kinds: Types) -> int:
        raise NotImplementedError

    def _entry(self, key: object) -> Entry:
        entry: Entry = self._cache.entry(key, self.targetctx.codegen())
        return entry


class StockKernel(Cached):
    """A function that Numba's own back end compiles."""

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """Numba calls Python to return an array, and wraps a Ctrl-C met there in SystemErrors."""
        if self.targetoptions.get("no_cpython_wrapper"):
            return self._with_wrapper(*arguments, **named)
        try:
            return super().__call__(*arguments, **named)
        except SystemError as error:
            cause: BaseException | None = error
            while isinstance(cause, SystemError):
                cause = cause.__cause__
            if isinstance(cause, KeyboardInterrupt):
                raise cause from None
            raise

    @cached_property
    def _with_wrapper(self) -> Any:
        """A leaf has no entry for Python, and calling it would crash. This copy has one."""
        options = self.targetoptions | {"no_cpython_wrapper": False, "_nrt": True}
        return CPUDispatcher(self.py_func, targetoptions=options)

    def compile(self, signature: Any) -> Any:
        kinds = tuple(sigutils.normalize_signature(signature)[0])
        with _preparing():
            if self.is_compiled(kinds):
                return super().compile(kinds)
            # Another process may compile it while this one waits for the lock.
            with (
                locked(self._entry(kinds).path("lock")),
                nullcontext() if self.is_compiled(kinds) else announced(self.__name__),
            ):
                return super().compile(kinds)

    def is_compiled(self, kinds: Types) -> bool:
        return kinds in self.overloads or self._entry(kinds).exists()

    def address(self, kinds: Types) -> int:
        self.compile(kinds)
        result = self.overloads[kinds]
        return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


class Kernel(Cached):
    """A function with a `Body` for compiled callers, and machine code once Python calls it."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function, options, pipeline_class=Pipeline)
        self._bodies: dict[Types, Body] = {}
        self._addresses: dict[Types, int] = {}

    def compile(self, signature: Any) -> Any:
        kinds = tuple(sigutils.normalize_signature(signature)[0])
        with _preparing():
            if kinds not in self.overloads:
                code = self._executable("python", kinds)
                environment = next(iter(code.environments.values()))
                module, address = sys.modules[self.__module__], code.load()
                function = _dynfunc.make_function(
                    module, self.__name__, "", address, environment, ()
                )
                called_as = typing.signature(types.pyobject, *kinds)
                self.add_overload(
                    compiler.compile_result(
                        entry_point=function, signature=called_as, objectmode=False, metadata=None
                    )
                )
            return self.overloads[kinds].entry_point

    def is_compiled(self, kinds: Types) -> bool:
        in_memory = kinds in self.overloads or kinds in self._addresses
        return in_memory or self._entry(("body", kinds)).exists()

    def address(self, kinds: Types) -> int:
        if kinds not in self._addresses:
            with _preparing():
                self._addresses[kinds] = self._executable("address", kinds).load()
        return self._addresses[kinds]

    def get_call_template(self, kinds: Types, named: Any) -> tuple[Any, ...]:
        """How Numba types a call from compiled code. A constant gets no version of its own."""
        parameters, kinds = self._compiler.fold_argument_types(kinds, named)
        literals = (types.IntegerLiteral, types.BooleanLiteral)
        kinds = tuple(kind.literal_type if isinstance(kind, literals) else kind for kind in kinds)
        signature = typing.signature(self._body(kinds).descriptor.restype, *kinds)
        template = typing.make_concrete_template(self.__name__, self.__name__, [signature])
        return template, parameters, kinds, {}

    def get_overload(self, kinds: Types) -> Body:
        return self._bodies[tuple(kinds)]

    def _executable(self, use: str, kinds: Types) -> Executable:
        def make() -> Executable:
            with announced(self.__name__):
                return make_executable(self._body(kinds), for_python=use == "python")

        self.targetctx.refresh()
        return self._entry((use, kinds)).load_or_make(make)

    def _body(self, kinds: Types) -> Body:
        if kinds not in self._bodies:
            entry = self._entry(("body", kinds))

            def make() -> Body:
                with announced(self.__name__), self._compiling_counter:
                    result = self._compiler.compile(kinds, None)
                return make_body(result.library, result.fndesc, result.environment, entry.path("o"))

            body = self._bodies[kinds] = entry.load_or_make(make)
            self.targetctx.insert_user_function(body, body.descriptor, [body])
        return self._bodies[kinds]
