"""`occufrl compare`."""

import logging
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import occufrl as oc
from occufrl import _inputs, plots
from occufrl.cli.source import Limit, Request, budgets_of, describe, read_limits, with_source
from occufrl.experiments.grid import parse_named, parse_option
from occufrl.experiments.results import as_quantiles, summary_text
from occufrl.learners import learner_names, learner_options

_INTERRUPTED = 130


@with_source
def compare(
    request: Request,
    learner: Annotated[
        list[str] | None,
        typer.Option(
            help=f"One of {', '.join(learner_names())}; ftrl by default. Options of its own may "
            "follow, as in ftrl:eta=0.1,baseline=1. Repeatable.",
            metavar="NAME",
        ),
    ] = None,
    regularizer: Annotated[
        list[str] | None,
        typer.Option(
            help="shannon, tsallis, tsallis:ALPHA, log-barrier or euclidean. Repeatable.",
            metavar="NAME",
        ),
    ] = None,
    eta: Annotated[
        list[float] | None,
        typer.Option(help="A learning rate; by default the theory's. Repeatable."),
    ] = None,
    option: Annotated[
        list[str] | None,
        typer.Option(
            help="Any other option, such as feedback=aggregate, share=0.001 or width_scale=0.1. "
            "Repeat a name to try several values.",
            metavar="NAME=VALUE",
        ),
    ] = None,
    adversary: Annotated[
        str,
        typer.Option(
            help="source (its own losses), fixed, bernoulli, switching, drifting, corrupted, gap, "
            "lower-bound or reactive. Options may follow, as in corrupted:budget=500.",
            metavar="NAME",
        ),
    ] = "source",
    delay: Annotated[
        list[int] | None,
        typer.Option(help="Episodes played before a learner hears of one. Repeatable."),
    ] = None,
    limit: Limit = None,
    episodes: Annotated[int, typer.Option(help="Episodes in each run.")] = 10_000,
    block: Annotated[
        int | None, typer.Option(help="With --average, the steps in an episode; 100 by default.")
    ] = None,
    seeds: Annotated[int, typer.Option(help="Run the seeds 0 to N-1.", metavar="N")] = 5,
    tune: Annotated[
        bool,
        typer.Option(
            "--tune",
            help="Choose each learner's eta, gamma and baseline, unless given, on other seeds. "
            "Takes about ten more runs a learner.",
        ),
    ] = False,
    jobs: Annotated[int, typer.Option(help="Local processes that play the runs.")] = 1,
    scheduler: Annotated[
        str | None, typer.Option(help="Play the runs on this Dask scheduler.", metavar="ADDRESS")
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(
            help="The folder for runs, tables and plots; by default, one under results/ that is "
            "named after the experiment.",
            metavar="DIR",
        ),
    ] = None,
    log_log: Annotated[bool, typer.Option("--log-log", help="Plot on logarithmic axes.")] = False,
    quantiles: Annotated[
        tuple[float, float] | None,
        typer.Option(
            help="Shade between these quantiles of the seeds, as in 0.1 0.9.", metavar="LOW HIGH"
        ),
    ] = None,
    show_seeds: Annotated[
        bool, typer.Option("--show-seeds", help="Draw a thin line for each seed.")
    ] = False,
    plot: Annotated[
        list[Path] | None,
        typer.Option(help="Also write the plot to this .png, .svg or .pdf.", metavar="FILE"),
    ] = None,
) -> None:
    """Compare learners' regret on shared seeds, and write regret.csv and regret.png.

    Each learner runs at every combination of the options that it takes. The same command again
    continues where it stopped. A failed run is reported, and the command then exits with 1.
    """
    learners = learner or ["ftrl"]
    options: dict[str, Any] = {"regularizer": regularizer or [], "eta": eta or []}
    options["delay"] = delay or []
    taken = [name for one in learners for name in learner_options(parse_named(one)[0])]
    for name, value in map(parse_option, option or []):
        _inputs.one_of("option of these learners", name, dict.fromkeys([*taken, "delay"]))
        options.setdefault(name, []).append(value)
    if out == "":
        raise oc.InputError("--out is empty; give a folder, or leave it out")
    if quantiles:
        as_quantiles(quantiles)
    for file in plot or []:
        plots.format_of(file)
        in_out = out is not None and file.parent.resolve() == Path(out).resolve()
        if file.is_dir() or not (in_out or os.access(f"{file.parent}/", os.W_OK)):
            raise oc.InputError(f"cannot write {file}: give a file in an existing, writable folder")
    limits = read_limits(limit)
    env = request.open(limits)
    if limits:
        options["constraints"] = budgets_of(env, limits)
    # Dask logs a traceback for a lost scheduler, which `main` reports in one line.
    logging.getLogger("distributed.client").disabled = True
    try:
        with warnings.catch_warnings():
            for printed_below in (r".*, seed \d+, failed: ", ".* is at the edge of the range"):
                warnings.filterwarnings("ignore", printed_below)
            warnings.showwarning = lambda text, *_, **__: print(f"Note: {text}", file=sys.stderr)
            results = oc.compare(
                env,
                learners,
                adversary=adversary,
                episodes=episodes,
                block=block,
                seeds=seeds,
                tune=tune,
                jobs=jobs,
                scheduler=scheduler,
                out=out,
                under="results" if out is None else None,
                progress=True,
                **{name: values for name, values in options.items() if values},
            )
    except KeyboardInterrupt as interrupt:
        notes = getattr(interrupt, "__notes__", [])
        print("\nInterrupted.", *notes, "Run the same command again to resume.", file=sys.stderr)
        raise typer.Exit(_INTERRUPTED) from None

    folder = results.folder
    assert folder is not None
    if len(results.runs):
        figure = folder / "regret.png"
        look: dict[str, Any] = {"log": log_log, "quantiles": quantiles, "seeds": show_seeds}
        for file in [*([figure] if any(look.values()) else []), *(plot or [])]:
            plots.save(plots.regret(results, ax=plots.paper_axes(), **look), file)
        print(f"{describe(env)}\nAdversary: {adversary}. Regret after {episodes:,} episodes:\n")
        print(f"{summary_text(results)}\n")
        for note in results.notes[len(results.failures) :]:
            print(f"Note: {note}\n")
        print(f"Wrote {folder / 'regret.csv'} and {figure}")
    for failure in results.failures:
        print(f"Error: {failure}", file=sys.stderr)
    if results.failures:
        raise typer.Exit(1)
