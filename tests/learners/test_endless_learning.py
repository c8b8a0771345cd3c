"""Learning where episodes end at a goal, or with probability 1 − γ."""

import numpy as np
import pytest

import occufrl as oc
from occufrl.learners.registry import learner_names

ENDINGS = [{"discount": 0.8}, {"goal": 3}]


def corridor(**ending):
    """Action 0 mostly moves on and is cheap. Action 1 mostly falls back and is dear."""
    kernel = np.zeros((4, 2, 4))
    for x in range(4):
        np.add.at(kernel[x, 0], [min(x + 1, 3), x], [0.8, 0.2])
        np.add.at(kernel[x, 1], [min(x + 1, 3), 0], [0.4, 0.6])
    mdp = oc.StationaryMDP(kernel, [1, 0, 0, 0], **ending)
    return oc.Environment(mdp, np.tile([0.2, 0.8], (4, 1)))


def visits(mdp, policy):
    """By dense linear algebra."""
    chain = mdp.discount * np.einsum("xa,xay->xy", policy, mdp.transitions)
    mass = np.linalg.solve(np.eye(4) - chain.T, mdp.layout.initial) * ~mdp.at_goal
    return mass[:, None] * policy


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("feedback", ["full", "bandit"])
@pytest.mark.parametrize("name", ["ftrl", "o-reps", "ada-ftrl"])
def test_they_learn_and_their_regret_is_exact(name, feedback, ending):
    env, episodes, played = corridor(**ending), 120, []

    def adversary(t, policy):
        played.append(policy)
        return env.losses

    learner = oc.make_learner(name, env.mdp, episodes=episodes, feedback=feedback)
    run = oc.run(learner, env.mdp, adversary, episodes=episodes)
    best = (visits(env.mdp, np.eye(2)[[0] * 4]) * env.losses).sum()
    regrets = [(visits(env.mdp, policy) * env.losses).sum() - best for policy in played]
    assert run.regret == pytest.approx(sum(regrets)) == run.dynamic_regret
    assert np.mean(regrets[-20:]) < regrets[0] / 3
    assert run.worst_residual < 1e-8


@pytest.mark.parametrize("ending", ENDINGS)
def test_episodes_visit_as_the_occupancy_says_and_the_estimate_is_unbiased(ending):
    env, estimates = corridor(**ending), []
    q = visits(env.mdp, env.mdp.uniform_policy)

    class Still(oc.Learner):
        policy = env.mdp.uniform_policy

        def learn(self, episode):
            seen = q[episode.states, episode.actions]
            estimates.append(oc.estimators.importance_weighted(self.layout, episode, seen))

    run = oc.run(Still(env.mdp), env.mdp, env, episodes=1500)
    error = np.abs(np.mean(estimates, axis=0) - env.losses * (q > 0))
    assert (error <= 4 * np.std(estimates, axis=0) / 1500**0.5).all()
    assert run.total_loss / 1500 == pytest.approx((q * env.losses).sum(), rel=0.1)


def test_a_budget_is_kept():
    env = corridor(discount=0.8)
    budget = oc.Budget(np.tile([1.0, 0], (4, 1)), 3.0)
    learner = oc.make_learner("ftrl", env.mdp, eta=1.0, feedback="full", constraints=[budget])
    run = oc.run(learner, env.mdp, env, episodes=20)
    assert run.violation < 1e-6
    assert run.feasible_regret == pytest.approx(0, abs=1e-6)
    assert run.regret == pytest.approx(20 * 2 * 0.6)


def test_everything_else_is_refused():
    mdp = corridor(goal=3).mdp
    endless = {"ftrl", "o-reps", "ada-ftrl", "anytime-ftrl", "uniform"}
    others = [(name, {}) for name in set(learner_names()) - endless]
    others += [("ada-ftrl", {"transitions": "unknown"}), ("ftrl", {"feedback": "aggregate"})]
    for name, options in others:
        with pytest.raises(oc.InputError, match="horizon"):
            oc.make_learner(name, mdp, **options)
    learner = oc.make_learner("ftrl", mdp)
    with pytest.raises(oc.InputError, match="no delay"):
        oc.run(learner, mdp, np.zeros((4, 2)), episodes=2, delay=1)
    with pytest.raises(oc.InputError, match="another horizon, discount or goal"):
        oc.run(learner, corridor(discount=0.8).mdp, np.zeros((4, 2)), episodes=2)
    with pytest.raises(oc.InputError, match="stops before the goal"):
        learner.update(oc.Episode([0, 0], [0, 0], [0.1, 0.1]))
    learner.update(oc.Episode([0, 0, 1, 2], [0, 0, 1, 0], [0.1] * 4))
    assert learner.rounds == 1


def test_models_learners_and_sweeps_are_saved(tmp_path):
    env = corridor(discount=0.8)
    oc.save(env.mdp, tmp_path / "model.npz")
    assert repr(mdp := oc.load(tmp_path / "model.npz").mdp) == repr(env.mdp)
    learner = oc.make_learner("ada-ftrl", env.mdp)
    oc.run(learner, env.mdp, env, episodes=3)
    oc.save_learner(learner, tmp_path / "learner.npz")
    assert np.array_equal(oc.load_learner(tmp_path / "learner.npz", mdp).policy, learner.policy)
    other = corridor(discount=0.7)
    with pytest.raises(oc.InputError, match="another model"):
        oc.load_learner(tmp_path / "learner.npz", other.mdp)
    sweep = {"episodes": 5, "seeds": 1, "out": tmp_path / "sweep"}
    assert oc.compare(env, ["ftrl"], **sweep).title.startswith("environment, H = ∞ (discount 0.8)")
    oc.compare(corridor(discount=0.8), ["ftrl"], **sweep)
    with pytest.raises(oc.InputError, match="different experiment"):
        oc.compare(other, ["ftrl"], **sweep)
