"""`compare`: a grid of learners and settings over shared seeds."""

import inspect
import os
import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from occufrl import _inputs, plots
from occufrl.adversaries import as_adversary, make_adversary
from occufrl.environments import Environment, load
from occufrl.errors import InputError
from occufrl.experiments import grid, notes, tuning, workers
from occufrl.experiments.playing import Experiment, rehearse
from occufrl.experiments.results import Comparison, write_tables
from occufrl.experiments.running import Runner, interruptible
from occufrl.models.factored import FactoredMDP
from occufrl.models.features import Features
from occufrl.models.layered import MDP
from occufrl.solving import Budget
from occufrl.storage.fingerprint import fingerprint
from occufrl.storage.folder import Folder, slug
from occufrl.storage.manifest import Manifest, manifest_of, with_tuning

MAX_SEEDS = 100_000
MAX_EPISODES = 10**12


def compare(
    source: Environment | MDP | FactoredMDP | str,
    learners: Any = "ftrl",
    *,
    adversary: Any = None,
    episodes: int = 10_000,
    block: int | None = None,
    seeds: int | Iterable[int] = 5,
    tune: bool = False,
    jobs: int = 1,
    scheduler: str | None = None,
    out: str | os.PathLike[str] | None = None,
    under: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float = 5.0,
    progress: bool = False,
    **options: Any,
) -> Comparison:
    """Run every learner at every combination of the options that it takes, on the same seeds.

    - A learner is a name, or a function of the model that makes a `Learner`, or either of these
      paired with a dict of options of its own. `learners` is one, a list, or a dict by label.
    - An option, such as `eta` or `regularizer`, is a value, a list of values, or a dict by label.
    - `adversary` is a name or anything that `run` takes. By default it is the source's own losses.
    - `delay` is an option of every learner, and goes to `run`.
    - `constraints=[budget, ...]` scores every run, and goes to the learners that take it.
    - With average reward an episode is `block` steps, 100 by default, of a walk that never resets.
    - `seeds` is a list, or N for 0 to N − 1.
    - `tune` chooses each setting's `eta`, `gamma` and `baseline`, where it has them and they are
      not given, on other seeds. That takes about ten more runs a setting.
    - `jobs` local processes play the runs, or else the workers of the Dask `scheduler`.
    - `out` is a folder that keeps the runs, so that the same call continues where it stopped.
      `under` instead makes one inside that folder, named after the experiment.

    A run that fails is left out with a warning, and listed in `failures`. The result's `notes`
    also say which learners barely moved, and whose confidence set missed the true kernel.
    """
    episodes, jobs = _inputs.count("episodes", episodes), _inputs.count("jobs", jobs)
    if episodes > MAX_EPISODES:
        raise InputError(f"episodes must be at most {MAX_EPISODES:,}, not {episodes:,}")
    if out is not None and under is not None:
        raise InputError("give either out= or under=, not both")
    if scheduler is not None and jobs > 1:
        raise InputError("give either jobs or a scheduler, whose own workers play the runs")
    if tune not in (True, False):
        raise InputError(f"tune must be True or False, not {tune!r}")
    seeds = _seeds(seeds)
    if tune and not set(seeds).isdisjoint(tuning.SEEDS):
        raise InputError(f"tuning uses the seeds {tuning.SEEDS}, so report on others")
    interval = _inputs.nonnegative("checkpoint_seconds", checkpoint_seconds)
    budgets = _shared_budgets(options)
    own_names = list(inspect.signature(compare).parameters)[2:-1]
    settings = grid.expand(learners, options, own_names)
    if block is not None and any("block" in one.open_options() for one in settings):
        # As with `delay`, a user's function that names the option gets it instead.
        settings, block = grid.expand(learners, options | {"block": block}, own_names), None
    mdp, adversary, about = _arena(source, adversary, episodes)
    if block is not None:
        about["block"] = block = _inputs.count("block", block)
    if budgets:
        about["constraints"] = fingerprint(budgets)
        settings = [_under(setting, budgets) for setting in settings]
    manifest = manifest_of(about, seeds, [one.described(tuned=bool(tune)) for one in settings])
    identity = manifest["identity"]
    experiment = Experiment(mdp, adversary, settings, episodes, identity, interval, budgets, block)

    if under is not None:
        out = Path(under) / f"{slug(Path(about['source']).name)}-{experiment.identity[:8]}"
    folder = None if out is None else Folder(Path(out).expanduser(), manifest)
    if folder:
        folder.check()
    with ExitStack() as stack:
        stop_if_asked = stack.enter_context(interruptible(folder))
        if scheduler is not None or jobs > 1:
            workers.for_travel(experiment)  # refuses what cannot travel, before a folder is made
        searches = [tuning.Search(setting, mdp, episodes) for setting in settings if tune]
        rehearse(_with_choices(experiment, [one.start for one in searches]) if tune else experiment)
        stop_if_asked()
        client = None if scheduler is None else stack.enter_context(workers.connect(scheduler))
        runner = Runner(jobs, client, progress, stop_if_asked)
        if folder:
            stack.enter_context(folder.held())
            manifest = folder.manifest
        if tune and "tuning" not in manifest:
            play = partial(_play_trials, runner, experiment, about, folder)
            manifest = with_tuning(manifest, tuning.SEEDS, tuning.choose(searches, play))
            if folder:
                folder.amend(manifest)
        if tune:
            outcomes = manifest["tuning"]["settings"]
            choices = [outcomes[setting.label]["chosen"] for setting in settings]
            experiment = _with_choices(experiment, choices)
        comparison = runner.complete(experiment, manifest, folder)
        if folder:
            _publish(comparison, folder.path)
    if folder and folder.other_software:
        warnings.warn(
            f"some runs in {folder.path} were made or begun with other versions of occufrl or of "
            "its dependencies; they are kept, and each run's file records the versions that "
            "finished it",
            stacklevel=2,
        )
    for problem in (*comparison.failures, *notes.about_edges(manifest)):
        warnings.warn(str(problem), stacklevel=2)
    return comparison


def _shared_budgets(options: dict[str, Any]) -> list[Budget] | None:
    """Take a plain list of budgets out of the options. A list of lists stays an axis."""
    given = options.get("constraints")
    if isinstance(given, list | tuple) and all(isinstance(one, Budget) for one in given):
        return list(options.pop("constraints")) or None
    return None


def _under(setting: grid.Setting, budgets: list[Budget]) -> grid.Setting:
    takes = "constraints" in setting.open_options()
    return setting.with_options({"constraints": budgets}) if takes else setting


def _with_choices(experiment: Experiment, choices: list[tuning.Choice]) -> Experiment:
    pairs = zip(experiment.settings, choices, strict=True)
    return replace(experiment, settings=[setting.with_options(one) for setting, one in pairs])


def _play_trials(
    runner: Runner,
    experiment: Experiment,
    about: Manifest,
    folder: Folder | None,
    trials: list[grid.Setting],
    episodes: int,
    seeds: list[int],
) -> Comparison:
    """A round of tuning, as an experiment of its own inside the folder."""
    described = [trial.described() for trial in trials]
    manifest = manifest_of(about | {"episodes": episodes}, seeds, described)
    identity = manifest["identity"]
    experiment = replace(experiment, settings=trials, episodes=episodes, identity=identity)
    if folder is None:
        return runner.complete(experiment, manifest, None)
    inner = folder.for_trials(manifest)
    with inner.held():
        results = runner.complete(experiment, manifest, inner)
    folder.other_software |= inner.other_software
    return results


def _arena(source: Any, adversary: Any, episodes: int) -> tuple[Any, Any, Manifest]:
    """The model, the adversary as `run` takes it, and what the folder records about them."""
    if isinstance(source, Features):
        raise InputError(source._why_not_tabular)
    if not isinstance(source, Environment | MDP | FactoredMDP):
        source = load(source)
    env = source if isinstance(source, Environment) else None
    mdp = source.mdp if isinstance(source, Environment) else source
    adversary = "source" if adversary is None else adversary
    shown = "given" if hasattr(adversary, "__len__") else grid.spelling(adversary)
    if isinstance(adversary, str):
        shown, (name, options) = adversary, grid.parse_named(adversary)
        if env is None and (mdp.layout.factored or name not in ("gap", "lower-bound")):
            raise InputError(
                "a model has no losses of its own; give an Environment as the source, or an "
                "adversary that is not built from the source's losses"
            )
        stage = env or Environment(mdp, mdp.layout.uniform_policy)
        adversary = make_adversary(name, stage, episodes=episodes, **options)
    elif adversary is env:
        shown = "source"
    if not isinstance(adversary, Environment):
        adversary = as_adversary(adversary, env.losses.shape if env else mdp.layout.shape)
    about = {
        "source": env.name if env else "model",
        "horizon": f"∞ ({mdp._ending()})" if mdp.layout.has_cycles else mdp.layout.horizon,
        "model": fingerprint(mdp),
        "adversary": shown,
        "losses": fingerprint(adversary),
        "episodes": episodes,
    }
    return mdp, adversary, about


def _seeds(seeds: int | Iterable[int]) -> list[int]:
    if isinstance(seeds, Iterable) and not isinstance(seeds, str):
        listed = sorted(_inputs.count("a seed", seed, least=0) for seed in seeds)
        if not listed or len(set(listed)) < len(listed):
            raise InputError(f"seeds must be a count, or a list of different seeds, not {listed}")
        return listed
    if _inputs.count("seeds", seeds) > MAX_SEEDS:
        raise InputError(f"seeds counts the runs of each setting: at most {MAX_SEEDS:,}")
    return list(range(int(seeds)))


def _publish(comparison: Comparison, folder: Path) -> None:
    write_tables(comparison, folder)
    if len(comparison.runs):
        for measure in ("regret", "feasible_regret", "violation"):
            if measure in comparison.curves:
                drawn = plots.regret(comparison, ax=plots.paper_axes(), measure=measure)
                plots.save(drawn, folder / f"{measure}.png")
        if plots.varies_eta(comparison):
            plots.save(plots.regret_by_eta(comparison, ax=plots.paper_axes()), folder / "eta.png")
