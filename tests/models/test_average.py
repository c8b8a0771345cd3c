"""The average-reward model and its plans, against linear programs and powers of the chain."""

import pickle
import warnings

import cvxpy as cp
import numpy as np
import pytest
from scipy import optimize

import occufrl as oc
from cyclic_models import garnet, grid, river


def stationary_program(mdp, losses, budgets=()):
    size = losses.size
    leaving = np.kron(np.eye(mdp.n_states), np.ones(mdp.n_actions))
    rows = np.vstack([leaving - mdp.kernel.toarray().T, np.ones(size)])
    costs = np.reshape([one.cost for one in budgets], (-1, size))
    limits = [one.limit for one in budgets]
    return optimize.linprog(losses.ravel(), costs, limits, rows, np.eye(len(rows))[-1]).fun


def limit_and_deviation(mdp, policy):
    """Cesàro's limit of the chain's powers, and its deviation matrix."""
    chain = np.einsum("xa,xay->xy", policy, mdp.transitions)
    limit = np.linalg.matrix_power((chain + np.eye(len(chain))) / 2, 2**16)
    return limit, np.linalg.inv(np.eye(len(chain)) - chain + limit) - limit


def deterministic(successors, start=0):
    states = np.eye(len(successors))
    return oc.StationaryMDP(states[successors], states[start], average=True)


@pytest.mark.parametrize("states", [6, 30, 400])
def test_riverswims_gain(states):
    mdp, losses = river(states, average=True)
    plan = oc.OccupancyPolytope(mdp).minimize(losses)
    assert 1 - plan.value == pytest.approx(6 / 7 / (1 - 7.0**-states), abs=1e-13)
    assert plan.policy[:, 1].all()


@pytest.mark.parametrize(
    "model", [garnet(25, average=True), grid(6, 0.0, average=True), grid(6, 0.2, average=True)]
)
def test_a_plan_is_the_linear_programs_and_meets_the_optimality_equation(model):
    mdp, losses = model
    polytope = oc.OccupancyPolytope(pickle.loads(pickle.dumps(mdp)))
    plan = polytope.minimize(losses)
    assert plan.value == pytest.approx(stationary_program(mdp, losses))
    assert mdp.values(None, losses) == pytest.approx(plan.value)
    assert mdp.q_values(None, losses).min(axis=1) == pytest.approx(mdp.bias(None, losses))
    assert polytope.contains(plan.occupancy)
    assert not polytope.contains(0.99 * plan.occupancy)
    q, constraints = polytope.to_cvxpy()
    least = cp.Problem(cp.Minimize(cp.sum(cp.multiply(q, losses))), constraints).solve("CLARABEL")
    assert least == pytest.approx(plan.value, abs=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_gain_bias_and_occupancy_of_periodic_policies_with_several_classes(seed):
    rng = np.random.default_rng(seed)
    mdp, losses = grid(4, 0.0, average=True)
    policy = np.eye(4)[rng.integers(4, size=16)]
    policy[[0, 5]] = 0.25
    limit, deviation = limit_and_deviation(mdp, policy)
    mean = (policy * losses).sum(axis=1)
    assert mdp.values(policy, losses) == pytest.approx(limit @ mean)
    assert mdp.bias(policy, losses) == pytest.approx(deviation @ mean, abs=1e-8)
    assert mdp.occupancy(policy) == pytest.approx(limit[0, :, None] * policy, abs=1e-10)


def test_transient_states_get_no_mass_and_a_way_out():
    mdp = deterministic([[0, 1], [2, 2], [1, 2]])
    polytope = oc.OccupancyPolytope(mdp)
    plan = polytope.minimize([[1, 9], [0, 1], [1, 1]])
    assert (plan.value, plan.policy[0].tolist(), plan.occupancy[0].sum()) == (0.5, [0, 1], 0)
    assert not polytope.contains([[1, 0], [0, 0], [0, 0]])
    with pytest.raises(oc.InputError, match="staying for ever among transient states.*state 0"):
        polytope.minimize([[0, 9], [0, 1], [1, 1]])


def test_two_closed_classes_are_refused_only_if_the_walk_can_reach_both():
    with pytest.raises(oc.InputError, match="2 closed classes.*state 1.*state 2"):
        deterministic([[1, 2], [1, 1], [2, 2]])
    mdp = deterministic([[1, 2], [1, 1], [2, 2]], start=2)
    assert mdp.values(None, [[0, 0], [1, 1], [3, 2]])[2] == 2


def test_a_budgets_plan_is_a_policys_own_or_refused():
    mdp, losses = garnet(12, average=True)
    budgets = [oc.Budget(1 - losses, 0.5)]
    plan = oc.OccupancyPolytope(mdp).minimize(losses, constraints=budgets)
    assert plan.value == pytest.approx(stationary_program(mdp, losses, budgets))
    assert mdp.occupancy(plan.policy) == pytest.approx(plan.occupancy)
    two_rooms = oc.OccupancyPolytope(deterministic([[0, 1], [1, 0]]))
    with pytest.raises(oc.InputError, match=r"value 0\.5, but its answer is no policy's own"):
        two_rooms.minimize([[0, 5], [1, 5]], constraints=[oc.Budget([[1, 0], [0, 0]], 0.5)])


def test_a_graph_keeps_the_criterion():
    mdp, _ = river(5, average=True)
    again = oc.StationaryMDP.from_networkx(mdp.to_networkx())
    assert again.average
    assert (again.kernel != mdp.kernel).nnz == 0
    assert not oc.StationaryMDP.from_networkx(mdp.to_networkx(), discount=0.9).average


@pytest.mark.parametrize("more", [{"discount": 0.9}, {"goal": 2}, {"max_length": 9}])
def test_a_walk_that_never_ends_takes_no_ending(more):
    with pytest.raises(oc.InputError, match="never ends"):
        river(3, average=True, **more)


def test_a_step_warns_if_a_policy_could_keep_out_of_the_closed_class():
    def step(staying):
        kernel = [[[staying, 1 - staying], [0, 1]], [[0, 1], [0, 1]]]
        polytope = oc.OccupancyPolytope(oc.StationaryMDP(kernel, [1, 0], average=True))
        return oc.solve(polytope, np.zeros((2, 2)), eta=1)

    with pytest.warns(UserWarning, match="stay outside it for ever from state 0"):
        step(1.0)
    with warnings.catch_warnings(action="error"):
        assert step(0.9).occupancy.ravel() == pytest.approx([0, 0, 0.5, 0.5])
