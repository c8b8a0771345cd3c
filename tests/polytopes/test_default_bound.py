"""A bound on the length that the user did not set changes no plan and no comparator."""

import cvxpy as cp
import numpy as np
import pytest

import occufrl as oc

# Wait for free, and reach the goal once in 100 steps; pay 1 to finish; or idle at a loss of 1.
KERNEL = [[[0.99, 0.01], [0, 1], [1, 0]], [[0, 1]] * 3]
LOSSES = np.array([[0.0, 1, 1], [0, 0, 0]])


def patient(**bound):
    return oc.OccupancyPolytope(oc.StationaryMDP(KERNEL, [1, 0], goal=1, **bound))


@pytest.mark.parametrize(("bound", "least"), [({}, 0), ({"max_length": 10}, 1 / 1.1)])
def test_only_a_given_bound_changes_a_plan(bound, least):
    polytope = patient(**bound)
    plan = polytope.minimize(LOSSES)
    assert plan.value == pytest.approx(least)
    assert polytope.contains(plan.occupancy)
    assert polytope._least_values(LOSSES.reshape(1, -1)) == pytest.approx(least)
    assert polytope.minimize(LOSSES, constraints=[oc.Budget(LOSSES, 0.95)]).value == pytest.approx(
        least
    )
    assert polytope.minimize(LOSSES + np.array([0, 0, np.inf])).value == pytest.approx(least)
    q, constraints = polytope.to_cvxpy()
    program = cp.Problem(cp.Minimize(cp.sum(cp.multiply(q, LOSSES))), constraints)
    assert program.solve("CLARABEL") == pytest.approx(least, abs=1e-7)


def test_a_cycle_that_pays_is_bounded_by_a_budget_or_a_given_bound_alone():
    losses, idling = LOSSES * [1, 1, -1], oc.Budget([[0, 0, 1], [0, 0, 0]], 500)
    with pytest.raises(oc.InputError, match="circle for ever"):
        patient().minimize(losses)
    assert patient().minimize(losses, constraints=[idling]).value == pytest.approx(-500)
    assert patient(max_length=10).minimize(losses).value == pytest.approx(-8)
