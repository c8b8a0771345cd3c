"""Learners on features, against plain implementations that keep every step."""

from itertools import product

import numpy as np
import pytest

import occufrl as oc
from occufrl.learners.feedback import FEEDBACK
from occufrl.learners.linear.estimator import LeastSquares
from occufrl.learners.linear.fits import CorrectedFit, RidgeFit, Steps
from occufrl.learners.linear.landmarks import Landmarks

NAMES = ["linear-po", "lsvi-ucb"]
TABLE = np.random.default_rng(0).dirichlet(np.full(4, 0.5), (6, 3))
SMALL = oc.load("random", horizon=3, states=3, actions=2)


def feed(learner, episodes, *, states=6, seed=0, named=lambda x: x):
    """Episodes of three steps with random states, actions and losses."""
    rng = np.random.default_rng(seed)
    history = [
        (rng.integers(states, size=3), rng.integers(3, size=3), rng.random(3))
        for _ in range(episodes)
    ]
    for visited, actions, losses in history:
        learner.update(oc.Episode([named(x) for x in visited.tolist()], actions, losses))
    return history


def policies(learner, named=lambda x: x):
    return np.array([[learner.probabilities(h, named(x)) for x in range(6)] for h in range(3)])


@pytest.mark.parametrize("pooled", [False, True])
def test_lsvi_ucb_has_the_values_of_regression_on_the_whole_history(pooled):
    learner = oc.make_learner("lsvi-ucb", oc.Features(TABLE, horizon=3), pooled=pooled, bonus=0.4)
    history, following = feed(learner, 30), None
    for h in (2, 1, 0):
        steps = [(x, a, loss, k) for x, a, loss in history for k in (range(3) if pooled else [h])]
        taken = np.array([TABLE[x[k], a[k]] for x, a, _, k in steps])
        ridge = 0.05 * (taken**2).sum(axis=1).mean() * np.eye(4)
        inverse = np.linalg.inv(taken.T @ taken + ridge)
        weights = inverse @ taken.T @ [loss[k] for _, _, loss, k in steps]
        if following is not None:
            moved = taken[[k < 2 for *_, k in steps]]
            targets = [following[x[k + 1]] for x, _, _, k in steps if k < 2]
            weights += np.linalg.solve(moved.T @ moved + ridge, moved.T @ targets)
        values = TABLE @ weights - 0.2 * np.sqrt(((TABLE @ inverse) * TABLE).sum(axis=2))
        following = values.min(axis=1).clip(0, 3 - h)
        np.testing.assert_allclose(learner._values.weights[h], weights, atol=1e-10)
        assert np.array_equal(policies(learner)[h], np.eye(3)[values.argmin(axis=1)])


def test_merging_landmarks_accounts_for_every_step():
    rng, landmarks, exact, moved = np.random.default_rng(0), Landmarks(2, 3, 4, 5), 0, 0

    def value(states):  # of (..., action, dimension), and blind to the actions' order
        return np.sin(5 * states).sum(axis=-1).max(axis=-1)

    for _ in range(40):
        taken, following = rng.random((2, 4, 4)), rng.random((2, 4, 3, 4))
        known = rng.random((2, 4)) < 0.8
        exact += np.einsum("gsd,gs->gd", taken, known * value(following))
        if moves := landmarks.add(taken, following, known):
            change = value(moves.source) - value(moves.target)
            moved += np.einsum("gsd,gs->gd", moves.weights, change)
    kept = np.einsum("gdk,gk->gd", landmarks.weights, value(landmarks.states.transpose(0, 3, 1, 2)))
    assert landmarks.states.shape[-1] == 5
    np.testing.assert_allclose(kept + moved, exact, atol=1e-9)


@pytest.mark.parametrize("name", NAMES)
def test_the_work_of_an_episode_does_not_grow(name):
    asked = []

    def function(h, state):
        asked.append(state)
        return np.random.default_rng(state).dirichlet(np.ones(4), 3)

    learner, sizes = oc.make_learner(name, oc.Features(function, horizon=3), landmarks=8), []
    for seed in range(2):
        asked.clear()
        feed(learner, 30, states=10**15, seed=seed)
        sizes.append(sum(np.size(part) for part in learner.get_state().values()))
        assert len(asked) == 90
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize(
    "named",
    [str, lambda x: (x,) * (1 + x % 2), lambda x: {"at": x}, lambda x: x if x % 2 else str(x)],
)
def test_states_are_any_objects(named):
    rows = {repr(named(x)): TABLE[x] for x in range(6)}
    features = oc.Features(lambda h, state: rows[repr(state)], horizon=3, example=named(0))
    ours, plain = (
        oc.make_learner("linear-po", one) for one in (features, oc.Features(TABLE, horizon=3))
    )
    feed(ours, 5, named=named), feed(plain, 5)
    assert np.array_equal(policies(ours, named), policies(plain))


@pytest.mark.parametrize("name", NAMES)
def test_units_and_deficient_rank_change_nothing(name):
    embedded = 1e-3 * TABLE @ np.linalg.qr(np.random.default_rng(1).normal(size=(9, 4)))[0].T
    learners = [oc.make_learner(name, oc.Features(one, horizon=3)) for one in (TABLE, embedded)]
    for learner in learners:
        feed(learner, 20)
    np.testing.assert_allclose(*map(policies, learners), atol=1e-6)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (TABLE[0, :2], r"have shape \(2, 4\)"),
        (TABLE[0, :, :3], r"have shape \(3, 3\)"),
        (TABLE[0] * np.nan, "must be finite"),
        (TABLE[0] * 1e3, "norm above 100"),
        (TABLE[0] * 1e300, "norm above 100"),
        ("text", "real numbers"),
    ],
)
def test_bad_features_leave_the_learner_as_it_was(bad, message):
    features = oc.Features(lambda h, x: bad if x == "bad" else TABLE[x], horizon=3)
    learner, twin = (oc.make_learner("linear-po", features) for _ in range(2))
    feed(learner, 3), feed(twin, 3)
    with pytest.raises(oc.InputError, match=message):
        learner.update(oc.Episode([0, 1, "bad"], [0, 0, 0], [0, 0, 0]))
    with pytest.raises(oc.InputError, match=message):
        learner.probabilities(1, "bad")
    feed(learner, 3, seed=1), feed(twin, 3, seed=1)
    assert learner.rounds == 6
    assert np.array_equal(policies(learner), policies(twin))


@pytest.mark.parametrize(
    ("episode", "message"),
    [
        (oc.Episode([0, 1], [0, 0], [0, 0]), "give after_end="),
        (oc.Episode([0, 1], [0, 0], [0, 0], after_end=2), "loss is 2"),
        (oc.Episode([0, 1, 2], [0, 0], [0, 0, 0]), "actions must have one entry"),
        (oc.Episode([0, 1, 2], [0, 0, 3], [0, 0, 0]), "action 3 at step 2"),
        (oc.Episode([0, 1, 2], [0, 0, 0], [0, np.nan, 0]), "nan at step 1"),
        (oc.Episode([0, 1, 2], [0, 0, 0], total=1), "not their total"),
        (oc.Episode([0, 1, 6], [0, 0, 0], [0, 0, 0]), "no row 6"),
    ],
)
def test_bad_episodes_are_refused(episode, message):
    with pytest.raises(oc.InputError, match=message):
        oc.make_learner("linear-po", oc.Features(TABLE, horizon=3)).update(episode)


@pytest.mark.parametrize(("after_end", "best"), [(0, 0), (1, 1)])
@pytest.mark.parametrize("pooled", [False, True])
def test_ending_early_is_worth_what_the_remaining_steps_lose(after_end, best, pooled):
    learner = oc.make_learner("linear-po", oc.Features([np.eye(2)], horizon=3), pooled=pooled)
    for _ in range(20):
        learner.update(oc.Episode([0], [0], [0.5], after_end=after_end))
        learner.update(oc.Episode([0, 0], [1, 0], [0.5, 0.5], after_end=after_end))
        learner.update(oc.Episode([0, 0, 0], [1, 1, 1], [0.5] * 3))
    assert learner.probabilities(0, 0)[best] > 0.99


@pytest.mark.parametrize("name", NAMES)
def test_a_saved_learner_continues_exactly(name, tmp_path):
    features = oc.Features(TABLE, horizon=3)
    learner = oc.make_learner(name, features, landmarks=3)
    feed(learner, 10)
    oc.save_learner(learner, tmp_path / "learner.npz")
    restored = oc.load_learner(tmp_path / "learner.npz", features)
    feed(learner, 10, seed=1), feed(restored, 10, seed=1)
    assert np.array_equal(learner._values.weights, restored._values.weights)
    assert np.array_equal(policies(learner), policies(restored))
    with pytest.raises(oc.InputError, match="another model"):
        oc.load_learner(tmp_path / "learner.npz", oc.Features(TABLE[::-1], horizon=3))


@pytest.mark.parametrize("name", NAMES)
def test_features_on_a_tabular_model_are_the_same_in_every_form(name):
    mdp, table = SMALL.mdp, np.random.default_rng(0).random((*SMALL.losses.shape, 3))
    learners = [
        oc.make_learner(name, mdp, features=table),
        oc.make_learner(name, oc.Features(table, horizon=3)),
        oc.make_learner(name, oc.Features(lambda h, x: table[x], horizon=3, example=0)),
    ]
    assert len({oc.run(one, mdp, SMALL, episodes=10).regret for one in learners}) == 1
    rows = [learners[0].probabilities(h, x) for x, h in enumerate(mdp.layout.state_layers)]
    np.testing.assert_allclose(learners[0].policy, rows, atol=1e-12)


def test_unavailable_actions_are_never_played():
    available = np.array([[1, 1, 0], [0, 1, 1], [1, 0, 1]])
    mdp = oc.LayeredMDP.from_layers([[[[1, 0], [0, 1], [0, 0]]]], available=available)
    losses = available * [[0.5], [0.9], [0.2]]
    for name in NAMES:
        learner = oc.make_learner(name, mdp)
        oc.run(learner, mdp, losses, episodes=60)
        assert not learner.policy[available == 0].any()
        assert learner.probabilities(0, 0)[1] > 0.9


def test_a_decoy_traps_the_greedy_rival_only():
    mdp = oc.LayeredMDP.bandit(4)
    losses = oc.adversaries.Switching([[[1, 0.3, 0.3, 0.3]], [[0, 0.3, 0.3, 0.3]]], after=30)
    ours, rival = (oc.run(oc.make_learner(name, mdp), mdp, losses, episodes=1000) for name in NAMES)
    assert rival.regret > 250
    assert ours.regret < 100


@pytest.mark.parametrize(
    ("name", "source", "options", "delay"),
    [
        ("ftrl", SMALL, {}, 0),
        ("ftrl", SMALL, {"eta": 3, "gamma": 0.01, "baseline": 0.5}, 2),
        ("o-reps", oc.load("riverswim", states=3, discount=0.7), {}, 0),
        ("anytime-ftrl", SMALL, {}, 0),
    ],
)
def test_one_hot_features_are_importance_weighting(name, source, options, delay):
    one_hot = np.eye(source.losses.size).reshape(*source.losses.shape, -1)
    found = []
    for more in ({}, {"features": one_hot}):
        learner = oc.make_learner(name, source.mdp, episodes=20, **options, **more)
        oc.run(learner, source.mdp, source, episodes=20, delay=delay)
        found.append(learner.history.total)
    np.testing.assert_allclose(*found, rtol=1e-7, atol=1e-9)


def test_the_least_squares_estimate_is_unbiased_for_linear_losses():
    mdp, rng = oc.load("random", horizon=2, states=3, actions=2).mdp, np.random.default_rng(0)
    table = rng.dirichlet(np.ones(3), mdp.layout.shape)[:, :, [0, 1, 2, 2]]
    losses, estimator = table @ [0.9, 0.1, 0.2, 0.3], LeastSquares(mdp, table, FEEDBACK["bandit"])
    learner = oc.make_learner("ftrl", mdp, eta=2)
    oc.run(learner, mdp, losses, episodes=3)
    mean, policy = 0, learner.policy
    for a, x, b in product(range(2), range(1, 4), range(2)):
        episode = oc.Episode([0, x], [a, b], losses[[0, x], [a, b]]).checked(mdp.layout)
        chance = policy[0, a] * mdp.kernel[a, x] * policy[x, b]
        mean += chance * estimator(episode, learner.history)
    np.testing.assert_allclose(mean, losses, atol=1e-9)
    assert estimator.rank == 2 + 3


def test_features_speed_up_the_self_tuning_learner():
    low_rank = oc.load("low-rank", states=30, dimension=4, horizon=2)
    env, regrets = low_rank.to_tabular(), []
    for features in (None, low_rank.mdp.features):
        learner = oc.make_learner("anytime-ftrl", env.mdp, features=features)
        regrets.append(oc.run(learner, env.mdp, oc.adversaries.Bernoulli(env.losses), episodes=600))
    assert regrets[1].regret < 0.5 * regrets[0].regret


@pytest.mark.parametrize(
    ("name", "model", "options", "message"),
    [
        ("ftrl", oc.Features(TABLE, horizon=3), {}, "only linear-po and lsvi-ucb"),
        ("ftrl", SMALL.mdp, {"features": TABLE[:, :2]}, "6 rows, but the model has 7"),
        ("ftrl", SMALL.mdp, {"features": np.ones((7, 2, 1)), "feedback": "full"}, "bandit"),
        ("anytime-ftrl", SMALL.mdp.layout, {"features": np.ones((7, 2, 1))}, "linear-po learns"),
        ("linear-po", SMALL.mdp, {"features": np.ones((7, 2))}, "not one of shape"),
        ("linear-po", SMALL.mdp, {"features": np.ones((7, 3, 1))}, "do not fit"),
        ("linear-po", SMALL.mdp, {"pooled": True}, "layers are all alike"),
        ("linear-po", oc.Features(np.zeros((1, 2, 10**4)), horizon=1), {}, "above the limit"),
    ],
)
def test_refusals(name, model, options, message):
    with pytest.raises(oc.InputError, match=message):
        oc.make_learner(name, model, **options)


def test_the_corrected_fit_finds_the_mean_over_time_whatever_was_played():
    # Action 0 is the better one throughout, but it is played mostly while all losses are high.
    rng, fits = np.random.default_rng(0), (RidgeFit(1, 2, 2), CorrectedFit(1, 2, 2))
    for t in range(2000):
        policy, losses = ([0.2, 0.8], [0.1, 0.2]) if t < 1000 else ([0.8, 0.2], [0.8, 0.9])
        action = rng.choice(2, p=policy)
        parts = np.eye(2), policy, np.eye(2)[action], losses[action], 1.0
        for fit in fits:
            fit.estimate(t)
            fit.add(Steps(*(np.array([[part]]) for part in parts)), t)
    plain, corrected = (fit.estimate(2000).losses[0] for fit in fits)
    np.testing.assert_allclose(plain, [0.66, 0.34], atol=0.03)
    np.testing.assert_allclose(corrected, [0.45, 0.55], atol=0.05)
