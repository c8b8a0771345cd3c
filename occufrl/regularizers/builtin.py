"""The four built-in regularizers, and their names."""

import inspect
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from occufrl import _inputs
from occufrl._inputs import Floats
from occufrl._late import cp
from occufrl.errors import InputError
from occufrl.regularizers.base import Powers, Regularizer, WeightedSum


class _Power(Regularizer):
    """φ″(q) = c·q^(p−1), which covers the four built-in regularizers."""

    _law: tuple[float, float]  # (p, c)

    def __init_subclass__(cls, *, closed_form: bool = False) -> None:
        # A user's subclass may change φ, so it must not inherit the closed forms.
        if not closed_form:
            for name in ("slope", "curvature", "log_inverse", "steep", "powers", "cone_form"):
                setattr(cls, name, vars(cls).get(name, vars(Regularizer)[name]))

    def derivative(self, q: Floats) -> Floats:
        power, coefficient = self._law
        return coefficient * np.power(q, power) / power if power else 1 + np.log(q)

    def second_derivative(self, q: Floats) -> Floats:
        power, coefficient = self._law
        return coefficient * np.power(q, power - 1)

    def slope(self, log_q: Floats) -> Floats:
        power = self._law[0]
        return self.curvature(log_q) / power if power else np.add(log_q, 1)

    def curvature(self, log_q: Floats) -> Floats:
        power, coefficient = self._law
        return coefficient * np.exp(power * log_q) if power else np.ones_like(log_q)

    def log_inverse(self, slope: Floats, near: Floats | None = None) -> Floats:
        power, coefficient = self._law
        with np.errstate(divide="ignore"):
            log_q = np.log((power / coefficient * slope).clip(0)) / power if power else slope - 1
        return np.minimum(log_q, 0.0)

    @cached_property
    def steep(self) -> bool:
        return self._law[0] <= 0

    @cached_property
    def powers(self) -> Powers | None:
        power, coefficient = self._law
        return Powers(np.array([power]), np.array([[coefficient]]))


@dataclass(frozen=True)
class Shannon(_Power, closed_form=True):
    """Σ q ln q."""

    _law = 0.0, 1.0

    def value(self, q: Floats) -> Floats:
        values: Floats = q * np.log(np.where(np.equal(q, 0), 1.0, q))
        return values

    def to_cvxpy(self, q: Any) -> Any:
        return -cp.entr(q)


@dataclass(frozen=True)
class Tsallis(_Power, closed_form=True):
    """−Σ q^α / (1 − α) for 0 < α < 1, which is −2 Σ √q at α = ½."""

    alpha: float = 0.5

    def __post_init__(self) -> None:
        vars(self)["alpha"] = _inputs.fraction("alpha", self.alpha)

    @property
    def _law(self) -> tuple[float, float]:  # type: ignore[override]
        return self.alpha - 1, self.alpha

    def value(self, q: Floats) -> Floats:
        return -np.power(q, self.alpha) / (1 - self.alpha)

    def to_cvxpy(self, q: Any) -> Any:
        return Tsallis.cone_form(self, q, power_cones=True)

    def cone_form(self, q: Any, *, power_cones: bool) -> Any:
        # Second-order cones round α to a fraction, and need a few cones for each of its bits.
        simple = float(Fraction(self.alpha).limit_denominator(16)) == self.alpha
        # An older cvxpy has only that form, and no such option.
        exact = power_cones and not simple and "approx" in inspect.signature(cp.power).parameters
        power = cp.power(q, self.alpha, max_denom=2**20, **({"approx": False} if exact else {}))
        return -power / (1 - self.alpha)


@dataclass(frozen=True)
class LogBarrier(_Power, closed_form=True):
    """−Σ ln q."""

    _law = -1.0, 1.0

    def value(self, q: Floats) -> Floats:
        return -np.log(q)

    def to_cvxpy(self, q: Any) -> Any:
        return -cp.log(q)


@dataclass(frozen=True)
class Euclidean(_Power, closed_form=True):
    """½ Σ q². Its minimiser can have zeros."""

    _law = 1.0, 1.0

    def value(self, q: Floats) -> Floats:
        return np.square(q) / 2

    def to_cvxpy(self, q: Any) -> Any:
        return cp.square(q) / 2


@dataclass(frozen=True)
class _PowerLaw(_Power, closed_form=True):
    """qφ″(q) = q^exponent."""

    exponent: float

    @property
    def _law(self) -> tuple[float, float]:  # type: ignore[override]
        return self.exponent, 1.0

    def value(self, q: Floats) -> Floats:
        if self.exponent == 0:
            return SHANNON.value(q)
        return -np.log(q) if self.exponent == -1 else q * self.derivative(q) / (self.exponent + 1)


def sum_of_powers(exponents: Floats, coefficients: Floats) -> Regularizer:
    """The regularizer that has these `Powers`."""
    return WeightedSum(tuple(zip(coefficients, map(_PowerLaw, exponents), strict=True)))


SHANNON = Shannon()
NAMED: dict[str, Regularizer] = {
    "shannon": SHANNON,
    "tsallis": Tsallis(),
    "log-barrier": LogBarrier(),
    "euclidean": Euclidean(),
}


def as_regularizer(regularizer: Regularizer | str) -> Regularizer:
    """A regularizer, or the one with a name such as shannon, tsallis:0.3 or causal-entropy."""
    if isinstance(regularizer, Regularizer):
        return regularizer
    if not isinstance(regularizer, str):
        raise InputError(
            f"regularizer must be an instance such as Shannon(), or a name, not {regularizer!r}"
        )
    if not regularizer.startswith("tsallis:"):
        return NAMED[_inputs.one_of("regularizer", regularizer, NAMED)]
    try:
        alpha = float(regularizer.removeprefix("tsallis:"))
    except ValueError:
        raise InputError(f"{regularizer!r} needs a number for alpha, as in tsallis:0.3") from None
    return Tsallis(alpha)
