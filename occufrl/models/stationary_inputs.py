"""Checks of what a stationary model is built from."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from scipy import sparse

from occufrl import _inputs
from occufrl._inputs import Booleans
from occufrl.errors import InputError
from occufrl.models.layout import Layout

_MOST_DISCOUNT = 1 - 1e-9


def as_matrix(transitions: Any) -> sparse.csr_array:
    """A stationary kernel as (S · A, S). Only its shape is checked."""
    given = (
        transitions if sparse.issparse(transitions) else _inputs.floats("transitions", transitions)
    )
    shape, size = given.shape, given.shape[-1] if given.ndim else 0
    flat = sparse.issparse(given) and len(shape) == 2 and size and shape[0] % size == 0
    if not (flat or (len(shape) == 3 and shape[0] == size)) or 0 in shape:
        raise InputError(f"transitions must be dense (S, A, S) or sparse (S * A, S), not {shape}")
    _inputs.check_size(1, int(np.prod(shape[:-1])))
    return sparse.csr_array(given if flat else given.reshape(-1, size), dtype=np.float64)


def read_goal(goal: Any, layout: Layout) -> Booleans:
    at_goal = np.zeros(layout.n_states, dtype=bool)
    if goal is None:
        return at_goal
    rows = {label: row for row, label in enumerate(layout.state_labels)}
    single = isinstance(goal, str) or not isinstance(goal, Iterable)
    labels = [goal] if single or (isinstance(goal, tuple) and goal in rows) else list(goal)
    if labels and all(isinstance(label, bool | np.bool_) for label in labels):
        if len(labels) != layout.n_states:
            raise InputError(
                f"a goal of True and False needs {layout.n_states} entries, one a state"
            )
        return np.array(labels)
    if len(rows) < layout.n_states:
        raise InputError("state_labels must all be different, so that they can name a goal")
    for label in labels:
        if not isinstance(label, Hashable) or label not in rows:
            raise InputError(f"the goal {label!r} is not the label of a state")
        at_goal[rows[label]] = True
    return at_goal


def read_discount(discount: float | None, at_goal: Booleans, *, average: bool) -> float:
    value = 1.0 if discount is None else _inputs.number("discount", discount)
    if not isinstance(average, bool | np.bool_):
        raise InputError(f"average must be True or False, not {average!r}")
    if average and (value != 1 or at_goal.any()):
        raise InputError("with average=True the walk never ends, so give no discount and no goal")
    if value == 1 and not (at_goal.any() or average):
        raise InputError(
            "episodes must end: give a discount below 1, or the goal states as goal=. For the "
            "reward per step of a walk that never ends, give average=True"
        )
    if not (0 < value <= _MOST_DISCOUNT or value == 1):
        raise InputError(
            f"discount must be above 0 and at most 1 - 1e-9, or 1 with a goal, not {value!r}"
        )
    return value
