"""Putting compiled functions together, so that each is optimised once.

Numba optimises a function and makes machine code for it, then does both again inside each of its
callers, and inside theirs. Here a small function stays bitcode until a caller takes it in. A large
one becomes a `Unit`, and its callers take in only a stub that passes the arguments that it reads.
"""

import copy
import ctypes
import functools
import hashlib
import re
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba.core import cgutils, config
from numba.core.environment import Environment
from numba.core.pythonapi import PythonAPI
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from occufrl.jit.machine_code import Unit, assistant, target_machine

# From this many instructions on, a call costs little beside the function's work.
_LARGE = 150
_ENVIRONMENT, _NDARRAY = "_ZN08NumbaEnv", "occufrl_ndarray"
_loaded: set[str] = set()
_environments: dict[str, tuple[Any, ctypes.c_void_p]] = {}


class Needs(NamedTuple):
    """What a piece of code refers to. The keys keep the order in which things were compiled."""

    units: dict[str, Unit]
    environments: dict[str, Any]  # Numba's lists of the Python objects that a function uses
    preparations: dict[Any, None]  # what to call before loading, such as starting threads

    def update(self, other: "Needs") -> None:
        self.units.update(other.units)
        self.environments.update(other.environments)
        self.preparations.update(other.preparations)


class Body:
    """A function as its compiled callers see it. It also answers as one of Numba's libraries."""

    def __init__(self, descriptor: Any, bitcode: bytes, needs: Needs) -> None:
        self.descriptor, self.bitcode, self.needs = descriptor, bitcode, needs
        self._reload_init = set(needs.preparations)

    def _ensure_finalized(self) -> None:
        pass

    def _get_module_for_linking(self) -> Any:
        """All of its code, for a caller that Numba's own back end compiles."""
        module = llvm.parse_bitcode(self.bitcode)
        for unit in reversed(self.needs.units.values()):
            module.link_in(llvm.parse_bitcode(unit.bitcode))
        for function in module.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.external:
                function.linkage = "linkonce_odr"
        return module


class Executable(NamedTuple):
    """A function's machine code, with that of the units that it calls."""

    symbol: str
    objects: dict[str, bytes]
    environments: dict[str, Any]
    preparations: dict[Any, None]

    def load(self) -> int:
        """Put it into this process, and return its address."""
        llvm.add_symbol(_NDARRAY, id(np.ndarray))
        for prepare in self.preparations:
            prepare()
        for name, environment in self.environments.items():
            if name not in _environments:
                _environments[name] = environment, ctypes.c_void_p(id(environment))
                llvm.add_symbol(name, ctypes.addressof(_environments[name][1]))
        engine = cpu_target.target_context.codegen()._engine._ee
        for symbol, code in self.objects.items():
            if symbol not in _loaded:
                _loaded.add(symbol)
                engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        return int(engine.get_function_address(self.symbol))


class Library:
    """Takes the place of Numba's `CodeLibrary` while one function is lowered."""

    def __init__(self) -> None:
        self.codegen = cpu_target.target_context.codegen()
        self.needs = Needs({}, {}, {})
        self._modules: list[Any] = []
        self._callees: dict[Any, None] = {}

    def create_ir_module(self, name: str) -> Any:
        return self.codegen._create_empty_module(name)

    def add_ir_module(self, module: Any) -> None:
        for name, value in module.globals.items():
            if name.startswith(_ENVIRONMENT):  # `Executable.load` defines it
                value.linkage, value.initializer = "external", None
            elif isinstance(value, ir.Function) and value.blocks and not value.attributes:
                value.attributes.add("alwaysinline")  # unless it becomes a unit
        self._modules.append(llvm.parse_assembly(cgutils.normalize_ir_text(str(module))))

    def add_linking_library(self, library: Any) -> None:
        if library is not rtsys.library:  # which is in every process
            self._callees[library] = None

    def link(self, name: str) -> Any:
        """A module that exports the function of this name, with its small callees inside it."""
        module, *others = self._modules
        for other in others:
            module.link_in(other)
        module.verify()
        for callee in self._callees:
            if isinstance(callee, Body):
                linked = llvm.parse_bitcode(callee.bitcode)
                linked.get_function(callee.descriptor.mangled_name).linkage = "linkonce_odr"
                module.link_in(linked)
                self.needs.update(callee.needs)
            else:
                module.link_in(callee._get_module_for_linking(), preserve=True)
            self.needs.preparations.update(dict.fromkeys(getattr(callee, "_reload_init", ())))
        for value in (*module.functions, *module.global_variables):
            # References are pruned by the names of the functions that count them.
            if not value.is_declaration and value.name != name and value.name[:4] != "NRT_":
                value.linkage = "internal"
        _run(
            module, "sroa", "always_inliner", "sroa", "instruction_combine", "simplify_cfg",
            "refprune", "aggressive_dce", "global_dead_code_eliminate", "strip_dead_prototype",
        )  # fmt: skip
        return module


class _Python(PythonAPI):  # type: ignore[misc]
    """Numba calls Python to unpickle the class of each array that it returns. This links to it."""

    def serialize_object(self, value: object) -> Any:
        return value if value is np.ndarray else super().serialize_object(value)

    def unserialize(self, stored: Any) -> Any:
        if stored is not np.ndarray:
            return super().unserialize(stored)
        return self.context.get_c_value(self.builder, self.pyobj.pointee, _NDARRAY)


def make_body(library: Library, descriptor: Any, environment: Any, path: str | None) -> Body:
    name, needs = descriptor.mangled_name, library.needs
    module = library.link(name)
    if any(value.name == descriptor.env_name for value in module.global_variables):
        needs.environments[descriptor.env_name] = environment
    text = str(module.get_function(name))
    if not descriptor.inline and text.count("\n  ") >= _LARGE:
        unit = _unit(module, name, descriptor.qualname, path)
        assistant.offer(unit)
        needs.units[unit.symbol] = unit
        module = _stub(library, descriptor, unit.symbol, text)
    descriptor.typemap = descriptor.calltypes = None
    return Body(descriptor, module.as_bitcode(), needs)


def make_executable(body: Body, *, for_python: bool) -> Executable:
    """The body's machine code, behind a wrapper that converts Python's objects or as it is."""
    library, descriptor = Library(), copy.copy(body.descriptor)
    if for_python:
        descriptor.env_name += "_wrapper"
        environment = Environment.from_fndesc(descriptor)
        library.needs.environments[descriptor.env_name] = environment
        context = cpu_target.target_context.subtarget(enable_nrt=True)
        context.get_python_api = functools.partial(_Python, context)
        with context.push_code_library(library):
            context.create_cpython_wrapper(library, descriptor, environment, None)
        library.add_linking_library(body)
        name = descriptor.llvm_cpython_wrapper_name
        module = library.link(name)
    else:
        library.needs.update(body.needs)
        name, module = descriptor.mangled_name, llvm.parse_bitcode(body.bitcode)
    units, environments, preparations = library.needs
    own = _unit(module, name, descriptor.qualname, None)
    # The assistant works through the units from the other end.
    objects = {unit.symbol: unit.object_file() for unit in (own, *reversed(units.values()))}
    return Executable(own.symbol, objects, environments, preparations)


def _unit(module: Any, name: str, label: str, path: str | None) -> Unit:
    digest = hashlib.sha256(module.as_bitcode()).hexdigest()[:24]
    symbol = module.get_function(name).name = f"occufrl.{label}.{digest}"
    return Unit(symbol, module.as_bitcode(), _machine_options(), path)


def _stub(library: Library, descriptor: Any, symbol: str, text: str) -> Any:
    """A function that calls the unit, whose code is `text`, and passes nothing that is not read."""
    context, module = cpu_target.target_context, library.create_ir_module("stub")
    stub = context.declare_function(module, descriptor)
    stub.attributes.add("alwaysinline")
    read = set(re.findall(r'%"?([^\s",()]+)', text.partition("{\n")[2]))
    arguments = [one if one.name in read else one.type(ir.Undefined) for one in stub.args]
    builder = ir.IRBuilder(stub.append_basic_block())
    status = builder.call(ir.Function(module, stub.function_type, symbol), arguments)
    never_raises = set(re.findall(r"\n  ret i32 (\S+)", text)) == {"0"}
    builder.ret(status.type(0) if never_raises else status)
    return llvm.parse_assembly(cgutils.normalize_ir_text(str(module)))


def _run(module: Any, *names: str) -> None:
    passes = llvm.create_new_module_pass_manager()
    for name in names:
        getattr(passes, f"add_{name}_pass")()
    passes.run(module, llvm.create_pass_builder(_machine(), llvm.create_pipeline_tuning_options()))


@functools.cache
def _machine_options() -> dict[str, Any]:
    options = {"opt": int(config.OPT)}
    cpu_target.target_context.codegen()._customize_tm_options(options)
    return options


@functools.cache
def _machine() -> Any:
    return target_machine(_machine_options())
