"""Gymnasium's wrappers. Those that are fixed functions are applied, and the others refused."""

import copy
import numbers
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from occufrl._inputs import Floats
from occufrl.environments.labels import plain
from occufrl.environments.stationary import Transitions
from occufrl.errors import InputError

_WATCHERS = (
    "Autoreset",
    "HumanRendering",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "StepAPICompatibility",
    "TimeLimit",
)
_FEWEST_TRIALS, _VALUES_A_TRIAL = 300, 16

Model = tuple[Transitions, Floats]


def layers(env: Any) -> list[Any]:
    """The wrappers, from the innermost."""
    found, inner = [], getattr(env, "unwrapped", env)
    while env is not inner and hasattr(env, "env"):
        found.append(env)
        env = env.env
    return found[::-1]


def time_limit(env: Any) -> int | None:
    """The fewest steps after which an episode is truncated."""
    limits = [vars(wrapper).get("_max_episode_steps") for wrapper in layers(env)]
    limits.append(getattr(getattr(env, "spec", None), "max_episode_steps", None))
    return min(filter(None, limits), default=None)


def apply_wrappers(env: Any, transitions: Transitions, initial: Floats) -> Model:
    """The model and its start as they are seen from outside the wrappers."""
    model = transitions, initial
    for wrapper in layers(env):
        model = _effect(wrapper)(wrapper, *model)
    return model


def _effect(wrapper: Any) -> Callable[[Any, Transitions, Floats], Model]:
    """A wrapper is known by its `step` and `reset`, which a subclass may have replaced."""
    own = [getattr(getattr(wrapper, method), "__func__", None) for method in ("step", "reset")]
    for library in filter(None, map(sys.modules.get, ("gymnasium", "gym"))):
        # The old gym keeps one of its wrappers only in a submodule.
        homes = (library.wrappers, getattr(library.wrappers, "env_checker", None))
        watchers = [getattr(home, name, None) for home in homes for name in _WATCHERS]
        effects = dict.fromkeys([library.Wrapper, *filter(None, watchers)], _unchanged) | {
            library.RewardWrapper: _new_rewards,
            library.ActionWrapper: _new_actions,
            library.ObservationWrapper: _new_observations,
        }
        for kind, effect in effects.items():
            if own == [kind.step, kind.reset]:
                return effect
    _refuse(wrapper, "has its own step or reset, which the table P does not show")


def _unchanged(wrapper: Any, transitions: Transitions, initial: Floats) -> Model:
    return transitions, initial


def _new_rewards(wrapper: Any, transitions: Transitions, initial: Floats) -> Model:
    values, codes = np.unique(transitions.reward, return_inverse=True)
    rewards = _tabulate(wrapper, "reward", values.tolist(), transitions)
    if not all(isinstance(reward, numbers.Real) for reward in rewards):
        _refuse(wrapper, "gives rewards that are not numbers")
    return transitions._replace(reward=np.array(rewards, dtype=np.float64)[codes]), initial


def _new_actions(wrapper: Any, old: Transitions, initial: Floats) -> Model:
    space = wrapper.action_space
    if not hasattr(space, "start") or not isinstance(getattr(space, "n", None), numbers.Integral):
        _refuse(wrapper, "has actions that are not Discrete")
    labels = range(int(space.start), int(space.start + space.n))
    known = list(old.action_labels)
    entries = []
    for label, inner in zip(labels, _tabulate(wrapper, "action", labels, old), strict=True):
        if inner not in known:
            _refuse(wrapper, f"turns the action {label} into {inner!r}, which the table P lacks")
        entries.append(np.flatnonzero(old.action == known.index(inner)))
    taken, action = np.concatenate(entries), np.repeat(range(len(labels)), list(map(len, entries)))
    return old.take(taken)._replace(action=action, action_labels=labels), initial


def _new_observations(wrapper: Any, old: Transitions, initial: Floats) -> Model:
    space = wrapper.env.observation_space
    given = [_as_observed(label, space) for label in old.state_labels]
    seen = _tabulate(wrapper, "observation", given, old)
    if len(set(seen)) < len(seen):
        _refuse(wrapper, "shows different states as one, so what it shows is not an MDP")
    if not all(isinstance(label, int) for label in seen):
        return old._replace(state_labels=seen), initial
    order = np.argsort(np.array(seen))
    position = np.argsort(order)
    return old._replace(
        state=position[old.state],
        next_state=position[old.next_state],
        state_labels=[seen[k] for k in order],
    ), initial[order]


def _as_observed(label: Hashable, space: Any) -> Any:
    """An inner wrapper's array was made a tuple, to serve as a label."""
    return np.array(label, space.dtype) if getattr(space, "shape", None) else label


def _tabulate(
    wrapper: Any, method: str, arguments: Sequence[Any], transitions: Transitions
) -> list[Hashable]:
    """The method's value at each argument, provided that it depends on nothing else.

    A copy is called many times, cut off from the environment, while that is put in each state.
    """
    import cloudpickle

    states = transitions.state_labels
    try:
        trial = copy.deepcopy(wrapper, {id(wrapper.env): _Sealed(wrapper.env)})

        def memory() -> Any:
            return cloudpickle.dumps([value for key, value in vars(trial).items() if key != "env"])

        before, function = memory(), getattr(trial, method)
        values = [_hashable(function(argument)) for argument in arguments]
        steady = True
        with _placing(wrapper.unwrapped) as place:
            for turn in range(max(_FEWEST_TRIALS, len(states))):
                place(states[turn % len(states)])
                for k in range(turn, turn + min(_VALUES_A_TRIAL, len(values))):
                    again = _hashable(function(arguments[k % len(values)]))
                    steady &= again == values[k % len(values)]
        steady &= memory() == before
    except Exception as error:  # The user's own code may raise anything.
        _refuse(wrapper, f"needs more than the {method} itself ({error})")
    if not steady:
        _refuse(wrapper, f"changes the {method} by chance, by the state or by what came before")
    return values


class _Sealed:
    """Stands for the environment inside a wrapper, and shows only its spaces."""

    def __init__(self, env: Any) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space

    def __getattr__(self, name: str) -> NoReturn:
        raise LookupError(f"it reads the environment's {name}")


@contextmanager
def _placing(env: Any) -> Iterator[Callable[[Hashable], None]]:
    """Sets `s`, where toy-text environments keep their state, and restores it afterwards."""
    saved = {key: value for key, value in vars(env).items() if key == "s"}
    try:
        yield lambda state: vars(env).update(s=state)
    finally:
        vars(env).pop("s", None)
        vars(env).update(saved)


def _hashable(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray) else plain(value)
    if isinstance(value, dict):
        value = list(value.items())
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value


def _refuse(wrapper: Any, reason: str) -> NoReturn:
    raise InputError(
        f"the wrapper {type(wrapper).__name__} {reason}, so it cannot be applied to the model; "
        "remove it, or load env.unwrapped for the model without any wrapper"
    ) from None
