"""A bound on the length that the user did not set changes no plan and no comparator."""

import warnings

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


def test_one_warning_names_a_default_bound_that_binds_a_step():
    with pytest.warns(UserWarning, match="held to the default max_length of 10 ") as caught:
        step = oc.solve(patient(), LOSSES, eta=1000)
    assert len(caught) == 1
    assert step.occupancy.sum() == pytest.approx(10)
    with warnings.catch_warnings(action="error"):
        oc.solve(patient(max_length=10), LOSSES, eta=1000)
        oc.solve(patient(), LOSSES, eta=1)


@pytest.mark.parametrize(
    ("regularizer", "finite", "endless"),
    [
        (oc.CausalEntropy(), [0.7, 0, 0.7], [0.69, 0, 0.69]),
        ("log-barrier", [1, 1, 0.01], [1, 1, 0]),
    ],
)
def test_the_warning_says_when_there_is_no_answer_without_the_bound(regularizer, finite, endless):
    """Two loops and a way out. With causal entropy, the loops gain ln 2 a step."""
    polytope = oc.OccupancyPolytope(oc.StationaryMDP(np.eye(2)[[[0, 1, 0]] * 2], [1, 0], goal=1))
    for losses, words in ((finite, "is held to"), (endless, "no finite answer without")):
        with pytest.warns(UserWarning, match=f"{words} the default max_length") as caught:
            oc.solve(polytope, [losses, [0, 0, 0]], eta=1, regularizer=regularizer)
        assert len(caught) == 1
