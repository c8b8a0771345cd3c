"""One way in for every source."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, update_wrapper
from pathlib import Path
from typing import Any

from occufrl import _inputs
from occufrl.environments import files, foreign, model_file
from occufrl.environments.builtin import factored, tabular
from occufrl.environments.endings import Ending
from occufrl.environments.environment import Environment
from occufrl.environments.libraries import objects, toy_text
from occufrl.environments.libraries.matlab import read_mat
from occufrl.environments.libraries.objects import from_arrays
from occufrl.environments.libraries.prism import from_prism
from occufrl.environments.tables.cells import is_records, records_cells
from occufrl.environments.tables.columns import cost_names
from occufrl.environments.tables.documents import from_document
from occufrl.environments.tables.transitions import from_table
from occufrl.errors import InputError
from occufrl.models.stationary import StationaryMDP

Reader = Callable[..., Environment]

_BUILT_IN: dict[str, Reader] = {
    "riverswim": tabular.riverswim,
    "deepsea": tabular.deep_sea,
    "combination-lock": tabular.combination_lock,
    "random": tabular.random_layered,
    "low-rank": factored.low_rank,
    "feature-lock": factored.feature_lock,
}
_INAPPLICABLE = {
    "start": "has its own start",
    "outcome": "is not a table with an idoutcome column",
    "convention": "is not another library's arrays",
    "columns": "is not a table",
    "rewards": "is not a table or a PRISM file",
    "discount": "is not a stationary source, or has its own discount",
    "goal": "is not a stationary source, or has its own goal",
    "average": "is not a stationary source, or has its own ending",
    "costs": "is not a table with cost columns",
    "weight": "is not a graph",
    "minimize": "is not a table, arrays or a PRISM file",
}


def load(
    source: Any,
    *,
    horizon: int | None = None,
    discount: float | None = None,
    goal: Any = None,
    average: bool = False,
    max_length: float | None = None,
    start: Any = None,
    outcome: Any = None,
    convention: str | None = None,
    columns: Mapping[str, str | int | None] | Sequence[str | None] | None = None,
    rewards: Any = None,
    costs: Sequence[str | int] | str | None = None,
    weight: str | None = None,
    minimize: bool = False,
    **options: Any,
) -> Environment:
    """A model with its losses. docs/sources.md describes each source.

    `source` is a built-in name, a Gymnasium id or environment, a path, a DataFrame, records, a
    networkx graph, another library's model, or arrays in the stated `convention`. `start` is a
    state's label, a file of start probabilities or a mapping. For a table, `columns` gives a role
    its column by name or position, `rewards` is a second table, `costs` names the columns that
    become `env.costs`, and `outcome` picks one `idoutcome`. `weight` names what a graph's edges
    cost, and `minimize` reads rewards as costs. `options` go to the maker of a built-in or of a
    Gymnasium id.

    Without a horizon, `discount`, `goal` or `average` makes a `StationaryMDP`. `goal` is
    "terminated", or the labels of the goal states, and `max_length` bounds the expected number of
    steps to it. With a horizon, the losses of step h are discounted by γ^h. With `average`, values
    are per step, and the walk restarts where an episode would end.

    What the source holds that could change the model, and is not used, is named in a warning.
    """
    common = {"horizon": horizon, "discount": discount, "goal": goal, "average": average or None}
    common |= {"max_length": max_length, "start": start, "outcome": outcome, "weight": weight}
    common |= {"convention": convention, "columns": columns, "rewards": rewards, "costs": costs}
    common |= {"minimize": minimize or None}
    given = {option: value for option, value in common.items() if value is not None}
    read: Reader
    if isinstance(source, str) and toy_text.is_id(source):
        # The maker of a Gymnasium id may have options of these names.
        shared = [option for option in given if option not in ("horizon", "start")]
        own = {*toy_text.own_options(source, shared), "columns", "rewards", "costs"} & set(given)
        options |= {option: given.pop(option) for option in own}
        name, read, options = source, partial(toy_text.from_id, source, options), {}
    else:
        name, read = _reader(source)
    max_length = given.pop("max_length", None)
    env = _read(name, read, given, options)
    return env if max_length is None else _with_max_length(env, max_length)


def _read(name: str, read: Reader, given: dict[str, Any], options: dict[str, Any]) -> Environment:
    """Call the reader, provided that it takes the options of `load` and those of its own."""
    parts = [part for part in Ending._fields if part in given]
    ending = Ending(**{part: given.pop(part) for part in parts}).checked()
    parameters = inspect.signature(read).parameters.values()
    accepted = [one.name for one in parameters if one.kind is one.KEYWORD_ONLY]
    if "ending" in accepted:
        read = partial(read, ending=ending)
        accepted = [*Ending._fields, *(option for option in accepted if option != "ending")]
    else:
        given = {part: getattr(ending, part) for part in parts} | given
    for option in (option for option in given if option not in accepted):
        flag = {"columns": "column", "costs": "limit"}.get(option, option)
        raise InputError(
            f"{name} {_INAPPLICABLE[option]}; leave out --{flag} ({option}= in Python)"
        )
    for option in options:
        _inputs.one_of(f"option of {name}", option, accepted)
    return read(**given, **options)


def _with_max_length(env: Environment, max_length: float) -> Environment:
    layout = env.mdp.layout
    if not layout.has_cycles or layout.average or layout.discount < 1:
        raise InputError(
            "--max-length (max_length= in Python) bounds the steps to a goal; it needs --goal, "
            "and none of --horizon, --discount and --average"
        )
    mdp = StationaryMDP(
        env.mdp.transitions,
        layout.initial,
        goal=layout.at_goal,
        max_length=max_length,
        available=layout.available,
        state_labels=layout.state_labels,
        action_labels=layout.action_labels,
    )
    return replace(env, mdp=mdp)


def _reader(source: Any) -> tuple[str, Reader]:
    """What to call the source, and the function that reads it given only the options."""
    if isinstance(source, str):
        if source in _BUILT_IN:
            return source, _BUILT_IN[source]
        if re.fullmatch(r"[\w -]*", source) and not os.path.isfile(source):
            try:
                _inputs.one_of("source", source, _BUILT_IN)
            except InputError as error:
                raise InputError(
                    f"{error}, a Gymnasium id such as FrozenLake-v1, or a file"
                ) from None
    if isinstance(source, str | os.PathLike):
        return os.fspath(source), _file_reader(Path(source).expanduser())
    if _is_instance(source, "pandas", "DataFrame"):
        return "the DataFrame", partial(from_table, source)
    if _is_instance(source, "networkx", "Graph"):
        from occufrl.environments.graphs.reading import from_graph

        return "the graph", partial(from_graph, source)
    if isinstance(source, tuple | list | Mapping):
        return _nested_reader(source)
    if objects.is_finite_mdp(getattr(source, "unwrapped", source)):
        return "an rlberry environment", partial(_from_finite_mdp, source)
    if hasattr(source, "unwrapped"):
        return "a Gymnasium environment", partial(toy_text.from_gymnasium, source)
    if convention := objects.convention_of(source):
        name = type(source).__name__
        return name, partial(from_arrays, vars(source) | {"convention": convention}, name)
    raise InputError(
        f"cannot load a {type(source).__name__}; give a name, a path, a DataFrame, a networkx "
        "graph, a Gymnasium environment, or arrays as (transitions, rewards)"
    )


def _from_finite_mdp(
    env: Any, *, ending: Ending, start: Any = None, convention: str = "rlberry"
) -> Environment:
    _inputs.one_of("convention of an rlberry environment", convention.lower(), ["rlberry"])
    return toy_text.from_gymnasium(env, ending=ending, start=start)


def _nested_reader(data: Any, path: Path | None = None) -> tuple[str, Reader]:
    """For lists and mappings, in memory or from JSON: Gymnasium's P, records, or arrays."""
    name = [path.name] if path else []
    if toy_text.is_p(data):
        return "a Gymnasium table", partial(toy_text.from_p, data, *name)
    where = str(path or "the records")
    if isinstance(data, Mapping) and any(map(is_records, data.values())):
        # A document takes the options of a table.
        return where, update_wrapper(partial(from_document, data, where, *name), from_table)
    if is_records(data):
        return where, partial(from_table, records_cells(data, where), *name)
    if path and not (isinstance(data, Mapping) and data.keys() & objects.TRANSITIONS):
        raise InputError(
            f"{path} is not node-link JSON, a list of records, a Gymnasium table P, "
            "or arrays named P and R"
        )
    return "a model from arrays", partial(from_arrays, data, *name)


def _file_reader(path: Path) -> Reader:
    suffix = path.suffix.lower()
    if suffix == ".npz" and path.is_file():
        return _archive_reader(path)
    files.check_file(path)
    foreign.refuse_known_suffix(path)
    if suffix == ".mat":
        return partial(from_arrays, read_mat(path), path.name)
    if suffix == ".tra":
        return partial(from_prism, path)
    if suffix not in (".json", ".jsonl", ".graphml", ".xml"):
        return partial(from_table, path, path.name)
    from occufrl.environments.graphs.files import from_node_link, read_graphml
    from occufrl.environments.graphs.reading import from_graph

    if suffix in (".graphml", ".xml"):
        return partial(from_graph, read_graphml(path), path.name)
    data = files.json_value(path)
    if isinstance(data, dict) and data.keys() & {"nodes", "graph", "directed"}:
        return partial(from_graph, from_node_link(data, path), path.name)
    return _nested_reader(data, path)[1]


def _archive_reader(path: Path) -> Reader:
    arrays = model_file.read_archive(path)
    if model_file.HEADER not in arrays:
        return partial(from_arrays, arrays, path.name)

    def saved(*, horizon: int | None = None, costs: Any = None) -> Environment:
        env = model_file.read_model(arrays, path)
        if horizon not in (None, own := getattr(env.mdp, "horizon", None)):
            raise InputError(
                f"{path} was saved with the horizon {own}, not {horizon}; "
                "leave out --horizon (horizon= in Python)"
            )
        for name in (name for name in cost_names(costs) if name not in env.costs):
            kept = ", ".join(env.costs) or "none"
            raise InputError(f"{path} was saved without the cost {name!r}; its costs are: {kept}")
        return env

    return saved


def _is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` without the import: if the module is not loaded, nothing comes from it."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))
