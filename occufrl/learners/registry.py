"""Learners by name."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from occufrl import _inputs
from occufrl.errors import InputError
from occufrl.learners.base import NO_CYCLES, Learner
from occufrl.learners.knowledge import SET_OPTIONS
from occufrl.models.factored import FactoredMDP
from occufrl.models.features import Features
from occufrl.models.layered import MDP, require_any_mdp
from occufrl.models.layout import Layout

Recipe = TypeVar("Recipe", bound=Callable[..., Learner])


class _Entry(NamedTuple):
    recipe: Callable[..., Learner]
    transitions: str
    cycles: bool
    one_layer: bool


_ENTRIES: dict[str, _Entry] = {}


def named(
    name: str,
    *,
    transitions: str = "known",
    cycles: bool = False,
    one_layer: bool = False,
    doc: str | None = None,
) -> Callable[[Recipe], Recipe]:
    """Register `recipe(model, episodes, *, options...)`.

    With `transitions="known"` it gets the model, and with "unknown" only the layout. With "either"
    it gets whichever the user gave, or the layout if they say `transitions="unknown"`.
    With "features" it gets `Features` or a layout.

    `cycles` says that it takes a `StationaryMDP`, and `one_layer` that it takes only bandits.
    `doc` is the docstring of a recipe that `partial` made. A parameter `**sets` stands for the
    options of a `ConfidenceSet`.
    """

    def register(recipe: Recipe) -> Recipe:
        if doc is not None:
            recipe.__doc__ = doc
        _ENTRIES[name] = _Entry(recipe, transitions, cycles, one_layer)
        return recipe

    return register


def learner_names() -> list[str]:
    """Every name that `make_learner` takes."""
    return list(_ENTRIES)


def learner_options(name: str) -> list[str]:
    """The options that `make_learner` takes for this learner."""
    entry = _ENTRIES[_inputs.one_of("learner", name, _ENTRIES)]
    parameters = list(inspect.signature(entry.recipe).parameters)[2:]
    options = [each for one in parameters for each in (SET_OPTIONS if one == "sets" else [one])]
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
    learner = entry.recipe(_shown(name, mdp, transitions), episodes, **options)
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
    if layout.horizon > 1 and _ENTRIES[name].one_layer:
        raise InputError(
            f"{name} is a bandit learner and needs a model of one layer, such as "
            f"LayeredMDP.bandit(n_actions), but this one has {layout.horizon}; try po or ftrl"
        )
    return require_any_mdp(mdp)
