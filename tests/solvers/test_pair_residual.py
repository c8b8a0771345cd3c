"""The residual on pairs, against a check in 50 digits that shares no code with it."""

import warnings

import mpmath as mp
import numpy as np
import pytest
from test_pairs import BASIC, KINDS, Instance, awkward, compiled, river

import occufrl as oc
from occufrl.solving import Answer
from occufrl.solving.posing import pose

# φ′ and qφ″.
LAWS = {
    "shannon": lambda q: (1 + mp.log(q), 1),
    "tsallis": lambda q: (-1 / mp.sqrt(q), 0.5 / mp.sqrt(q)),
    "log-barrier": lambda q: (-1 / q, 1 / q),
    "tsallis:0.05": lambda q: (-(q**-0.95) / 19, q**-0.95 / 20),
}


def capacity(instance, h, x, a, p, j, k):
    """The mass that the row can move from j to k, if it is more than rounding."""
    centre, width = instance.centre[h][x, a], instance.widths[h][x, a]
    if instance.kind == "box":
        lower, upper = max(centre[j] - width[j], 0), min(centre[k] + width[k], 1)
        give, room = p[j] - lower * (1 + 1e-13), upper - p[k]
    else:
        slack = (width - sum(abs(one - c) for one, c in zip(p, centre, strict=True))) / 2
        give, room = p[j], slack + max(p[j] - centre[j], 0) + max(centre[k] - p[k], 0)
    return min(give, room) if room > 1e-13 else 0


@mp.workdps(50)
def optimality_error(instance, cost, name, step):
    """The worst relative miss of a flow equation, of stationarity, or of a row's optimality."""
    layout, exp = instance.mdp.layout, np.frompyfunc(mp.exp, 1, 1)
    q, worst = exp(step.log_occupancy), 0
    mass, values, scales = q.sum(axis=1), np.zeros(len(q), object), np.zeros(len(q), object)
    for h in reversed(range(layout.horizon)):
        moving, first = h + 1 < layout.horizon, layout.layer(h).start
        if moving:
            rows, after = exp(step.log_transitions[h]), layout.layer(h + 1)
            inflow = (q[layout.layer(h), :, None] * rows).sum(axis=(0, 1))
            live, v, m = np.flatnonzero(mass[after]), values[after], mass[after]
            worst = max(worst, *abs(inflow[live] / m[live] - 1))
        for x in first + np.flatnonzero(mass[layout.layer(h)]):
            actions = np.flatnonzero(q[x])
            slopes, curvatures = np.array([LAWS[name](q[x, a]) for a in actions]).T
            totals = cost[x, actions] + slopes + (rows[x - first, actions] @ v if moving else 0)
            values[x], scales[x] = q[x, actions] @ totals / mass[x], min(curvatures)
            worst = max(worst, *abs((totals - values[x]) / curvatures))
            for a in actions if moving else ():
                p, allowed = rows[x - first, a], np.flatnonzero(instance.support[h][x - first, a])
                for j, k in ((j, k) for j in allowed for k in allowed if v[j] > v[k]):
                    tie = (v[j] - v[k]) / (scales[after][j] + scales[after][k])
                    moved = capacity(instance, h, x - first, a, p, j, k) if tie > worst else 0
                    lighter = min(m[j], m[k]) if moved > 1e-13 else m[j]
                    worst = max(worst, min(tie, q[x, a] * moved / lighter))
    return float(worst)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", BASIC)
def test_is_right_at_every_pair_and_transition(kind, name):
    for seed, (width, eta) in enumerate([(0.02, 30), (0.3, 30), (0.02, 3000), (0.3, 3000)]):
        instance, losses = awkward(200 + seed, kind, width, horizon=5, keep_support=seed % 2)
        step = compiled(instance.polytope, losses, eta=eta, regularizer=name, tol=1e-6)
        assert optimality_error(instance, eta * losses, name, step) < 1e-6


def test_an_answer_with_a_small_gap_that_is_wrong_at_rare_states_is_rejected():
    instance = river("box", 0.3, horizon=8)
    losses = np.random.default_rng(0).random(instance.mdp.layout.shape)
    right = compiled(instance.polytope, losses, eta=100)
    conic = oc.solve(instance.polytope, losses, eta=100, solver="clarabel")
    np.testing.assert_allclose(conic.occupancy, right.occupancy, atol=1e-4)
    assert optimality_error(instance, 100 * losses, "shannon", right) < 1e-6
    assert optimality_error(instance, 100 * losses, "shannon", conic) > 0.1
    assert conic.residual > 0.1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("stray", [1e-8, 1e-30, 1e-60])
def test_a_tiny_share_of_a_heavy_row_cannot_swamp_a_rare_state(kind, stray):
    half = [np.full((1, 1, 2), 0.5)]
    ball, box = oc.L1Polytope(half, 2.0), oc.BoxPolytope([0 * half[0]], [2 * half[0]])
    problem = pose(box if kind == "box" else ball, [[0], [0], [100]], 1.0, "shannon")

    def residual(share):
        answer = Answer(np.zeros(3), np.zeros(3), 0, np.array([np.log1p(-share), np.log(share)]))
        return problem.geometry.certify(problem.cost, problem.regularizer, answer).residual

    assert residual(np.exp(-100)) < 1e-12
    assert residual(stray) > 0.5


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", BASIC)
def test_a_huge_loss_leaves_the_other_pairs_as_they_were(kind, name):
    instance, losses = awkward(210, kind, 0.1)
    forbidden = np.zeros(losses.shape, dtype=bool)
    forbidden[::3, 0] = True
    with warnings.catch_warnings(action="error"):
        large, huge = (
            compiled(instance.polytope, np.where(forbidden, size, losses), eta=3, regularizer=name)
            for size in (1e7, 1e30)
        )
    np.testing.assert_allclose(
        huge.log_occupancy[~forbidden], large.log_occupancy[~forbidden], atol=1e-4
    )


@pytest.mark.parametrize("kind", KINDS)
def test_mirror_steps_in_a_set_of_width_1e_9_add_up(kind):
    instance, losses = awkward(220, kind, 1e-9)
    step = None
    for _ in range(3):
        step = compiled(instance.polytope, losses, eta=10, previous=step, tol=1e-6)
    known = compiled(instance.polytope, losses, eta=30)
    np.testing.assert_allclose(step.occupancy, known.occupancy, atol=1e-6)


def behind_rare_gates(seed, kind, width, gates, chance=1e-176):
    """Two halves of three states. Only `gates` moves of this chance in a row enter the second."""
    rng, centre, widths = np.random.default_rng(seed), [], []
    for h in range(gates + 3):
        rows = np.zeros((6 if h else 1, 2, 6))
        rows[..., :3] = rng.dirichlet(np.ones(3), rows.shape[:2])
        second = slice(3 if h else 0, None)
        rows[second, :, 3:] = rng.dirichlet(np.ones(3), rows[second].shape[:2])
        rows[second, :, 3:] *= chance if h < gates else 1
        centre.append(rows / rows.sum(axis=2, keepdims=True))
        widths.append(np.full(rows.shape[:2], width))
        widths[h][second] *= h >= gates
    mdp, support = oc.LayeredMDP.from_layers(centre), [rows > 0 for rows in centre]
    if kind == "l1":
        polytope = oc.L1Polytope(centre, widths, mdp.layout, support)
    else:
        widths = [rows * width for rows in centre]
        polytope = oc.BoxPolytope(
            [p - w for p, w in zip(centre, widths, strict=True)],
            [(p + w).clip(0, 1) for p, w in zip(centre, widths, strict=True)],
        )
    return Instance(mdp, kind, centre, widths, support, polytope), rng.random(mdp.layout.shape)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["log-barrier", "tsallis:0.05", "tsallis"])
@pytest.mark.parametrize(("width", "gates", "eta"), [(0.0, 2, 1), (0.9, 1, 3000), (0.5, 5, 30)])
def test_is_right_where_the_slope_overflows(kind, name, width, gates, eta):
    instance, losses = behind_rare_gates(gates, kind, width, gates)
    step = compiled(instance.polytope, losses, eta=eta, regularizer=name)
    assert step.log_occupancy[-1].max() < np.log(1e-170) * gates
    assert max(step.residual, optimality_error(instance, eta * losses, name, step)) < 1e-6
    assert step.gap < 1e-5
    assert gates < 5 or step.method == "rescaled proximal point"
    if kind == "box":  # the rarer a state, the more that ψ wants it
        assert step.transitions[0][0, :, 3:] == pytest.approx(
            (1 + width) * instance.centre[0][0, :, 3:], rel=1e-9, abs=0
        )


@pytest.mark.parametrize("kind", KINDS)
def test_a_wrong_row_is_seen_where_the_slope_overflows(kind):
    instance, losses = behind_rare_gates(0, kind, 0.5, 2)
    right = compiled(instance.polytope, losses, eta=1, regularizer="log-barrier").point
    problem, net = pose(instance.polytope, losses, 1, "log-barrier"), instance.polytope.network
    last_row = net.sources() == net.n_moving_pairs - 1
    rows = np.where(last_row, np.log(net.out_probability), right.log_transitions)
    answer = Answer(right.log_policy, right.multipliers, 0, rows)
    assert problem.geometry.certify(problem.cost, problem.regularizer, answer).residual > 1e-3


@pytest.mark.parametrize(("kind", "gates", "chance"), [("l1", 3, 1e-6), ("box", 1, 1e-20)])
@pytest.mark.parametrize("name", ["log-barrier", "tsallis:0.05"])
def test_is_right_where_no_plausible_kernel_evens_out_the_masses(name, kind, gates, chance):
    for seed in (75, 90):
        instance, losses = behind_rare_gates(seed, kind, 0.3, gates, chance)
        step = compiled(instance.polytope, losses, eta=1, regularizer=name, tol=1e-6)
        assert optimality_error(instance, losses, name, step) < 1e-6
