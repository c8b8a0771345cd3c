"""What a solver claims, and what the certificate makes of it."""

from typing import NamedTuple

import numpy as np

from occufrl._inputs import Floats
from occufrl.errors import SolverError
from occufrl.passes.forms import Network

NOTHING: Floats = np.empty(0)


class Answer(NamedTuple):
    """A solver's claim. The core rebuilds the occupancy from it and measures that."""

    log_policy: Floats  # on the network's pairs, up to a constant for each state; ln q will do
    multipliers: Floats  # v on the network's states: φ′(q(x,a)) = v(x) − cost(x,a) − Σ P v(x′)
    iterations: int = 0
    log_transitions: Floats | None = None  # on the network's transitions, if the kernel is chosen
    budget_multipliers: Floats | None = None
    slopes: Floats | None = None  # the dual's value of φ′(z); only the gap on triples needs it
    method: str = ""  # which of the solver's methods this came from, if it has several


class Point(NamedTuple):
    """A point of a polytope on its network's pairs, states and transitions, with its duals."""

    policy: Floats
    log_policy: Floats
    log_mass: Floats  # ln Σ_a q(x,a)
    occupancy: Floats
    multipliers: Floats
    log_transitions: Floats = NOTHING  # empty if the kernel is known
    budget_multipliers: Floats = NOTHING

    def log_coordinates(self, network: Network, on_triples: bool = False) -> Floats:
        """ln z, for z as in `Problem`."""
        log_q: Floats = self.log_mass.take(network.owner) + self.log_policy
        if on_triples:
            log_q = network.spread(log_q)
            log_q[: len(self.log_transitions)] += self.log_transitions
        return log_q


class Certificate(NamedTuple):
    """A feasible point, and the core's measurement of its error."""

    point: Point
    gap: float
    residual: float | None
    violation: float = 0.0
    #: The residual over those pairs at which rounding in their own equations does not explain it.
    unexplained: float = 0.0


class Measured(NamedTuple):
    """What a certificate's kernel returns, by name: a policy's own point, and its errors."""

    policy: Floats
    log_policy: Floats
    log_mass: Floats
    flow: Floats  # q
    values: Floats
    residual: float
    unexplained: float
    gap: float

    def certificate(self, log_rows: Floats = NOTHING) -> Certificate:
        point = Point(self.policy, self.log_policy, self.log_mass, self.flow, self.values, log_rows)
        return Certificate(point, self.gap, self.residual, 0.0, self.unexplained)


def vector(name: str, values: Floats | None, size: int) -> Floats:
    """Compiled passes check no bounds, so an answer's shapes are checked here."""
    checked = np.ascontiguousarray(NOTHING if values is None else values, dtype=np.float64)
    if checked.shape != (size,):
        raise SolverError(f"its answer's {name} has shape {checked.shape}, not ({size},)")
    return checked
