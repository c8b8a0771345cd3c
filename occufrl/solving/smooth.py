"""The caller's convex function f(q), and the tests that it must pass."""

import copy
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from occufrl._inputs import Floats
from occufrl.errors import InputError
from occufrl.polytopes import Polytope

#: From a table q to f(q) and its gradient.
Objective = Callable[[Floats], tuple[float, ArrayLike]]

_ROUNDING = 1e-11
_STEP = 1e-4  # relative, for differences


class _Sample(NamedTuple):
    q: Floats
    value: float
    gradient: Floats

    @property
    def size(self) -> float:
        return abs(self.value) + float(np.abs(self.gradient) @ self.q)


class SmoothTerm:
    """η·f, as a function of q on the network's pairs."""

    def __init__(self, function: Objective, polytope: Polytope, eta: float) -> None:
        if not callable(function) or isinstance(function, type):
            raise InputError(
                f"objective must be a function from q to (value, gradient), not {function!r}"
            )
        self.function, self._polytope, self._eta = function, polytope, eta

    def __call__(self, q: Floats) -> tuple[float, Floats]:
        """The value and the gradient, which need not be finite."""
        value, gradient = self._sample(q)[1:]
        return self._eta * value, self._eta * gradient

    def times(self, factor: float) -> "SmoothTerm":
        """The same function at a rate that many times as large."""
        scaled = copy.copy(self)
        scaled._eta *= factor
        return scaled

    def hessian_times(self, q: Floats, log_change: Floats) -> Floats:
        """η∇²f·dq by central differences, for a change dq = q·d ln q within the polytope."""
        largest = float(np.abs(log_change).max())
        if not 0 < largest < math.inf:
            return np.zeros(len(q))
        move = q * (log_change * (_STEP / largest))
        below, above = self._sample(q - move), self._sample(q + move)
        # The move is as exact as the solve that gave it, so only a clear bend counts.
        bend = (above.gradient - below.gradient) * move
        if bend.sum() < -0.01 * np.abs(bend).sum():
            self._compare(below, above)
        return (above.gradient - below.gradient) * (self._eta * largest / (2 * _STEP))

    def cone_form(self, table: Any) -> Any:
        """η·f as a cvxpy expression."""
        function: Any = self.function
        return self._eta * function.to_cvxpy(table)

    def check(self, q: Floats | None = None) -> None:
        """Test f on short and long segments from q, or from the uniform policy's occupancy.

        They stay inside the polytope, since only there does f have to be right.
        """
        start = self._probes[0] if q is None else self._sample(q)
        for end in self._probes[1:]:
            self._compare(start, self._sample(start.q + _STEP * (end.q - start.q)))
        for end in self._probes:
            self._compare(start, end, short=False)

    @cached_property
    def _probes(self) -> list[_Sample]:
        """f at the uniform policy and at three random ones."""
        net, geometry = self._polytope.network, self._polytope._geometry()
        noise = np.random.default_rng(0).normal(size=(4, net.n_pairs)) * [[0], [1], [1], [2]]
        probes = [self._sample(geometry.point_of(one).occupancy) for one in noise]
        _, value, gradient = probes[0]
        for entry in np.flatnonzero(~np.isfinite(gradient))[:1]:
            layout = self._polytope.layout
            pair = layout.describe(*divmod(int(net.pairs[entry]), layout.n_actions))
            raise InputError(
                f"at the uniform policy, the objective's gradient is {gradient[entry]} at {pair}"
            )
        if not math.isfinite(value):
            raise InputError(
                f"at the uniform policy, the objective's value is {value}; q is 0 at the pairs "
                "outside polytope.reachable, so take no logarithm there"
            )
        return probes

    def _compare(self, start: _Sample, end: _Sample, *, short: bool = True) -> None:
        """Along a segment, a convex f changes by something between its slopes at the two ends."""
        move, change = end.q - start.q, end.value - start.value
        with np.errstate(all="ignore"):
            first, last = float(start.gradient @ move), float(end.gradient @ move)
            # Near its minimum, f may be a small difference of terms as large as it is elsewhere.
            rounding = _ROUNDING * (start.size + end.size + self._probes[0].size)
        if not rounding < math.inf or first - rounding <= change <= last + rounding:
            return
        if short and abs(change - (first + last) / 2) > abs(last - first) / 2 + rounding:
            raise InputError(
                "the objective's gradient does not match its value: over a short step the value "
                f"changes by {change:.6g}, but the gradient says {(first + last) / 2:.6g}. "
                "Both must be computed in float64"
            )
        raise InputError(
            f"the objective is not convex: between two occupancies it changes by {change:.9g}, "
            f"which is not above its slope at the first, {first:.9g}, and below that at the "
            f"second, {last:.9g}"
        )

    def _sample(self, q: Floats) -> _Sample:
        shape = self._polytope.layout.shape
        with np.errstate(all="ignore"):
            result = self.function(self._polytope.table(q))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise InputError(
                f"the objective must return (value, gradient), not {type(result).__name__}"
            )
        value, gradient = (np.asarray(part, dtype=np.float64) for part in result)
        if value.size != 1 or gradient.shape != shape:
            raise InputError(
                f"the objective must return a number and a gradient of shape {shape}, not the "
                f"shapes {value.shape} and {gradient.shape}"
            )
        return _Sample(q, value.item(), gradient.take(self._polytope.network.pairs))
