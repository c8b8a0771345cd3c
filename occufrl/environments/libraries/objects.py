"""Other libraries' models: their objects, and their arrays with what is stored beside them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from occufrl import _inputs
from occufrl._inputs import Floats
from occufrl.environments.endings import Ending
from occufrl.environments.environment import Environment
from occufrl.environments.libraries import arrays
from occufrl.environments.start import read_start
from occufrl.environments.stationary import Transitions, build, checked_start
from occufrl.environments.warnings import DISCOUNTS, warn, warn_of_unused
from occufrl.errors import InputError

TRANSITIONS = ("P", "Q", "transitions", "T", "tx_mat")
REWARDS = ("R", "rewards", "r_mat")
_STARTS = ("initial_state_distribution", "initial_state_distrib", "initial", "start", "d_0")
_READ = {"convention", "horizon", "average", "s_indices", "a_indices", *DISCOUNTS}
# What the libraries' objects keep beside the model: its sizes, and their solvers' workings.
_BOOKKEEPING = {
    *("S", "A", "N", "V", "policy", "iter", "max_iter", "epsilon", "thresh", "time", "verbose"),
    *("eval_type", "gain", "average_reward", "mean_discrepancy", "a_indptr", "num_states"),
    *("num_sa_pairs", "observation_space", "action_space", "reward_range", "state", "seeder"),
}


def from_arrays(
    source: Any,
    name: str = "arrays",
    *,
    ending: Ending,
    convention: str | None = None,
    start: Any = None,
    minimize: bool = False,
) -> Environment:
    """`source` is (transitions, rewards), or a mapping with the names that the library uses."""
    convention = _convention(source, name, convention)
    if not isinstance(source, Mapping):
        if not isinstance(source, tuple | list) or len(source) != 2:
            raise InputError("give the arrays as (transitions, rewards) or as {'P': P, 'R': R}")
        source = dict(zip("PR", source, strict=True))
    # Beside P, a Q is a solver's values and a T is a time.
    keys = [arrays.first_named(source, *names) for names in (TRANSITIONS, REWARDS)]
    for key in (key for key in keys if _holds_truth_value(source[key])):
        raise InputError(f"{name}: {key} holds true or false; it must hold numbers")
    transitions = arrays.READERS[convention](source[keys[0]], source[keys[1]], source, name)
    if minimize:
        transitions = transitions._replace(reward=0.0 - transitions.reward)

    subject = "a model from arrays" if name == "arrays" else name
    starts = [key for key in _STARTS if key in source]
    if start is None and starts:
        start = _as_start(source[starts[0]])
        if convention == "mdptoolbox" or name.lower().endswith(".mat"):
            _refuse_state_number(start, starts[0], len(transitions.state_labels), name)
    ending = ending.with_stated(name, {**source, **_solvers_ending(source, name)})
    env = build(transitions, checked_start(transitions, start, ending, subject), ending, name)
    known = _READ | _BOOKKEEPING | {*keys, *starts[:1]}
    unused = [key for key in source if key not in known and not str(key).startswith("_")]
    warn_of_unused(name, "item", unused)
    return env


def convention_of(source: Any) -> str | None:
    """Whose object this is, by what it has: a `DiscreteDP`, or a solver of pymdptoolbox."""
    for convention, attributes in (("quantecon", "R Q beta"), ("pymdptoolbox", "P R S A")):
        if all(hasattr(source, attribute) for attribute in attributes.split()):
            return convention
    return None


def is_finite_mdp(env: Any) -> bool:
    """Whether this is like rlberry's `FiniteMDP`."""
    return all(hasattr(env, attribute) for attribute in ("P", "R", "is_terminal"))


def finite_mdp(env: Any, name: str, start: Any) -> tuple[Transitions, Floats]:
    """In rlberry the step that is taken from a terminal state is paid, and is the last."""
    found = arrays.product_form(env.P, env.R)
    ends = np.array([bool(env.is_terminal(state)) for state in found.state_labels])[found.state]
    if hasattr(env, "reward_fn"):
        steps = np.column_stack([found.state, found.action, found.next_state]).tolist()
        rewards = [env.reward_fn(*step) for step in steps]
        found = found._replace(reward=_inputs.floats("the values of reward_fn", rewards))
    if start is None and hasattr(env, "initial_state_distribution"):
        start = _as_start(env.initial_state_distribution)
    initial = read_start(start, found.state_labels, name)
    return found._replace(ends=ends if ends.any() else None), initial


def _convention(source: Any, name: str, given: str | None) -> str:
    stated = None
    if isinstance(source, Mapping) and "convention" in source:
        stated = str(source["convention"])
        if given is not None and str(given).lower() != stated.lower():
            raise InputError(f"{name} states the convention {stated!r}, not {given!r}")
    elif isinstance(source, Mapping) and "tx_mat" in source:
        stated = "rlberry"  # The names are those of icu-sepsis, whose axes are (S, A, S).
    if (convention := given or stated) is None:
        raise InputError(
            "the order of the axes is never guessed; give --convention (convention= in Python) "
            "as pymdptoolbox for (A, S, S), as mdptoolbox for (S, S, A), or as quantecon or "
            "rlberry for (S, A, S)"
        )
    return _inputs.one_of("convention", str(convention).lower(), arrays.READERS)


def _as_start(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    return value.item() if value.ndim == 0 else value.ravel()


def _refuse_state_number(start: Any, key: str, size: int, name: str) -> None:
    """MATLAB counts states from 1, and whoever wrote the file from Python counted from 0."""
    if isinstance(start, int | float) and start != 0 and size > 1:
        raise InputError(
            f"{name}: its {key} = {start:g} may count the states from 1, as MATLAB does, or from "
            f"0; give --start (start= in Python), where MATLAB's state {start:g} is {start - 1:g}"
        )


def _holds_truth_value(values: Any) -> bool:
    """Whether nested lists, as JSON gives them, hold true or false."""
    if not isinstance(values, list):
        return isinstance(values, bool)
    kinds = set(map(type, values))
    return bool in kinds or (list in kinds and any(map(_holds_truth_value, values)))


def _solvers_ending(source: Mapping[str, Any], name: str) -> dict[str, Any]:
    """pymdptoolbox's `RelativeValueIteration` has a gain. Its `FiniteHorizon` has N steps, and
    final rewards in the last column of V."""
    if "average_reward" in source:
        return {"average": True}
    steps, values = source.get("N"), source.get("V")
    if isinstance(steps, int) and getattr(values, "shape", ())[1:] == (steps + 1,):
        if np.any(source["V"][:, -1]):
            warn(f"{name}: the final rewards h are not used; the last state earns nothing")
        return {"horizon": source.get("horizon", steps)}
    return {}
