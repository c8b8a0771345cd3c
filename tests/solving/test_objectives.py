"""Steps that are not separable, against soft value iteration and cvxpy models of their own."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import logsumexp

import occufrl as oc
from occufrl.solving import Solver
from occufrl.solving.registry import as_solver
from reference import cvxpy_step, dense_kernel, random_model, random_policy

CAUSAL, ON_STATES = oc.CausalEntropy(), oc.OnStates(oc.Shannon())
MDP = random_model(1, horizon=4)
POLYTOPE, SHAPE = oc.OccupancyPolytope(MDP), MDP.layout.shape
RNG = np.random.default_rng(0)
LOSSES, EFFORT = RNG.random((2, *SHAPE))
EXPERT, FEATURES = MDP.occupancy(random_policy(MDP, RNG)), RNG.normal(size=(*SHAPE, 3))
OBJECTIVES = {
    "divergence": oc.objectives.Divergence(EXPERT),
    "likelihood": oc.objectives.Divergence(EXPERT * (LOSSES < 0.8), reverse=True),
    "distance": oc.objectives.Distance(EXPERT.sum(axis=1), weight=3),
    "features": oc.objectives.FeatureMatching(FEATURES, [0.5, 0.0, -1.0]),
    "d-optimal": oc.objectives.DOptimal(FEATURES),
    "a-optimal": oc.objectives.AOptimal(FEATURES[:, 0], ridge=0.1),
}


def masses(q, used):
    states = np.nonzero(used)[0]
    return (np.unique(states)[:, None] == states) @ q


def causal_form(q, used):
    states = np.nonzero(used)[0]
    return cp.sum(cp.rel_entr(q, (states[:, None] == states) @ q))


def as_table(q, used):
    return cp.reshape(np.eye(used.size)[:, used.ravel()] @ q, used.shape, order="C")


def around(mdp, width):
    lower = [(layer - width).clip(0) for layer in mdp.transitions]
    return oc.BoxPolytope(
        lower, [(layer + width).clip(0, 1) for layer in mdp.transitions], mdp.layout
    )


@pytest.mark.parametrize("eta", [0.5, 1e3])
def test_causal_entropy_is_soft_value_iteration(eta):
    values = np.zeros(MDP.n_states)
    for _ in range(MDP.horizon):
        logits = np.where(MDP.layout.available, -eta * LOSSES - dense_kernel(MDP) @ values, -np.inf)
        values = -logsumexp(logits, axis=1)
    step, seen = oc.solve(POLYTOPE, LOSSES, eta=eta, regularizer=CAUSAL), MDP.reachable.any(axis=1)
    assert np.allclose(step.policy[seen], np.exp(logits + values[:, None])[seen], 1e-9, 1e-300)
    assert np.allclose(step.multipliers[seen], values[seen], rtol=1e-9)
    assert step.iterations == 1


@pytest.mark.parametrize("solver", ["newton", "clarabel"])
@pytest.mark.parametrize("budget", [False, True])
@pytest.mark.parametrize(
    ("regularizer", "penalty"),
    [
        (CAUSAL, causal_form),
        (2 * CAUSAL + oc.Tsallis(), lambda *z: 2 * causal_form(*z) - 2 * cp.sum(cp.sqrt(z[0]))),
        (ON_STATES, lambda *z: -cp.sum(cp.entr(masses(*z)))),
        (ON_STATES + 0.1 * CAUSAL, lambda *z: 0.1 * causal_form(*z) - cp.sum(cp.entr(masses(*z)))),
        (
            oc.OnStates("log-barrier") + oc.Euclidean(),
            lambda *z: cp.sum_squares(z[0]) / 2 - cp.sum(cp.log(masses(*z))),
        ),
    ],
    ids=["causal", "tsallis", "states", "both", "euclidean"],
)
def test_coupled_regularizers_match_cvxpy(regularizer, penalty, budget, solver):
    limit = POLYTOPE.minimize(EFFORT).value + (0.1 if budget else 9)
    wanted, least = cvxpy_step(
        MDP, 2 * LOSSES, penalty, lambda q, used: [EFFORT[used] @ q <= limit]
    )
    constraints = [oc.Budget(EFFORT, limit)] * budget
    step = oc.solve(
        POLYTOPE, LOSSES, eta=2, regularizer=regularizer, constraints=constraints, solver=solver
    )
    q, used = step.occupancy, MDP.reachable
    excess = 2 * (LOSSES * q).sum() + penalty(cp.Constant(q[used]), used).value - least
    assert -1e-7 <= excess <= step.gap + 1e-7
    assert np.allclose(q, wanted, atol=1e-4)


@pytest.mark.parametrize("eta", [1.0, 300.0])
@pytest.mark.parametrize("f", OBJECTIVES.values(), ids=OBJECTIVES)
def test_shipped_objectives_match_their_cvxpy_forms(f, eta):
    step = oc.solve(POLYTOPE, LOSSES, eta=eta, objective=lambda q: f(q))
    wanted, _ = cvxpy_step(
        MDP, LOSSES, lambda q, used: f.to_cvxpy(as_table(q, used)) - cp.sum(cp.entr(q)) / eta
    )
    assert step.residual <= 1e-9 and np.allclose(step.occupancy, wanted, atol=1e-4)
    assert f(EXPERT)[0] == pytest.approx(f.to_cvxpy(cp.Constant(EXPERT)).value, abs=1e-12)


def test_a_divergence_is_right_at_the_rarest_pair():
    """η(⟨q, L⟩ + KL(q‖expert)) + Σ q ln q is a separable step with 1 + η times Shannon."""
    step = oc.solve(POLYTOPE, 100 * LOSSES, eta=500, objective=OBJECTIVES["divergence"])
    tilted = 100 * LOSSES - np.log(np.where(MDP.reachable, EXPERT, 1))
    wanted = oc.solve(POLYTOPE, tilted, eta=500 / 501).log_occupancy[MDP.reachable]
    assert wanted.min() < -40
    assert np.allclose(step.log_occupancy[MDP.reachable], wanted, rtol=0, atol=1e-8)


def test_a_target_is_averaged_over_time_by_label():
    mdp = oc.load("riverswim", horizon=5).mdp
    q, target = mdp.occupancy(mdp.layout.uniform_policy), np.arange(6) / 15
    value, gradient = oc.objectives.Distance(target, averaged_over=mdp.layout)(q)
    miss = q.reshape(5, 6, 2).sum(axis=2).mean(axis=0) - target
    assert np.isclose(value, miss @ miss / 2)
    assert np.allclose(gradient.reshape(5, 6, 2), miss[:, None] / 5)
    assert oc.objectives.Divergence(q, averaged_over=mdp.layout)(q)[0] == pytest.approx(0)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda q: ((q**2).sum(), q), "does not match"),
        (lambda q: ((q**2).sum(), -2 * q), "does not match"),
        (lambda q: ((q**2).sum(), 2.01 * q), "does not match"),
        (lambda q: (-(q**2).sum(), -2 * q), "not convex"),
        (lambda q: (q**2).sum(), "must return"),
        (lambda q: (0.0, q.ravel()), "gradient of shape"),
        (lambda q: (np.nan, q), "value is nan"),
        (oc.objectives.Divergence(EXPERT * (LOSSES < 0.5)), "the target is 0"),
        (oc.objectives.Distance(EXPERT[1:]), "does not fit"),
        (oc.objectives.Distance, "must be a function"),
    ],
)
def test_a_wrong_objective_is_refused(f, message):
    with pytest.raises(oc.InputError, match=message):
        oc.solve(POLYTOPE, LOSSES, eta=1.0, objective=f)


@pytest.mark.parametrize(
    "options", [{"regularizer": CAUSAL}, {"objective": OBJECTIVES["features"]}]
)
def test_a_plug_in_cannot_ignore_what_is_not_separable(options):
    class Ignorant(Solver):
        name, criterion = "ignorant", "residual"

        def solve(self, problem):
            plain = problem._replace(objective=None, regularizer=oc.Shannon())
            yield next(as_solver("newton").solve(plain))

    with pytest.raises(oc.InputError, match="ignorant cannot take"):
        oc.solve(POLYTOPE, LOSSES, eta=1.0, solver=Ignorant(), **options)
    Ignorant.separable_only = False
    for Ignorant.criterion in ("residual", "gap"):
        with pytest.raises(oc.SolverError, match="above tol"):
            oc.solve(POLYTOPE, LOSSES, eta=1.0, solver=Ignorant(), **options)


@pytest.mark.parametrize("regularizer", [oc.Shannon(), CAUSAL, CAUSAL + ON_STATES + oc.Tsallis()])
def test_previous_is_a_step_or_an_occupancy(regularizer):
    options = {"eta": 2.0, "regularizer": regularizer}
    first, both = (oc.solve(POLYTOPE, losses, **options) for losses in (LOSSES, LOSSES + EFFORT))
    for previous in (first, first.occupancy):
        step = oc.solve(POLYTOPE, EFFORT, previous=previous, **options)
        assert np.allclose(step.occupancy, both.occupancy, rtol=1e-7, atol=0)
    with pytest.raises(oc.InputError, match="previous has a zero"):
        oc.solve(POLYTOPE, EFFORT, previous=POLYTOPE.minimize(LOSSES).occupancy, **options)
    with pytest.raises(oc.InputError, match="cannot be negative"):
        oc.solve(POLYTOPE, EFFORT, previous=-EXPERT, **options)


def test_weights_belong_to_states():
    by_state = np.linspace(1, 2, SHAPE[0])[:, None] + np.zeros(SHAPE)
    step = oc.solve(POLYTOPE, LOSSES, eta=1 / by_state, regularizer=CAUSAL)

    def penalty(q, used):
        states = np.nonzero(used)[0]
        return by_state[used] @ cp.rel_entr(q, (states[:, None] == states) @ q)

    assert np.allclose(step.occupancy, cvxpy_step(MDP, LOSSES, penalty)[0], atol=1e-5)
    with pytest.raises(oc.InputError, match="all the actions"):
        oc.solve(POLYTOPE, LOSSES, eta=1.0, regularizer=(1 + EFFORT) * CAUSAL)
    with pytest.raises(oc.InputError, match="OnStates takes"):
        oc.OnStates(CAUSAL)
    oc.check_regularizer(CAUSAL + ON_STATES)


@pytest.mark.parametrize(
    "options",
    [
        {"regularizer": CAUSAL},
        {"regularizer": CAUSAL + oc.Shannon()},
        {"regularizer": CAUSAL + ON_STATES, "on": "triples"},
        {"objective": OBJECTIVES["features"], "on": "triples"},
        {"objective": OBJECTIVES["distance"]},
    ],
    ids=str,
)
def test_confidence_polytopes_match_the_conic_solver(options):
    box = around(random_model(1, horizon=4, holes=False), 0.2)
    step, conic = (
        oc.solve(box, LOSSES, eta=3, solver=s, **options) for s in ("newton", "clarabel")
    )
    assert np.allclose(step.occupancy, conic.occupancy, atol=1e-4)
    assert step.residual <= 1e-6


def test_discounted_causal_entropy_is_soft_value_iteration():
    kernel = np.random.default_rng(1).dirichlet(np.ones(SHAPE[0]) / 3, SHAPE)
    polytope = oc.OccupancyPolytope(oc.StationaryMDP(kernel, kernel[0, 0], discount=0.9))
    values = np.zeros(SHAPE[0])
    for _ in range(400):
        logits = -5 * LOSSES - 0.9 * kernel @ values
        values = -logsumexp(logits, axis=1)
    step = oc.solve(polytope, LOSSES, eta=5.0, regularizer=CAUSAL)
    assert np.allclose(step.policy, np.exp(logits + values[:, None]), rtol=1e-8)
    for options in ({"regularizer": ON_STATES}, {"objective": OBJECTIVES["features"]}):
        ours, conic = (
            oc.solve(polytope, LOSSES, eta=1, solver=s, **options) for s in ("newton", "clarabel")
        )
        assert np.allclose(ours.occupancy, conic.occupancy, atol=1e-3)


def test_forbidden_actions_stay_out_and_steps_still_pickle():
    losses = LOSSES.copy()
    losses[tuple(np.argwhere(MDP.reachable & (MDP.reachable.sum(1) > 1)[:, None])[0])] = np.inf
    options = {"eta": 2.0, "regularizer": CAUSAL, "objective": lambda q: OBJECTIVES["distance"](q)}
    step, dear = (oc.solve(POLYTOPE, table, **options) for table in (losses, losses.clip(0, 100)))
    assert np.allclose(step.occupancy, dear.occupancy) and not step.occupancy[losses > 1].any()
    assert np.allclose(step.derivative(EFFORT), dear.derivative(EFFORT))
    assert np.array_equal(pickle.loads(pickle.dumps(step)).policy, step.policy)


@pytest.mark.parametrize(
    ("regularizer", "share"),
    [(CAUSAL, 1 / 11), (ON_STATES + oc.Shannon(), 1 / (1 + 10 ** (1 / 3)))],
    ids=repr,
)
def test_a_forbidden_action_still_counts_in_the_previous_step(regularizer, share):
    mdp = oc.LayeredMDP.from_layers([np.eye(2)[None]])
    losses, polytope = np.array([[0, 0], [0, np.inf], [0, 0]]), oc.OccupancyPolytope(mdp)
    options = {"previous": mdp.occupancy([[0.5, 0.5], [0.1, 0.9], [0.5, 0.5]]), "eta": 1}
    for table in losses, losses.clip(0, 200):
        step = oc.solve(polytope, table, regularizer=regularizer, **options)
        assert step.policy[0, 0] == pytest.approx(share, abs=1e-7)
