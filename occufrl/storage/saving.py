"""One way out for models and steps."""

import csv
import os
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from occufrl._files import replacing, spreadsheet_text
from occufrl.environments import Environment, RewardMap
from occufrl.environments.labels import plain
from occufrl.environments.model_file import write_model
from occufrl.errors import InputError
from occufrl.models.layered import MDP
from occufrl.solving import Step

MODEL_SUFFIXES = (".npz", ".json", ".graphml")
STEP_SUFFIXES = (".csv", ".tsv")


def save(value: Environment | MDP | Step, path: str | os.PathLike[str]) -> None:
    """Write a model as .npz, .json or .graphml, or a step's table as .csv or .tsv.

    `load` reads a model back. One without losses comes back with every reward 0. An older file
    at `path` is replaced only once the new one is whole.
    """
    if isinstance(value, MDP):
        value = Environment(value, np.zeros(value.layout.shape), reward_map=RewardMap(0, 1))
    if not isinstance(value, Environment | Step):
        raise InputError(
            f"cannot save a {type(value).__name__}; give an Environment, a LayeredMDP or a Step"
        )
    suffix = checked_suffix(path, STEP_SUFFIXES if isinstance(value, Step) else MODEL_SUFFIXES)
    with replacing(path) as temporary:
        if isinstance(value, Step):
            _write_step(value, temporary, "," if suffix == ".csv" else "\t")
        elif suffix == ".npz":
            write_model(value, temporary)
        else:
            from occufrl.environments.graphs.files import write_graphml, write_json

            (write_json if suffix == ".json" else write_graphml)(value.to_networkx(), temporary)


def step_table(step: Step) -> Any:
    """A DataFrame of the policy and the occupancy, with a row for each available pair."""
    import pandas as pd

    if not isinstance(step, Step):
        raise InputError(f"step must be a Step, as solve returns, not {type(step).__name__}")
    return pd.DataFrame(_columns(step, lambda label: label))


def checked_suffix(path: str | os.PathLike[str], suffixes: Sequence[str]) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in suffixes:
        raise InputError(f"cannot write {path}: end its name in {' or '.join(suffixes)}")
    return suffix


def _columns(step: Step, shown: Callable[[Hashable], object]) -> dict[str, list[Any]]:
    layout = step.polytope.layout
    states, actions = np.nonzero(layout.available)
    state_labels = [shown(label) for label in layout.state_labels]
    action_labels = [shown(label) for label in layout.action_labels]
    return {
        "layer": layout.state_layers[states].tolist(),
        "state": [state_labels[state] for state in states],
        "action": [action_labels[action] for action in actions],
        "policy": step.policy[states, actions].tolist(),
        "occupancy": step.occupancy[states, actions].tolist(),
    }


def _write_step(step: Step, path: Path, delimiter: str) -> None:
    columns = _columns(step, lambda label: spreadsheet_text(plain(label)))
    # The byte-order mark tells a spreadsheet that accented labels are UTF-8. The quotes keep a
    # label whole in one that splits at another delimiter too.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerow(columns)
        writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(zip(*columns.values(), strict=True))
