"""The step on a model with cycles, by Newton's method on ln q and v at once.

- `krylov` balances each state, and is compiled whole. It answers ordinary and warm steps.
- `group_balancing` follows a path to any step, and stays accurate where a group is nearly closed.
- `nested` comes close to a cold Shannon step of a large cost, by soft policy iteration.
- `methods` lists the attempts, and `starts` has their first iterates.
- `causal` is soft policy iteration, for causal entropy alone.
"""

from collections.abc import Iterator

from occufrl.errors import SolverError
from occufrl.solving import Answer, Problem

__all__ = ["solve_cyclic"]


def solve_cyclic(problem: Problem) -> Iterator[Answer]:
    """Answers to a separable problem without budgets, by the quickest method first."""
    from occufrl_solvers.cyclic.methods import METHODS, Search

    search = Search(problem)
    for name, method in METHODS.items():
        for found in method(search):
            yield Answer(found.log_q, found.values, search.steps, method=name)
    raise SolverError("none of its methods converged further")
