"""The model of a log, and the promises of its safe plan."""

import itertools
import tracemalloc

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import occufrl as oc
from occufrl.offline.evidence import SparseBox
from source_examples import logged_steps

pytestmark = pytest.mark.filterwarnings("ignore:.*(were never seen|has no step from)")

NAMES = ["state", "action", "next_state", "probability", "reward", "terminated"]
RANGES = {"reward_range": (-1, 1)}
TINY = pd.DataFrame(
    [
        (0, "a", "go", 1.0, "b", False, False),
        (0, "b", "go", 0.0, "a", False, False),
        (0, "a", "go", 0.0, "a", False, True),
        (1, "a", "quit", -1.0, "a", True, False),
    ],
    columns=["episode", "s", "a", "r", "sp", "terminated", "truncated"],
)


def random_rows(seed, states=3, ending=0.0):
    """Rewards depend on the next state. Action 1 may end the episode."""
    rng, rows = np.random.default_rng(seed), []
    for x, a in itertools.product(range(states), range(2)):
        ends = ending * a
        chances, rewards = rng.dirichlet(np.full(states, 0.4)), rng.uniform(-0.7, 0.7)
        rows += [
            (x, a, y, p * (1 - ends), rewards + rng.uniform(-0.3, 0.3), False)
            for y, p in enumerate(chances)
        ]
        rows += [(x, a, x, ends, rewards, True)] * bool(ends)
    return rows


def true_model(rows, start, **ending):
    frame = pd.DataFrame(rows, columns=NAMES)
    return oc.load(frame.assign(fuel=fuel(frame)), start=start, costs=["fuel"], **ending)


def fuel(frame):
    return (frame["reward"] > 0) * 1.0


def true_occupancy(plan, truth):
    return truth.mdp.occupancy(oc.load_policy(oc.policy_table(plan), truth))


def test_the_estimate_has_the_frequencies_the_means_and_the_datas_occupancy():
    env = oc.estimate(TINY, discount=0.5, **RANGES)
    layout = env.mdp.layout
    assert (layout.state_labels, layout.action_labels) == (("a", "b", "terminated"), ("go", "quit"))
    assert env.mdp.kernel.toarray()[:3].tolist() == [[0.5, 0.5, 0], [0, 0, 1], [1, 0, 0]]
    assert env.reward_map.reward(env.losses)[layout.available].tolist() == [0.5, -1, 0, 0]
    assert env.rare_pairs(2).values.tolist() == [["b", "quit", 0], ["a", "quit", 1], ["b", "go", 1]]
    assert env.best_total_reward == pytest.approx(0.5 / (1 - 0.25 - 0.125))
    at_a = 1 / (1 - 1 / 6 - 1 / 12)
    assert np.allclose(env.data_occupancy[:2], [[2 * at_a / 3, at_a / 3], [at_a / 6, 0]])
    assert env.confidence.covers(env.mdp)
    assert oc.estimate(TINY, horizon=2, **RANGES).best_total_reward == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (TINY, {}, "range that was seen, -1 to 1"),
        (TINY, RANGES, r"1 were never seen .* 3 were seen fewer than 10 times: \('b', 'quit'\)"),
        (TINY[:1], RANGES, "no step from the state 'b'"),
        (TINY[["s", "a", "r", "sp"]].iloc[[0, 2, 1, 1]], RANGES, "where episodes begin"),
        (TINY.drop(columns=["terminated", "truncated"]), RANGES, "or was only cut off"),
        (TINY.assign(cost=2), RANGES, "cost 'cost' of every step"),
    ],
)
def test_what_the_estimate_rests_on_is_said(log, options, message):
    with pytest.warns(UserWarning) as caught:
        oc.estimate(log, discount=0.5, **options)
    assert pd.Series([str(one.message) for one in caught]).str.contains(message).any()


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (TINY, {"discount": None}, "--discount below 1, or --horizon"),
        (TINY.drop(columns="r"), {}, "no column reward"),
        (TINY, {"reward_range": (0, 1)}, "row 3: the log's reward is -1.0; it lies outside"),
        (TINY, {"reward_range": 1}, "a least and a greatest"),
        (TINY.assign(r=[1, np.nan, 0, 0]), {}, "row 1: the cell in column 'r' is empty"),
        (TINY.assign(r=-np.inf), {}, "must be finite"),
        (TINY, {"start": "c"}, "unknown start 'c'"),
    ],
)
def test_a_faulty_log_is_refused(log, options, message):
    with pytest.raises(oc.InputError, match=message):
        oc.estimate(log, **{"discount": 0.5, **options})


@pytest.mark.parametrize(("column", "what"), [("reward", "reward"), ("next_state", "next state")])
def test_a_model_that_changes_with_time_is_named(column, what):
    log = logged_steps(random_rows(0), {0: 1}, steps=3000, limit=4, seed=0)
    log.loc[log["step"] == 2, column] = 1
    with pytest.warns(UserWarning, match=f"the {what} after .* as at other steps"):
        oc.estimate(log, horizon=4, **RANGES)


@pytest.mark.filterwarnings("ignore:.*has no row for", "error:.*as at other steps")
def test_the_promise_holds_over_200_logs():
    endings = [{"discount": 0.8}, {"horizon": 4}, {"horizon": 3, "discount": 0.7}]
    broken, slack, truths = 0, [], {}
    for seed in range(200):
        rows, ending = random_rows(seed % 8, ending=0.3 * (seed % 2)), endings[seed % 3]
        start, steps = {0: 0.6, 1: 0.4} if seed % 4 else {0: 1}, [6, 30, 100, 300, 1000][seed % 5]
        log = logged_steps(rows, start, steps=steps, limit=5, seed=seed)
        plan = oc.estimate(log, **ending, **RANGES).safe_plan()
        truth = truths[seed % 24] = truths.get(seed % 24) or true_model(rows, start, **ending)
        slack.append(truth.total_reward(true_occupancy(plan, truth)) - plan.guaranteed_reward)
        broken += slack[-1] < 0
    assert broken <= 0.05 * 200
    assert np.median(slack[4::5]) < np.median(slack[::5]) / 2


def test_the_promise_is_the_worst_case_of_the_dense_box():
    """The sparse box and the confidence polytope have the same worst rows."""
    env = oc.estimate(
        logged_steps(random_rows(1, 9), {0: 1}, steps=900, limit=30, seed=0), discount=0.9, **RANGES
    )
    plan = env.confidence.polytope.minimize(env.losses, pessimistic=True)
    worst = oc.StationaryMDP(plan.transitions, env.mdp.layout.initial, discount=0.9)
    values = worst.values(plan.policy, env.losses)
    box = SparseBox(env._evidence.moves, env.delta / worst.kernel.shape[0] / 9, novelty=1.0)
    assert np.allclose(
        box.dearest_rows(np.append(values, 99))[:, :9] @ values, worst.kernel @ values
    )


def test_the_promise_allows_for_a_state_that_the_log_never_entered():
    rows = [("road", "go", "road", 0.997, 1, False), ("road", "go", "pit", 0.003, 1, False)]
    earned = true_model(
        [*rows, ("pit", "go", "pit", 1, 0, False)], "road", discount=0.99
    ).best_total_reward
    log = pd.DataFrame({"s": ["road"] * 1000, "a": "go", "r": 1, "sp": "road"})  # a chance of 5%
    plan = oc.estimate(log, discount=0.99, reward_range=(0, 1)).safe_plan()
    assert 0.9 * earned < plan.guaranteed_reward < earned


def test_a_long_log_gives_nearly_the_best():
    rows = [(*row[:4], (row[4] + 1) / 2, False) for row in random_rows(3, states=12)]
    log = logged_steps(rows, {0: 1}, steps=100_000, limit=100, seed=0)
    plan = oc.estimate(log, discount=0.9, reward_range=(0, 1)).safe_plan()
    truth = true_model(rows, 0, discount=0.9)
    earned = truth.total_reward(true_occupancy(plan, truth))
    assert earned >= 0.97 * truth.best_total_reward
    assert 0.75 * earned < plan.guaranteed_reward < earned


@pytest.mark.parametrize("ending", [{"discount": 0.8}, {"horizon": 4}])
def test_budgets_hold_in_the_true_model_and_are_spent_in_the_worst(ending):
    rows = random_rows(2, ending=0.2)
    log, truth = (
        logged_steps(rows, {0: 1}, steps=20_000, limit=8, seed=1),
        true_model(rows, 0, **ending),
    )
    options = {"costs": ["fuel"], "cost_ranges": {"fuel": (0, 1)}, **RANGES}
    env = oc.estimate(log.assign(fuel=fuel(log)), **ending, **options)
    free = env.safe_plan(constraints=[oc.Budget(env.costs["fuel"], 99)])
    with pytest.raises(oc.InputError, match="least cost that this log can guarantee") as refusal:
        env.safe_plan(constraints=[oc.Budget(env.costs["fuel"], 0)])
    least = float(str(refusal.value).split(" is ")[-1].split(";")[0])
    limit = (least + free.guaranteed_costs[0]) / 2
    plan = env.safe_plan(constraints=[oc.Budget(env.costs["fuel"], limit)])
    occupancy = true_occupancy(plan, truth)
    assert (occupancy * truth.costs["fuel"]).sum() < plan.guaranteed_costs[0] <= limit
    assert plan.guaranteed_costs[0] == pytest.approx(limit, rel=1e-3)
    assert plan.guaranteed_reward < min(truth.total_reward(occupancy), free.guaranteed_reward)
    assert plan.budget_multipliers[0] > 0 == free.budget_multipliers[0]
    doubled = env.safe_plan(constraints=[oc.Budget(2 * env.costs["fuel"], 2 * limit)])
    assert doubled.guaranteed_reward == pytest.approx(plan.guaranteed_reward)


def test_the_step_near_the_data_is_optidice():
    log = logged_steps(random_rows(4, states=5, ending=0.1), {0: 1}, steps=60, limit=9, seed=0)
    env, trust = oc.estimate(log, discount=0.9, **RANGES), 3
    data, polytope = env.data_occupancy, oc.OccupancyPolytope(env.mdp)
    rates = trust * env.reward_map.span * data
    step = oc.solve(polytope, env.losses, eta=rates, regularizer="euclidean", previous=data)
    seen, (flow, start) = data.ravel() > 0, polytope.constraint_matrix()
    logged, rewards = 0.1 * data.ravel()[seen], env.reward_map.reward(env.losses).ravel()[seen]
    d = cp.Variable(seen.sum(), nonneg=True)
    gain = rewards @ d - logged @ cp.square(d / logged - 1) / (2 * trust)
    cp.Problem(cp.Maximize(gain), [flow[:, seen] @ d == 0.1 * start]).solve(solver="CLARABEL")
    assert np.allclose(0.1 * step.occupancy.ravel()[seen], d.value, atol=1e-5)


def test_memory_follows_the_transitions_seen():
    rng = np.random.default_rng(0)
    state = rng.integers(5000, size=30_000)
    log = pd.DataFrame({"s": state, "a": state % 2, "r": 0.5, "sp": (state + 1) % 5000})
    tracemalloc.start()
    oc.estimate(log, horizon=3, start=0, **RANGES).safe_plan()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000 * 5000  # a byte for each possible transition of one action
