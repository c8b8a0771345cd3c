"""A user's NumPy regularizer on the compiled path.

Around the current q, each pair's φ is replaced by a sum of at most two powers with the same first
three derivatives. Compiled code solves that step, and the fit is repeated at its solution. The
user's code is called a few times a round, on whole vectors, and never from compiled code.
"""

from collections.abc import Iterator

import numpy as np

from occufrl.errors import InputError, SolverError
from occufrl.polytopes import kernels
from occufrl.regularizers import Powers, Regularizer
from occufrl.solving import Answer, Floats, Problem
from occufrl_solvers.newton.krylov import MOST_ROUNDING
from occufrl_solvers.newton.masses import FLOOR_SHARE, Masses, aim, along_path

_MAX_ROUNDS = 30
_PROBE = 1e-3  # the step in ln q that measures the local exponent
_STEEPEST = -3.0


def solve_by_surrogates(problem: Problem) -> Iterator[Answer]:
    net, regularizer = problem.polytope._folded, problem.regularizer
    if problem.warm_start is None:
        _, log_policy, log_mass, _ = kernels.follow(net, np.zeros(net.n_pairs))
    else:
        log_policy, log_mass = problem.warm_start.log_policy, problem.warm_start.log_mass
    log_q, steps, target = log_mass[net.owner] + log_policy, 0, aim(problem)
    for _ in range(_MAX_ROUNDS):
        with np.errstate(all="ignore"):
            powers = _fit(regularizer, log_q)
            if powers is None:
                break
            offset = _offset(regularizer, powers, log_q)
        masses = Masses.of(problem._replace(cost=problem.cost + offset), powers)
        found = masses.attempt(log_mass, target)
        if not found.converged:
            break
        log_mass, steps = found.log_mass, steps + found.answer.iterations
        log_q = log_mass[net.owner] + found.answer.log_policy
        with np.errstate(all="ignore"):
            misfit = (_offset(regularizer, powers, log_q) - offset) / regularizer.curvature(log_q)
        if np.abs(misfit).max() <= max(
            aim(problem), min(masses.floor * FLOOR_SHARE, MOST_ROUNDING)
        ):
            yield found.answer._replace(iterations=steps)
            target = 0.0
    yield from along_path(problem, None)
    raise SolverError("none of its methods converged further; run check_regularizer")


def _fit(regularizer: Regularizer, log_q: Floats) -> Powers | None:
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
        exponents, shares = (
            np.array([low, high]),
            np.array([high - local, local - low]) / (high - low),
        )
    coefficients = shares * curvature * np.exp(-exponents[:, None] * log_q)
    if len(exponents) == 1 and np.ptp(coefficients) <= 1e-12 * coefficients[0, 0]:
        coefficients = coefficients[:, :1].copy()
    return Powers(exponents, coefficients)


def _offset(regularizer: Regularizer, powers: Powers, log_q: Floats) -> Floats:
    """φ′ minus the surrogate's φ′, which joins the cost."""
    slope = regularizer.slope(log_q)
    offset: Floats = slope - sum(
        weight * (np.exp(power * log_q) / power if power else 1 + log_q)
        for power, weight in zip(*powers, strict=True)
    )
    # Where φ′ is huge, its rounding error would act as a large loss.
    offset[np.abs(offset) <= 1e-12 * np.abs(slope)] = 0
    return offset
