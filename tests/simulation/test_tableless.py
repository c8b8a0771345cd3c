"""Live Gymnasium environments that have no table."""

import numpy as np
import pytest

import occufrl as oc

gymnasium = pytest.importorskip("gymnasium")


def test_cartpole_is_balanced_three_times_as_long_as_by_chance():
    features = oc.bridge.features("CartPole-v1", horizon=100, size=25)
    returns = oc.bridge.play(oc.make_learner("linear-po", features), "CartPole-v1", episodes=40)
    assert returns[20:].mean() > 3 * 22.3
    assert returns.max() <= 100


def test_a_tuple_is_one_hot_part_by_part():
    features = oc.bridge.features("Blackjack-v1", horizon=8)
    expected = np.zeros((2, 90))
    expected[0, [14, 32 + 10, 43]] = expected[1, [45 + 14, 45 + 42, 45 + 43]] = 3**-0.5
    np.testing.assert_allclose(features(0, (14, 10, 0)), expected)
    returns = oc.bridge.play(oc.make_learner("lsvi-ucb", features), "Blackjack-v1", episodes=20)
    assert {-1, 1} <= set(returns) <= {-1, 0, 1}


def test_fourier_features_approach_the_gaussian_kernel():
    features = oc.bridge.features("MountainCar-v0", size=20_000)
    length = np.sqrt(2) / 2 * 1.8 / 4  # of the position, whose range is 1.8
    one, other = (features(0, np.array([x, 0.0]))[1] for x in (-0.5, -0.5 + length))
    assert one @ other == pytest.approx(0.5 + 0.5 * np.exp(-0.5), abs=0.02)
    assert features.horizon == 200


def test_a_saved_learner_plays_on(tmp_path):
    def features():
        return oc.bridge.features("CartPole-v1", horizon=20, size=5)

    learner = oc.make_learner("linear-po", features())
    oc.bridge.play(learner, gymnasium.make("CartPole-v1", max_episode_steps=9), episodes=3)
    oc.save_learner(learner, tmp_path / "pole.npz")
    both = learner, oc.load_learner(tmp_path / "pole.npz", features())
    assert np.array_equal(*(oc.bridge.play(one, "CartPole-v1", episodes=5) for one in both))


def test_refusals():
    cliff = oc.make_learner("linear-po", oc.bridge.features("CliffWalking-v1", horizon=50))
    for call, message in [
        (lambda: oc.bridge.features("Pendulum-v1"), "must be Discrete"),
        (lambda: oc.bridge.features("Blackjack-v1"), "give horizon="),
        (lambda: oc.bridge.features(3), "give a Gymnasium environment"),
        (lambda: oc.bridge.play(cliff, "CartPole-v1", episodes=1), "has 2 actions"),
        (lambda: oc.bridge.play(cliff, "CliffWalking-v1", episodes=5), "paid -100.*rewards="),
        (lambda: oc.bridge.play(cliff, "CliffWalking-v1", episodes=1, rewards=5), "the least"),
        (lambda: cliff.probabilities(0, 48), "made for Discrete"),
        (lambda: oc.load("CartPole-v1"), "linear-po"),
        (lambda: oc.load("Blackjack-v1", horizon=5), "linear-po"),
    ]:
        with pytest.raises(oc.InputError, match=message):
            call()
