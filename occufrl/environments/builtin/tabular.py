"""RiverSwim, DeepSea, the combination lock and random layered MDPs."""

from typing import Any

import numpy as np
from scipy import sparse

from occufrl import _inputs
from occufrl.environments.endings import Ending
from occufrl.environments.environment import Environment, RewardMap
from occufrl.environments.stationary import Transitions, build
from occufrl.errors import InputError
from occufrl.models.layered import LayeredMDP


def riverswim(
    *,
    states: int = 6,
    horizon: int | None = None,
    discount: float | None = None,
    goal: Any = None,
    average: bool = False,
) -> Environment:
    """Left is certain. Right moves up with probability 0.35, stays with 0.6 and slips with 0.05.

    Left in the first state pays 0.005, and right in the last pays 1. Without a discount, a goal
    or `average`, the horizon is 20.
    """
    size = _inputs.count("states", states, least=2)
    ending = Ending(horizon, discount, goal, average).checked()
    if not ending.is_given:
        ending = Ending(horizon=20)
    layers = ending.horizon or 1
    _inputs.check_size(layers, 2 * size * layers)
    state = np.repeat(np.arange(size), 4)
    action = np.tile([0, 1, 1, 1], size)
    next_state = (state + np.tile([-1, 1, 0, -1], size)).clip(0, size - 1)
    probability = np.tile([1, 0.35, 0.6, 0.05], size)
    reward = 0.005 * ((state == 0) & (action == 0)) + 1.0 * ((state == size - 1) & (action == 1))
    labels = (range(size), ("left", "right"))
    transitions = Transitions(state, action, next_state, probability, reward, *labels)
    return build(transitions, np.eye(1, size)[0], ending, "riverswim")


def deep_sea(
    *, size: int | None = None, horizon: int | None = None, seed: _inputs.Seed = 0
) -> Environment:
    """DeepSea (Osband et al. 2019): each step goes one row down, and one column left or right.

    Right costs 0.01 / size, and right in the bottom right cell pays 1, so the best total is 0.99.
    Which action goes right is drawn for each cell. The size is the horizon, by default 10.
    Layer h holds the cells (h, 0) to (h, h), which are those that can be reached.
    """
    size, horizon = _length_and_horizon("size", size, horizon)
    if size != horizon:
        raise InputError(
            f"the horizon of deepsea is its size, {size}, not {horizon}; give only one"
        )
    _inputs.check_size(size, size * (size + 1))
    row, column = np.tril_indices(size)
    right = _inputs.generator(seed).integers(2, size=(len(row), 1)) == np.arange(2)
    following = np.where(right, column[:, None] + 1, column[:, None] - 1).clip(0)
    layers = [
        sparse.eye_array(h + 2, format="csr")[following[row == h].ravel()] for h in range(size - 1)
    ]
    cells = zip(row.tolist(), column.tolist(), strict=True)
    available = np.ones_like(right)
    mdp = LayeredMDP.from_layers(layers, available=available, state_labels=cells)
    reward = right * ((column == size - 1)[:, None] - 0.01 / size)
    reward_map = RewardMap.covering(reward)
    return Environment(mdp, reward_map.loss(reward), reward_map=reward_map, name="deepsea")


def combination_lock(
    *,
    states: int | None = None,
    actions: int = 2,
    horizon: int | None = None,
    discount: float | None = None,
    goal: Any = None,
    average: bool = False,
    seed: _inputs.Seed = 0,
) -> Environment:
    """In each state one action, drawn at random, moves on, and the others lead back to the first.

    In the last state that action stays and pays 1. `states` and `horizon` default to each other,
    or to 10.
    """
    ending = Ending(horizon, discount, goal, average)
    size, horizon = _length_and_horizon("states", states, horizon)
    if ending.horizon is not None or not ending.is_given:
        ending = ending._replace(horizon=horizon)
    horizon = ending.horizon or 1
    n_actions = _inputs.count("actions", actions, least=2)
    _inputs.check_size(horizon, horizon * size * n_actions)
    state, action = np.divmod(np.arange(size * n_actions), n_actions)
    opens = action == _inputs.generator(seed).integers(n_actions, size=size)[state]
    next_state = opens * np.minimum(state + 1, size - 1)
    reward = 1.0 * (opens & (state == size - 1))
    labels = (range(size), range(n_actions))
    transitions = Transitions(state, action, next_state, np.ones(len(state)), reward, *labels)
    return build(transitions, np.eye(1, size)[0], ending, "combination-lock")


def _length_and_horizon(name: str, length: int | None, horizon: int | None) -> tuple[int, int]:
    if length is None:
        length = 10 if horizon is None else _inputs.count("horizon", horizon)
    length = _inputs.count(name, length)
    return length, length if horizon is None else _inputs.count("horizon", horizon)


def random_layered(
    *,
    horizon: int = 5,
    states: int = 5,
    actions: int = 3,
    successors: int | None = None,
    seed: _inputs.Seed = 0,
) -> Environment:
    """One start state, then `states` a layer, with losses uniform in [0, 1].

    Each pair leads to `successors` random states of the next layer, or to all of them, with
    probabilities that are uniform on the simplex.
    """
    horizon, size = _inputs.count("horizon", horizon), _inputs.count("states", states)
    n_actions = _inputs.count("actions", actions)
    width = size if successors is None else _inputs.count("successors", successors)
    if width > size:
        raise InputError(f"successors must be at most states, {size}, not {width}")
    pairs = (1 + (horizon - 1) * size) * n_actions
    _inputs.check_size(horizon, pairs, pairs * width)
    rng = _inputs.generator(seed)
    layers = []
    for h in range(horizon - 1):
        rows = (size if h else 1) * n_actions
        probabilities = rng.dirichlet(np.ones(width), rows)
        if successors is None:
            layers.append(probabilities.reshape(-1, n_actions, size))
            continue
        # Sorted draws with repeats, pushed apart by their ranks, are distinct.
        targets = np.sort(rng.integers(size - width + 1, size=(rows, width))) + np.arange(width)
        parts = (probabilities.ravel(), targets.ravel(), np.arange(rows + 1) * width)
        layers.append(sparse.csr_array(parts, shape=(rows, size)))
    mdp = LayeredMDP.from_layers(layers) if layers else LayeredMDP.bandit(n_actions)
    return Environment(mdp, rng.random(mdp.layout.shape), name="random")
