"""`psrl` in models with a discount."""

import numpy as np
import pytest

import occufrl as oc

RIVER = oc.load("riverswim", states=4, discount=0.9)
# In state 0, one action loses 0.3 and stays. The other loses 0.5, and reaches the goal at times.
EXIT = oc.StationaryMDP(
    np.array([[[1, 0], [0.7, 0.3]], [[0, 1], [0, 1.0]]]), [1, 0], discount=0.9, goal=[1]
)
LAKE = oc.load("FrozenLake-v1", discount=0.9)


@pytest.mark.parametrize(
    ("mdp", "losses"), [(RIVER.mdp, RIVER), (EXIT, np.array([[0.3, 0.5], [0, 0]]))]
)
def test_it_learns_on_every_seed(mdp, losses):
    def late_regret(learner, seed):
        run = oc.run(learner, mdp, losses, episodes=200, seed=seed)
        return run.regret - np.interp(100, *run.curve)

    uniform = late_regret(oc.make_learner("uniform", mdp), 0)
    for seed in range(3):
        assert late_regret(oc.make_learner("psrl", mdp, seed=seed), seed) < 0.15 * uniform


def test_the_chance_of_going_on_is_learnt_although_no_last_move_is_seen():
    learner = oc.make_learner("psrl", EXIT)
    rng = np.random.default_rng(0)
    for action, chance in [(0, 0.9), (1, 0.63)]:
        for steps in rng.geometric(1 - chance, 300):
            learner.update(oc.Episode([0] * steps, [action] * steps, [0.5] * steps))
    draws = np.array([learner._going_on(rng)[0] for _ in range(200)])
    assert draws.max() <= 0.9 and draws.mean(axis=0) == pytest.approx([0.9, 0.63], abs=0.03)


def test_it_resumes_bit_for_bit(tmp_path):
    learner = oc.make_learner("psrl", LAKE.mdp, seed=3)
    oc.run(learner, LAKE.mdp, LAKE, episodes=10)
    oc.save_learner(learner, tmp_path / "psrl.npz")
    loaded = oc.load_learner(tmp_path / "psrl.npz", LAKE.mdp)
    runs = [oc.run(one, LAKE.mdp, LAKE, episodes=10, seed=1).regret for one in (learner, loaded)]
    assert runs[0] == runs[1]
    np.testing.assert_equal(loaded.get_state(), learner.get_state())


def test_what_cannot_learn_without_a_horizon_says_so():
    with pytest.raises(oc.InputError, match="discount below 1"):
        oc.make_learner("psrl", oc.StationaryMDP(EXIT.transitions, [1, 0], goal=[1]))
    for name in ("ucbvi", "anytime-ftrl", "uob-reps"):
        with pytest.raises(oc.InputError, match="without a horizon"):
            oc.make_learner(name, RIVER.mdp.layout)
