"""What the layers share: steps and their derivatives for a batch of tables, in NumPy."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occufrl._inputs import Floats
from occufrl.errors import InputError
from occufrl.polytopes import Polytope
from occufrl.solving import Step, solve


class Steps:
    """The certified steps for losses of shape (..., n_states, n_actions).

    Only arrays pass from a forward to a backward pass, so the latest steps wait here.
    """

    def __init__(self, polytope: Polytope, options: dict[str, Any]) -> None:
        self._polytope, self._options = polytope, options
        self._latest: dict[bytes, Step] = {}

    def occupancies(self, losses: ArrayLike) -> Floats:
        """q, shaped as the losses."""
        tables, latest = self._tables(losses), {}
        for table in tables:
            latest[table.tobytes()] = self._step(table)
        self._latest = latest
        return np.reshape([latest[one.tobytes()].occupancy for one in tables], np.shape(losses))

    def derivatives(self, losses: ArrayLike, directions: ArrayLike) -> Floats:
        """`Step.derivative` of each. It is symmetric, so it serves forward and reverse mode."""
        steps = map(self._step, self._tables(losses))
        # A logarithm of q has no finite gradient at the pairs where q is always 0.
        changes = [
            step.derivative(np.where(step.occupancy > 0, direction, 0.0))
            for step, direction in zip(steps, self._tables(directions), strict=True)
        ]
        return np.reshape(changes, np.shape(losses))

    def _step(self, table: Floats) -> Step:
        return self._latest.get(table.tobytes()) or solve(self._polytope, table, **self._options)

    def _tables(self, values: ArrayLike) -> Floats:
        return np.asarray(values, dtype=np.float64).reshape(-1, *self._polytope.layout.shape)


def require_tables(polytope: Polytope, shape: tuple[int, ...]) -> None:
    """Refuse losses whose last two axes are not the polytope's states and actions."""
    if tuple(shape[-2:]) != polytope.layout.shape:
        raise InputError(
            f"losses must have shape (..., n_states, n_actions), ending in "
            f"{polytope.layout.shape}, not {tuple(shape)}"
        )
