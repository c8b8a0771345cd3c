"""The compiled rollout gives the bits of the general path, and is compiled only where it repays."""

from collections import defaultdict

import numpy as np
import pytest

import occufrl as oc
from occufrl.jit import compiling
from occufrl.learners import rollout
from occufrl.simulation import Simulation
from occufrl.solving import compiled_step

CLIFF, RIVER = oc.load("CliffWalking-v1", horizon=8), oc.load("riverswim", states=4, horizon=6)
UNKNOWN = {"transitions": "unknown"}


@pytest.fixture
def rolled(monkeypatch):
    """The episodes of each rollout, in a process that has compiled whatever it is asked for."""
    counts, play = [], rollout._play
    monkeypatch.setattr(rollout, "_play", lambda *job: counts.append(play(*job)) or counts[-1])
    with compiled_step.compiling_everything():
        yield counts


def simulation(learner, env=RIVER, episodes=300):
    return Simulation(learner, env.mdp, env, episodes=episodes, seed=0)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ftrl", {}),
        ("ftrl", {"regularizer": "tsallis", "baseline": 1, "gamma": 0.01}),
        ("ftrl", {"regularizer": oc.Tsallis(0.3) + 0.1 * oc.LogBarrier()}),
        ("ftrl", {"regularizer": "log-barrier", "eta": 300}),  # some steps need slower methods
        ("o-reps", {}),
        ("ada-ftrl", {}),
        ("ada-ftrl", {"regularizer": "tsallis", "pooled": False}),
        ("anytime-ftrl", {}),
        ("anytime-ftrl", {"regularizer": oc.Shannon() + oc.LogBarrier()}),
        ("ada-ftrl", UNKNOWN),
        ("anytime-ftrl", UNKNOWN),
        ("anytime-ftrl", UNKNOWN | {"kind": "l1", "width_scale": 0.01}),  # it misses the kernel
        ("uob-reps", {"pooled": True, "eta": 0.3, "width_scale": 0.1}),
        ("uob-reps", {"support": [layer > 0 for layer in RIVER.mdp.transitions]}),
    ],
    ids=lambda value: value if isinstance(value, str) else ",".join(value),
)
def test_a_rollout_gives_the_bits_of_the_general_path(name, options, rolled):
    env, outcomes = RIVER if name == "uob-reps" or "transitions" in options else CLIFF, []
    for compiled in (True, False):
        run = simulation(oc.make_learner(name, env.mdp, **options), env)
        run.rollout = run.rollout if compiled else None
        while not run.finished:
            run.play_block()
        state = run.get_state()
        outcomes.append(state | {"sums": state["sums"][:2]})
    assert np.sum(rolled) > 150
    np.testing.assert_equal(*outcomes)


def test_a_rollout_leaves_a_move_outside_the_support_to_be_refused(rolled):
    support = [np.ones((4, 2, 4), bool) for _ in range(5)]
    support[3][3, 1, 2] = False
    learner = oc.make_learner("anytime-ftrl", RIVER.mdp.layout, support=support)
    with pytest.raises(oc.InputError, match="never leads to"):
        oc.run(learner, RIVER.mdp, RIVER, episodes=3000)
    assert np.sum(rolled) > 0


class Halved(oc.estimators.ImportanceWeighting):
    def __call__(self, episode, history):
        return super().__call__(episode, history) / 2


@pytest.mark.parametrize(
    "options",
    [
        {"estimator": Halved()},
        {"mirror": True, "regularizer": "tsallis"},
        {"solver": "bregman"},
        {"hint": lambda history: history.total},
        {"tally": lambda history: 1},
        {"share": 0.1},
        {"feedback": "full"},
        {"initial_policy": RIVER.mdp.uniform_policy},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_part_with_no_compiled_form_takes_the_general_path(options):
    assert simulation(oc.FTRL(RIVER.mdp, eta=0.1)).rollout is not None
    assert simulation(oc.FTRL(RIVER.mdp, eta=0.1, **options)).rollout is None


def test_a_subclass_or_a_wrapped_update_takes_the_general_path():
    wrapped = oc.FTRL(RIVER.mdp, eta=0.1)
    wrapped.update = print
    own = type("Own", (oc.FTRL,), {})(RIVER.mdp, eta=0.1)
    assert simulation(wrapped).rollout is simulation(own).rollout is None


def test_a_rate_that_is_set_afterwards_is_used():
    plain, tuned = (oc.make_learner(name, RIVER.mdp) for name in ("ftrl", "anytime-ftrl"))
    plain.eta = tuned.eta = 0.7
    assert simulation(plain).rollout.rule.eta == 0.7 and simulation(tuned).rollout is None


def test_with_an_empty_cache_only_a_long_job_or_many_short_ones_compile(monkeypatch):
    rolled, play = [], rollout._play
    monkeypatch.setattr(rollout, "_play", lambda *job: rolled.append(job) or play(*job))

    def compiles(episodes):
        rolled.clear()
        simulation(oc.make_learner("ftrl", RIVER.mdp), episodes=episodes).play_block()
        return bool(rolled)

    monkeypatch.setattr(compiling, "is_compiled", lambda *_: False)
    monkeypatch.setattr(compiled_step, "_forgone", defaultdict(float))
    monkeypatch.setattr(compiled_step, "_searched", {})
    oc.compare(RIVER, ["ftrl", "anytime-ftrl"], episodes=30, seeds=8)
    assert not rolled
    assert compiles(1_000_000) and compiles(20)
    compiled_step._forgone.clear()
    monkeypatch.setattr(rollout, "_COMPILING", 250 * rollout._SAVED)
    assert [compiles(100) for _ in range(3)] == [False, False, True]
