"""The step on pairs over a confidence polytope, by an entropic proximal point method.

ψ does not see the kernel, so the best row jumps where two next states' values tie. Each row is
therefore smoothed toward a centre, and Newton's method finds v at ever lower temperatures.

- `knapsacks` writes boxes and balls in one form, and `state` holds the arrays.
- `rows` fills the smoothed rows, and `forward` turns v into a policy and its masses, in logs.
- `jacobian` linearises the flow equations and factorises them, at O(H·S³·A) in all.
- `centres` moves the centres to the rows, which removes the smoothing's bias.
- `continuation` solves one stage, predicts the next, and sets the temperatures.
"""

import math
from collections.abc import Callable, Iterator
from typing import cast

import numpy as np

from occufrl.polytopes.geometry.pairs import Pairs
from occufrl.polytopes.geometry.points import NOTHING
from occufrl.polytopes.geometry.rescaling import Rescaled
from occufrl.regularizers import Powers
from occufrl.solving import Answer, Floats, Point, Problem
from occufrl_solvers.methods import in_turn
from occufrl_solvers.newton_krylov.masses import Masses

__all__ = ["pairs_obstacle", "solve_pairs"]

# The relative error that the method aims for at each state, and the best that doubles allow.
_ACCURACY, _FINEST = 1e-9, 1e-15
# Sizes of the cost in units of qφ″ at q = 1: one that needs no continuation, and a cautious one.
_EASY_COST, _TINY_COST = 30.0, 0.1
_MAX_BLOCK_ENTRIES = 50_000_000  # in each triangle, 400 MB


def pairs_obstacle(problem: Problem) -> str | None:
    """Why `solve_pairs` cannot take a problem with a steep regularizer, or None."""
    layers = problem.network.layers
    if int(layers[-1]) ** 2 > _MAX_BLOCK_ENTRIES:
        sizes = np.diff(layers).astype(float)
        if sizes[1:] @ (sizes[:-1] + sizes[1:] / 2) > _MAX_BLOCK_ENTRIES:
            return (
                f"pairs over a confidence polytope with {len(sizes)} layers of up to "
                f'{sizes.max():.0f} states (on="triples" needs far less memory)'
            )
    return None


def solve_pairs(problem: Problem) -> Iterator[Answer]:
    """The answers of ever more cautious starts, and last of all those that did not converge."""
    return in_turn(METHODS, _Search(problem))


class _Search:
    """One step, with the answers that did not converge."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._geometry = problem, cast(Pairs, problem.geometry)
        self._powers, self._unfinished = cast(Powers, problem.regularizer.powers), list[Answer]()

    def directly(self) -> Iterator[Answer]:
        if self._problem.warm_start is not None:
            yield from self.run(math.inf, start=self._problem.warm_start)
        yield from self.run(_EASY_COST if self._powers.exponents.any() else math.inf)

    def from_known_kernel(self) -> Iterator[Answer]:
        """From the step for one kernel inside the set, which is near if the set is narrow."""
        net = self._geometry.network
        masses = Masses.of(self._problem)._replace(network=net, sets=None)
        if (found := masses.attempt(NOTHING, _ACCURACY)).converged:
            answer = found.answer._replace(log_transitions=np.log(net.out_probability))
            yield from self.run(math.inf, start=self._geometry.follow(answer))

    def in_other_units(self) -> Iterator[Answer]:
        if (rare := self._geometry.rescaled(self._problem.cost, self._powers)) is not None:
            yield from self.run(rare=rare)

    def unfinished(self) -> Iterator[Answer]:
        return iter(self._unfinished)

    def run(
        self, level: float = _TINY_COST, *, start: Point | None = None, rare: Rescaled | None = None
    ) -> Iterator[Answer]:
        """The answer of stages that begin with the cost lowered to `level`, and a finer one."""
        from occufrl_solvers.proximal_point.continuation import ENDED, INTERRUPTED, follow_stages

        problem, geometry, powers = self._problem, self._geometry, self._powers
        net = geometry.network
        leaders, gains, earlier = geometry.polytope._leaders, NOTHING, (NOTHING,) * 4
        objective = problem.cost, *powers, np.zeros(net.n_states)
        if rare is not None:  # pairs in different units cannot share a row
            leaders, gains = np.arange(net.n_pairs, dtype=np.uint32), rare.gains()
            objective = rare.cost, *rare.powers, rare.log_units
        if start is not None:
            fits = len(start.log_transitions) == len(net.out_state)
            log_rows = start.log_transitions if fits else NOTHING
            earlier = start.log_mass, start.log_policy, log_rows, start.multipliers
        level *= float(powers.coefficients.sum(axis=0).min()) if level < math.inf else 1.0
        typical = _typical(problem.cost if rare is None else rare.cost, level)
        accuracy = _ACCURACY if problem.tol is None else min(_ACCURACY, problem.tol / 10)
        for wanted in (accuracy, accuracy / 100):
            sizes, outcome = (level, typical, max(wanted, _FINEST)), INTERRUPTED
            while outcome == INTERRUPTED:  # and the signal's handler has let the work go on
                log_policy, values, log_rows, steps, outcome = follow_stages(
                    tuple(net), geometry.sets, leaders, objective, gains, earlier, sizes
                )
            values = values if rare is None else rare.multipliers(values)
            answer = Answer(log_policy, values, steps, log_rows)
            if outcome != ENDED:
                self._unfinished += [answer] if np.isfinite(values).all() else []
                return
            yield answer


def _typical(cost: Floats, level: float) -> float:
    """The size above which costs count as a few huge ones, if any is above `level`."""
    if level == math.inf or level >= np.abs(cost).max():
        return level
    sizes = np.sort(np.abs(cost[cost != 0]))
    return float(min(8 * sizes[len(sizes) // 4], sizes[-1]))


METHODS: dict[str, Callable[[_Search], Iterator[Answer]]] = {
    "proximal point": _Search.directly,
    "proximal point from a known kernel": _Search.from_known_kernel,
    "rescaled proximal point": _Search.in_other_units,
    "cautious proximal point": _Search.run,
    "unfinished proximal point": _Search.unfinished,
}
