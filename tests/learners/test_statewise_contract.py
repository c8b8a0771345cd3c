"""What the policy optimisation, bandit and softmax learners all promise."""

import io
import pickle
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import occufrl as oc
from occufrl.adversaries import Bernoulli
from occufrl.learners import learner_names, learner_options
from occufrl.learners.registry import _ENTRIES

# Both models have an unreachable state, unavailable actions and a state with a single action.
AVAILABLE = np.array([[1, 1, 1], [1, 0, 1], [0, 1, 0], [1, 1, 0]], dtype=bool)
FLAT = oc.LayeredMDP(oc.Layout([4], 3, initial=[0.5, 0.3, 0.2, 0], available=AVAILABLE), [])
DEEP = oc.LayeredMDP.from_layers(
    [np.array([[[0.7, 0.3, 0], [0.2, 0.8, 0], [1, 0, 0]]])], available=AVAILABLE
)
RNG = np.random.default_rng(0)
LOSSES, FEATURES = RNG.random((4, 3)), RNG.normal(size=(4, 3, 2))
MIXTURE = oc.Tsallis(0.3) + (0.1 + RNG.random((4, 3))) * oc.Shannon()

BANDITS = ["follow-the-leader", "hedge", "tsallis-inf", "mirror-descent", "reinforce", "npg", "ppo"]
BANDITS += ["exp3", "exp3-naive", "exp3-explore", "exp3-ix", "exp3-wrong-bias"]
ON_MDPS = ["uniform", "po", "po-bonus", "po-dilated", "pomd", "ada-po", "ucbvi", "psrl", "q-ucb"]
CASES = [
    *[(name, {}) for name in BANDITS + ON_MDPS],
    ("po", {"regularizer": MIXTURE}),
    ("po", {"feedback": "full"}),
    ("po-bonus", {"regularizer": "log-barrier"}),
    ("po-dilated", {"baseline": 0.5}),
    ("ada-po", {"regularizer": MIXTURE, "transitions": "unknown"}),
    ("psrl", {"seed": None}),
    ("po-dilated", {"transitions": "unknown", "width_scale": 0.01}),
    ("pomd", {"transitions": "unknown", "width_scale": 0.01}),
    ("tsallis-inf", {"estimator": "reduced-variance"}),
    ("mirror-descent", {"regularizer": "euclidean", "feedback": "full", "eta": 0.5}),
    ("reinforce", {"features": FEATURES, "baseline": "mean"}),
    ("npg", {"features": FEATURES, "method": "regression"}),
    ("ppo", {"features": FEATURES, "kl_target": 0.01, "minibatch_size": 2, "seed": None}),
]
every_case = pytest.mark.parametrize(("name", "options"), CASES)


def make(name, options):
    mdp = FLAT if name in BANDITS else DEEP
    return oc.make_learner(name, mdp, episodes=50, **options), mdp


def episode_of(mdp, loss=0.5, table=LOSSES):
    return oc.Episode([0, 1][: mdp.horizon], [0] * mdp.horizon, [loss] * mdp.horizon, table)


def saved(learner):
    return {name: np.array(value).tolist() for name, value in learner.get_state().items()}


@every_case
def test_the_public_conformance_check(name, options):
    seeded = {key: value for key, value in options.items() if key != "seed"}
    oc.check_learner(lambda _: make(name, seeded)[0], make(name, seeded)[1], episodes=20)


@every_case
def test_a_restored_learner_continues_bit_for_bit(name, options):
    (learner, mdp), (restored, _) = make(name, options), make(name, options)
    oc.run(learner, mdp, Bernoulli(LOSSES), episodes=17)
    state, file, copied = learner.get_state(), io.BytesIO(), pickle.loads(pickle.dumps(learner))
    oc.run(learner, mdp, Bernoulli(LOSSES), episodes=20, seed=1)
    np.savez(file, **state)
    file.seek(0)
    restored.set_state(dict(np.load(file, allow_pickle=False)))
    for other in (restored, copied):
        oc.run(other, mdp, Bernoulli(LOSSES), episodes=20, seed=1)
        assert saved(other) == saved(learner)
        assert np.array_equal(other.policy, learner.policy)


@pytest.mark.parametrize("name", ["ftrl", "uob-reps", "po", "pomd", "ucbvi", "psrl", "q-ucb"])
def test_the_state_of_another_model_is_refused(name):
    larger = oc.load("random", horizon=3, states=3, actions=3).mdp
    (learner, mdp), stranger = make(name, {}), oc.make_learner(name, larger, episodes=50)
    oc.run(learner, mdp, Bernoulli(LOSSES), episodes=5)
    before = saved(learner)
    with pytest.raises(oc.InputError, match="the saved total must have shape|another model"):
        learner.set_state(stranger.get_state())
    assert saved(learner) == before


@every_case
def test_the_policy_is_a_distribution_that_never_changes(name, options):
    learner, mdp = make(name, options)
    first, copy = learner.policy, learner.policy.copy()
    oc.run(learner, mdp, LOSSES, episodes=15)
    assert np.array_equal(first, copy)
    for policy in (first, learner.policy):
        assert policy.dtype == np.float64
        assert policy.flags.c_contiguous and not policy.flags.writeable
        assert policy.sum(axis=1) == pytest.approx(1, abs=1e-14)
        assert policy.min() >= 0 and not policy[~AVAILABLE].any()
        if "features" not in options and learner._kernel is not None:
            assert policy[3] == pytest.approx([0.5, 0.5, 0])


@every_case
def test_a_refused_episode_changes_nothing(name, options):
    learner, mdp = make(name, options)
    learner.update(episode_of(mdp))
    before = saved(learner)
    for loss in (np.nan, 1.5, -0.1):
        with pytest.raises(oc.InputError, match=r"\[0, 1\]"):
            learner.update(episode_of(mdp, loss))
    if learner.feedback == "full":
        with pytest.raises(oc.InputError, match=f"{name} needs full information"):
            learner.update(episode_of(mdp, table=None))
    assert saved(learner) == before


@pytest.mark.parametrize(("name", "options"), [c for c in CASES if "eta" in learner_options(c[0])])
def test_a_schedule_that_fails_changes_nothing(name, options):
    learner, mdp = make(name, options | {"eta": lambda t: 0.1 if t < 8 else np.nan})
    for _ in range(6):
        learner.update(episode_of(mdp))
    before = saved(learner)
    with pytest.raises(oc.InputError, match="eta in episode 8"):
        learner.update(episode_of(mdp))
    assert saved(learner) == before


@pytest.mark.parametrize("name", ["hedge", "exp3", "mirror-descent", "po", "npg"])
def test_an_overflow_is_refused(name):
    learner, mdp = make(name, {"eta": 1.7e308})
    before = saved(learner)
    with pytest.raises(oc.InputError, match="smaller eta"):
        learner.update(episode_of(mdp, 1.0))
    assert saved(learner) == before


@pytest.mark.parametrize("name", BANDITS)
def test_a_deeper_model_is_refused_by_name(name):
    with pytest.raises(oc.InputError, match=f"{name} is a bandit learner"):
        oc.make_learner(name, DEEP)


@pytest.mark.parametrize("name", BANDITS + ON_MDPS)
def test_a_single_arm_and_a_single_episode(name):
    mdp = oc.LayeredMDP.bandit(1)
    assert oc.run(oc.make_learner(name, mdp, episodes=1), mdp, [0.5], episodes=3).regret == 0


@pytest.mark.parametrize("regularizer", ["shannon", "tsallis", "log-barrier", "euclidean", MIXTURE])
def test_any_regularizer_starts_from_the_initial_policy(regularizer):
    start = np.array([[0.01, 0.9, 0.09], [0.3, 0, 0.7], [0, 1, 0], [0.5, 0.5, 0]])
    for name, mdp in (("po", DEEP), ("mirror-descent", FLAT)):
        learner = oc.make_learner(name, mdp, regularizer=regularizer, initial_policy=start)
        learner.update(episode_of(mdp, 0.0))
        assert learner.policy == pytest.approx(start, rel=1e-12)


@pytest.mark.parametrize("name", ["po-bonus", "po-dilated"])
def test_a_baseline_is_taken_off_each_loss_of_the_return(name):
    shifted, plain = (make(name, {"eta": 0.05, "baseline": b})[0] for b in (0.25, 0))
    shifted.update(episode_of(DEEP, 0.75))
    plain.update(episode_of(DEEP, 0.5))
    assert np.array_equal(shifted.policy, plain.policy) and shifted.regret_bound(50) is None


def test_every_recipe_has_a_docstring_of_its_own():
    texts = [entry.recipe.__doc__ for entry in _ENTRIES.values()]
    assert all(texts) and len(set(texts)) == len(texts) and partial.__doc__ not in texts


def test_the_docs_have_a_row_for_every_named_learner():
    page = (Path(__file__).parents[2] / "docs" / "learners.md").read_text(encoding="utf-8")
    assert set(learner_names()) <= set(re.findall(r"^\| `([\w-]+)` \|", page, re.MULTILINE))
