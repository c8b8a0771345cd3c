"""What every geometry provides, and the bounds on the gap that they share."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import ArrayLike

from occufrl import _inputs, passes
from occufrl._inputs import Floats, Integers
from occufrl._late import cp
from occufrl.errors import InputError
from occufrl.models.layout import Layout
from occufrl.passes.forms import LinearSystem, Network, PairTerms, RowSets
from occufrl.polytopes.geometry.points import NOTHING, Answer, Certificate, Point, vector
from occufrl.regularizers import Regularizer, as_regularizer

# A gap below this needs no second bound, and a row this close to its set is inside it.
NEGLIGIBLE = 1e-12


class Domain(Protocol):
    """What a geometry needs of its polytope."""

    @property
    def layout(self) -> Layout: ...
    @property
    def network(self) -> Network: ...
    @property
    def _folded(self) -> Network: ...
    @property
    def row_sets(self) -> RowSets | None: ...
    def linear_system(self) -> LinearSystem: ...
    def least_value(self, loss: Floats, triple_loss: Floats = ...) -> float: ...


class Geometry(ABC):
    """A polytope, and the coordinates z on which ⟨cost, z⟩ + ψ(z) is written.

    As written here, z is q on the network's pairs.
    """

    #: By this name a solver looks up its method.
    name: ClassVar[str]
    default_residual: ClassVar[float] = 1e-9
    #: Whether a step whose residual is out of reach may stand on its gap, with a warning.
    residual_is_optional: ClassVar[bool] = False
    #: Whether a step with a residual moves smoothly with its cost.
    differentiable: ClassVar[bool] = True
    #: A gap from `measure` that needs no second bound.
    small_gap: ClassVar[float] = NEGLIGIBLE

    def __init__(self, polytope: Domain) -> None:
        self.polytope, self.folded = polytope, polytope._folded
        self.discount, self.has_cycles = polytope.layout.discount, polytope.layout.has_cycles

    @property
    def network(self) -> Network:
        return self.polytope.network

    @abstractmethod
    def follow(self, answer: Answer) -> Point:
        """The point that the answer's policy and kernel really reach, with its multipliers."""

    def has_residual(self, regularizer: Regularizer) -> bool:
        """Whether `measure` gives a residual, as it can where the minimiser has no zeros."""
        return regularizer.steep

    @abstractmethod
    def measure(self, cost: Floats, regularizer: Regularizer, answer: Answer) -> Certificate:
        """The answer's point, its residual, and any bound on the gap that comes with that."""

    @property
    def horizon(self) -> float:
        """A bound on Σq."""
        return len(self.folded.layers) - 1

    def caveat(self, point: Point, regularizer: Regularizer, cost: Floats | None) -> str | None:
        """What to tell the user about an accepted step. `cost` is None if it has side terms."""
        return None

    def place_objective(
        self, losses: Floats, eta: ArrayLike, regularizer: Regularizer | str
    ) -> tuple[Floats, Regularizer, Floats, float]:
        """The cost ηL less a shift for each layer, ψ, those shifts, and the cost's scale."""
        layout, net = self.polytope.layout, self.folded
        regularizer = as_regularizer(regularizer)
        if isinstance(eta, (np.ndarray, list, tuple)) and np.ndim(eta):
            rates = layout.as_table(eta, "eta")
            wrong = rates < 0
            wrong.put(net.pairs, rates.take(net.pairs) <= 0)  # a rate of 0 elsewhere is never used
            layout.refuse(wrong, rates, "eta", "it must be positive")
            eta = rates.max()
            regularizer = eta / np.where(rates > 0, rates, eta) * regularizer
        cost, shift, scale = self.shifted_cost(losses.ravel(), _inputs.positive("eta", eta))
        if math.isnan(scale):
            layout.as_table(losses)
            raise InputError("eta times the losses overflows; use a smaller eta or smaller losses")
        placed = regularizer.on_pairs(layout, self.spread(net.pairs))
        return self.spread(cost), placed, shift, scale

    def shifted_cost(self, losses: Floats, eta: float) -> tuple[Floats, Floats, float]:
        """ηL on the pairs less what no policy can avoid, that shift by layer, and the scale."""
        net = self.folded
        return passes.shifted_cost(net.layers, net.first_pair, net.pairs, losses, eta)

    def point_of(self, log_weights: Floats) -> Point:
        """The point that a policy reaches under the network's own kernel, with v = 0."""
        net = self.folded
        log_rows = None if self.polytope.row_sets is None else np.log(net.out_probability)
        return self.follow(Answer(log_weights, np.zeros(net.n_states), 0, log_rows))

    def spread(self, values: Any) -> Any:
        """Values on the pairs as a vector shaped as z."""
        return values

    def log_coordinates(self, point: Point) -> Floats:
        """ln z."""
        return point.log_coordinates(self.folded)

    def terms(self, cost: Floats, regularizer: Regularizer, point: Point) -> PairTerms:
        """What a certificate's kernel needs of each pair, with checked shapes."""
        with np.errstate(all="ignore"):
            log_q, size = self.log_coordinates(point), self.folded.n_pairs
            slope = vector("φ′", regularizer.slope(log_q), size)
            curvature = vector("φ″", regularizer.curvature(log_q), size)
        return vector("cost", cost, size), slope, curvature, log_q

    def keys(self) -> Integers:
        """An increasing name for each coordinate, the same in every polytope of the layout."""
        return self.folded.pairs

    def regularized_variables(self) -> Integers:
        """Where z lies among the variables of the polytope's linear system."""
        return np.arange(self.folded.n_pairs)

    def least_value(self, loss: Floats) -> float:
        """min ⟨loss, z⟩."""
        return self.polytope.least_value(loss)

    def dual_slopes(self, cost: Floats, answer: Answer) -> Floats | None:
        """The dual's value of φ′(z), which is v(x) − cost(x,a) − γ·min_p ⟨p, v⟩."""
        net = self.folded
        values = vector("multipliers", answer.multipliers, net.n_states)
        onward, _ = passes.best_expectations(net, self.polytope.row_sets, values, NOTHING, 1.0)
        slopes: Floats = values[net.owner] - cost - self.discount * onward
        return slopes

    def moving_rows(self, point: Point) -> tuple[Floats, Integers]:
        """ln of the point's kernel and, if that is chosen, how each entry moves with the cost.

        An entry of group 0 stays. Those of group 1 in a row share their mass, as do those of 2.
        """
        return np.log(self.network.out_probability), np.empty(0, np.int8)

    def embed(self, point: Point, smaller: Domain, policy: Floats) -> Point:
        """A point of a polytope with fewer actions as one of ours, with its table of the policy."""
        net, theirs = self.folded, smaller._folded
        pairs = np.searchsorted(net.pairs, theirs.pairs)
        states, choice = net.owner[pairs[theirs.first_pair[:-1]]], policy.take(net.pairs)
        with np.errstate(divide="ignore"):
            log_policy, log_mass = np.log(choice), np.full(net.n_states, -np.inf)
        occupancy, multipliers = np.zeros(net.n_pairs), np.zeros(net.n_states)
        log_policy[pairs], occupancy[pairs] = point.log_policy, point.occupancy
        log_mass[states], multipliers[states] = point.log_mass, point.multipliers
        return Point(choice, log_policy, log_mass, occupancy, multipliers, *point[5:])

    def certify(self, cost: Floats, regularizer: Regularizer, answer: Answer) -> Certificate:
        """`measure`, with the least of its gap, the linearised bound and the Lagrangian bound."""
        found = self.measure(cost, regularizer, answer)
        if found.gap <= self.small_gap:
            return found
        return self.bound_gap(found, cost, regularizer, answer, self.log_coordinates(found.point))

    def bound_gap(
        self,
        found: Certificate,
        cost: Floats,
        regularizer: Regularizer,
        answer: Answer,
        log_z: Floats,
    ) -> Certificate:
        """The certificate with the least of the three bounds, and the answer's multipliers."""
        multipliers = vector("multipliers", answer.multipliers, self.folded.n_states).copy()
        with np.errstate(all="ignore"):
            bounds = [found.gap, self._linear_gap(cost, np.exp(log_z), regularizer.slope(log_z))]
            if (slopes := self.dual_slopes(cost, answer)) is not None:
                bounds.append(self._lagrangian_gap(cost, regularizer, log_z, slopes))
        gap = min((bound for bound in bounds if bound > -math.inf), default=math.inf)
        return found._replace(
            point=found.point._replace(multipliers=multipliers), gap=max(gap, 0.0)
        )

    def cone_form(
        self, cost: Floats, regularizer: Regularizer, *, power_cones: bool = True
    ) -> tuple[Any, Any, list[Any], list[Any]]:
        """For cvxpy: the linear system's variable, the objective, that system, and the signs."""
        system, regularized = self.polytope.linear_system(), self.regularized_variables()
        variable = cp.Variable(system.equalities.shape[1])
        z = variable[regularized]
        # The domain of a built-in steep φ already keeps z from being negative.
        implied = regularizer.steep and regularizer.powers is not None
        signed = np.setdiff1d(np.arange(variable.size), regularized if implied else [])
        objective = cost @ z + cp.sum(regularizer.cone_form(z, power_cones=power_cones))
        signs = [variable[signed] >= 0] if len(signed) else []
        return variable, objective, system.constrain(variable), signs

    def _linear_gap(self, cost: Floats, z: Floats, slopes: Floats) -> float:
        """⟨g, z⟩ − min over the polytope of ⟨g, ·⟩, for g = cost + slopes."""
        loss = cost + slopes
        if not np.isfinite(loss).all():
            return math.inf
        least = self.least_value(loss)
        # The allowance for rounding keeps a difference of huge numbers from passing as a small gap.
        return float(loss @ z - least + 4e-16 * (np.abs(loss) @ z + abs(least)))

    def _lagrangian_gap(
        self, cost: Floats, regularizer: Regularizer, log_z: Floats, slopes: Floats
    ) -> float:
        """The linear gap plus Σ φ(z) + φ*(slope) − slope·z, which Fenchel's inequality proves."""
        most = self.horizon if self.has_cycles else 1.0
        slopes, height = regularizer._minorant(log_z, slopes, most)
        return self._linear_gap(cost, np.exp(log_z), slopes) + height
