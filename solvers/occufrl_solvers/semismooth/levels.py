"""A point of the dual, found from the states' masses by filling each state to a level."""

import math
from typing import NamedTuple

import numpy as np

from occufrl.jit.compiling import inlined, kernel
from occufrl.passes.layered import expect_next
from occufrl.solving import Floats, Network


class Dual(NamedTuple):
    """Multipliers v, and what follows from them. A pair is active if its depth is not negative."""

    values: Floats  # v
    mass: Floats  # m(x) = Σ_a q(x,a), for q = rate·max(depth, 0)
    width: Floats  # D(x), the sum of the rates of the state's active pairs
    depth: Floats  # v(x) − cost(x,a) − Σ P v(x′)
    share: Floats  # rate / D(x) at an active pair, and otherwise 0


@kernel
def empty_dual(n_states: int, n_pairs: int) -> Dual:
    states, pairs = np.zeros((3, n_states)), np.zeros((2, n_pairs))
    return Dual(states[0], states[1], states[2], pairs[0], pairs[1])


@inlined
def _level(heights: Floats, rates: Floats, first: int, last: int, mass: float, top: float) -> float:
    """The t in [0, top] with Σ rate·max(t − height, 0) = mass, by Newton's method from above."""
    level, count = top, -1
    while True:
        volume, width, under = mass, 0.0, 0
        for i in range(first, last):
            rate = rates[i] if heights[i] <= level else 0.0
            volume += rate * heights[i]
            width += rate
            under += heights[i] <= level
        if under == count:
            return level
        level, count = min(level, volume / width), under
        if under == 1:
            return level


@kernel
def fill(
    net: Network, cost: Floats, rates: Floats, goal: Floats, by_mass: bool, dual: Dual
) -> None:
    """Going backward, give each state the mass `goal`, or else the multiplier `goal`.

    v(x) is never below min_a Q(x,a), for Q = cost + Σ P v(x′). Raising it that far cannot lower
    the dual function, and it leaves every state an active pair, even a state without mass.
    """
    values, mass, width, depth, share = dual
    for h in range(net.layers.size - 2, -1, -1):
        expect_next(net, h, values, depth)
        for x in range(net.layers[h], net.layers[h + 1]):
            first, last = net.first_pair[x], net.first_pair[x + 1]
            least, best = math.inf, first
            for i in range(first, last):
                depth[i] += cost[i]
                if depth[i] < least:
                    least, best = depth[i], i
            # Measured from the best action, a tiny mass keeps its digits.
            for i in range(first, last):
                depth[i] -= least
            if not by_mass:
                level = max(goal[x] - least, 0.0)
            elif goal[x] > 0:
                level = _level(depth, rates, first, last, goal[x], goal[x] / rates[best])
            else:
                level = 0.0
            volume = total = 0.0
            for i in range(first, last):
                depth[i] = level - depth[i]
                share[i] = rates[i] if depth[i] >= 0 else 0.0
                volume += share[i] * depth[i]
                total += share[i]
            values[x], mass[x], width[x], scale = least + level, volume, total, 1 / total
            for i in range(first, last):
                share[i] *= scale


@kernel
def gain(net: Network, rates: Floats, old: Dual, shortfall: Floats, new: Dual) -> float:
    """How far the dual function rises from `old`, whose masses have this `shortfall`, to `new`.

    It is the linear term less a Bregman divergence, so no two large numbers are subtracted.
    """
    total = 0.0
    for i in range(rates.size):
        was, now = max(old.depth[i], 0.0), max(new.depth[i], 0.0)
        linear = shortfall[net.owner[i]] * old.share[i] * (new.depth[i] - was)
        total += linear - rates[i] * ((now - was) ** 2 / 2 + was * (now - new.depth[i]))
    return total
