"""Episodes from a live Gymnasium environment, through its own `reset` and `step`."""

from typing import Any

from occufrl._inputs import Floats, Seed
from occufrl.bridge.observations import features
from occufrl.bridge.tableless import play_on_features
from occufrl.bridge.tabular import play_on_model, validate
from occufrl.errors import InputError
from occufrl.learners import Learner
from occufrl.learners.linear import LinearLearner

__all__ = ["features", "play", "validate"]


def play(
    learner: Learner,
    env: Any,
    live: Any = None,
    *,
    episodes: int,
    seed: Seed = 0,
    progress: bool = False,
    rewards: tuple[float, float] | None = None,
) -> Floats:
    """Let the learner learn in `live`, and return each episode's total reward.

    `live` is a Gymnasium environment or its id. `env` is its imported model, which gives the
    horizon and the map from rewards to losses.

    A learner that was made from `Features` needs no model, as in `play(learner, "CartPole-v1",
    episodes=100)`. `rewards` is then the range of a step's reward, by default (−1, 1).
    """
    if not isinstance(learner, Learner):
        raise InputError(f"learner must be a Learner, as make_learner returns, not {learner!r}")
    if isinstance(learner, LinearLearner) and learner._own_layout is None:
        live, rewards = env if live is None else live, (-1, 1) if rewards is None else rewards
        return play_on_features(learner, live, rewards, episodes, seed, progress)
    if rewards is not None:
        raise InputError("the imported model has its own range of rewards; leave out rewards=")
    return play_on_model(learner, env, live, episodes, seed, progress)
