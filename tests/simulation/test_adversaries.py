"""What each adversary promises about its losses."""

import numpy as np
import pytest

import occufrl as oc
from occufrl import adversaries
from occufrl.experiments.grid import parse_named

ENV = oc.load("random")


def tables(adversary, first, last):
    return np.asarray(adversary.block(range(first, last + 1), np.random.default_rng(0)))


def test_every_other_action_is_worse_by_the_gap():
    adversary = adversaries.Gap(ENV.mdp, gap=0.3)
    values = np.sort(ENV.mdp.q_values(None, adversary.means), axis=1)
    assert np.allclose(values[:, 1:] - values[:, :1], 0.3)
    assert np.abs(tables(adversary, 1, 10_000).mean(axis=0) - adversary.means).max() < 0.025


def test_corruption_spends_its_budget_and_no_more():
    honest = adversaries.Bernoulli(ENV.losses)
    change = tables(adversaries.Corrupted(honest, budget=7.5), 1, 20) - tables(honest, 1, 20)
    assert np.abs(change).max(axis=(1, 2)).tolist() == [1] * 7 + [0.5] + [0] * 12


def test_drift_goes_straight_there_and_back():
    drifting = adversaries.Drifting([[[0.0]], [[1.0]]], every=4)
    assert tables(drifting, 2, 10).ravel().tolist() == [
        0.25,
        0.5,
        0.75,
        1,
        0.75,
        0.5,
        0.25,
        0,
        0.25,
    ]


def test_the_lower_bound_instance_keeps_a_learner_near_uniform_play():
    bandit = oc.LayeredMDP.bandit(5, contexts=[0.5, 0.5])
    adversary = adversaries.LowerBound(bandit, episodes=800)
    assert np.allclose(np.sort(adversary.means), [0.5 - np.sqrt(4 / 400) / 4] + [0.5] * 4)
    regret = oc.compare(bandit, adversary=adversary, episodes=800).summary()["regret"].item()
    assert regret > np.sqrt(2 * 4 * 800) / 27


def test_a_function_gets_the_episode_and_a_generator_if_it_asks():
    assert tables(adversaries.Function(lambda t, top=4: t / top), 1, 2).tolist() == [0.25, 0.5]
    drawn = tables(adversaries.Function(lambda t, rng: rng.random()), 1, 2)
    assert drawn.tolist() == np.random.default_rng(0).random(2).tolist()
    with pytest.raises(oc.InputError, match="must take"):
        adversaries.Function(lambda: 0)


@pytest.mark.parametrize(
    "name", ["fixed", "bernoulli", "switching", "drifting", "corrupted", "gap", "lower-bound"]
)
def test_named_adversaries_make_late_losses_without_the_early_ones(name):
    late = tables(adversaries.make_adversary(name, ENV, episodes=10**12), 10**12 - 1, 10**12)
    assert late.shape == (2, *ENV.losses.shape)
    assert 0 <= late.min() < late.max() <= 1


def test_a_name_in_place_of_an_adversary_says_how_to_build_one():
    mdp = oc.load("riverswim", horizon=3).mdp
    with pytest.raises(oc.InputError, match="make_adversary"):
        oc.run(oc.make_learner("uniform", mdp), mdp, "bernoulli", episodes=1)


def test_one_switch_needs_no_list():
    switching = adversaries.Switching([[[0.0]], [[1.0]]], after=2)
    assert tables(switching, 1, 4).ravel().tolist() == [0, 0, 1, 1]


LOSSES = ENV.losses
ARGUMENTS = [
    (adversaries.Fixed, {"losses": LOSSES}),
    (adversaries.Bernoulli, {"means": LOSSES}),
    (adversaries.Switching, {"tables": [LOSSES] * 2, "after": [1]}),
    (adversaries.Switching, {"tables": [LOSSES] * 2, "every": 1}),
    (adversaries.Given, {"tables": [LOSSES] * 2}),
    (adversaries.Drifting, {"tables": [LOSSES] * 2, "every": 2}),
    (adversaries.Corrupted, {"losses": LOSSES, "budget": 1, "replacement": LOSSES}),
    (adversaries.Gap, {"mdp": ENV.mdp, "gap": 0.1, "seed": 0}),
    (adversaries.LowerBound, {"mdp": ENV.mdp, "episodes": 4, "seed": 0}),
    (adversaries.Reactive, {"losses": LOSSES, "strength": 0.5}),
    (adversaries.Function, {"function": lambda t: LOSSES, "oblivious": True}),
    (adversaries.make_adversary, {"name": "fixed", "env": ENV, "episodes": 2}),
]


@pytest.mark.parametrize(("make", "good"), ARGUMENTS)
def test_every_wrong_argument_is_an_input_error(make, good):
    def play(arguments):
        oc.run(oc.make_learner("uniform", ENV.mdp), ENV.mdp, make(**arguments), episodes=2)

    play(good)
    for name in good:
        for wrong in ("text", -1.5, np.nan, [[1], [1, 2]], 9 * LOSSES, object(), max):
            with pytest.raises(oc.InputError):
                play(good | {name: wrong})


@pytest.mark.parametrize(
    "name",
    [
        "source",
        "fixed",
        "bernoulli",
        "switching",
        "drifting",
        "corrupted",
        "gap",
        "lower-bound",
        "reactive",
        "reactive:strength=0.5",
    ],
)
def test_a_sweep_plays_every_named_adversary_as_a_run_does(name):
    results = oc.compare(ENV, "uniform", adversary=name, episodes=5, seeds=1)
    name, options = parse_named(name)
    adversary = adversaries.make_adversary(name, ENV, episodes=5, **options)
    run = oc.run(oc.make_learner("uniform", ENV.mdp), ENV.mdp, adversary, episodes=5)
    assert results.runs["regret"].tolist() == [run.regret]
