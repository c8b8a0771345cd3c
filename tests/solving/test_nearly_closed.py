"""Steps whose groups of states are nearly closed, against closed forms and 400-digit arithmetic."""

import cvxpy as cp
import mpmath as mp
import numpy as np
import pytest

import occufrl as oc
from cyclic_models import garnet, grid, hard_instances, river
from occufrl_solvers.newton import cyclic

pytestmark = pytest.mark.filterwarnings(
    "error", "ignore:.*default max_length", "ignore:this step puts all its mass on the closed class"
)
HARD = hard_instances()
# q as a function of φ′(q), and its derivative.
INVERSES = {
    "shannon": lambda s: (mp.exp(s - 1), mp.exp(s - 1)),
    "tsallis": lambda s: (s**-2, -2 * s**-3),
    "log-barrier": lambda s: (-1 / s, s**-2),
}


@mp.workdps(400)
def exact_log_occupancy(step, costs, name):
    """Newton's method on the dual, from the step's multipliers, for a step that no bound holds."""
    mdp = step.polytope.mdp
    states = np.flatnonzero(mdp.reachable.any(axis=1))
    pairs, column = np.argwhere(mdp.reachable), {x: k for k, x in enumerate(states)}
    kernel, rows = mdp.kernel.toarray().reshape(*costs.shape, -1), []
    for x, a in pairs:
        chances = {y: mp.mpf(kernel[x, a, y]) for y in np.flatnonzero(kernel[x, a])}
        total, row = sum(chances.values()), {column[x]: mp.mpf(1)}
        for y in chances.keys() & column.keys():
            row[column[y]] = row.get(column[y], 0) - mdp.discount * chances[y] / total
        rows.append(row | {0: mp.mpf(1)} if mdp.average else row)  # the price in place of one v
    duals, start = step.multipliers[states], mdp.layout.initial[states]
    if mdp.average:
        x, a = np.unravel_index(step.occupancy.argmax(), costs.shape)
        slope = oc.regularizers.as_regularizer(name).derivative(step.occupancy[x, a])
        price = slope + costs[x, a] - step.multipliers[x] + kernel[x, a] @ step.multipliers
        duals, start = np.append(price, duals[1:] - duals[0]), np.eye(len(states))[0]
    duals = mp.matrix(duals.tolist())
    for _ in range(3):
        miss, hessian, log_q = mp.matrix(start.tolist()), mp.zeros(len(states)), []
        for row, cost in zip(rows, costs[mdp.reachable], strict=True):
            q, rate = INVERSES[name](sum(entry * duals[k] for k, entry in row.items()) - cost)
            log_q.append(float(mp.log(q)))
            for j, entry in row.items():
                miss[j] -= entry * q
                for k, other in row.items():
                    hessian[j, k] += entry * rate * other
        change = mp.lu_solve(hessian, miss)
        duals += change
    assert mp.norm(change) < 1e-15 * (1 + mp.norm(duals))
    return np.array(log_q)


@pytest.mark.parametrize("name", INVERSES)
@pytest.mark.parametrize(
    ("model", "eta"),
    [
        (river(14, average=True), 300),
        (grid(3, 0.0, average=True), 300),
        (grid(3, 0.2, average=True), 300),
        (garnet(10, discount=0.9999), 100),
        (HARD.roads(16, max_length=1e9), 100),
    ],
)
def test_every_pair_is_right(model, eta, name):
    mdp, losses = model
    losses = losses + (name != "shannon") * 1e-3  # a power has no minimum on a free cycle
    step = oc.solve(oc.OccupancyPolytope(mdp), losses, eta=eta, regularizer=name)
    exact = exact_log_occupancy(step, eta * losses, name)
    assert step.log_occupancy[mdp.reachable] == pytest.approx(exact, abs=1e-7)


def side_street():
    """From home, go to work or up a hill, behind which a short lane leads to a farm."""
    kernel = np.eye(4)[[[3, 1], [0, 2], [1, 1], [3, 3]]]
    available = [[1, 1], [1, 1], [1, 0], [1, 0]]
    mdp = oc.StationaryMDP(kernel, [1, 0, 0, 0], goal=3, available=available)
    return oc.OccupancyPolytope(mdp), np.array([[0.5, 1], [1, 0.01], [0.01, 0], [0, 0]])


@pytest.mark.parametrize("eta", [50, 1e3, 1e4])
def test_a_side_street_carries_the_same_flow_both_ways(eta):
    polytope, losses = side_street()
    step = oc.solve(polytope, losses, eta=eta)
    expected = [0, -1 - eta, -1 - eta, -1 - eta / 100, -1 - eta / 100]
    assert step.log_occupancy[polytope.reachable] == pytest.approx(expected, abs=1e-9)
    assert step.method == "group balancing"


def test_the_certificate_sees_a_wrong_level_of_a_closed_group():
    """Every state's own balance holds to e^−100 here, and the multipliers fit the claimed q."""
    polytope, losses = side_street()
    right = oc.solve(polytope, losses, eta=100.0).point

    class Shifted(oc.solving.Solver):
        name, criterion = "shifted", "residual"

        def solve(self, problem):
            log_q = right.log_coordinates(problem.network) + 1e-6 * np.array([0, -1, 1, 0, 0])
            yield oc.solving.Answer(log_q, right.multipliers + 1e-6 * np.array([0, 1, 1]))

    with pytest.raises(oc.SolverError, match=r"best residual is [12]\.\d\de-06"):
        oc.solve(polytope, losses, eta=100.0, solver=Shifted(), tol=1e-9)


@pytest.mark.parametrize("name", INVERSES)
def test_a_town_is_certified_at_every_rate(name):
    mdp, losses = HARD.roads(200)
    for eta in (1, 1000):
        step = oc.solve(oc.OccupancyPolytope(mdp), losses, eta=eta, regularizer=name)
        assert (step.solver, step.residual < 1e-9) == ("newton", True)


@pytest.mark.parametrize("seed", range(40))
def test_random_steps_are_certified_by_their_residual(seed):
    polytope, arguments = HARD.random_step(seed)
    step = oc.solve(polytope, **arguments)
    assert (step.solver, step.residual < 1e-6) == ("newton", True)


def test_a_grid_whose_slowest_policy_takes_ages_is_solved():
    mdp, losses = grid(14, 0.2, goal=195)
    assert mdp.max_length is None
    step = oc.solve(oc.OccupancyPolytope(mdp), 1 + 0 * losses, eta=1.0)
    slopes = step.multipliers[:, None] - 1 - mdp.transitions @ step.multipliers
    assert step.log_occupancy[:-1] == pytest.approx(slopes[:-1] - 1, abs=1e-8)
    assert step.polytope.contains(step.occupancy)


def test_the_nested_method_spares_most_of_a_slippery_path(monkeypatch):
    mdp = oc.StationaryMDP(*HARD.grid(100), discount=0.99)
    polytope, losses = oc.OccupancyPolytope(mdp), np.random.default_rng(0).random((100, 4))
    nested = oc.solve(polytope, losses, eta=3000)
    monkeypatch.setitem(cyclic.METHODS, "nested newton", lambda search: iter(()))
    along = oc.solve(polytope, losses, eta=3000)
    assert (nested.method, along.method) == ("nested newton", "group balancing")
    assert nested.iterations < along.iterations / 2
    assert nested.log_occupancy == pytest.approx(along.log_occupancy, abs=1e-8)


def test_a_euclidean_minimiser_that_no_policy_has_is_approached_by_one():
    """Two rooms, each worth staying in. The minimiser shares the time and never moves."""
    mdp = oc.StationaryMDP(np.eye(2)[[[0, 1], [1, 0]]], [1, 0], average=True)
    step = oc.solve(oc.OccupancyPolytope(mdp), [[0, 5], [0.2, 5]], eta=1, regularizer="euclidean")
    assert step.method == "vanishing log barrier"
    assert step.occupancy == pytest.approx(np.array([[0.6, 0], [0.4, 0]]), abs=1e-9)
    assert mdp.occupancy(step.policy) == pytest.approx(step.occupancy)


def test_riverswims_shannon_steps_earn_the_reference_values():
    mdp, losses = river(6, average=True)
    steps = (oc.solve(oc.OccupancyPolytope(mdp), losses, eta=eta) for eta in (1, 3, 10))
    earned = [1 - np.vdot(step.occupancy, losses) for step in steps]
    assert earned == pytest.approx([0.2111956358, 0.6200987737, 0.8568953408], abs=2e-10)


@pytest.mark.parametrize(("model", "eta"), [(garnet(average=True), 3), (side_street(), 100)])
def test_the_derivative_of_ln_q_is_a_finite_difference(model, eta):
    polytope, losses = model
    polytope = polytope if hasattr(polytope, "mdp") else oc.OccupancyPolytope(polytope)
    direction, pairs = np.random.default_rng(1).random(losses.shape), polytope.reachable
    step, above, below = (
        oc.solve(polytope, losses + h * direction, eta=eta) for h in (0, 1e-5, -1e-5)
    )
    difference = (above.log_occupancy[pairs] - below.log_occupancy[pairs]) / 2e-5
    relative = step.derivative(direction)[pairs] / step.occupancy[pairs]
    assert relative == pytest.approx(difference, abs=1e-3)


class Own(oc.Regularizer):
    def value(self, q):
        return q * np.log(q) + q**2

    def derivative(self, q):
        return 1 + np.log(q) + 2 * q

    def second_derivative(self, q):
        return 1 / q + 2


def test_your_own_regularizer_gets_a_residual():
    mdp, losses = garnet(discount=0.9)
    polytope = oc.OccupancyPolytope(mdp)
    step = oc.solve(polytope, losses, eta=5, regularizer=Own())
    q, constraints = polytope.to_cvxpy()
    objective = cp.sum(5 * cp.multiply(q, losses) - cp.entr(q) + cp.square(q))
    cp.Problem(cp.Minimize(objective), constraints).solve("CLARABEL")
    assert (step.solver, step.residual < 1e-9) == ("newton", True)
    assert step.occupancy == pytest.approx(q.value, abs=1e-3)


def test_causal_entropy_is_recursive_logit():
    mdp, losses = HARD.roads(60)
    costs = 3 * losses + 1.5
    step = oc.solve(oc.OccupancyPolytope(mdp), costs, eta=1, regularizer=oc.CausalEntropy())
    heads = mdp.kernel.toarray().reshape(*costs.shape, -1)
    weights = np.einsum("xa,xay->xy", np.exp(-costs), heads)
    reach = np.linalg.solve(np.eye(60) - weights, mdp.at_goal.astype(float))
    logit = np.exp(-costs) * (heads @ reach) / reach[:, None]
    assert step.method == "soft policy iteration"
    assert step.policy[mdp.reachable] == pytest.approx(logit[mdp.reachable], rel=1e-9)


def test_a_cycle_that_pays_fills_the_bound_however_seldom_it_is_entered():
    """Two free loops gain ln 2 a step, but the way to them costs 500."""
    kernel = np.eye(3)[[[2, 1, 2], [1, 1, 2], [2, 2, 2]]]
    mdp = oc.StationaryMDP(kernel, [1, 0, 0], goal=2, max_length=11)
    losses = [[0, 500, 0], [0, 0, 0], [0, 0, 0]]
    step = oc.solve(oc.OccupancyPolytope(mdp), losses, eta=1, regularizer=oc.CausalEntropy())
    assert step.occupancy[:2] == pytest.approx(np.array([[0.5, 0, 0.5], [5, 5, 0]]))
    # The flow f in and out of the loops has (f/1)·(f/10) = e^−500/4: their price is ln 2.
    assert step.log_occupancy[0, 1] == pytest.approx((np.log(10 / 4) - 500) / 2, abs=1e-6)
