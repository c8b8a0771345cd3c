"""Runs that share vector lanes have the bits of runs played alone."""

import numpy as np
import pytest

import occufrl as oc
from occufrl.experiments import playing
from occufrl.learners import rollout
from occufrl.solving import compiled_step
from occufrl.storage.folder import Folder

ENV = oc.load("riverswim", horizon=8)


@pytest.fixture
def faults(monkeypatch):
    """What bundles have raised. A sweep then replays their runs one by one, and says nothing."""
    raised, play = [], playing._play

    def watched(*arguments):
        try:
            yield from play(*arguments)
        except Exception as error:
            raised.append(error)
            raise

    monkeypatch.setattr(playing, "_play", watched)
    return raised


@pytest.fixture
def widths(monkeypatch, faults):
    """How many runs shared each rollout. The test fails if a bundle had to be replayed."""
    seen, play = [], rollout._play

    def counted(jobs, width):
        played = play(jobs, width)
        seen.append(len(jobs))
        return played

    monkeypatch.setattr(rollout, "_play", counted)
    with compiled_step.compiling_everything():
        yield seen
    assert not faults


def assert_as_alone(results, episodes, **options):
    for (_, seed), curve in results.curves.groupby(["learner", "seed"]):
        eta = results.runs.set_index("learner")["eta"][[curve["learner"].iloc[0]]].iloc[0]
        learner = oc.make_learner("ftrl", ENV.mdp, episodes=episodes, eta=eta, **options)
        alone = oc.run(learner, ENV.mdp, ENV, episodes=episodes, seed=seed)
        np.testing.assert_array_equal(curve["regret"], alone.curve.regret)


@pytest.mark.parametrize("regularizer", ["shannon", "tsallis", "log-barrier"])
def test_seeds_and_rates_share_lanes(regularizer, widths):
    # At the largest rate some steps need more than the fast path, and fall back alone.
    results = oc.compare(ENV, eta=[0.01, 1.0, 1e4], regularizer=regularizer, seeds=4, episodes=200)
    assert {8, 4} <= set(widths) and len(results.runs) == 12
    assert_as_alone(results, 200, regularizer=regularizer)


def test_self_tuning_runs_share_lanes_among_themselves(widths):
    results = oc.compare(ENV, ["anytime-ftrl", "ada-ftrl", "ftrl"], seeds=5, episodes=100)
    assert set(widths) >= {5} and max(widths) == 5
    for (name, seed), curve in results.curves.groupby(["learner", "seed"]):
        learner = oc.make_learner(name, ENV.mdp, episodes=100)
        alone = oc.run(learner, ENV.mdp, ENV, episodes=100, seed=seed)
        np.testing.assert_array_equal(curve["regret"], alone.curve.regret)


@pytest.mark.parametrize("adversary", ["source", "bernoulli", "drifting"])
def test_no_bundle_is_replayed_in_a_later_block(adversary, widths):
    learners = ["ftrl", "o-reps", "anytime-ftrl", "anytime-ftrl:transitions=unknown", "po"]
    results = oc.compare(ENV, learners, adversary=adversary, seeds=4, episodes=600)
    assert max(widths) > 1 and len(results.runs) == 20


def test_jobs_share_out_the_lanes():
    assert_as_alone(oc.compare(ENV, seeds=9, jobs=2, episodes=100), 100)


def test_runs_resume_together_from_different_checkpoints(tmp_path, monkeypatch, widths):
    keep = Folder.keep_checkpoint

    def keep_some(folder, task, content):
        if task.seed == 3:
            raise KeyboardInterrupt
        keep(folder, task, content)

    options = {"seeds": 6, "episodes": 1100, "out": tmp_path, "checkpoint_seconds": 0}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Folder, "keep_checkpoint", keep_some)
        oc.compare(ENV, **options)
    assert len(list((tmp_path / "checkpoints").iterdir())) == 3
    widths.clear()
    assert_as_alone(oc.compare(ENV, **options), 1100)
    assert 6 in widths


class FailsForOneSeed(oc.adversaries.Fixed):
    def block(self, episodes, rng):
        if rng.bit_generator.seed_seq.entropy == 2:
            raise RuntimeError("no losses today")
        return super().block(episodes, rng)


def test_a_run_that_fails_takes_no_other_with_it(faults):
    with pytest.warns(UserWarning, match="seed 2, failed"):
        results = oc.compare(ENV, adversary=FailsForOneSeed(ENV.losses), seeds=5, episodes=50)
    assert results.runs["seed"].tolist() == [0, 1, 3, 4]
    assert len(faults) == 2  # in the bundle, and again alone
