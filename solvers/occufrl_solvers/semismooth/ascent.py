"""Semismooth Newton steps on the dual, with a line search."""

import math
from typing import NamedTuple

import numpy as np

from occufrl.jit.compiling import kernel
from occufrl.numerics.line_search import ARMIJO
from occufrl.passes.forms import Flat
from occufrl.solving import Floats, Network
from occufrl_solvers.semismooth.levels import Dual, empty_dual, fill, gain
from occufrl_solvers.semismooth.system import Elimination, System, begin, empty_system, improve

# A step's equations are solved until their residual has shrunk by this factor. While the active
# pairs stay the same the equations are exact, and each step asks for `_SHARPENING` more.
_FORCING, _SHARPENING = 0.1, 0.03
_CURVED_TRIALS, _TRIALS = 3, 60
_SWEEPS_PER_ELIMINATION = 50
# The rounding error of a mass, for each unit of v·D.
_NOISE = 1e-14


class Ascent(NamedTuple):
    """What `ascend` returns, by name."""

    log_policy: Floats  # up to a constant for each state
    values: Floats
    mass: Floats
    steps: int
    ended: bool  # before its last sweep


def ascend(
    flat: Flat,
    cost: Floats,
    rates: Floats,
    start: Floats,
    target: float,
    max_sweeps: int,
    eliminate: Elimination | None,
) -> tuple[Floats, Floats, Floats, int, bool]:
    """From the masses `start`, if any, step until no state's mass is off by more than `target`.

    Run by Python, it leaves compiled code after each sweep over the model.
    """
    net = Network(*flat)
    sizes = net.first_pair.size - 1, cost.size
    dual, trial, system = empty_dual(*sizes), empty_dual(*sizes), empty_system(*sizes)
    advantages, best_values = _start(net, cost, rates, start, dual, system)
    forcing, previous, steps, sweeps = _FORCING, math.inf, 0, 0
    while sweeps < max_sweeps:
        size, worst, scale = begin(net, rates, dual, system)
        if not worst > target or previous / 2 < worst <= _NOISE * scale:
            break
        enough, previous = forcing**2 * size, worst
        if eliminate is not None:
            eliminate(dual, system)
            size, sweeps = 0.0, sweeps + _SWEEPS_PER_ELIMINATION
        while size > enough and worst > target / 2 and sweeps < max_sweeps:
            size, worst = improve(net, dual, system, size)
            sweeps += 1
        for attempt in range(_TRIALS):
            gained, same_pairs = _try_step(net, advantages, rates, dual, system, attempt, trial)
            if gained:
                break
        sweeps += attempt + 2
        if not gained:
            break
        dual, trial, steps = trial, dual, steps + 1
        forcing = forcing * _SHARPENING if same_pairs else _FORCING
    log_policy, values = _read(net, rates, dual, best_values)
    return log_policy, values, dual.mass, steps, sweeps < max_sweeps


ascend_compiled = kernel(ascend)


@kernel
def _start(
    net: Network, cost: Floats, rates: Floats, start: Floats, dual: Dual, system: System
) -> tuple[Floats, Floats]:
    """Fill the dual for the costs Q* − V*, and return those and V*.

    They have the same minimiser, and keep v within [0, H / min rate] whatever η and the losses are.
    """
    advantages, best_values = np.zeros(cost.size), np.zeros(dual.mass.size)
    goal = np.zeros(dual.mass.size)
    by_mass = goal.size > 0  # a literal True would compile `fill` a second time
    if not start.size:
        # With no costs and no masses all pairs tie, so the shortfall is a mixed policy's masses.
        fill(net, advantages, rates, goal, by_mass, dual)
        begin(net, rates, dual, system)
    fill(net, cost, rates, goal, by_mass, dual)
    for i in range(cost.size):
        advantages[i] = -dual.depth[i]
    for x in range(goal.size):
        best_values[x], goal[x] = dual.values[x], start[x] if start.size else system.shortfall[x]
    fill(net, advantages, rates, goal, by_mass, dual)
    return advantages, best_values


@kernel
def _try_step(
    net: Network, cost: Floats, rates: Floats, dual: Dual, system: System, attempt: int, trial: Dual
) -> tuple[bool, bool]:
    """Whether a step meets Armijo's condition, and whether it keeps the active pairs.

    The first attempts move the masses, which lets v follow every change of the best actions, as
    in policy iteration. The later ones move v in a straight line, on which the dual must rise.
    """
    by_mass = attempt < _CURVED_TRIALS
    length = math.ldexp(1.0, -attempt if by_mass else _CURVED_TRIALS - attempt)
    goal, slope = system.product, 0.0  # the product is free between solves
    for x in range(goal.size):
        slope += system.shortfall[x] * system.rise[x]
        if by_mass:
            goal[x] = dual.mass[x] + length * dual.width[x] * system.rise[x]
        else:
            goal[x] = dual.values[x] + length * system.change[x]
    fill(net, cost, rates, goal, by_mass, trial)
    same_pairs = True
    for i in range(cost.size):
        same_pairs &= (dual.depth[i] >= 0) == (trial.depth[i] >= 0)
    gained = gain(net, rates, dual, system.shortfall, trial) > ARMIJO * length * slope
    return gained, same_pairs


@kernel
def _read(net: Network, rates: Floats, dual: Dual, best_values: Floats) -> tuple[Floats, Floats]:
    """ln q, or the best actions where a state has no mass, and v for the original costs."""
    log_policy, values = np.empty(rates.size), np.empty(best_values.size)
    for x in range(values.size):
        values[x] = dual.values[x] + best_values[x]
        for i in range(net.first_pair[x], net.first_pair[x + 1]):
            weight = rates[i] * dual.depth[i] if dual.mass[x] > 0 else dual.share[i]
            log_policy[i] = math.log(weight) if weight > 0 else -math.inf
    return log_policy, values
