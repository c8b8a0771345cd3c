"""Filling the cache of compiled code, by using each feature once on a tiny model."""

import signal
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import suppress
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

from occufrl.confidence import ConfidenceSet
from occufrl.environments import Environment, load
from occufrl.errors import InputError
from occufrl.experiments.sweep import compare
from occufrl.learners.registry import learner_names, learner_options
from occufrl.objectives import Distance
from occufrl.polytopes import OccupancyPolytope
from occufrl.progress import progress_bar
from occufrl.regularizers import CausalEntropy, Tsallis
from occufrl.solving import Budget, solve
from occufrl.solving.compiled_step import compiling_everything
from occufrl.solving.many import solve_many

_ENDINGS: tuple[dict[str, Any], ...] = ({"discount": 0.9}, {"average": True}, {"goal": 2})


def compile_ahead(jobs: int | None) -> Path:
    """Compile in so many processes, or on every core. Returns the folder of the cache."""
    from occufrl.jit.machine_code import cores

    folder, tasks = _cache_folder(), _tasks()
    # Ctrl-C ends the others silently, and is this process's to report.
    end_on_interrupt = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with (
        ProcessPoolExecutor(
            min(jobs or cores(), len(tasks)), get_context("spawn"), end_on_interrupt
        ) as pool,
        progress_bar(len(tasks), "feature", shown=True) as advance,
    ):
        try:
            for done in as_completed([pool.submit(_quietly, task) for task in tasks]):
                done.result()
                advance(1)
        finally:
            pool.shutdown(cancel_futures=True)
    return folder


def _tasks() -> list[Callable[[], None]]:
    # Processes that need the same function take turns, so unlike tasks come first.
    return [
        partial(_learn, "anytime-ftrl"),
        partial(_solve_with_unknown_kernel, "pairs"),
        partial(_solve_with_unknown_kernel, "triples"),
        *(partial(_solve, **ending) for ending in _ENDINGS),
        partial(_solve, horizon=3),
        partial(_solve_with_unknown_kernel, "pairs", discount=0.9),
        partial(_solve_with_unknown_kernel, "triples", discount=0.9),
        *(partial(_learn, name) for name in learner_names()),
    ]


def _quietly(task: Callable[[], None]) -> None:
    from occufrl.jit.announcing import keep_quiet

    keep_quiet()
    with warnings.catch_warnings(action="ignore"), compiling_everything():
        task()


def _cache_folder() -> Path:
    from occufrl.jit.cache import Cache
    from occufrl.jit.vectors import copy

    try:
        folder = Path(Cache(copy.__wrapped__).cache_path)  # type: ignore[attr-defined]
    except (RuntimeError, AttributeError):
        raise InputError(
            "compiled code cannot be kept; set NUMBA_CACHE_DIR to a writable folder, and leave "
            "NUMBA_DISABLE_JIT unset"
        ) from None
    return folder.parents[2 if folder.name == "__pycache__" else 0]


class _OwnRegularizer(Tsallis):
    """A subclass inherits no closed forms, so it takes the path of a user's own regularizer."""


def _river(**ending: Any) -> Environment:
    return load("riverswim", states=3, **ending or {"horizon": 3})


def _solve(**ending: Any) -> None:
    env = _river(**ending)
    polytope, losses = OccupancyPolytope(env.mdp), env.losses
    step = solve(polytope, losses, eta=1)
    cost = np.random.default_rng(0).random(losses.shape)
    budget = Budget(cost, (polytope.minimize(cost).value + (step.occupancy * cost).sum()) / 2)
    step.derivative(losses)
    solve_many(polytope, [losses] * 8, eta=1)
    for options in (
        {"regularizer": Tsallis(), "previous": step},
        {"regularizer": _OwnRegularizer()},
        {"regularizer": "euclidean"},
        {"regularizer": "euclidean", "eta": 1},
        {"eta": 1e8},
        {"regularizer": CausalEntropy()},
        {"constraints": [budget]},
        {"objective": Distance(step.occupancy)},
    ):
        with suppress(InputError):  # this kind of model does not take it
            solve(polytope, losses, **{"eta": 1e3} | options)


def _solve_with_unknown_kernel(on: str, **ending: Any) -> None:
    env = _river(**ending)
    for kind in ("box", "l1"):
        polytope = ConfidenceSet(env.mdp.layout, episodes=10, kind=kind).polytope
        polytope.minimize(env.losses)
        polytope.minimize(env.losses, pessimistic=True)
        with suppress(InputError):
            solve(polytope, env.losses, eta=1, on=on)


def _learn(name: str) -> None:
    """A run alone and runs in lanes, on each kind of model that the learner takes."""
    unknown = [f"{name}:transitions=unknown"] if "transitions" in learner_options(name) else []
    for env in (_river(), _river(horizon=1), _river(discount=0.9)):
        for learner in (name, *unknown):
            with suppress(InputError):
                for seeds in (1, 4):
                    compare(env, [learner], episodes=20, seeds=seeds, progress=False)
