"""Convex functions of the occupancy, for `solve(objective=...)`. See docs/objectives.md.

Each is called with a table q and returns its value and gradient. `to_cvxpy(q)` is the same function
for cvxpy, and `weight` multiplies it.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, special

from occufrl import _inputs
from occufrl._inputs import Floats, Integers, frozen
from occufrl._late import cp
from occufrl.errors import InputError
from occufrl.models.layout import Layout
from occufrl.passes.forms import summing_matrix

__all__ = ["AOptimal", "DOptimal", "Distance", "Divergence", "FeatureMatching"]


class _Objective(ABC):
    """weight·g(y), where y adds up the entries of q by group, times a share."""

    _share = 1.0

    def __init__(self, weight: float) -> None:
        self._weight = _inputs.nonnegative("weight", weight)
        self._known_groups: dict[tuple[int, ...], Integers] = {}

    def __call__(self, q: ArrayLike) -> tuple[float, Floats]:
        """f(q) and ∇f(q)."""
        table = np.asarray(q, dtype=np.float64)
        if (groups := self._known_groups.get(table.shape)) is None:
            groups = self._known_groups[table.shape] = self._groups(table.shape)
        with np.errstate(divide="ignore", invalid="ignore"):
            sums = np.asarray(np.bincount(groups, table.ravel()), dtype=np.float64)
            value, slope = self._outer(self._share * sums)
            gradient = (self._weight * self._share * slope).take(groups).reshape(table.shape)
        return self._weight * float(value), gradient

    def to_cvxpy(self, q: Any) -> Any:
        """f(q) as a cvxpy expression."""
        groups = self._groups(q.shape)
        summing = self._share * summing_matrix(groups, groups.max() + 1)
        return self._weight * self._outer_form(summing @ cp.vec(q, order="C"))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(weight={self._weight:g})"

    @abstractmethod
    def _groups(self, shape: tuple[int, ...]) -> Integers:
        """The group of each entry of a flattened table of this shape."""

    @abstractmethod
    def _outer(self, image: Floats) -> tuple[float, Floats]:
        """g and its gradient."""

    @abstractmethod
    def _outer_form(self, image: Any) -> Any:
        """g for cvxpy."""


class _ToTarget(_Objective):
    """y is what the target describes: pairs or states, by layer or averaged over time."""

    def __init__(
        self, target: ArrayLike, *, averaged_over: Layout | None = None, weight: float = 1.0
    ) -> None:
        super().__init__(weight)
        given, layout = _finite("target", target), averaged_over
        if given.ndim not in (1, 2) or not given.size or (given < 0).any():
            raise InputError(
                "target must be an occupancy: a table or one number a state, with none negative"
            )
        rows = np.arange(len(given)) if layout is None else _rows_by_label(layout)
        share = 1.0 if layout is None else 1 / layout.horizon
        if len(given) == len(rows) != rows.max() + 1:
            given = share * (summing_matrix(rows, rows.max() + 1) @ given)
        if len(given) != rows.max() + 1:
            raise InputError(
                f"target needs a row for each of the {rows.max() + 1} state labels, or for each of "
                f"the {len(rows)} states, not {len(given)}"
            )
        self._target, self._rows, self._share = frozen(given), rows, share

    def _groups(self, shape: tuple[int, ...]) -> Integers:
        by_pair = self._target.ndim == 2
        if shape[0] != len(self._rows) or (by_pair and shape[1:] != self._target.shape[1:]):
            raise InputError(
                f"a target of shape {self._target.shape} does not fit occupancies of shape "
                f"{shape}; for an average over time, give averaged_over=mdp.layout"
            )
        groups = self._rows.repeat(shape[1])
        return groups * shape[1] + np.tile(np.arange(shape[1]), shape[0]) if by_pair else groups


class Distance(_ToTarget):
    """½‖q − target‖². A target with one number a state is compared with the state masses.

    With `averaged_over=layout`, both are first averaged over the layers, state label by state
    label. The target may be such an average already, with its labels in order of first appearance.
    """

    def _outer(self, image: Floats) -> tuple[float, Floats]:
        return _half_square(image - self._target.ravel())

    def _outer_form(self, image: Any) -> Any:
        return cp.sum_squares(image - self._target.ravel()) / 2


class Divergence(_ToTarget):
    """KL(q‖target) = Σ q ln(q/target) − q + target, with targets as in `Distance`.

    The target must be positive wherever q can be. `reverse` gives KL(target‖q), the negative
    log-likelihood of the target, which may then have zeros.
    """

    def __init__(
        self,
        target: ArrayLike,
        *,
        averaged_over: Layout | None = None,
        reverse: bool = False,
        weight: float = 1.0,
    ) -> None:
        super().__init__(target, averaged_over=averaged_over, weight=weight)
        self._reverse = reverse

    def _outer(self, image: Floats) -> tuple[float, Floats]:
        target = self._target.ravel()
        if self._reverse:
            slope = 1 - np.where(target > 0, target / image, 0.0)
            return special.kl_div(target, image).sum(), slope
        for entry in np.flatnonzero((target == 0) & (image > 0))[:1]:
            place = [int(k) for k in np.unravel_index(entry, self._target.shape)]
            raise InputError(
                f"the target is 0 at {place}, where q is not, so KL(q‖target) is infinite; mix in "
                "a little of the uniform policy's occupancy, or use reverse=True or Distance"
            )
        slope = np.where(target > 0, np.log(image) - np.log(target), 0.0)
        return special.kl_div(image, target).sum(), slope

    def _outer_form(self, image: Any) -> Any:
        target = self._target.ravel()
        seen, unseen = np.flatnonzero(target), (target == 0) * 1.0
        if self._reverse:
            return cp.sum(cp.kl_div(target[seen], image[seen])) + unseen @ image
        return cp.sum(cp.kl_div(image[seen], target[seen]))


class _OfFeatures(_Objective):
    """It has a vector φ(x,a) for each pair."""

    def __init__(self, features: ArrayLike, weight: float) -> None:
        super().__init__(weight)
        given = _finite("features", features)
        if given.ndim not in (2, 3) or not given.size:
            raise InputError(
                "features must have shape (n_states, n_actions, d), or (n_states, d) if they are "
                f"the same for all actions, not {given.shape}"
            )
        # A model unrolled in time often has the same features in every layer.
        vectors, which = np.unique(given.reshape(-1, given.shape[-1]), axis=0, return_inverse=True)
        self._vectors, self._which = vectors, which.reshape(given.shape[:-1])

    def _groups(self, shape: tuple[int, ...]) -> Integers:
        if self._which.shape not in (shape, shape[:1]):
            raise InputError(
                f"features for the shape {self._which.shape} do not fit occupancies of {shape}"
            )
        return np.broadcast_to(self._which.reshape(shape[0], -1), shape).ravel()


class FeatureMatching(_OfFeatures):
    """½‖Σ q(x,a) φ(x,a) − target‖², for d feature totals of an episode, such as an expert's.

    The features have shape (n_states, n_actions, d), or (n_states, d) if actions do not count.
    """

    def __init__(self, features: ArrayLike, target: ArrayLike, *, weight: float = 1.0) -> None:
        super().__init__(features, weight)
        self._target = frozen(_finite("target", target))
        if self._target.shape != self._vectors.shape[1:]:
            raise InputError(
                f"target must have one total for each of the {self._vectors.shape[1]} features, "
                f"not the shape {self._target.shape}"
            )

    def _outer(self, image: Floats) -> tuple[float, Floats]:
        value, miss = _half_square(image @ self._vectors - self._target)
        return value, self._vectors @ miss

    def _outer_form(self, image: Any) -> Any:
        return cp.sum_squares(self._vectors.T @ image - self._target) / 2


class _Design(_OfFeatures):
    """A function of the information matrix V = Σ q(x,a) φφᵀ + ridge·I."""

    def __init__(self, features: ArrayLike, *, ridge: float = 0.0, weight: float = 1.0) -> None:
        super().__init__(features, weight)
        size = self._vectors.shape[1]
        self._prior = _inputs.nonnegative("ridge", ridge) * np.eye(size)
        if not ridge and np.linalg.matrix_rank(self._vectors) < size:
            raise InputError(f"the features do not span their {size} dimensions; give ridge= > 0")

    def _outer(self, image: Floats) -> tuple[float, Floats]:
        information = (self._vectors.T * image) @ self._vectors + self._prior
        factor, failed = linalg.lapack.dpotrf(information, lower=True)
        if failed:
            return np.inf, np.full(len(image), np.nan)
        value, directions = self._of_inverse(linalg.lapack.dtrtri(factor, lower=True)[0])
        return value, -np.square(self._vectors @ directions).sum(axis=1)

    def _information_form(self, image: Any) -> Any:
        size, vectors = len(self._prior), self._vectors
        outer = (vectors[:, :, None] * vectors[:, None, :]).reshape(len(vectors), -1)
        return cp.reshape(outer.T @ image, (size, size), order="C") + self._prior

    @abstractmethod
    def _of_inverse(self, root: Floats) -> tuple[float, Floats]:
        """From L⁻¹ with V = LLᵀ: the value, and the B for which the gradient is −‖Bᵀφ‖²."""


class DOptimal(_Design):
    """−ln det(Σ q φφᵀ + ridge·I), with features as in `FeatureMatching`."""

    def _of_inverse(self, root: Floats) -> tuple[float, Floats]:
        return 2 * np.log(root.diagonal()).sum(), root.T

    def _outer_form(self, image: Any) -> Any:
        return -cp.log_det(self._information_form(image))


class AOptimal(_Design):
    """tr (Σ q φφᵀ + ridge·I)⁻¹, with features as in `FeatureMatching`."""

    def _of_inverse(self, root: Floats) -> tuple[float, Floats]:
        return np.square(root).sum(), root.T @ root

    def _outer_form(self, image: Any) -> Any:
        return cp.matrix_frac(np.eye(len(self._prior)), self._information_form(image))


def _finite(name: str, values: ArrayLike) -> Floats:
    array = _inputs.floats(name, values)
    if not np.isfinite(array).all():
        raise InputError(f"every entry of {name} must be finite")
    return array


def _half_square(miss: Floats) -> tuple[float, Floats]:
    return float(miss @ miss) / 2, miss


def _rows_by_label(layout: Layout) -> Integers:
    if not isinstance(layout, Layout):
        raise InputError(
            f"averaged_over must be a Layout such as mdp.layout, not {type(layout).__name__}"
        )
    rows: dict[Any, int] = {}
    found = np.array([rows.setdefault(label, len(rows)) for label in layout.state_labels])
    if len(rows) == layout.n_states and layout.horizon > 1:
        raise InputError(
            "no state label occurs in two layers, so there is nothing to average over time; give "
            "the model state_labels, or build it with from_stationary"
        )
    return found
