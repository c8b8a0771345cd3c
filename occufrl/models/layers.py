"""Between per-layer arrays and one sparse matrix over all states.

That matrix has shape (n_states · n_actions, n_states), and row x · n_actions + a belongs to (x, a).
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from occufrl import _inputs
from occufrl._inputs import ROW_SUM_TOLERANCE, Booleans, Floats, Integers, frozen
from occufrl.errors import InputError
from occufrl.models.layout import Layout, divisor, stacked
from occufrl.passes.forms import rows_of

Layers = Sequence[Any]


def as_layers(name: str, layers: Layers) -> list[Any]:
    """Each layer as a sparse matrix or a three-dimensional array."""
    if not isinstance(layers, list | tuple | np.ndarray):
        raise InputError(f"{name} must be a list with one array for each layer but the last")
    read = [
        layer if sparse.issparse(layer) else _inputs.floats(f"{name}[{h}]", layer)
        for h, layer in enumerate(layers)
    ]
    for h, layer in enumerate(read):
        if layer.ndim != (2 if sparse.issparse(layer) else 3):
            raise InputError(
                f"{name}[{h}] has shape {layer.shape}; it must be dense (S_h, A, S_h+1) "
                "or sparse (S_h * A, S_h+1)"
            )
    return read


def all_dense(layers: Layers) -> bool:
    return not sparse.issparse(layers) and not any(sparse.issparse(layer) for layer in layers)


def infer_sizes(
    layers: list[Any], initial: ArrayLike | None = None, available: ArrayLike | None = None
) -> tuple[list[int], int]:
    """The layer sizes and the number of actions that the shapes imply."""
    first = 1 if initial is None else int(np.size(initial))
    dense = [layer for layer in layers if layer.ndim == 3]
    if dense:
        n_actions = dense[0].shape[1]
    elif len(layers) > 1:
        n_actions = layers[1].shape[0] // max(1, layers[0].shape[1])
    elif available is not None:
        n_actions = np.atleast_2d(_inputs.floats("available", stacked(available))).shape[1]
    elif layers:
        n_actions = layers[0].shape[0] // max(1, first)
    else:
        raise InputError(
            "with one layer there is no array to tell the number of actions; "
            "give available=, or use LayeredMDP.bandit"
        )
    if layers:
        first = layers[0].shape[0] // (1 if layers[0].ndim == 3 else max(1, n_actions))
    return [first, *(layer.shape[-1] for layer in layers)], n_actions


def join(name: str, layers: Any, layout: Layout, *, clip: bool = False) -> sparse.csr_array:
    """One new matrix, without zeros, repeated entries, or rows of unavailable actions and goals.

    `layers` is a list of per-layer arrays, or a sparse matrix that is already joined; a layout
    with cycles has one array. With `clip`, negative entries become 0 and are not refused.
    """
    shape = (layout.n_states * layout.n_actions, layout.n_states)
    if layout.has_cycles:
        given = layers if sparse.issparse(layers) else _inputs.floats(name, layers)
        if given.shape not in (shape, dense := (*layout.shape, layout.n_states)):
            raise InputError(f"{name} must be dense {dense} or sparse {shape}, not {given.shape}")
        matrix = sparse.csr_array(given.reshape(shape), dtype=np.float64, copy=True)
    elif sparse.issparse(layers):
        if layers.shape != shape:
            raise InputError(
                f"{name} must be a list of layers or one sparse matrix of shape {shape}, "
                f"not {layers.shape}"
            )
        matrix = sparse.csr_array(layers, dtype=np.float64, copy=True)
        sources = layout.state_layers[entry_rows(matrix) // layout.n_actions]
        skips = layout.state_layers[matrix.indices] != sources + 1
        refuse_entries(skips & (matrix.data != 0), matrix, layout, name, "it skips a layer")
    else:
        matrix = _stack(name, as_layers(name, layers), layout, shape)
    idle = ~layout.available | layout.at_goal[:, None]
    matrix.data[per_entry(matrix, idle.ravel())] = 0
    if clip:
        matrix.data[matrix.data < 0] = 0
    rule = "it must be finite and not negative"
    refuse_entries(~np.isfinite(matrix.data) | (matrix.data < 0), matrix, layout, name, rule)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _stack(
    name: str, layers: list[Any], layout: Layout, shape: tuple[int, int]
) -> sparse.csr_array:
    if len(layers) != layout.horizon - 1:
        raise InputError(
            f"{name} must have {layout.horizon - 1} arrays, one for each layer but the last, "
            f"not {len(layers)}"
        )
    blocks = []
    for h, layer in enumerate(layers):
        here, there = layout.layer_sizes[h : h + 2]
        flat = (here * layout.n_actions, there)
        expected = flat if layer.ndim == 2 else (here, layout.n_actions, there)
        if layer.shape != expected:
            raise InputError(
                f"{name}[{h}] must have shape {expected} to lead from the {here} states of layer "
                f"{h} to the {there} of the next with {layout.n_actions} actions, not {layer.shape}"
            )
        block = sparse.csr_array(layer.reshape(flat), dtype=np.float64)
        columns = block.indices.astype(np.int32) + int(layout.offsets[h + 1])
        blocks.append(sparse.csr_array((block.data, columns, block.indptr), (flat[0], shape[1])))
    _inputs.check_size(layout.horizon, shape[0], sum(block.nnz for block in blocks))
    blocks.append(sparse.csr_array((layout.layer_sizes[-1] * layout.n_actions, shape[1])))
    return sparse.vstack(blocks, format="csr")


def split(matrix: sparse.csr_array, layout: Layout, *, dense: bool, fill: float = 0.0) -> Any:
    """The inverse of `join`. In a dense layer, entries that are not stored become `fill`."""

    def shaped(block: sparse.csr_array) -> Any:
        if not dense:
            return block
        filled = np.full(block.shape, fill)
        filled[entry_rows(block), block.indices] = block.data
        return filled.reshape(-1, layout.n_actions, block.shape[1])

    if layout.has_cycles:
        return shaped(matrix.copy())
    rows = layout.offsets * layout.n_actions
    return [
        shaped(matrix[rows[h] : rows[h + 1], layout.layer(h + 1)])
        for h in range(layout.horizon - 1)
    ]


def repeats(kernel: sparse.csr_array, layout: Layout) -> bool:
    """Whether the same block of transitions leads from each layer to the next."""
    moves, size = layout.horizon - 1, layout.layer_sizes[0]
    if len(set(layout.layer_sizes)) > 1 or moves < 2:
        return len(set(layout.layer_sizes)) == 1
    lengths = np.diff(kernel.indptr)[: moves * size * layout.n_actions]
    return all(
        len(part) % moves == 0 and not np.ptp(part.reshape(moves, -1), axis=0).any()
        for part in (lengths, kernel.indices % size, kernel.data)
    )


def entry_rows(matrix: sparse.csr_array) -> Integers:
    """The row of each stored entry."""
    return rows_of(matrix.indptr)


def per_entry(matrix: sparse.csr_array, per_row: ArrayLike) -> Any:
    """A value a row, repeated for each stored entry of the row."""
    return np.repeat(per_row, np.diff(matrix.indptr))


def row_sums(starts: Integers, values: Floats) -> Floats:
    """The sum of each row of a compressed matrix, without the cost of making the matrix."""
    sums, filled = np.zeros(len(starts) - 1), np.flatnonzero(starts[1:] > starts[:-1])
    sums[filled] = np.add.reduceat(values, starts[filled])
    return sums


def policy_chain(policy: Floats, owner: Integers, rows: sparse.csr_array) -> sparse.csr_array:
    """Σ_a π(a|x) P(x′|x,a), from π, the state and the row of each pair."""
    parts = policy, np.arange(len(owner)), np.searchsorted(owner, np.arange(rows.shape[1] + 1))
    return sparse.csr_array(parts, shape=rows.shape[::-1]) @ rows


def with_data(matrix: sparse.csr_array, data: Floats) -> sparse.csr_array:
    return sparse.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def values_on(pattern: sparse.csr_array, matrix: sparse.csr_array) -> Floats:
    """The values of `matrix` at the stored entries of `pattern`."""
    if not pattern.nnz:
        return np.zeros(0)
    # SciPy cannot index with an array whose memory is read-only, as it is after unpickling.
    columns = pattern.indices.copy()
    return np.asarray(matrix[entry_rows(pattern), columns], dtype=np.float64)


def moving_states(layout: Layout) -> int:
    """How many states have transitions. They come first, and on layers the last layer follows."""
    return layout.n_states if layout.has_cycles else layout.layer(-1).start


def moving_pairs(layout: Layout) -> Booleans:
    """Which rows need a next state: the available pairs outside the last layer."""
    moving = layout.available & ~layout.at_goal[:, None]
    moving[moving_states(layout) :] = False
    return moving.ravel()


def refuse_entries(
    wrong: Booleans, matrix: sparse.csr_array, layout: Layout, name: str, rule: str
) -> None:
    for entry in np.flatnonzero(wrong)[:1]:
        row = int(np.searchsorted(matrix.indptr, entry, side="right")) - 1
        raise InputError(
            f"{name} is {matrix.data[entry]:g} from "
            f"{layout.describe(*divmod(row, layout.n_actions))} to "
            f"{layout.describe(int(matrix.indices[entry]))}; {rule}"
        )


def checked_row_sums(
    name: str, matrix: sparse.csr_array, layout: Layout, miss: Callable[[Floats], Floats], rule: str
) -> Floats:
    """The row sums, provided that `miss` of each is within the tolerance."""
    sums: Floats = matrix.sum(axis=1)
    for row in np.flatnonzero((miss(sums) > ROW_SUM_TOLERANCE * (1 + 1e-9)) & moving_pairs(layout)):
        raise InputError(
            f"the row of {name} at {layout.describe(*divmod(int(row), layout.n_actions))} sums to "
            f"{sums[row]:.9g}; {rule}"
        )
    return sums


def stochastic(name: str, layers: Any, layout: Layout) -> sparse.csr_array:
    """A joined, read-only kernel whose rows sum to 1."""
    kernel = join(name, layers, layout)
    rule = f"it must sum to 1 within {ROW_SUM_TOLERANCE:g}, unless the action is unavailable"
    sums = checked_row_sums(name, kernel, layout, lambda sums: np.abs(sums - 1), rule)
    kernel.data /= per_entry(kernel, divisor(sums, np.diff(kernel.indptr)))
    for array in (kernel.data, kernel.indices, kernel.indptr):
        frozen(array)
    return kernel
