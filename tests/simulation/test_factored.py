"""Runs on factored models, against the same models with their kernels written out."""

import numpy as np
import pytest

import occufrl as oc
from occufrl.adversaries import make_adversary
from occufrl.simulation import Simulation

ENV = oc.load("low-rank", states=7, horizon=3, dimension=4)
LOCK = oc.load("feature-lock", states=7, horizon=3, actions=3)


class Fixed(oc.Learner):
    def __init__(self, mdp):
        super().__init__(mdp)
        self.table = np.random.default_rng(0).dirichlet(
            np.ones(mdp.layout.n_actions), mdp.layout.n_states
        )
        self.visits, self.losses = np.zeros((2, *self.table.shape))

    @property
    def policy(self):
        return self.table

    def learn(self, episode):
        self.visits[episode.states, episode.actions] += 1
        self.losses[episode.states, episode.actions] += episode.losses


@pytest.mark.parametrize("env", [ENV, LOCK])
def test_regret_is_that_of_the_tabular_model(env):
    thetas = np.random.default_rng(0).random((9, *env.losses.shape))
    tabular, tables = env.to_tabular(), [env.mdp.loss_table(one) for one in thetas]
    ours = oc.run(Fixed(env.mdp), env.mdp, thetas, episodes=9)
    theirs = oc.run(Fixed(tabular.mdp), tabular.mdp, tables, episodes=9)
    for measure in ("regret", "dynamic_regret"):
        np.testing.assert_allclose(ours.curves[measure], theirs.curves[measure], atol=1e-12)
    assert env.best_total_reward == pytest.approx(tabular.best_total_reward)


def test_episodes_follow_the_kernel_and_the_losses():
    learner, tabular, episodes = Fixed(ENV.mdp), ENV.to_tabular(), 2000
    oc.run(learner, ENV.mdp, ENV, episodes=episodes)
    expected = episodes * tabular.mdp.occupancy(learner.policy)
    for found, mean in ((learner.visits, expected), (learner.losses, expected * tabular.losses)):
        assert (np.abs(found - mean) <= 4 * np.sqrt(mean + 1)).all()
    assert np.array_equal(learner.losses, learner.losses.round())


def test_the_lock_has_its_closed_form():
    results = oc.compare(LOCK, "uniform", episodes=1, seeds=1).summary()
    uniform = 1 + 0.175 * (1 / 3 + 1 / 9) + 1 - 0.9 / 27
    assert results["regret"].item() == pytest.approx(uniform - 1.45)
    assert results["uniform"].item() == pytest.approx(uniform - 1.45)


@pytest.mark.parametrize("name", ["fixed", "bernoulli", "switching", "drifting", "corrupted"])
def test_every_linear_adversary_plays(name):
    summary = oc.compare(ENV, "uniform", adversary=name, episodes=8, seeds=1).summary()
    assert summary["regret"].item() == pytest.approx(summary["uniform"].item())
    assert summary["regret"].item() > 0


def test_what_is_not_linear_is_refused():
    learner = oc.make_learner("linear-po", ENV.mdp)
    for name in ("gap", "lower-bound", "reactive"):
        with pytest.raises(oc.InputError, match="not linear"):
            make_adversary(name, ENV, episodes=3)
    for adversary in (oc.adversaries.Reactive(), np.zeros(ENV.mdp.layout.shape)):
        with pytest.raises(oc.InputError, match="linear in the"):
            oc.run(learner, ENV.mdp, adversary, episodes=3)
    with pytest.raises(oc.InputError, match="to_tabular"):
        oc.OccupancyPolytope(ENV.mdp)


def test_a_restored_run_ends_as_an_unbroken_one():
    def fresh():
        learner = oc.make_learner("linear-po", ENV.mdp, landmarks=3)
        return Simulation(learner, ENV.mdp, ENV, episodes=530, seed=1)

    unbroken, restored = fresh(), fresh()
    unbroken.play_block()
    restored.set_state(unbroken.get_state())
    unbroken.play_block(), restored.play_block()
    assert restored.finished
    assert np.array_equal(restored.result().curve.regret, unbroken.result().curve.regret)


@pytest.mark.parametrize(
    ("source", "options"), [("low-rank", {}), ("feature-lock", {"horizon": 4})]
)
def test_linear_po_learns_more_states_than_it_keeps(source, options):
    results = oc.compare(oc.load(source, **options), "linear-po", episodes=500, seeds=1)
    assert (results.summary().eval("regret / uniform") < 0.3).all()
