"""The record of a finished run.

Version 1 is an archive. Its header is `header_of`. Its data are `episode`, the recorded episodes,
and whichever of `CURVES` and `FIGURES` the run has. One more entry in either reaches the file, the
tables and the printed summary. It needs no new version, since older runs just lack it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from occufrl._inputs import Floats
from occufrl.learners import Learner
from occufrl.learners.policy_optimization import Uniform
from occufrl.models.layered import LayeredMDP
from occufrl.simulation import Run, Simulation
from occufrl.simulation.recorders import Movement, Recorder, UniformRegret, padded
from occufrl.storage import archive

FORMAT = archive.Format("run", version=1)


class Measure(NamedTuple):
    """A column of the results.

    `read(source, run)` gives its value, or None if the run has none. The source is what
    `recorder(learner, mdp)` made, or else the learner. A recorder of None leaves the measure out.

    The column is there if any run has a value, or `always`. A figure is also in the summary if
    `over_seeds` names a pandas aggregation, and is printed under `heading` in the format `form`.
    """

    read: Callable[[Any, Run], Any]
    recorder: Callable[[Learner, LayeredMDP], Recorder | None] | None = None
    always: bool = False
    dtype: str = "float64"
    over_seeds: str | None = None
    heading: str | None = None
    form: str = ""


def _bounds(learner: Learner, run: Run) -> Floats:
    return np.array([learner.regret_bound(int(mark)) for mark in run.curve.episodes], np.float64)


def _curve(name: str) -> Measure:
    return Measure(lambda _, run: run.curves.get(name))


def _constant_rate(learner: Learner, run: Run) -> float | None:
    eta = getattr(learner, "eta", None)
    return eta if isinstance(eta, float) else None


def _movement(learner: Learner, mdp: LayeredMDP) -> Movement | None:
    """None for uniform play, which is not meant to move, and where no policies are kept."""
    return None if isinstance(learner, Uniform) or mdp.layout.factored else Movement(learner, mdp)


#: A value for each recorded episode.
CURVES = {
    "regret": Measure(lambda _, run: run.curve.regret, always=True),
    "uniform": Measure(lambda own, _: own.values, lambda *_: UniformRegret(), always=True),
    "bound": Measure(_bounds, always=True),
    **{name: _curve(name) for name in ("dynamic_regret", "feasible_regret", "violation")},
}
#: One value a run.
FIGURES = {
    "eta": Measure(_constant_rate, always=True),
    "total_loss": Measure(lambda _, run: run.total_loss, always=True),
    "seconds": Measure(lambda _, run: run.seconds, always=True),
    "worst_residual": Measure(
        lambda _, run: run.worst_residual,
        always=True,
        over_seeds="max",
        heading="residual",
        form=".1e",
    ),
    "covered": Measure(lambda _, run: run.covered, always=True, dtype="boolean"),
    "moved": Measure(lambda own, _: own.moved, _movement),
}


def header_of(identity: str, label: str, seed: int) -> archive.Header:
    """Whose run or checkpoint a file is."""
    return {"experiment": identity, "learner": label, "seed": seed}


def recorders_for(learner: Learner, mdp: LayeredMDP) -> dict[str, Recorder]:
    """The recorders that the measures need, by the measure's name."""
    makers = {name: one.recorder for name, one in (CURVES | FIGURES).items() if one.recorder}
    return {name: own for name, make in makers.items() if (own := make(learner, mdp)) is not None}


def pack(header: archive.Header, simulation: Simulation, recorders: dict[str, Recorder]) -> bytes:
    """The file for a simulation that has finished with the recorders of `recorders_for`."""
    run = simulation.result()
    record: dict[str, Any] = {"episode": run.curve.episodes}
    for name, measure in (CURVES | FIGURES).items():
        source = recorders.get(name) if measure.recorder else simulation.learner
        if source is not None and (value := measure.read(source, run)) is not None:
            record[name] = value
    if simulation.delayed:  # the bounds are proven for immediate feedback
        record["bound"] = np.empty(0)
    for name in CURVES.keys() & record.keys():
        record[name] = padded(record[name], len(run.curve.episodes))
    return FORMAT.pack(header, record)
