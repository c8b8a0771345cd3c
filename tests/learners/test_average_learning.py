"""Learning with average reward, where an episode is a block of one endless walk."""

import numpy as np
import pytest

import occufrl as oc
from source_examples import Recorder

RIVER = oc.load("riverswim", average=True)
KERNEL = RIVER.mdp.kernel.toarray().reshape(6, 2, 6)


def test_the_walk_never_resets_and_its_regret_includes_mixing():
    right = np.tile([0.0, 1.0], (6, 1))
    recorder = Recorder(RIVER.mdp, right)
    run = oc.run(recorder, RIVER.mdp, RIVER.losses, episodes=30, block=7)
    path = np.concatenate([episode.states for episode in recorder.episodes])
    assert len(path) == 210 and path[0] == 0 and np.abs(np.diff(path)).max() == 1
    powers = [np.linalg.matrix_power(KERNEL[:, 1], k)[0] for k in range(210)]
    gain = 1 - 7**5 / sum(7**k for k in range(6))
    assert run.regret == pytest.approx(sum(powers) @ RIVER.losses[:, 1] - 210 * gain)
    assert run.regret > 10


def test_an_estimate_is_unbiased_given_the_first_state():
    learner, rng = oc.make_learner("ftrl", RIVER.mdp), np.random.default_rng(0)
    estimator, policy, total = oc.estimators.ImportanceWeighting(), learner.policy, 0
    table = rng.uniform(0.5, 1, (6, 2))
    for states in np.ndindex(6, 6):
        for actions in np.ndindex(2, 2, 2):
            x, a = np.array([2, *states]), np.array(actions)
            if chance := policy[x, a].prod() * KERNEL[x[:-1], a[:-1], x[1:]].prod():
                total += chance * estimator(oc.Episode(x, a, table[x, a]), learner.history)
    np.testing.assert_allclose(total[:5], table[:5])  # state 5 is three steps away


@pytest.mark.parametrize("feedback", ["bandit", "full"])
@pytest.mark.parametrize(("name", "share"), [("anytime-ftrl", 0.1), ("ftrl", 0.8), ("o-reps", 0.8)])
def test_learners_beat_uniform_play(name, share, feedback):
    results = oc.compare(RIVER, name, feedback=feedback, episodes=150, seeds=1, block=50)
    summary = results.summary().iloc[0]
    assert summary["uniform"] == pytest.approx(7500 * 0.855, rel=0.01)
    assert summary["regret"] < share * summary["uniform"]


def test_blocks_belong_to_the_experiment_and_to_average_reward(tmp_path):
    options = {"episodes": 2, "seeds": 1, "out": tmp_path}
    oc.compare(RIVER, "uniform", block=5, **options)
    with pytest.raises(oc.InputError, match="differs in its block"):
        oc.compare(RIVER, "uniform", block=6, **options)
    for ending in ({"horizon": 3}, {"discount": 0.5}):
        with pytest.raises(oc.InputError, match="average=True"):
            oc.compare(oc.load("riverswim", **ending), "uniform", block=5, episodes=2)


def test_a_function_that_names_block_gets_it():
    def scaled(mdp, block):
        return oc.make_learner("po", mdp, eta=1 / block)

    results = oc.compare(oc.load("random"), scaled, block=[2, 4], episodes=2, seeds=1)
    assert results.runs["eta"].tolist() == [0.5, 0.25]
