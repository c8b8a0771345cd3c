"""The result of a step."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occufrl import _html
from occufrl._inputs import Floats, cached, frozen
from occufrl.errors import InputError
from occufrl.polytopes.base import NOTHING, Polytope
from occufrl.polytopes.geometry.points import Point
from occufrl.solving.derivative import Derivative
from occufrl.solving.problem import Problem

__all__ = ["Point", "Step"]

# The names under which a step is stored. They are part of the format of saved learners.
_ARRAYS = (
    *("policy", "log_policy", "log_mass", "occupancy", "multipliers"),
    *("log_transitions", "budget_multipliers"),
)
_FIGURES = ("gap", "residual", "violation", "iterations", "solver")


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Step:
    """A certified solution. Tables have shape (n_states, n_actions) and are read-only.

    `gap` bounds how far ⟨ηL, q⟩ + ψ(q) is above its minimum. `residual` is the largest relative
    error of stationarity over the reachable pairs, or None where that has no meaning.
    `violation` is the largest overrun of a side constraint; a budget's is a share of its limit.
    `method` says which of the solver's methods answered.
    """

    polytope: Polytope
    point: Point
    gap: float
    residual: float | None
    violation: float
    iterations: int
    solver: str
    method: str
    _shift: Floats
    _budget_units: Floats

    def __init__(
        self,
        polytope: Polytope,
        point: Point,
        gap: float,
        residual: float | None,
        violation: float,
        iterations: int,
        solver: str,
        shift: Floats,
        budget_units: Floats = NOTHING,
        problem: Problem | None = None,
        method: str = "",
    ) -> None:
        vars(self).update(
            polytope=polytope,
            point=point,
            gap=gap,
            residual=residual,
            violation=violation,
            iterations=iterations,
            solver=solver,
            method=method or solver,
            _shift=shift,
            _budget_units=budget_units,
            _solved=None if problem is None else (problem, point),
        )

    def __getstate__(self) -> dict[str, Any]:
        # The problem may hold the caller's functions, which need not pickle.
        kept = {name: value for name, value in vars(self).items() if name != "_derivative"}
        return kept | {"_solved": None}

    def _repr_html_(self) -> str:
        layout, mass = self.polytope.layout, self.occupancy.sum(axis=1)
        figures = {
            name: getattr(self, name) for name in ("solver", "iterations", "gap", "residual")
        }
        states = np.sort(np.argsort(-mass, kind="stable")[: _html.MAX_ROWS])
        actions = np.sort(
            np.argsort(-self.occupancy.sum(axis=0), kind="stable")[: _html.MAX_ACTIONS]
        )
        caption = "Policy"
        if (len(states), len(actions)) != layout.shape:
            caption += (
                f" at the most visited {len(states)} of {layout.n_states:,} states "
                f"and {len(actions)} of {layout.n_actions:,} actions"
            )
        header = ["state", "layer", "q(x)", *(f"π({layout.action_labels[a]})" for a in actions)]
        rows = (
            [str(layout.state_labels[x]), layout.state_layers[x], mass[x], *self.policy[x, actions]]
            for x in states
        )
        return _html.facts("Step", figures) + _html.table(caption, header, rows)

    def __repr__(self) -> str:
        residual = "None" if self.residual is None else f"{self.residual:.1e}"
        return (
            f"Step(solver={self.solver!r}, gap={self.gap:.1e}, residual={residual}, "
            f"iterations={self.iterations})"
        )

    def get_state(self) -> dict[str, Any]:
        """Everything but the polytope, as arrays, numbers and text."""
        figures = {name: value for name in _FIGURES if (value := getattr(self, name)) is not None}
        arrays = dict(zip(_ARRAYS, self.point, strict=True))
        own = {"shift": self._shift, "units": self._budget_units, "method": self.method}
        return arrays | figures | own

    @classmethod
    def restored(cls, polytope: Polytope, state: dict[str, Any]) -> "Step":
        """The step whose `get_state` gave this."""
        point = Point(*(np.array(state[name], dtype=np.float64) for name in _ARRAYS))
        net = polytope._folded
        if (point.policy.shape, point.log_mass.shape) != ((net.n_pairs,), (net.n_states,)):
            raise InputError("the saved step belongs to another model")
        figures = {name: np.asarray(state.get(name)).item() for name in _FIGURES}
        shift, units = np.array(state["shift"]), np.array(state["units"])
        method = str(state.get("method", ""))  # which earlier releases did not store
        return cls(polytope, point, **figures, shift=shift, budget_units=units, method=method)

    def _within(self, polytope: Polytope) -> "Step":
        """This step, which forbade some actions, as a step of the whole polytope."""
        point = polytope._geometry().embed(self.point, self.polytope, self.policy)
        step = copy.copy(self)
        vars(step).update(polytope=polytope, point=point, policy=self.policy)
        vars(step)["_solved"] = vars(self)["_solved"]
        return step

    def derivative(self, direction: ArrayLike) -> Floats:
        """dq when the losses move along `direction`, by implicit differentiation.

        The map is symmetric, so it also turns a gradient in q into the gradient in the losses.
        """
        table = self.polytope.layout.as_table(direction, "direction")
        return self._derivative(table)

    @cached
    def _derivative(self) -> Derivative:
        if (solved := vars(self).get("_solved")) is None:
            raise InputError(
                "only a step that solve has just returned has a derivative, not one that was "
                "copied, restored or played by a learner; solve again, with warm_start=step"
            )
        problem, point = solved
        return Derivative(problem, point, self.residual)

    @cached
    def occupancy(self) -> Floats:
        """q(x,a)."""
        return frozen(self.polytope.table(self.point.occupancy))

    @cached
    def log_occupancy(self) -> Floats:
        """ln q, exact even where q underflows, and −∞ at unreachable and unavailable pairs."""
        log_q = self.point.log_coordinates(self.polytope._folded)
        return frozen(self.polytope.table(log_q, -np.inf))

    @cached
    def policy(self) -> Floats:
        """π(a|x), which is uniform at unreachable states."""
        return frozen(self.polytope._policy_table(self.point.policy))

    @cached
    def multipliers(self) -> Floats:
        """v, with φ′(q(x,a)) = v(x) − ηL(x,a) − Σ P(x′|x,a) v(x′), and 0 at unreachable states."""
        net, layout = self.polytope._folded, self.polytope.layout
        states = net.pairs[net.first_pair[:-1]] // layout.n_actions
        shift_to_go = np.cumsum(self._shift[::-1])[::-1]
        multipliers = np.zeros(layout.n_states)
        multipliers[states] = self.point.multipliers + shift_to_go[layout.state_layers[states]]
        return frozen(multipliers)

    @cached
    def budget_multipliers(self) -> Floats:
        """λ ≥ 0, one for each `Budget`: the step also minimises ⟨ηL + Σ λ·cost, q⟩ + ψ(q)."""
        return frozen(self.point.budget_multipliers / self._budget_units)

    @property
    def transitions(self) -> list[Any]:
        """The kernel chosen, by layer. For a known kernel it is the model's."""
        return self.polytope._layers_of(np.exp(self.point.log_transitions))

    @property
    def log_transitions(self) -> list[Any]:
        """ln of `transitions`. In a sparse layer, an entry that is not stored stands for −∞."""
        return self.polytope._layers_of(self.point.log_transitions, logs=True)
