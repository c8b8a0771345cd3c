"""Gymnasium's toy-text environments, and their table P on its own."""

import inspect
import numbers
import os
import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from occufrl import _inputs
from occufrl.environments import files
from occufrl.environments.endings import SINK, Ending
from occufrl.environments.environment import Environment
from occufrl.environments.labels import Finder, from_json, plain
from occufrl.environments.libraries import objects, wrappers
from occufrl.environments.start import read_start
from occufrl.environments.stationary import Transitions, build, checked_start
from occufrl.environments.warnings import warn
from occufrl.errors import InputError

__all__ = ["SINK", "from_gymnasium", "from_id", "from_p", "is_id", "is_p", "make", "own_options"]

_FORM = "P[state][action] must be a list of (probability, next state, reward, terminated)"


def is_id(source: str) -> bool:
    return bool(re.fullmatch(r"[\w/-]+-v\d+", source)) and not os.path.isfile(source)


def make(env_id: str, **options: Any) -> Any:
    try:
        import gymnasium
    except ImportError:
        raise InputError(
            f"{env_id} needs Gymnasium; install the extra, as in pip install '.[gymnasium]'"
        ) from None
    try:
        return gymnasium.make(env_id, **options)
    except (gymnasium.error.Error, ImportError, TypeError, KeyError) as error:
        raise InputError(f"Gymnasium cannot make {env_id!r}: {error}") from None


def from_id(
    env_id: str, options: dict[str, Any], *, ending: Ending, start: Any = None
) -> Environment:
    """What `gymnasium.make` gives. Any other ending replaces its time limit."""
    with make(env_id, **options) as env:
        return _imported(env, ending, start)


def own_options(env_id: str, names: list[str]) -> list[str]:
    """Those of the names that the environment's own constructor takes. They go to it."""
    if not names:
        return []
    try:
        from gymnasium.envs.registration import load_env_creator, registry

        maker = registry[env_id].entry_point
        own = inspect.signature(load_env_creator(maker) if isinstance(maker, str) else maker)  # type: ignore[arg-type]
    except (ImportError, KeyError):  # `make` says what is wrong
        return []
    return [name for name in names if name in own.parameters]


def from_gymnasium(env: Any, *, ending: Ending, start: Any = None) -> Environment:
    """The model of `env.unwrapped`, as it is seen through the wrappers.

    The horizon defaults to the environment's time limit.
    """
    imported = _imported(env, ending, start)
    limit, endless = wrappers.time_limit(env), imported.mdp.layout.has_cycles
    if limit and (endless or limit < imported.mdp.horizon):
        instead = "the model has no horizon" if endless else f"the horizon is {ending.horizon}"
        warn(f"{imported.name}: its TimeLimit of {limit} steps is not used; {instead}")
    return imported


def _imported(env: Any, ending: Ending, start: Any) -> Environment:
    inner, spec = getattr(env, "unwrapped", env), getattr(env, "spec", None)
    name = spec.id if spec else type(inner).__name__
    read = objects.finite_mdp if objects.is_finite_mdp(inner) else _published_model
    transitions, initial = wrappers.apply_wrappers(env, *read(inner, name, start))
    if not ending.is_given:
        if (limit := wrappers.time_limit(env)) is None:
            raise InputError(
                f"{name} has no time limit; give the horizon (--horizon, or horizon=), or "
                '--discount or --goal terminated (discount=, goal="terminated")'
            )
        ending = Ending(limit)
    return build(transitions, initial, ending, name)


def is_p(source: Any) -> bool:
    """Whether this is nested as Gymnasium's P is, and is not arrays or records."""
    states = _items(source)
    keyed = isinstance(source, Mapping)
    if keyed and states and all(isinstance(actions, Mapping) for _, actions in states):
        return True
    if keyed and source.keys() & {*objects.TRANSITIONS, *objects.REWARDS}:
        return False
    for _, actions in states[::-1]:
        for _, outcomes in _items(actions):
            for _, entry in _items(outcomes)[:1]:
                if isinstance(entry, list | tuple) and len(entry) in (3, 4):
                    # A pair of arrays may be nested lists too.
                    rival = len(states) == 2 and not keyed and not isinstance(actions, Mapping)
                    typical = isinstance(entry, tuple) and isinstance(outcomes, list)
                    return not rival or typical or isinstance(plain(entry[-1]), bool)
    return False


def from_p(table: Any, name: str = "P", *, ending: Ending, start: Any = None) -> Environment:
    """A table such as `env.unwrapped.P`, which has neither a start nor a time limit."""
    # An environment may compute a reward as `state == goal`; in a bare table, fields are swapped.
    for state, action, probability, _, reward, _ in _entries(table, name):
        if isinstance(probability, bool) or isinstance(reward, bool):
            raise InputError(
                f"{name}: {_FORM}, but P[{state!r}][{action!r}] has true or false for a number"
            )
    transitions = _transitions(table, name)
    initial = checked_start(transitions, start, ending, f"the Gymnasium table {name}")
    return build(transitions, initial, ending, name)


def _published_model(env: Any, name: str, start: Any) -> wrappers.Model:
    if not isinstance(getattr(env, "P", None), Mapping | list | tuple):
        raise InputError(
            f"{name} does not publish its transition table P; use a toy-text environment such as "
            "FrozenLake-v1, CliffWalking-v1 or Taxi-v4, or give oc.load the model's arrays"
            + ", as in oc.load(env.unwrapped.dynamics)"
            * hasattr(env, "dynamics")
            + '. To learn without a table, give the learner "linear-po" oc.bridge.features(...) '
            "and play it with oc.bridge.play; see docs/features.md"
        )
    if getattr(env, "fickle_passenger", False):
        raise InputError(
            f"fickle_passenger=True changes the dynamics of {name} but not its table P, "
            "so the model would be wrong; turn it off"
        )
    for method in ("step", "reset"):
        # Below the base class of all environments, one class reads P. Another may do anything.
        if sum(method in vars(owner) for owner in (env, *type(env).__mro__)) > 2:
            warn(
                f"{name}: {type(env).__name__} replaces the method {method}, and what that changes "
                "is not in the model; check it with oc.bridge.validate"
            )
    transitions = _transitions(_keyed_by_state(env, name), name)
    labels = transitions.state_labels
    own = getattr(env, "initial_state_distrib", getattr(env, "isd", None))
    if own is None:
        return transitions, read_start(start, labels, name)
    if start is not None:
        raise InputError(f"{name} has its own start; leave out --start (start= in Python)")
    if isinstance(own, Mapping):
        return transitions, read_start(own, labels, name)
    initial = _inputs.floats("initial_state_distrib", own)
    if initial.shape != (len(labels),):
        raise InputError(
            f"the table P of {name} names {len(labels)} states, but its initial_state_distrib "
            f"has the shape {initial.shape}"
        )
    return transitions, initial


def _keyed_by_state(env: Any, name: str) -> Any:
    """A list has no keys, so its next states must show whether they count from the first state."""
    first = int(getattr(getattr(env, "observation_space", None), "start", 0))
    if isinstance(env.P, Mapping) or not first:
        return env.P
    size = len(env.P)
    reached = {following for *_, following, _, ends in _entries(env.P, name) if not ends}
    fitting = [k for k in (0, first) if reached <= set(range(k, k + size))]
    if len(fitting) != 1 and reached:
        raise InputError(
            f"the states of {name} start at {first}, and its list P does not show whether its "
            "next states do; make P a dict whose keys are the states"
        )
    return dict(enumerate(env.P, fitting[-1]))


def _transitions(table: Any, name: str) -> Transitions:
    entries = _entries(table, name)
    state, action, probability, following, reward, ends = zip(*entries, strict=True)
    # Where the episode ends, the next state need not be a state.
    own = {key for key, _ in _items(table)}
    steps = zip(state, following, ends, strict=True)
    following = tuple(s if end and t not in own else t for s, t, end in steps)
    states = _ordered([*(key for key, _ in _items(table)), *following])
    actions = _ordered(list(action))
    if all(isinstance(label, int) for label in actions) and actions[0] == 0:
        _inputs.check_size(1, len(states) * (actions[-1] + 1))
        files.check_numbering(name, "actions", actions[-1] + 1, len(entries))
        actions = list(range(actions[-1] + 1))
    state_of, action_of = Finder(states).find, Finder(actions).find
    return Transitions(
        np.array(list(map(state_of, state))),
        np.array(list(map(action_of, action))),
        np.array(list(map(state_of, following))),
        _inputs.floats(f"the probabilities of {name}", probability),
        _inputs.floats(f"the rewards of {name}", reward),
        states,
        actions,
        ends=np.array(ends, dtype=bool),
    )


def _entries(table: Any, name: str) -> list[tuple[Any, ...]]:
    """(state, action, probability, next state, reward, terminated) for each outcome."""
    entries = []
    for state, actions in _items(table):
        if not isinstance(actions, Mapping | list | tuple):
            raise InputError(f"{name}: {_FORM}, but P[{state!r}] is {actions!r:.60}")
        for action, outcomes in _items(actions):
            for entry in outcomes if isinstance(outcomes, list | tuple) else [outcomes]:
                if not _is_outcome(entry):
                    raise InputError(
                        f"{name}: {_FORM}, but P[{state!r}][{action!r}] has {entry!r:.60}"
                    )
                probability, following, reward, *ends = entry
                entries.append((state, action, probability, _label(following), reward, any(ends)))
    if not entries:
        raise InputError(f"{name}: {_FORM}, but it has no entry")
    return entries


def _is_outcome(entry: Any) -> bool:
    return (
        isinstance(entry, list | tuple)
        and len(entry) in (3, 4)
        and all(isinstance(plain(entry[k]), numbers.Real) for k in (0, 2))
        and _is_label(_label(entry[1]))
        and all(isinstance(plain(end), numbers.Real) and end in (0, 1) for end in entry[3:])
    )


def _is_label(value: Any) -> bool:
    return all(map(_is_label, value)) if isinstance(value, tuple) else isinstance(value, Hashable)


def _items(level: Any) -> list[tuple[Any, Any]]:
    if isinstance(level, Mapping):
        return [(_label(key), value) for key, value in level.items()]
    return list(enumerate(level)) if isinstance(level, list | tuple) else []


def _label(value: Any) -> Any:
    """JSON has only text for keys, so a whole number's text stands for the number."""
    if isinstance(value, str) and re.fullmatch("0|-?[1-9][0-9]{0,17}", value):
        return int(value)
    return from_json(plain(value))


def _ordered(labels: list[Any]) -> list[Any]:
    distinct = list(dict.fromkeys(labels))
    return sorted(distinct) if all(isinstance(label, int) for label in distinct) else distinct
