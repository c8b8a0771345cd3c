"""Euclidean steps on a known kernel."""

import cvxpy as cp
import numpy as np
import pytest

import cyclic_models
import occufrl as oc
from occufrl import passes
from occufrl.polytopes.kernels import quadratic_gap
from occufrl_solvers import semismooth
from occufrl_solvers.semismooth import system
from reference import cvxpy_step, dense_kernel, random_model, random_policy

EUCLIDEAN = oc.Euclidean()
RIVER = oc.load("riverswim").mdp


def solve(mdp, losses, eta=1.0, regularizer=EUCLIDEAN, **options):
    polytope = options["previous"].polytope if "previous" in options else oc.OccupancyPolytope(mdp)
    step = oc.solve(polytope, losses, eta=eta, regularizer=regularizer, **options)
    assert step.solver == "newton"
    return step


def squares(weights, centre=None):
    centre = np.zeros(weights.shape) if centre is None else centre
    return lambda q, used: weights[used] @ cp.square(q - centre[used]) / 2


def regret_at_worst_state(mdp, step, cost, weights=1.0):
    """How much the policy loses to the best one under the gradient, which is 0 at the minimum."""
    gradient, kernel = cost + weights * step.occupancy, dense_kernel(mdp)
    best, worst = np.zeros(mdp.n_states), 0.0
    for x in np.flatnonzero(mdp.reachable.any(1))[::-1]:
        action_values = gradient[x] + kernel[x] @ best
        best[x] = action_values[mdp.reachable[x]].min()
        worst = max(worst, step.policy[x] @ (action_values - best[x]))
    return worst


def grid(side, horizon, slip):
    """Many paths tie and merge, which is the hard case for conjugate gradients."""
    size = side * side
    kernel = slip * np.repeat(np.eye(size)[:, None], 4, axis=1)
    for x in range(size):
        for a, move in enumerate(((0, 1), (1, 0), (0, -1), (-1, 0))):
            row, column = np.add(divmod(x, side), move).clip(0, side - 1)
            kernel[x, a, row * side + column] += 1 - slip
    return oc.LayeredMDP.from_stationary(kernel, horizon=horizon, initial=np.eye(size)[0])


def tiny_probabilities(seed):
    rng = np.random.default_rng(seed)
    weights = 10 ** (-rng.random((7, 5, 3, 5)) * rng.choice([3, 20, 200], (7, 1, 1, 1)))
    layers = list(weights / weights.sum(3, keepdims=True))
    return oc.LayeredMDP.from_layers(layers, initial=np.eye(5)[0])


def test_one_layer_is_the_projection_on_the_simplex():
    step = solve(oc.LayeredMDP.bandit(4), [[0.0, 0.2, 0.2, 1.0]])
    np.testing.assert_allclose(step.policy[0], np.array([7, 4, 4, 0]) / 15, rtol=1e-14)
    np.testing.assert_allclose(step.multipliers, [7 / 15], rtol=1e-14)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", ["plain", "weights", "rates", "mirror"])
def test_steps_agree_with_a_separate_model(seed, kind):
    mdp, rng = random_model(seed), np.random.default_rng(seed)
    losses, eta = rng.normal(size=mdp.layout.shape), 10 ** rng.uniform(-3, 1)
    table, ones = 10 ** rng.uniform(-1, 1, losses.shape), np.ones(losses.shape)
    before = solve(mdp, rng.normal(size=losses.shape))
    options, penalty = {
        "plain": ({}, squares(ones)),
        "weights": ({"regularizer": table * EUCLIDEAN + EUCLIDEAN}, squares(table + 1)),
        "rates": ({"eta": eta * table}, squares(1 / table)),
        "mirror": ({"previous": before}, squares(ones, before.occupancy)),
    }[kind]
    step = solve(mdp, losses, **{"eta": eta, **options})
    np.testing.assert_allclose(step.occupancy, cvxpy_step(mdp, eta * losses, penalty)[0], atol=1e-7)


@pytest.mark.parametrize("eta", [1e-3, 0.1, 10, 1e3, 1e6])
@pytest.mark.parametrize(
    "mdp", [RIVER, grid(4, 12, 0), grid(4, 12, 1e-9), *map(tiny_probabilities, range(3))]
)
def test_the_policy_is_optimal_even_where_it_never_goes(mdp, eta):
    rng = np.random.default_rng(0)
    draws, weights = rng.random(mdp.layout.shape), 10 ** rng.uniform(-2, 0, mdp.layout.shape)
    for losses in (draws, 1.0 * (draws < 0.1)):
        step = solve(mdp, losses, eta, weights * EUCLIDEAN)
        assert regret_at_worst_state(mdp, step, eta * losses, weights) < 1e-10 + 1e-14 * eta
        assert step.iterations < 40


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("huge", [1e12, 1e30])
def test_huge_losses_change_nothing_elsewhere(seed, huge):
    mdp = RIVER if seed < 2 else random_model(seed, horizon=4, holes=False)
    rng = np.random.default_rng(seed)
    losses, forbidden = rng.random(mdp.layout.shape), np.zeros(mdp.layout.shape, bool)
    forbidden[:, 0] = rng.random(mdp.n_states) < 0.4
    step, moderate = (solve(mdp, np.where(forbidden, size, losses)) for size in (huge, 1e7))
    np.testing.assert_allclose(step.policy, moderate.policy, atol=1e-11)
    assert not step.occupancy[forbidden].any()
    assert step.gap < 1e-10


def test_a_state_with_only_huge_losses_is_avoided():
    mdp = grid(3, 6, 0)
    losses, x = np.random.default_rng(0).random(mdp.layout.shape), mdp.layout.offsets[3] + 1
    losses[x] = 0
    assert solve(mdp, losses, 0.1).occupancy[x].any()
    losses[x] = 1e7
    expected = solve(mdp, losses, 0.1).occupancy
    losses[x] = 1e30
    np.testing.assert_allclose(solve(mdp, losses, 0.1).occupancy, expected, atol=1e-11)


def test_a_warm_start_changes_only_the_work():
    losses = np.random.default_rng(0).random(RIVER.layout.shape)
    cold = solve(RIVER, losses)
    assert solve(RIVER, losses, warm_start=cold).iterations <= 1 < cold.iterations
    for far in (solve(RIVER, -losses, 1e6), oc.solve(cold.polytope, losses, eta=1e3)):
        warm = solve(RIVER, losses, warm_start=far)
        np.testing.assert_allclose(warm.occupancy, cold.occupancy, atol=1e-11)


@pytest.mark.parametrize("seed", range(10))
def test_budgets_agree_with_a_separate_model(seed):
    mdp, rng = random_model(seed), np.random.default_rng(seed)
    losses, *costs = rng.random((2 + seed % 2, *mdp.layout.shape))
    eta, cheap = 10 ** rng.uniform(-2, 2), oc.OccupancyPolytope(mdp).minimize(sum(costs))
    between = 0.3 * solve(mdp, losses, eta).occupancy + 0.7 * cheap.occupancy
    budgets = [oc.Budget(cost, (cost * between).sum()) for cost in costs]
    expected, _ = cvxpy_step(
        mdp,
        eta * losses,
        squares(np.ones(losses.shape)),
        lambda q, used: [budget.cost[used] @ q <= budget.limit for budget in budgets],
    )
    step = solve(mdp, losses, eta, constraints=budgets)
    np.testing.assert_allclose(step.occupancy, expected, atol=1e-6)


@pytest.mark.parametrize("may_factorise", [True, False])
def test_a_large_model_goes_on_from_python(monkeypatch, may_factorise):
    losses = np.random.default_rng(0).random(RIVER.layout.shape)
    expected = solve(RIVER, losses)
    monkeypatch.setattr(semismooth, "_WORK_PER_CALL", 2000)
    if not may_factorise:
        monkeypatch.setattr(system, "_MAX_WORK", 0)
    np.testing.assert_allclose(solve(RIVER, losses).occupancy, expected.occupancy, atol=1e-11)


def test_rates_may_span_nine_powers_of_ten():
    mdp, rng = grid(4, 12, 0), np.random.default_rng(0)
    losses, rates = rng.random(mdp.layout.shape), 10 ** rng.uniform(-3, 6, mdp.layout.shape)
    step = solve(mdp, 1e-3 * losses, rates)
    assert regret_at_worst_state(mdp, step, 1e-3 * losses, 1 / rates) < 1e-6
    assert step.method == "factorised semismooth newton"


def test_a_failure_is_handed_to_a_conic_solver(monkeypatch):
    losses = np.random.default_rng(0).random(RIVER.layout.shape)
    expected = solve(RIVER, losses)
    monkeypatch.setattr(semismooth, "_USUAL_SWEEPS", 1)
    monkeypatch.setattr(semismooth, "_MAX_SWEEPS", 1)
    with pytest.raises(oc.SolverError, match="gave up"):
        solve(RIVER, losses, solver="newton")
    step = oc.solve(expected.polytope, losses, eta=1, regularizer=EUCLIDEAN)
    assert step.solver == "clarabel"
    np.testing.assert_allclose(step.occupancy, expected.occupancy, atol=1e-6)


def test_a_confidence_polytope_is_refused_by_name():
    box = oc.BoxPolytope(RIVER.transitions, RIVER.transitions, RIVER.layout)
    with pytest.raises(oc.InputError, match=r"Euclidean\(\) over a confidence polytope"):
        oc.solve(box, np.zeros(RIVER.layout.shape), eta=1, regularizer=EUCLIDEAN, solver="newton")


@pytest.mark.parametrize("seed", range(6))
def test_the_gap_is_the_objective_less_the_dual(seed):
    mdp, rng = random_model(seed), np.random.default_rng(seed)
    net = mdp.network
    cost, values = rng.normal(size=net.n_pairs), rng.normal(size=net.n_states)
    weights = rng.uniform(0.1, 10, net.n_pairs if seed % 2 else 1)
    q = passes.occupancy(net, random_policy(mdp, rng).take(net.pairs))
    flow, start = net.flow_equations()
    dual = start @ values - ((flow.T @ values - cost).clip(0) ** 2 / weights).sum() / 2
    expected = cost @ q + (weights * q**2).sum() / 2 - dual
    assert quadratic_gap(tuple(net), cost, weights, q, values) == pytest.approx(expected, rel=1e-12)


def test_rounding_cannot_hide_a_gap():
    # v(x) − cost − v(x′) rounds to ½ at both first actions, though they differ by 0.2.
    net = oc.LayeredMDP.from_layers([[[[1.0], [1.0]]]]).network
    cost, q = np.array([0.0, 0.2, 0.0, 0.0]), np.full(4, 0.5)
    values = np.array([2.0**51 + 0.5, 2.0**51])
    cost[2:] = values[1] - 0.5
    assert quadratic_gap(tuple(net), cost, np.ones(1), q, values) >= 0.01
    values[0] = np.nan
    assert quadratic_gap(tuple(net), cost, np.ones(1), q, values) == np.inf


@pytest.mark.parametrize("episodes", [1, 30, 2000])
@pytest.mark.parametrize("n_budgets", [0, 1, 2])
@pytest.mark.parametrize(
    ("model", "ending"),
    [("garnet", {"discount": 0.95}), ("river", {"discount": 0.9}), ("garnet", {"goal": [11]})],
)
def test_staying_near_the_data_agrees_with_a_separate_model(model, ending, n_budgets, episodes):
    (mdp, losses), rng = getattr(cyclic_models, model)(12, **ending), np.random.default_rng(0)
    polytope, used = oc.OccupancyPolytope(mdp), mdp.reachable
    data = mdp.occupancy(rng.dirichlet(np.ones(mdp.n_actions), 12))
    costs = rng.random((n_budgets, *losses.shape))
    between = (data + polytope.minimize(1e-3 + costs.sum(axis=0)).occupancy) / 2
    budgets = [oc.Budget(cost, (cost * between).sum()) for cost in costs]
    step = oc.solve(
        polytope,
        losses,
        eta=episodes * data,
        regularizer=EUCLIDEAN,
        previous=data,
        constraints=budgets,
    )
    assert step.method == "semismooth newton"

    (flow, start), q = polytope.constraint_matrix(), cp.Variable(losses.shape, nonneg=True)
    distance = cp.sum_squares((q[used] - data[used]) / np.sqrt(data[used])) / 2
    within = [cp.sum(cp.multiply(budget.cost, q)) <= budget.limit for budget in budgets]
    objective = cp.Minimize(cp.sum(cp.multiply(losses, q)) + distance / episodes)
    problem = cp.Problem(objective, [flow @ cp.vec(q, order="C") == start, *within])
    problem.solve(solver="CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    np.testing.assert_allclose(step.occupancy, q.value, atol=1e-6)


def test_a_bound_on_the_length_is_left_to_the_next_method():
    mdp, losses = cyclic_models.river(4, goal=[3], max_length=12)
    step = oc.solve(oc.OccupancyPolytope(mdp), -losses, eta=30, regularizer=EUCLIDEAN)
    assert step.method == "vanishing log barrier"
    assert step.occupancy.sum() == pytest.approx(12)
