"""The confidence polytopes, their steps on triples, and the sets that data builds."""

import pickle
import warnings

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import occufrl as oc
from occufrl import passes
from occufrl.polytopes.base import NOTHING
from reference import random_model, random_policy

WIDTHS = [0, 1e-6, 0.05, 0.3, 2]


def plausible(kind, mdp, width, rng):
    """A polytope around the model, with some rows vacuous, and its constraints on one layer."""
    kernel = mdp.transitions
    widths = [np.where(rng.random(p.shape[:2]) < 0.2 * (width > 0), 2, width) for p in kernel]
    if kind == "l1":

        def ball(h, x, a, flow):
            return [
                cp.norm1(flow - kernel[h][x, a] * cp.sum(flow)) <= widths[h][x, a] * cp.sum(flow)
            ]

        return oc.L1Polytope(kernel, widths, mdp.layout), ball
    lower = [(p - w[..., None]).clip(0) for p, w in zip(kernel, widths, strict=True)]
    upper = [p + w[..., None] for p, w in zip(kernel, widths, strict=True)]

    def box(h, x, a, flow):
        return [flow >= lower[h][x, a] * cp.sum(flow), flow <= upper[h][x, a] * cp.sum(flow)]

    return oc.BoxPolytope(lower, upper, mdp.layout), box


def written_out(layout, row_constraints):
    """Ω_t pair by pair: q, the triples of each available pair, and the constraints."""
    q, triples = cp.Variable(layout.shape, nonneg=True), {}
    constraints, arriving = [cp.multiply(~layout.available, q) == 0], layout.initial
    for h in range(layout.horizon):
        rows = layout.layer(h)
        constraints.append(cp.sum(q[rows], axis=1) == arriving)
        arriving = 0
        for x, a in np.argwhere(layout.available[rows]) if h + 1 < layout.horizon else []:
            flow = triples[h, x, a] = cp.Variable(layout.layer_sizes[h + 1], nonneg=True)
            constraints += [cp.sum(flow) == q[rows.start + x, a], *row_constraints(h, x, a, flow)]
            arriving += flow
    return q, triples, constraints


def minimum(objective, constraints):
    with warnings.catch_warnings(action="ignore"):
        return cp.Problem(cp.Minimize(objective), constraints).solve(solver="ECOS", abstol=1e-9)


@pytest.fixture(params=[(kind, width) for kind in ("box", "l1") for width in WIDTHS], ids=str)
def setting(request):
    kind, width = request.param
    seed = WIDTHS.index(width) + 5 * (kind == "l1")
    mdp, rng = random_model(seed, horizon=3), np.random.default_rng(seed)
    polytope, rows = plausible(kind, mdp, width, rng)
    return mdp, polytope, written_out(mdp.layout, rows), rng


def test_the_step_on_triples_matches_a_separate_model(setting):
    mdp, polytope, (q, triples, constraints), rng = setting
    losses = rng.uniform(0, 3, mdp.layout.shape)
    entropy = sum(cp.sum(cp.entr(flow)) for flow in [*triples.values(), q[mdp.layout.layer(-1)]])
    minimum(cp.sum(cp.multiply(losses, q)) - entropy, constraints)
    for solver in ("auto", "bregman", "clarabel", "ecos"):
        step = oc.solve(polytope, losses, eta=1, on="triples", solver=solver)
        assert step.solver == solver.replace("auto", "newton")
        np.testing.assert_allclose(step.occupancy, q.value, atol=1e-4)
        chosen = oc.LayeredMDP(mdp.layout, step.transitions)
        assert polytope.covers(chosen)
        np.testing.assert_allclose(chosen.occupancy(step.policy), step.occupancy, atol=1e-12)


def test_planning_and_the_cvxpy_form_match_a_linear_program(setting):
    mdp, polytope, (q, _, constraints), rng = setting
    losses = rng.normal(size=mdp.layout.shape)
    plan, (own_q, own_constraints) = polytope.minimize(losses), polytope.to_cvxpy()
    for table, rules in ((q, constraints), (own_q, own_constraints)):
        assert minimum(cp.sum(cp.multiply(losses, table)), rules) == pytest.approx(
            plan.value, abs=1e-6
        )
    reached = oc.LayeredMDP(mdp.layout, plan.transitions).occupancy(plan.policy)
    np.testing.assert_allclose(reached, plan.occupancy, atol=1e-12)
    assert (reached * losses).sum() == pytest.approx(plan.value)


def test_occupancy_bounds_match_a_linear_program(setting):
    mdp, polytope, (q, _, constraints), rng = setting
    policy = random_policy(mdp, rng)
    constraints = [*constraints, q == cp.multiply(policy, cp.sum(q, axis=1, keepdims=True))]
    upper, lower = polytope.upper_occupancy(policy), polytope.lower_occupancy(policy)
    states = [mdp.n_states - 1, int(mdp.layout.offsets[1])]
    for x in states:
        a = policy[x].argmax()
        assert lower[x, a] == pytest.approx(minimum(q[x, a], constraints), abs=1e-6)
        assert upper[x, a] == pytest.approx(-minimum(-q[x, a], constraints), abs=1e-6)
    np.testing.assert_array_equal(polytope.upper_occupancy(policy, states=states), upper[states])


def test_membership(setting):
    mdp, polytope, _, rng = setting
    q = mdp.occupancy(random_policy(mdp, rng))
    assert polytope.contains(q)
    assert polytope.violation(1.1 * q) == pytest.approx(0.1 * mdp.layout.initial.max(), abs=1e-8)


def test_the_violation_of_a_box_is_the_flow_that_it_cannot_carry():
    box = oc.BoxPolytope([[[[0.2, 0.2]]]], [[[[0.8, 0.8]]]])
    assert box.violation([[1], [0.9], [0.1]]) == pytest.approx(0.1)
    np.testing.assert_allclose(box.transitions([[[[0.1, 0.3]]]])[0], [[[0.25, 0.75]]])


@pytest.mark.parametrize("regularizer", ["tsallis", "log-barrier", "euclidean"])
@pytest.mark.parametrize("on", ["pairs", "triples"])
@pytest.mark.parametrize("kind", ["box", "l1"])
def test_conic_solvers_take_every_regularizer_and_a_budget(regularizer, on, kind):
    mdp, rng = random_model(1, horizon=3, holes=False), np.random.default_rng(0)
    polytope, rows = plausible(kind, mdp, 0.1, rng)
    q, triples, constraints = written_out(mdp.layout, rows)
    losses, cost = rng.random((2, *mdp.layout.shape))
    limit = polytope.minimize(cost).value + 0.2
    parts = [q] if on == "pairs" else [*triples.values(), q[mdp.layout.layer(-1)]]
    phi = {
        "tsallis": lambda z: -2 * cp.sqrt(z),
        "log-barrier": lambda z: -cp.log(z),
        "euclidean": lambda z: z**2 / 2,
    }
    objective = cp.sum(cp.multiply(losses, q)) + sum(cp.sum(phi[regularizer](z)) for z in parts)
    minimum(objective, [*constraints, cp.sum(cp.multiply(cost, q)) <= limit])
    step = oc.solve(
        polytope,
        losses,
        eta=1,
        regularizer=regularizer,
        on=on,
        constraints=[oc.Budget(cost, limit)],
        solver="clarabel",
    )
    np.testing.assert_allclose(step.occupancy, q.value, atol=2e-4)


@pytest.mark.parametrize("kind", ["box", "l1"])
@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("scale", [30, 1e3, 1e6])
def test_triples_stay_accurate_under_large_losses(kind, width, scale):
    mdp, rng = oc.load("riverswim", horizon=10).mdp, np.random.default_rng(0)
    mdp = oc.LayeredMDP(mdp.layout, [p.toarray().reshape(6, 2, 6) for p in mdp.transitions])
    polytope, _ = plausible(kind, mdp, width, rng)
    losses = rng.uniform(0, scale, mdp.layout.shape)
    step = oc.solve(polytope, losses, eta=1, on="triples")
    assert step.residual <= max(1e-9, 1e-11 * scale)
    assert np.isfinite(step.log_occupancy[polytope.reachable]).all()
    # The entropy of the triples is at most ln 72 a layer.
    assert 0 <= (step.occupancy * losses).sum() - polytope.minimize(losses).value + 1e-6 <= 43


def three_layers(row):
    kernel = np.tile(row, (len(row), 2, 1))
    layout = oc.LayeredMDP.from_stationary(kernel, horizon=3, initial=row).layout
    return oc.LayeredMDP(layout, [kernel] * 2)


@pytest.mark.parametrize("kind", ["box", "l1"])
@pytest.mark.parametrize("solver", ["newton", "bregman"])
def test_a_set_of_zero_width_keeps_tiny_probabilities(kind, solver):
    mdp = three_layers([0.3, 0.7, 2.4e-20, 1e-40, 0])
    polytope, _ = plausible(kind, mdp, 0, np.random.default_rng(0))
    step = None
    for losses in np.random.default_rng(0).uniform(0, 30, (4, *mdp.layout.shape)):
        step = oc.solve(polytope, losses, eta=1, on="triples", previous=step, solver=solver)
        np.testing.assert_allclose(step.transitions, mdp.transitions, rtol=1e-9)


@pytest.mark.parametrize("radius", [0.4, 0.8, 1.2])
@pytest.mark.parametrize("seed", range(4))
def test_a_ball_that_can_just_empty_some_entries(radius, seed):
    mdp = three_layers([0.4, 0.4, 0.2, 0])
    polytope = oc.L1Polytope(mdp.transitions, [np.full((4, 2), radius)] * 2, mdp.layout)
    losses = np.random.default_rng(seed).uniform(0, 100, mdp.layout.shape)
    step = oc.solve(polytope, losses, eta=1, on="triples")
    assert step.residual <= 1e-9
    moved = np.abs(np.array(step.transitions) - mdp.transitions).sum(axis=-1)
    assert moved.max() <= radius + 1e-12


def test_a_pickled_learner_goes_on_with_the_same_policies():
    env = oc.load("riverswim", horizon=5)
    learner = oc.make_learner("uob-reps", env.mdp, episodes=100)
    oc.run(learner, env.mdp, env, episodes=10)
    copied = pickle.loads(pickle.dumps(learner))
    for one in (learner, copied):
        oc.run(one, env.mdp, env, episodes=40, seed=1)
    assert np.array_equal(copied.policy, learner.policy)


def test_a_mirror_step_on_triples_may_move_to_another_set():
    mdp, rng = random_model(1, horizon=3, holes=False), np.random.default_rng(0)
    wide, (narrow, rows) = plausible("box", mdp, 2, rng)[0], plausible("l1", mdp, 0.1, rng)
    first, second = rng.uniform(0, 3, (2, *mdp.layout.shape))
    previous = oc.solve(wide, first, eta=1, on="triples")
    step = oc.solve(narrow, second, eta=1, on="triples", previous=previous)
    q, triples, constraints = written_out(mdp.layout, rows)
    last = mdp.layout.layer(-1)
    divergence = cp.sum(cp.kl_div(q[last], previous.occupancy[last]))
    for (h, x, a), flow in triples.items():
        before = previous.occupancy[mdp.layout.offsets[h] + x, a] * previous.transitions[h][x, a]
        divergence += cp.sum(cp.kl_div(flow, before))
    minimum(cp.sum(cp.multiply(second, q)) + divergence, constraints)
    np.testing.assert_allclose(step.occupancy, q.value, atol=1e-4)
    np.testing.assert_allclose(np.exp(step.log_transitions[1]), step.transitions[1])


def test_a_known_support_keeps_a_set_sparse():
    mdp = oc.load("random", horizon=4, states=50, successors=2).mdp
    ball = oc.L1Polytope(mdp.transitions, 0.5, mdp.layout, support=mdp.transitions)
    step = oc.solve(ball, np.zeros(mdp.layout.shape), eta=1, on="triples")
    for chosen, true in zip(step.transitions, mdp.transitions, strict=True):
        assert sparse.issparse(chosen)
        assert np.array_equal(chosen.indices, true.indices)


ROW = np.array([[[0.5, 0.5], [0.1, 0.9]]])


def test_a_box_of_zero_width_is_not_empty_when_its_rows_nearly_sum_to_one():
    for factor in (1 - 9e-6, 1 + 9e-6):
        step = oc.solve(oc.BoxPolytope([ROW * factor], [ROW * factor]), np.eye(3, 2), eta=1)
        np.testing.assert_allclose(step.transitions[0], ROW)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: oc.BoxPolytope([ROW], [ROW[..., ::-1]]), "state 0 .* action 1 .* exceed upper"),
        (lambda: oc.BoxPolytope([ROW * 1.1], [ROW * 2]), "lower at state 0 .* sums to 1.1"),
        (lambda: oc.BoxPolytope([ROW * 0], [ROW * 0.9]), "upper at state 0 .* sums to 0.9"),
        (lambda: oc.L1Polytope([ROW], [[[0.1, -0.1]]]), "radius is -0.1 at state 0 .* action 1"),
        (lambda: oc.L1Polytope([ROW], [[[0.1]]]), "radius must be"),
        (lambda: oc.L1Polytope([ROW], 1, support=[ROW > 0.2]), "outside the support"),
        (lambda: oc.ConfidenceSet(oc.Layout([1, 2], 2), episodes=9, delta=1), "delta"),
        (lambda: oc.ConfidenceSet(oc.Layout([1, 2], 2), episodes=9, width_scale=0), "width_scale"),
        (lambda: oc.ConfidenceSet(random_model(0), episodes=9), "must not see the kernel"),
    ],
)
def test_an_empty_set_or_a_wrong_argument_is_refused(make, message):
    with pytest.raises(oc.InputError, match=message):
        make()


def test_sets_are_rebuilt_when_a_count_doubles():
    confidence = start = oc.ConfidenceSet(oc.Layout([1, 2], 2), episodes=100)
    rebuilt_at = []
    for t in range(1, 20):
        following = confidence.observe(oc.Episode([0, 1 + t % 2], [0, 0], [0, 0]))
        rebuilt_at += [t] * (following.epoch - confidence.epoch)
        confidence = following
    assert rebuilt_at == [1, 2, 4, 8, 16]
    assert (confidence.visits[0].tolist(), start.visits.sum()) == ([19, 0], 0)


def test_the_widths_follow_their_formulas():
    layout, counts = oc.Layout([1, 2], 2), [[[[3000, 1000], [0, 0]]]]
    log_term, top = np.log(100 * 6 / 0.05), [[1, 0], [1, 0], [1, 0]]

    def widest(**options):
        built = oc.ConfidenceSet(layout, episodes=100, **options).with_counts(counts)
        assert built.vacuous_share == 0.5
        assert built.polytope.upper_occupancy([[0, 1], [1, 0], [1, 0]])[2, 0] == 1
        return built.polytope.upper_occupancy(top)[2, 0] - 0.25

    bernstein = 2 * np.sqrt(0.25 * log_term / 3999) + 14 * log_term / (3 * 3999)
    assert widest() == pytest.approx(bernstein)
    assert widest(width_scale=0.1) == pytest.approx(bernstein / 10)
    assert widest(kind="l1") == pytest.approx(np.sqrt(4 * log_term / 4000) / 2)
    assert widest(width=lambda estimate, visits, log_term: 40 / visits) == pytest.approx(0.01)


@pytest.mark.parametrize("kind", ["box", "l1"])
def test_pairs_that_share_a_set_bound_the_occupancy_as_planning_does(kind):
    mdp = oc.load("random", horizon=4, states=3, actions=3).mdp
    rng = np.random.default_rng(0)
    seen = [rng.random(p.shape[:2])[..., None] < 0.5 for p in mdp.transitions]
    counts = [np.round(3000 * p) * some for p, some in zip(mdp.transitions, seen, strict=True)]
    polytope = oc.ConfidenceSet(mdp.layout, episodes=10, kind=kind).with_counts(counts).polytope
    net, policy = polytope.network, random_policy(mdp, rng)
    assert len(set(polytope._leaders[: net.n_moving_pairs])) < net.n_moving_pairs
    for sign, bound in ((1, polytope.lower_occupancy), (-1, polytope.upper_occupancy)):
        for x, reach in enumerate(bound(policy).sum(axis=1)):
            loss = sign * (net.pairs // mdp.n_actions == x).astype(float)
            values = passes.plan(
                net, polytope.row_sets, loss, NOTHING, policy.take(net.pairs), 1.0
            )[0]
            assert reach == pytest.approx(sign * net.initial @ values[: len(net.initial)])


def test_a_box_is_built_again_only_when_its_bounds_move():
    mdp = oc.load("random", horizon=3, states=3, actions=2).mdp
    empty = oc.ConfidenceSet(mdp.layout, episodes=10)
    few, many = (empty.with_counts(n * mdp.kernel) for n in (2, 5000))
    assert few.polytope is empty.polytope
    assert few.epoch == 1
    np.testing.assert_allclose(few.estimate.kernel.toarray(), mdp.kernel.toarray())
    assert many.vacuous_share == 0
    assert many.polytope.row_sets.upper.min() < 1
    assert many.with_counts(0 * mdp.kernel).polytope.row_sets.upper.min() == 1
