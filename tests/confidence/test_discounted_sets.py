"""Boxes and balls with a discount, against cvxpy models and value iteration written here."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

import occufrl as oc

S, A, GAMMA, WIDTH, RADIUS = 4, 2, 0.9, 0.1, 0.3
RNG = np.random.default_rng(0)
KERNEL, LOSSES = RNG.dirichlet(np.full(S, 0.5), (S, A)), RNG.random((S, A))
MDP = oc.StationaryMDP(KERNEL, [0.5, 0.5, 0, 0], discount=GAMMA)
POLYTOPES = {
    "box": oc.BoxPolytope(KERNEL - WIDTH, KERNEL + WIDTH, MDP.layout),
    "ball": oc.L1Polytope(KERNEL, RADIUS, MDP.layout),
}
both = pytest.mark.parametrize("kind", POLYTOPES)


def flows(kind):
    """q(x,a,x′) as an (S·A, S) variable, q(x,a), and their constraints."""
    z = cp.Variable((S * A, S), nonneg=True)
    q = cp.sum(z, axis=1)
    spread = cp.reshape(q, (S * A, 1), order="C") @ np.ones((1, S))
    off = cp.abs(z - cp.multiply(spread, KERNEL.reshape(-1, S)))
    near = off <= WIDTH * spread if kind == "box" else cp.sum(off, axis=1) <= RADIUS * q
    leaving = np.kron(np.eye(S), np.ones(A)) @ q
    return z, q, [near, leaving == MDP.layout.initial + GAMMA * cp.sum(z, axis=0)]


def least(objective, constraints):
    return cp.Problem(cp.Minimize(objective), constraints).solve(solver="CLARABEL")


def worst_expectation(kind, row, values):
    """By a linear program in what is added to the row and what is taken from it."""
    most = WIDTH if kind == "box" else 1
    bounds = [(0, most)] * S + [(0, min(most, p)) for p in row]
    total = [RADIUS if kind == "ball" else 2]
    signs = np.repeat([1.0, -1.0], S)
    found = linprog(-signs * np.tile(values, 2), [signs**2], total, [signs], [0], bounds)
    return row @ values - found.fun


@both
def test_optimistic_planning_is_the_linear_program(kind):
    polytope, (_, q, constraints) = POLYTOPES[kind], flows(kind)
    plan = polytope.minimize(LOSSES)
    assert plan.value == pytest.approx(least(LOSSES.ravel() @ q, constraints))
    chosen = oc.StationaryMDP(plan.transitions, MDP.layout.initial, discount=GAMMA)
    assert polytope.covers(chosen)
    assert np.allclose(chosen.occupancy(plan.policy), plan.occupancy)
    table, own = polytope.to_cvxpy()
    assert least(cp.sum(cp.multiply(table, LOSSES)), own) == pytest.approx(plan.value)

    cost = 1 - LOSSES
    limit = (cost * plan.occupancy).sum() - 0.5
    within = polytope.minimize(LOSSES, constraints=[oc.Budget(cost, limit)])
    kept = cost.ravel() @ q <= limit
    assert within.value == pytest.approx(least(LOSSES.ravel() @ q, [*constraints, kept]))
    assert within.budget_multipliers[0] == pytest.approx(kept.dual_value, rel=1e-4)


@both
def test_pessimistic_planning_meets_the_robust_bellman_equation(kind):
    plan = POLYTOPES[kind].minimize(LOSSES, pessimistic=True)
    worst = oc.StationaryMDP(plan.transitions, MDP.layout.initial, discount=GAMMA)
    values = worst.values(plan.policy, LOSSES)
    onward = [[worst_expectation(kind, row, values) for row in rows] for rows in KERNEL]
    assert np.allclose((LOSSES + GAMMA * np.array(onward)).min(axis=1), values)
    assert plan.value == pytest.approx(MDP.layout.initial @ values)


@both
def test_membership_and_occupancy_bounds(kind):
    polytope, policy = pickle.loads(pickle.dumps(POLYTOPES[kind])), MDP.uniform_policy
    other = oc.StationaryMDP(np.roll(KERNEL, 1, axis=2), MDP.layout.initial, discount=GAMMA)
    assert (polytope.covers(MDP), polytope.covers(other)) == (True, False)
    assert polytope.contains(MDP.occupancy(policy))
    assert not polytope.contains(0.9 * MDP.occupancy(policy))
    _, q, constraints = flows(kind)
    constraints.append(q[::2] == q[1::2])
    assert polytope.lower_occupancy(policy)[2, 0] == pytest.approx(least(q[4], constraints))
    assert polytope.upper_occupancy(policy)[2, 0] == pytest.approx(-least(-q[4], constraints))


@both
def test_the_steps_agree_with_a_model_written_here(kind):
    polytope, (z, q, constraints) = POLYTOPES[kind], flows(kind)
    for on, variable in (("triples", z), ("pairs", q)):
        least(3 * LOSSES.ravel() @ q - cp.sum(cp.entr(variable)), constraints)
        step = oc.solve(polytope, LOSSES, eta=3, on=on)
        assert np.allclose(step.occupancy.ravel(), q.value, atol=1e-3)
        assert (step.solver == "newton") == (on == "triples")
    limit = 0.8 * q.value[0]
    least(3 * LOSSES.ravel() @ q - cp.sum(cp.entr(z)), [*constraints, q[0] <= limit, q[3] == 0])
    losses, budget = LOSSES.copy(), oc.Budget(np.eye(1, S * A).reshape(S, A), limit)
    losses[1, 1] = np.inf
    step = oc.solve(polytope, losses, eta=3, on="triples", constraints=[budget])
    assert np.allclose(step.occupancy.ravel(), q.value, atol=1e-3)


@pytest.mark.parametrize(("discount", "eta"), [(0.9, 1), (0.99, 30), (0.9, 3000)])
def test_a_box_of_no_width_gives_the_known_step_at_rare_states_too(discount, eta):
    env = oc.load("riverswim", states=12, discount=discount)
    kernel, losses = env.mdp.kernel, 1 - env.losses
    step = oc.solve(oc.BoxPolytope(kernel, kernel, env.mdp.layout), losses, eta=eta, on="triples")
    # The entropy of the triples is that of the pairs, plus each row's own.
    rows = sparse.csr_array((kernel.data * np.log(kernel.data), kernel.indices, kernel.indptr))
    own = rows.sum(axis=1).reshape(losses.shape)
    known = oc.solve(oc.OccupancyPolytope(env.mdp), losses + own / eta, eta=eta)
    assert np.allclose(step.log_occupancy, known.log_occupancy, rtol=1e-7, atol=1e-6)


@pytest.mark.parametrize("on", ["pairs", "triples"])
def test_causal_entropy_on_a_box_of_no_width_is_soft_value_iteration(on):
    values, own = np.zeros(S), (on == "triples") * (KERNEL * np.log(KERNEL)).sum(axis=2)
    for _ in range(400):
        weights = np.exp(-LOSSES - own - GAMMA * KERNEL @ values)
        values = -np.log(weights.sum(axis=1))
    box = oc.BoxPolytope(KERNEL, KERNEL, MDP.layout)
    step = oc.solve(box, LOSSES, eta=1, regularizer=oc.CausalEntropy(), on=on)
    assert np.allclose(step.policy, weights * np.exp(values)[:, None], atol=1e-3)


def test_a_state_without_actions_is_avoided_where_the_set_allows():
    losses = LOSSES.copy()
    losses[3] = np.inf
    vacuous = oc.BoxPolytope(0 * KERNEL, 1 + KERNEL, MDP.layout)
    assert vacuous.minimize(losses).occupancy[3].sum() == 0
    with pytest.raises(oc.InputError, match="no policy avoids"):
        vacuous.minimize(losses, pessimistic=True)


@pytest.mark.parametrize("kind", ["box", "l1", "beta"])
def test_a_set_from_counts_covers_and_shrinks(kind):
    empty = oc.ConfidenceSet(MDP.layout, episodes=100, kind=kind)
    seen = empty.observe(oc.Episode([0, 2, 2], [1, 0, 1], [0, 0, 0]))
    assert seen.visits.tolist() == [[0, 1], [0, 0], [1, 0], [0, 0]]
    tight = empty.with_counts(np.random.default_rng(1).multinomial(10**6, KERNEL))
    assert tight.covers(MDP)
    best = oc.OccupancyPolytope(MDP).minimize(LOSSES).value
    ends = [tight.polytope.minimize(LOSSES, pessimistic=p).value for p in (False, True)]
    assert best - 0.1 < ends[0] < best < ends[1] < best + 0.1
    assert np.allclose(tight.estimate.kernel.toarray(), KERNEL.reshape(-1, S), atol=3e-3)


def test_a_goal_is_refused():
    layout = oc.load("riverswim", goal=5).mdp.layout
    with pytest.raises(oc.InputError, match="a discount and no goal"):
        oc.ConfidenceSet(layout, episodes=9)
