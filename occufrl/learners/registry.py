"""Learners by name."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from occufrl import _inputs
from occufrl.errors import InputError
from occufrl.learners.base import NO_CYCLES, Learner
from occufrl.learners.knowledge import SetOptions
from occufrl.models.layered import MDP, require_any_mdp
from occufrl.models.layout import Layout

Recipe = TypeVar("Recipe", bound=Callable[..., Learner])


class _Entry(NamedTuple):
    recipe: Callable[..., Learner]
    transitions: str
    cycles: bool = False


_ENTRIES: dict[str, _Entry] = {}


def named(
    name: str, *, transitions: str = "known", cycles: bool = False, doc: str | None = None
) -> Callable[[Recipe], Recipe]:
    """Register `recipe(model, episodes, *, options...)`.

    With `transitions="known"` it gets the model, and with "unknown" only the layout. With "either"
    it gets whichever the user gave, or the layout if they say `transitions="unknown"`. `doc`
    is the docstring of a recipe that `partial` made. `cycles` says that it takes a `StationaryMDP`.
    A parameter `sets`, whose default is a `SetOptions`, stands for all of its fields.
    """

    def register(recipe: Recipe) -> Recipe:
        if doc is not None:
            recipe.__doc__ = doc
        _ENTRIES[name] = _Entry(recipe, transitions, cycles)
        return recipe

    return register


def learner_names() -> list[str]:
    """Every name that `make_learner` takes."""
    return list(_ENTRIES)


def learner_options(name: str) -> list[str]:
    """The options that `make_learner` takes for this learner."""
    entry = _ENTRIES[_inputs.one_of("learner", name, _ENTRIES)]
    parameters = list(inspect.signature(entry.recipe).parameters)[2:]
    options = [
        each for one in parameters for each in (SetOptions._fields if one == "sets" else [one])
    ]
    return [*options, "transitions"] if entry.transitions == "either" else options


def make_learner(
    name: str, mdp: MDP | Layout, *, episodes: int = 10_000, **options: Any
) -> Learner:
    """A named learner; docs/learners.md lists them. `episodes` only tunes the defaults."""
    valid = learner_options(name)
    for option in options:
        _inputs.one_of(f"option of {name}", option, valid)
    if not isinstance(mdp, Layout):
        require_any_mdp(mdp)
    episodes = _inputs.count("episodes", episodes)
    settings = {"episodes": episodes, **options}
    entry, layout = _ENTRIES[name], mdp if isinstance(mdp, Layout) else mdp.layout
    transitions = entry.transitions
    if transitions == "either":
        asked = options.pop("transitions", "unknown" if mdp is layout else "known")
        transitions = _inputs.one_of("value of transitions", asked, ("known", "unknown"))
        settings["transitions"] = transitions
    if layout.has_cycles and not entry.cycles:
        raise InputError(f"cannot make {name}: {NO_CYCLES}")
    if transitions == "known" and mdp is layout:
        raise InputError(f"{name} needs the transitions; give the model, not its layout")
    if sets := inspect.signature(entry.recipe).parameters.get("sets"):
        given = {field: options.pop(field) for field in SetOptions._fields if field in options}
        options["sets"] = sets.default._replace(**given)
    learner = entry.recipe(layout if transitions == "unknown" else mdp, episodes, **options)
    learner.name, learner.settings = name, settings
    return learner
