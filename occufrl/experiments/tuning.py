"""Choosing each setting's η, γ and baseline on seeds of their own.

Many candidates play the beginning of a run, and only the best go on, as in successive halving.
Each round is an experiment like any other. docs/experiments.md has the range and the cost.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from inspect import Parameter
from numbers import Real
from statistics import fmean
from typing import Any, NamedTuple

from occufrl.experiments.grid import Setting
from occufrl.experiments.results import Comparison, choice_text
from occufrl.models.layered import MDP

#: Beyond any count of seeds, so that adding seeds to a folder changes no choice.
SEEDS = [1_000_000, 1_000_001]

_COARSE_STEPS = (0, 2, -2, 4, 6, 8)  # in factors of √10
_LOWEST_STEP, _HIGHEST_STEP = -4, 10
_VALUES = {"baseline": (0.0, 0.5, 1.0), "gamma": (0.0, 0.001, 0.01, 0.1)}
_SHORTEST = 30  # episodes
# Regrets tie if they differ by less than these shares of the least one and of the defaults'.
_TIE, _TIE_OF_DEFAULTS = 0.02, 0.001

Choice = dict[str, float]


class Round(NamedTuple):
    """Trials that play the first `episodes` of the run with this seed."""

    choices: list[Choice]
    episodes: int
    seed: int


class Search:
    """The trials of one setting. `start` has the values that its maker cannot do without."""

    def __init__(self, setting: Setting, mdp: MDP, episodes: int) -> None:
        self._setting, self._mdp, self._episodes = setting, mdp, episodes
        self._open = setting.open_options()
        guesses = {"eta": _rounded(episodes**-0.5), "gamma": 0.0, "baseline": 0.0}
        self.start = {k: v for k, v in guesses.items() if self._open.get(k) is Parameter.empty}
        rate = self._own_rate()
        self._scheduled = callable(rate)
        rate = rate(episodes) if self._scheduled else rate
        self._centre = float(rate) if isinstance(rate, Real) and float(rate) > 0 else None
        self._chosen = self.start
        # For each choice and length of trial, the regret on each seed.
        self._trials: dict[tuple[str, int], tuple[Choice, dict[int, float]]] = {}

    def rounds(self) -> Iterator[Round]:
        """What to play next, once the last round has been recorded."""
        whole, (first, second) = self._episodes, SEEDS
        eighth, quarter = (max(whole // part, min(whole, _SHORTEST)) for part in (8, 4))
        field = self._distinct(self._coarse())
        if len(self._distinct([*field, *self._varied(self.start, *_VALUES)])) < 2:
            return
        yield Round(field, eighth, first)
        field = self._ranked(field, eighth)[:3]
        yield Round(field, quarter, first)
        for name in _VALUES:
            field = self._distinct([*field, *self._varied(self._ranked(field, quarter)[0], name)])
            yield Round(field, quarter, first)
        # A short run favours a large η, so whole runs move it until both neighbours are worse.
        field = self._ranked(field, quarter)[: 2 if self._centre is None else 1]
        more = self._distinct([*field, *self._neighbours(field[0])[:1]])
        while more:
            field = self._distinct([*field, *more])
            yield Round(more, whole, second)
            best = self._ranked(field, whole, second)[0]
            more = [one for one in self._distinct(self._neighbours(best)) if one not in field][:1]
        field = self._ranked(field, whole, second)[:2]
        yield Round(field, whole, first)
        self._chosen = self._ranked(field, whole)[0]

    def unplayed(self, wanted: Round) -> list[Choice]:
        """The round's choices that have no regret yet."""
        return [c for c in wanted.choices if wanted.seed not in self._regrets(c, wanted.episodes)]

    def trial(self, choice: Choice) -> Setting:
        """The setting with these values, under a label of its own."""
        label = f"{self._setting.label} with {choice_text(choice)}"
        own = self._setting.with_options(choice)
        return own._replace(name=label, shown={}, planned=self._episodes)

    def record(self, played: Round, results: Comparison) -> None:
        """Note each trial's regret, which is infinite if its run failed."""
        regrets = dict(zip(results.runs["learner"], results.runs["regret"], strict=True))
        for choice in self.unplayed(played):
            regret = regrets.get(self.trial(choice).label, math.inf)
            self._regrets(choice, played.episodes)[played.seed] = float(regret)

    def outcome(self) -> dict[str, Any]:
        """The setting's entry under `tuning` in a manifest."""
        trials = [
            {
                "options": choice,
                "episodes": episodes,
                "seeds": len(regrets),
                "regret": mean if (mean := fmean(regrets.values())) < math.inf else None,
            }
            for (_, episodes), (choice, regrets) in self._trials.items()
        ]
        rate = None if self._scheduled else self._centre
        found = {"chosen": self._chosen, "edges": self._edges(), "trials": trials}
        return found | {"default_eta": rate}

    def _coarse(self) -> Iterator[Choice]:
        """Each coarse η with the defaults, and with two estimates that have a baseline.

        A default γ suits the default η, and can hide all that a larger one would gain.
        """
        unbiased = (self._narrowed(baseline=1.0, gamma=gamma) for gamma in _VALUES["gamma"][:2])
        centred = self._narrowed(baseline=0.5, gamma=0.01)
        for others in (self.start, next(filter(self._accepted, unbiased), self.start), centred):
            yield others
            yield from (others | self._rate(step) for step in _COARSE_STEPS)

    def _varied(self, choice: Choice, *names: str) -> list[Choice]:
        return [choice | {k: value} for k in names if k in self._open for value in _VALUES[k]]

    def _neighbours(self, choice: Choice) -> list[Choice]:
        """The choice with the next smaller η, and with the next larger."""
        others, step = {k: value for k, value in choice.items() if k != "eta"}, self._step(choice)
        steps = [one for one in (step - 1, step + 1) if _LOWEST_STEP <= one <= _HIGHEST_STEP]
        return [self.start | others | self._rate(one) for one in steps]

    def _ranked(self, field: list[Choice], episodes: int, seed: int | None = None) -> list[Choice]:
        """The best first. Of those that tie for the best, the nearest to the defaults leads."""

        def regret(choice: Choice) -> float:
            regrets = self._regrets(choice, episodes)
            return fmean(regrets.values()) if seed is None else regrets[seed]

        least = min(map(regret, field))
        tie = least + _TIE * abs(least) + _TIE_OF_DEFAULTS * episodes * self._default_slope()
        return sorted(field, key=lambda c: (max(regret(c), tie), abs(self._step(c)), len(c)))

    def _default_slope(self) -> float:
        """The regret per episode of the first trial, which is that of the defaults."""
        (_, episodes), (_, regrets) = next(iter(self._trials.items()))
        return abs(regrets[SEEDS[0]]) / episodes if regrets[SEEDS[0]] < math.inf else 0.0

    def _regrets(self, choice: Choice, episodes: int) -> dict[int, float]:
        return self._trials.setdefault((choice_text(choice), episodes), (choice, {}))[1]

    def _edges(self) -> dict[str, str]:
        """The values that kept improving up to the end of their range."""
        ends = {_LOWEST_STEP: "smallest", _HIGHEST_STEP: "largest"}
        sides = {"eta": ends.get(self._step(self._chosen))}
        sides["gamma"] = "largest" if self._chosen.get("gamma") == max(_VALUES["gamma"]) else None
        return {name: side for name, side in sides.items() if side}

    def _distinct(self, choices: Iterable[Choice]) -> list[Choice]:
        """Those that the learner takes, once each."""
        return list(filter(self._accepted, {choice_text(one): one for one in choices}.values()))

    def _step(self, choice: Choice) -> int:
        if self._centre is None:
            return 0
        return round(2 * math.log10(choice.get("eta", self._centre) / self._centre))

    def _narrowed(self, **values: float) -> Choice:
        return self.start | {name: values[name] for name in values if name in self._open}

    def _rate(self, step: int) -> Choice:
        if self._centre is None or not (step or self._scheduled):
            return {}
        return {"eta": _rounded(self._centre * 10 ** (step / 2))}

    def _accepted(self, choice: Choice) -> bool:
        # Such as a γ with full feedback. A learner that cannot be made at all fails its own runs.
        with suppress(Exception):
            self._setting.with_options(choice).make(self._mdp, self._episodes)
            return True
        return False

    def _own_rate(self) -> Any:
        """The default η. Unless it is a number or a schedule, the learner sets its own."""
        if "eta" not in self._open or not self._accepted(self.start):
            return None
        rate = self.start.get("eta", self._open["eta"])
        if not isinstance(rate, Real):
            learner = self._setting.with_options(self.start).make(self._mdp, self._episodes)
            rate = getattr(learner, "eta", None)
        return rate


def choose(
    searches: list[Search], play: Callable[[list[Setting], int, list[int]], Comparison]
) -> list[Any]:
    """Each search's outcome. `play` runs some settings for a number of episodes, on some seeds."""
    plans = {search: search.rounds() for search in searches}
    waiting = {search: next(plan, None) for search, plan in plans.items()}
    while due := {search: wanted for search, wanted in waiting.items() if wanted}:
        _, episodes, seed = next(iter(due.values()))
        due = {
            search: wanted
            for search, wanted in due.items()
            if (wanted.episodes, wanted.seed) == (episodes, seed)
        }
        trials = [one.trial(c) for one, wanted in due.items() for c in one.unplayed(wanted)]
        results = play(trials, episodes, [seed]) if trials else None
        for search, wanted in due.items():
            if results is not None:
                search.record(wanted, results)
            waiting[search] = next(plans[search], None)
    return [search.outcome() for search in searches]


def _rounded(rate: float) -> float:
    """Short enough to be typed again."""
    return float(f"{rate:.2g}")
