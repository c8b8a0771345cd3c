"""A digest of what an object is made of, the same in every process.

Arrays count by their contents. A user's function counts by its code, its defaults and the values
that it refers to, and one of an installed package by its name. What a function reads from a file
or from the clock cannot be seen. The library's objects count as descriptions.py says.

Digests are stored in experiments and learner files, so these rules are part of their version 1.
"""

import hashlib
import inspect
import site
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from scipy import sparse

from occufrl._inputs import cached
from occufrl.learners import Learner
from occufrl.models.layered import LayeredMDP
from occufrl.models.repetition import RepeatedKernel
from occufrl.storage.descriptions import OBJECTS, SEQUENCES, Parts

_PACKAGES = ("occufrl", "occufrl_solvers")


def fingerprint(value: Any) -> str:
    """32 hexadecimal digits, which differ for objects that could behave differently."""
    return _digest(value, {}).hex()[:32]


def _digest(value: Any, met: dict[int, tuple[Any, bytes]]) -> bytes:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, int | float | complex | str | bytes):
        return hashlib.sha256(repr(value).encode()).digest()
    if id(value) in met:
        return met[id(value)][1]
    # Holding the object keeps its id from being reused. The entry also ends a cycle.
    met[id(value)] = (value, b"cycle")
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        array = np.ascontiguousarray(value, np.int64 if value.dtype.kind in "iu" else None)
        hashed = hashlib.sha256(f"{array.dtype} {value.shape}".encode())
        hashed.update(array.reshape(-1).view(np.uint8).data)
    elif isinstance(value, set | frozenset):
        hashed = hashlib.sha256(b"".join(sorted(_digest(one, met) for one in value)))
    else:
        hashed = hashlib.sha256(b"".join(_digest(part, met) for part in _parts(value)))
    met[id(value)] = (value, hashed.digest())
    return hashed.digest()


def _parts(value: Any) -> list[Any]:
    if isinstance(value, LayeredMDP):  # its kernel may be too large to unroll
        return ["model", value.layout, value._kernel]
    for kind, (word, names) in SEQUENCES.items():
        if isinstance(value, kind):
            return [word, *(getattr(value, name) for name in names.split())]
    match value:
        case list() | tuple():
            return ["sequence", *value]
        case Mapping():
            return ["mapping", *value.items()]
        case Learner(name=str()) if value.savable:
            model, learnt = (value.layout, value._kernel), _by_label(value.get_state())
            return ["learner", value.name, _by_label(dict(value.settings)), model, learnt]
        case ModuleType():
            return ["module", value.__name__]
        case MethodType():
            return ["method", value.__func__, value.__self__]
        case property():
            return ["property", value.fget]
        case cached_property():
            return ["property", value.func]
        case CodeType():
            return ["code", value.co_code, value.co_names, value.co_consts]
        case FunctionType():
            return _function_parts(value)
        case type():
            return _class_parts(value)
    if isinstance(value, RepeatedKernel):
        value = value.unrolled() if value.fits else value.block
    if sparse.issparse(value):
        rows = value.tocsr()
        return ["sparse", rows.shape, rows.indptr, rows.indices, rows.data]
    if callable(value) and hasattr(value, "__wrapped__"):  # cached, compiled or static
        return ["wrapped", value.__wrapped__]
    return _instance_parts(value)


def _function_parts(function: FunctionType) -> list[Any]:
    enclosed = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that has no value yet
            enclosed.append(cell.cell_contents)
    if _installed(function.__globals__.get("__name__")):
        return ["function", _stored_name(function), enclosed]
    names = sorted(set(_names(function.__code__)))
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [one for one in used + enclosed if isinstance(one, ModuleType)]
    for module in modules:
        if not _installed(module.__name__):
            used += [vars(module)[name] for name in names if name in vars(module)]
    defaults = function.__defaults__, function.__kwdefaults__
    return ["function", function.__code__, defaults, enclosed, used]


def _class_parts(kind: type) -> list[Any]:
    if _installed(kind.__module__):
        return ["class", _stored_name(kind)]
    members = {
        name: member
        for name, member in sorted(vars(kind).items())
        if name != "_abc_impl" and (isinstance(member, FunctionType) or not name.startswith("__"))
    }
    return ["class", kind.__qualname__, kind.__bases__, members]


def _instance_parts(value: Any) -> list[Any]:
    kind = type(value)
    if kind in OBJECTS:
        return ["object", kind, (kind,), _by_label(_described(value, kind)) or None, [], []]
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:  # an open file, a lock: nothing that can be compared
        return ["object", kind]
    if isinstance(recipe, str):
        return ["object", kind, recipe]
    _, arguments, state, items, pairs = (*recipe, None, None, None)[:5]
    if isinstance(state, dict):
        state = _by_label(_attributes(value, state))
    return ["object", kind, arguments, state or None, list(items or ()), list(pairs or ())]


def _by_label(parts: Parts) -> Parts:
    return {label: parts[label] for label in sorted(parts, key=str)}


def _described(value: Any, kind: type) -> Parts:
    """The parts in the class's row, and any later option that does not have its default."""
    parts = OBJECTS[kind].parts(value)
    for name, option in inspect.signature(kind).parameters.items():
        if option.default is not option.empty and not {name, f"_{name}"} & parts.keys():
            chosen = getattr(value, name, option.default)
            if getattr(chosen, "__self__", None) is value:  # a method of the option's name
                continue
            if fingerprint(chosen) != fingerprint(option.default):
                parts[name] = chosen
    return parts


def _attributes(value: Any, state: Parts) -> Parts:
    """The state of an object whose class has no row, without the library's private names."""
    kind = type(value)
    # What has been cached depends on what was done before, not on what the object is.
    state = {
        name: part
        for name, part in state.items()
        if not isinstance(getattr(kind, str(name), None), cached_property | cached)
    }
    hidden = _private_names(kind)
    shown = {name: part for name, part in state.items() if name not in hidden}
    for base in (base for base in kind.__mro__ if base in OBJECTS):
        with suppress(AttributeError):  # a subclass need not call its base's __init__
            return _described(value, base) | shown
    private = (part for name, part in state.items() if name in hidden)
    unnamed = [part for part in private if part is not None and part is not False]
    return shown | ({"private": unnamed} if unnamed else {})


def _private_names(kind: type) -> set[str]:
    """The private names that the library's classes among this one's bases use."""
    members = (one for base in kind.__mro__ if _ours(base) for one in vars(base).values())
    codes = (one.__code__ for one in members if isinstance(one, FunctionType))
    return {name for code in codes for name in _names(code) if name.startswith("_")}


def _stored_name(installed: Any) -> str:
    if installed in OBJECTS:
        return OBJECTS[installed].name
    name: str = installed.__qualname__
    return "private" if _ours(installed) and name.startswith("_") else name


def _ours(defined: Any) -> bool:
    return str(defined.__module__).partition(".")[0] in _PACKAGES


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


@cache
def _installed(module: str | None) -> bool:
    """Whether the module is part of Python, of this library or of an installed package."""
    if module is None or module == "__main__":
        return False
    if module.partition(".")[0] in {*_PACKAGES, *sys.stdlib_module_names}:
        return True
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return file.startswith((*site.getsitepackages(), site.getusersitepackages()))
