"""The methods for a sum of powers on layers, in the order in which they are tried."""

import math
from collections.abc import Iterator

import numpy as np

from occufrl.numerics.continuation import Continuation
from occufrl.polytopes.geometry.points import NOTHING
from occufrl.polytopes.geometry.rescaling import rescaled
from occufrl.solving import Answer, Problem
from occufrl_solvers.methods import in_turn
from occufrl_solvers.newton_krylov.masses import Masses, aim
from occufrl_solvers.path_following import follow_path

# A stage on the way is solved this roughly, and soon given up for a shorter one.
_STAGE_TARGET, _STAGE_SWEEPS, _EASY_STEPS = 1e-4, 20, 4


def solve_on_layers(problem: Problem) -> Iterator[Answer]:
    """Answers on Ω or on triples, which have converged by their method's own measure."""
    return in_turn(METHODS, problem)


def _directly(problem: Problem) -> Iterator[Answer]:
    masses, earlier = Masses.of(problem), problem.warm_start
    for start in (NOTHING,) if earlier is None else (earlier.log_mass, NOTHING):
        found = masses.attempt(start, aim(problem))
        if found.converged:
            yield found.answer
            yield masses.attempt(found.log_mass, 0.0).answer


def _by_continuation(masses: Masses, target: float) -> Iterator[Answer]:
    """Solve for t·cost as t grows to 1.

    Far out, u is linear in t for Shannon and in ln t otherwise, which predicts each stage.
    """
    along = math.log if masses.powers.exponents.min() < 0 else float
    stages = Continuation(1 / (1 + float(np.abs(masses.cost).max())))
    log_mass, slope, steps = NOTHING, NOTHING, 0
    for share in stages:
        stage = masses._replace(cost=share * masses.cost, floor=share * masses.floor)
        move = along(share) - along(stages.reached or share)
        start = log_mass + move * slope if slope.size else log_mass
        if 0 < stages.reached < share < 1:
            found = stage.attempt(start, _STAGE_TARGET, _STAGE_SWEEPS)
        else:
            found = stage.attempt(start, target if share == 1 else _STAGE_TARGET)
        steps += found.answer.iterations
        if not found.converged:
            stages.retreat()
            continue
        log_mass, slope = found.log_mass, (found.log_mass - log_mass) / move if move else NOTHING
        stages.hasten(2 if found.answer.iterations <= _EASY_STEPS else 1)
    if stages.finished:
        yield found.answer._replace(iterations=steps)
        yield masses.attempt(log_mass, 0.0).answer._replace(iterations=steps)


def _in_other_units(problem: Problem) -> Iterator[Answer]:
    """Where φ′(q) would overflow, each state is measured in units of its likeliest path."""
    masses = Masses.of(problem)
    if masses.sets is not None or not masses.network._can_unfold:
        return
    if (rare := rescaled(problem.network, problem.cost, masses.powers)) is not None:
        masses = Masses(rare.network, None, rare.cost, rare.powers, masses.floor)
        for answer in _by_continuation(masses, aim(problem)):
            yield answer._replace(multipliers=rare.multipliers(answer.multipliers))


def _along_path(problem: Problem) -> Iterator[Answer]:
    """Each answer of path following is first finished by Newton's method, if it can be."""
    for answer in follow_path(problem):
        found = Masses.of(problem).attempt(problem.geometry.follow(answer).log_mass, 0.0)
        if found.converged:
            yield found.answer._replace(iterations=answer.iterations + found.answer.iterations)
        yield answer


METHODS = {
    "newton-krylov": _directly,
    "rescaled continuation": _in_other_units,
    "path following": _along_path,
    "continuation": lambda problem: _by_continuation(Masses.of(problem), aim(problem)),
}
