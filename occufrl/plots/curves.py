"""Figures of a comparison: regret against the episode, and against the learning rate."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from occufrl._late import mpl
from occufrl.errors import InputError
from occufrl.plots.figures import GREY, axes_or_new, finish

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

# Lines have markers so that they also differ in grey print.
_MARKERS = "osD^vPX*"
_UNIFORM: dict[str, Any] = {"linestyle": "--", "color": GREY, "linewidth": 1.2, "marker": ""}


@runtime_checkable
class Results(Protocol):
    """What the plots read of a `Comparison`."""

    @property
    def title(self) -> str: ...
    @property
    def runs(self) -> "DataFrame": ...
    @property
    def curves(self) -> "DataFrame": ...
    @property
    def experiment(self) -> dict[str, Any]: ...
    def bands(
        self,
        *,
        confidence: float = ...,
        measure: str = ...,
        quantiles: tuple[float, float] | None = ...,
    ) -> "DataFrame": ...
    def summary(self, *, confidence: float = ...) -> "DataFrame": ...


def regret(
    results: Results,
    *,
    ax: "Axes | None" = None,
    log: bool = False,
    bound: bool = True,
    uniform: bool = True,
    confidence: float = 0.95,
    measure: str = "regret",
    quantiles: tuple[float, float] | None = None,
    seeds: bool = False,
    legend: bool = True,
) -> "Axes":
    """Mean regret with its confidence band, on linear or log-log axes.

    With `quantiles`, such as (0.1, 0.9), the band lies between those quantiles of the seeds, and
    (0, 1) reaches from the best seed to the worst. `seeds=True` adds a thin line for each seed.

    Uniform play is dashed, and each learner's proven bound is dotted in its colour. Linear axes
    fit the learners' curves, and leave out a bound that lies wholly above them.

    `measure` draws "dynamic_regret", "feasible_regret" or "violation" instead, with no references.
    """
    bands = _checked(results).bands(confidence=confidence, measure=measure, quantiles=quantiles)
    if seeds not in (True, False):
        raise InputError(f"seeds must be True or False, not {seeds!r}")
    if measure != "regret":
        bands = bands.assign(regret=bands[measure]).dropna(subset="regret")
        bound = uniform = False
    ax, means = axes_or_new(ax), {}
    learners = dict(list(bands.groupby("learner", sort=False)))
    shown = [bands[["episode", "regret"]], bands[["episode", "high"]]]
    for index, (label, rows) in enumerate(learners.items()):
        spacing, episodes = (0.1 * index / len(learners), 0.1), rows["episode"]
        [means[label]] = ax.plot(episodes, rows["regret"], markevery=spacing, **_marker(index))
        colour = means[label].get_color()
        ax.fill_between(episodes, rows["low"], rows["high"], color=colour, alpha=0.18, linewidth=0)
        if seeds:
            own = results.curves[results.curves["learner"] == label]
            each = own.pivot(index="episode", columns="seed", values=measure)
            ax.plot(each.index, each, "-", color=colour, linewidth=0.4, alpha=0.5, zorder=1.5)
            shown.append(own[["episode", measure]])
    log = log and bool((bands["regret"] > 0).any())
    if log:
        ax.set_xscale("log")
        ax.set_yscale("log", nonpositive="clip")
    else:
        ax.set_xmargin(0)
        ax.update_datalim([(0, 0)])
        ax.set_ylim(auto=True)
        ax.autoscale_view()
        lowest = ax.dataLim.y0 if seeds or quantiles else bands["regret"].min()
        ax.set_ylim(ax.get_ylim()[0] if lowest < 0 else 0, ax.get_ylim()[1])

    entries = list(means.items())
    if uniform:
        rows = max(learners.values(), key=lambda rows: rows["seeds"].iloc[0])
        entries.append(("uniform play", ax.plot(rows["episode"], rows["uniform"], **_UNIFORM)[0]))
    ceiling = np.inf if log else ax.get_ylim()[1]
    if bound and (bounded := [k for k, rows in learners.items() if rows["bound"].min() < ceiling]):
        for label in bounded:
            rows = learners[label]
            ax.plot(rows["episode"], rows["bound"], ":", color=means[label].get_color())
        entries.append(("theory's bound", ax.plot([], [], ":", color=GREY)[0]))
    if log:
        # A band that reaches zero would stretch a logarithmic axis without end.
        positive = bands["regret"][bands["regret"] > 0]
        ax.set_ylim(bottom=max(positive.min() / 2, positive.max() * 1e-7))
    ax.set(xlabel="episode", ylabel=measure.replace("_", " "))
    note = _about_seeds(bands["seeds"], confidence, quantiles)
    return finish(ax, results.title, entries, np.vstack(shown), note, legend)


def regret_by_eta(
    results: Results, *, ax: "Axes | None" = None, confidence: float = 0.95, legend: bool = True
) -> "Axes":
    """Final regret against a constant η, with one line for the settings that differ only in η.

    A tuned result also shows the best trial at each η: solid dots for the trials that ran to the
    end, and hollow ones for the short trials, whose regret is that of fewer episodes.
    """
    families = rate_families(_checked(results), confidence)
    trials = list(_trials(results))
    if not families and not trials:
        raise InputError("no learner here has a constant eta; compare with eta=[...] or tune=True")
    ax, entries, colours = axes_or_new(ax), list[tuple[str, Any]](), {}
    episodes, shown = results.experiment["episodes"], []
    for index, (label, rows) in enumerate(families.items()):
        half = (rows["high"] - rows["regret"]).fillna(0)
        bars = ax.errorbar(rows["eta"], rows["regret"], half, capsize=2, **_marker(index))
        entries.append((label, bars))
        colours[label] = bars.lines[0].get_color()
        shown.append(np.c_[rows["eta"], rows["regret"] + half])
    for label, length, points in trials:
        look: dict[str, Any] = {"marker": ".", "linewidth": 0.8, "color": colours.get(label)}
        if length < episodes:
            look |= {"linestyle": ":", "markerfacecolor": "none", **_marker(episodes // length)}
        [line] = ax.plot(*points.T, **look)
        colours[label] = line.get_color()
        entries.append((f"{label}, trials of {length:,} episodes", line))
        shown.append(points)
    level = results.summary()["uniform"].mean()
    entries.append(("uniform play", ax.axhline(level, **_UNIFORM)))
    after = "the last episode" if trials else f"{episodes:,} episodes"
    ax.set(xscale="log", xlabel="learning rate η", ylabel=f"regret after {after}")
    note = _about_seeds(results.summary()["seeds"], confidence, None)
    shown.append([[ax.get_xlim()[0], level]])
    return finish(ax, results.title, entries, np.vstack(shown), note, legend)


def rate_families(results: Results, confidence: float = 0.95) -> dict[str, Any]:
    """The summary's rows that have a constant η, in order of η, by their label without it."""
    family_of = {setting["label"]: setting["family"] for setting in results.experiment["settings"]}
    rows = results.summary(confidence=confidence).dropna(subset="eta")
    return {name: own.sort_values("eta") for name, own in rows.groupby(family_of, sort=False)}


def varies_eta(results: Results) -> bool:
    """Whether `regret_by_eta` would draw a line, and not only single points."""
    return any(len(rows) > 1 for rows in rate_families(results).values()) or any(_trials(results))


def _trials(results: Results) -> Iterator[tuple[str, int, Any]]:
    """For each tuned setting and length of trial, the least regret at each η, in order of η."""
    for label, outcome in results.experiment.get("tuning", {}).get("settings", {}).items():
        least: dict[int, dict[float, float]] = {}
        for trial in outcome["trials"]:
            rate = trial["options"].get("eta", outcome.get("default_eta"))
            if rate is not None and trial["regret"] is not None:
                own = least.setdefault(trial.get("episodes", results.experiment["episodes"]), {})
                own[rate] = min(trial["regret"], own.get(rate, np.inf))
        for length in sorted(least, reverse=True):
            if len(least[length]) > 1:
                yield label, length, np.array(sorted(least[length].items()))


def _checked(results: Results) -> Results:
    if not isinstance(results, Results):
        raise InputError(f"give the result of compare, not {type(results).__name__}")
    if not len(results.runs):
        raise InputError("no run has finished, so there is nothing to plot")
    return results


def _marker(index: int) -> dict[str, Any]:
    size = mpl.rcParams["lines.markersize"] * 2 / 3
    return {"marker": _MARKERS[index % len(_MARKERS)], "markersize": size}


def _about_seeds(seeds: Any, confidence: float, quantiles: tuple[float, float] | None) -> str:
    if seeds.max() == 1:
        return "one seed"
    counted = f"{seeds.min()} to {seeds.max()}" if seeds.min() < seeds.max() else seeds.max()
    if quantiles is None:
        return f"mean of {counted} seeds, {100 * confidence:g}% interval"
    return f"mean of {counted} seeds, quantiles {quantiles[0]:g} to {quantiles[1]:g}"
