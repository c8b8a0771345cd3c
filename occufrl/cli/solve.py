"""`occufrl solve`."""

import json
import math
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import occufrl as oc
from occufrl._files import checked_suffix, checked_target
from occufrl.cli.source import (
    Limit,
    Request,
    budgets_of,
    describe,
    ending_of,
    printed_warnings,
    read_limits,
    with_source,
)
from occufrl.models.layered import require_any_mdp
from occufrl.offline import Estimate, SafePlan
from occufrl.plots.drawing import figure_options
from occufrl.plots.figures import PLOT_SUFFIXES
from occufrl.storage.saving import MODEL_SUFFIXES, TABLE_SUFFIXES


@with_source
def solve(
    request: Request,
    eta: Annotated[float, typer.Option(help="The learning rate; larger is greedier.")] = 1.0,
    regularizer: Annotated[
        str, typer.Option(help="shannon, tsallis, tsallis:ALPHA, log-barrier or euclidean.")
    ] = "shannon",
    solver: Annotated[
        str, typer.Option(help="auto, newton, bregman, ecos, scs, clarabel or a plug-in.")
    ] = "auto",
    limit: Limit = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    save_step: Annotated[
        Path | None, typer.Option(help="Write the policy and the occupancy (.csv or .tsv).")
    ] = None,
    save_model: Annotated[
        Path | None, typer.Option(help="Write the model (.npz, .json or .graphml).")
    ] = None,
    draw: Annotated[
        Path | None, typer.Option(help="Draw the step's occupancy (.png, .svg or .pdf).")
    ] = None,
    save_policy: Annotated[
        Path | None,
        typer.Option(help="Write the step's policy or, with --log, the safe one (.csv or .tsv)."),
    ] = None,
) -> None:
    """Solve one FTRL step on the source's mean losses, and print its certificate.

    With --log, also print the reward that the safe plan guarantees.
    """
    outputs = (save_step, save_policy, save_model, draw)
    formats = (TABLE_SUFFIXES, TABLE_SUFFIXES, MODEL_SUFFIXES, PLOT_SUFFIXES)
    for suffixes, path in zip(formats, outputs, strict=True):
        if path is not None:
            _check_output(path, suffixes, inputs=[request.source, request.start, request.rewards])
    limits = read_limits(limit)
    env = request.open(limits)
    require_any_mdp(env.mdp)
    polytope, budgets = oc.OccupancyPolytope(env.mdp), budgets_of(env, limits)
    with printed_warnings():
        options: dict[str, Any] = {"eta": eta, "regularizer": regularizer, "solver": solver}
        step = oc.solve(polytope, env.losses, constraints=budgets, **options)
        safe = _safe_plan(env, budgets, needed=save_policy is not None)
    if save_policy is not None:
        oc.save(oc.policy_table(safe or step), save_policy)
    if draw is not None:
        from matplotlib.figure import Figure

        ax = Figure(**figure_options(env.mdp)).subplots()
        oc.plots.save(oc.draw(env.mdp, step.occupancy, ax=ax), draw, dpi=150)
    if save_step is not None:
        oc.save(step, save_step)
    if save_model is not None:
        oc.save(env, save_model)
    measured = step.residual is not None and math.isfinite(step.residual)
    figures: dict[str, object] = {
        "total_reward": env.total_reward(step.occupancy),
        "best_total_reward": env.best_total_reward,
        "gap": step.gap,
        "residual": step.residual if measured else None,
        "solver": step.solver,
        "iterations": step.iterations,
    }
    spent = {column: float((step.occupancy * env.costs[column]).sum()) for column in limits}
    if budgets:
        best = polytope.minimize(env.losses, constraints=budgets)
        figures["best_within_limits"] = env.total_reward(best.occupancy)
    if request.log:
        figures["guaranteed_reward"] = safe and safe.guaranteed_reward
    if as_json:
        figures |= {"costs": spent} if spent else {}
        print(json.dumps(figures | ending_of(env) | {"reward_map": vars(env.reward_map)}))
        return
    print(describe(env))
    for name, value in figures.items():
        digits = 2 if name in ("gap", "residual") else 10
        text = f"{value:.{digits}g}" if isinstance(value, float) else str(value)
        print(f"{name.replace('_', ' '):<19}{text}")
    for column, amount in spent.items():
        print(f"{'cost ' + column:<18} {amount:.10g} of {limits[column]:.10g}")


def _safe_plan(env: oc.Environment, budgets: list[oc.Budget], *, needed: bool) -> SafePlan | None:
    """None if the source is no log, or if the log is too short to guarantee the limits."""
    try:
        return env.safe_plan(constraints=budgets) if isinstance(env, Estimate) else None
    except oc.InputError as error:
        if needed:
            raise
        warnings.warn(str(error), stacklevel=1)
        return None


def _check_output(path: Path, suffixes: Sequence[str], inputs: list[str | None]) -> None:
    checked_suffix(path, suffixes)
    checked_target(path)
    if path.exists() and any(one and os.path.exists(one) and path.samefile(one) for one in inputs):
        raise oc.InputError(f"{path} is an input of this command; write to another file")
