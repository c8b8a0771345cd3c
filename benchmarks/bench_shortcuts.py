"""What each specialised method gains over the general one that would take its place."""

from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

import numpy as np

import occufrl as oc
from cyclic_instances import grid
from instances import standard_instances
from occufrl import passes
from occufrl.solving import factorising, response
from occufrl_solvers import newton, semismooth
from occufrl_solvers.newton import cyclic
from occufrl_solvers.newton_krylov import first_attempt
from timing import alternating, print_header, print_row

SOLVES = 10  # in one timing, so that patching does not count


def stepper(mdp, eta=1.0, **options):
    losses = np.random.default_rng(0).uniform(0, 10, mdp.layout.shape)
    return partial(oc.solve, oc.OccupancyPolytope(mdp), losses, eta=eta, **options)


def derivative(mdp):
    step, direction = stepper(mdp), np.random.default_rng(1).random(mdp.layout.shape)
    return lambda: step().derivative(direction)


def without(method):
    return lambda: patch.dict(cyclic.METHODS, {method: lambda search: iter(())})


def always_factorising():
    start = response.Response.__init__
    return patch.object(
        response.Response, "__init__", lambda *given, **_: start(*given, factorise=True)
    )


def slowdown(work, general):
    def timed(context):
        with context():
            for _ in range(SOLVES):
                work()

    works = partial(timed, nullcontext), partial(timed, general)
    for one in works:
        one()
    special, other = alternating(*works, rounds=3)
    return other / special


def main():
    instances = standard_instances()
    small = [instances[name] for name in ("random 5×5×3", "RiverSwim")]
    layered = [*small, instances["FrozenLake 8×8"]]
    grids = [oc.StationaryMDP(*grid(states), discount=0.9) for states in (36, 900)]
    shortcuts = {
        "the first attempt in one call": (
            map(stepper, small),
            lambda: patch.object(first_attempt, "_MOST_PAIRS", 0),
        ),
        "GMRES for a derivative": (map(derivative, layered), always_factorising),
        "the envelope factorisation": (
            (stepper(mdp, regularizer=oc.OnStates("shannon")) for mdp in layered),
            lambda: patch.object(factorising, "_MOST_BLOCK_ENTRIES", 0),
        ),
        "semismooth Newton on layers": (
            (stepper(mdp, regularizer="euclidean") for mdp in layered),
            lambda: patch.object(newton, "solve_quadratic", semismooth.solve_with_cycles),
        ),
        "Newton–Krylov with cycles": (map(stepper, grids), without("newton-krylov")),
        "nested Newton": (
            [stepper(oc.StationaryMDP(*grid(400), goal=399), eta=100.0)],
            without("nested newton"),
        ),
        "elimination without logs": (
            map(stepper, grids),
            lambda: patch.object(passes, "eliminate_masses", lambda *arrays: False),
        ),
    }
    print_header("The time without a shortcut, on each instance", "Shortcut", "Times as long")
    for name, (works, general) in shortcuts.items():
        print_row([name, ", ".join(f"{slowdown(work, general):.1f}×" for work in works)])


if __name__ == "__main__":
    main()
