"""The Euclidean step on a known kernel, by a semismooth Newton method on its dual.

The problem is min ⟨cost, q⟩ + ½ Σ q²/rate over Ω. For multipliers v the best q is
rate·max(v(x) − cost(x,a) − Σ P v(x′), 0), so the dual is concave and piecewise quadratic.

- `levels` finds v from the states' masses in one backward pass. It keeps an active pair in every
  state, so that Newton's matrix is never singular.
- `system` solves Newton's equations by conjugate gradients, preconditioned by the flow of the
  active pairs. Time and memory grow with the number of transitions. Elimination takes over where
  that is slow, as it is if the rates span many powers of ten.
- `ascent` takes the steps, each of which raises the dual.
- `cycles` is the method without layers, where no pass can give v from the masses.
"""

from collections.abc import Iterator

import numpy as np

from occufrl.errors import SolverError
from occufrl.polytopes.geometry.points import NOTHING
from occufrl.solving import Answer, Floats, Problem

__all__ = ["quadratic_obstacle", "solve_quadratic", "solve_with_cycles"]

_NAME = "semismooth newton"
# The error in a state's mass that is aimed for at first, and then if the gap asks for more.
_TARGETS = (1e-12, 1e-16)
_USUAL_SWEEPS, _MAX_SWEEPS = 2_000, 20_000
# The transitions and pairs that one compiled call may sweep, which takes under a second.
_WORK_PER_CALL = 100_000_000


def quadratic_obstacle(problem: Problem) -> str | None:
    """Why `solve_quadratic` cannot take a problem, budgets apart, or None."""
    if problem.regularizer._quadratic_weights is None:
        return f"{problem.regularizer!r}, whose minimiser can have zeros"
    if problem.polytope.row_sets is not None:
        return f"{problem.regularizer!r} over a confidence polytope"
    return None


def solve_quadratic(problem: Problem) -> Iterator[Answer]:
    """Answers on layers without budgets, from the warm start and then from a cold one."""
    from occufrl_solvers.semismooth.ascent import Ascent, ascend, ascend_compiled
    from occufrl_solvers.semismooth.system import elimination

    net, earlier, iterations = problem.network, problem.warm_start, 0
    given = tuple(net), problem.cost, _rates(problem)
    at_once = min(_WORK_PER_CALL // (len(net.out_state) + net.n_pairs), _USUAL_SWEEPS)
    for mass in (NOTHING,) if earlier is None else (np.exp(earlier.log_mass), NOTHING):
        for target in _TARGETS:
            found, method = Ascent(*ascend_compiled(*given, mass, target, at_once, None)), _NAME
            if not found.ended:
                iterations, eliminate = iterations + found.steps, elimination(net)
                found = Ascent(*ascend(*given, found.mass, target, _MAX_SWEEPS, eliminate))
                method = f"factorised {_NAME}" if eliminate else _NAME
            mass, iterations = found.mass, iterations + found.steps
            if not found.ended:
                break
            yield Answer(found.log_policy, found.values, iterations, method=method)
    raise SolverError(f"its semismooth Newton method gave up after {iterations} steps")


def solve_with_cycles(problem: Problem) -> Iterator[Answer]:
    """An answer on a model with a discount or a goal, budgets included, if the method converges.

    It knows no bound on the length, and cannot tell whether episodes enter the cycles that it uses.
    """
    from occufrl_solvers.semismooth.cycles import ascend_with_cycles

    net, geometry, budgets = problem.network, problem.geometry, problem.budgets
    limited = (np.empty((0, net.n_pairs)), NOTHING) if budgets is None else budgets[:2]
    target = min(problem.tol or 1.0, 1e-8) / 100
    log_policy, duals, steps, met = ascend_with_cycles(
        tuple(net), problem.cost, _rates(problem), *limited, target
    )
    values, prices = duals[: net.n_states], duals[net.n_states :]
    answer = Answer(log_policy, values, steps, None, prices, method=_NAME)
    try:
        if met and problem.polytope.layout.discount == 1:
            geometry.follow(answer)
    except SolverError:  # its policy circles for ever
        return
    if met:
        yield answer


def _rates(problem: Problem) -> Floats:
    weights = problem.regularizer._quadratic_weights
    assert weights is not None
    return np.ones(problem.network.n_pairs) / weights
