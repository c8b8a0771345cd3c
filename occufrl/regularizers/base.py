"""What a regularizer provides, and how regularizers add and scale."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from occufrl import _inputs
from occufrl._inputs import Floats, Integers, frozen
from occufrl._late import cp
from occufrl.errors import InputError
from occufrl.models.layout import Layout
from occufrl.numerics.roots import increasing_root

_LOG_SMALLEST = -700.0

Terms = tuple[tuple[Floats, "Regularizer"], ...]


class Powers(NamedTuple):
    """q·φ″(q) = Σ_k coefficients[k] · q^exponents[k], the form that compiled code takes.

    A term adds c·q^p/p to φ′, or c·(1 + ln q) if p = 0. `coefficients` has one column, or one for
    each coordinate.
    """

    exponents: Floats
    coefficients: Floats


class Regularizer(ABC):
    """A convex φ on (0, 1]. Subclass it and write the three abstract methods, entry by entry.

    Regularizers add, and multiply by a number or by an (n_states, n_actions) table of weights.
    The remaining methods serve solvers, which work with ln q.
    """

    __array_ufunc__ = None  # so that `table * regularizer` comes to __rmul__
    _separable = True
    #: Whether it is causal entropy, placed on pairs, and nothing else. Only the policy counts then.
    _causal_alone = False

    @abstractmethod
    def value(self, q: Floats) -> Floats:
        """φ(q)."""

    @abstractmethod
    def derivative(self, q: Floats) -> Floats:
        """φ′(q)."""

    @abstractmethod
    def second_derivative(self, q: Floats) -> Floats:
        """φ″(q)."""

    def to_cvxpy(self, q: Any) -> Any:
        """φ(q) as a cvxpy expression, entry by entry. Only the conic solvers need it."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def __add__(self, other: "Regularizer") -> "Regularizer":
        if not isinstance(other, Regularizer):
            return NotImplemented
        return WeightedSum(self._terms() + other._terms())

    def __mul__(self, weights: ArrayLike) -> "Regularizer":
        factor = _inputs.floats("the weight of a regularizer", weights)
        for wrong in factor[~np.isfinite(factor) | (factor < 0)][:1]:
            raise InputError(
                f"the weight of a regularizer must be finite and not negative, not {wrong:g}"
            )
        return WeightedSum(tuple((frozen(np.array(factor * w)), part) for w, part in self._terms()))

    def __rmul__(self, weights: ArrayLike) -> "Regularizer":
        return self * weights

    def slope(self, log_q: Floats) -> Floats:
        """φ′(q)."""
        return self.derivative(np.exp(log_q))

    def curvature(self, log_q: Floats) -> Floats:
        """q·φ″(q), the derivative of `slope`."""
        q = np.exp(log_q)
        return q * self.second_derivative(q)

    def log_inverse(self, slope: Floats, near: Floats | None = None) -> Floats:
        """ln of the q in [0, 1] that minimises φ(q) − slope·q. `near` is a guess of it."""
        low, high = np.full(slope.shape, _LOG_SMALLEST), np.zeros(slope.shape)
        start = None if near is None else np.where(slope < self.slope(high), near.clip(low, 0), 0.0)
        return increasing_root(partial(self._residual, slope), low, high, start)

    def _residual(self, slope: Floats, log_q: Floats) -> tuple[Floats, Floats]:
        # asinh tames the exponential growth of φ′, on which Newton's method would crawl.
        here = self.slope(log_q)
        return np.arcsinh(here) - np.arcsinh(slope), self.curvature(log_q) / np.hypot(1, here)

    @cached_property
    def steep(self) -> bool:
        """Whether φ′ falls to −∞ at 0, so that no minimiser has a zero."""
        with np.errstate(all="ignore"):
            far, near = self.curvature(np.log([1e-100, 1e-10]))
        # φ′ is the integral of qφ″ over ln q, which diverges unless qφ″ dies away.
        return not far < near / 100

    @property
    def powers(self) -> Powers | None:
        """The regularizer as a sum of powers, or None if it is not known to be one."""
        return None

    @property
    def _legendre_powers(self) -> Powers | None:
        """`powers` if no exponent is positive, which is what the compiled methods take."""
        powers = self.powers
        return powers if powers is not None and max(powers.exponents.tolist()) <= 0 else None

    @property
    def _quadratic_weights(self) -> Floats | None:
        """w if φ = ½·w·q², with one entry or one for each coordinate."""
        powers = self.powers
        return powers.coefficients[0] if powers and powers.exponents.tolist() == [1] else None

    def on_pairs(self, layout: Layout, pairs: Integers) -> "Regularizer":
        """The regularizer of a vector whose entries belong to these pairs of a flattened table."""
        self._require_separable(len(pairs))
        return self

    def take(self, entries: slice) -> "Regularizer":
        """The regularizer of a part of the vector."""
        return self

    def cone_form(self, q: Any, *, power_cones: bool) -> Any:
        """`to_cvxpy`, for a back end that has power cones or for one that lacks them."""
        return self.to_cvxpy(q)

    def _minorant(self, log_q: Floats, slopes: Floats, most: float = 1.0) -> tuple[Floats, float]:
        """The slopes of a plane below ψ on [0, most], and ψ's height above that plane at q."""
        log_best = self.log_inverse(slopes, near=log_q)
        if most > 1 and (capped := log_best > -1e-9).any():
            zeros = np.zeros(len(slopes))
            above = increasing_root(partial(self._residual, slopes), zeros, zeros + np.log(most))
            log_best = np.where(capped, above, log_best)
        q, best = np.exp(log_q), np.exp(log_best)
        return slopes, float((self.value(q) - self.value(best) - slopes * (q - best)).clip(0).sum())

    @cached_property
    def _separable_sizes(self) -> set[int]:
        return set()

    def _require_separable(self, size: int) -> None:
        """Change some entries of a vector, and see that φ and its derivatives stay at the rest."""
        if self.powers is not None or size in self._separable_sizes:
            return
        rng = np.random.default_rng(0)
        q, other = rng.uniform(0.05, 0.45, (2, size))
        # Any two positions differ in some bit, so each entry is once kept while another moves.
        bits = (np.arange(size) >> np.arange(size.bit_length())[:, None]) % 2 == 1
        for method in (self.derivative, self.second_derivative, self.value):
            with np.errstate(all="ignore"):
                whole = np.asarray(method(q))
                moved = whole.shape == q.shape and any(
                    not np.allclose(
                        method(np.where(kept, q, other))[kept], whole[kept], 1e-9, 1e-12, True
                    )
                    for kept in (*bits, *~bits)
                )
            if moved:
                raise InputError(
                    f"{self!r} is not separable: an entry of its {method.__name__} depends on "
                    "other entries of q. A Regularizer is one function φ of each q(x,a) alone; "
                    "for more, use CausalEntropy(), OnStates(regularizer) or objective="
                )
        self._separable_sizes.add(size)

    def _terms(self) -> Terms:
        return ((np.array(1.0), self),)


class WeightedSum(Regularizer):
    """Σ_k w_k·φ_k, where each weight is a number or has one entry a pair. `+` and `*` build it."""

    def __init__(self, terms: Terms) -> None:
        self._parts = tuple((weight, part) for weight, part in terms if weight.any()) or terms[:1]
        self._separable = all(part._separable for _, part in self._parts)

    def __repr__(self) -> str:
        return " + ".join(
            f"{'weights' if weight.ndim else format(weight, 'g')} * {part!r}".removeprefix("1 * ")
            for weight, part in self._parts
        )

    def value(self, q: Floats) -> Floats:
        return self._total(lambda part: part.value(q))

    def derivative(self, q: Floats) -> Floats:
        return self._total(lambda part: part.derivative(q))

    def second_derivative(self, q: Floats) -> Floats:
        return self._total(lambda part: part.second_derivative(q))

    def slope(self, log_q: Floats) -> Floats:
        return self._total(lambda part: part.slope(log_q))

    def curvature(self, log_q: Floats) -> Floats:
        return self._total(lambda part: part.curvature(log_q))

    def log_inverse(self, slope: Floats, near: Floats | None = None) -> Floats:
        if len(self._parts) > 1:
            return super().log_inverse(slope, near)
        [(weight, part)] = self._parts
        return part.log_inverse(slope / np.where(weight > 0, weight, 1.0), near)

    def to_cvxpy(self, q: Any) -> Any:
        return self.cone_form(q, power_cones=True)

    def cone_form(self, q: Any, *, power_cones: bool) -> Any:
        terms = []
        for weight, part in self._parts:
            term = part.cone_form(q, power_cones=power_cones)
            if term.shape != q.shape and (term.size > 1 or np.ptp(weight)):
                raise InputError(
                    f"the to_cvxpy of {part!r} returns the shape {term.shape} for a q of shape "
                    f"{q.shape}. To be weighted, it must give φ entry by entry, without cp.sum"
                )
            # A term that is summed already would otherwise be counted at every entry.
            terms.append(cp.multiply(weight * np.full(q.shape, term.size / q.size), term))
        return sum(terms)

    @cached_property
    def steep(self) -> bool:
        return bool(np.all(sum(weight * part.steep for weight, part in self._parts)))

    @cached_property
    def powers(self) -> Powers | None:
        by_exponent: dict[float, Floats] = {}
        for weight, part in self._parts:
            if part.powers is None:
                return None
            exponent, coefficient = part.powers.exponents[0], part.powers.coefficients[0]
            by_exponent[exponent] = by_exponent.get(exponent, 0) + coefficient * weight.ravel()
        rows = np.array(np.broadcast_arrays(*by_exponent.values()))
        return Powers(np.array(list(by_exponent)), rows)

    def on_pairs(self, layout: Layout, pairs: Integers) -> Regularizer:
        if not self._separable:
            from occufrl.regularizers.coupled import Coupled

            return Coupled(self, layout, pairs)
        for _, part in self._parts:
            part._require_separable(len(pairs))
        name = "the weights of the regularizer"
        placed = self._reweighted(lambda table: layout.as_table(table, name).take(pairs))
        unweighted = np.equal(sum(weight for weight, _ in placed._parts), 0)
        if unweighted.any():
            pair = divmod(int(pairs[unweighted.argmax()]), layout.n_actions)
            raise InputError(
                f"the regularizer has weight 0 at {layout.describe(*pair)}; "
                "every reachable pair needs a positive weight"
            )
        return placed

    def take(self, entries: slice) -> Regularizer:
        return self._reweighted(lambda weights: weights[entries])

    def _reweighted(self, change: Callable[[Floats], Floats]) -> "WeightedSum":
        if not any(weight.ndim for weight, _ in self._parts):
            return self
        return WeightedSum(tuple((change(w) if w.ndim else w, part) for w, part in self._parts))

    def _total(self, of_part: Callable[[Regularizer], Floats]) -> Floats:
        # A term of weight 0 adds nothing, even where it is infinite.
        terms = (weight * np.where(weight > 0, of_part(part), 0.0) for weight, part in self._parts)
        return np.asarray(sum(terms))

    def _terms(self) -> Terms:
        return self._parts
