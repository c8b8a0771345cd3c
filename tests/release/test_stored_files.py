"""What the first release stored opens, whole, and goes on as it would have."""

import hashlib
import json
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest

import occufrl as oc
from occufrl.storage.fingerprint import fingerprint
from release_cases import EXPERIMENT, LEARNERS, STORED, digest_cases, drawn_runs

# SHA-256 over the names and bytes of the files that each release wrote.
RELEASED = {
    "release-1.txt": "494654210c2790c84b8acf5a9c478cb17ad94d95ae043dc82eda794c0a911d15",
    "release-2.txt": "c7ecb3b3459b7aef65847ea2b60371a46c7b4e1d4e26d3251e1b5ed27a250c04",
}


@pytest.mark.parametrize("release", RELEASED)
def test_the_released_files_are_untouched(release):
    names = (STORED / release).read_text("utf-8").split()
    hashed = hashlib.sha256()
    for name in names:
        hashed.update(name.encode() + (STORED / name).read_bytes())
    assert hashed.hexdigest() == RELEASED[release], "restore them; what is new goes in new files"


@pytest.mark.parametrize("key", LEARNERS)
def test_a_saved_learner_continues_with_the_same_policies(key):
    name, _, mdp, _ = LEARNERS[key]
    learner = oc.load_learner(STORED / "learners-v1" / f"{key}.npz", mdp)
    assert (learner.name, learner.rounds) == (name, 25)
    with np.load(STORED / "learners-v1-continued.npz") as later:
        states, actions, tables, policies = (
            later[f"{key}.{part}"] for part in ("states", "actions", "tables", "policies")
        )
    assert np.array_equal(learner.policy, policies[0])
    for x, a, table, expected in zip(states, actions, tables, policies[1:], strict=True):
        learner.update(oc.Episode(x, a, table[x, a], table))
        np.testing.assert_allclose(learner.policy, expected, rtol=0, atol=1e-7)


def test_an_interrupted_experiment_resumes_from_its_checkpoints(tmp_path, monkeypatch):
    folder = shutil.copytree(STORED / "interrupted-v1", tmp_path / "copy")
    assert oc.load_comparison(folder).runs["seed"].tolist() == [0, 0, 0]
    blocks, block = [], oc.adversaries.Bernoulli.block

    def watched(self, episodes, rng):
        blocks.append(episodes)
        return block(self, episodes, rng)

    monkeypatch.setattr(oc.adversaries.Bernoulli, "block", watched)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "some runs .* other versions")
        resumed = oc.compare(**EXPERIMENT, out=folder)
    # Shorter blocks are the rehearsal's.
    assert [one for one in blocks if len(one) > 10] == [range(513, 1025), range(1025, 1101)] * 3
    whole = pd.read_csv(STORED / "interrupted-v1-whole.csv")
    pd.testing.assert_frame_equal(resumed.curves[whole.columns], whole, rtol=1e-6, atol=1e-7)


def test_settings_keep_their_digests():
    stored = json.loads((STORED / "digests-v1.json").read_text("utf-8"))
    assert {name: fingerprint(value) for name, value in digest_cases().items()} == stored


def test_a_seed_draws_the_same_episodes():
    stored = json.loads((STORED / "draws-v1.json").read_text("utf-8"))
    drawn = dict(drawn_runs())
    assert drawn.keys() == stored.keys()
    for name, figures in drawn.items():
        assert figures == pytest.approx(stored[name], rel=1e-6), name
