"""What a solver is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from occufrl._inputs import Floats
from occufrl._late import cp
from occufrl.passes.forms import ROUNDING_FLOOR, Network
from occufrl.polytopes import Polytope
from occufrl.polytopes.budgets import Budgets
from occufrl.polytopes.geometry.base import Geometry
from occufrl.polytopes.geometry.points import Answer, Point
from occufrl.regularizers import Regularizer
from occufrl.solving.smooth import SmoothTerm

if TYPE_CHECKING:
    from occufrl.solving.compiled_step import CompiledStep
    from occufrl.solving.step import Step

__all__ = ["Answer", "Criterion", "CvxpyConstraint", "Problem", "Solver"]

Criterion = Literal["residual", "gap", "status"]
CvxpyConstraint = Callable[[Any], Any]

DEFAULT_GAP = 1e-6


class Problem(NamedTuple):
    """min ⟨cost, z⟩ + ψ(z) + objective(q) over the polytope, for FTRL and mirror descent alike.

    z is q on the network's pairs. If `on_triples`, it is q(x,a,x′) on the network's transitions,
    followed by q on the last layer's pairs. The regularizer takes vectors shaped as z.
    """

    polytope: Polytope
    cost: Floats
    regularizer: Regularizer
    shift: Floats  # what was taken off each layer's ηL, which does not change the minimiser
    scale: float  # the size of the terms that cancel in an advantage, which sets the rounding floor
    tol: float | None = None
    on_triples: bool = False
    budgets: Budgets | None = None
    cvxpy_constraints: tuple[CvxpyConstraint, ...] = ()
    warm_start: Point | None = None  # an earlier solution on the same pairs
    eta: float = 1.0  # the largest rate, by which the losses and the objective were multiplied
    objective: SmoothTerm | None = None

    @property
    def separable(self) -> bool:
        """Whether there is no objective, and ψ is a sum over the entries of z."""
        return self.objective is None and self.regularizer._separable

    @property
    def network(self) -> Network:
        """The polytope's reachable part, as flat arrays."""
        return self.polytope.network

    @property
    def geometry(self) -> Geometry:
        """The kind of problem, whose `name` is "known", "pairs" or "triples"."""
        return self.polytope._geometry(self.on_triples)

    def tolerance(self, criterion: Criterion) -> float:
        """What the residual, or the relative gap, is held to."""
        if self.tol is not None:
            return self.tol
        if criterion != "residual":
            return DEFAULT_GAP
        return max(self.geometry.default_residual, self.rounding_floor())

    def rounding_floor(self) -> float:
        """1e-12·H·max |ηL|, which no pair's own rounding floor may exceed."""
        return ROUNDING_FLOOR * len(self.shift) * self.scale

    def spread(self, values: Floats) -> Floats:
        """Values on pairs as a vector shaped as z: each triple gets its pair's value."""
        spread: Floats = self.geometry.spread(values)
        return spread

    def priced(self, prices: Floats) -> "Problem":
        """The Lagrangian: the budgets move into the cost, at these prices."""
        assert self.budgets is not None
        cost = self.cost + self.spread(prices @ self.budgets.costs)
        return self._replace(cost=cost, scale=self.scale + float(prices.sum()), budgets=None)

    def linearised(self, point: Point) -> "Problem":
        """The objective moves into the cost, as its gradient at the point."""
        if self.objective is None:
            return self
        gradient = self.objective(point.occupancy)[1]
        scale = self.scale + float(abs(gradient).max())
        return self._replace(cost=self.cost + self.spread(gradient), scale=scale, objective=None)

    def regularized_variables(self) -> Any:
        """Where z lies among the variables of the polytope's linear system."""
        return self.geometry.regularized_variables()

    def to_cvxpy(self, *, power_cones: bool = True) -> tuple[Any, Any]:
        """The variable of the polytope's linear system, and the `cvxpy.Problem` in it.

        The constraints are the system's equalities, its inequalities if it has any, the budgets
        if there are any, and then the rest.
        """
        variable, objective, constraints, signs = self.geometry.cone_form(
            self.cost, self.regularizer, power_cones=power_cones
        )
        if self.budgets is not None:
            q = variable[: self.network.n_pairs]
            constraints.append(self.budgets.costs @ q <= self.budgets.limits)
        table = self.polytope._cvxpy_table(variable)
        if self.objective is not None:
            objective += self.objective.cone_form(table)
        constraints += signs + self._own_constraints(table)
        return variable, cp.Problem(cp.Minimize(objective), constraints)

    def _own_constraints(self, q: Any) -> list[Any]:
        """The user's cvxpy constraints on a table q."""
        made = [constrain(q) for constrain in self.cvxpy_constraints]
        return [
            one for some in made for one in (some if isinstance(some, list | tuple) else [some])
        ]


class Solver(ABC):
    """A method for `Problem`s. Its answers are held to its `criterion`, "residual" or "gap"."""

    name: str
    criterion: Criterion = "gap"
    #: Unless this is cleared, the solver is given only problems that are `separable`.
    separable_only: bool = True

    def obstacle(self, problem: Problem) -> str | None:
        """Why the solver cannot take the problem, as the end of "it cannot take ...", or None."""
        return None

    def _at_once(self, problem: Problem) -> "Step | None":
        """The very step that `solve` would make of its answers, if it has a shorter way to it."""
        return None

    def _fast_path(self, problem: Problem) -> "CompiledStep | None":
        """Its step for problems of this kind as one kernel, with the bits of `solve`."""
        return None

    @abstractmethod
    def solve(self, problem: Problem) -> Iterator[Answer]:
        """Yield answers, each with more effort than the last, until the core accepts one.

        Raise `SolverError` to say why there is none.
        """
