"""Adversaries that react, dynamic regret, fixed share, and runs under budgets."""

import numpy as np
import pytest

import occufrl as oc
from occufrl import adversaries
from occufrl.simulation import Simulation

ENV = oc.load("random", horizon=3, states=3, actions=2)
MDP, ARMS = ENV.mdp, oc.LayeredMDP.bandit(2)


def on_the_leader(policy):
    return np.eye(2)[[policy.argmax()]]


@pytest.mark.parametrize(
    "make",
    [
        lambda learner: lambda t: on_the_leader(learner.policy),
        lambda learner: lambda t, policy: on_the_leader(policy),
        lambda learner: lambda t, policy, rng: on_the_leader(policy) * (rng.random() < 2),
        lambda learner: lambda t, rng, *, policy: on_the_leader(policy) * (rng.random() < 2),
        lambda learner: adversaries.Bernoulli(lambda t: on_the_leader(learner.policy)),
        lambda learner: adversaries.Corrupted(adversaries.Reactive(), budget=0),
    ],
)
def test_an_adversary_that_reacts_defeats_the_leader(make):
    learner = oc.make_learner("follow-the-leader", ARMS)
    # It loses ½ in each odd round and 1 in each even one, and either arm loses 500.
    assert oc.run(learner, ARMS, make(learner), episodes=1000).regret == 250


@pytest.mark.parametrize(
    "wrap",
    [lambda f: f, adversaries.Bernoulli, lambda f: adversaries.Corrupted(f, budget=7.5)],
)
def test_a_function_draws_the_same_whenever_it_is_called(wrap):
    def draw(t, rng):
        return rng.random(MDP.layout.shape)

    ahead, lazy = (
        oc.run(oc.make_learner("ftrl", MDP), MDP, wrap(function), episodes=530)
        for function in (adversaries.Function(draw, oblivious=True), adversaries.Function(draw))
    )
    assert (lazy.total_loss, lazy.regret) == pytest.approx((ahead.total_loss, ahead.regret))


def test_dynamic_regret_compares_with_each_episodes_best():
    tables = np.random.default_rng(0).random((200, *MDP.layout.shape)).repeat(3, axis=0)
    run = oc.run(oc.make_learner("ftrl", MDP), MDP, tables, episodes=600)
    polytope = oc.OccupancyPolytope(MDP)
    each = np.cumsum([polytope.minimize(table).value for table in tables])[run.curve.episodes - 1]
    fixed = [polytope.minimize(tables[:t].sum(axis=0)).value for t in run.curve.episodes]
    np.testing.assert_allclose(run.curves["dynamic_regret"], run.curve.regret + fixed - each)
    assert run.dynamic_regret == run.curves["dynamic_regret"][-1]
    assert run.feasible_regret is run.violation is None


def test_a_checkpoint_older_than_a_measure_leaves_it_unknown():
    old, new = (
        Simulation(oc.make_learner("ftrl", MDP), MDP, ENV, episodes=520, seed=0) for _ in range(2)
    )
    old.play_block()
    new.set_state({key: value for key, value in old.get_state().items() if "dynamic" not in key})
    old.play_block(), new.play_block()
    run = new.result()
    assert run.regret == old.result().regret
    assert np.isnan(run.curves["dynamic_regret"]).tolist() == [True] * len(run.curve.episodes)


def test_fixed_share_is_herbster_and_warmuths_on_a_bandit():
    learner = oc.make_learner("ftrl", ARMS, feedback="full", eta=2, share=0.1)
    weights = np.full(2, 0.5)
    for losses in np.random.default_rng(0).random((20, 2)):
        learner.update(oc.Episode([0], [0], losses[:1], [losses]))
        weights = (0.9 * weights + 0.05) * np.exp(-2 * losses)
        weights /= weights.sum()
        np.testing.assert_allclose(learner.policy[0], weights, rtol=1e-7)


def test_fixed_share_tracks_switching_losses():
    switching = adversaries.Switching([ENV.losses, 1 - ENV.losses], every=200)
    plain, sharing = (
        oc.run(
            oc.make_learner("ftrl", MDP, episodes=1000, feedback="full", share=share),
            MDP,
            switching,
            episodes=1000,
        )
        for share in (0, 0.005)
    )
    assert sharing.dynamic_regret < plain.dynamic_regret / 2


def test_the_measures_under_budgets_have_their_closed_forms(tmp_path):
    budgets = [oc.Budget([[1, 0]], 0.2), oc.Budget([[4, 0]], 1), oc.Budget([[0, 1]], 5)]
    run = oc.run(oc.make_learner("uniform", ARMS), ARMS, [0, 1], episodes=10, constraints=budgets)
    assert (run.regret, run.feasible_regret, run.violation) == pytest.approx((5, -3, 13))
    np.testing.assert_allclose(run.curves["violation"], 1.3 * run.curve.episodes)

    options = {"adversary": [[0, 1]], "episodes": 10, "seeds": 2, "out": tmp_path}
    results = oc.compare(ARMS, ["uniform", "ftrl"], constraints=budgets, **options)
    assert results.summary()["violation"].tolist() == pytest.approx([13, 0], abs=1e-6)
    axes = oc.plots.regret(results, measure="violation", ax=oc.plots.paper_axes())
    assert axes.lines[0].get_ydata()[-1] == pytest.approx(13)
    with pytest.raises(oc.InputError, match="its constraints"):
        oc.compare(ARMS, ["uniform", "ftrl"], **options)


@pytest.mark.parametrize("name", ["ftrl", "uob-reps", "uc-o-reps", "ftrl-optimistic", "bobw"])
def test_a_learner_keeps_its_budget_and_is_scored_by_it(name):
    # This cost depends on no transition, so that not knowing them cannot break the budget.
    cost = np.zeros(MDP.layout.shape)
    cost[0, 0] = 1
    learner = oc.make_learner(name, MDP, constraints=[oc.Budget(cost, 0.1)])
    run = oc.run(learner, MDP, 1 - cost, episodes=8)
    assert run.violation < 1e-5
    assert run.regret - run.feasible_regret == pytest.approx(8 * 0.9)
