"""The arrays of MDPtoolbox, pymdptoolbox, QuantEcon and rlberry."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from occufrl import _inputs
from occufrl._inputs import Floats, Integers
from occufrl.environments import files
from occufrl.environments.stationary import Transitions
from occufrl.environments.warnings import listed, warn
from occufrl.errors import InputError

Arrays = Mapping[str, Any]


def _mdptoolbox(transitions: Any, rewards: Any, source: Arrays, name: str) -> Transitions:
    """As pymdptoolbox, but in MATLAB's order: P is (S, S, A), and so may R be."""

    def is_cell(values: Any) -> bool:
        return (
            _is_stack(values)
            and all(hasattr(part, "shape") for part in values)
            and (not isinstance(values, np.ndarray) or values.dtype == object)
        )

    if not is_cell(transitions):
        kernel = _dense("transitions", transitions)
        # MATLAB drops a last axis of length 1.
        kernel = kernel.reshape(1, 1, 1) if not kernel.ndim else np.atleast_3d(kernel)
        if kernel.ndim != 3 or kernel.shape[0] != kernel.shape[1] or not kernel.size:
            raise InputError(
                "MDPtoolbox's transitions are (S, S, A), or a cell array of A matrices, "
                f"not {kernel.shape}; check the convention"
            )
        transitions = np.moveaxis(kernel, 2, 0)
    n_actions, size = len(transitions), transitions[0].shape[0]
    if not is_cell(rewards):
        rewards = np.atleast_1d(_dense("rewards", rewards))
        if rewards.ndim == 3 or (n_actions == 1 and rewards.shape == (size, size)):
            rewards = np.atleast_3d(rewards)
            _check_shape("rewards", rewards.shape, (size, size, n_actions), "S, S, A")
            rewards = np.moveaxis(rewards, 2, 0)
        elif rewards.shape in ((size, 1), (1, size)):
            rewards = rewards.ravel()
    return _pymdptoolbox(transitions, rewards, source, name)


def _pymdptoolbox(transitions: Any, rewards: Any, source: Arrays, name: str) -> Transitions:
    """P is (A, S, S), and R is (S,), (S, A) or (A, S, S). A row of zeros is unavailable."""
    matrices = _by_action("transitions", transitions)
    n_actions, size = len(matrices), matrices[0].shape[0]
    files.check_numbering(name, "states", size, sum(matrix.nnz for matrix in matrices))
    stack = sparse.vstack(matrices, format="csr").tocoo()
    stack.eliminate_zeros()
    action, state = np.divmod(stack.row, size)
    if not stack.nnz:
        raise InputError("the transitions are all zero")
    if _is_stack(rewards):
        layers = _by_action("rewards", rewards)
        _check_shape("rewards", (len(layers), *layers[0].shape), (n_actions, size, size), "A, S, S")
        reward = sparse.vstack(layers, format="csr")[stack.row, stack.col]
    else:
        table = _reward_table(rewards, size, n_actions, name)
        stuck = np.bincount(state, minlength=size) == 0
        for lost in np.flatnonzero(stuck & (table != 0).any(axis=1))[:1]:
            raise InputError(
                f"state {lost} has a reward but only rows of zeros, so it would be terminal and "
                "earn 0; set its reward to 0, or give it a transition"
            )
        reward = table[state, action]
    return Transitions(state, action, stack.col, stack.data, reward, range(size), range(n_actions))


def _reward_table(rewards: Any, size: int, n_actions: int, name: str) -> Floats:
    """(S, A) rewards. A solver keeps them the other way round, as a tuple of A vectors."""
    is_objects = isinstance(rewards, np.ndarray) and rewards.dtype == object and rewards.ndim == 1
    is_listed = is_objects or isinstance(rewards, list | tuple)
    table = _dense("rewards", list(rewards) if is_listed else rewards)
    if table.shape == (size,):
        return np.repeat(table[:, None], n_actions, axis=1)
    if is_listed and table.shape == (n_actions, size):
        of_solver = not isinstance(rewards, list) and isinstance(rewards[0], np.ndarray)
        if of_solver or size != n_actions:
            return table.T
        if not np.array_equal(table, table.T):
            warn(
                f"{name}: the rewards are a list of {size} rows, with as many states as actions, "
                "and are read as R[state][action]; give a NumPy array of shape (S, A) to be sure"
            )
    _check_shape("rewards", table.shape, (size, n_actions), "S, A")
    return table


def _rlberry(transitions: Any, rewards: Any, source: Arrays, name: str) -> Transitions:
    """P is (S, A, S). The arrays do not say which states are terminal."""
    found = product_form(transitions, rewards)
    size = len(found.state_labels)
    moves = np.bincount(found.state, found.next_state != found.state, size) > 0
    pays = np.bincount(found.state, np.isfinite(found.reward) & (found.reward != 0), size) > 0
    if size > 1 and (absorbing := np.flatnonzero(pays & ~moves).tolist()):
        warn(
            f"{name}: the absorbing state {listed(map(str, absorbing), len(absorbing))} pays "
            "at every remaining step; if it is terminal and pays once, give oc.load the rlberry "
            "environment itself"
        )
    return found


def _quantecon(transitions: Any, rewards: Any, source: Arrays, name: str) -> Transitions:
    """Q is (S, A, S), or has a row for each listed pair."""
    if source.get("s_indices") is None and source.get("a_indices") is None:
        return product_form(transitions, rewards)
    rows, reward = _matrix("transitions", transitions), _dense("rewards", rewards)
    _check_shape("rewards", reward.shape, rows.shape[:1], "pairs,")
    state = _indices("s_indices", source, len(reward), rows.shape[1])
    action = _indices("a_indices", source, len(reward), _inputs.MAX_PAIRS)
    files.check_numbering(name, "actions", int(action.max()) + 1, len(action))
    for stuck in np.flatnonzero(np.bincount(state, minlength=rows.shape[1]) == 0)[:1]:
        raise InputError(f"state {stuck} has no available action; give one a finite reward")
    return _from_pairs(state, action, rows, reward[:, None])


READERS: dict[str, Callable[[Any, Any, Arrays, str], Transitions]] = {
    "mdptoolbox": _mdptoolbox,
    "pymdptoolbox": _pymdptoolbox,
    "quantecon": _quantecon,
    "rlberry": _rlberry,
}


def product_form(transitions: Any, rewards: Any) -> Transitions:
    """P is (S, A, S), and R is (S, A) or (S, A, S)."""
    table = _dense("rewards", rewards)
    if table.ndim not in (2, 3) or not table.size:
        raise InputError(
            f"the rewards must have shape (S, A) or (S, A, S), not {table.shape}; QuantEcon's form "
            "with a row for each pair needs s_indices and a_indices"
        )
    size, n_actions = table.shape[:2]
    if table.ndim == 3:
        _check_shape("rewards", table.shape, (size, n_actions, size), "S, A, S")
    kernel = transitions if sparse.issparse(transitions) else _dense("transitions", transitions)
    _check_shape("transitions", kernel.shape, (size, n_actions, size), "S, A, S")
    state, action = np.divmod(np.arange(size * n_actions), n_actions)
    rows = _matrix("transitions", kernel.reshape(-1, size))
    return _from_pairs(state, action, rows, table.reshape(len(state), -1))


def _from_pairs(state: Integers, action: Integers, rows: Any, reward: Floats) -> Transitions:
    """`reward` has a row for each pair, with one column or with one for each next state."""
    entries = rows.tocoo()
    entries.eliminate_zeros()
    # A row of zeros keeps one entry, so that it is refused unless its reward is −∞.
    empty = np.flatnonzero(np.bincount(entries.row, minlength=len(state)) == 0)
    pair, next_state = np.r_[entries.row, empty], np.r_[entries.col, state[empty]]
    return Transitions(
        state[pair],
        action[pair],
        next_state,
        np.r_[entries.data, np.zeros(len(empty))],
        np.broadcast_to(reward, rows.shape)[pair, next_state],
        range(rows.shape[1]),
        range(action.max() + 1),
    )


def first_named(source: Arrays, *names: str) -> str:
    """The first of these names that an array has."""
    for name in names:
        if name in source:
            return name
    raise InputError(
        f"one array must be named {' or '.join(names)}; "
        f"the names are {', '.join(map(str, list(source)[:10]))}"
    )


def _dense(name: str, values: Any) -> Floats:
    if sparse.issparse(values):
        files.check_amount(
            f"the array of {name}", math.prod(values.shape), _inputs.MAX_TRANSITIONS, "entries"
        )
        values = values.toarray()
    return _inputs.floats(f"the {name}", values)


def _matrix(name: str, values: Any) -> sparse.csr_array:
    given = values if sparse.issparse(values) else _dense(name, values)
    if given.ndim != 2 or 0 in given.shape:
        raise InputError(f"the {name} must be a matrix here, not of shape {given.shape}")
    _inputs.check_size(1, max(given.shape))
    if given.dtype.kind == "c":
        raise InputError(f"the {name} must hold real numbers, not {given.dtype}")
    return sparse.csr_array(given, dtype=np.float64)


def _is_stack(values: Any) -> bool:
    """Whether this is one matrix for each action."""
    try:
        if sparse.issparse(values):
            return bool(values.ndim == 3)
        return sparse.issparse(values[0]) or np.ndim(values[0]) == 2
    except (TypeError, LookupError, ValueError):
        return False


def _by_action(name: str, values: Any) -> list[sparse.csr_array]:
    rule = f"pymdptoolbox's {name} are (A, S, S), or a list of A matrices of shape (S, S)"
    if not _is_stack(values):
        raise InputError(rule)
    matrices = [_matrix(name, matrix) for matrix in values]
    for matrix in matrices:
        if matrix.shape != (matrices[0].shape[0],) * 2:
            raise InputError(
                f"{rule}, not {(len(matrices), *matrix.shape)}; the convention for (S, A, S) is "
                "rlberry, and for (S, S, A) it is mdptoolbox"
            )
    return matrices


def _check_shape(name: str, shape: tuple[int, ...], expected: tuple[int, ...], axes: str) -> None:
    if shape != expected:
        raise InputError(
            f"the {name} must have shape ({axes}) = {expected}, not {shape}; check the convention"
        )


def _indices(name: str, source: Arrays, length: int, limit: int) -> Integers:
    values = _inputs.floats(name, source[first_named(source, name)])
    if values.shape != (length,) or not np.all(
        (values >= 0) & (values < limit) & (values == values.round())
    ):
        raise InputError(f"{name} must be {length} whole numbers from 0 to {limit - 1}")
    return values.astype(np.int64)
