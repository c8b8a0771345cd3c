"""The step on pairs over a confidence polytope, by an entropic proximal point method.

ψ does not see the kernel, so the best row jumps where two next states' values tie. Each row is
therefore smoothed toward a centre, and Newton's method finds v at ever lower temperatures.

- `knapsacks` writes boxes and balls in one form, and `state` holds the arrays.
- `rows` fills the smoothed rows, and `forward` turns v into a policy and its masses, in logs.
- `jacobian` linearises the flow equations and factorises them, at O(H·S³·A) in all.
- `centres` moves the centres to the rows, which removes the smoothing's bias.
- `stages` solves one stage, predicts the next, and sets the temperatures.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from occufrl.polytopes.geometry.pairs import Pairs
from occufrl.polytopes.geometry.points import NOTHING
from occufrl.polytopes.geometry.rescaling import Rescaled
from occufrl.solving import Answer, Floats, Point, Problem
from occufrl_solvers.methods import in_turn

__all__ = ["pairs_obstacle", "solve_pairs"]

# The relative error that the method aims for at each state, and the best that doubles allow.
_ACCURACY, _FINEST = 1e-9, 1e-15
# Sizes of the cost in units of qφ″ at q = 1: one that needs no continuation, and a cautious one.
_EASY_COST, _TINY_COST = 30.0, 0.1
_MAX_BLOCK_ENTRIES = 50_000_000  # in each triangle, 400 MB


def pairs_obstacle(problem: Problem) -> str | None:
    """Why `solve_pairs` cannot take a problem with a steep regularizer, or None."""
    layers = problem.network.layers
    if int(layers[-1]) ** 2 > _MAX_BLOCK_ENTRIES:
        sizes = np.diff(layers).astype(float)
        if sizes[1:] @ (sizes[:-1] + sizes[1:] / 2) > _MAX_BLOCK_ENTRIES:
            return (
                f"pairs over a confidence polytope with {len(sizes)} layers of up to "
                f'{sizes.max():.0f} states (on="triples" needs far less memory)'
            )
    return None


def solve_pairs(problem: Problem) -> Iterator[Answer]:
    """The answers of ever more cautious starts, and last of all those that did not converge."""
    unfinished: list[Answer] = []
    methods = {name: partial(method, unfinished) for name, method in METHODS.items()}
    return in_turn(methods | {"unfinished proximal point": lambda _: iter(unfinished)}, problem)


def _directly(unfinished: list[Answer], problem: Problem) -> Iterator[Answer]:
    if problem.warm_start is not None:
        yield from _run(unfinished, problem, math.inf, start=problem.warm_start)
    entropic = problem.regularizer.powers and not problem.regularizer.powers.exponents.any()
    yield from _run(unfinished, problem, math.inf if entropic else _EASY_COST)


def _from_known_kernel(unfinished: list[Answer], problem: Problem) -> Iterator[Answer]:
    """From the step for one kernel inside the set, which is near if the set is narrow."""
    from occufrl_solvers.newton.masses import Masses

    net = problem.network
    found = Masses.of(problem)._replace(network=net, sets=None).attempt(NOTHING, _ACCURACY)
    if found.converged:
        answer = found.answer._replace(log_transitions=np.log(net.out_probability))
        yield from _run(unfinished, problem, math.inf, start=problem.geometry.follow(answer))


def _in_other_units(unfinished: list[Answer], problem: Problem) -> Iterator[Answer]:
    geometry, powers = problem.geometry, problem.regularizer.powers
    assert isinstance(geometry, Pairs) and powers is not None
    if (rare := geometry.rescaled(problem.cost, powers)) is not None:
        yield from _run(unfinished, problem, _TINY_COST, rare=rare)


def _run(
    unfinished: list[Answer],
    problem: Problem,
    level: float = _TINY_COST,
    *,
    start: Point | None = None,
    rare: Rescaled | None = None,
) -> Iterator[Answer]:
    """The answer of stages that begin with the cost lowered to `level`, and a finer one."""
    from occufrl_solvers.proximal_point.stages import ENDED, INTERRUPTED, follow_stages

    net, geometry, powers = problem.network, problem.geometry, problem.regularizer.powers
    assert isinstance(geometry, Pairs) and powers is not None
    leaders, gains, earlier = geometry.leaders, NOTHING, (NOTHING,) * 4
    objective = problem.cost, *powers, np.zeros(net.n_states)
    if rare is not None:  # pairs in different units cannot share a row
        leaders, gains = np.arange(net.n_pairs, dtype=np.uint32), rare.gains()
        objective = rare.cost, *rare.powers, rare.log_units
    if start is not None:
        fits = len(start.log_transitions) == len(net.out_state)
        log_rows = start.log_transitions if fits else NOTHING
        earlier = start.log_mass, start.log_policy, log_rows, start.multipliers
    level *= float(powers.coefficients.sum(axis=0).min()) if level < math.inf else 1.0
    accuracy = _ACCURACY if problem.tol is None else min(_ACCURACY, problem.tol / 10)
    for wanted in (accuracy, accuracy / 100):
        sizes, outcome = (level, _typical(objective[0], level), max(wanted, _FINEST)), INTERRUPTED
        while outcome == INTERRUPTED:  # and the signal's handler has let the work go on
            log_policy, values, log_rows, steps, outcome = follow_stages(
                tuple(net), geometry.sets, leaders, objective, gains, earlier, sizes
            )
        values = values if rare is None else rare.multipliers(values)
        answer = Answer(log_policy, values, steps, log_rows)
        if outcome != ENDED:
            unfinished += [answer] if np.isfinite(values).all() else []
            return
        yield answer


def _typical(cost: Floats, level: float) -> float:
    """The size above which costs count as a few huge ones, if any is above `level`."""
    if level == math.inf or level >= np.abs(cost).max():
        return level
    sizes = np.sort(np.abs(cost[cost != 0]))
    return float(min(8 * sizes[len(sizes) // 4], sizes[-1]))


METHODS: dict[str, Callable[[list[Answer], Problem], Iterator[Answer]]] = {
    "proximal point": _directly,
    "proximal point from a known kernel": _from_known_kernel,
    "rescaled proximal point": _in_other_units,
    "cautious proximal point": _run,
}
