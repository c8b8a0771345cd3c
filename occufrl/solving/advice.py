"""What to try after a step has failed. Each piece of advice is given only where it can help."""

import math
from collections.abc import Iterator, Sequence

from occufrl.regularizers.coupled import Coupled, sort_terms
from occufrl.solving.problem import Problem

# Below this size of ηL, and above this share of slack in a budget, neither makes a step hard.
_LARGE_COST, _LITTLE_SLACK = 30.0, 1e-6


def advise(problem: Problem, closest: float, others: Sequence[str]) -> str:
    """Sentences for a failure whose least error was `closest`. `others` are solvers not tried."""
    remedies = list(_remedies(problem, closest, others))
    advice = list(_suspicions(problem))
    if remedies:
        advice.append(f"Try {', or '.join(remedies)}.")
    return " ".join(advice)


def _suspicions(problem: Problem) -> Iterator[str]:
    psi = problem.regularizer
    source = psi._source if isinstance(psi, Coupled) else psi
    for _, part in sum(sort_terms(source), ()):
        if part.powers is None:
            yield f"check_regularizer({part!r}) tests that its methods describe one function."
    if (budgets := problem.budgets) is not None:
        for k, (cost, limit) in enumerate(zip(budgets.costs, budgets.limits, strict=True)):
            if limit - problem.polytope.least_value(cost) < _LITTLE_SLACK * budgets.sizes[k]:
                yield (
                    f"Budget {k} allows no more than the least possible cost, so it has no finite "
                    "price; raise its limit, or forbid the costly actions with the loss np.inf."
                )


def _remedies(problem: Problem, closest: float, others: Sequence[str]) -> Iterator[str]:
    if problem.scale > _LARGE_COST:
        yield f"a smaller eta, since eta times the losses reaches {problem.scale:.3g}"
    if closest < 1e-3:
        yield f"a larger tol, such as {10.0 ** math.ceil(math.log10(max(closest, 1e-16))):g}"
    if others:
        yield f'solver="{others[0]}"'
