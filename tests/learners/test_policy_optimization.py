"""Policy optimisation on MDPs, against enumeration and the lecture's formulas written plainly."""

import itertools
import math

import numpy as np
import pytest
from scipy.special import softmax

import occufrl as oc
from occufrl.environments.builtin.tabular import random_layered
from occufrl.estimators import importance_weighted, importance_weighted_returns

ENV = random_layered(horizon=3, states=2, actions=2, seed=3)
MDP, LOSSES, LAYOUT, H = ENV.mdp, ENV.losses, ENV.mdp.layout, 3
KERNEL = MDP.kernel.toarray().reshape(5, 2, 5)
POLICY, OTHER = np.random.default_rng(1).dirichlet([1, 1], (2, 5))


def all_episodes(policy, losses=LOSSES, kernel=KERNEL):
    """Every episode with its probability."""
    for x1, x2, *actions in itertools.product([1, 2], [3, 4], *[range(2)] * 3):
        states = [0, x1, x2]
        chance = policy[states, actions].prod() * kernel[states[:2], actions[:2], states[1:]].prod()
        yield chance, oc.Episode(states, actions, losses[states, actions])


def expected(function, policy=POLICY, **model):
    return sum(chance * function(episode) for chance, episode in all_episodes(policy, **model))


def visited(episode):
    table = np.zeros((5, 2))
    table[episode.states, episode.actions] = 1
    return table


def returns(episode):
    table = np.zeros((5, 2))
    table[episode.states, episode.actions] = [episode.losses[h:].sum() for h in range(H)]
    return table


def bellman(policy, losses, kernels=(KERNEL,), choose=np.min, dilation=1):
    q = np.zeros((5, 2))
    for _ in range(H):
        q = losses + dilation * choose([p @ (policy * q).sum(axis=1) for p in kernels], axis=0)
    return q


def draw(policy, rng):
    chances, episodes = zip(*all_episodes(policy), strict=True)
    return episodes[rng.choice(len(episodes), p=chances)]


Q = expected(visited)


def estimate(estimator, episode, gamma):
    return estimator(LAYOUT, episode, Q[episode.states, episode.actions], gamma=gamma)


def test_lemma_2():
    assert expected(lambda e: estimate(importance_weighted, e, 0.0)) == pytest.approx(LOSSES)
    square = expected(lambda e: estimate(importance_weighted, e, 0.0) ** 2)
    assert square == pytest.approx(LOSSES**2 / Q, rel=1e-12)


def test_lemma_3_splits_a_difference_by_state():
    shares = oc.performance_difference(MDP, POLICY, LOSSES, comparator=OTHER)
    value, other_value = (expected(lambda e: e.losses.sum(), p) for p in (POLICY, OTHER))
    assert shares.sum() == pytest.approx(value - other_value, abs=1e-14)
    gains = ((POLICY - OTHER) * expected(returns) / Q).sum(axis=1)
    assert shares == pytest.approx(expected(visited, OTHER).sum(axis=1) * gains, abs=1e-14)


def test_corollary_1_splits_the_regret_against_the_best_policy_in_hindsight():
    rng = np.random.default_rng(0)
    policies, tables = rng.dirichlet([1, 1], (4, 5)), rng.random((4, 5, 2))
    played = sum((expected(visited, p) * t).sum() for p, t in zip(policies, tables, strict=True))
    best = min(
        (expected(visited, np.eye(2)[list(choice)]) * tables).sum()
        for choice in itertools.product(range(2), repeat=5)
    )
    assert oc.performance_difference(MDP, policies, tables).sum() == pytest.approx(played - best)
    with pytest.raises(oc.InputError, match="4 policies but 3 loss tables"):
        oc.performance_difference(MDP, policies, tables[:3])


def test_performance_difference_takes_vectors_on_a_bandit():
    shares = oc.performance_difference(oc.LayeredMDP.bandit(2), [0.5, 0.5], [[0, 1], [0.2, 0.4]])
    assert shares == pytest.approx([0.6])


@pytest.mark.parametrize("gamma", [0.01, 0.3])
def test_lemma_4(gamma):
    bias = LOSSES - expected(lambda e: estimate(importance_weighted, e, gamma))
    assert bias == pytest.approx(gamma * LOSSES / (Q + gamma), rel=1e-12)
    assert 0 < (Q * bias).sum() <= gamma * 10
    square = expected(lambda e: bellman(POLICY, estimate(importance_weighted, e, gamma)) ** 2)
    assert square.max() <= H**2 / gamma


@pytest.mark.parametrize("gamma", [0.0, 0.01, 0.3])
def test_lemma_5(gamma):
    truth = bellman(POLICY, LOSSES)
    bias = truth - expected(lambda e: estimate(importance_weighted_returns, e, gamma))
    assert bias == pytest.approx(gamma * truth / (Q + gamma), abs=1e-13)
    square = expected(lambda e: estimate(importance_weighted_returns, e, gamma) ** 2)
    assert (square <= H**2 / (Q + gamma)).all()


def corner_kernels(learner):
    """With two next states a box of rows is an interval, so its ends can be enumerated."""
    if learner.confidence is None:
        return [KERNEL]
    centre = learner.confidence.estimate.kernel.toarray().reshape(5, 2, 5)
    first = np.array([1, 3, 3])
    seen = learner.confidence.get_state()["counts_used"].reshape(3, 2, 2).sum(axis=2)
    half = np.where(seen > 0, 0.5 / np.sqrt(seen.clip(1)), 1)
    corners = []
    for signs in itertools.product([-1, 1], repeat=6):
        chance = (centre[range(3), :, first] + np.reshape(signs, (3, 2)) * half).clip(0, 1)
        kernel = np.zeros((5, 2, 5))
        kernel[range(3), :, first], kernel[range(3), :, first + 1] = chance, 1 - chance
        corners.append(kernel)
    return corners


def occupancy(policy, kernel):
    reach = np.eye(5)[0]
    moves = np.einsum("xa,xay->xy", policy, kernel)
    return (reach + reach @ moves + reach @ moves @ moves)[:, None] * policy


def plain_estimate(name, episode, policy, kernels, gamma):
    occupancies = [occupancy(policy, kernel) for kernel in kernels]
    upper, lower = np.max(occupancies, axis=0), np.min(occupancies, axis=0)
    if name in ("po", "pomd"):
        return bellman(policy, LOSSES * visited(episode) / (upper + gamma), kernels)
    size = 2 * gamma * H if name == "po-bonus" else 3 * gamma * H + H * (upper - lower)
    bonus = (policy * size / (upper + gamma)).sum(axis=1, keepdims=True) * np.ones(2)
    dilation = 1 if name == "po-bonus" else 1 + 1 / H
    return returns(episode) / (upper + gamma) - bellman(policy, bonus, kernels, np.max, dilation)


UNKNOWN = {"transitions": "unknown", "width": lambda _, visits, log: 0.5 / np.sqrt(visits)}


@pytest.mark.parametrize(
    ("name", "options"),
    [(name, {}) for name in ("po", "po-bonus", "po-dilated", "pomd")]
    + [("po-dilated", UNKNOWN), ("pomd", UNKNOWN)],
)
def test_updates_follow_the_formulas(name, options):
    learner = oc.make_learner(name, MDP, eta=0.05, gamma=0.2, **options)
    rng, total = np.random.default_rng(0), np.zeros((5, 2))
    for _ in range(40):
        episode = draw(learner.policy, rng)
        total += plain_estimate(name, episode, learner.policy, corner_kernels(learner), 0.2)
        learner.update(episode)
        assert learner.policy == pytest.approx(softmax(-0.05 * total, axis=1), rel=1e-11)
    assert (learner.confidence is not None) == bool(options)


def test_full_information_steps_on_the_true_q():
    learner = oc.make_learner("po", MDP, eta=0.5, feedback="full", initial_policy=POLICY)
    learner.update(oc.Episode([0, 1, 3], [0, 0, 0], LOSSES[[0, 1, 3], 0], LOSSES))
    logits = np.log(POLICY) - 0.5 * bellman(POLICY, LOSSES)
    assert learner.policy == pytest.approx(softmax(logits, axis=1), rel=1e-12)


def test_default_rates_minimise_the_theorems():
    episodes, log = 10**6, math.log(2)
    po = oc.make_learner("po", MDP, episodes=episodes)
    assert po.regret_bound(episodes) == pytest.approx(
        3 * (episodes**2 * H**4 * 10 * log) ** (1 / 3)
    )
    bonus = oc.make_learner("po-bonus", MDP, episodes=episodes)
    least = 2 * math.sqrt(H * log * (2 * H**2 * 10 + 4 * H**5) * episodes)
    assert bonus.regret_bound(episodes) == pytest.approx(least)
    dilated = oc.make_learner("po-dilated", MDP, episodes=episodes)
    assert dilated.eta == pytest.approx(1 / math.sqrt(10 * H * episodes))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("po", {"regularizer": "tsallis"}),
        ("po", {"gamma": 0}),
        ("po", {"baseline": 1}),
        ("po", {"feedback": "full"}),
        ("po", {"eta": lambda t: 1 / t}),
        ("po-bonus", {"eta": 0.06}),
        ("po-bonus", {"gamma": 0.5}),
        ("po-bonus", {"initial_policy": POLICY}),
        ("pomd", {"transitions": "unknown"}),
    ],
)
def test_no_bound_is_claimed_outside_a_theorem(name, options):
    assert oc.make_learner(name, MDP, **options).regret_bound(100) is None


@pytest.mark.parametrize("name", ["po", "po-bonus"])
def test_mean_regret_stays_under_a_bound_that_uniform_play_breaks(name):
    mdp = oc.LayeredMDP.from_layers([np.array([[[0.9, 0.1], [0.2, 0.8]]])])
    losses, episodes = np.array([[0.0, 1], [0, 1], [1, 0]]), 4000
    learners = [oc.make_learner(name, mdp, episodes=episodes) for _ in range(4)]
    runs = [oc.run(one, mdp, losses, episodes=episodes, seed=k) for k, one in enumerate(learners)]
    uniform = oc.run(oc.make_learner("uniform", mdp), mdp, losses, episodes=episodes).regret
    assert uniform == pytest.approx(episodes)
    assert np.mean([run.regret for run in runs]) < learners[0].regret_bound(episodes) < uniform


@pytest.mark.parametrize("name", ["po-dilated", "pomd"])
def test_unknown_transitions_are_learnt_from_the_layout_alone(name):
    """The bonus keeps a share of play exploratory that grows with γ, so γ is small."""
    learner = oc.make_learner(name, LAYOUT, eta=0.02, gamma=0.005, width_scale=0.1)
    oc.run(learner, MDP, LOSSES, episodes=8000)
    gap, start = (
        oc.performance_difference(MDP, policy, LOSSES).sum()
        for policy in (learner.policy, LAYOUT.uniform_policy)
    )
    assert gap < 0.15 * start


def test_confidence_options_need_unknown_transitions():
    with pytest.raises(oc.InputError, match='transitions="unknown"'):
        oc.make_learner("pomd", MDP, width_scale=0.1)
