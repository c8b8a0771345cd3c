"""Are a regularizer's value, derivatives and cvxpy form one convex function?"""

from collections.abc import Callable

import numpy as np

from occufrl._inputs import Booleans, Floats
from occufrl._late import cp
from occufrl.errors import InputError
from occufrl.models.layout import Layout
from occufrl.regularizers import Regularizer, as_regularizer
from occufrl.regularizers.base import WeightedSum
from occufrl.regularizers.coupled import sort_terms

_POINTS = np.r_[np.linspace(0.99, 0.02, 98), np.geomspace(1e-2, 1e-12, 41)]
_STEP = 1e-4
_TOLERANCE = 1e-6


def check_regularizer(regularizer: Regularizer | str, *, layout: Layout | None = None) -> None:
    """Compare the derivatives with finite differences, and test convexity, from q = 1e-12 to 0.99.

    Give `layout` if the regularizer has a table of weights.
    """
    phi, q = as_regularizer(regularizer), _POINTS
    if not phi._separable:
        # What couples the actions is the library's. Its separable parts may be the caller's.
        for terms in filter(None, sort_terms(phi)):
            check_regularizer(WeightedSum(terms), layout=layout)
        return
    if layout is not None:
        pairs = np.flatnonzero(layout.available)
        size = max(len(q), len(pairs))
        phi, q = phi.on_pairs(layout, np.resize(pairs, size)), np.resize(q, size)

    def refuse(wrong: Booleans, fault: str, *figures: Floats) -> None:
        for k in np.flatnonzero(wrong)[:1]:
            found = fault.format(*(figure[k] for figure in figures))
            raise AssertionError(f"{regularizer!r} at q = {q[k]:.6g}: {found}")

    methods = (phi.value, phi.derivative, phi.second_derivative)
    for method in methods:
        if (shape := np.shape(method(q))) != q.shape:
            raise AssertionError(
                f"{regularizer!r}: {method.__name__} must work entry by entry, but it turned "
                f"shape {q.shape} into {shape}"
            )
    try:
        phi._require_separable(len(q))
    except InputError as refusal:
        raise AssertionError(str(refusal)) from None
    value, slope, bend = (method(q) for method in methods)
    refuse(~np.isfinite(value + slope + bend), "φ, φ′ or φ″ is not finite")
    for function, name, claimed in (
        (phi.value, "derivative", slope),
        (phi.derivative, "second_derivative", bend),
    ):
        measured, error = _differentiate(function, q)
        fault = name + " gives {:.9g}, but finite differences give {:.9g}"
        refuse(~(np.abs(claimed - measured) <= error), fault, claimed, measured)
    refuse(bend <= 0, "it is not strictly convex, since φ″ = {:.6g}", bend)

    variable = cp.Variable(len(q))
    try:
        form = phi.to_cvxpy(variable)
    except NotImplementedError:
        return
    if form.shape != q.shape or not form.is_convex():
        raise AssertionError(f"{regularizer!r}: to_cvxpy must be convex, entry by entry")
    variable.value = q
    close = np.isclose(form.value, value, rtol=_TOLERANCE, atol=1e-12)
    refuse(~close, "to_cvxpy gives {:.9g}, but value gives {:.9g}", form.value, value)


def _differentiate(function: Callable[[Floats], Floats], q: Floats) -> tuple[Floats, Floats]:
    """Central differences, and the error that truncation and rounding can explain."""
    step = _STEP * q
    above, below = function(q + step), function(q - step)
    measured = (above - below) / (2 * step)
    coarse = (function(q + 2 * step) - function(q - 2 * step)) / (4 * step)
    # A formula such as (1 − q) ln(1 − q) rounds at the size of 1, however small its value is.
    rounding = 1e-15 * (np.abs(above) + np.abs(below) + 1) / step
    return measured, _TOLERANCE * np.abs(measured) + np.abs(coarse - measured) + rounding
