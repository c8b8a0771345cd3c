"""Does a learner keep the contract that `run` and `compare` rely on?"""

from collections.abc import Callable
from functools import partial

import numpy as np

from occufrl._inputs import Floats
from occufrl.environments import random_layered
from occufrl.errors import InputError
from occufrl.learners import Learner, make_learner
from occufrl.learners.feedback import FEEDBACK, Walk
from occufrl.models.episode import Episode
from occufrl.models.layered import LayeredMDP, require_mdp
from occufrl.polytopes.budgets import cost_tables


def check_learner(
    make: Callable[[LayeredMDP], Learner] | str,
    mdp: LayeredMDP | None = None,
    *,
    episodes: int = 40,
) -> None:
    """Play learners from `make(mdp)`, by default in a small random model.

    Policies must be valid and stay as they were handed out, equal episodes must give equal
    policies, a bad episode must change nothing, and a saved state must continue exactly.
    """
    mdp = mdp or random_layered(horizon=3, states=3, actions=2).mdp
    require_mdp(mdp)
    factory = partial(make_learner, make) if isinstance(make, str) else make
    learner, rng = factory(mdp), np.random.default_rng(0)
    if not isinstance(learner, Learner):
        raise AssertionError(f"{learner!r} is not a subclass of occufrl.Learner")
    twins = {"a second learner given the same episodes": factory(mdp)}
    for t in range(1, episodes + 1):
        handed_out = learner.policy
        try:
            policy, before = mdp.layout.as_policy(handed_out), np.array(handed_out)
        except InputError as error:
            raise AssertionError(f"in episode {t}, the {error}") from None
        for name, twin in twins.items():
            if not np.array_equal(twin.policy, before):
                raise AssertionError(f"in episode {t}, {name} plays another policy")
        episode = FEEDBACK[learner.feedback].observe(mdp.layout, *_walk(mdp, policy, rng))
        if learner._budgets:
            costs = cost_tables(mdp.layout, learner._budgets)
            episode._with(costs=costs[:, episode.states, episode.actions])
        if t == episodes // 2:
            twins |= _restored(learner, factory(mdp))
            _offer_bad_episodes(learner, episode)
        for one in (learner, *twins.values()):
            one.update(episode)
        if not np.array_equal(handed_out, before):
            raise AssertionError(f"in episode {t}, the update overwrote the policy it had returned")


def _walk(mdp: LayeredMDP, policy: Floats, rng: np.random.Generator) -> Walk:
    table, states, actions = rng.random(mdp.layout.shape), [], []
    arrival = mdp.layout.initial
    for _ in range(mdp.horizon):
        states.append(rng.choice(len(arrival), p=arrival))
        actions.append(rng.choice(mdp.n_actions, p=policy[states[-1]]))
        arrival = mdp.kernel[[states[-1] * mdp.n_actions + actions[-1]]].toarray()[0]
    return np.array(states), np.array(actions), table[states, actions], table


def _restored(learner: Learner, fresh: Learner) -> dict[str, Learner]:
    try:
        state = learner.get_state()
    except NotImplementedError:
        return {}
    for name, value in state.items():
        if np.asarray(value).dtype == object:
            raise AssertionError(f"the state's {name!r} is not an array, a number or text")
    fresh.set_state({name: np.array(value) for name, value in state.items()})
    if fresh.rounds != learner.rounds:
        raise AssertionError("set_state does not restore `rounds`")
    return {"a learner restored from get_state": fresh}


def _offer_bad_episodes(learner: Learner, episode: Episode) -> None:
    """A change that one of them causes shows as a difference from the twins."""
    states, actions = episode.states, episode.actions
    losses, table = episode.losses, episode.all_losses
    for fault, bad in {
        "a NaN loss": Episode(states, actions, np.r_[losses[:-1], np.nan], table),
        "a loss above 1": Episode(states, actions, losses + 1.5, table),
        "an action that does not exist": Episode(states, actions - 10**6, losses, table),
        "a step too few": Episode(states[:-1], actions[:-1], losses[:-1], table),
    }.items():
        try:
            learner.update(bad)
        except ValueError:
            continue
        raise AssertionError(f"the learner accepted an episode with {fault}")
