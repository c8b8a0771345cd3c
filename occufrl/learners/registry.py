"""Learners by name."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from occufrl import _inputs
from occufrl.errors import InputError
from occufrl.learners.base import NO_CYCLES, Learner
from occufrl.learners.knowledge import SetOptions
from occufrl.models.factored import FactoredMDP
from occufrl.models.features import Features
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
    With "features" it gets `Features` or a layout.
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
    name: str, mdp: MDP | FactoredMDP | Features | Layout, *, episodes: int = 10_000, **options: Any
) -> Learner:
    """A named learner; docs/learners.md lists them. `episodes` only tunes the defaults."""
    valid = learner_options(name)
    for option in options:
        _inputs.one_of(f"option of {name}", option, valid)
    episodes, entry = _inputs.count("episodes", episodes), _ENTRIES[name]
    settings, transitions = {"episodes": episodes, **options}, entry.transitions
    if transitions == "either":
        usual = "unknown" if isinstance(mdp, Layout | FactoredMDP) else "known"
        asked = options.pop("transitions", usual)
        transitions = _inputs.one_of("value of transitions", asked, ("known", "unknown"))
        settings["transitions"] = transitions
    model = _shown(name, mdp, transitions)
    if sets := inspect.signature(entry.recipe).parameters.get("sets"):
        given = {field: options.pop(field) for field in SetOptions._fields if field in options}
        options["sets"] = sets.default._replace(**given)
    learner = entry.recipe(model, episodes, **options)
    learner.name, learner.settings = name, settings
    return learner


def _shown(name: str, mdp: Any, transitions: str) -> MDP | Features | Layout:
    """What the recipe may know of the model."""
    if isinstance(mdp, FactoredMDP):
        known = transitions == "known"
        mdp = mdp._tabular if known else mdp.features if transitions == "features" else mdp.layout
    if transitions == "features" and isinstance(mdp, Features):
        return mdp
    layout = mdp if isinstance(mdp, Layout) else require_any_mdp(mdp).layout
    if layout.has_cycles and not _ENTRIES[name].cycles:
        raise InputError(f"cannot make {name}: {NO_CYCLES}")
    if transitions != "known":
        return layout
    if mdp is layout:
        raise InputError(f"{name} needs the transitions; give the model, not its layout")
    return require_any_mdp(mdp)
