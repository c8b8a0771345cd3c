"""Causal entropy alone, with a search for the price of a step where the length is bounded."""

from collections.abc import Iterator

from occufrl.errors import SolverError
from occufrl.models.soft_planning import soft_plan
from occufrl.numerics.roots import falling_root
from occufrl.polytopes.geometry.cyclic import Cyclic
from occufrl.regularizers.coupled import Coupled
from occufrl.solving import Answer, Problem

_AT_BOUND = 1e-11


def soft_policy_iteration(problem: Problem) -> Iterator[Answer]:
    """One answer at most. A problem with other terms or another geometry gets none."""
    geometry, psi = problem.geometry, problem.regularizer
    causal = isinstance(psi, Coupled) and psi.causal_alone and problem.objective is None
    if not (causal and isinstance(geometry, Cyclic)):
        return
    assert isinstance(psi, Coupled)
    chains, limit, answers = geometry.chains, geometry.mdp.max_length, list[Answer]()

    def overrun(price: float) -> float:
        """1 − limit/Σq, which is nearly linear in the price where Σq has its pole."""
        plan = soft_plan(chains, problem.cost + price, psi.causal, may_circle=bool(limit))
        if plan is None:
            return 1.0
        answers.append(Answer(*plan, method="soft policy iteration"))
        share = 1 - limit / geometry.follow(answers[-1]).occupancy.sum() if limit else 0.0
        return 0.0 if abs(share) < _AT_BOUND else share

    try:
        if limit:
            falling_root(overrun, 0.0, float(psi.causal.max()))
        else:
            overrun(0.0)
    except SolverError:
        return
    yield from answers[-1:]
