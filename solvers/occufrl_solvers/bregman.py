"""Iterative Bregman projections, in plain NumPy and SciPy.

The step is the Bregman projection of the unconstrained minimiser on the polytope. A sweep goes
backward and projects each state's row on {Σ_a q(x,a) = mass(x)}, handing the multiplier v(x) to the
layer before. It then goes forward to find the masses that the resulting policy really has. At the
solution the two agree, and sweeps are combined by Anderson's method until they do.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from occufrl.numerics.roots import increasing_root
from occufrl.passes.forms import log_paths, rows_of
from occufrl.polytopes import Polytope
from occufrl.regularizers import SHANNON, Regularizer, Shannon, as_regularizer
from occufrl.regularizers.levels import fill_states
from occufrl.solving import Answer, Floats, Integers, Network, Problem, Solver, Step, solve

__all__ = ["project"]

_MAX_SWEEPS = 1000
_MEMORY = 40
# Where some bounds add up to exactly 1, aiming just short of it picks the least c that fits.
_WHOLE = 1 - 2e-15


def project(
    polytope: Polytope, point: ArrayLike, *, regularizer: Regularizer | str = SHANNON
) -> Step:
    """argmin over the polytope of the Bregman divergence D(q, point)."""
    regularizer, layout = as_regularizer(regularizer), polytope.layout
    table, pairs = layout.as_table(point, "point"), polytope.network.pairs
    if regularizer.steep:
        rule = f"{regularizer!r} needs it positive at every reachable pair"
        layout.refuse((table <= 0) & polytope.reachable, table, "point", rule)
    slopes = regularizer.on_pairs(layout, pairs).derivative(table.take(pairs))
    return solve(
        polytope, polytope.table(-slopes), eta=1, regularizer=regularizer, solver="bregman"
    )


class Bregman(Solver):
    name = "bregman"
    criterion = "residual"

    def obstacle(self, problem: Problem) -> str | None:
        if problem.budgets is not None or problem.cvxpy_constraints:
            return "side constraints"
        if problem.geometry.has_cycles:
            return "a model without a horizon"
        kinds = ("known", "triples") if problem.regularizer == Shannon() else ("known",)
        if problem.geometry.name not in kinds:
            return f'{problem.regularizer!r} over a confidence polytope, only Shannon on="triples"'
        return None

    def solve(self, problem: Problem) -> Iterator[Answer]:
        net = problem.network
        # Where masses can reach 0, they and not their logs are the unknowns.
        in_logs = problem.regularizer.steep

        def sweep(guess: Floats) -> tuple[Floats, Answer]:
            with np.errstate(all="ignore"):
                answer = _backward(problem, guess if in_logs else np.log(guess.clip(1e-30)))
                log_mass = _forward(net, answer.log_policy, answer.log_transitions)
            return (log_mass if in_logs else np.exp(log_mass)) - guess, answer

        start = _forward(net, -np.log(np.diff(net.first_pair))[net.owner], None)
        target = min(problem.tol or 1e-9, 1e-9)
        for mismatch, answer in _anderson(sweep, start if in_logs else np.exp(start), net.layers):
            if mismatch <= max(target, 1e-14 * problem.scale):
                yield answer
        yield answer


def _backward(problem: Problem, log_mass: Floats) -> Answer:
    net = problem.network
    values, log_policy = np.zeros(net.n_states), np.zeros(net.n_pairs)
    log_rows = np.log(net.out_probability)
    for first, last in reversed(list(pairwise(net.layers))):
        pairs = slice(net.first_pair[first], net.first_pair[last])
        bounds = net.out_start[pairs.start : pairs.stop + 1].astype(np.int64)
        moves, starts = slice(bounds[0], bounds[-1]), bounds[:-1] - bounds[0]
        onward = values[net.out_state[moves]]
        if not len(onward):
            action_values = problem.cost[pairs.start - pairs.stop + len(problem.cost) :]
        elif problem.on_triples:
            onward += problem.cost[moves]
            log_rows[moves] = _entropic_rows(problem, onward, pairs, moves, starts)
            expected = np.exp(log_rows[moves]) * (onward + log_rows[moves])
            action_values = np.add.reduceat(expected, starts)
        else:
            expected = net.out_probability[moves] * onward
            action_values = problem.cost[pairs] + np.add.reduceat(expected, starts)
        values[first:last], log_policy[pairs], _ = fill_states(
            problem.regularizer.take(pairs),
            action_values,
            net.owner[pairs] - first,
            log_mass[first:last].clip(max=0),  # a guess may exceed 1, where φ need not be defined
        )
    return Answer(log_policy, values, log_transitions=log_rows)


def _forward(net: Network, log_policy: Floats, log_rows: Floats | None) -> Floats:
    """ln m, where m(x′) = Σ m(x) π(a|x) P(x′|x,a)."""
    log_rows = np.log(net.out_probability) if log_rows is None else log_rows
    return log_paths(net, log_policy[net.sources()] + log_rows, np.logaddexp)


def _anderson(
    sweep: Callable[[Floats], tuple[Floats, Answer]], guess: Floats, layers: Integers
) -> Iterator[tuple[float, Answer]]:
    """Drive the sweep's mismatch to 0, and yield its size with each answer."""
    damping = 2 / len(layers)  # the mismatch responds to a guess with a gain from 1 to H
    mismatch, answer = sweep(guess)
    history = [(guess, mismatch)]
    for sweeps in range(1, _MAX_SWEEPS):
        yield float(np.abs(mismatch).max()), answer._replace(iterations=sweeps)
        moves, changes = np.diff(history, axis=0).transpose(1, 2, 0)
        sizes = np.linalg.norm(changes, axis=0).clip(1e-300)
        weights = np.linalg.lstsq(changes / sizes, mismatch, rcond=1e-7)[0] / sizes
        trial = guess + damping * mismatch - (moves + damping * changes) @ weights
        trial_mismatch, trial_answer = sweep(trial)
        if not np.linalg.norm(trial_mismatch) <= 1.5 * np.linalg.norm(mismatch):
            history, trial = history[-1:], guess + damping * mismatch
            trial_mismatch, trial_answer = sweep(trial)
        if not np.isfinite(trial_mismatch).all() or np.array_equal(trial, guess):
            return
        guess, mismatch, answer = trial, trial_mismatch, trial_answer
        history = [*history[-_MEMORY:], (guess, mismatch)]


def _entropic_rows(
    problem: Problem, cost: Floats, pairs: slice, moves: slice, starts: Integers
) -> Floats:
    """ln of argmin Σ p (cost + ln p) over the plausible rows of one layer.

    On a box p = clip(c·e^−cost, lower, upper). On a ball p = clip(centre, a·e^−cost, b·e^−cost),
    where a raises entries by radius/2 in all and b lowers others by as much.
    """
    sets = problem.polytope.row_sets
    assert sets is not None
    row = rows_of(np.append(starts, len(cost)))
    log_weight = -cost - np.logaddexp.reduceat(-cost, starts)[row]
    log_lower, log_upper = np.log(sets.lower[moves]), np.log(sets.upper[moves])

    def scaled(low: Floats | float, high: Floats | float, total: Floats | float) -> Floats:
        """ln(c·weight), for the c at which its clipped entries sum to `total`."""

        def residual(log_c: Floats) -> tuple[Floats, Floats]:
            free = log_c[row] + log_weight
            entries = np.exp(free.clip(low, high))
            moving = entries * ((low < free) & (free < high))
            return np.add.reduceat(entries, starts) - total, np.add.reduceat(moving, starts)

        highest = 1 - np.minimum.reduceat(log_weight, starts)
        return increasing_root(residual, np.full(len(starts), -40.0), highest)[row] + log_weight

    if not sets.is_ball:
        return scaled(log_lower, log_upper, _WHOLE).clip(log_lower, log_upper)
    half = sets.radius[pairs] / 2
    distance = np.add.reduceat(np.abs(np.exp(log_weight) - sets.lower[moves]), starts)
    raised, lowered = scaled(log_lower, np.inf, 1 + half), scaled(-np.inf, log_upper, _WHOLE - half)
    on_edge = np.where(half[row] > 0, log_lower.clip(raised, lowered), log_lower)
    return np.where(((distance <= 2 * half) | (half >= 1))[row], log_weight, on_edge)
