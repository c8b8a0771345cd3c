"""Adversaries from names, and from whatever else may stand for one."""

import inspect
import math
from collections.abc import Callable
from typing import Any

from occufrl import _inputs
from occufrl.adversaries.base import Adversary
from occufrl.adversaries.reacting import Function, Reactive
from occufrl.adversaries.tables import (
    Bernoulli,
    Corrupted,
    Drifting,
    Fixed,
    Gap,
    Given,
    LowerBound,
    Switching,
)
from occufrl.environments import Environment
from occufrl.errors import InputError


def as_adversary(adversary: Any, shape: tuple[int, int]) -> Adversary:
    """An adversary, or the one that an environment, a function or an array stands for."""
    if isinstance(adversary, Adversary):
        return adversary
    if isinstance(adversary, Environment):
        return Fixed(adversary.losses)
    if callable(adversary):
        return Function(adversary)
    if isinstance(adversary, str):
        raise InputError(
            f"adversary is the name {adversary!r}; build it first, with "
            "oc.adversaries.make_adversary(name, env, episodes=...)"
        )
    tables = _inputs.floats("adversary", adversary)
    one_state_sequence = shape[0] == 1 and tables.ndim == 2 and len(tables) > 1
    return Given(tables) if tables.ndim == 3 or one_state_sequence else Fixed(tables)


def not_linear(name: str) -> str:
    return (
        f"the losses of the adversary {name} are not linear in the model's features; use source, "
        "fixed, bernoulli, switching, drifting or corrupted"
    )


def make_adversary(
    name: str, env: Environment, *, episodes: int, **options: Any
) -> Adversary | Environment:
    """A named adversary for an environment and a length of run; docs/experiments.md lists them."""
    if not isinstance(env, Environment):
        raise InputError(f"env must be an Environment, as load returns, not {type(env).__name__}")
    losses, episodes = env.losses, _inputs.count("episodes", episodes)
    fifth, quarter, root = map(math.ceil, (episodes / 5, episodes / 4, math.sqrt(episodes)))

    def switching(every: int = fifth) -> Adversary:
        return Switching([losses, 1 - losses], every=every)

    def drifting(every: int = quarter, seed: int = 0) -> Adversary:
        # A stream of its own: the environment `random` draws its losses from the same seeds.
        elsewhere = _inputs.generator(seed).spawn(1)[0].random(losses.shape)
        return Drifting([losses, elsewhere], every=every)

    def corrupted(budget: float = root) -> Adversary:
        return Corrupted(Bernoulli(losses), budget=budget)

    makers: dict[str, Callable[..., Adversary | Environment]] = {
        "source": lambda: env,
        "fixed": lambda: Fixed(losses),
        "bernoulli": lambda: Bernoulli(losses),
        "switching": switching,
        "drifting": drifting,
        "corrupted": corrupted,
        "gap": lambda gap=0.2, seed=0: Gap(env.mdp, gap=gap, seed=seed),
        "lower-bound": lambda seed=0: LowerBound(env.mdp, episodes=episodes, seed=seed),
        "reactive": lambda strength=1.0: Reactive(losses, strength=strength),
    }
    maker = makers[_inputs.one_of("adversary", name, makers)]
    if env.mdp.layout.factored and name in ("gap", "lower-bound", "reactive"):
        raise InputError(not_linear(name))
    valid = inspect.signature(maker).parameters
    if options and not valid:
        raise InputError(f"the adversary {name} takes no options")
    for option in options:
        _inputs.one_of(f"option of the adversary {name}", option, valid)
    return maker(**options)
