"""The step on pairs over a confidence polytope. docs/pairs.md has the mathematics.

ψ does not see the kernel, so the best row jumps where two next states' values tie. Each row is
therefore smoothed toward an anchor, and Newton's method finds v at ever lower temperatures.

- `rooms` writes boxes and balls in one form, and `state` holds the arrays.
- `rows` fills the smoothed rows, and `forward` turns v into a policy and its masses, in logs.
- `jacobian` linearises the flow equations, and `envelope` factorises them, at O(H·S³·A) in all.
- `anchors` moves the anchors to the rows, which removes the smoothing's bias.
- `steps` solves one stage and predicts the next, and `stages` sets the temperatures.
"""

import math
from collections.abc import Iterator

import numpy as np

from occufrl.errors import SolverError
from occufrl.polytopes.geometry.pairs import Pairs
from occufrl.polytopes.geometry.rescaling import Rescaled
from occufrl.solving import Answer, Point, Problem

__all__ = ["pairs_obstacle", "solve_pairs"]

# The relative error that the method aims for at each state, and the best that doubles allow.
_ACCURACY, _BEST_ACCURACY = 1e-9, 1e-15
# A cost of this size, in units of qφ″ at q = 1, needs no stages to raise it.
_EASY_COST = 30.0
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
    from occufrl_solvers.smoothing.stages import Stages

    accuracy = _ACCURACY if problem.tol is None else min(_ACCURACY, problem.tol / 10)
    iterations, unfinished = 0, []
    for start, level, rare in _attempts(problem):
        stages = Stages(problem, max(accuracy, _BEST_ACCURACY), rare)
        ended = stages.begin(start, level) and stages.raise_cost() and stages.cool()
        iterations += stages.steps
        answer = stages.answer(iterations)
        if ended:
            yield answer
            accuracy /= 100
        elif np.isfinite(answer.multipliers).all():
            unfinished.append(answer)
    yield from unfinished
    raise SolverError(f"its smoothed Newton method gave up after {iterations} steps")


def _attempts(problem: Problem) -> Iterator[tuple[Point | None, float, Rescaled | None]]:
    """Each start, the size to which the cost is lowered at first, and any other units."""
    geometry, powers = problem.geometry, problem.regularizer.powers
    assert isinstance(geometry, Pairs) and powers is not None
    if problem.warm_start is not None:
        yield problem.warm_start, math.inf, None
    unit = float(powers.coefficients.sum(axis=0).min())
    if not powers.exponents.any():
        yield None, math.inf, None
    yield None, _EASY_COST * unit, None
    if (central := _central_step(problem)) is not None:
        yield central, math.inf, None
    if (rare := geometry.rescaled(problem.cost, powers)) is not None:
        yield None, _EASY_COST * unit, rare
        yield None, unit / 10, rare
    yield None, unit / 10, None


def _central_step(problem: Problem) -> Point | None:
    """The step for one kernel inside the set, which is near the answer if the set is narrow."""
    from occufrl_solvers.newton.masses import Masses

    net, powers = problem.network, problem.regularizer.powers
    assert powers is not None
    masses = Masses(net, None, problem.cost, powers, problem.rounding_floor())
    answer, _, converged = masses.attempt(np.empty(0), _ACCURACY)
    answer = answer._replace(log_transitions=np.log(net.out_probability))
    return problem.geometry.follow(answer) if converged else None
