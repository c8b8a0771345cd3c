"""`occufrl validate`."""

from contextlib import suppress
from typing import Annotated, Any

import typer

import occufrl as oc
from occufrl._inputs import Floats
from occufrl.cli.source import Request, describe, printed_warnings, with_source
from occufrl.environments.libraries import toy_text
from occufrl.models.layered import require_any_mdp
from occufrl.validation import validate_confidence
from occufrl.validation.limits import checked_episodes, checked_trials
from occufrl.validation.sampling import episode_length

# With more possible transitions than this, the confidence sets are given the true support.
_MAX_FULL_SUPPORT = 200_000
# Without a horizon, the default number of episodes takes about this many steps at most.
_STEPS = 20_000_000


@with_source
def validate(
    request: Request,
    episodes: Annotated[
        float | None,
        typer.Option(help="Episodes to sample: 100000, or 5000 with --live.", metavar="N"),
    ] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Also play the real Gymnasium environment.")
    ] = False,
    trials: Annotated[
        float,
        typer.Option(
            help="Confidence sets to build, each from its share of the episodes.", metavar="N"
        ),
    ] = 20,
    kind: Annotated[str, typer.Option(help="The confidence set: box or l1.")] = "box",
    delta: Annotated[float, typer.Option(help="How often a set may miss.")] = 0.05,
    width_scale: Annotated[
        float, typer.Option(help="Scales the sets' widths; below 1 it voids their guarantee.")
    ] = 1.0,
    false_alarm: Annotated[
        float, typer.Option(help="The chance that each test fails a right model.")
    ] = 0.001,
    seed: Annotated[int, typer.Option(help="The seed of the samples.")] = 0,
    policy: Annotated[
        str | None,
        typer.Option(help="Follow the policy in this table, and print its value.", metavar="FILE"),
    ] = None,
) -> None:
    """Check the occupancy polytope and the confidence polytope against Monte Carlo episodes.

    The episodes follow the uniform policy, or the one of --policy. A failed check exits with 1.
    """
    source, trials = request.source, checked_trials(trials)
    if live and not toy_text.is_id(source):
        raise oc.InputError(f"--live needs a Gymnasium id such as FrozenLake-v1, not {source}")
    env = request.open()
    mdp: Any = require_any_mdp(env.mdp)
    if live and (request.discount is not None or request.goal or request.average):
        raise oc.InputError(
            "--live plays whole episodes as they are; leave out --discount, --goal and --average"
        )
    played, heading = mdp.uniform_policy, describe(env)
    if policy is not None:
        with printed_warnings():
            played = oc.load_policy(policy, mdp)
        heading += f"\n\n{_value(env, played)}"
    options: dict[str, Any] = {"false_alarm": false_alarm, "progress": True}
    if mdp.layout.has_cycles:
        if episodes is None:
            episodes = max(100, min(100_000, _STEPS // episode_length(mdp, played)))
        found = oc.validate(
            mdp, played, episodes=checked_episodes(episodes, 1), seed=seed, **options
        )
        print(f"{heading}\n\nOccupancy polytope {found!r}")
        print("\nThe check of a confidence polytope needs a horizon, so none is made.")
        raise typer.Exit(0 if found.passed else 1)
    if episodes is None:
        episodes = 5000 if live else 100_000
    episodes = checked_episodes(episodes, mdp.horizon, live=live)
    large = mdp.n_states * mdp.n_actions * max(mdp.layout.layer_sizes) > _MAX_FULL_SUPPORT
    confidence = oc.ConfidenceSet(
        mdp.layout,
        episodes=episodes,
        kind=kind,
        delta=delta,
        width_scale=width_scale,
        support=mdp.kernel if large else None,
    )
    known = oc.validate(mdp, played, episodes=episodes, seed=seed, **options)
    print(f"{heading}\n\nOccupancy polytope {known!r}", flush=True)
    share = max(1, episodes // trials)
    unknown = validate_confidence(
        mdp, confidence, played, episodes=share, trials=trials, seed=seed + 1, **options
    )
    print(f"\nConfidence polytope{' on the true support' if large else ''} {unknown!r}")
    passed = known.passed and unknown.passed
    if live:
        real = oc.bridge.validate(env, source, played, episodes=episodes, seed=seed + 2, **options)
        print(f"\nLive environment {real!r}")
        passed = passed and real.passed
    if not passed:
        raise typer.Exit(1)


def _value(env: oc.Environment, policy: Floats) -> str:
    occupancy = env.mdp.occupancy(policy)
    figures = {"total reward": env.total_reward(occupancy)}
    with suppress(oc.InputError):  # a cycle that pays leaves no best
        figures["best total reward"] = env.best_total_reward
    figures |= {f"cost {name}": float((occupancy * cost).sum()) for name, cost in env.costs.items()}
    return "\n".join(f"{name:<18} {value:.10g}" for name, value in figures.items())
