"""A model with its losses, and the way back to the source's rewards."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from occufrl import _html, _inputs
from occufrl._inputs import Floats, Integers, frozen
from occufrl.errors import InputError
from occufrl.models.layered import MDP
from occufrl.models.repetition import RepeatedKernel


@dataclass(frozen=True)
class RewardMap:
    """loss = (best − reward) / span. The default reads a loss ℓ as the reward 1 − ℓ."""

    best: float = 1.0
    span: float = 1.0

    def __post_init__(self) -> None:
        best = _inputs.number("the best reward", self.best)
        vars(self).update(best=best, span=_inputs.positive("the span of the rewards", self.span))

    @classmethod
    def covering(cls, rewards: Floats) -> Self:
        """The map that takes the largest reward to 0 and the smallest to 1."""
        best = float(rewards.max())
        return cls(best, best - float(rewards.min()) or 1.0)

    def __str__(self) -> str:
        return f"loss = ({self.best:.10g} - reward) / {self.span:.10g}"

    def loss(self, reward: ArrayLike) -> Floats:
        """The loss that stands for a reward of the source."""
        return (self.best - np.asarray(reward, dtype=np.float64)) / self.span

    def reward(self, loss: ArrayLike) -> Floats:
        """The source's reward that a loss stands for."""
        return self.best - self.span * np.asarray(loss, dtype=np.float64)


@dataclass(frozen=True)
class GoalRewardMap(RewardMap):
    """The same, for rewards from which `at_end` has been taken once an episode, at its end."""

    at_end: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["at_end"] = _inputs.number("the reward at the end", self.at_end)

    def __str__(self) -> str:
        return f"{super().__str__()}, apart from {self.at_end:.10g} at the end"


def stored_reward_map(best: float, span: float, at_end: float | None = None) -> RewardMap:
    """The map with these fields."""
    return RewardMap(best, span) if at_end is None else GoalRewardMap(best, span, at_end)


class Outcomes(NamedTuple):
    """What can follow each pair, as the simulator draws it.

    Pair x·A + a has the entries start[r]:start[r + 1], where r is that number modulo the number of
    rows, so a stationary model is stored once. `next_state` counts within the next layer, and may
    repeat with different losses. An empty `loss` means that each pair's loss is certain.
    """

    start: Integers
    next_state: Integers
    probability: Floats
    loss: Floats

    @classmethod
    def of(cls, start: ArrayLike, next_state: ArrayLike, probability: Floats, loss: Floats) -> Self:
        """Read-only arrays of the types that the simulator is compiled for."""
        starts, targets = np.array(start, dtype=np.uint32), np.array(next_state, dtype=np.uint32)
        return cls(frozen(starts), frozen(targets), frozen(probability), frozen(loss))

    @classmethod
    def of_model(cls, mdp: MDP) -> Self:
        kernel, layout = mdp._kernel, mdp.layout
        if isinstance(kernel, RepeatedKernel):
            block = kernel.block
            return cls.of(block.indptr, block.indices, block.data, np.empty(0))
        within_layer = np.arange(mdp.n_states) - layout.offsets[layout.state_layers]
        return cls.of(kernel.indptr, within_layer[kernel.indices], kernel.data, np.empty(0))

    def mean_losses(self) -> Floats:
        """Σ p·loss for each row: exact where the loss is certain, and 0 in an empty row."""
        means = np.zeros(len(self.start) - 1)
        filled = np.flatnonzero(np.diff(self.start))
        first = self.start[filled]
        means[filled] = np.add.reduceat(self.probability * self.loss, first).clip(
            np.minimum.reduceat(self.loss, first), np.maximum.reduceat(self.loss, first)
        )
        return means


@dataclass(frozen=True, eq=False, repr=False)
class Environment:
    """A model and its mean losses, which lie in [0, 1], or in [−1, 1] on the way to a goal.

    `outcomes` holds the loss of each transition, where that depends on the next state. `costs` has
    the mean of each cost column by name, in its own units, for use in a `Budget`.
    """

    mdp: Any  # a LayeredMDP, or a StationaryMDP if it was loaded without a horizon
    losses: Floats
    reward_map: RewardMap = field(default=RewardMap(), kw_only=True)
    name: str = field(default="environment", kw_only=True)
    outcomes: Outcomes | None = field(default=None, kw_only=True)
    costs: Mapping[str, Floats] = field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        losses = self.mdp.layout.as_table(self.losses)
        least = -1 if self.mdp.layout.at_goal.any() and self.mdp.layout.discount == 1 else 0
        wrong = (losses < least) | (losses > 1)
        self.mdp.layout.refuse(wrong, losses, "losses", f"it must be in [{least}, 1]")
        costs = {
            name: frozen(self.mdp.layout.as_table(table, f"the cost {name!r}"))
            for name, table in self.costs.items()
        }
        vars(self).update(losses=frozen(losses), costs=costs)

    def _repr_html_(self) -> str:
        rewards: dict[str, object] = {"rewards": str(self.reward_map)}
        with suppress(InputError):  # a cycle that pays leaves no best
            rewards["best total reward"] = self.best_total_reward
        return _html.facts(f"Environment {self.name}", self.mdp._facts() | rewards)

    def __repr__(self) -> str:
        return f"Environment({self.name!r}, {self.mdp!r}, {self.reward_map})"

    def to_networkx(self) -> Any:
        """A `MultiDiGraph` with the losses and the reward map, which `load` reads back."""
        from occufrl.environments.graphs.writing import to_graph

        if self.costs:
            warnings.warn(
                f"a graph leaves out the costs {', '.join(self.costs)}; a .npz file keeps them",
                stacklevel=2,
            )
        graph = to_graph(self.mdp, self.losses, self.outcomes or Outcomes.of_model(self.mdp))
        graph.graph["name"] = self.name
        graph.graph.update({f"reward_{key}": value for key, value in vars(self.reward_map).items()})
        return graph

    def total_reward(self, occupancy: ArrayLike) -> float:
        """The expected total reward of an episode, or the gain per step, in the source's units."""
        table = self.mdp.layout.as_table(occupancy, "occupancy")
        total = float((table * self.reward_map.reward(self.losses)).sum())
        if isinstance(self.reward_map, GoalRewardMap):
            total += self.reward_map.at_end * float(self.mdp.network.initial.sum())
        return total

    @property
    def best_total_reward(self) -> float:
        """The largest expected total reward of any policy, or the largest gain per step."""
        return self.total_reward(self.mdp.occupancy(self.mdp._best_from_start(self.losses)))
