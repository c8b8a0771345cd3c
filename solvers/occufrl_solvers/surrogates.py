"""A user's NumPy regularizer on the compiled path, on Ω and on pairs over Ω_t.

Around the current q, each pair's φ is replaced by a sum of at most two powers with the same first
three derivatives. The geometry's method solves that step, and the fit is repeated at its solution.
The user's code is called a few times a round, on whole vectors, and never from compiled code.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from occufrl.errors import InputError, SolverError
from occufrl.regularizers import Regularizer
from occufrl.regularizers.builtin import sum_of_powers
from occufrl.solving import Answer, Floats, Problem
from occufrl_solvers.methods import Method, in_turn
from occufrl_solvers.newton_krylov.iteration import MOST_ROUNDING
from occufrl_solvers.newton_krylov.masses import FLOOR_SHARE, aim
from occufrl_solvers.path_following import follow_path

_MAX_ROUNDS = 30
_FINEST = 1e-14  # the tolerance of further rounds, once an answer has been refused
_PROBE = 1e-3  # the step in ln q that measures the local exponent
_STEEPEST = -3.0


def solve_by_surrogates(problem: Problem, solve: Method) -> Iterator[Answer]:
    """`solve` takes the problem with a sum of powers in the place of its regularizer."""
    refit: Method = partial(_refit, solve=solve)
    return in_turn({"surrogates": refit, "path following": follow_path}, problem)


def _refit(problem: Problem, solve: Method) -> Iterator[Answer]:
    geometry, regularizer, steps = problem.geometry, problem.regularizer, 0
    near = problem.warm_start
    log_q = geometry.log_coordinates(near or geometry.point_of(np.zeros(geometry.folded.n_pairs)))
    close = max(aim(problem), min(problem.rounding_floor() * FLOOR_SHARE, MOST_ROUNDING))
    for _ in range(_MAX_ROUNDS):
        if (surrogate := _fit(regularizer, log_q)) is None:
            return
        offset = _offset(regularizer, surrogate, log_q)
        fitted = problem._replace(cost=problem.cost + offset, regularizer=surrogate)
        try:
            answer = next(solve(fitted._replace(warm_start=near)))
        except SolverError:
            return
        near, steps = geometry.follow(answer), steps + answer.iterations
        log_q = geometry.log_coordinates(near)
        with np.errstate(all="ignore"):
            misfit = _offset(regularizer, surrogate, log_q) - offset
            misfit /= regularizer.curvature(log_q)
        if np.abs(misfit).max() <= close:
            yield answer._replace(iterations=steps)
            problem = problem._replace(tol=_FINEST)


@np.errstate(all="ignore")
def _fit(regularizer: Regularizer, log_q: Floats) -> Regularizer | None:
    """Powers that match qφ″(q) and its exponent at each entry, or None if φ″ is out of range."""
    curvature = regularizer.curvature(log_q)
    for entry in np.flatnonzero(curvature < 0)[:1]:
        raise InputError(
            f"{regularizer!r} is not convex: its second derivative is negative at "
            f"q = {np.exp(log_q[entry]):.6g}"
        )
    local = np.log(curvature / regularizer.curvature(log_q - _PROBE)) / _PROBE
    if not np.isfinite(local).all():
        return None
    local = local.round(8).clip(_STEEPEST, 0)
    local[local > -1e-3] = 0  # q^p/p would cancel badly
    low, high = local.min(), local.max()
    if high - low < 1e-6:
        exponents, shares = np.array([low]), np.ones((1, 1))
    else:
        exponents = np.array([low, high])
        shares = np.array([high - local, local - low]) / (high - low)
    coefficients = shares * curvature * np.exp(-exponents[:, None] * log_q)
    if len(exponents) == 1 and np.ptp(coefficients) <= 1e-12 * coefficients[0, 0]:
        coefficients = coefficients[:, :1].copy()
    return sum_of_powers(exponents, coefficients)


@np.errstate(all="ignore")
def _offset(regularizer: Regularizer, surrogate: Regularizer, log_q: Floats) -> Floats:
    """φ′ minus the surrogate's φ′, which joins the cost."""
    slope = regularizer.slope(log_q)
    offset = slope - surrogate.slope(log_q)
    # Where φ′ is huge, its rounding error would act as a large loss.
    offset[np.abs(offset) <= 1e-12 * np.abs(slope)] = 0
    return offset
