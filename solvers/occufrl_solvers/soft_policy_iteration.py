"""Causal entropy alone, with a search for the price of a step where the length is bounded."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import cast

import numpy as np

from occufrl.errors import SolverError
from occufrl.models.soft_planning import SoftPlan, soft_plan
from occufrl.numerics.roots import falling_root
from occufrl.polytopes.geometry.cyclic import Cyclic
from occufrl.regularizers.coupled import Coupled
from occufrl.solving import Answer, Floats, Problem

_AT_BOUND = 1e-11


def soft_policy_iteration(problem: Problem) -> Iterator[Answer]:
    """A problem with other terms or another geometry gets no answer."""
    geometry, psi = problem.geometry, problem.regularizer
    if not (psi._causal_alone and geometry.has_cycles):
        return
    search = _Search(cast(Cyclic, geometry), problem.cost, cast(Coupled, psi).causal)
    with suppress(SolverError):
        if problem.objective is None:
            search.find_price()
        if search.price > 0 and abs(search.overrun) > 20 * _AT_BOUND:
            search.find_level()
    if search.plan is not None:
        yield Answer(*search.plan, method="soft policy iteration")


class _Search:
    """The last plan that was found, with its price."""

    def __init__(self, geometry: Cyclic, cost: Floats, temperatures: Floats) -> None:
        self._chains, self._limit = geometry.chains, geometry.mdp.max_length
        self._cost, self._temperatures = cost, temperatures
        self.price = self.overrun = 0.0  # the latter is ln(Σq/limit)
        self.plan: SoftPlan | None = None

    def find_price(self) -> None:
        def overrun(price: float) -> float:
            cost, bounded = self._cost + price, bool(self._limit)
            if not (plan := soft_plan(self._chains, cost, self._temperatures, may_circle=bounded)):
                return float(bounded)
            self.price = price
            # This is nearly linear in the price where Σq has its pole.
            return -math.expm1(-self._keep(plan))

        falling_root(overrun, 0.0, float(self._temperatures.max()))

    def find_level(self) -> None:
        """For a cycle so seldom entered that the price is its break-even one, to rounding.

        v on that cycle is then free. It falls until enough episodes go there to fill the bound.
        """
        assert self.plan is not None
        chains, (log_policy, values, _), n = self._chains, self.plan, len(self._temperatures)
        lengths = chains.values(np.exp(log_policy), np.ones((1, len(log_policy))))
        start = np.eye(1, n, 0 if lengths is None else int(lengths.argmax()))[0]
        if (visits := chains.cut_at(np.empty(0, np.int64), start).log_masses(log_policy)) is None:
            return
        state = int(visits.argmax())
        episodes = chains.cut_at(np.array([state]), start)
        cost = self._cost + self.price - chains.value_drops(values)

        def shortfall(fall: float) -> float:
            lowered = cost - fall * (episodes.exits - chains.exits)
            plan = soft_plan(episodes, lowered, self._temperatures, log_policy, may_circle=False)
            return -self._keep(plan._replace(values=values + plan.values)) if plan else -1.0

        falling_root(shortfall, 0.0, float(self._temperatures.max()))

    def _keep(self, plan: SoftPlan) -> float:
        """Returns the plan's overrun, or 0 if that is close enough."""
        self.plan = plan
        if self._limit and (log_mass := self._chains.log_masses(plan.log_policy)) is not None:
            self.overrun = float(np.logaddexp.reduce(log_mass)) - math.log(self._limit)
        return 0.0 if abs(self.overrun) < _AT_BOUND else self.overrun
