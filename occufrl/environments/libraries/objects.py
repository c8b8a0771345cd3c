"""Other libraries' models: their objects, and their arrays with what is stored beside them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from occufrl import _inputs
from occufrl._inputs import Floats
from occufrl.environments import notes
from occufrl.environments.endings import Ending
from occufrl.environments.environment import Environment
from occufrl.environments.libraries import arrays
from occufrl.environments.start import read_start
from occufrl.environments.stationary import Transitions, build
from occufrl.errors import InputError

TRANSITIONS = ("P", "Q", "transitions", "T", "tx_mat")
REWARDS = ("R", "rewards", "r_mat")
_STARTS = ("initial_state_distribution", "initial_state_distrib", "initial", "start", "d_0")
_READ = {"convention", "horizon", "s_indices", "a_indices", *notes.DISCOUNTS}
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
    convention: str | None = None,
    horizon: int | None = None,
    discount: float | None = None,
    goal: Any = None,
    start: Any = None,
) -> Environment:
    """`source` is (transitions, rewards), or a mapping with the names that the library uses."""
    convention = _convention(source, name, convention)
    if not isinstance(source, Mapping):
        if not isinstance(source, tuple | list) or len(source) != 2:
            raise InputError("give the arrays as (transitions, rewards) or as {'P': P, 'R': R}")
        source = dict(zip("PR", source, strict=True))
    # Beside P, a Q is a solver's values and a T is a time.
    keys = [arrays.first_named(source, *names) for names in (TRANSITIONS, REWARDS)]
    transitions = arrays.READERS[convention](source[keys[0]], source[keys[1]], source, name)

    subject = "a model from arrays" if name == "arrays" else name
    stored_horizon = _stored_horizon(source, name)
    # A state's number from MATLAB may count from 0 or from 1.
    starts = [
        k
        for k in _STARTS
        if k in source and (convention != "mdptoolbox" or not np.isscalar(source[k]))
    ]
    if start is None and starts:
        start = _as_start(source[starts[0]])
    horizon, unasked = horizon or stored_horizon, discount is None
    if horizon is None and unasked:
        discount = notes.stated_discount(name, source)
    ending = Ending.of(subject, horizon, discount, goal, has_start=start is not None)
    initial = read_start(start, transitions.state_labels, subject)
    env = build(transitions, initial, ending, name)
    if horizon is not None and unasked:
        notes.warn_of_discount(name, source)
    known = _READ | _BOOKKEEPING | {*keys, *starts[:1]}
    unused = [key for key in source if key not in known and not str(key).startswith("_")]
    notes.warn_of_unused(name, "item", unused)
    return env


def convention_of(source: Any) -> str | None:
    """Whose object this is, by what it has: a `DiscreteDP`, or a solver of pymdptoolbox."""
    for convention, attributes in (("quantecon", "R Q beta"), ("pymdptoolbox", "P R S A")):
        if all(hasattr(source, attribute) for attribute in attributes.split()):
            return convention
    return None


def attributes_of(source: Any) -> dict[str, Any]:
    """Such an object as a mapping for `from_arrays`."""
    return {**vars(source), "convention": convention_of(source)}


def is_finite_mdp(env: Any) -> bool:
    """Whether this is like rlberry's `FiniteMDP`."""
    return all(hasattr(env, attribute) for attribute in ("P", "R", "is_terminal"))


def finite_mdp(env: Any, name: str, start: Any) -> tuple[Transitions, Floats]:
    """In rlberry the step that is taken from a terminal state is paid, and is the last."""
    found = arrays.product_form(env.P, env.R)
    ends = np.array([bool(env.is_terminal(state)) for state in found.state_labels])[found.state]
    if hasattr(env, "reward_fn"):
        steps = zip(*(column.tolist() for column in found[:3]), strict=True)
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


def _stored_horizon(source: Mapping[str, Any], name: str) -> int | None:
    """pymdptoolbox's `FiniteHorizon` has N steps, and final rewards in the last column of V."""
    if "horizon" in source:
        return _inputs.count(f"the horizon of {name}", source["horizon"])
    steps, values = source.get("N"), source.get("V")
    if isinstance(steps, int) and getattr(values, "shape", ())[1:] == (steps + 1,):
        if np.any(source["V"][:, -1]):
            notes.warn(f"{name}: the final rewards h are not used; the last state earns nothing")
        return steps
    return None
