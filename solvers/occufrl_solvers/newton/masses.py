"""The step for a sum of powers: Newton's method on the masses, and what follows if it stalls."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from occufrl.errors import SolverError
from occufrl.passes.threads import flat_for_threads
from occufrl.passes.uncompiled import first_uncompiled
from occufrl.polytopes.geometry.rescaling import rescaled
from occufrl.solving import Answer, Floats, Network, Powers, Problem, RowSets
from occufrl_solvers.newton.krylov import INTERRUPTED, find_masses

_COLD = np.empty(0)
MAX_SWEEPS = 100
_MAX_STAGES = 300
# The method aims at these shares of what the certificate allows.
TOLERANCE_SHARE, FLOOR_SHARE = 0.25, 0.01
# However large the rounding floor is, a miss above this is no convergence.
MOST_MISS = 1e-4
# Path following needs steps in proportion to the log of the scale, and each factors a matrix.
_MOST_SCALE_FOR_PATH = 1e10


class Attempt(NamedTuple):
    answer: Answer
    log_mass: Floats
    converged: bool


class Masses(NamedTuple):
    """The equation u = ln m of one step."""

    network: Network
    sets: RowSets | None
    cost: Floats
    powers: Powers
    floor: float

    @classmethod
    def of(cls, problem: Problem, powers: Powers) -> "Masses":
        floor = problem.rounding_floor()
        return cls(problem.polytope._folded, problem.polytope.row_sets, problem.cost, powers, floor)

    def attempt(self, start: Floats, target: float) -> Attempt:
        steps, stall = INTERRUPTED, self.floor * FLOOR_SHARE
        find = first_uncompiled(find_masses, self.network, self.sets, self.powers.coefficients)
        arrays = flat_for_threads(self.network) if self.sets is None else tuple(self.network)
        while steps == INTERRUPTED:  # and the signal's handler has let the work go on
            log_policy, values, log_rows, log_mass, miss, steps = find(
                arrays, self.sets, self.cost, *self.powers,
                start, target, stall, MAX_SWEEPS, _COLD,
            )  # fmt: skip
        converged = miss <= min(max(self.floor, 1e-9), MOST_MISS)
        return Attempt(Answer(log_policy, values, steps, log_rows), log_mass, converged)

    def from_starts(self, starts: list[Floats], target: float) -> Iterator[Answer]:
        for start in starts:
            found = self.attempt(start, target)
            if found.converged:
                yield found.answer
                yield self.attempt(found.log_mass, 0.0).answer

    def raise_cost_gradually(self, target: float) -> Iterator[Answer]:
        """Solve for t·cost as t grows to 1. It factors nothing, so it suits any size.

        Far out, u is linear in t for Shannon and in ln t otherwise, which predicts each stage.
        """
        scale = 1 + float(np.abs(self.cost).max())
        along = math.log if self.powers.exponents.min() < 0 else float
        reached, growth, steps, start, slope = 0.0, 4.0, 0, _COLD, _COLD
        for _ in range(_MAX_STAGES):
            share = min(1.0, reached * growth or 1 / scale)
            stage = self._replace(cost=share * self.cost, floor=share * self.floor)
            move = along(share) - along(reached) if reached else 0.0
            found = stage.attempt(start + move * slope if slope.size else start, target)
            if slope.size and not found.converged:
                found = stage.attempt(start, target)
            steps += found.answer.iterations
            if found.converged and share == 1:
                yield found.answer._replace(iterations=steps)
                yield self.attempt(found.log_mass, 0.0).answer._replace(iterations=steps)
                return
            if found.converged:
                slope = (found.log_mass - start) / move if reached else _COLD
                reached, growth, start = share, min(growth**1.2, 1e3), found.log_mass
            elif reached and growth > 1.01:
                growth **= 0.5
            else:
                return


def aim(problem: Problem) -> float:
    """How small max |u − ln m| should get. The residual is seldom more than a few times that."""
    return min(problem.tol or 1e-9, 1e-9) * TOLERANCE_SHARE


def solve_known(problem: Problem) -> Iterator[Answer]:
    """Only answers that have converged by the method's own measure, quickest method first."""
    powers, target = problem.regularizer.powers, aim(problem)
    assert powers is not None
    masses = Masses.of(problem, powers)
    yield from masses.from_starts(_starts(problem), target)
    if not masses.network._can_unfold:
        yield from masses.raise_cost_gradually(target)
    elif (rare := rescaled(problem.network, problem.cost, powers)) is not None:
        masses = Masses(rare.network, None, rare.cost, rare.powers, masses.floor)
        for method in (masses.from_starts([_COLD], target), masses.raise_cost_gradually(target)):
            for answer in method:
                yield answer._replace(multipliers=rare.multipliers(answer.multipliers))
    else:
        methods = [along_path(problem, masses), masses.raise_cost_gradually(target)]
        for method in methods[:: 1 if problem.scale <= _MOST_SCALE_FOR_PATH else -1]:
            yield from method
    raise SolverError("none of its methods converged further")


def solve_triples(problem: Problem) -> Iterator[Answer]:
    powers, target = problem.regularizer.powers, aim(problem)
    assert powers is not None
    masses = Masses.of(problem, powers)
    yield from masses.from_starts(_starts(problem), target)
    yield from masses.raise_cost_gradually(target)
    raise SolverError("none of its methods converged further")


def along_path(problem: Problem, masses: Masses | None) -> Iterator[Answer]:
    """The answers of path following on Ω, each first finished by Newton's method if it can be."""
    from occufrl_solvers.newton.path import affordable, follow_path

    if affordable(problem.network):
        for answer, log_mass in follow_path(problem):
            if masses is not None and (found := masses.attempt(log_mass, 0.0)).converged:
                yield found.answer._replace(iterations=answer.iterations + found.answer.iterations)
            yield answer


def _starts(problem: Problem) -> list[Floats]:
    return [_COLD] if problem.warm_start is None else [problem.warm_start.log_mass, _COLD]
