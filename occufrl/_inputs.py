"""Checks and conversions of what users pass in."""

import difflib
import math
import numbers
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from occufrl.errors import InputError

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]
Booleans = NDArray[np.bool_]
Seed = int | np.random.Generator | np.random.SeedSequence | None
Value = TypeVar("Value")
AnyArray = TypeVar("AnyArray", bound=NDArray[Any])

ROW_SUM_TOLERANCE = 1e-5
MAX_HORIZON = 10**6
MAX_PAIRS = 10**8
MAX_TRANSITIONS = 2 * 10**8


def frozen(array: AnyArray) -> AnyArray:
    array.setflags(write=False)
    return array


class cached(Generic[Value]):
    """`functools.cached_property` without the lock that it takes in Python 3.11."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value


def floats(name: str, values: ArrayLike) -> Floats:
    """A new C-ordered float64 array."""
    if type(values) is not np.ndarray:
        refuse_mask(name, values)
    try:
        given = np.asarray(values)
        if given.dtype.kind in "biufO":
            return given.astype(np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from None
    raise InputError(f"{name} must hold real numbers, not {given.dtype}")


def refuse_mask(name: str, values: object) -> None:
    """NumPy drops a mask on conversion, also that of an array inside a list."""
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        raise InputError(
            f"{name} has masked entries, and a mask has no meaning here; fill them, as with "
            ".filled(0), or with .filled(np.inf) to forbid actions in a step's losses"
        )
    if isinstance(values, list | tuple):
        for part in values:
            if not isinstance(part, float | int):
                refuse_mask(name, part)


def number(name: str, value: object) -> float:
    if isinstance(value, (float, numbers.Real)) and math.isfinite(value):
        return float(value)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return number(name, value.item())
    raise InputError(f"{name} must be a finite number, not {value!r}")


def positive(name: str, value: object) -> float:
    checked = number(name, value)
    if checked <= 0:
        raise InputError(f"{name} must be positive, not {checked:g}")
    return checked


def nonnegative(name: str, value: object) -> float:
    checked = number(name, value)
    if checked < 0:
        raise InputError(f"{name} must be at least 0, not {checked:g}")
    return checked


def fraction(name: str, value: object) -> float:
    checked = number(name, value)
    if not 0 < checked < 1:
        raise InputError(f"{name} must lie strictly between 0 and 1, not {checked:g}")
    return checked


def count(name: str, value: object, *, least: int = 1) -> int:
    """A whole number. A float such as 1e5 counts as one."""
    if type(value) is int and least <= value <= 2**53:
        return value
    if isinstance(value, bool) or not number(name, value).is_integer():
        raise InputError(f"{name} must be a whole number, not {value!r}")
    whole: int = int(value)  # type: ignore[call-overload]
    if whole < least:
        raise InputError(f"{name} must be at least {least}, not {whole}")
    return whole


def one_of(kind: str, name: object, valid: Iterable[str]) -> str:
    """`name` if it is valid. Otherwise the error offers the nearest valid name."""
    names = list(valid)
    if isinstance(name, str) and name in names:
        return name
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    advice = f"did you mean {nearest[0]!r}? " if nearest else ""
    raise InputError(f"unknown {kind} {name!r}; {advice}Choose from: {', '.join(names)}")


def check_size(horizon: int, pairs: int, transitions: int = 0) -> None:
    """Refuse a model that is too large, before anything of its size is allocated."""
    for what, size, limit in (
        ("layers (the horizon)", horizon, MAX_HORIZON),
        ("state-action pairs over all layers", pairs, MAX_PAIRS),
        ("transitions over all layers", transitions, MAX_TRANSITIONS),
    ):
        if size > limit:
            raise InputError(
                f"the model would have {size:,} {what}, above the limit of {limit:,}; "
                "use a shorter horizon or a smaller model"
            )


def seed_sequence(seed: Seed) -> np.random.SeedSequence:
    if isinstance(seed, np.random.SeedSequence):
        return seed
    if isinstance(seed, np.random.Generator):
        return np.random.SeedSequence(int(seed.integers(2**63)))
    return np.random.SeedSequence(None if seed is None else count("seed", seed, least=0))


def generator(seed: Seed) -> np.random.Generator:
    if isinstance(seed, np.random.Generator):
        return seed
    return np.random.default_rng(seed_sequence(seed))
