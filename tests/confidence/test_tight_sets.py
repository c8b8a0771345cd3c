"""Intervals that hold at all times, pooled counts, and sets from logs."""

import mpmath
import numpy as np
import pandas as pd
import pytest

import occufrl as oc
from occufrl.confidence.mixture import mixture_interval

RIVER = oc.load("riverswim", states=3, horizon=5)
LAYOUT = RIVER.mdp.layout
LAYERED = oc.load("random", horizon=3, states=2, actions=2).mdp


def walks(mdp, episodes, seed=0):
    """Uniform play, drawn without the library's samplers."""
    rng, rows = np.random.default_rng(seed), mdp.kernel.toarray().cumsum(axis=1)
    actions = rng.integers(mdp.n_actions, size=(episodes, mdp.horizon))
    states = np.zeros_like(actions)
    for h in range(mdp.horizon - 1):
        row = rows[states[:, h] * mdp.n_actions + actions[:, h]]
        states[:, h + 1] = (row < rng.random((episodes, 1))).sum(axis=1)
    return [oc.Episode(x, a, np.zeros(mdp.horizon)) for x, a in zip(states, actions, strict=True)]


def log_of(layout, episodes):
    rows = [
        (number, h, layout.state_labels[x], layout.action_labels[a])
        for number, episode in enumerate(episodes)
        for h, (x, a) in enumerate(zip(episode.states, episode.actions, strict=True))
    ]
    return pd.DataFrame(rows, columns=["episode", "step", "state", "action"])


def same_bounds(one, other):
    pairs = zip(one.polytope.row_sets, other.polytope.row_sets, strict=True)
    return all(np.array_equal(ours, theirs) for ours, theirs in pairs)


@pytest.mark.parametrize(
    ("k", "n"), [(0, 1), (1, 1), (3, 10), (0, 10**6), (1, 10**8), (10**8, 3e8)]
)
def test_the_ends_solve_the_mixture_equation(k, n):
    lower, upper = (end.item() for end in mixture_interval(np.r_[k * 1.0], np.r_[n * 1.0], 1e-4))
    with mpmath.workdps(40):
        level = mpmath.log(1e-4 * mpmath.beta(k + 0.5, n - k + 0.5) / mpmath.pi)
        for p, trivial in ((lower, k == 0), (upper, k == n)):
            if trivial:
                assert p == k / n
            else:
                assert abs(k * mpmath.log(p) + (n - k) * mpmath.log1p(-p) - level) < 1e-4
    assert lower <= k / n <= upper


@pytest.mark.parametrize("p", [0.02, 0.5])
def test_an_interval_holds_at_all_times_and_is_not_idle(p):
    hits = (np.random.default_rng(0).random((1000, 300)) < p).cumsum(axis=1)
    trials = np.broadcast_to(np.arange(1.0, 301), hits.shape)
    lower, upper = mixture_interval(hits.ravel() * 1.0, trials.ravel(), 0.2)
    missed = ((p < lower) | (p > upper)).reshape(hits.shape).any(axis=1).mean()
    assert 0.02 < missed < 0.2


@pytest.mark.parametrize(("kind", "pooled"), [("beta", False), ("beta", True), ("box", True)])
def test_sets_cover_throughout_at_their_rate_and_scaled_ones_do_not(kind, pooled):
    def covers_throughout(seed, scale):
        options = {"kind": kind, "pooled": pooled, "delta": 0.2, "width_scale": scale}
        empty = oc.ConfidenceSet(LAYOUT, episodes=400, **options)
        episodes, counts = walks(RIVER.mdp, 400, seed), np.zeros((4, 3, 2, 3))
        for t, episode in enumerate(episodes, 1):
            x = episode.states % 3
            counts[np.arange(4), x[:-1], episode.actions[:-1], x[1:]] += 1
            if t in (5, 40, 400) and not empty.with_counts(counts).covers(RIVER.mdp):
                return False
        return True

    assert np.mean([covers_throughout(seed, 1) for seed in range(30)]) >= 0.8
    assert not any(covers_throughout(seed, 0.02) for seed in range(3))


def test_beta_and_pooling_each_tighten_the_set():
    episodes = walks(RIVER.mdp, 300)
    box, beta, pooled = (
        oc.ConfidenceSet.from_trajectories(LAYOUT, episodes, kind=kind, pooled=pooled)
        for kind, pooled in (("box", False), ("beta", False), ("beta", True))
    )
    assert box.widths[0, 1] > 2 * beta.widths[0, 1] > 3 * pooled.widths[0, 1]
    assert box.log_term == pytest.approx(oc.ConfidenceSet(LAYOUT, episodes=300).log_term)
    for fitted in (box, beta, pooled):
        error = abs(fitted.estimate.kernel - RIVER.mdp.kernel).sum(axis=1)
        assert fitted.covers(RIVER.mdp) and (error <= fitted.widths.ravel()).all()


@pytest.mark.parametrize("kind", ["box", "l1", "beta"])
def test_a_pooled_estimate_counts_every_layer(kind):
    episodes, counts = walks(RIVER.mdp, 60), np.zeros((3, 2, 3))
    for episode in episodes:
        np.add.at(
            counts, (episode.states[:-1] % 3, episode.actions[:-1], episode.states[1:] % 3), 1
        )
    pooled = oc.ConfidenceSet.from_trajectories(LAYOUT, episodes, kind=kind)
    for layer in pooled.estimate.transitions:
        assert layer.toarray() == pytest.approx((counts / counts.sum(2)[..., None]).reshape(6, 3))


@pytest.mark.parametrize(("kind", "growth"), [("box", 2), ("beta", 1.5)])
def test_a_pooled_set_rebuilds_on_its_pooled_counts_also_when_restored(kind, growth):
    empty = oc.ConfidenceSet(LAYOUT, episodes=40, kind=kind, pooled=True)
    current, used = empty, np.zeros((3, 2))
    for episode in walks(RIVER.mdp, 40):
        following = empty.restored(current.get_state()).observe(episode)
        assert following.epoch == current.observe(episode).epoch
        visits = following.visits.reshape(5, 3, 2).sum(axis=0)
        due = (visits >= np.maximum(used + 1, growth * used)).any()
        assert following.epoch == current.epoch + due
        current, used = following, visits if due else used


def test_pooling_needs_one_kernel():
    support = [np.ones((3, 2, 3)) for _ in range(4)]
    support[0][2, 0, 0] = 0
    for layout, options, cause in (
        (LAYERED.layout, {}, "stationary"),
        (LAYOUT, {"support": support}, "same support"),
    ):
        assert not oc.ConfidenceSet(layout, episodes=9, pooled=None, **options).pooled
        with pytest.raises(oc.InputError, match=cause):
            oc.ConfidenceSet(layout, episodes=9, pooled=True, **options)
    with pytest.raises(oc.InputError, match="True, False or None"):
        oc.ConfidenceSet(LAYOUT, episodes=9, pooled="no")
    with pytest.raises(oc.InputError, match="own intervals"):
        oc.ConfidenceSet(LAYOUT, episodes=9, kind="beta", width=max)


@pytest.mark.parametrize("horizon", [1, 2])
def test_the_shortest_horizons(horizon):
    mdp = oc.load("riverswim", horizon=horizon).mdp
    episodes = walks(mdp, 20)
    for log in (episodes, log_of(mdp.layout, episodes), []):
        assert oc.ConfidenceSet.from_trajectories(mdp.layout, log, pooled=True).covers(mdp)


@pytest.mark.parametrize(
    ("mdp", "pooled"), [(RIVER.mdp, True), (RIVER.mdp, False), (LAYERED, False)]
)
def test_every_form_of_a_log_gives_the_same_set(mdp, pooled, tmp_path):
    episodes = walks(mdp, 30)
    log = log_of(mdp.layout, episodes)
    moves = log.assign(next_state=log.groupby("episode")["state"].shift(-1)).drop(columns="episode")
    moves.to_csv(tmp_path / "log.csv", index=False)
    forms = [
        iter(episodes),
        log,
        log.sample(frac=1, random_state=0),
        log.drop(columns="step"),
        log.astype({"state": str, "action": str}),
        log.rename(columns={"step": "layer"}),
        log.assign(state=np.ravel([e.states for e in episodes])),
        log.assign(action=np.ravel([e.actions for e in episodes])),
        pd.read_csv(tmp_path / "log.csv"),
    ]
    if pooled or mdp is LAYERED:
        forms.append(moves.drop(columns="step"))
    observed = oc.ConfidenceSet(mdp.layout, episodes=30, kind="beta", pooled=pooled)
    for episode in episodes:
        observed = observed.observe(episode)
    state = observed.get_state()
    expected = observed.restored(state | {"counts_used": state["counts"]})
    for form in forms:
        built = oc.ConfidenceSet.from_trajectories(mdp.layout, form, pooled=pooled)
        assert same_bounds(built, expected)


def test_a_pooled_set_uses_a_walk_longer_than_the_horizon():
    log = pd.DataFrame({"episode": 0, "state": [0] * 50, "action": "left"})
    assert oc.ConfidenceSet.from_trajectories(LAYOUT, log).visits.sum() == 49
    with pytest.raises(oc.InputError, match="from 0 to 4"):
        oc.ConfidenceSet.from_trajectories(LAYOUT, log, pooled=False)


LOG = log_of(LAYOUT, walks(RIVER.mdp, 3))


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (LOG.drop(columns="action"), "columns state and action"),
        (LOG.assign(state=LOG["state"].mask(LOG.index == 6, 77)), "row 6: the log's state is 77"),
        (
            LOG.assign(state=LOG["state"].mask(LOG.index == 6)),
            "row 6: the cell in column 'state' is empty",
        ),
        (LOG.replace("left", "lefft"), "action is 'lefft'"),
        (LOG.drop(index=2), "consecutive"),
        (pd.concat([LOG, LOG]), "consecutive"),
        (LOG.assign(step=LOG["step"] + 1), "from 0 to 4"),
        (LOG[["state", "action"]].assign(next_state=0), "step or episode"),
        ([([0] * 5, [0] * 5)], r"trajectories\[0\] is a tuple"),
        ([oc.Episode([0], [0], [0])], r"trajectories\[0\]: the episode's states"),
        (3, "list of Episode"),
    ],
)
def test_a_faulty_log_is_refused_with_its_cause(log, cause):
    with pytest.raises(oc.InputError, match=cause):
        oc.ConfidenceSet.from_trajectories(LAYOUT, log, pooled=False)


@pytest.mark.parametrize(
    "name", ["ftrl-optimistic", "uob-reps", "uc-o-reps", "bobw", "pomd", "po-dilated"]
)
def test_every_learner_over_a_set_takes_both_options(name, tmp_path):
    assert not oc.make_learner(name, LAYOUT).confidence.pooled
    learner = oc.make_learner(name, LAYOUT, episodes=30, kind="beta", pooled=True)
    assert (learner.confidence.kind, learner.confidence.pooled) == ("beta", True)
    assert oc.run(learner, RIVER.mdp, RIVER, episodes=15).covered
    oc.save_learner(learner, tmp_path / "learner.npz")
    loaded = oc.load_learner(tmp_path / "learner.npz", RIVER.mdp)
    for one in (learner, loaded):
        oc.run(one, RIVER.mdp, RIVER, episodes=10, seed=1)
    assert np.array_equal(learner.policy, loaded.policy)


@pytest.mark.parametrize("option", [{"kind": "beta"}, {"pooled": True}])
@pytest.mark.parametrize("name", ["bobw", "pomd", "po-dilated"])
def test_the_options_of_a_set_need_unknown_transitions(name, option):
    with pytest.raises(oc.InputError, match='need transitions="unknown"'):
        oc.make_learner(name, RIVER.mdp, **option)


@pytest.mark.parametrize("kind", ["box", "beta"])
@pytest.mark.parametrize("pooled", [False, True])
def test_a_rebuilt_box_is_the_one_that_its_constructor_gives(kind, pooled):
    confidence = oc.ConfidenceSet(LAYOUT, episodes=9, kind=kind, pooled=pooled, width_scale=0.05)
    other = oc.load("combination-lock", states=3, horizon=5).mdp
    for episode in walks(RIVER.mdp, 60):
        confidence = confidence.observe(episode)
        box = confidence.polytope
        anew = oc.BoxPolytope(box.lower, box.upper, LAYOUT)
        assert all(
            map(np.array_equal, (*box.network, *box.row_sets), (*anew.network, *anew.row_sets))
        )
        for mdp in (RIVER.mdp, other):
            assert box.covers(mdp) == anew.covers(mdp)
