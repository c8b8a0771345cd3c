"""A solver's step as one kernel, which compiled code can call, for one problem or in lanes."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from occufrl._inputs import Floats
from occufrl.jit.lanes import WIDTH
from occufrl.polytopes import Polytope
from occufrl.polytopes.base import NOTHING
from occufrl.regularizers import Powers

if TYPE_CHECKING:
    from occufrl.solving.problem import Problem
    from occufrl.solving.step import Step

#: The rows of a table of figures.
ACCEPTED, GAP, RESIDUAL, ITERATIONS = range(4)

# Idle lanes cost as much as busy ones, so fewer problems than this go one by one.
_LEAST_LANES = 4
# Roughly, in seconds: compiling a step for lanes, and what they save on a step and on each pair.
_COMPILING_LANES, _SAVED_ON_A_STEP, _SAVED_ON_A_PAIR = 6.0, 4e-6, 1e-7
# What each kernel would have saved this process so far, as a share of its time to compile.
_forgone: defaultdict[Hashable, float] = defaultdict(float)
# That share when the cache was last searched for it, which takes as long as ten small steps.
_searched: dict[Hashable, float] = {}
_eager = ContextVar("eager", default=False)


class Solutions(NamedTuple):
    """The leading fields of a `Point`, and its figures, with a column for each lane."""

    policy: Floats
    log_policy: Floats
    log_mass: Floats
    occupancy: Floats
    multipliers: Floats
    log_transitions: Floats
    figures: Floats


#: (constants, costs, the ln m to start from or no rows, a row of scales) → `tuple(Solutions)`.
StepKernel = Callable[[Any, Floats, Floats, Floats], tuple[Floats, ...]]


@dataclass(frozen=True, eq=False)
class CompiledStep:
    """For one geometry and regularizer. An accepted column has the bits that `solve` would give it.

    Any other column, such as one with a scale of NaN, is left to `solve`.
    """

    solver: str
    method: str
    powers: Powers
    #: The kernels' first argument, for a polytope and a number of lanes.
    constants: Callable[[Polytope, int], Any]
    alone: StepKernel
    in_lanes: StepKernel | None = None
    _addresses: dict[Hashable, int] = field(default_factory=dict, init=False, repr=False)

    @property
    def kind(self) -> Hashable:
        """Steps of one kind over one polytope can take each other's problems."""
        return self.alone, *(part.tobytes() for part in self.powers)

    @property
    def width(self) -> int:
        """How many problems it can take at once."""
        return 1 if self.in_lanes is None else WIDTH

    def kernel(self, width: int) -> StepKernel:
        """The kernel for so many lanes."""
        return self.in_lanes if self.in_lanes and width > 1 else self.alone

    def address(self, constants: Any, width: int) -> int:
        """Where that kernel's code is, for these constants."""
        from occufrl.jit.compiling import address_of

        key = width, _array_kinds(constants)
        if key not in self._addresses:
            self._addresses[key] = address_of(self.kernel(width), *_example(constants, width))
        return self._addresses[key]

    def lanes_repay(self, polytope: Polytope, count: int, now: int, in_all: int) -> bool:
        """Whether so many problems should share lanes, for `now` steps each of `in_all` to come."""
        if self.in_lanes is None or count < _LEAST_LANES:
            return False
        share = count * saved_by_lanes(polytope) / _COMPILING_LANES
        kernel = self.in_lanes
        return repays(
            kernel,
            kernel,
            lambda: _example(self.constants(polytope, WIDTH), WIDTH),
            share * now,
            share * in_all,
        )

    def step_of(
        self,
        polytope: Polytope,
        found: Solutions,
        lane: int,
        shift: Floats,
        problem: "Problem | None" = None,
    ) -> "Step":
        """An accepted column as a `Step`."""
        from occufrl.solving.step import Point, Step

        point = Point(*[part[:, lane].copy() if len(part) else NOTHING for part in found[:-1]])
        _, gap, residual, iterations = found.figures[:, lane].tolist()
        figures = gap, residual, 0.0, int(iterations)
        return Step(
            polytope, point, *figures, self.solver, shift, problem=problem, method=self.method
        )


def saved_by_lanes(polytope: Polytope) -> float:
    """Roughly the seconds that a step saves by sharing lanes."""
    return _SAVED_ON_A_STEP + _SAVED_ON_A_PAIR * polytope._folded.n_pairs


def repays(
    key: Hashable, kernel: Any, arguments: Callable[[], tuple[Any, ...]], now: float, in_all: float
) -> bool:
    """Whether to use a kernel that only saves time, since all paths give the same bits.

    It would save the shares `now` and `in_all` of its time to compile, on this call and on the
    rest of the job. What earlier calls have gone without counts too, so many short jobs compile it.
    """
    from occufrl.jit.compiling import is_compiled

    if not hasattr(kernel, "py_func"):  # under NUMBA_DISABLE_JIT
        return False
    wanted = _eager.get() or _forgone[key] + in_all >= 1
    if not wanted and _forgone[key] - _searched.get(key, -1.0) > 0.01:
        wanted, _searched[key] = is_compiled(kernel, *arguments()), _forgone[key]
    _forgone[key] += 1.0 if wanted else now
    return wanted


@contextmanager
def compiling_everything() -> Iterator[None]:
    """Within this, even a short job compiles the kernels that only a long one repays."""
    token = _eager.set(True)
    try:
        yield
    finally:
        _eager.reset(token)


def filled(count: int, width: int) -> list[int]:
    """For each lane, which of so many problems it holds. Spare lanes repeat the last."""
    return [min(lane, count - 1) for lane in range(width)]


def _example(constants: Any, width: int) -> tuple[Any, ...]:
    """Arguments of the types that a `StepKernel` takes."""
    return constants, *np.empty((3, 0, width))


def _array_kinds(nested: Any) -> Hashable:
    """All that can make Numba type these arrays otherwise, which it is slow to work out itself."""
    if isinstance(nested, tuple):
        return tuple(map(_array_kinds, nested))
    return (
        None
        if nested is None
        else (nested.dtype, nested.flags.writeable, nested.flags.c_contiguous)
    )
