"""Newton's `FastPath`, which fills vector lanes where that pays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from occufrl.jit.lanes import WIDTH
from occufrl.polytopes import Polytope
from occufrl.solving import Powers, Problem, Step
from occufrl.solving.streaks import Runner, Streak
from occufrl_solvers.newton.routine import solve_in_lanes
from occufrl_solvers.newton.streak import play_streaks

Task = TypeVar("Task")
Result = TypeVar("Result")

# Idle lanes cost as much as busy ones, so fewer problems than this go one by one.
_LEAST_LANES = 4
# Lanes need eight times the memory, and gain nothing once that has left the caches.
_MOST_PAIRS = 100_000


@dataclass(frozen=True, eq=False)
class NewtonPath:
    polytope: Polytope
    powers: Powers

    @classmethod
    def of(cls, problem: Problem) -> "NewtonPath | None":
        powers = problem.regularizer.powers
        if (
            problem.geometry.name != "known"
            or not problem.separable
            or powers is None
            or powers.exponents.max() > 0
        ):
            return None
        return cls(problem.polytope, powers)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, NewtonPath)
            and self.polytope._folded is other.polytope._folded
            and all(
                a.tolist() == b.tolist() for a, b in zip(self.powers, other.powers, strict=True)
            )
        )

    @property
    def width(self) -> int:
        exponents, coefficients = self.powers
        one_term = exponents.size == 1 and (exponents[0] < 0 or coefficients.size == 1)
        return WIDTH if one_term and self.polytope._folded.n_pairs <= _MOST_PAIRS else 1

    def play(self, runners: Sequence[Runner]) -> list[Streak | None]:
        return self._in_groups(partial(play_streaks, self.powers), runners)

    def solve(self, problems: Sequence[Problem]) -> list[Step | None]:
        return self._in_groups(partial(solve_in_lanes, self.polytope, self.powers), problems)

    def _in_groups(
        self, work: Callable[[Sequence[Task]], list[Result]], tasks: Sequence[Task]
    ) -> list[Result]:
        results: list[Result] = []
        while len(results) < len(tasks):
            size = self.width if len(tasks) - len(results) >= _LEAST_LANES else 1
            results += work(tasks[len(results) : len(results) + size])
        return results
