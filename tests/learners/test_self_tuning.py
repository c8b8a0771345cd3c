"""The self-tuning learners, and their parts."""

import math
from itertools import product

import numpy as np
import pytest
from scipy.special import logsumexp, rel_entr, softmax

import occufrl as oc
from occufrl.adversaries import Bernoulli, Switching
from occufrl.learners import kernels
from occufrl.learners.batch import AWAITED, PREDICTED, WITHHELD
from occufrl.learners.self_tuning import ControlVariate, Prediction

RIVER = oc.load("riverswim", states=2, horizon=3)
MDP, LAYOUT = RIVER.mdp, RIVER.mdp.layout
LEFT = np.tile([1.0, 0.0], (MDP.n_states, 1))
DECOY = Switching([1 - 0.4 * LEFT, 0.3 * LEFT], after=[100])
BANDIT = oc.LayeredMDP.bandit(3)
NAMES = ("anytime-ftrl", "anytime-po", "ada-ftrl", "ada-po")
ONES = np.ones(3)


def regret(name, mdp, adversary, episodes, **options):
    learner = oc.make_learner(name, mdp, episodes=episodes, **options)
    return oc.run(learner, mdp, adversary, episodes=episodes).regret


def remembered(prediction, episodes):
    memory = None
    for episode in episodes:
        memory = prediction.updated(memory, episode)
    return memory


def test_a_prediction_is_the_mean_less_its_radius_and_follows_a_change():
    losses = np.random.default_rng(0).uniform(0.5, 1, 40)
    episodes = [oc.Episode([0], [1], [loss]) for loss in losses]
    expected = losses.mean() - 2 * losses.std() / math.sqrt(40) - 1 / 40
    prediction = Prediction(BANDIT.layout)
    assert remembered(prediction, episodes)[PREDICTED, 0] == pytest.approx([0, expected, 0])
    changed = [oc.Episode([0], [1], [1.0])] * 1000 + [oc.Episode([0], [1], [0.25])] * 300
    assert remembered(prediction, changed)[PREDICTED, 0, 1] == pytest.approx(0.25, abs=0.01)


def test_other_layers_inform_a_prediction_until_its_own_losses_disagree():
    episodes = [oc.Episode([0, 2, 5], [0, 0, 0], [1.0, 0.0, 1.0])] * 50
    pooled, alone = (remembered(Prediction(LAYOUT, p), episodes)[PREDICTED] for p in (True, False))
    assert alone[4, 0] == 0 and pooled[4, 0] == pytest.approx(0.5 - 2 * 0.5 / 10 - 0.01)
    assert pooled[[0, 2], 0] == pytest.approx([0.98, 0.02])


@pytest.mark.parametrize("anytime", [False, True])
def test_the_estimate_and_what_is_withheld_are_unbiased_and_keep_to_the_cap(anytime):
    rng, polytope = np.random.default_rng(0), oc.OccupancyPolytope(MDP)
    policy, losses = np.tile([0.9, 0.1], (6, 1)), rng.random((6, 2)) / 2
    growth, floor = (math.sqrt(2 * 51), -50) if anytime else (1, -5)
    control = ControlVariate(Prediction(LAYOUT), 5 / growth, 0.1 * growth, anytime)
    memory = np.ones((7, 6, 2))
    memory[WITHHELD], memory[AWAITED] = floor + 0.1, 2 * rng.random((6, 2))
    q, kernel, mean, yielded = MDP.occupancy(policy), MDP.kernel.toarray(), 0.0, False
    for x1, x2, *actions in product((2, 3), (4, 5), *[(0, 1)] * 3):
        pairs = np.array([0, x1, x2]), np.array(actions)
        chance = policy[pairs].prod() * kernel[actions[0], x1] * kernel[2 * x1 + actions[1], x2]
        episode = oc.Episode(*pairs, losses[pairs])
        estimate, following = control.estimate(episode, memory, polytope, policy, q[pairs], ONES, 1)
        withheld = following[WITHHELD]
        assert estimate.min() >= -5 - 1e-12 and withheld.min() >= floor - 1e-12
        mean += chance * (estimate + withheld - memory[WITHHELD])
        yielded |= np.isclose(withheld, floor).any()
    assert yielded and mean == pytest.approx(losses * MDP.reachable)


@pytest.mark.parametrize("regularizer", [oc.Shannon(), oc.Tsallis(0.5), 3 * oc.LogBarrier()])
def test_a_lucky_visit_counts_only_as_far_as_lifts_its_pair_to_be_retested(regularizer):
    powers = regularizer.on_pairs(BANDIT.layout, np.arange(3)).powers
    control = ControlVariate(Prediction(BANDIT.layout), 1e6, 0.0, True, powers=powers)
    policy, memory, eta = np.array([[0.998, 0.001, 0.001]]), np.zeros((7, 1, 3)), 10.0
    memory[PREDICTED] = 1
    visit = oc.Episode([0], [1], [0.0]), memory, oc.OccupancyPolytope(BANDIT), policy
    estimate, after = control.estimate(*visit, policy[0, [1]], eta * ONES, 1)
    lift = np.diff(regularizer.derivative(np.array([0.001, 0.3])))[0]
    fall = max(lift, 0.001 * regularizer.second_derivative(np.array([0.001]))[0]) / eta
    assert estimate[0] == pytest.approx([1, 1 - fall, 1])
    assert after[WITHHELD, 0, 1] == pytest.approx(fall - 1000)


def test_a_pair_that_is_overdue_for_a_visit_looks_ever_better():
    control = ControlVariate(Prediction(BANDIT.layout), 0.1, 0.0, True)
    policy, memory, polytope = (
        np.full((1, 3), 1 / 3),
        np.zeros((7, 1, 3)),
        oc.OccupancyPolytope(BANDIT),
    )
    memory[PREDICTED], charged = 1, []
    for arm in [0] * 7 + [1, 0]:
        visit = oc.Episode([0], [arm], [1.0]), memory, polytope, policy, policy[0, [arm]]
        estimate, memory = control.estimate(*visit, ONES, 0)  # the cap is then 1
        charged.append(3 * estimate[0, 1])
    assert charged[:7] == pytest.approx([1, 1, 1, 1, 9 / 16, 9 / 25, 1 / 4])
    assert charged[8] == pytest.approx(1)


def test_one_backward_pass_bounds_the_shortfall_and_is_exact_in_the_last_layer():
    rng, kernel = np.random.default_rng(0), MDP.transitions
    known, arms = oc.BoxPolytope(kernel, kernel, LAYOUT), oc.BoxPolytope([], [], BANDIT.layout)
    for mdp, polytope in [(MDP, known), (BANDIT, arms)]:
        losses, surprise = rng.normal(size=(2, *mdp.layout.shape))
        played, informed = (
            oc.solve(polytope, table, eta=2.0, on="triples")
            for table in (losses, losses + surprise)
        )
        logs = [one.point.log_coordinates(polytope.network, True) for one in (informed, played)]
        moved = 2 * ((played.occupancy - informed.occupancy) * surprise).sum()
        exact = moved - rel_entr(*np.exp(logs)).sum()
        point = played.point.log_policy, played.point.occupancy, played.point.log_transitions
        bound = kernels.soft_shortfall(tuple(polytope.network), *point, surprise.ravel(), 2.0)
        assert bound == pytest.approx(exact) if mdp is BANDIT else exact < bound < 3 * exact


def test_over_a_set_the_skipped_episodes_are_charged_when_a_visit_confirms_the_prediction():
    polytope = oc.BoxPolytope([], [], BANDIT.layout)
    control, memory = ControlVariate(Prediction(BANDIT.layout), 4, gamma=0), np.zeros((6, 1, 3))
    memory[PREDICTED], policy, charged = 0.8, np.array([[0.9, 0.05, 0.05]]), []
    for arm, loss in [(0, 0.8)] * 8 + [(1, 0.2), (1, 0.8)]:
        episode = oc.Episode([0], [arm], [loss])
        estimate, memory = control.estimate(
            episode, memory, polytope, policy, policy[0, [arm]], ONES, 1
        )
        charged.append(estimate[0])
    assert np.sum(charged[:-1], axis=0) == pytest.approx([7.2, 1.8, 1.8])
    assert np.sum(charged, axis=0) == pytest.approx([8, 8, 2])


@pytest.mark.parametrize("name", NAMES)
def test_with_one_state_the_rate_is_that_of_optimistic_adahedge(name):
    learner = oc.make_learner(name, BANDIT, feedback="full")
    prediction, memory = Prediction(BANDIT.layout, full=True), None
    total, gaps, hint = np.zeros(3), 1.0, np.zeros(3)
    for table in np.random.default_rng(0).random((40, 1, 3)):
        eta = math.log(3) / gaps
        policy = softmax(-eta * (total + hint))
        assert learner.policy[0] == pytest.approx(policy, rel=1e-8)
        episode = oc.Episode([0], [0], table[:, 0], table)
        learner.update(episode)
        surprise, memory = table[0] - hint, prediction.updated(memory, episode)
        gaps += policy @ surprise + logsumexp(-eta * surprise, b=policy) / eta
        total, hint = total + table[0], memory[PREDICTED, 0]


def test_over_layers_the_tally_is_the_stability_term():
    learner = oc.make_learner("ada-ftrl", MDP, episodes=100)
    oc.run(learner, MDP, Bernoulli(RIVER.losses / 2), episodes=20)
    before = learner.history
    oc.run(learner, MDP, Bernoulli(RIVER.losses / 2), episodes=1, seed=1)
    after, eta = learner.history, 3 * math.log(10 / 3) / (3 + before.tally)
    q, informed = before.step.occupancy, oc.solve(before.step.polytope, after.total, eta=eta)
    surprise = after.estimate - before.memory[PREDICTED]
    term = (q - informed.occupancy) * surprise - rel_entr(informed.occupancy, q) / eta
    assert after.tally - before.tally == pytest.approx(term.sum(), rel=1e-6)


CASES = [
    *product(NAMES, [{}, {"feedback": "full"}, {"transitions": "unknown"}, {"pooled": False}]),
    *product(NAMES, [{"regularizer": name} for name in ("tsallis", "log-barrier", "euclidean")]),
    *product(NAMES, [{"transitions": "unknown", "regularizer": "tsallis", "feedback": "full"}]),
    ("ada-ftrl", {"constraints": [oc.Budget(1 - LEFT, 1.0)]}),
    *product(("ucbvi", "psrl", "q-ucb"), [{}]),
]


@pytest.mark.parametrize(("name", "options"), CASES)
def test_they_conform_and_resume_bit_for_bit(name, options, tmp_path):
    oc.check_learner(lambda mdp: oc.make_learner(name, mdp, **options), MDP, episodes=8)
    learner = oc.make_learner(name, MDP, episodes=50, **options)
    for seed in range(2):
        oc.save_learner(learner, tmp_path / "learner.npz")
        loaded = oc.load_learner(tmp_path / "learner.npz", MDP)
        for one in (learner, loaded):
            oc.run(one, MDP, Bernoulli(0.2 + RIVER.losses / 2), episodes=8, seed=seed)
        np.testing.assert_equal(loaded.get_state(), learner.get_state())


@pytest.mark.parametrize("regularizer", ["shannon", "tsallis", "log-barrier", "euclidean"])
@pytest.mark.parametrize("name", NAMES)
def test_every_regularizer_learns(name, regularizer):
    uniform = regret("uniform", MDP, RIVER, 200)
    assert regret(name, MDP, RIVER, 200, regularizer=regularizer) < 0.3 * uniform


def test_a_budget_holds_and_voids_the_bound():
    learner = oc.make_learner("ada-ftrl", MDP, constraints=[oc.Budget(1 - LEFT, 1.0)])
    oc.run(learner, MDP, RIVER, episodes=100)
    assert (learner.step.occupancy * (1 - LEFT)).sum() == pytest.approx(1, abs=1e-8)
    assert learner.regret_bound(100) is None


def test_only_shannon_over_the_known_polytope_has_a_bound_and_it_grows_as_the_root():
    def bound(episodes, name="ada-ftrl", **options):
        return oc.make_learner(name, MDP, episodes=episodes, **options).regret_bound(episodes)

    assert bound(10**8) / bound(10**6) == pytest.approx(10, rel=0.01)
    assert regret("ada-ftrl", MDP, DECOY, 600, feedback="full") < bound(600, feedback="full")
    assert bound(9, transitions="unknown") is bound(9, regularizer="tsallis") is None
    assert bound(9, "ada-po") is None


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"regularizer": "log-barrier"},
        {"transitions": "unknown"},
        {"transitions": "unknown", "kind": "box", "width_scale": 0.05},
        {"transitions": "unknown", "kind": "l1", "width_scale": 0.05},
    ],
)
@pytest.mark.parametrize("name", NAMES[:2])
def test_the_anytime_learners_do_not_use_episodes(name, options):
    learners = [oc.make_learner(name, MDP, episodes=told, **options) for told in (1, 10**9)]
    assert len({oc.run(one, MDP, RIVER, episodes=30).regret for one in learners}) == 1


def test_the_seed_on_which_the_rate_of_ada_ftrl_collapses():
    arms, coins = oc.LayeredMDP.bandit(2), Bernoulli([[0.1, 0.9]])
    runs = oc.compare(arms, NAMES[::2], adversary=coins, episodes=20_000, seeds=[40]).runs
    ours, older = (runs["regret"][runs["learner"] == name].item() for name in NAMES[::2])
    assert ours < 20 and older > 200


def test_a_loop_that_is_seldom_entered_does_not_count_as_overdue():
    env = oc.load("riverswim", average=True)
    assert regret("anytime-ftrl", env.mdp, env, 100) < 0.03 * regret("uniform", env.mdp, env, 100)


def test_the_anytime_bound_holds_whatever_the_learner_was_told():
    learner = oc.make_learner("anytime-ftrl", MDP, episodes=1)
    spread, root = 3 * math.log(10 / 3), math.sqrt(2 * (10**6 + 50))
    size, rate = 2 * spread + 9, math.sqrt(spread / 10)
    bias = 10 * (rate / np.sqrt(2 * (np.arange(1, 10**6 + 1) + 50))).sum()
    cap = 2.5 * root / rate
    proven = size * (cap + 2) + 2.1 * math.sqrt(size * 13 * 10**6) + bias + 27 * cap
    assert proven <= learner.regret_bound(10**6) <= 1.001 * proven


def test_they_beat_ftrl_on_riverswim():
    env = oc.load("riverswim", states=4, horizon=8)
    ftrl, *tuned = (regret(name, env.mdp, env, 600) for name in ("ftrl", *NAMES))
    assert max(tuned) < 0.5 * ftrl


def test_a_decoy_holds_the_rivals_for_good_but_not_ada_ftrl():
    for name in ("ucbvi", "psrl", "q-ucb", "ada-ftrl"):
        learner = oc.make_learner(name, LAYOUT, episodes=1000)
        run = oc.run(learner, MDP, DECOY, episodes=1500)
        late = (run.regret - np.interp(1200, *run.curve)) / 300
        # Going left in one layer of the three costs 0.3 an episode.
        assert late < 0.01 and run.covered if name == "ada-ftrl" else late > 0.29


def test_the_sets_are_tight_and_pooled_where_the_model_allows():
    for name, (mdp, pooled) in product(NAMES, [(MDP, True), (oc.load("random").mdp, False)]):
        confidence = oc.make_learner(name, mdp.layout).confidence
        assert (confidence.kind, confidence.pooled) == ("beta", pooled)


def test_all_of_them_run_in_a_comparison():
    names = [*NAMES, "ada-ftrl:transitions=unknown", "ucbvi", "psrl", "q-ucb"]
    runs = oc.compare(RIVER, names, episodes=40, seeds=1).runs
    assert len(runs) == 8 and np.isfinite(runs["regret"]).all()


def test_a_memory_is_read_only_and_survives_a_failed_update():
    def count(episode, history):
        if history.rounds == 2:
            history.memory[0] += 1
        return [history.rounds + 1]

    learner = oc.FTRL(BANDIT, eta=0.1, memory=count)
    assert learner.history.memory is None
    with pytest.raises(ValueError, match="read-only"):
        oc.run(learner, BANDIT, [0.1, 0.2, 0.3], episodes=5)
    assert learner.get_state()["memory"].tolist() == [2]
