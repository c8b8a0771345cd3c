"""A stationary model stores its kernel once, and answers as if it had been unrolled."""

import tracemalloc

import numpy as np
import pytest

import occufrl as oc
from occufrl.storage.fingerprint import fingerprint


def ring(size=30, jumps=(0, 1, 5), horizon=60):
    """It starts in one state, so the first layers differ from those that repeat."""
    rng, kernel = np.random.default_rng(0), np.zeros((size, 3, size))
    for jump in jumps:
        kernel[np.arange(size), :, (np.arange(size) + jump) % size] = rng.random((size, 3)) ** 4
    available = rng.random((size, 3)) < 0.8
    available[:, 0] = True
    kernel /= kernel.sum(axis=2, keepdims=True)
    return oc.LayeredMDP.from_stationary(
        kernel, horizon=horizon, initial=np.eye(size)[0], available=available
    )


def dense(size=20, actions=3, horizon=12):
    kernel = np.random.default_rng(1).dirichlet(np.ones(size), (size, actions))
    return oc.LayeredMDP.from_stationary(kernel, horizon=horizon, initial=np.eye(size)[0])


def river():
    return oc.load("riverswim", states=40, horizon=100).mdp


def layer_by_layer(mdp):
    layout = mdp.layout
    return oc.LayeredMDP.from_layers(mdp.transitions, layout.initial, layout.available)


@pytest.mark.parametrize("make", [ring, dense, river])
@pytest.mark.parametrize("regularizer", ["shannon", "tsallis"])
@pytest.mark.parametrize("eta", [1, 3000])
def test_a_step_has_the_bits_of_the_unrolled_model(make, regularizer, eta):
    mdp = make()
    plain, losses = layer_by_layer(mdp), np.random.default_rng(2).random(mdp.layout.shape)
    assert len(mdp._folded.out_state) < len(plain.network.out_state) / 2
    ours, theirs = (
        oc.solve(oc.OccupancyPolytope(one), losses, eta=eta, regularizer=regularizer)
        for one in (mdp, plain)
    )
    np.testing.assert_array_equal(ours.log_occupancy, theirs.log_occupancy)
    assert (ours.residual, ours.iterations) == (theirs.residual, theirs.iterations)


def test_shares_that_are_not_kept_give_the_same_step():
    kernel = np.random.default_rng(1).dirichlet(np.ones(150), (150, 2))
    kernel[:, :, -1] = 1e-270
    kernel /= kernel.sum(axis=2, keepdims=True)
    mdp = oc.LayeredMDP.from_stationary(kernel, horizon=100, initial=np.eye(150)[0])
    losses = np.random.default_rng(2).random(mdp.layout.shape)
    ours, theirs = (
        oc.solve(oc.OccupancyPolytope(one), losses, eta=5) for one in (mdp, layer_by_layer(mdp))
    )
    np.testing.assert_array_equal(ours.log_occupancy, theirs.log_occupancy)
    assert ours.iterations == theirs.iterations


@pytest.mark.parametrize("mdp", [ring(), ring(jumps=(1, 3)), dense()], ids=["ring", "odd", "dense"])
def test_planning_learning_and_digests_match_the_unrolled_model(mdp):
    plain, losses = layer_by_layer(mdp), np.random.default_rng(2).random(mdp.layout.shape)
    np.testing.assert_allclose(mdp.values(None, losses), plain.values(None, losses), rtol=1e-14)
    policy = plain.best_policy(losses)
    np.testing.assert_array_equal(mdp.occupancy(policy), plain.occupancy(policy))
    ours, theirs = (
        oc.run(oc.make_learner("ftrl", one, episodes=9), one, losses, episodes=9)
        for one in (mdp, plain)
    )
    assert (ours.regret, ours.total_loss) == (theirs.regret, theirs.total_loss)
    for table in (plain.occupancy(policy), plain.occupancy(policy) + 0.1 * losses * mdp.reachable):
        misses = [oc.OccupancyPolytope(one).violation(table) for one in (mdp, plain)]
        assert misses[0] == pytest.approx(misses[1], abs=1e-14)
    assert fingerprint(mdp) == fingerprint(plain)
    assert repr(oc.OccupancyPolytope(mdp)) == repr(oc.OccupancyPolytope(plain))


def test_an_impossible_move_is_refused():
    mdp = ring()
    states = np.arange(60) * 30
    states[7] += 2
    with pytest.raises(oc.InputError, match="never leads to"):
        oc.make_learner("ftrl", mdp, episodes=9).update(
            oc.Episode(states, np.zeros(60, int), np.zeros(60))
        )


def test_a_dense_model_with_a_long_horizon_fits_in_a_gigabyte(tmp_path):
    losses = np.random.default_rng(2).random((200 * 500, 6))
    tracemalloc.start()
    try:
        oc.save(dense(500, 6, 200), tmp_path / "large.npz")
        mdp = oc.load(tmp_path / "large.npz").mdp
        step = oc.solve(oc.OccupancyPolytope(mdp), losses, eta=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1e9
    assert mdp.layout.stationary
    kernel = np.random.default_rng(1).dirichlet(np.ones(500), (500, 6)).reshape(3000, 500)
    q = step.occupancy.reshape(200, 500, 6)
    np.testing.assert_allclose(q[:-1].reshape(199, -1) @ kernel, q[1:].sum(axis=2), rtol=1e-12)
    v = step.multipliers.reshape(200, 500)
    slope = v[1:-1, :, None] - (
        losses.reshape(q.shape)[1:-1] + (v[2:] @ kernel.T).reshape(-1, 500, 6)
    )
    np.testing.assert_allclose(1 + np.log(q[1:-1]), slope, rtol=0, atol=1e-8)
    with pytest.raises(oc.InputError, match="each layer's transitions apart.*At this size"):
        mdp.to_networkx()


def test_the_usual_work_never_unrolls_the_kernel(monkeypatch, tmp_path):
    monkeypatch.setattr("occufrl._inputs.MAX_TRANSITIONS", 5000)
    mdp = dense()
    polytope, losses = oc.OccupancyPolytope(mdp), np.random.default_rng(2).random(mdp.layout.shape)
    first = oc.solve(polytope, losses, eta=1)
    oc.solve(polytope, losses, eta=1, regularizer="log-barrier", previous=first)
    oc.solve_many(polytope, [losses] * 4, eta=1)
    assert polytope.minimize(losses).value == pytest.approx(mdp.values(None, losses)[0])
    for name in ("ftrl", "ada-ftrl", "o-reps"):
        learner = oc.make_learner(name, mdp, episodes=4)
        oc.run(learner, mdp, losses, episodes=4)
        oc.save_learner(learner, tmp_path / "learner.npz")
        assert oc.load_learner(tmp_path / "learner.npz", mdp).rounds == 4
    results = oc.compare(mdp, adversary=losses, episodes=4, seeds=2, out=tmp_path / "runs")
    assert len(results.runs) == 2
    assert polytope.contains(first.occupancy)
    assert repr(mdp).endswith("transitions=13200)")
    with pytest.raises(oc.InputError, match="above the limit"):
        polytope.constraint_matrix()


def test_a_hard_step_needs_no_unrolled_kernel_either(monkeypatch):
    from occufrl_solvers.newton import layered

    losses = np.random.default_rng(2).random(ring().layout.shape)
    expected = oc.solve(oc.OccupancyPolytope(ring()), losses, eta=30, regularizer="tsallis")
    monkeypatch.setattr("occufrl._inputs.MAX_TRANSITIONS", 5000)
    monkeypatch.setitem(layered.METHODS, "newton-krylov", lambda problem: iter(()))  # it stalls
    step = oc.solve(
        oc.OccupancyPolytope(ring()), losses, eta=30, regularizer="tsallis", solver="newton"
    )
    np.testing.assert_allclose(step.log_occupancy, expected.log_occupancy, rtol=0, atol=1e-8)
    assert step.method == "continuation"
