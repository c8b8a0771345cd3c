"""The saved model: a compressed NumPy archive without pickle.

With n states over all layers and A actions, the pair (x, a) is row x·A + a. The entries are:

- `occufrl_model`: the header, UTF-8 JSON as an array of bytes.
- `layer_sizes`, `initial` (over the first layer), and the (n, A) tables `available` and `losses`.
- `kernel_start`, `kernel_next_state`, `kernel_probability`: the (n·A, n) kernel in compressed rows.
- `outcome_start`, `outcome_next_state`, `outcome_probability`, `outcome_loss`: an `Outcomes`, if
  there is one.
- `cost_K`: the (n, A) table of the K-th name in the header's `costs`, counted from 0.

The header has `version`, `name`, `reward_map` (`best`, `span` and perhaps `at_end`), `dense`,
`stationary`, and `state_labels` and `action_labels`: lists in which a list stands for a tuple, or
null for 0, 1, 2, … Version 1 has no `stationary`, and is stationary if its layers repeat. From
version 3, `repeated` says that the kernel is the one (S·A, S) block between all layers, and
`ending` that the model is one layer that leads to itself: it holds `discount`, `goal` (rows) and
`max_length` (null for the default) or, in version 4, only `average`.
"""

import json
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from occufrl import _inputs
from occufrl.environments import files
from occufrl.environments.environment import Environment, Outcomes, stored_reward_map
from occufrl.environments.labels import from_json, to_json
from occufrl.errors import InputError
from occufrl.models import layers as _layers
from occufrl.models.layered import LayeredMDP
from occufrl.models.layout import Layout
from occufrl.models.repetition import RepeatedKernel, first_block, with_stationarity
from occufrl.models.stationary import StationaryMDP

VERSION = 4
# A file has the earliest version that can hold its model, so earlier releases read what they can.
_LAYERED_VERSION, _STATIONARY_VERSION = 2, 3
HEADER = "occufrl_model"
MAX_ARCHIVE_BYTES = 10**10


class _NewerFormat(InputError):
    """The file is sound, but from a later release."""


def write_model(env: Environment, path: Path) -> None:
    layout, kernel = env.mdp.layout, env.mdp._kernel
    header = {
        "version": _LAYERED_VERSION,
        "name": env.name,
        "reward_map": vars(env.reward_map),
        "state_labels": _stored(layout.state_labels),
        "action_labels": _stored(layout.action_labels),
        "dense": env.mdp._dense,
        "stationary": layout.stationary,
    } | ({"costs": list(env.costs)} if env.costs else {})
    if layout.average:
        header |= {"version": VERSION, "ending": {"average": True}}
    elif layout.has_cycles:
        goal = np.flatnonzero(layout.at_goal).tolist()
        ending = {"discount": layout.discount, "goal": goal, "max_length": env.mdp._max_length}
        header |= {"version": _STATIONARY_VERSION, "ending": ending}
    if isinstance(kernel, RepeatedKernel) and not env.mdp._dense:
        kernel, header = kernel.block, header | {"version": _STATIONARY_VERSION, "repeated": True}
    else:
        kernel = env.mdp.kernel
    arrays: dict[str, Any] = {
        HEADER: np.frombuffer(json.dumps(header).encode(), dtype=np.uint8),
        "layer_sizes": layout.layer_sizes,
        "initial": layout.initial,
        "available": layout.available,
        "kernel_start": kernel.indptr,
        "kernel_next_state": kernel.indices,
        "kernel_probability": kernel.data,
        "losses": env.losses,
    }
    arrays |= {f"cost_{k}": table for k, table in enumerate(env.costs.values())}
    if env.outcomes is not None:
        arrays |= {f"outcome_{field}": array for field, array in env.outcomes._asdict().items()}
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)


def read_archive(path: Path) -> dict[str, Any]:
    """The arrays of a .npz file, whether it is a saved model or another library's."""
    with (
        files.decoding(f"{path} cannot be read as a .npz archive of plain arrays"),
        path.open("rb") as file,
        np.lib.npyio.NpzFile(file, allow_pickle=False) as archive,
    ):
        assert archive.zip is not None
        size = sum(item.file_size for item in archive.zip.infolist())
        files.check_amount(path, size, MAX_ARCHIVE_BYTES, "bytes once unpacked")
        return dict(archive)


def check_version(path: Path, version: object) -> None:
    if _inputs.count("the format version", version) > VERSION:
        raise _NewerFormat(
            f"{path} has format version {version}, and this release reads versions up to "
            f"{VERSION}; upgrade occufrl to open it"
        )


def read_model(arrays: Mapping[str, Any], path: Path) -> Environment:
    try:
        header = json.loads(arrays[HEADER].tobytes())
        check_version(path, header["version"])
        return _environment(header, arrays)
    except _NewerFormat:
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"the saved model {path} is damaged: {problem}") from None


def _environment(header: dict[str, Any], arrays: Mapping[str, Any]) -> Environment:
    layout = Layout(
        arrays["layer_sizes"].tolist(),
        arrays["available"].shape[1],
        initial=arrays["initial"],
        available=arrays["available"],
        state_labels=from_json(header["state_labels"]),
        action_labels=from_json(header["action_labels"]),
    )
    parts = tuple(arrays[f"kernel_{part}"] for part in ("probability", "next_state", "start"))
    size = layout.layer_sizes[0] if header.get("repeated") else layout.n_states
    kernel = sparse.csr_array(parts, shape=(size * layout.n_actions, size))
    files.check_sparse(kernel)
    make = _stationary if "ending" in header else _repeated if header.get("repeated") else _layered
    mdp = make(header, layout, kernel)
    outcomes = None
    if "outcome_start" in arrays:
        start, next_state, *rest = (arrays[f"outcome_{field}"] for field in Outcomes._fields)
        outcomes = Outcomes.of(start, next_state, *(_inputs.floats("outcomes", x) for x in rest))
        _check_outcomes(outcomes, layout, cyclic="ending" in header)
    reward_map = stored_reward_map(**header["reward_map"])
    costs = {name: arrays[f"cost_{k}"] for k, name in enumerate(header.get("costs", ()))}
    return Environment(
        mdp,
        arrays["losses"],
        reward_map=reward_map,
        name=header["name"],
        outcomes=outcomes,
        costs=costs,
    )


def _layered(header: dict[str, Any], layout: Layout, kernel: sparse.csr_array) -> LayeredMDP:
    kernel = _layers.stochastic("transitions", kernel, layout)
    stated = header["stationary"] if header["version"] > 1 else None
    layout = with_stationarity(layout, kernel, stated)
    return LayeredMDP(
        layout, _layers.split(kernel, layout, dense=True) if header["dense"] else kernel
    )


def _repeated(header: dict[str, Any], layout: Layout, block: sparse.csr_array) -> LayeredMDP:
    if not layout._layers_alike():
        raise ValueError("its layers differ, so they cannot share one kernel")
    first = layout.available[layout.layer(0)]
    two = LayeredMDP.from_stationary(block, horizon=2, initial=layout.initial, available=first)
    kernel = RepeatedKernel(first_block(two.kernel, two.layout), layout)
    return LayeredMDP(with_stationarity(layout, kernel, header["stationary"]), kernel)


def _stationary(header: dict[str, Any], layout: Layout, kernel: sparse.csr_array) -> StationaryMDP:
    ending = dict(header["ending"])
    if not ending.get("average"):
        ending["goal"] = np.isin(np.arange(layout.n_states), ending["goal"])
    return StationaryMDP(
        kernel.toarray().reshape(*layout.shape, -1) if header["dense"] else kernel,
        layout.initial,
        **ending,
        available=layout.available,
        state_labels=from_json(header["state_labels"]),
        action_labels=from_json(header["action_labels"]),
    )


def _check_outcomes(outcomes: Outcomes, layout: Layout, *, cyclic: bool) -> None:
    """The compiled sampler checks no index, so they are checked here."""
    start, size = outcomes.start.astype(np.int64), len(outcomes.next_state)
    rows, lengths = len(start) - 1, np.diff(start)
    if (
        rows not in (layout.available.size, layout.layer_sizes[0] * layout.n_actions)
        or (rows < layout.available.size and len(set(layout.layer_sizes)) > 1)
        or (start[0], start[-1], len(outcomes.probability)) != (0, size, size)
        or len(outcomes.loss) not in (0, size)
        or lengths.min() < 0
        or not np.all((outcomes.loss >= (-1 if cyclic else 0)) & (outcomes.loss <= 1))
    ):
        raise ValueError("its outcomes do not fit its layers")
    layer = layout.state_layers[np.repeat(np.arange(rows), lengths) // layout.n_actions]
    room = np.array([*layout.layer_sizes[1:], layout.n_states if cyclic else np.inf])
    if np.any(outcomes.next_state >= room[layer]):
        raise ValueError("an outcome leads outside the next layer")


def _stored(labels: Sequence[Hashable]) -> Any:
    return None if labels == range(len(labels)) else to_json(tuple(labels))
