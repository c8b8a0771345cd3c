"""Linear side constraints."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from occufrl import _inputs
from occufrl._inputs import Floats, frozen
from occufrl.errors import InputError
from occufrl.models.layout import Layout
from occufrl.polytopes.geometry.base import Domain
from occufrl.polytopes.mixing import Mixture, Vertex, best_mixture

_ROUNDING = 1e-12


class Plannable(Domain, Protocol):
    """What budgets need of a polytope."""

    @property
    def _narrowed(self) -> str: ...

    def _vertex(self, loss: Floats) -> Vertex: ...


@dataclass(frozen=True, eq=False, init=False)
class Budget:
    """The side constraint ⟨q, cost⟩ ≤ limit, with `cost` of shape (n_states, n_actions)."""

    cost: Floats
    limit: float

    def __init__(self, cost: ArrayLike, limit: float) -> None:
        vars(self).update(
            cost=frozen(_inputs.floats("the cost of a budget", cost)),
            limit=_inputs.number("the limit of a budget", limit),
        )


class Budgets(NamedTuple):
    """costs·q ≤ limits on the network's pairs, each row divided by its unit, the largest |cost|."""

    costs: Floats
    limits: Floats
    units: Floats

    @classmethod
    def of(cls, costs: Floats, limits: Floats) -> "Budgets":
        """From costs and limits in their own units."""
        units = np.abs(costs).max(axis=1)
        units[units == 0] = 1
        return cls(costs / units[:, None], limits / units, units)

    def mixture(self, polytope: Plannable, loss: Floats) -> Mixture:
        """The mixture of the polytope's plans that has the least loss within the budgets."""
        return best_mixture(polytope._vertex, loss, self.costs, self.limits, self.sizes)

    def prices(self, mixture: Mixture) -> Floats:
        """λ for each budget, in units of the loss for one unit of its cost."""
        return np.zeros(len(self.units)) if mixture.prices is None else mixture.prices / self.units

    @property
    def sizes(self) -> Floats:
        """What an overrun is measured against: |limit|, or the least |cost| if the limit is 0."""
        if self.limits.all():
            return np.abs(self.limits)
        least = np.abs(self.costs).min(axis=1, where=self.costs != 0, initial=1.0)
        return np.where(self.limits == 0, least, np.abs(self.limits))

    def overruns(self, occupancy: Floats) -> Floats:
        """costs·q − limits, relative to `sizes`, or to the costs that cancel if larger."""
        spent = self.costs @ occupancy
        cancelled = np.abs(self.costs) @ occupancy - np.abs(spent)
        return np.asarray((spent - self.limits) / np.maximum(self.sizes, cancelled))


def as_budgets(constraints: Any) -> tuple[Budget, ...]:
    """The budgets of a list that may hold nothing else."""
    if not isinstance(constraints, list | tuple) or not all(
        isinstance(one, Budget) for one in constraints
    ):
        raise InputError("constraints must be a list of Budget objects, as in [Budget(cost, 1.5)]")
    return tuple(constraints)


def cost_tables(layout: Layout, budgets: Sequence[Budget]) -> Floats:
    """The checked costs, of shape (n_budgets, n_states, n_actions)."""
    return np.array(
        [layout.as_table(one.cost, f"the cost of budget {k}") for k, one in enumerate(budgets)]
    )


def place_budgets(polytope: Plannable, budgets: Sequence[Budget]) -> Budgets:
    """The budgets on the polytope's network, provided that some policy meets them all."""
    # A learner asks again at every step, and the test costs as much as a step.
    if (known := vars(polytope).get("_placed")) is None or known[0] != tuple(budgets):
        known = vars(polytope)["_placed"] = tuple(budgets), _placed(polytope, budgets)
    placed: Budgets = known[1]
    return placed


def _placed(polytope: Plannable, budgets: Sequence[Budget]) -> Budgets:
    tables = cost_tables(polytope.layout, budgets)
    costs = tables.reshape(len(tables), -1).take(polytope._folded.pairs, axis=1)
    limits = np.array([budget.limit for budget in budgets])
    least = [polytope.least_value(cost) for cost in costs]
    placed = Budgets.of(costs, limits)
    for k, (limit, size) in enumerate(zip(limits, placed.sizes * placed.units, strict=True)):
        if least[k] > limit + _ROUNDING * size:
            raise InputError(
                f"no policy meets budget {k}: its limit is {limit:.9g}, but the least cost that "
                f"can be reached is {least[k]:.9g}{polytope._narrowed}"
            )
    if len(budgets) > 1:
        eased = placed._replace(limits=placed.limits + _ROUNDING * placed.sizes)
        proof = eased.mixture(polytope, np.zeros(costs.shape[1])).proof
        if proof is not None:
            weights = proof / placed.units
            raise InputError(
                "no policy meets the budgets together. Alone, their least costs are "
                f"{_listed(least)}; but with the weights {_listed(weights)}, the least total cost "
                f"is {polytope.least_value(weights @ costs):.9g} and the limits allow "
                f"{weights @ limits:.9g}{polytope._narrowed}"
            )
    return placed


def best_within(polytope: Plannable, loss: Floats, budgets: Budgets) -> Mixture:
    """The best mixture under budgets that `place_budgets` has accepted."""
    mixture = budgets.mixture(polytope, loss)
    if mixture.proof is None:
        return mixture
    # Only rounding separates the limits from the least costs.
    eased = budgets._replace(limits=budgets.limits + 2 * _ROUNDING * budgets.sizes)
    return eased.mixture(polytope, loss)


def _listed(values: ArrayLike) -> str:
    return ", ".join(f"{value:.6g}" for value in np.ravel(values))
