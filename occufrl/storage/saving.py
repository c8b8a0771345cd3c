"""One way out for models, steps and policies."""

import csv
import os
from pathlib import Path
from typing import Any

import numpy as np

from occufrl._files import checked_suffix, replacing, spreadsheet_text
from occufrl._late import pd
from occufrl.environments import Environment, RewardMap
from occufrl.environments.labels import plain
from occufrl.environments.model_file import write_model
from occufrl.errors import InputError
from occufrl.learners import Learner
from occufrl.models.layered import MDP, require_any_mdp
from occufrl.polytopes import Plan
from occufrl.solving import Step
from occufrl.storage.policy_file import COLUMNS, policy_table

MODEL_SUFFIXES = (".npz", ".json", ".graphml")
TABLE_SUFFIXES = (".csv", ".tsv")
_NUMBERS = ("layer", "policy", "occupancy", "probability")


def save(value: Any, path: str | os.PathLike[str]) -> None:
    """Write a model as .npz, .json or .graphml, or a step or a policy as .csv or .tsv.

    `load` reads a model back; one without losses comes back with every reward 0. A plan, a learner
    or what `policy_table` returns is written as that table, which `load_policy` reads, as it does
    a step's. An older file at `path` is replaced only once the new one is whole.
    """
    if isinstance(value, MDP):
        value = Environment(value, np.zeros(value.layout.shape), reward_map=RewardMap(0, 1))
    if hasattr(value, "_why_not_tabular"):
        require_any_mdp(value)
    if not isinstance(value, Environment):
        columns, suffix = _table(value), checked_suffix(path, TABLE_SUFFIXES)
        with replacing(path) as temporary:
            _write_table(columns, temporary, "," if suffix == ".csv" else "\t")
        return
    require_any_mdp(value.mdp)
    suffix = checked_suffix(path, MODEL_SUFFIXES)
    with replacing(path) as temporary:
        if suffix == ".npz":
            write_model(value, temporary)
        else:
            from occufrl.environments.graphs.files import write_graphml, write_json

            (write_json if suffix == ".json" else write_graphml)(value.to_networkx(), temporary)


def step_table(step: Step) -> Any:
    """A DataFrame of the policy and the occupancy, with a row for each available pair."""
    if not isinstance(step, Step):
        raise InputError(f"step must be a Step, as solve returns, not {type(step).__name__}")
    return pd.DataFrame(_step_columns(step))


def _step_columns(step: Step) -> dict[str, list[Any]]:
    layout = step.polytope.layout
    states, actions = np.nonzero(layout.available)
    return {
        "layer": layout.state_layers[states].tolist(),
        "state": [layout.state_labels[state] for state in states.tolist()],
        "action": [layout.action_labels[action] for action in actions.tolist()],
        "policy": step.policy[states, actions].tolist(),
        "occupancy": step.occupancy[states, actions].tolist(),
    }


def _table(value: Any) -> dict[str, list[Any]]:
    if isinstance(value, Step):
        return _step_columns(value)
    table = policy_table(value) if isinstance(value, Plan | Learner) else value
    if not set(COLUMNS) <= set(getattr(table, "columns", ())):
        raise InputError(
            f"cannot save a {type(value).__name__}; give an Environment, a model, a Step, a plan, "
            "a learner, or what policy_table returns"
        )
    columns = {spreadsheet_text(title): table[title].tolist() for title in table.columns}
    keys = list(
        zip(*(columns[key] for key in ("layer", *COLUMNS[:2]) if key in columns), strict=True)
    )
    if len({tuple(map(str, key)) for key in keys}) < len(set(keys)):
        raise InputError(
            "two labels, such as 1 and '1', would be the same text in a file; rename one"
        )
    return columns


def _write_table(columns: dict[str, list[Any]], path: Path, delimiter: str) -> None:
    cells = (
        [
            cell
            if title in _NUMBERS and isinstance(cell, int | float)
            else spreadsheet_text(plain(cell))
            for cell in column
        ]
        for title, column in columns.items()
    )
    # The byte-order mark tells a spreadsheet that accented labels are UTF-8. The quotes keep a
    # label whole in one that splits at another delimiter too.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerow(columns)
        writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(zip(*cells, strict=True))
