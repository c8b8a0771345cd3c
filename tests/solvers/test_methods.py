"""Each method of a chain answers some step that those before it cannot."""

from functools import partial

import numpy as np
import pytest
from scipy.optimize import linprog
from test_pair_residual import optimality_error
from test_pairs import BASIC, KINDS, around, awkward, dense_layers

import occufrl as oc
from cyclic_models import garnet

RIVER = oc.load("riverswim")


class Hybrid(oc.Regularizer):
    """Shannon plus Tsallis ½, with no powers and no cvxpy form declared."""

    def value(self, q):
        return q * np.log(q) - 2 * np.sqrt(q)

    def derivative(self, q):
        return 1 + np.log(q) - q**-0.5

    def second_derivative(self, q):
        return 1 / q + q**-1.5 / 2


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("eta", [1, 300])
def test_your_own_regularizer_on_pairs_needs_no_cvxpy_form(kind, eta):
    for seed, width in enumerate((0, 0.1, "mixed")):
        instance, losses = awkward(seed, kind, width)
        own, built_in = (
            oc.solve(instance.polytope, losses, eta=eta, regularizer=regularizer, tol=1e-6)
            for regularizer in (Hybrid(), oc.Shannon() + oc.Tsallis())
        )
        assert (own.solver, own.method) == ("newton", "surrogates")
        assert own.gap < 1e-5
        np.testing.assert_allclose(own.log_occupancy, built_in.log_occupancy, rtol=0, atol=1e-6)


def test_path_following_takes_over_from_surrogates():
    regularizer, polytope = oc.LogBarrier() + 30 * oc.Euclidean(), oc.OccupancyPolytope(RIVER.mdp)
    step = oc.solve(polytope, RIVER.losses, eta=1e6, regularizer=regularizer)
    assert step.method == "path following"
    assert RIVER.total_reward(step.occupancy) == pytest.approx(RIVER.best_total_reward, abs=1e-3)


def test_a_cautious_start_on_pairs():
    rng, mdp = np.random.default_rng(25), oc.load("riverswim", states=7, horizon=36).mdp
    instance = around(mdp, dense_layers(mdp), "box", "mixed", rng)
    losses = 1e4 * rng.random(mdp.layout.shape)
    step = oc.solve(instance.polytope, losses, eta=1, regularizer="tsallis", tol=1e-6)
    assert step.method == "cautious proximal point"
    assert optimality_error(instance, losses, "tsallis", step) < 1e-6


@pytest.mark.parametrize(
    ("options", "method"),
    [
        ({}, "newton-krylov"),
        ({"regularizer": "causal-entropy"}, "soft value iteration"),
        ({"regularizer": oc.Shannon() + oc.OnStates("shannon")}, "tangents"),
        ({"objective": lambda q: ((q**2).sum(), 2 * q)}, "tangents with continuation"),
        ({"regularizer": oc.OnStates("shannon")}, "interior point"),
        ({"regularizer": "euclidean"}, "semismooth newton"),
        ({"regularizer": Hybrid()}, "surrogates"),
    ],
)
def test_a_step_names_its_method(options, method):
    assert (
        oc.solve(oc.OccupancyPolytope(RIVER.mdp), RIVER.losses, eta=1, **options).method == method
    )


def test_a_geometry_that_newton_does_not_know_goes_to_a_conic_solver(monkeypatch):
    polytope = oc.OccupancyPolytope(RIVER.mdp)
    expected = oc.solve(polytope, RIVER.losses, eta=1).occupancy
    monkeypatch.setattr(polytope._geometry(), "name", "novel")
    step = oc.solve(polytope, RIVER.losses, eta=1)
    assert step.solver == "clarabel"
    np.testing.assert_allclose(step.occupancy, expected, atol=1e-4)
    with pytest.raises(oc.InputError, match="geometry 'novel'"):
        oc.solve(polytope, RIVER.losses, eta=1, solver="newton")


@pytest.mark.parametrize("regularizer", BASIC)
@pytest.mark.parametrize("eta", [1e3, 1e5])
def test_several_budgets_at_a_large_rate_approach_the_linear_program(regularizer, eta):
    for seed in range(15):
        rng = np.random.default_rng(seed)
        losses, *costs = rng.random((3 + seed % 3, 1, 5))
        limits = [cost[0] @ (0.7 * np.eye(5)[sum(costs).argmin()] + 0.06) for cost in costs]
        budgets = [*map(oc.Budget, costs, limits)]
        polytope = oc.OccupancyPolytope(oc.LayeredMDP.bandit(5))
        step = oc.solve(polytope, losses, eta=eta, regularizer=regularizer, constraints=budgets)
        best = linprog(losses[0], np.vstack(costs), limits, np.ones((1, 5)), [1]).fun
        assert -1e-7 < (step.occupancy * losses).sum() - best <= 5 / eta


def test_two_budgets_whose_costs_the_first_trials_never_meet():
    kernel = np.zeros((2, 3, 2))
    kernel[..., 1] = 1
    polytope = oc.OccupancyPolytope(oc.StationaryMDP(kernel, [1, 0], goal=[1]))
    losses, first, second = np.array([[0, 0.1, 0.9], [1, 0, 0], [0, 1, 0]])[:, None].repeat(
        2, axis=1
    )
    budgets = [oc.Budget(first, 0.3), oc.Budget(second, 0.2)]
    step = oc.solve(polytope, losses, eta=1000, constraints=budgets)
    np.testing.assert_allclose(step.policy[0], [0.3, 0.2, 0.5], rtol=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_the_interior_point_method_takes_average_reward(seed):
    mdp, losses = garnet(6 + seed, seed, average=True)
    polytope, regularizer = oc.OccupancyPolytope(mdp), oc.OnStates("shannon")
    own, conic = (
        oc.solve(polytope, losses, eta=1, regularizer=regularizer, solver=solver)
        for solver in ("newton", "clarabel")
    )
    assert own.method == "interior point"
    np.testing.assert_allclose(own.occupancy.sum(axis=1), conic.occupancy.sum(axis=1), atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_dual_newton_starts_afresh_where_a_warm_start_runs_away(kind):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        kernel, losses = rng.dirichlet(np.ones(4), (4, 3)), rng.random((4, 3))
        layout = oc.StationaryMDP(kernel, np.eye(4)[0], discount=0.7).layout
        polytope = oc.L1Polytope(kernel, 0.2, layout)
        if kind == "box":
            polytope = oc.BoxPolytope((kernel - 0.1).clip(0), (kernel + 0.1).clip(0, 1), layout)
        step = partial(oc.solve, polytope, losses, on="triples", solver="newton")
        warm = step(eta=1, warm_start=step(eta=100))
        np.testing.assert_allclose(warm.log_occupancy, step(eta=1).log_occupancy, atol=1e-8)


def test_an_unfinished_answer_on_pairs_stands_if_the_certificate_accepts_it():
    """At this η rounding can keep the stages from their own accuracy. The set holds one kernel."""
    methods = set()
    for seed in (3, 44, 69, 71, 151, 159, 178):
        rng = np.random.default_rng(seed)
        kernel = rng.dirichlet(np.full(4, 0.1), (4, 3))
        mdp = oc.LayeredMDP.from_stationary(kernel, horizon=5, initial=np.eye(4)[0])
        losses = rng.random(mdp.layout.shape).round()
        step = oc.solve(around(mdp, dense_layers(mdp), "l1", 0, rng).polytope, losses, eta=1e9)
        known = oc.solve(oc.OccupancyPolytope(mdp), losses, eta=1e9)
        np.testing.assert_allclose(step.occupancy, known.occupancy, atol=1e-5)
        methods.add(step.method)
    assert "unfinished proximal point" in methods
