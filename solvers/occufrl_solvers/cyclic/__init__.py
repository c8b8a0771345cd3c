"""The step on a model with cycles, by Newton's method on ln q and v at once.

- `krylov` balances each state, and is compiled whole. It answers ordinary and warm steps.
- `newton` balances groups of states, which stays accurate where a group is nearly closed.
- `methods` lists the attempts, and reaches a hard step by continuation.
"""

from collections.abc import Iterator

from occufrl.errors import SolverError
from occufrl.solving import Answer, Problem

__all__ = ["cyclic_obstacle", "solve_cyclic"]


def cyclic_obstacle(problem: Problem) -> str | None:
    """Why `solve_cyclic` cannot take a problem, budgets apart, or None."""
    return None


def solve_cyclic(problem: Problem) -> Iterator[Answer]:
    """Answers to a problem without budgets, by the quickest method first."""
    from occufrl_solvers.cyclic.methods import METHODS, Search

    search = Search(problem)
    for name, method in METHODS.items():
        if (found := method(search)) is not None:
            yield search.answer(found, name)
            search.near = found
    raise SolverError("none of its methods converged further")
