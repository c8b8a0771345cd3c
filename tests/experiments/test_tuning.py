"""`compare(tune=True)`, and the seeds that learners get."""

import json
import os
import sys
from functools import partial

import numpy as np
import pytest

import occufrl as oc
from occufrl.experiments import tuning
from occufrl.learners import registry

BANDIT = oc.LayeredMDP.bandit(2)
SHORT = {"adversary": [[0.0, 1.0]], "episodes": 4, "seeds": 2}


class Steady(oc.Learner):
    """Its regret in each episode of `SHORT` is `share`."""

    def __init__(self, mdp, share):
        super().__init__(mdp)
        self.share = share

    policy = property(lambda self: np.array([[1 - self.share, self.share]]))

    def learn(self, episode):
        if os.environ.get("INTERRUPTED_SHARE") == f"{self.share:.2f}":
            raise KeyboardInterrupt


def bowl(mdp, eta=0.01, gamma=0.05, baseline=0.0):
    """Best at η = 3.2, γ = 0.01 and a baseline of ½."""
    return Steady(mdp, abs(np.log10(eta / 3.2)) / 10 + abs(gamma - 0.01) + abs(baseline - 0.5) / 4)


def outcomes(results):
    return results.experiment["tuning"]["settings"]


def test_the_search_finds_the_best_values_and_leaves_fixed_ones():
    learners = {"free": bowl, "fixed": (bowl, {"eta": 0.32}), "bound": partial(bowl, gamma=0.11)}
    results = oc.compare(BANDIT, learners | {"uniform": "uniform"}, tune=True, **SHORT)
    summary = results.summary()
    assert summary["tuned"].tolist() == [
        "baseline=0.5,eta=3.2,gamma=0.01",
        "baseline=0.5,gamma=0.01",
        "baseline=0.5,eta=3.2",
        "defaults",
    ]
    assert summary["regret"].tolist() == pytest.approx([0, 0.4, 0.4, 2])
    assert outcomes(results)["uniform"]["trials"] == []
    assert "eta=3.2" in repr(results) and "eta=3.2" in results._repr_html_()


@pytest.mark.filterwarnings("ignore:.* at the edge")
def test_trials_use_other_seeds_and_reported_runs_use_the_choice():
    options = {"adversary": oc.adversaries.Bernoulli([[0.3, 0.7]]), "episodes": 20}
    results = oc.compare(BANDIT, "exp3", seeds=2, tune=True, **options)
    outcome = outcomes(results)["exp3"]
    again = oc.compare(BANDIT, ("exp3", outcome["chosen"]), seeds=[0, 1, *tuning.SEEDS], **options)
    assert again.runs["regret"][:2].tolist() == results.runs["regret"].tolist()
    whole = {str(one["options"]): one["regret"] for one in outcome["trials"] if one["seeds"] == 2}
    assert again.runs["regret"][2:].mean() == whole[str(outcome["chosen"])]
    assert whole[str(outcome["chosen"])] <= 1.03 * min(whole.values())
    assert outcome["chosen"]
    with pytest.raises(oc.InputError, match="tuning uses the seeds"):
        oc.compare(BANDIT, seeds=tuning.SEEDS[:1], tune=True, **options)


def test_poor_candidates_stop_early_but_expect_the_whole_run():
    expected = set()

    def watched(mdp, episodes, eta=0.01, gamma=0.05, baseline=0.0):
        expected.add(episodes)
        return bowl(mdp, eta, gamma, baseline)

    [found] = outcomes(oc.compare(BANDIT, watched, tune=True, **SHORT | {"episodes": 400})).values()
    assert found["chosen"] == {"baseline": 0.5, "eta": 3.2, "gamma": 0.01} and expected == {400}
    assert sum(one["episodes"] * one["seeds"] for one in found["trials"]) <= 12 * 400


@pytest.mark.filterwarnings("error")
def test_on_a_plateau_the_value_nearest_the_default_wins():
    def levelling(mdp, eta=1.0):
        return Steady(mdp, 0.1 + 0.5 / max(eta, 1) ** 3 + 1e-4 / eta**0.1)

    results = oc.compare(BANDIT, levelling, tune=True, **SHORT)
    assert outcomes(results)["levelling"]["chosen"] == {"eta": 10}
    assert not any("edge" in note for note in results.notes)


@pytest.mark.parametrize(("sign", "side"), [(1, "=100000 .* largest"), (-1, "=0.01 .* smallest")])
def test_a_choice_at_the_edge_warns(sign, side):
    def slope(mdp, eta=1.0):
        return Steady(mdp, 0.5 - sign * np.log10(eta) / 20)

    with pytest.warns(UserWarning, match=side):
        results = oc.compare(BANDIT, slope, tune=True, **SHORT)
    assert any("edge of the range" in note for note in results.notes)


@pytest.mark.filterwarnings("ignore:.* at the edge")
def test_the_learner_is_asked_what_it_can_tune():
    def adaptive(mdp, eta=None):
        return oc.FTRL(mdp, eta=oc.Adaptive(lambda history: 1.0) if eta is None else eta)

    def fragile(mdp, eta):
        return Steady(mdp, 0.5 / (1 + eta) if eta < 100 else np.nan)

    learners = [adaptive, fragile, "tsallis-inf", "mirror-descent:feedback=full,eta=1"]
    results = oc.compare(BANDIT, learners, tune=True, **SHORT)
    own_rate, required, scheduled, full = outcomes(results).values()
    assert own_rate["trials"] == [] and not any(full["chosen"].values())
    assert required["chosen"] == {"eta": 50} and None in [t["regret"] for t in required["trials"]]
    assert [trial["options"] for trial in scheduled["trials"][:2]] == [{}, {"eta": 1.0}]
    assert not results.failures


def test_tuning_resumes_and_keeps_its_choice(tmp_path, monkeypatch):
    def files():
        return {file: file.stat().st_mtime_ns for file in tmp_path.glob("tuning/*/runs/*")}

    options = SHORT | {"tune": True, "out": tmp_path}
    whole = oc.compare(BANDIT, bowl, tune=True, **SHORT)
    monkeypatch.setenv("INTERRUPTED_SHARE", "0.00")  # in a late round
    with pytest.raises(KeyboardInterrupt):
        oc.compare(BANDIT, bowl, **options)
    assert "2 of 2 runs have not finished" in repr(oc.load_comparison(tmp_path))
    early = files()
    monkeypatch.delenv("INTERRUPTED_SHARE")
    assert outcomes(oc.compare(BANDIT, bowl, **options)) == outcomes(whole)
    assert early and early.items() < files().items()

    monkeypatch.delattr(tuning, "choose")
    assert oc.compare(BANDIT, bowl, **options | {"seeds": 3}).runs["regret"].tolist() == [0] * 3
    assert oc.load_comparison(tmp_path).summary()["tuned"].equals(whole.summary()["tuned"])
    with pytest.raises(oc.InputError, match="different experiment"):
        oc.compare(BANDIT, bowl, **options | {"tune": False, "seeds": 3})
    manifest = json.loads((tmp_path / "experiment.json").read_text())
    manifest["tuning"]["settings"]["bowl"]["chosen"]["eta"] = 1.0
    (tmp_path / "experiment.json").write_text(json.dumps(manifest))
    with pytest.raises(oc.InputError, match="damaged"):
        oc.load_comparison(tmp_path)


@pytest.mark.filterwarnings("ignore:.* at the edge")
def test_the_command_tunes_in_jobs_as_python_does_alone(tmp_path, monkeypatch, capsys):
    from occufrl.cli import main

    flags = "compare random --horizon 1 --learner ftrl:eta=1,gamma=0 --episodes 9 --seeds 1 --tune"
    monkeypatch.setattr(sys, "argv", ["occufrl", *flags.split(), "--jobs=2", f"--out={tmp_path}"])
    with pytest.raises(SystemExit, match="0"):
        main()
    env = oc.load("random", horizon=1)
    alone = oc.compare(env, "ftrl:eta=1,gamma=0", episodes=9, seeds=1, tune=True)
    assert outcomes(oc.load_comparison(tmp_path)) == outcomes(alone)
    assert alone.summary()["tuned"].iloc[0] in capsys.readouterr().out.split()


def test_a_learner_gets_a_seed_from_its_run_unless_the_user_set_one(monkeypatch):
    def drawing(mdp, episodes=None, *, seed):
        return Steady(mdp, np.random.default_rng(seed).random())

    def shares(learner, **options):
        return (oc.compare(BANDIT, learner, **SHORT | options).runs["regret"] / 4).tolist()

    monkeypatch.setattr(registry, "_ENTRIES", dict(registry._ENTRIES))
    registry.named("drawing")(partial(drawing, seed=0))
    own = shares(drawing)
    assert own[0] != own[1] and shares(drawing, seeds=[1]) == own[1:]
    assert shares("drawing") == shares(lambda mdp, seed=None: drawing(mdp, seed=seed)) == own
    # The model `random` and the adversary `gap` draw from the generators of small seeds.
    assert own[0] != pytest.approx(np.random.default_rng(0).random())
    fixed = pytest.approx([np.random.default_rng(7).random()] * 2)
    assert shares("drawing:seed=7") == fixed and shares(drawing, seed=7) == fixed
    assert shares(partial(drawing, seed=7)) == fixed
    assert shares(lambda mdp, seed=7: drawing(mdp, seed=seed)) == fixed
