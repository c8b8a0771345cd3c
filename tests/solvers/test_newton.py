"""The accuracy of the compiled solver, at every state."""

import mpmath
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import log_softmax

import occufrl as oc
from occufrl.solving.posing import pose
from occufrl_solvers import path_following
from occufrl_solvers.newton import layered
from occufrl_solvers.newton_krylov import first_attempt
from reference import dense_kernel, precise_log_occupancy, random_model

STEEP = [oc.Shannon(), oc.Tsallis(0.1), oc.Tsallis(0.5), oc.Tsallis(0.9), oc.LogBarrier()]
INVERSE_SLOPES = {
    oc.Shannon(): lambda y: mpmath.exp(y - 1),
    oc.Tsallis(0.5): lambda y: 1 / y**2,
    oc.Tsallis(0.25): lambda y: (-3 * y) ** (mpmath.mpf(-4) / 3),
    oc.LogBarrier(): lambda y: -1 / y,
}


def rare_branch(probability):
    first = [[[1 - probability, probability], [1, 0]]]
    return oc.LayeredMDP.from_layers([first, [[[1, 0], [1, 0]], [[0.5, 0.5], [0, 1]]]])


def stationarity_error(mdp, step, losses, regularizer):
    """The residual of the design, from the step's public arrays alone."""
    used, kernel = mdp.reachable, dense_kernel(mdp)
    gradient, curvature = np.zeros(used.shape), np.ones(used.shape)
    gradient[used] = losses[used] + regularizer.slope(step.log_occupancy[used])
    curvature[used] = regularizer.curvature(step.log_occupancy[used])
    values = np.zeros(mdp.n_states)
    for x in reversed(range(mdp.n_states)):
        values[x] = step.policy[x] @ (gradient[x] + kernel[x] @ values)
    return np.abs((gradient + kernel @ values - values[:, None]) / curvature)[used].max()


@pytest.mark.parametrize("eta", [1e-3, 1, 1e3, 1e6])
def test_one_layer_has_its_closed_forms(eta):
    losses, polytope = np.array([0.0, 0.2, 1.0]), oc.OccupancyPolytope(oc.LayeredMDP.bandit(3))
    step = oc.solve(polytope, losses, eta=eta)
    assert step.solver == "newton"
    np.testing.assert_allclose(step.log_occupancy[0], log_softmax(-eta * losses), atol=1e-12)
    for regularizer, power in ((oc.Tsallis(), 2), (oc.LogBarrier(), 1)):
        level = brentq(lambda t, k=power: ((eta * losses + t) ** -k).sum() - 1, 1, 3, xtol=1e-15)
        step = oc.solve(polytope, losses, eta=eta, regularizer=regularizer)
        np.testing.assert_allclose(step.policy[0], (eta * losses + level) ** -power, rtol=1e-11)


@pytest.mark.parametrize("regularizer", INVERSE_SLOPES, ids=repr)
@pytest.mark.parametrize("mdp", [random_model(3, horizon=3), rare_branch(1e-12)])
@pytest.mark.parametrize("scale", [1, 1000])
def test_every_pair_matches_mpmath(regularizer, mdp, scale):
    losses = np.random.default_rng(1).uniform(0, scale, mdp.layout.shape)
    step = oc.solve(oc.OccupancyPolytope(mdp), losses, eta=1, regularizer=regularizer)
    precise = precise_log_occupancy(mdp, losses, INVERSE_SLOPES[regularizer], step.multipliers)
    np.testing.assert_allclose(step.log_occupancy, precise, rtol=0, atol=1e-9)


def test_occupancies_below_the_smallest_float_are_held_in_logs():
    env = oc.load("riverswim", states=4, horizon=6)
    losses = np.random.default_rng(0).uniform(0, 1e4, env.losses.shape)
    step = oc.solve(oc.OccupancyPolytope(env.mdp), losses, eta=1)
    precise = precise_log_occupancy(env.mdp, losses, INVERSE_SLOPES[oc.Shannon()], step.multipliers)
    assert precise[env.mdp.reachable].min() < -5000
    np.testing.assert_allclose(step.log_occupancy, precise, rtol=0, atol=1e-9)


@pytest.mark.parametrize("regularizer", STEEP, ids=repr)
def test_a_transition_of_probability_1e_176(regularizer):
    mdp = rare_branch(1e-176)
    losses = np.random.default_rng(0).random(mdp.layout.shape)
    step = oc.solve(oc.OccupancyPolytope(mdp), losses, eta=1, regularizer=regularizer)
    assert stationarity_error(mdp, step, losses, regularizer) < 1e-9


@pytest.mark.parametrize("regularizer", STEEP, ids=repr)
@pytest.mark.parametrize("scale", [0, 30, 1e3, 1e6])
@pytest.mark.parametrize(
    "options",
    [
        {"source": "CliffWalking-v1", "horizon": 16},
        {"source": "riverswim", "states": 12, "horizon": 40},
        {"source": "random", "horizon": 15, "states": 10, "successors": 1},
        {"source": "random", "horizon": 4, "states": 12, "actions": 4},
    ],
    ids=["cliff", "river", "deterministic", "dense"],
)
def test_hard_cases_reach_the_residual(options, scale, regularizer):
    mdp = oc.load(**options).mdp
    losses = np.random.default_rng(0).uniform(0, scale, mdp.layout.shape)
    step = oc.solve(oc.OccupancyPolytope(mdp), losses, eta=1, regularizer=regularizer)
    assert step.solver == "newton"
    floor = max(1e-9, 1e-12 * mdp.horizon * scale)
    assert stationarity_error(mdp, step, losses, regularizer) <= floor


def test_the_log_barrier_on_a_long_river():
    env = oc.load("riverswim", states=30, horizon=200)
    step = oc.solve(oc.OccupancyPolytope(env.mdp), env.losses, eta=1e6, regularizer="log-barrier")
    # At the barrier's minimiser, the linear loss is within (number of pairs)/η of its least value.
    shortfall = env.best_total_reward - env.total_reward(step.occupancy)
    assert 0 < shortfall <= env.mdp.network.n_pairs / 1e6
    assert step.method == "path following"


def test_a_model_too_wide_to_factor_raises_its_cost_gradually(monkeypatch):
    mdp = oc.load("random", horizon=15, states=10, successors=1).mdp
    losses = np.random.default_rng(0).uniform(0, 1e6, mdp.layout.shape)
    monkeypatch.setattr(path_following, "_MAX_OPERATIONS", 0)
    monkeypatch.setattr(first_attempt, "_MOST_PAIRS", 0)
    monkeypatch.setitem(layered.METHODS, "newton-krylov", lambda problem: iter(()))
    step = oc.solve(oc.OccupancyPolytope(mdp), losses, eta=1, regularizer="tsallis")
    assert step.method == "continuation"
    assert stationarity_error(mdp, step, losses, oc.Tsallis()) <= 1.5e-5


@pytest.mark.parametrize("regularizer", STEEP, ids=repr)
def test_a_warm_start_changes_the_time_and_not_the_answer(regularizer):
    polytope = oc.OccupancyPolytope(oc.load("riverswim").mdp)
    losses, other = np.random.default_rng(0).uniform(0, 10, (2, *polytope.layout.shape))
    options = {"eta": 1, "regularizer": regularizer}
    cold = oc.solve(polytope, losses, **options)
    near = oc.solve(polytope, losses + other / 1e4, **options)
    far = oc.solve(polytope, other * 1e4, **options)
    assert oc.solve(polytope, losses, warm_start=near, **options).iterations < cold.iterations
    for start in (near, far):
        warm = oc.solve(polytope, losses, warm_start=start, **options)
        np.testing.assert_allclose(warm.log_occupancy, cold.log_occupancy, rtol=0, atol=1e-8)


@pytest.mark.parametrize("regularizer", STEEP, ids=repr)
def test_the_first_attempt_alone_gives_the_step_of_the_whole_solver(regularizer):
    polytope = oc.OccupancyPolytope(oc.load("riverswim").mdp)
    losses = np.random.default_rng(0).uniform(0, 10, polytope.layout.shape)
    whole = oc.solve(polytope, losses, eta=1, regularizer=regularizer, solver="newton")
    alone = first_attempt.step_at_once(pose(polytope, losses, 1, regularizer))
    np.testing.assert_equal(alone.get_state(), whole.get_state())
    budget = oc.Budget(losses, 1e3)
    for options in ({"tol": 1e-12}, {"constraints": [budget]}):
        assert not first_attempt.step_at_once(pose(polytope, losses, 1, regularizer, **options))
