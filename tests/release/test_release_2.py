"""What release 0.2.0 stored opens, whole, and goes on as it would have."""

import shutil

import numpy as np
import pandas as pd
import pytest

import occufrl as oc
from release_2_cases import EXPERIMENT, LEARNERS, MODELS, TUNED
from release_cases import BUDGET, STORED
from source_examples import assert_same

pytestmark = pytest.mark.filterwarnings("ignore:some runs .* other versions")


@pytest.mark.parametrize("suffix", [".npz", ".json", ".graphml"])
@pytest.mark.parametrize("stem", MODELS)
def test_models_of_versions_2_and_3_open(stem, suffix):
    env, saved = oc.load(STORED / "models-0.2" / f"{stem}{suffix}"), MODELS[stem]
    assert_same(env, saved)
    assert env.name == saved.name
    for field in ("discount", "goal", "max_length"):
        np.testing.assert_equal(getattr(env.mdp, field, None), getattr(saved.mdp, field, None))
    if suffix == ".npz":
        np.testing.assert_equal(dict(env.costs), dict(saved.costs))


@pytest.mark.parametrize("key", LEARNERS)
def test_a_saved_learner_continues_with_the_same_policies(key):
    name, _, mdp, _ = LEARNERS[key]
    learner = oc.load_learner(STORED / "learners-0.2" / f"{key}.npz", mdp)
    assert (learner.name, learner.rounds) == (name, 25)
    with np.load(STORED / "learners-0.2-continued.npz") as later:
        policies = later[f"{key}.policies"]
        assert np.array_equal(learner.policy, policies[0])
        for t, table in enumerate(later[f"{key}.tables"]):
            x, a = later[f"{key}.{t}.states"], later[f"{key}.{t}.actions"]
            costs = BUDGET.cost[x, a][None] if name in ("dope", "opt-cmdp") else None
            if learner.feedback == "aggregate":
                learner.update(oc.Episode(x, a, total=table[x, a].sum()))
            else:
                learner.update(oc.Episode(x, a, table[x, a], table, costs=costs))
            np.testing.assert_allclose(learner.policy, policies[t + 1], rtol=0, atol=1e-7)


def test_an_interrupted_self_tuning_experiment_resumes(tmp_path, monkeypatch):
    folder = shutil.copytree(STORED / "interrupted-0.2", tmp_path / "copy")
    assert oc.load_comparison(folder).runs["seed"].tolist() == [0, 0]
    blocks, block = [], oc.adversaries.Bernoulli.block

    def watched(self, episodes, rng):
        blocks.append(episodes)
        return block(self, episodes, rng)

    monkeypatch.setattr(oc.adversaries.Bernoulli, "block", watched)
    resumed = oc.compare(**EXPERIMENT, out=folder)
    # Shorter blocks are the rehearsal's.
    assert min(one.start for one in blocks if len(one) > 10) == 513
    whole = pd.read_csv(STORED / "interrupted-0.2-whole.csv")
    pd.testing.assert_frame_equal(resumed.curves[whole.columns], whole, rtol=1e-6, atol=1e-7)


def test_a_tuned_folder_keeps_its_choice(tmp_path):
    folder = shutil.copytree(STORED / "tuned-0.2", tmp_path / "copy")
    before = pd.read_csv(folder / "summary.csv")
    after = oc.compare(**TUNED, out=folder).summary()
    assert after["tuned"].tolist() == before["tuned"].tolist()
    assert after["regret"].tolist() == pytest.approx(before["regret"].tolist())
