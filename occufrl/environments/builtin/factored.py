"""Models with features: a random low-rank model, and a lock whose states are look-alikes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occufrl import _inputs
from occufrl._inputs import frozen
from occufrl.environments.environment import Environment
from occufrl.errors import InputError
from occufrl.models.factored import FactoredMDP


@dataclass(frozen=True, eq=False, repr=False)
class FactoredEnvironment(Environment):
    """A `FactoredMDP`, whose `losses` are those of its factors, as (horizon, dimension).

    As the adversary of a run, it draws each loss as a coin with the pair's mean.
    """

    def __post_init__(self) -> None:
        vars(self)["losses"] = frozen(self.mdp._loss_layout.as_table(self.losses))

    def to_tabular(self) -> Environment:
        """The same problem with its kernel and its mean losses written out."""
        return Environment(self.mdp._tabular, self.mdp.loss_table(self.losses), name=self.name)

    def to_networkx(self) -> Any:
        """The graph of `to_tabular`."""
        return self.to_tabular().to_networkx()

    def total_reward(self, occupancy: ArrayLike) -> float:
        """The expected total reward of an episode."""
        rewards = self.reward_map.reward(self.mdp.loss_table(self.losses))
        return float((self.mdp.layout.as_table(occupancy, "occupancy") * rewards).sum())

    @property
    def best_total_reward(self) -> float:
        """The largest expected total reward of any policy."""
        return float(self.mdp.horizon - self.mdp.least_loss(self.losses))


def low_rank(
    *,
    horizon: int = 5,
    states: int = 300,
    actions: int = 4,
    dimension: int = 8,
    seed: _inputs.Seed = 0,
) -> FactoredEnvironment:
    """`states` a layer, with φ from Dirichlet(0.2) and the factors' losses uniform in [0, 1].

    A factor leads to each state in proportion to the square of its mean weight there, so actions
    change the future however many states there are. A seed gives the same θ at every size.
    """
    horizon, size, n_actions = _sizes(horizon, states, actions)
    dimension = _inputs.count("dimension", dimension)
    _check_entries(horizon * n_actions * dimension * size)
    rng = _inputs.generator(seed)
    losses = rng.random((horizon, dimension))
    vectors = np.empty((horizon, n_actions, dimension, size))
    for layer in vectors:
        layer[:] = rng.dirichlet(np.full(dimension, 0.2), (n_actions, size)).transpose(0, 2, 1)
    arrivals = vectors[1:].mean(axis=1) ** 2
    arrivals /= arrivals.sum(axis=2, keepdims=True)
    mdp = FactoredMDP(vectors, arrivals, np.full(size, 1 / size))
    return FactoredEnvironment(mdp, losses, name="low-rank")


def feature_lock(
    *, horizon: int = 8, states: int = 200, actions: int = 4, seed: _inputs.Seed = 0
) -> FactoredEnvironment:
    """Half of a layer's `states` are on the way to the prize, and one action stays on that way.

    Each state orders its actions anew, and φ says which half it is in and which action is which.
    A step loses 0.5, and staying on the way costs 0.35 more in all. The last step loses 0.1 with
    the right action, and 1 otherwise.
    """
    horizon, size, n_actions = _sizes(horizon, _inputs.count("states", states, least=2), actions)
    _check_entries(horizon * n_actions * 2 * n_actions * size)
    rng, on_the_way = _inputs.generator(seed), np.arange(size) < size // 2
    right, layers = rng.integers(n_actions, size=horizon), np.arange(horizon)
    orders = rng.random((horizon, n_actions, size)).argsort(axis=1)
    factors = orders + n_actions * ~on_the_way
    vectors = 1.0 * (factors[:, :, None] == np.arange(2 * n_actions)[:, None])
    start = on_the_way / on_the_way.sum()
    arrivals = np.tile(~on_the_way / (~on_the_way).sum(), (horizon, 2 * n_actions, 1))
    arrivals[layers, right] = start
    losses = np.full((horizon, 2 * n_actions), 0.5)
    losses[layers, right] += 0.35 / max(1, horizon - 1)
    losses[-1] = np.where(np.arange(2 * n_actions) == right[-1], 0.1, 1.0)
    mdp = FactoredMDP(vectors, arrivals[:-1], start)
    return FactoredEnvironment(mdp, losses, name="feature-lock")


def _sizes(horizon: int, states: int, actions: int) -> tuple[int, int, int]:
    horizon, size = _inputs.count("horizon", horizon), _inputs.count("states", states)
    n_actions = _inputs.count("actions", actions, least=2)
    _inputs.check_size(horizon, horizon * size * n_actions)
    return horizon, size, n_actions


def _check_entries(entries: int) -> None:
    if entries > _inputs.MAX_TRANSITIONS:
        raise InputError(
            f"the model's features would have {entries:,} entries, above the limit of "
            f"{_inputs.MAX_TRANSITIONS:,}; use fewer states"
        )
