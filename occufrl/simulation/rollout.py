"""Rollouts on a model with cycles: episodes of any length, or the blocks of one endless walk."""

import math
from bisect import bisect_right
from itertools import accumulate

import numpy as np

from occufrl import _inputs
from occufrl._inputs import Floats
from occufrl.environments.environment import Outcomes
from occufrl.errors import InputError
from occufrl.learners.base import Learner, State
from occufrl.learners.feedback import Walk
from occufrl.models.layered import MDP
from occufrl.models.walks import expected_visits
from occufrl.simulation.world import World, generator_of

DEFAULT_BLOCK, _LONGEST_BLOCK = 100, 10**7


class Episodes(World):
    """Each episode lasts until a goal, or until the discount's coin ends it."""

    def play(self, policy: Floats, table: Floats, uniforms: Floats) -> tuple[float, Walk]:
        layout, rng = self.mdp.layout, generator_of(uniforms)
        # This also refuses a policy whose episodes would not end.
        expected = float((self.mdp.occupancy(policy) * table).sum())
        steps = rng.geometric(1 - layout.discount) if layout.discount < 1 else math.inf
        return expected, _roll_out(self, policy, table, _draw(layout.initial, rng), steps, rng)[0]


class Blocks(World):
    """Each episode is the next `weight` steps of a walk that never resets.

    The expected loss follows the walk's distribution under the policies played so far, and so
    includes the cost of mixing. The comparator loses its gain at every step.
    """

    def __init__(self, mdp: MDP, learner: Learner, outcomes: Outcomes | None, block: int) -> None:
        super().__init__(mdp, learner, outcomes)
        self.weight = _inputs.count("block", block)
        if self.weight > _LONGEST_BLOCK:
            raise InputError(f"block must be at most {_LONGEST_BLOCK:,} steps, not {block:,}")
        self._state, self._distribution = -1, mdp.layout.initial

    def play(self, policy: Floats, table: Floats, uniforms: Floats) -> tuple[float, Walk]:
        rng = generator_of(uniforms)
        first = _draw(self._distribution, rng) if self._state < 0 else self._state
        walk, self._state = _roll_out(self, policy, table, first, self.weight, rng)
        visits, after = expected_visits(self.mdp, policy, self._distribution, self.weight)
        self._distribution = after / after.sum()
        return float((visits * table).sum()), walk

    def least_losses(self, tables: Floats) -> Floats:
        return self.weight * super().least_losses(tables)

    def uniform_losses(self, tables: Floats) -> Floats:
        return self.weight * super().uniform_losses(tables)

    def get_state(self) -> State:
        return {"state": self._state, "distribution": self._distribution}

    def set_state(self, state: State) -> None:
        self._state, self._distribution = int(state["state"]), np.array(state["distribution"])


def _roll_out(
    world: World, policy: Floats, table: Floats, x: int, steps: float, rng: np.random.Generator
) -> tuple[Walk, int]:
    """The walk from x for this many steps or to a goal, and the state at which it stops."""
    layout, (start, next_state, probability, own_loss) = world.mdp.layout, world.outcomes
    states: list[int] = []
    actions, losses = [], []
    while len(states) < steps and not layout.at_goal[x]:
        a = _draw(policy[x], rng)
        first, last = start[x * layout.n_actions + a :][:2].tolist()
        entry = first + _draw(probability[first:last], rng)
        states.append(x)
        actions.append(a)
        losses.append(own_loss[entry] if own_loss.size else table[x, a])
        x = int(next_state[entry])
    path = np.array([states, actions], dtype=np.int64)
    return (path[0], path[1], np.array(losses, dtype=np.float64), table), x


def _draw(probabilities: Floats, rng: np.random.Generator) -> int:
    sums = list(accumulate(probabilities.tolist()))
    return bisect_right(sums, rng.random() * sums[-1])
