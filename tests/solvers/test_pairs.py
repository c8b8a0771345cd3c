"""The compiled step on pairs over a confidence polytope."""

import warnings
from itertools import pairwise
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.special import log_softmax

import occufrl as oc

KINDS = ("box", "l1")
WIDTHS = (0, 1e-12, 1e-4, 0.1, 2, "mixed")
# Each with the same function written for cvxpy by hand.
REGULARIZERS = {
    "shannon": (oc.Shannon(), lambda q: -cp.entr(q)),
    "tsallis": (oc.Tsallis(0.5), lambda q: -2 * cp.sqrt(q)),
    "tsallis-0.75": (oc.Tsallis(0.75), lambda q: -4 * cp.power(q, 0.75)),
    "log-barrier": (oc.LogBarrier(), lambda q: -cp.log(q)),
    "sum": (
        0.5 * oc.Shannon() + 0.01 * oc.LogBarrier(),
        lambda q: -cp.entr(q) / 2 - cp.log(q) / 100,
    ),
}
BASIC = ("shannon", "tsallis", "log-barrier")


class Instance(NamedTuple):
    mdp: oc.LayeredMDP
    kind: str
    centre: list
    widths: list
    support: list
    polytope: object


def awkward_model(rng, horizon=4):
    """Uneven layers, a start distribution, unavailable actions, zeros and one-successor rows."""
    sizes, n_actions = rng.integers(2, 5, horizon), 3
    layers = []
    for here, there in pairwise(sizes):
        rows = rng.dirichlet(np.ones(there), (here, n_actions))
        rows *= (rng.random(rows.shape) < 0.6) | (rows == rows.max(axis=2, keepdims=True))
        layers.append(rows / rows.sum(axis=2, keepdims=True))
    available = rng.random((sizes.sum(), n_actions)) < 0.8
    available[:, 1] = True
    layout = oc.Layout(
        sizes, n_actions, initial=rng.dirichlet(np.ones(sizes[0])), available=available
    )
    return oc.LayeredMDP.from_layers(layers, layout.initial, available), layers


def around(mdp, centre, kind, width, rng, *, keep_support=False):
    shapes = [rows.shape if kind == "box" else rows.shape[:2] for rows in centre]
    choices = [0, 1e-12, 0.02, 0.3, 2] if width == "mixed" else [float(width)]
    widths = [rng.choice(choices, shape) for shape in shapes]
    support = [(rows > 0) | (not keep_support) for rows in centre]
    if kind == "l1":
        polytope = oc.L1Polytope(centre, widths, mdp.layout, support)
    else:
        lower = [(p - w).clip(0) for p, w in zip(centre, widths, strict=True)]
        upper = [(p + w).clip(0, 1) * s for p, w, s in zip(centre, widths, support, strict=True)]
        polytope = oc.BoxPolytope(lower, upper, mdp.layout)
    return Instance(mdp, kind, centre, widths, support, polytope)


def awkward(seed, kind, width, *, horizon=4, keep_support=False):
    rng = np.random.default_rng(seed)
    mdp, centre = awkward_model(rng, horizon)
    instance = around(mdp, centre, kind, width, rng, keep_support=keep_support)
    return instance, rng.random(mdp.layout.shape)


def dense_layers(mdp):
    return [
        (rows.toarray() if sparse.issparse(rows) else rows).reshape(size, mdp.n_actions, -1)
        for rows, size in zip(mdp.transitions, mdp.layout.layer_sizes, strict=False)
    ]


def river(kind, width, **options):
    mdp = oc.load("riverswim", **options).mdp
    return around(mdp, dense_layers(mdp), kind, width, np.random.default_rng(0))


def compiled(polytope, losses, **options):
    step = oc.solve(polytope, losses, **options)
    assert step.solver == "newton"
    return step


def by_hand(instance, cost, penalty, reached):
    """The definition, with one matrix of flows for each layer."""
    layout = instance.mdp.layout
    q = cp.Variable(layout.shape, nonneg=True)
    constraints = [cp.sum(q[layout.layer(0)], axis=1) == layout.initial]
    constraints.append(cp.multiply(~layout.available, q) == 0)
    for h, (centre, width, support) in enumerate(zip(*instance[2:5], strict=True)):
        mass = cp.vec(q[layout.layer(h)], order="C")
        flow = cp.Variable((mass.size, centre.shape[2]), nonneg=True)
        away = flow - cp.multiply(centre.reshape(flow.shape), mass[:, None])
        constraints += [
            cp.sum(flow, axis=1) == mass,
            cp.sum(flow, axis=0) == cp.sum(q[layout.layer(h + 1)], axis=1),
            cp.multiply(~support.reshape(flow.shape), flow) == 0,
            cp.abs(away) <= cp.multiply(width.reshape(flow.shape), mass[:, None])
            if instance.kind == "box"
            else cp.sum(cp.abs(away), axis=1) <= cp.multiply(width.ravel(), mass),
        ]
    objective = cp.sum(cp.multiply(cost, q)) + cp.sum(penalty(q[reached]))
    problem = cp.Problem(cp.Minimize(objective), constraints)
    with warnings.catch_warnings(action="ignore"):
        problem.solve(solver="CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    return q.value


def cheapest(instance, h, values):
    """min ⟨p, values⟩ over each pair's rows, by filling the cheapest next states first."""
    centre, width = instance.centre[h], instance.widths[h]
    order = np.argsort(values)
    if instance.kind == "box":
        base = (centre - width).clip(0)
        room, amount = (centre + width).clip(0, 1) - base, 1 - base.sum(axis=2)
    else:
        moved = (width / 2).clip(0, 1)
        base = moved[..., None] * (np.arange(len(values)) == order[0])
        room, amount = centre, 1 - moved
    filled = np.minimum(room[..., order].cumsum(axis=2), amount[..., None])
    return base @ values + np.diff(filled, axis=2, prepend=0) @ values[order]


def stationarity_error(instance, losses, regularizer, step):
    """max (Q − min Q)/(qφ″) under the gradient, which is 0 at every pair of the minimiser."""
    layout, reached = instance.mdp.layout, np.isfinite(step.log_occupancy)
    log_q = np.where(reached, step.log_occupancy, 0.0)
    action_values = np.where(reached, losses + regularizer.slope(log_q), 1e200)
    for h in range(layout.horizon - 2, -1, -1):
        values = action_values[layout.layer(h + 1)].min(axis=1)
        action_values[layout.layer(h)] += cheapest(instance, h, values)
    advantage = action_values - action_values.min(axis=1, keepdims=True)
    return (advantage / regularizer.curvature(log_q))[reached].max()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", REGULARIZERS)
def test_agrees_with_a_model_written_by_hand(kind, name):
    regularizer, penalty = REGULARIZERS[name]
    cases = [(0, True, 3), (1e-12, True, 3), (0.1, True, 0), (0.1, False, 10), (2, False, 3)]
    for seed, (width, keep_support, eta) in enumerate([*cases, ("mixed", True, 3)]):
        horizon = 2 if seed == 3 else 4
        instance, losses = awkward(seed, kind, width, horizon=horizon, keep_support=keep_support)
        step = compiled(instance.polytope, eta * losses, eta=1, regularizer=regularizer)
        expected = by_hand(instance, eta * losses, penalty, instance.polytope.reachable)
        np.testing.assert_allclose(step.occupancy, expected, atol=3e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", BASIC)
def test_agrees_with_the_conic_solvers(kind, name):
    for seed, width in enumerate(WIDTHS):
        instance, losses = awkward(10 + seed, kind, width, keep_support=True)
        options = {"eta": 5, "regularizer": name}
        step = compiled(instance.polytope, losses, **options)
        conic = oc.solve(
            instance.polytope, losses, solver=("ecos", "clarabel")[seed % 2], **options
        )
        np.testing.assert_allclose(step.occupancy, conic.occupancy, atol=1e-4)
        assert instance.polytope.violation(step.occupancy) < 1e-9


@pytest.mark.parametrize("kind", KINDS)
def test_rates_by_pair_and_mirror_descent_agree_with_a_model_written_by_hand(kind):
    instance, losses = awkward(20, kind, 0.2)
    polytope, reached = instance.polytope, instance.polytope.reachable
    rates = np.random.default_rng(0).uniform(0.5, 5, losses.shape)
    first = compiled(polytope, losses, eta=rates)
    expected = by_hand(instance, losses, lambda q: -cp.entr(q) / rates[reached], reached)
    np.testing.assert_allclose(first.occupancy, expected, atol=3e-5)

    second = compiled(polytope, losses[::-1], eta=3, previous=first)
    before = first.occupancy[reached]
    expected = by_hand(instance, 3 * losses[::-1], lambda q: cp.kl_div(q, before), reached)
    np.testing.assert_allclose(second.occupancy, expected, atol=3e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", REGULARIZERS)
def test_is_stationary_at_every_state_at_every_width_and_rate(kind, name):
    regularizer = REGULARIZERS[name][0]
    for seed in range(24):
        instance, losses = awkward(100 + seed, kind, WIDTHS[seed % 6], horizon=2 + seed % 5)
        for eta in (0, 1, 100, 1e4):
            step = compiled(instance.polytope, eta * losses, eta=1, regularizer=regularizer)
            error = stationarity_error(instance, eta * losses, regularizer, step)
            assert error < 1e-6, (seed, eta)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", REGULARIZERS)
def test_zero_width_is_the_known_step_at_every_pair(kind, name):
    faint = [np.array([[[1 - 1e-12, 1e-12], [1, 0]]]), np.tile(np.eye(2)[:, None], (1, 2, 1))]
    rng = np.random.default_rng(0)
    rare = around(oc.LayeredMDP.from_layers(faint), faint, kind, 0, rng)
    for instance in (awkward(30, kind, 0)[0], river(kind, 0), rare):
        losses = rng.random(instance.mdp.layout.shape)
        for eta in (1, 1e3):
            options = {"eta": eta, "regularizer": REGULARIZERS[name][0]}
            known = oc.solve(oc.OccupancyPolytope(instance.mdp), losses, **options)
            step = compiled(instance.polytope, losses, **options)
            np.testing.assert_allclose(step.log_occupancy, known.log_occupancy, rtol=0, atol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("eta", [1, 50, 1e4])
def test_a_vacuous_set_gives_a_softmax_at_states_however_rare(kind, eta):
    instance = river(kind, 2, horizon=8)
    losses = np.random.default_rng(1).random(instance.mdp.layout.shape)
    step = compiled(instance.polytope, losses, eta=eta)
    later = slice(instance.mdp.layout.layer(0).stop, None)
    expected = log_softmax(-eta * losses[later].reshape(7, -1), axis=1).reshape(-1, 2)
    np.testing.assert_allclose(step.occupancy[later], np.exp(expected), atol=1e-6)
    log_policy = log_softmax(step.log_occupancy[later], axis=1)
    np.testing.assert_allclose(log_policy, log_softmax(expected, axis=1), atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", BASIC)
def test_sets_from_few_visits_with_large_losses(kind, name):
    rng = np.random.default_rng(2)
    mdp = oc.load("riverswim").mdp
    counts = [
        rng.multinomial(rng.choice([0, 1, 30, 10_000], rows.shape[:2]), rows)
        for rows in dense_layers(mdp)
    ]
    for support in (None, mdp.transitions):
        options = {"episodes": 1000, "kind": kind, "width_scale": 0.05, "support": support}
        polytope = oc.ConfidenceSet(mdp.layout, **options).with_counts(counts).polytope
        losses = rng.random(mdp.layout.shape) ** 8
        for eta in (1, 3e4):
            step = compiled(polytope, losses, eta=eta, regularizer=name)
            assert np.isfinite(step.log_occupancy[polytope.reachable]).all()
            assert step.iterations < 80


@pytest.mark.parametrize("name", BASIC)
def test_one_layer_is_the_known_step(name):
    mdp, losses = oc.LayeredMDP.bandit(4), [[0, 0.1, 0.5, 1]]
    known = oc.solve(oc.OccupancyPolytope(mdp), losses, eta=100, regularizer=name)
    for polytope in (oc.BoxPolytope([], [], mdp.layout), oc.L1Polytope([], [], mdp.layout)):
        step = compiled(polytope, losses, eta=100, regularizer=name)
        np.testing.assert_allclose(step.occupancy, known.occupancy, rtol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", BASIC)
def test_a_smaller_tol_is_met(kind, name):
    instance, losses = awkward(40, kind, 0.1)
    tight = compiled(instance.polytope, losses, eta=3, regularizer=name, tol=1e-12)
    assert tight.residual <= 1e-12
    assert tight.gap < 1e-10


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", BASIC)
@pytest.mark.parametrize("eta", [3, 300])
def test_a_warm_start_saves_iterations_and_keeps_the_answer(kind, name, eta):
    instance, losses = awkward(50, kind, 0.1, horizon=6)
    polytope, options = instance.polytope, {"eta": eta, "regularizer": name}
    cold = compiled(polytope, losses, **options)
    near = compiled(polytope, losses * (1 - 0.03 / eta), **options)
    assert compiled(polytope, losses, warm_start=near, **options).iterations < cold.iterations
    assert compiled(polytope, losses, warm_start=cold, **options).iterations <= 2
    far = compiled(polytope, -losses, eta=1e5)
    wider = compiled(awkward(50, kind, 2, horizon=6)[0].polytope, losses, **options)
    for start in (near, far, wider):
        warm = compiled(polytope, losses, warm_start=start, **options)
        np.testing.assert_allclose(warm.log_occupancy, cold.log_occupancy, rtol=0, atol=1e-6)


def test_a_warm_start_that_jams_is_soon_given_up():
    polytope, rng = river("box", 0.05).polytope, np.random.default_rng(3)
    earlier = compiled(polytope, rng.random(polytope.layout.shape), eta=3000)
    losses = rng.random(polytope.layout.shape)
    cold = compiled(polytope, losses, eta=3000)
    warm = compiled(polytope, losses, eta=3000, warm_start=earlier)
    assert warm.iterations <= cold.iterations + 10
    np.testing.assert_allclose(warm.log_occupancy, cold.log_occupancy, rtol=0, atol=1e-6)


@pytest.mark.parametrize("radius", [1e-11, 1e-9, 1e-7])
def test_a_mirror_step_without_loss_stays_put_in_a_tiny_ball(radius):
    for seed in range(8):
        mdp = oc.load("random", horizon=4, states=3, actions=2, successors=1, seed=seed).mdp
        ball = oc.L1Polytope(mdp.transitions, radius, mdp.layout)
        losses = np.random.default_rng(seed).random(mdp.layout.shape)
        first = compiled(ball, losses, eta=30, on="triples")
        second = compiled(ball, 0 * losses, eta=30, on="triples", previous=first)
        for name in ("log_policy", "log_mass", "log_transitions"):
            ours, theirs = (getattr(step.point, name) for step in (second, first))
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("lake", "kind", "width"), [("", "box", 0.02), ("", "l1", 0.02), ("8x8", "box", 1e-9)]
)
def test_the_barrier_far_from_even_masses(lake, kind, width):
    mdp = oc.load(f"FrozenLake{lake}-v1", horizon=11 if lake else 13).mdp
    instance = around(mdp, dense_layers(mdp), kind, width, np.random.default_rng(0))
    losses = np.random.default_rng(0).random(mdp.layout.shape)
    step = compiled(instance.polytope, losses, eta=30, regularizer="log-barrier", tol=1e-6)
    assert stationarity_error(instance, 30 * losses, oc.LogBarrier(), step) < 1e-6
    assert step.method == ("proximal point from a known kernel" if lake else "proximal point")


def test_layers_too_wide_to_factorise_are_refused():
    size = 8000
    first = sparse.csr_array(np.full((1, size), 1 / size))
    layers = [first, sparse.eye_array(size, format="csr")]
    polytope = oc.BoxPolytope(layers, layers)
    with pytest.raises(oc.InputError, match="up to 8000 states"):
        oc.solve(polytope, np.zeros(polytope.layout.shape), eta=1, solver="newton")


def late_regret_over_uniform(env, episodes, **options):
    """Regret per episode over the last quarter of a run, as a share of uniform play's."""
    mdp = env.mdp
    learner = oc.make_learner("ftrl-optimistic", mdp, episodes=episodes, **options)
    run = oc.run(learner, mdp, env.losses, episodes=episodes, seed=0)
    assert learner.step.solver == "newton"
    late = (run.regret - np.interp(0.75 * episodes, *run.curve)) / (0.25 * episodes)
    best = oc.solve(oc.OccupancyPolytope(mdp), env.losses, eta=1e6).occupancy
    uniform = mdp.occupancy(np.full(mdp.layout.shape, 1 / mdp.n_actions))
    return late / np.vdot(uniform - best, env.losses)


def test_ftrl_optimistic_learns_a_small_model_at_the_theory_widths():
    env = oc.load("random", horizon=3, states=2, actions=2)
    assert late_regret_over_uniform(env, 5000) < 0.25


def test_ftrl_optimistic_learns_riverswim_at_scaled_settings():
    options = {"eta": 1.0, "width_scale": 0.01, "baseline": 1.0}
    assert late_regret_over_uniform(oc.load("riverswim"), 800, **options) < 0.1
