"""A learner in a file of its own.

Version 1 is an archive. Its header has the `name` and `options` given to `make_learner`, the
digests of the options that are `code`, and the `class`, which matters only where there is no name.
Its data are `learner.*` from `get_state`, the arrays `option.*`, and `model.*` from `_model_of`.
"""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from occufrl.errors import InputError
from occufrl.learners import Learner, make_learner
from occufrl.learners.base import State, nested, part_of
from occufrl.learners.linear import LinearLearner
from occufrl.models.factored import FactoredMDP
from occufrl.models.features import Features
from occufrl.models.layered import MDP
from occufrl.models.layout import Layout
from occufrl.regularizers import OnStates, Tsallis, as_regularizer
from occufrl.regularizers.base import WeightedSum
from occufrl.regularizers.builtin import NAMED
from occufrl.solving import Budget
from occufrl.storage import archive
from occufrl.storage.fingerprint import fingerprint

FORMAT = archive.Format("learner", version=1)

_NAMES = {type(one): name for name, one in NAMED.items()}


class _Code(Exception):
    """An option holds a function or an object of the user's, which is never stored."""


def save_learner(learner: Learner, path: str | os.PathLike[str]) -> None:
    """Write the learner's settings and all that it has learnt, atomically and without pickle."""
    if not isinstance(learner, Learner):
        raise InputError(f"save_learner takes a Learner and then a path, not {learner!r}")
    if not learner.savable:
        raise InputError(
            f"{type(learner).__name__} cannot be saved; give it its own get_state and set_state"
        )
    arrays: State = {}
    options, code = {}, {}
    for name, value in learner.settings.items():
        try:
            options[name] = _encoded(value, arrays)
        except _Code:
            code[name] = fingerprint(value)
    header = {"name": learner.name, "class": type(learner).__name__, "options": options}
    state = nested("learner", learner.get_state()) | nested("model", _model_of(learner))
    content = FORMAT.pack(header | {"code": code}, state | nested("option", arrays))
    archive.write(Path(path).expanduser(), content)


def load_learner(
    path: str | os.PathLike[str],
    model: MDP | FactoredMDP | Features | Layout | Learner,
    **code: Any,
) -> Learner:
    """The saved learner, which continues exactly as it would have.

    Options that were functions or objects of your own must be given again, as `code`. For a learner
    that `make_learner` did not make, give a fresh one built in the same way instead of the model.
    """
    try:
        content = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    header, state = FORMAT.unpack(content, path)
    if isinstance(model, Learner) != (header["name"] is None):
        raise InputError(
            f"{path} holds the learner {header['name']}; give its model, not a learner"
            if header["name"]
            else f"{path} holds a {header['class']} that make_learner did not make; instead of "
            "the model, give a fresh learner built in the same way"
        )
    for name in sorted(set(code) ^ set(header["code"])):
        raise InputError(
            f"{path} has its own settings, so {name}= cannot be given"
            if name in code
            else f"the saved learner's {name} is code, which is not stored; give it as {name}="
        )
    if isinstance(model, Learner):
        learner = model
        if type(learner).__name__ != header["class"]:
            raise InputError(f"{path} holds a {header['class']}, not a {type(learner).__name__}")
    else:
        arrays = part_of("option", state)
        options = {name: _decoded(value, arrays) for name, value in header["options"].items()}
        learner = make_learner(header["name"], model, **options, **code)
    ours, theirs = _model_of(learner), part_of("model", state)
    if ours.keys() != theirs.keys() or not all(_close(ours[k], theirs[k]) for k in ours):
        raise InputError(f"{path} was saved for another model; give the model that it learnt on")
    for name in code:
        if fingerprint(code[name]) != header["code"][name]:
            warnings.warn(f"{name} seems not to be what the learner was saved with", stacklevel=2)
    learner.set_state(part_of("learner", state))
    return learner


def _model_of(learner: Learner) -> State:
    """Enough of the model to tell it from another, in a form that forgives rounding."""
    layout, kernel = learner.layout, learner._kernel
    known = {} if kernel is None else {"kernel": kernel @ np.cos(np.arange(layout.n_states))}
    if isinstance(learner, LinearLearner):
        features = learner.features
        known["example"] = features(0, features.example)
        known["layers"] = np.array([features.horizon, learner._groups])
        if learner._own_layout is None:
            return known
    if layout.has_cycles:
        known |= {"discount": np.array([layout.discount]), "at_goal": layout.at_goal}
    if layout.average:
        known["average"] = np.ones(1)
    sizes = np.array(layout.layer_sizes)
    return known | {"layer_sizes": sizes, "initial": layout.initial, "available": layout.available}


def _close(ours: Any, theirs: Any) -> bool:
    return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=0, atol=1e-12)


def _encoded(value: Any, arrays: State) -> Any:
    """An option as JSON. Its arrays are added to `arrays`."""
    kind = type(value)
    if isinstance(value, np.generic | np.ndarray) and not value.ndim:
        return _encoded(value.item(), arrays)
    if isinstance(value, int | float | str | None):
        return value
    if isinstance(value, list | tuple):
        return [_encoded(one, arrays) for one in value]
    if isinstance(value, np.ndarray):
        key = str(len(arrays))
        arrays[key] = value
        return {"array": key}
    if sparse.issparse(value):
        rows = sparse.csr_array(value)
        return {"sparse": _encoded([rows.data, rows.indices, rows.indptr, rows.shape], arrays)}
    if kind is Budget:
        return {"budget": _encoded([value.cost, value.limit], arrays)}
    if kind is WeightedSum:
        return {"sum": _encoded(value._terms(), arrays)}
    if kind is OnStates:
        return {"on_states": _encoded(value.regularizer, arrays)}
    if kind is Tsallis:
        return {"regularizer": f"tsallis:{value.alpha!r}"}
    if kind in _NAMES:
        return {"regularizer": _NAMES[kind]}
    raise _Code


def _decoded(value: Any, arrays: State) -> Any:
    match value:
        case list():
            return [_decoded(one, arrays) for one in value]
        case {"array": key}:
            return arrays[key]
        case {"sparse": parts}:
            *entries, shape = _decoded(parts, arrays)
            return sparse.csr_array(tuple(entries), shape=tuple(shape))
        case {"budget": parts}:
            return Budget(*_decoded(parts, arrays))
        case {"sum": terms}:
            pairs = _decoded(terms, arrays)
            return WeightedSum(tuple((np.array(weight), part) for weight, part in pairs))
        case {"on_states": inner}:
            return OnStates(_decoded(inner, arrays))
        case {"regularizer": name}:
            return as_regularizer(name)
    return value
