"""The results of a sweep, as tables."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from occufrl import _html, _inputs
from occufrl._files import replacing, spreadsheet_text
from occufrl._inputs import Floats
from occufrl._late import pd
from occufrl.errors import InputError
from occufrl.experiments import latex
from occufrl.experiments.notes import NO_REGRET, about_edges, about_learning, about_seeds
from occufrl.learners.base import State
from occufrl.storage.folder import Folder
from occufrl.storage.manifest import Manifest, Task, read_manifest, tasks_of
from occufrl.storage.run_file import CURVES, FIGURES, Measure

if TYPE_CHECKING:
    from pandas import DataFrame


class Failure(NamedTuple):
    learner: str
    seed: int
    error: str
    traceback: str

    def __str__(self) -> str:
        return f"{self.learner}, seed {self.seed}, failed: {self.error}"


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The finished runs of a sweep. In both tables, `learner` is the label of a setting.

    `curves` has a row for each run and recorded episode, with its `regret`, the regret of `uniform`
    play on the same losses, and the theory's `bound`; its `dynamic_regret`; and under budgets its
    `feasible_regret` and `violation`. `runs` has a row for each run.
    `experiment` is the record of the settings that the folder keeps as experiment.json.
    """

    curves: "DataFrame"
    runs: "DataFrame"
    experiment: Manifest
    failures: tuple[Failure, ...]
    folder: Path | None

    def _repr_html_(self) -> str:
        caption = f"{self.title}, {self.experiment['episodes']:,} episodes"
        header, *rows = _summary_cells(self)
        notes = (f"<p>{_html.escaped(note)}</p>" for note in self.notes)
        return _html.table(caption, header, rows) + "".join(notes)

    def __repr__(self) -> str:
        return "\n".join([self.title, summary_text(self), *self.notes])

    @property
    def title(self) -> str:
        """The source, the horizon and the losses, in a line."""
        about = self.experiment
        losses = "its own" if about["adversary"] == "source" else about["adversary"]
        tuned = ", tuned" if "tuning" in about else ""
        return f"{about['source']}, H = {about['horizon']}, {losses} losses{tuned}"

    @property
    def notes(self) -> list[str]:
        """What the tables lack or hide: failures, stray seeds, idle learners, missed kernels."""
        asked = len(self.experiment["settings"]) * len(self.experiment["seeds"])
        missing = asked - len(self.runs) - len(self.failures)
        unfinished = [f"{missing} of {asked} runs have not finished."] if missing else []
        learning = about_learning(self.experiment, self.runs, self.summary())
        hidden = *about_seeds(self.runs), *learning, *about_edges(self.experiment)
        return [*map(str, self.failures), *unfinished, *hidden]

    def bands(
        self,
        *,
        confidence: float = 0.95,
        measure: str = "regret",
        quantiles: tuple[float, float] | None = None,
    ) -> "DataFrame":
        """For each learner and episode, the mean `regret` and its interval from `low` to `high`.

        The interval is Student's t over the seeds. With one seed there is none, and it is NaN.
        `measure` names another curve to take the interval of. With `quantiles`, such as (0.1, 0.9),
        `low` and `high` are those quantiles of the seeds instead.
        """
        tail = (1 + _inputs.fraction("confidence", confidence)) / 2
        if _inputs.one_of("measure", measure, CURVES) not in self.curves:
            raise InputError(
                f"these runs have no {measure}; feasible_regret and violation need constraints="
            )
        groups = self.curves.groupby(["learner", "episode"], sort=False)
        means = [name for name in CURVES if name in self.curves]
        table = groups[means].mean()
        seeds = groups.size()
        half = stdtrit(np.where(seeds > 1, seeds - 1, np.nan), tail) * groups[measure].sem()
        table = table.assign(seeds=seeds, low=table[measure] - half, high=table[measure] + half)
        if quantiles is not None:
            low, high = map(groups[measure].quantile, as_quantiles(quantiles))
            table = table.assign(low=low, high=high)
        return table[list(dict.fromkeys(["seeds", "regret", "low", "high", *means]))].reset_index()

    def summary(self, *, confidence: float = 0.95) -> "DataFrame":
        """One row a learner: the last row of `bands`, and how the runs went.

        `exponent` is the slope of ln(mean regret) against ln(episode) from T/10 to T. It is NaN
        unless the regret is positive there. `worst_seed` is the largest regret of any seed.
        With tuning, `tuned` has the values chosen.
        """
        bands, episodes = self.bands(confidence=confidence), self.experiment["episodes"]
        late = bands[bands["episode"] >= episodes / 10].groupby("learner", sort=False)
        runs = self.runs.groupby("learner", sort=False)
        final = bands[bands["episode"] == episodes].drop(columns="episode").set_index("learner")
        tuned = {}
        if tuning := self.experiment.get("tuning"):
            tuned["tuned"] = [choice_text(tuning["settings"][one]["chosen"]) for one in final.index]
        return final.assign(
            exponent=[
                _exponent(rows["episode"].to_numpy(), rows["regret"].to_numpy()) for _, rows in late
            ],
            eta=runs["eta"].first(),
            seconds_per_episode=runs["seconds"].mean() / episodes,
            **{
                name: runs[name].agg(figure.over_seeds)
                for name, figure in FIGURES.items()
                if figure.over_seeds and name in self.runs
            },
            **tuned,
            worst_seed=runs["regret"].max(),
        )

    def to_latex(self, *, confidence: float = 0.95, measure: str = "regret") -> str:
        """A booktabs table of each learner's final mean ± its interval, and its worst seed."""
        bands = self.bands(confidence=confidence, measure=measure)
        final = bands[bands["episode"] == self.experiment["episodes"]].set_index("learner")
        worst = self.runs.groupby("learner")[measure].max()
        rows = [
            (label, row["seeds"], row[measure], row["high"] - row[measure], worst[label])
            for label, row in final.iterrows()
        ]
        return latex.table(measure.replace("_", " ").capitalize(), confidence, rows)


def as_quantiles(quantiles: Any) -> Floats:
    """Two checked quantiles, the lower first."""
    pair = _inputs.floats("quantiles", quantiles)
    if pair.shape != (2,) or not 0 <= pair[0] < pair[1] <= 1:
        raise InputError(
            f"quantiles must be two rising numbers from 0 to 1, as in (0.1, 0.9), not {quantiles}"
        )
    return pair


def choice_text(choice: Mapping[str, float]) -> str:
    """Tuned values, as they follow a learner's name."""
    return ",".join(f"{name}={choice[name]:g}" for name in sorted(choice)) or "defaults"


def summary_text(results: Comparison) -> str:
    """The summary as aligned columns, for a terminal."""
    rows = _summary_cells(results)
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows
    )


def _summary_cells(results: Comparison) -> list[list[str]]:
    summary = results.summary()
    intervals = (
        f"{_html.text(row.low)} to {_html.text(row.high)}" if row.seeds > 1 else "-"
        for row in summary.itertuples()
    )

    def cells(values: Any, form: str = "") -> list[str]:
        return [_html.text(value, form) for value in values]

    columns = {
        "learner": list(summary.index),
        "seeds": cells(summary["seeds"]),
        "regret": cells(summary["regret"]),
        "95% interval": list(intervals),
        "worst seed": cells(summary["worst_seed"]),
        **{name: cells(summary[name]) for name in CURVES if name in summary},
        "exponent": cells(summary["exponent"], ".2f"),
        "eta": cells(summary["eta"], ".3g"),
        "ms/episode": cells(1000 * summary["seconds_per_episode"], ".3g"),
        **{
            figure.heading or name: cells(summary[name], figure.form)
            for name, figure in FIGURES.items()
            if figure.over_seeds and name in summary
        },
        **({"tuned": cells(summary["tuned"])} if "tuned" in summary else {}),
    }
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def _exponent(episodes: Floats, regret: Floats) -> float:
    if len(episodes) < 3 or not np.all(regret > NO_REGRET * episodes):
        return float("nan")
    return float(np.polyfit(np.log(episodes), np.log(regret), 1)[0])


def assemble(
    manifest: Manifest,
    records: Mapping[Task, State],
    failures: tuple[Failure, ...],
    folder: Path | None,
) -> Comparison:
    rows = [records[task] for task in sorted(records)]
    runs = pd.DataFrame(
        {
            "learner": [manifest["settings"][task.setting]["label"] for task in sorted(records)],
            "seed": [task.seed for task in sorted(records)],
            "regret": np.array([row["regret"][-1] for row in rows]),
            **{
                name: pd.Series([row.get(name) for row in rows], dtype=FIGURES[name].dtype)
                for name in _columns(FIGURES, rows)
            },
            **{
                name: np.array([row[name][-1] if name in row else np.nan for row in rows])
                for name in _columns(CURVES, rows)
                if not CURVES[name].always
            },
        }
    )
    owners = runs.loc[runs.index.repeat([len(row["episode"]) for row in rows]), ["learner", "seed"]]
    columns = {
        name: np.concatenate([row.get(name, row["episode"] * np.nan) for row in rows] or [[]])
        for name in ("episode", *_columns(CURVES, rows))
    }
    return Comparison(
        owners.reset_index(drop=True).assign(**columns), runs, manifest, failures, folder
    )


def _columns(measures: Mapping[str, Measure], records: list[State]) -> list[str]:
    return [
        name
        for name, measure in measures.items()
        if measure.always or any(name in record for record in records)
    ]


def load_comparison(folder: str | os.PathLike[str]) -> Comparison:
    """The runs that have finished in a folder of `compare`. Nothing is run or written."""
    path = Path(folder).expanduser()
    manifest = read_manifest(path)
    saved = {task: Folder(path, manifest).run(task) for task in tasks_of(manifest)}
    return assemble(manifest, {task: run for task, run in saved.items() if run}, (), path)


def write_tables(comparison: Comparison, folder: Path) -> None:
    tables: dict[str, Any] = {
        "regret.csv": comparison.curves,
        "summary.csv": comparison.summary().reset_index(),
    }
    for name, table in tables.items():
        cells = table.assign(learner=table["learner"].map(spreadsheet_text))
        with replacing(folder / name) as temporary:
            cells.to_csv(temporary, index=False, lineterminator="\n")
