"""Input that could be answered wrongly without a sign."""

from functools import partial

import cvxpy as cp
import numpy as np
import pytest

import occufrl as oc

RIVER = oc.load("riverswim")
KNOWN = oc.OccupancyPolytope(RIVER.mdp)


class Conditional(oc.Regularizer):
    """Σ q ln π, written as if it were separable."""

    def value(self, q):
        return q * self.derivative(q)

    def derivative(self, q):
        rows = q.reshape(-1, 2)
        return np.log(rows / rows.sum(1, keepdims=True)).ravel()

    def second_derivative(self, q):
        return 1 / q


class Normalised(oc.Shannon):
    def derivative(self, q):
        return 1 + np.log(q / q.sum())


@pytest.mark.parametrize(
    "regularizer", [Conditional(), Normalised(), oc.Shannon() + 2 * Conditional()], ids=repr
)
def test_a_regularizer_that_is_not_separable_is_refused(regularizer):
    with pytest.raises(oc.InputError, match="not separable"):
        oc.solve(KNOWN, RIVER.losses, eta=1, regularizer=regularizer)
    for name in ("ftrl", "po"):
        with pytest.raises(oc.InputError, match="not separable"):
            oc.make_learner(name, RIVER.mdp, regularizer=regularizer)


def test_a_mask_is_refused_wherever_an_array_is_read():
    masked = np.ma.masked_greater(RIVER.losses, 0.999)
    for call in (
        lambda: oc.solve(KNOWN, masked, eta=1),
        lambda: oc.solve(KNOWN, list(masked), eta=1),
        lambda: oc.solve(KNOWN, RIVER.losses, eta=masked),
        lambda: KNOWN.minimize(masked),
        lambda: oc.Budget(masked, 1),
        lambda: oc.adversaries.Switching([masked, masked], every=2),
        lambda: oc.LayeredMDP.from_layers([np.ma.masked_equal([[[1.0, 0.0]]], 0)]),
        lambda: oc.Episode(np.ma.masked_equal([0], 0), [0], [0.0]),
    ):
        with pytest.raises(oc.InputError, match="masked entries"):
            call()
    assert oc.solve(KNOWN, np.ma.array(RIVER.losses), eta=1).residual < 1e-9


@pytest.mark.parametrize("name", ["ftrl", "o-reps"])
def test_an_initial_policy_whose_occupancy_underflows(name):
    policy = np.tile([1, 1e-100], (RIVER.mdp.n_states, 1))
    learner = oc.make_learner(name, RIVER.mdp, initial_policy=policy)
    reached = RIVER.mdp.reachable
    assert learner.step.log_occupancy[reached].min() < -1000
    np.testing.assert_allclose(learner.policy[reached], policy[reached], rtol=1e-7)
    with pytest.raises(oc.InputError, match="slope of LogBarrier"):
        oc.make_learner(name, RIVER.mdp, initial_policy=policy, regularizer="log-barrier")


class Summed(oc.Regularizer):
    """Shannon, with a cvxpy form that is one number."""

    value, derivative = oc.Shannon().value, oc.Shannon().derivative
    second_derivative = oc.Shannon().second_derivative

    def to_cvxpy(self, q):
        return -cp.sum(cp.entr(q))


def test_a_cvxpy_form_that_is_summed_counts_once_or_is_refused():
    env = oc.load("random", horizon=3)
    step = partial(oc.solve, oc.OccupancyPolytope(env.mdp), env.losses, solver="clarabel")
    ours = step(eta=2, regularizer=2 * Summed() + oc.Euclidean())
    plain = step(eta=2, regularizer=2 * oc.Shannon() + oc.Euclidean())
    np.testing.assert_allclose(ours.occupancy, plain.occupancy, atol=1e-6)
    with pytest.raises(oc.InputError, match="entry by entry, without cp.sum"):
        step(eta=1 + env.losses, regularizer=Summed())


class Guessing(oc.solving.Solver):
    name, criterion = "guessing", "residual"

    def solve(self, problem):
        net = problem.network
        prices = None if problem.budgets is None else np.zeros(1)
        yield oc.solving.Answer(np.zeros(net.n_pairs), np.zeros(net.n_states), 0, None, prices)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({}, set()),
        ({"eta": 1e4}, {"smaller eta"}),
        ({"regularizer": Summed()}, {"check_regularizer"}),
        ({"constraints": [oc.Budget(np.tile([0, 1], (RIVER.mdp.n_states, 1)), 0)]}, {"its limit"}),
        ({"regularizer": oc.CausalEntropy(), "eta": 1e-6}, {"larger tol"}),
    ],
    ids=str,
)
def test_advice_fits_the_cause(options, advice):
    solver = Guessing()
    solver.separable_only = False
    with pytest.raises(oc.SolverError, match='solver="newton"') as raised:
        oc.solve(KNOWN, RIVER.losses, **{"eta": 1} | options, solver=solver)
    kinds = "smaller eta", "check_regularizer", "its limit", "larger tol"
    assert {kind for kind in kinds if kind in str(raised.value)} == advice
