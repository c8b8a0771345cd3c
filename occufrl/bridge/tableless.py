"""Live episodes for a learner that sees observations through features."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np

from occufrl import _inputs
from occufrl._inputs import Floats, Seed
from occufrl.bridge.live import opened, starts
from occufrl.bridge.observations import discrete_actions
from occufrl.environments import RewardMap
from occufrl.errors import InputError
from occufrl.learners import Learner
from occufrl.learners.feedback import Walk
from occufrl.learners.linear import LinearLearner
from occufrl.models.episode import Episode
from occufrl.simulation.playing import draw, play_to_the_end


def play_on_features(
    learner: LinearLearner, live: Any, rewards: Any, episodes: int, seed: Seed, progress: bool
) -> Floats:
    """Each episode's total reward. One that terminates earns 0 in each step that remains."""
    reward_map, rng, horizon = _map_of(rewards), _inputs.generator(seed), learner.features.horizon
    totals: list[float] = []
    terminated = False

    def walks(gym: Any, first_action: int) -> Iterator[Walk]:
        nonlocal terminated
        for observation in starts(gym, episodes, rng, progress):
            states, actions, paid = [], [], []
            for h in range(horizon):
                states.append(deepcopy(observation))  # an environment may reuse its array
                actions.append(draw(learner.probabilities(h, observation).cumsum(), rng.random()))
                observation, reward, terminated, truncated, _ = gym.step(first_action + actions[-1])
                paid.append(float(reward))
                if terminated or truncated:
                    break
            totals.append(sum(paid))
            losses = _losses(reward_map, np.array(paid))
            yield np.fromiter(states, object), np.array(actions), losses, losses

    def deliver(learner: Learner, episode: Episode) -> None:
        learner.update(episode._with(after_end=float(reward_map.loss(0)) if terminated else None))

    with opened(live, horizon) as gym:
        first_action, n_actions = discrete_actions(gym)
        if n_actions != learner.features.n_actions:
            raise InputError(
                f"the learner has {learner.features}, but the environment has {n_actions} actions"
            )
        play_to_the_end(learner, walks(gym, first_action), deliver)
    return np.array(totals)


def _map_of(rewards: Any) -> RewardMap:
    """The map from the range of the rewards, with 0 added to it."""
    bounds = _inputs.floats("rewards", rewards)
    if bounds.shape != (2,) or not (np.isfinite(bounds).all() and bounds[0] <= bounds[1]):
        raise InputError(f"rewards must be the least and the largest reward, not {rewards!r}")
    return RewardMap.covering(np.r_[bounds, 0])


def _losses(reward_map: RewardMap, rewards: Floats) -> Floats:
    losses = reward_map.loss(rewards)
    for reward in rewards[~((losses >= 0) & (losses <= 1))][:1]:
        raise InputError(
            f"the environment paid {reward:g}, outside {reward_map.reward(1):g} to "
            f"{reward_map.best:g}; start a new learner, and give play rewards=(least, largest)"
        )
    return losses
