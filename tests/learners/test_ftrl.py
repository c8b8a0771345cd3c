"""The occupancy learners and the episode loop."""

import numpy as np
import pytest
from scipy.special import softmax

import occufrl as oc
from occufrl.adversaries import Bernoulli, Switching
from occufrl.estimators import importance_weighted
from occufrl.simulation import Simulation
from reference import least_loss, random_model, random_policy, trajectories

SMALL = oc.load("random", horizon=3, states=2, actions=2).mdp
GAP = np.tile([0.1, 0.9], (SMALL.n_states, 1))
UNIFORM_REGRET = 0.4 * 3  # of each episode under GAP
NAMES = ["ftrl", "o-reps", "ftrl-optimistic", "uob-reps", "uc-o-reps", "bobw"]


def late_regret(run):
    """Regret per episode over the last fifth of the run."""
    episodes, regret = run.curve
    start = np.searchsorted(episodes, 0.8 * run.episodes)
    return (regret[-1] - regret[start]) / (episodes[-1] - episodes[start])


def exponent(run):
    episodes, regret = run.curve
    late = episodes >= run.episodes / 10
    return np.polyfit(np.log(episodes[late]), np.log(regret[late]), 1)[0]


class Recorder(oc.Learner):
    def __init__(self, mdp, policy):
        super().__init__(mdp)
        self._policy, self.seen = policy, []

    @property
    def policy(self):
        return self._policy

    def learn(self, episode):
        self.seen.append(episode)


@pytest.mark.parametrize("name", NAMES)
def test_the_conformance_check(name):
    assert oc.check_learner(name, random_model(2)) is None


@pytest.mark.parametrize(("gamma", "baseline"), [(0, 0), (0, 0.7), (0.1, 0), (0.1, 1)])
def test_the_mean_of_the_estimator_by_enumeration(gamma, baseline):
    mdp, rng = random_model(2, horizon=3), np.random.default_rng(0)
    policy, losses = random_policy(mdp, rng), rng.random(mdp.layout.shape)
    q, mean = mdp.occupancy(policy), 0
    for probability, x, a in trajectories(mdp, policy):
        episode = oc.Episode(x, a, losses[x, a])
        mean += probability * importance_weighted(
            mdp.layout, episode, q[x, a], gamma=gamma, baseline=baseline
        )
    used = q > 0
    expected = (losses[used] - baseline) * q[used] / (q[used] + gamma) + baseline
    np.testing.assert_allclose(mean[used], expected, atol=1e-13)


@pytest.mark.parametrize("eta", [0.3, lambda t: t**-0.5])
def test_one_layer_is_exponential_weights(eta):
    learner = oc.make_learner("ftrl", oc.LayeredMDP.bandit(3), eta=eta)
    rng, total = np.random.default_rng(0), np.zeros(3)
    for t in range(1, 50):
        expected = softmax(-(eta(t) if callable(eta) else eta) * total)
        np.testing.assert_allclose(learner.policy[0], expected, rtol=1e-11)
        arm, loss = rng.choice(3, p=expected), rng.random()
        total[arm] += loss / expected[arm]
        learner.update(oc.Episode([0], [arm], [loss]))


@pytest.mark.parametrize("regularizer", ["shannon", "tsallis", "log-barrier"])
@pytest.mark.parametrize("hint", [None, lambda history: history.estimate])
def test_mirror_descent_at_a_constant_rate_is_ftrl(regularizer, hint):
    env = oc.load("riverswim", horizon=8)
    options = {"eta": 0.1, "regularizer": regularizer, "hint": hint, "feedback": "full"}
    pair = [oc.make_learner(name, env.mdp, **options) for name in ("ftrl", "o-reps")]
    for learner in pair:
        oc.run(learner, env.mdp, Bernoulli(env.losses / 2), episodes=200)
    np.testing.assert_allclose(pair[0].step.log_occupancy, pair[1].step.log_occupancy, atol=1e-6)


def test_mean_regret_is_under_theorem_1_where_that_says_something():
    episodes, pairs = 10_000, 10
    bound = 2 * np.sqrt(3 * np.log(pairs) * pairs * episodes)
    assert bound < UNIFORM_REGRET * episodes / 5
    learners = [oc.make_learner("ftrl", SMALL, episodes=episodes) for _ in range(3)]
    assert learners[0].regret_bound(episodes) == pytest.approx(bound)
    runs = [
        oc.run(one, SMALL, Bernoulli(GAP), episodes=episodes, seed=s)
        for s, one in enumerate(learners)
    ]
    assert 0 < np.mean([run.regret for run in runs]) < bound
    assert runs[0].worst_residual <= 1e-9


@pytest.mark.parametrize("regularizer", ["shannon", "tsallis", "tsallis:0.8", "log-barrier"])
@pytest.mark.parametrize("feedback", ["bandit", "full"])
def test_default_rates_keep_regret_under_their_bounds(regularizer, feedback):
    learner = oc.make_learner(
        "o-reps", SMALL, episodes=3000, regularizer=regularizer, feedback=feedback
    )
    regret = oc.run(learner, SMALL, Bernoulli(GAP), episodes=3000).regret
    assert regret < learner.regret_bound(3000) < UNIFORM_REGRET * 3000 / 2


@pytest.mark.parametrize("name", ["uob-reps", "uc-o-reps"])
def test_unknown_transitions_are_learnt_at_the_theory_s_widths(name):
    learner = oc.make_learner(name, SMALL, episodes=5000)
    run = oc.run(learner, SMALL, Bernoulli(GAP), episodes=5000)
    assert late_regret(run) < UNIFORM_REGRET / 10
    assert run.covered is True
    assert learner._kernel is None


def test_a_run_reports_a_set_that_lost_the_kernel():
    learner = oc.make_learner("uob-reps", SMALL, width_scale=1e-3)
    assert oc.run(learner, SMALL, GAP, episodes=50).covered is False


@pytest.mark.parametrize("name", NAMES)
def test_a_single_pair_has_a_positive_rate(name):
    mdp = oc.LayeredMDP.bandit(1)
    assert oc.run(oc.make_learner(name, mdp, episodes=1), mdp, [[0.5]], episodes=3).regret == 0


def test_regret_is_exact_at_every_checkpoint():
    mdp, rng = random_model(2), np.random.default_rng(0)
    policy, tables = random_policy(mdp, rng), rng.random((30, *mdp.layout.shape))
    run = oc.run(Recorder(mdp, policy), mdp, tables, episodes=30)
    totals = tables.cumsum(0)[run.curve.episodes - 1]
    expected = [(mdp.occupancy(policy) * total).sum() - least_loss(mdp, total) for total in totals]
    np.testing.assert_allclose(run.curve.regret, expected, atol=1e-9)
    assert run.regret == run.curve.regret[-1]


def test_the_simulator_visits_pairs_as_often_as_it_should():
    env = oc.load("FrozenLake-v1", horizon=8)
    learner = Recorder(env.mdp, random_policy(env.mdp, np.random.default_rng(0)))
    oc.run(learner, env.mdp, env, episodes=10_000)
    visits = np.zeros(env.losses.shape)
    for episode in learner.seen:
        visits[episode.states, episode.actions] += 1
    q = env.mdp.occupancy(learner.policy)
    assert oc.validation.compare_visits(env.mdp.layout, visits, q, episodes=10_000).passed
    # An environment reports the reward that happened, not its mean.
    assert set(np.concatenate([episode.losses for episode in learner.seen])) == {0, 1}


def test_rivals_with_one_seed_face_the_same_losses():
    class Logged(Bernoulli):
        def block(self, episodes, rng):
            drawn.append(super().block(episodes, rng))
            return drawn[-1]

    drawn = []
    for name, seed in (("ftrl", 1), ("uob-reps", 1), ("ftrl", 2)):
        oc.run(oc.make_learner(name, SMALL), SMALL, Logged(GAP), episodes=20, seed=seed)
    assert np.array_equal(drawn[0], drawn[1])
    assert not np.array_equal(drawn[0], drawn[2])


@pytest.mark.parametrize("name", ["ftrl", "uob-reps"])
def test_a_restored_simulation_continues_bit_for_bit(name):
    def fresh():
        return Simulation(oc.make_learner(name, SMALL), SMALL, Bernoulli(GAP), episodes=700, seed=3)

    whole, resumed = fresh(), fresh()
    whole.play_block()
    resumed.set_state(whole.get_state())
    for simulation in (whole, resumed):
        while not simulation.finished:
            simulation.play_block()
    assert np.array_equal(whole.result().curve.regret, resumed.result().curve.regret)


@pytest.mark.parametrize(
    ("episode", "message"),
    [
        (oc.Episode([0, 1], [0, 0], [0, np.nan]), "loss is nan at state 1"),
        (oc.Episode([0, 1], [0, 0], [0, -0.1]), r"in \[0, 1\]"),
        (oc.Episode([0, 2], [1, 0], [0, 0]), "state 0 .* action 1 never leads to state 2"),
        (oc.Episode([0, 0], [0, 0], [0, 0]), "not in layer 1"),
        (oc.Episode([0, 2], [0, 1], [0, 0]), "unavailable state 2"),
        (oc.Episode([0, 1], [0, 2], [0, 0]), "action 2 at step 1"),
        (oc.Episode([0, 1.5], [0, 0], [0, 0]), "integer indices"),
        (oc.Episode([0], [0], [0]), "one entry for each of the 2 layers"),
    ],
)
def test_an_impossible_episode_changes_nothing(episode, message):
    mdp = oc.LayeredMDP.from_layers([[[[0.5, 0.5], [1, 0]]]], available=[[1, 1], [1, 1], [1, 0]])
    learner = oc.make_learner("ftrl", mdp)
    before = learner.history
    with pytest.raises(oc.InputError, match=message):
        learner.update(episode)
    assert learner.history is before
    assert learner.rounds == 0


@pytest.mark.parametrize("name", ["ftrl", "uob-reps"])
def test_a_step_that_fails_changes_nothing(name):
    rates = iter([0.1, np.nan, 0.1])
    learner, twin = (oc.make_learner(name, SMALL, eta=eta) for eta in (lambda t: next(rates), 0.1))
    episode = oc.Episode([0, 1, 3], [0, 0, 0], [1, 1, 1])
    with pytest.raises(oc.InputError, match="eta"):
        learner.update(episode)
    for one in (learner, twin):
        one.update(episode)
    assert np.array_equal(learner.policy, twin.policy)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: oc.make_learner("ftlr", SMALL), "did you mean 'ftrl'"),
        (lambda: oc.make_learner("ftrl", SMALL, gama=1), "did you mean 'gamma'"),
        (lambda: oc.make_learner("ftrl", SMALL, eta=0), "eta must be positive"),
        (lambda: oc.make_learner("ftrl", SMALL.layout), "needs the transitions"),
        (lambda: oc.make_learner("ftrl", SMALL, feedback="full", gamma=1), "gamma and baseline"),
        (lambda: oc.make_learner("uob-reps", SMALL, delta=0), "delta"),
        (
            lambda: oc.make_learner("uc-o-reps", SMALL).update(
                oc.Episode([0, 1, 3], [0] * 3, [0] * 3)
            ),
            "uc-o-reps needs full",
        ),
        (
            lambda: oc.run(oc.make_learner("ftrl", SMALL), SMALL, GAP * 2, episodes=2),
            "episode 1 is 1.8",
        ),
        (
            lambda: oc.run(oc.make_learner("ftrl", SMALL), SMALL, [GAP] * 2, episodes=3),
            "for 2 episodes",
        ),
        (
            lambda: oc.run(oc.make_learner("ftrl", SMALL), random_model(2), GAP, episodes=3),
            "made for",
        ),
        (lambda: oc.run(Recorder(SMALL, GAP * 2), SMALL, GAP, episodes=3), "policy sums to 2"),
    ],
)
def test_bad_settings_are_refused(call, message):
    with pytest.raises(oc.InputError, match=message):
        call()


def test_a_learner_can_start_from_a_policy():
    policy = random_policy(SMALL, np.random.default_rng(0))
    for name in ("ftrl", "o-reps"):
        learner = oc.make_learner(name, SMALL, initial_policy=policy, regularizer="tsallis")
        np.testing.assert_allclose(learner.policy, policy, atol=1e-8)


def test_own_parts_see_the_history_and_shape_the_step():
    def rate(history):
        return 1 / np.sqrt(1 + history.tally)

    learner = oc.FTRL(
        SMALL,
        eta=oc.Adaptive(rate),
        estimator=lambda episode, history: GAP * (history.rounds + 1),
        hint=lambda history: history.estimate / 2,
        tally=lambda history: history.estimate.max(),
    )
    oc.run(learner, SMALL, GAP, episodes=3)
    expected = oc.solve(oc.OccupancyPolytope(SMALL), 7.5 * GAP, eta=(1 + 6 * 0.9) ** -0.5)
    np.testing.assert_allclose(learner.policy, expected.policy, atol=1e-9)


def test_an_exception_in_an_estimator_reaches_the_user():
    learner = oc.make_learner("ftrl", SMALL, estimator=lambda episode, history: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        oc.run(learner, SMALL, GAP, episodes=1)


def test_a_learner_stays_within_its_budget():
    cost = np.tile([1.0, 0.0], (SMALL.n_states, 1))
    learner = oc.make_learner("ftrl", SMALL, eta=0.2, constraints=[oc.Budget(cost, 2)])
    oc.run(learner, SMALL, GAP, episodes=100)
    assert (learner.step.occupancy * cost).sum() == pytest.approx(2, abs=1e-8)


def test_the_learner_check_catches_a_broken_learner():
    class Forgetful(oc.FTRL):
        def set_state(self, state):
            self.rounds = int(state["rounds"])

    class Careless(Recorder):
        def update(self, episode):
            self.rounds += 1

    for make, message in (
        (lambda mdp: Forgetful(mdp, eta=0.1), "restored from get_state plays another policy"),
        (lambda mdp: Careless(mdp, mdp.layout.uniform_policy), "accepted an episode with a NaN"),
        (lambda mdp: Recorder(mdp, np.ones(mdp.layout.shape)), "episode 1, the policy sums to 2"),
    ):
        with pytest.raises(AssertionError, match=message):
            oc.check_learner(make)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("uob-reps", {"eta": 0.05, "gamma": 0.005, "baseline": 1, "width_scale": 0.02}),
        ("uc-o-reps", {"width_scale": 0.05}),
    ],
)
def test_riverswim_is_learnt_at_the_documented_settings(name, options):
    env = oc.load("riverswim")
    uniform = env.best_total_reward - env.total_reward(
        env.mdp.occupancy(env.mdp.layout.uniform_policy)
    )
    run = oc.run(
        oc.make_learner(name, env.mdp, episodes=5000, **options), env.mdp, env, episodes=5000
    )
    assert late_regret(run) < uniform / 5


def test_bobw_plays_the_minimiser_of_its_hybrid_regularizer():
    learner, total = oc.make_learner("bobw", oc.LayeredMDP.bandit(2), beta=0.3), np.zeros(2)
    for t, (action, loss) in enumerate([(0, 1.0), (1, 0.25), (0, 0.5), (0, 1.0)], 2):
        total[action] += loss / learner.policy[0, action]
        learner.update(oc.Episode([0], [action], [loss]))
        q = learner.policy[0]
        gradient = total - np.sqrt(t) / (2 * np.sqrt(q)) - 0.3 / q
        assert gradient[0] == pytest.approx(gradient[1], abs=1e-8)


@pytest.mark.parametrize("options", [{}, {"transitions": "unknown", "width_scale": 0.05}], ids=str)
def test_bobw_is_fast_with_a_gap_and_sublinear_when_losses_switch(options):
    def play(means):
        learner = oc.make_learner("bobw", SMALL, episodes=8000, beta=0.1, **options)
        return oc.run(learner, SMALL, Bernoulli(means), episodes=8000)

    # A large early regret also gives a small exponent, so the size is tested with the growth.
    gap, switching = play(GAP), play(Switching([GAP, GAP, 1 - GAP], every=20))
    assert exponent(gap) < 0.4 and gap.regret < UNIFORM_REGRET * 8000 / 10
    assert exponent(switching) < 0.8 and switching.regret < UNIFORM_REGRET * 8000 / 3 / 3
    flipped = play(Switching([GAP, 1 - GAP], after=[8000 // 3]))
    assert flipped.regret < UNIFORM_REGRET * 8000 / 3 / 10
