"""Live episodes of an environment whose table has been imported."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occufrl import _inputs
from occufrl._inputs import Floats, Seed
from occufrl.bridge.live import opened, starts
from occufrl.environments import Environment
from occufrl.environments.libraries import toy_text
from occufrl.errors import InputError
from occufrl.learners import Learner
from occufrl.learners.feedback import Walk
from occufrl.models.episode import Episode
from occufrl.models.layered import require_mdp
from occufrl.passes.forms import Trajectory
from occufrl.simulation.playing import draw, play_to_the_end
from occufrl.validation import Validation, compare_visits
from occufrl.validation.limits import checked_episodes
from occufrl.validation.rewards import compare_rewards


def play_on_model(
    learner: Learner, env: Environment, live: Any, episodes: int, seed: Seed, progress: bool
) -> Floats:
    """Each episode's total reward, for a learner that was made for the imported model."""
    _check_imported(env)
    layout = env.mdp.layout
    if not np.array_equal(learner.layout.available, layout.available):
        raise InputError(f"the learner was made for {learner.layout}, not for {env.name}")
    totals = []

    def walks() -> Iterator[Walk]:
        for states, actions, rewards in _walks(
            env, live, lambda: layout.as_policy(learner.policy), episodes, seed, progress
        ):
            losses = env.reward_map.loss(rewards)
            for reward in rewards[~((losses >= 0) & (losses <= 1))][:1]:
                raise InputError(
                    f"the live environment paid {reward:g}, outside the rewards of the imported "
                    "model; load the model from the environment with its wrappers"
                )
            Episode(states, actions, losses).checked(learner.layout, learner._kernel)
            totals.append(rewards.sum())
            yield states, actions, losses, env.losses

    play_to_the_end(learner, walks())
    return np.array(totals)


def validate(
    env: Environment,
    live: Any,
    policy: ArrayLike | None = None,
    *,
    episodes: int = 5000,
    false_alarm: float = 0.001,
    seed: Seed = 0,
    progress: bool = False,
) -> Validation:
    """Play a policy, uniform by default, in `live`, and test its visits and its rewards."""
    _check_imported(env)
    layout = env.mdp.layout
    played = layout.uniform_policy if policy is None else layout.as_policy(policy)
    _inputs.fraction("false_alarm", false_alarm)
    episodes = checked_episodes(episodes, layout.horizon, live=True)
    visits = np.zeros(layout.shape)
    paid: Counter[tuple[int, int, float]] = Counter()
    for states, actions, rewards in _walks(env, live, lambda: played, episodes, seed, progress):
        visits[states, actions] += 1
        paid.update(zip(states.tolist(), actions.tolist(), rewards.tolist(), strict=True))
    claim = env.mdp.occupancy(played)
    result = compare_visits(layout, visits, claim, episodes=episodes, false_alarm=false_alarm)
    return replace(result, rewards=compare_rewards(env, paid))


def _check_imported(env: Environment) -> None:
    if not isinstance(env, Environment) or env.mdp.layout.state_labels[-1] != toy_text.SINK:
        raise InputError(
            "env must be a model that oc.load imported from Gymnasium; "
            "the live environment comes after it. Without a table, use linear-po and "
            "bridge.features"
        )
    require_mdp(env.mdp)


def _walks(
    env: Environment,
    live: Any,
    policy: Callable[[], Floats],
    episodes: int,
    seed: Seed,
    progress: bool,
) -> Iterator[Trajectory]:
    rng = _inputs.generator(seed)
    with opened(live, env.mdp.horizon) as gym:
        _check_fit(env, gym)
        for observation in starts(gym, episodes, rng, progress):
            yield _walk(env, gym, observation, policy(), rng)


def _check_fit(env: Environment, live: Any) -> None:
    shape = (env.mdp.layout.layer_sizes[0] - 1, env.mdp.n_actions)
    spaces = (getattr(live, space, None) for space in ("observation_space", "action_space"))
    if tuple(getattr(space, "n", None) for space in spaces) != shape:
        raise InputError(
            f"the live environment must be a Gymnasium environment with the {shape[0]} states "
            f"and {shape[1]} actions of {env.name}"
        )
    limit = live.spec and live.spec.max_episode_steps
    if limit and limit < env.mdp.horizon:
        raise _cut_short(limit, env.mdp.horizon)


def _walk(
    env: Environment, live: Any, observation: Any, policy: Floats, rng: np.random.Generator
) -> Trajectory:
    """After termination an episode rests in the sink, with its one action and a reward of 0."""
    layout, horizon = env.mdp.layout, env.mdp.horizon
    states = layout.offsets[1:] - 1
    actions, rewards = np.zeros(horizon, dtype=np.int64), np.zeros(horizon)
    first_state = int(getattr(live.observation_space, "start", 0))
    first_action = int(getattr(live.action_space, "start", 0))
    for h, uniform in enumerate(rng.random(horizon)):
        if not 0 <= observation - first_state < layout.layer_sizes[h] - 1:
            raise InputError(f"the live environment observed {observation!r}, which is no state")
        states[h] = layout.offsets[h] + observation - first_state
        actions[h] = draw(policy[states[h]].cumsum(), uniform)
        observation, rewards[h], terminated, truncated, _ = live.step(
            first_action + int(actions[h])
        )
        if terminated:
            break
        if truncated and h + 1 < horizon:
            raise _cut_short(h + 1, horizon)
    return states, actions, rewards


def _cut_short(steps: int, horizon: int) -> InputError:
    # The rest of a truncated episode is unknown. Resting in the sink would pay it a false reward.
    return InputError(
        f"the live environment truncates an episode after {steps} steps, before the horizon of "
        f"{horizon}; make it with max_episode_steps={horizon}, or load a shorter horizon"
    )
