"""Steps on stationary models, against separately written cvxpy models and linear algebra."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from scipy import optimize, sparse

import occufrl as oc
from cyclic_models import garnet, river
from occufrl.models import elimination
from occufrl_solvers.newton import cyclic

PSI = {
    "shannon": lambda q: -cp.sum(cp.entr(q)),
    "tsallis": lambda q: -2 * cp.sum(cp.sqrt(q)),
    "log-barrier": lambda q: -cp.sum(cp.log(q)),
    "euclidean": lambda q: cp.sum_squares(q) / 2,
}
TIGHT = {"solver": "CLARABEL", "tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10}


def flow_equations(mdp):
    """On the states that are no goals."""
    kept = ~mdp.at_goal
    kernel = mdp.transitions[kept][:, :, kept].reshape(-1, kept.sum())
    leaving = np.kron(np.eye(kept.sum()), np.ones(mdp.n_actions))
    return leaving - mdp.discount * kernel.T, mdp.layout.initial[kept]


def by_cvxpy(mdp, losses, psi, budgets=()):
    matrix, start = flow_equations(mdp)
    q, kept = cp.Variable(matrix.shape[1], nonneg=True), ~mdp.at_goal
    constraints = [matrix @ q == start, cp.sum(q) <= (mdp.max_length or 1e3)]
    constraints += [one.cost[kept].ravel() @ q <= one.limit for one in budgets]
    cp.Problem(cp.Minimize(losses[kept].ravel() @ q + psi(q)), constraints).solve(**TIGHT)
    table = np.zeros(losses.shape)
    table[kept] = q.value.reshape(-1, mdp.n_actions)
    return table


@pytest.mark.parametrize("name", PSI)
@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_a_discounted_step_is_cvxpys(name, solver):
    mdp, losses = garnet(discount=0.95)
    polytope = oc.OccupancyPolytope(mdp)
    step = oc.solve(polytope, losses, eta=3.0, regularizer=name, solver=solver)
    assert step.occupancy == pytest.approx(by_cvxpy(mdp, 3 * losses, PSI[name]), abs=1e-3)
    assert step.occupancy.sum() == pytest.approx(20)
    assert step.occupancy.max() > 1
    assert polytope.contains(step.occupancy)
    assert not polytope.contains(1.001 * step.occupancy)


@pytest.mark.parametrize(
    "regularizer",
    [
        oc.Tsallis(0.3),
        oc.Shannon() + 0.1 * oc.LogBarrier(),
        np.arange(1, 19).reshape(6, 3) * oc.Shannon(),
    ],
)
def test_the_multipliers_satisfy_stationarity(regularizer):
    mdp, losses = garnet(discount=0.9)
    step = oc.solve(oc.OccupancyPolytope(mdp), losses + 5, eta=2.0, regularizer=regularizer)
    v = step.multipliers
    slopes = v[:, None] - 2 * (losses + 5) - 0.9 * mdp.transitions @ v
    assert regularizer.derivative(step.occupancy) == pytest.approx(slopes, abs=1e-7)


@pytest.mark.parametrize("name", ["shannon", "tsallis", "log-barrier"])
@pytest.mark.parametrize(("discount", "eta"), [(0.9, 1e3), (0.999, 1.0), (0.999, 1e3)])
def test_a_long_river_is_right_at_every_state(name, discount, eta):
    mdp, losses = river(150, discount=discount)
    step = oc.solve(oc.OccupancyPolytope(mdp), losses, eta=eta, regularizer=name)
    assert step.residual < 1e-6
    log_q = step.log_occupancy
    log_mass = np.logaddexp.reduce(log_q, axis=1)
    with np.errstate(divide="ignore"):
        log_inflow = log_q[:, :, None] + np.log(discount * mdp.transitions)
        log_start = np.log(mdp.layout.initial)
    log_inflow = np.logaddexp(np.logaddexp.reduce(log_inflow.reshape(-1, 150)), log_start)
    assert log_inflow == pytest.approx(log_mass, abs=1e-9, rel=1e-13)


def test_the_certificate_sees_an_error_at_a_rare_state():
    mdp, losses = river(120, discount=0.9)
    polytope = oc.OccupancyPolytope(mdp)
    step = oc.solve(polytope, losses, eta=100.0)
    assert step.occupancy[-1].sum() < 1e-12

    class Slightly(oc.solving.Solver):
        name, criterion = "slightly", "residual"

        def solve(self, problem):
            log_policy = step.point.log_policy.copy()
            log_policy[-2] += 1e-5
            yield oc.solving.Answer(log_policy, step.point.multipliers)

    with pytest.raises(oc.SolverError, match="residual"):
        oc.solve(polytope, losses, eta=100.0, solver=Slightly())


@pytest.mark.parametrize("name", ["shannon", "tsallis"])
def test_iteration_and_elimination_agree(name, monkeypatch):
    steps = []
    for method in (True, False):
        effort = elimination.Effort(np.inf, (method,))
        monkeypatch.setattr(elimination, "effort", lambda *rows, effort=effort: effort)
        mdp, losses = garnet(120, discount=0.99)
        steps.append(oc.solve(oc.OccupancyPolytope(mdp), losses, eta=5.0, regularizer=name))
    assert steps[1].log_occupancy == pytest.approx(steps[0].log_occupancy, abs=1e-7)


@pytest.mark.parametrize("ending", [{"discount": 0.99}, {"average": True}])
def test_a_model_too_dense_to_factorise_is_planned_and_balanced_by_iteration(ending, monkeypatch):
    found = []
    monkeypatch.setattr(cyclic, "METHODS", {"group balancing": cyclic.Search.balance_groups})
    for method in (True, False):
        effort = elimination.Effort(np.inf, (method,))
        monkeypatch.setattr(elimination, "effort", lambda *rows, effort=effort: effort)
        mdp, losses = garnet(120, **ending)
        polytope = oc.OccupancyPolytope(mdp)
        step = oc.solve(polytope, losses, eta=5.0)
        found.append((step.log_occupancy, polytope.minimize(losses).value))
    assert found[1][0] == pytest.approx(found[0][0], abs=1e-7)
    assert found[1][1] == pytest.approx(found[0][1], rel=1e-9)


def ring(states, discount):
    """Each action mostly goes its own way round, so the chain mixes slowly."""
    ahead, behind = (np.roll(np.eye(states), way, axis=1) for way in (1, -1))
    kernel = np.stack([0.8 * ahead + 0.2 * behind, 0.3 * ahead + 0.7 * behind], axis=1)
    losses = np.random.default_rng(0).random((states, 2))
    return oc.StationaryMDP(kernel, np.eye(states)[0], discount=discount), losses


@pytest.mark.parametrize("model", [garnet, ring])
@pytest.mark.parametrize(
    "regularizer", [oc.Shannon(), oc.Tsallis(0.5), oc.Shannon() + 0.01 * oc.LogBarrier()]
)
def test_each_method_solves_an_ordinary_step(model, regularizer, monkeypatch):
    mdp, losses = model(30, discount=0.95)
    polytope, steps = oc.OccupancyPolytope(mdp), []
    for name, method in [(n, cyclic.METHODS[n]) for n in ("newton-krylov", "group balancing")]:
        monkeypatch.setattr(cyclic, "METHODS", {name: method})
        cold = oc.solve(polytope, losses, eta=1.0, regularizer=regularizer)
        steps.append(oc.solve(polytope, losses, eta=1.1, regularizer=regularizer, warm_start=cold))
        assert steps[-1].method == name
        assert steps[-1].log_occupancy == pytest.approx(steps[0].log_occupancy, abs=1e-8)
    v = steps[0].multipliers
    slopes = v[:, None] - 1.1 * losses - 0.95 * mdp.transitions @ v
    assert regularizer.derivative(steps[0].occupancy) == pytest.approx(slopes, abs=1e-7)


def test_mirror_descent_with_shannon_is_ftrl():
    mdp, losses = garnet(discount=0.9)
    polytope = pickle.loads(pickle.dumps(oc.OccupancyPolytope(mdp)))
    first = oc.solve(polytope, losses, eta=1.0)
    second = oc.solve(polytope, losses**2, eta=1.0, previous=first)
    both = oc.solve(polytope, losses + losses**2, eta=1.0)
    assert second.occupancy == pytest.approx(both.occupancy, rel=1e-8)


@pytest.mark.parametrize("count", [1, 2])
def test_budgets_in_steps_and_plans(count):
    mdp, losses = garnet(discount=0.9)
    polytope = oc.OccupancyPolytope(mdp)
    budgets = [oc.Budget(1 - losses, 5.0), oc.Budget(np.tile([1.0, 0, 0], (6, 1)), 1.0)][:count]
    step = oc.solve(polytope, losses, eta=5.0, constraints=budgets)
    assert step.budget_multipliers[0] > 0
    assert step.occupancy == pytest.approx(
        by_cvxpy(mdp, 5 * losses, PSI["shannon"], budgets), abs=1e-3
    )
    best = by_cvxpy(mdp, losses, lambda q: 0, budgets)
    assert polytope.minimize(losses, constraints=budgets).value == pytest.approx(
        (best * losses).sum()
    )


def test_an_infinite_loss_forbids_and_a_huge_one_nearly_does():
    mdp, losses = garnet(discount=0.9)
    polytope, huge = oc.OccupancyPolytope(mdp), losses.copy()
    losses[2, 1], huge[2, 1] = np.inf, 1e9
    step = oc.solve(polytope, losses, eta=1.0)
    assert step.occupancy[2, 1] == step.policy[2, 1] == polytope.minimize(losses).policy[2, 1] == 0
    assert oc.solve(polytope, huge, eta=1.0).occupancy == pytest.approx(step.occupancy, abs=1e-7)
    losses[0] = np.inf
    with pytest.raises(oc.InputError, match="loss inf"):
        oc.solve(polytope, losses, eta=1.0)


@pytest.mark.parametrize(
    "ending", [{"discount": 0.99}, {"goal": 29}, {"goal": 29, "discount": 0.9}]
)
def test_plans_agree_with_value_iteration_and_a_linear_program(ending):
    mdp, losses = garnet(30, **ending)
    values = np.zeros(30)
    for _ in range(5000):
        values = (losses + mdp.discount * mdp.transitions @ values).min(axis=1) * ~mdp.at_goal
    matrix, start = flow_equations(mdp)
    program = optimize.linprog(losses[~mdp.at_goal].ravel(), A_eq=matrix, b_eq=start)
    polytope = oc.OccupancyPolytope(mdp)
    plan = polytope.minimize(losses)
    assert mdp.values(None, losses) == pytest.approx(values)
    assert mdp.values(mdp.best_policy(losses), losses) == pytest.approx(values)
    assert plan.value == pytest.approx(program.fun)
    assert mdp.occupancy(plan.policy) == pytest.approx(plan.occupancy)
    q, constraints = polytope.to_cvxpy()
    least = cp.Problem(cp.Minimize(cp.sum(cp.multiply(q, losses))), constraints).solve(**TIGHT)
    assert least == pytest.approx(plan.value)


def test_putermans_two_states():
    kernel = sparse.csr_array([[0.5, 0.5], [0, 1], [0, 1], [0, 0]])
    mdp = oc.StationaryMDP(kernel, [1, 0], discount=0.95, available=[[1, 1], [1, 0]])
    assert -mdp.values(None, [[-5, -10], [1, 0]]) == pytest.approx([-8.571429, -20])
    again = oc.StationaryMDP.from_networkx(mdp.to_networkx())
    assert (again.discount, (again.kernel != mdp.kernel).nnz) == (0.95, 0)


def side_loop():
    """From 0, go to the goal 2 or to 1, where one can stay for ever."""
    kernel = np.eye(3)[[[2, 1], [2, 1], [2, 2]]]
    return oc.StationaryMDP(kernel, [1, 0, 0], goal=2, max_length=10)


def test_a_circulation_is_never_a_plan_or_a_member():
    polytope = oc.OccupancyPolytope(side_loop())
    with pytest.raises(oc.InputError, match="circle for ever"):
        polytope.minimize([[0, 1], [0, -1], [0, 0]])
    assert not polytope.contains([[1, 0], [0, 5], [0, 0]])
    assert polytope.contains([[0, 1], [1, 5], [0, 0]])
    assert not polytope.contains([[0, 1], [1, 9], [0, 0]])
    with pytest.raises(oc.InputError, match="does not reach the goal"):
        polytope.mdp.occupancy([[0, 1], [0, 1], [1, 0]])
    assert polytope.mdp.values([[1, 0], [0, 1], [1, 0]], np.ones((3, 2))).tolist() == [1, np.inf, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "episodes must end"),
        ({"discount": 1.5}, "discount must be"),
        ({"goal": 7}, "not the label"),
        ({"goal": 0}, "starts at a goal"),
        ({"goal": 2}, "no policy reaches the goal"),
        ({"goal": 1, "max_length": 1.5}, "must exceed 2"),
    ],
)
def test_models_that_cannot_end_are_refused(options, message):
    with pytest.raises(oc.InputError, match=message):
        oc.StationaryMDP([[[0.5, 0.5, 0]], [[0, 1, 0]], [[0, 0, 1]]], [1, 0, 0], **options)


def test_an_end_that_is_lost_in_rounding_is_refused():
    mdp = oc.StationaryMDP([[[1, 1e-20]], [[0, 1]]], [1, 0], goal=1)
    polytope, losses = oc.OccupancyPolytope(mdp), np.ones((2, 1))
    for call in (
        lambda: oc.solve(polytope, losses, eta=1),
        lambda: polytope.minimize(losses),
        lambda: mdp.values(None, losses),
    ):
        with pytest.raises(oc.InputError, match="too long to compute with"):
            call()


@pytest.mark.parametrize("ending", [{"discount": 0.9}, {"goal": 5}])
def test_monte_carlo_accepts_the_occupancy_and_no_other(ending):
    mdp, _ = garnet(**ending)
    assert oc.validate(mdp, episodes=20_000).passed
    wrong = mdp.occupancy(mdp.uniform_policy)
    wrong[0, 0] *= 1.25
    assert not oc.validate(mdp, episodes=20_000, occupancy=wrong).passed


@pytest.mark.parametrize("name", PSI)
@pytest.mark.parametrize("offset", [1.0, -0.6])
@pytest.mark.parametrize("ending", [{"max_length": 25}, {"discount": 0.9}])
def test_a_step_toward_a_goal_is_cvxpys(name, offset, ending):
    mdp, losses = garnet(goal=5, **ending)
    step = oc.solve(oc.OccupancyPolytope(mdp), losses + offset, eta=2.0, regularizer=name)
    assert step.occupancy == pytest.approx(
        by_cvxpy(mdp, 2 * (losses + offset), PSI[name]), abs=2e-3
    )
    assert mdp.occupancy(step.policy) == pytest.approx(step.occupancy)
    assert name == "euclidean" or step.residual < 1e-8


@pytest.mark.filterwarnings("error")
def test_a_cycle_that_pays_fills_the_bound_with_a_real_policy():
    mdp = side_loop()
    step = oc.solve(oc.OccupancyPolytope(mdp), [[0, 1], [0, -1], [0, 0]], eta=10.0)

    def slope(f):  # of the objective in the flow f into the loop, where 9 − f stays
        return -np.log(1 - f) + 2 * np.log(f) - np.log(9 - f) + 20

    entering = optimize.brentq(slope, 1e-12, 0.5, xtol=1e-18)
    expected = np.array([[1 - entering, entering], [entering, 9 - entering], [0, 0]])
    assert step.occupancy == pytest.approx(expected, rel=1e-9)
    assert mdp.occupancy(step.policy) == pytest.approx(expected, rel=1e-9)
    assert (step.solver, step.residual < 1e-9) == ("newton", True)
