"""The Euclidean step on a known kernel, by a semismooth Newton method on its dual.

The problem is min ⟨cost, q⟩ + ½ Σ q²/rate over Ω. For multipliers v the best q is
rate·max(v(x) − cost(x,a) − Σ P v(x′), 0), so the dual is concave and piecewise quadratic.

- `levels` finds v from the states' masses in one backward pass. It keeps an active pair in every
  state, so that Newton's matrix is never singular.
- `system` solves Newton's equations by conjugate gradients, preconditioned by the flow of the
  active pairs. Time and memory grow with the number of transitions.
- `factorised` takes over where that is slow, as it is if the rates span many powers of ten.
- `ascent` takes the steps, each of which raises the dual.
"""

from collections.abc import Iterator

import numpy as np

from occufrl.errors import SolverError
from occufrl.solving import Answer, Problem

__all__ = ["quadratic_obstacle", "solve_quadratic"]

_COLD = np.empty(0)
# The error in a state's mass that is aimed for at first, and then if the gap asks for more.
_TARGETS = (1e-12, 1e-16)
_USUAL_SWEEPS, _MAX_SWEEPS = 2_000, 20_000
# The transitions and pairs that one compiled call may sweep, which takes under a second.
_WORK_PER_CALL = 100_000_000


def quadratic_obstacle(problem: Problem) -> str | None:
    """Why `solve_quadratic` cannot take a problem, budgets apart, or None."""
    powers = problem.regularizer.powers
    if powers is None or powers.exponents.tolist() != [1]:
        return f"{problem.regularizer!r}, whose minimiser can have zeros"
    if problem.polytope.row_sets is not None:
        return f"{problem.regularizer!r} over a confidence polytope"
    return None


def solve_quadratic(problem: Problem) -> Iterator[Answer]:
    """Answers to a problem without budgets, from its warm start and then from a cold one."""
    from occufrl_solvers.quadratic.ascent import ascend, ascend_compiled

    net, powers = problem.network, problem.regularizer.powers
    assert powers is not None
    given = tuple(net), problem.cost, np.divide(1, powers.coefficients[0], np.empty(net.n_pairs))
    at_once = min(_WORK_PER_CALL // (len(net.out_state) + net.n_pairs), _USUAL_SWEEPS)
    earlier, iterations = problem.warm_start, 0
    for mass in (_COLD,) if earlier is None else (np.exp(earlier.log_mass), _COLD):
        for target in _TARGETS:
            found = ascend_compiled(*given, mass, target, at_once, None)
            if not found[-1]:
                from occufrl_solvers.quadratic.factorised import elimination

                iterations += found[-2]
                found = ascend(*given, found[2], target, _MAX_SWEEPS, elimination(net))
            log_policy, values, mass, steps, ended = found
            iterations += steps
            if not ended:
                break
            yield Answer(log_policy, values, iterations, method="semismooth newton")
    raise SolverError(f"its semismooth Newton method gave up after {iterations} steps")
