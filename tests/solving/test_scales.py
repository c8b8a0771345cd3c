"""Losses, costs and probabilities of very different sizes in one problem."""

import mpmath
import numpy as np
import pytest

import occufrl as oc
from reference import dense_kernel, least_loss, random_model

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RIVER = oc.load("riverswim")
KNOWN = oc.OccupancyPolytope(RIVER.mdp)
STEEP = ["shannon", "tsallis", "log-barrier"]
RIGHT = np.tile([0.0, 1.0], (RIVER.mdp.n_states, 1))
LAWS = {
    "shannon": (0, 1),
    "tsallis": (-0.5, 0.5),
    "log-barrier": (-1, 1),
    "tsallis:0.05": (-0.95, 0.05),
}


def changed(table, pair, value):
    table = table.copy()
    table[pair] = value
    return table


def box_around(mdp, width):
    kernel = [
        np.reshape(p.toarray(), (-1, mdp.n_actions, p.shape[1])) if p.ndim == 2 else p
        for p in mdp.transitions
    ]
    return oc.BoxPolytope(
        [p - width for p in kernel], [(p + width) * (p > 0) for p in kernel], mdp.layout
    )


def precise_error(mdp, step, losses, regularizer):
    """The largest |advantage|/(qφ″) where q is a normal float or φ is a power, to 60 digits."""
    (power, weight), kernel, log_q = LAWS[regularizer], dense_kernel(mdp), step.log_occupancy
    worst, values, inflow = 0, {}, dict(enumerate(mdp.layout.initial))
    with mpmath.workdps(60):
        pairs = [(x, a) for x, a in np.argwhere(log_q > -np.inf).tolist()]
        q = {pair: mpmath.exp(log_q[pair]) for pair in pairs}
        for x in sorted({x for x, _ in pairs}, reverse=True):
            own, action_values = [a for y, a in pairs if y == x], {}
            for a in own:
                slope = weight * q[x, a] ** power / power if power else 1 + log_q[x, a]
                onward = [mpmath.mpf(p) * values[y] for y, p in enumerate(kernel[x, a]) if p]
                action_values[a] = mpmath.fsum([losses[x, a], slope, *onward])
                for y in np.flatnonzero(kernel[x, a]).tolist():
                    inflow[y] = inflow.get(y, 0) + q[x, a] * kernel[x, a, y]
            values[x] = action_values[max(own, key=lambda a: log_q[x, a])]
            for a in (a for a in own if power or log_q[x, a] > -700):
                worst = max(worst, abs(action_values[a] - values[x]) / (weight * q[x, a] ** power))
        for x in (x for x in values if power or log_q[x].max() > -700):
            worst = max(
                worst, abs(mpmath.fsum(q[y, a] for y, a in pairs if y == x) / inflow[x] - 1)
            )
    return float(worst)


@pytest.mark.parametrize("regularizer", STEEP)
@pytest.mark.parametrize("pair", [(-1, 0), (0, 1), (20, 1)], ids=str)
@pytest.mark.parametrize("huge", [1e12, 1e30])
def test_one_huge_loss_leaves_every_pair_right(regularizer, pair, huge):
    losses = changed(RIVER.losses, pair, huge)
    step = oc.solve(KNOWN, losses, eta=30, regularizer=regularizer)
    assert step.residual < 1e-8
    assert precise_error(RIVER.mdp, step, 30 * losses, regularizer) < 1e-7
    milder = oc.solve(KNOWN, changed(losses, pair, 1e7), eta=30, regularizer=regularizer)
    np.testing.assert_allclose(step.occupancy, milder.occupancy, rtol=0, atol=1e-6)


@pytest.mark.parametrize("pair", [(-1, 0), (0, 1)], ids=str)
@pytest.mark.parametrize("huge", [1e7, 1e12, 1e30])
def test_a_huge_loss_on_triples_is_as_good_as_forbidding(pair, huge):
    box = box_around(RIVER.mdp, 0.02)
    step = oc.solve(box, changed(RIVER.losses, pair, huge), eta=30, on="triples")
    forbidden = oc.solve(box, changed(RIVER.losses, pair, np.inf), eta=30, on="triples")
    assert step.residual < 1e-8
    np.testing.assert_allclose(step.occupancy, forbidden.occupancy, rtol=1e-7, atol=0)


def test_a_huge_reward_keeps_the_other_losses_of_its_layer():
    mdp = oc.LayeredMDP.bandit(2, contexts=[0.5, 0.5])
    step = oc.solve(oc.OccupancyPolytope(mdp), [[-1e30, 0], [0, 1]], eta=1)
    assert step.policy[:, 0] == pytest.approx([1, 1 / (1 + np.exp(-1))])


def mixed_problem(seed):
    rng = np.random.default_rng(seed)
    mdp = random_model(seed, horizon=4)
    layers = [p * 10.0 ** -rng.choice([0, 0, 0, 6, 40], p.shape) for p in mdp.transitions]
    layers = [p / p.sum(2, keepdims=True).clip(1e-300) for p in layers]
    mdp = oc.LayeredMDP(mdp.layout, layers)
    spared = mdp.best_policy(rng.random(mdp.layout.shape)) > 0  # so that huge ones can be avoided
    losses, cost = rng.random((2, *mdp.layout.shape)) * np.where(
        spared, 1, 10.0 ** rng.choice([0, 0, 1, 3, 7, 12, 30], (2, *mdp.layout.shape))
    )
    return mdp, losses, cost, float((mdp.occupancy(spared) * cost).sum())


@pytest.mark.parametrize("regularizer", STEEP)
@pytest.mark.parametrize("seed", range(15))
def test_mixed_losses_costs_and_probabilities(regularizer, seed):
    mdp, losses, cost, limit = mixed_problem(seed)
    polytope, limit = oc.OccupancyPolytope(mdp), 1.01 * limit
    free = oc.solve(polytope, losses, eta=1, regularizer=regularizer)
    assert precise_error(mdp, free, losses, regularizer) < 1e-7
    step = oc.solve(
        polytope, losses, eta=1, regularizer=regularizer, constraints=[oc.Budget(cost, limit)]
    )
    [price], spent = step.budget_multipliers, (step.occupancy * cost).sum()
    assert precise_error(mdp, step, losses + price * cost, regularizer) < 1e-7
    assert spent == pytest.approx(limit, rel=1e-8) if price else spent <= limit


@pytest.mark.parametrize("regularizer", STEEP)
@pytest.mark.parametrize("huge", [1e6, 1e10, 1e12, 1e30])
@pytest.mark.parametrize("where", ["cost", "loss"])
def test_a_budget_is_kept_beside_one_huge_entry(regularizer, huge, where):
    cost = changed(RIGHT, (-1, 0), huge) if where == "cost" else RIGHT
    losses = changed(RIVER.losses, (-1, 0), huge) if where == "loss" else RIVER.losses
    step = oc.solve(
        KNOWN, losses, eta=30, regularizer=regularizer, constraints=[oc.Budget(cost, 5)]
    )
    assert (step.occupancy * cost).sum() == pytest.approx(5, rel=1e-8)
    priced = 30 * losses + step.budget_multipliers[0] * cost
    assert precise_error(RIVER.mdp, step, priced, regularizer) < 1e-7


@pytest.mark.parametrize("regularizer", STEEP)
def test_two_budgets_of_mixed_scales(regularizer):
    costs = changed(RIGHT, (-1, 0), 1e12), np.random.default_rng(0).random(RIGHT.shape)
    budgets = [oc.Budget(costs[0], 8), oc.Budget(costs[1], 9)]
    step = oc.solve(KNOWN, RIVER.losses, eta=30, regularizer=regularizer, constraints=budgets)
    assert [(step.occupancy * cost).sum() for cost in costs] == pytest.approx([8, 9], rel=1e-8)
    priced = 30 * RIVER.losses + np.tensordot(step.budget_multipliers, costs, 1)
    assert precise_error(RIVER.mdp, step, priced, regularizer) < 1e-7


@pytest.mark.parametrize("regularizer", STEEP)
@pytest.mark.parametrize("room", [1e-5, 1e-7, 1e-9, 0])
@pytest.mark.parametrize("seed", range(3))
def test_a_limit_close_to_the_least_cost(regularizer, room, seed):
    cost = np.random.default_rng(seed).random(RIGHT.shape)
    least = KNOWN.minimize(cost).value
    budget = oc.Budget(cost, least + room)
    step = oc.solve(KNOWN, RIVER.losses, eta=1, regularizer=regularizer, constraints=[budget])
    excess = (step.occupancy * cost).sum() - least
    assert excess == pytest.approx(room, rel=1e-3, abs=0 if room else 1e-8)


@pytest.mark.parametrize("regularizer", ["log-barrier", "tsallis:0.05"])
def test_occupancies_below_the_range_of_a_float(regularizer):
    rare = [[1 - 1e-176, 1e-176], [1, 0]]
    mdp = oc.LayeredMDP.from_layers([[rare], [[[1, 0], [1, 0]], rare]])
    losses = np.random.default_rng(0).uniform(0, 5, mdp.layout.shape)
    step = oc.solve(oc.OccupancyPolytope(mdp), losses, eta=1, regularizer=regularizer)
    assert step.log_occupancy[-1].max() < np.log(1e-176) * 2
    assert step.method == "rescaled continuation"
    assert precise_error(mdp, step, losses, regularizer) < 1e-8


def test_a_step_that_rounding_blurs_says_so():
    mdp = oc.LayeredMDP.from_layers([[[[0.5, 0.5]] * 2]])
    losses = [[0, 1], [1e15, 1e15], [0, 0]]
    with pytest.warns(UserWarning, match="rounding"):
        oc.solve(oc.OccupancyPolytope(mdp), np.array(losses) + 0.3 * np.eye(3, 2), eta=1.1)


@pytest.mark.parametrize("regularizer", [*STEEP, "euclidean"])
def test_an_infinite_loss_is_an_unavailable_action(regularizer):
    mdp = random_model(3, horizon=3, holes=False)
    losses, available = (
        np.random.default_rng(0).random(mdp.layout.shape),
        mdp.layout.available.copy(),
    )
    available[[0, -1], 0] = False
    smaller = oc.LayeredMDP.from_layers(mdp.transitions, mdp.layout.initial, available)
    polytope, infinite = oc.OccupancyPolytope(mdp), np.where(available, losses, np.inf)
    step = oc.solve(polytope, infinite, eta=2, regularizer=regularizer)
    expected = oc.solve(oc.OccupancyPolytope(smaller), losses, eta=2, regularizer=regularizer)
    assert step.polytope is polytope
    for name in ("occupancy", "policy", "log_occupancy", "multipliers"):
        np.testing.assert_allclose(getattr(step, name), getattr(expected, name), atol=1e-9)
    again = oc.solve(polytope, infinite, eta=1e-12, regularizer=regularizer, previous=step)
    np.testing.assert_allclose(again.occupancy, step.occupancy, atol=1e-6)
    assert polytope.minimize(infinite).value == pytest.approx(least_loss(smaller, losses))


FORK = oc.LayeredMDP.from_layers(
    [[[[0.9, 0.1], [1, 0], [0.2, 0.8]]]], state_labels=["start", "safe", "trap"]
)
TRAP = [[0, 1, 0], [0, 0, 0], [np.inf] * 3]


def test_a_state_without_actions_is_avoided_or_named():
    assert oc.solve(oc.OccupancyPolytope(FORK), TRAP, eta=1).policy[0].tolist() == [0, 1, 0]
    with pytest.raises(oc.InputError, match="every action of state 'trap'"):
        oc.solve(oc.OccupancyPolytope(FORK), changed(np.array(TRAP), (0, 1), np.inf), eta=1)
    for wrong in (-np.inf, np.nan):
        with pytest.raises(oc.InputError, match="must be finite"):
            oc.solve(oc.OccupancyPolytope(FORK), changed(np.array(TRAP), (0, 1), wrong), eta=1)


@pytest.mark.parametrize("on", ["pairs", "triples"])
def test_a_box_steers_around_a_state_without_actions(on):
    box = box_around(FORK, 0.15)
    step = oc.solve(box, TRAP, eta=1, on=on)
    first = 1 / (1 + np.exp(-1))
    assert step.policy[0] == pytest.approx([first, 1 - first, 0])
    assert step.transitions[0][0, 0] == pytest.approx([1, 0])
    assert box.covers(oc.LayeredMDP(FORK.layout, step.transitions))
    assert (box.minimize(TRAP).value, box.minimize(TRAP, pessimistic=True).value) == (0, 1)


def test_a_ball_steers_around_such_a_state_if_its_radius_allows():
    narrow = oc.solve(oc.L1Polytope(FORK.transitions, 0.1, FORK.layout), TRAP, eta=1, on="triples")
    assert narrow.occupancy[0].tolist() == [0, 1, 0] and not narrow.occupancy[2].any()
    for radius in (0.2, 0.3):
        wide = oc.solve(oc.L1Polytope(FORK.transitions, radius, FORK.layout), TRAP, eta=1)
        assert wide.policy[0] == pytest.approx([1 / (1 + np.exp(-1)), 1 / (1 + np.e), 0])
        assert wide.transitions[0][0, 0].tolist() == [1, 0]


@pytest.mark.parametrize("radius", [0.8, 1.1, 1.5, 2.0])
@pytest.mark.parametrize("on", ["pairs", "triples"])
def test_a_ball_that_steers_agrees_with_a_large_finite_loss(on, radius):
    mdp = oc.load("random", horizon=4, states=6, actions=3, seed=1).mdp
    ball = oc.L1Polytope(mdp.transitions, radius, mdp.layout)
    losses, dead = np.random.default_rng(0).random(mdp.layout.shape), [2, 9, -1]
    infinite, large = changed(losses, dead, np.inf), changed(losses, dead, 1e4)
    expected = oc.solve(ball, large, eta=3, on=on).occupancy
    for solver, tolerance in (("newton", 1e-8), ("clarabel", 1e-3)):
        step = oc.solve(ball, infinite, eta=3, on=on, solver=solver)
        np.testing.assert_allclose(step.occupancy, expected, rtol=0, atol=tolerance)
        assert not step.occupancy[dead].any()
        assert ball.covers(oc.LayeredMDP(mdp.layout, step.transitions))
    assert ball.minimize(infinite).value == pytest.approx(ball.minimize(large).value, abs=1e-9)
