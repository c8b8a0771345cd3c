"""From learners and lists of options to the settings that a sweep runs."""

import difflib
import inspect
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from occufrl import _inputs
from occufrl.errors import InputError
from occufrl.learners import Learner, learner_options, make_learner
from occufrl.models.features import Features
from occufrl.models.layered import MDP
from occufrl.regularizers import Regularizer, Tsallis, as_regularizer
from occufrl.storage.fingerprint import fingerprint

Maker = str | Callable[..., Learner]

_LEARNER_STREAM = 2**31  # a spawn key that no stream of a simulation has


class Setting(NamedTuple):
    """One learner with one value for each option. `shown` has those values as text."""

    name: str
    maker: Maker
    options: dict[str, Any]
    shown: dict[str, str]
    planned: int | None = None  # the episodes that its learner expects, if its runs stop early

    @property
    def label(self) -> str:
        return label_of(self.name, self.shown)

    @property
    def delay(self) -> Any:
        """The delay of its runs. A function that names the option `delay` gets it instead."""
        return 0 if _names_delay(self.maker) else self.options.get("delay", 0)

    def make(self, mdp: MDP, episodes: int, seed: int = 0) -> Learner:
        """A fresh learner for the run with this seed."""
        options, episodes = dict(self.options), self.planned or episodes
        if not _names_delay(self.maker):
            options.pop("delay", None)
        # A function's own default, as in `lambda mdp, seed=s: ...`, is the user's choice.
        default = self.open_options().get("seed", 0)
        if default is None or default is inspect.Parameter.empty:
            options["seed"] = learner_seed(seed)
        if isinstance(self.maker, str):
            return make_learner(self.maker, mdp, episodes=episodes, **options)
        if "episodes" in inspect.signature(self.maker).parameters:
            options["episodes"] = episodes
        return self.maker(mdp, **options)

    def open_options(self) -> dict[str, Any]:
        """The options that the user left unset, with a function's defaults, or None for a name."""
        if isinstance(self.maker, str):
            defaults = dict.fromkeys(learner_options(self.maker))
        else:
            bound = self.maker.keywords if isinstance(self.maker, partial) else {}
            defaults = {
                one.name: one.default
                for one in list(inspect.signature(self.maker).parameters.values())[1:]
                if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)
                and one.name not in bound
            }
        return {name: value for name, value in defaults.items() if name not in self.options}

    def with_options(self, options: Mapping[str, Any]) -> "Setting":
        """The setting with more options, under the same label."""
        return self._replace(options={**self.options, **options})

    def described(self, *, tuned: bool = False) -> dict[str, Any]:
        """The setting's entry in a manifest."""
        without_eta = {name: text for name, text in self.shown.items() if name != "eta"}
        return {
            "label": self.label,
            "family": label_of(self.name, without_eta),
            "learner": spelling(self.maker),
            "options": {
                name: value if isinstance(value, int | float | None) else spelling(value)
                for name, value in self.options.items()
            },
            "digest": fingerprint((self.maker, self.options, *["tuned"] * tuned)),
        }


def learner_seed(seed: int) -> int:
    """The seed of a run's learner. The run's own would repeat the draws of a model or adversary."""
    return int(np.random.SeedSequence(seed, spawn_key=(_LEARNER_STREAM,)).generate_state(1)[0])


def label_of(name: str, shown: Mapping[str, str]) -> str:
    words = (text if key == "regularizer" else f"{key}={text}" for key, text in shown.items())
    return " ".join([name, *words])


def parse_option(text: str) -> tuple[str, Any]:
    """NAME=VALUE, where the value is a number, true, false, null or a word."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals and value):
        raise InputError(f"an option must be written NAME=VALUE, as in baseline=1, not {text!r}")
    name = name.replace("-", "_")
    if value.lower() in ("true", "false", "null"):
        return name, json.loads(value.lower())
    for kind in (int, float):
        with suppress(ValueError):
            return name, kind(value)
    return name, value


def parse_named(text: str) -> tuple[str, dict[str, Any]]:
    """NAME, or NAME:OPTION=VALUE,OPTION=VALUE."""
    name, _, listed = text.partition(":")
    pairs = [parse_option(one) for one in listed.split(",")] if listed else []
    if len(dict(pairs)) < len(pairs):
        raise InputError(f"{text!r} gives an option twice; give each once")
    return name.strip(), dict(pairs)


def expand(learners: Any, shared: Mapping[str, Any], also_valid: list[str]) -> list[Setting]:
    """Every learner with every combination of its own options and the shared ones that it takes."""
    entries = list(_entries(learners))
    if not entries:
        raise InputError("give at least one learner")
    takers = [[*_options_taken(maker, [*shared, *own]), "delay"] for _, maker, own in entries]
    for option in shared:
        if not any(option in taken for taken in takers):
            names = ", ".join(dict.fromkeys(_name_of(maker) for _, maker, _ in entries))
            valid = list(dict.fromkeys(name for taken in takers for name in taken))
            nearest = difflib.get_close_matches(option, valid + also_valid, n=1)
            advice = f"did you mean {nearest[0]!r}?" if nearest else "leave it out."
            raise InputError(
                f"{option!r} is not an option of {names}; {advice} "
                f"The options are: {', '.join(valid) or 'none'}"
            )

    settings: dict[tuple[str, str], Setting] = {}
    for (label, maker, own), taken in zip(entries, takers, strict=True):
        for option in own:
            _inputs.one_of(f"option of {_name_of(maker)}", option, taken)
        given = {option: shared[option] for option in shared if option in taken} | own
        order = sorted(given, key=lambda name: (name != "regularizer", name != "eta", name))
        axes = [_axis(option, given[option]) for option in order]
        for choice in product(*axes):
            options = {option: value for option, (_, value) in zip(order, choice, strict=True)}
            # The user's label already stands for the options that come with it and do not vary.
            shown = {
                option: text
                for option, axis, (text, _) in zip(order, axes, choice, strict=True)
                if label is None or option not in own or len(axis) > 1
            }
            setting = Setting(label or _name_of(maker), maker, options, shown)
            settings[setting.label, fingerprint((maker, options))] = setting

    seen: Counter[str] = Counter()
    distinct = []
    for (label, _), setting in settings.items():
        seen[label] += 1
        suffix = f" #{seen[label]}" if seen[label] > 1 else ""
        distinct.append(setting._replace(name=setting.name + suffix))
    return distinct


def _entries(learners: Any) -> Iterator[tuple[str | None, Maker, dict[str, Any]]]:
    """The user's label, the maker and its own options, for each learner."""
    if isinstance(learners, Mapping):
        labelled: list[Any] = [(str(label), entry) for label, entry in learners.items()]
    else:
        several = isinstance(learners, list | tuple) and not _has_options(learners)
        labelled = [(None, entry) for entry in (learners if several else [learners])]
    for label, entry in labelled:
        maker, own = entry if _has_options(entry) else (entry, {})
        if isinstance(maker, str):
            maker, inline = parse_named(maker)
            own = inline | dict(own)
        elif not callable(maker):
            raise InputError(
                "each run needs a fresh learner, so give a name or a function of the model that "
                f"makes one, not {maker!r}"
            )
        yield label, maker, dict(own)


def _has_options(entry: Any) -> bool:
    return isinstance(entry, list | tuple) and len(entry) == 2 and isinstance(entry[1], Mapping)


def _options_taken(maker: Maker, offered: list[str]) -> list[str]:
    if isinstance(maker, str):
        return learner_options(maker)
    parameters = list(inspect.signature(maker).parameters.values())[1:]
    if any(one.kind is one.VAR_KEYWORD for one in parameters):
        return offered
    return [one.name for one in parameters if one.name != "episodes"]


def _names_delay(maker: Maker) -> bool:
    return not isinstance(maker, str) and "delay" in inspect.signature(maker).parameters


def _name_of(thing: Any) -> str:
    if isinstance(thing, str):
        return thing
    if isinstance(thing, partial):
        return _name_of(thing.func)
    return str(getattr(thing, "__name__", type(thing).__name__)).strip("<>")


def _axis(option: str, given: Any) -> list[tuple[str, Any]]:
    """The values of an option, each with the text that stands for it in labels."""
    if isinstance(given, Mapping):
        axis = [(str(text), _normal(option, value)) for text, value in given.items()]
    else:
        several = isinstance(given, list | tuple | range) or getattr(given, "ndim", 0) == 1
        values = [_normal(option, value) for value in (given if several else [given])]
        axis = [(spelling(value), value) for value in values]
    if not axis:
        raise InputError(f"{option} is an empty list; give it at least one value")
    return axis


def _normal(option: str, value: Any) -> Any:
    """One form for the ways to write the same value."""
    if option == "regularizer" and isinstance(value, str):
        return as_regularizer(value)
    if option == "eta" and isinstance(value, Real):
        return _inputs.positive("eta", value)
    return value.item() if isinstance(value, np.generic) else value


def spelling(value: Any) -> str:
    """A value as the command line spells it, or else a short name for it."""
    if isinstance(value, Regularizer):
        # Labels are stored, so a regularizer that gains a name must keep its `repr` here.
        for name in ("shannon", "tsallis", "log-barrier", "euclidean"):
            if value == as_regularizer(name):
                return name
        return f"tsallis:{value.alpha:g}" if type(value) is Tsallis else repr(value)
    if isinstance(value, Features):
        return "given"
    if value is None:
        return "default"
    if isinstance(value, float):
        return f"{value:g}"
    return str(value) if isinstance(value, int) else _name_of(value)
