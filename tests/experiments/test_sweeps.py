"""`compare`: its grid, its statistics, its folder and its plots."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from scipy import stats

import occufrl as oc
from occufrl.experiments.grid import spelling
from occufrl.storage.fingerprint import fingerprint

ENV = oc.load("random", horizon=3, states=2, actions=2)
STORED = Path(__file__).parents[1] / "stored"


def sweep(source=ENV, learners="ftrl", **options):
    return oc.compare(source, learners, **{"episodes": 60, "seeds": 2} | options)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_rows_are_the_runs_of_each_setting_on_shared_losses():
    results = sweep(learners=["ftrl", "uniform"], eta=[0.1, 1], adversary="bernoulli")
    assert list(results.summary().index) == ["ftrl eta=0.1", "ftrl eta=1", "uniform"]
    curves = results.curves.set_index(["learner", "seed"]).sort_index()
    for seed in (0, 1):
        learner = oc.make_learner("ftrl", ENV.mdp, episodes=60, eta=1.0)
        losses = oc.adversaries.Bernoulli(ENV.losses)
        alone = oc.run(learner, ENV.mdp, losses, episodes=60, seed=seed)
        rows = curves.loc["ftrl eta=1", seed]
        assert rows["regret"].tolist() == alone.curve.regret.tolist()
        assert rows["bound"].iloc[-1] == learner.regret_bound(60)
        assert np.allclose(rows["uniform"], curves.loc["uniform", seed]["regret"])


def test_the_interval_is_students_and_linear_regret_has_exponent_one():
    results = sweep(learners=["ftrl", "uniform"], seeds=4)
    final = results.runs.query("learner == 'ftrl'")["regret"]
    summary = results.summary(confidence=0.9)
    interval = stats.ttest_1samp(final, 0).confidence_interval(0.9)
    assert summary.loc["ftrl", ["low", "high"]].tolist() == pytest.approx(list(interval))
    assert summary.loc["uniform", "exponent"] == pytest.approx(1)
    assert 0 <= summary.loc["ftrl", "worst_residual"] <= 1e-9
    assert sweep(seeds=1).summary()[["low", "high"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learners": "ftlr"}, "did you mean 'ftrl'"),
        ({"regularizer": "shanon"}, "did you mean 'shannon'"),
        ({"baselin": 1}, "did you mean 'baseline'"),
        ({"episode": 1}, "did you mean 'episodes'"),
        ({"adversary": "swiching"}, "did you mean 'switching'"),
        ({"adversary": "corrupted:budgt=3"}, "did you mean 'budget'"),
        ({"adversary": lambda t: [1, 2, 3]}, "must have shape"),
        ({"learners": "uniform", "eta": 1}, "option of uniform"),
        ({"eta": [0.1, -1]}, "eta must be positive"),
        ({"eta": "fast"}, "eta"),
        ({"seeds": 0}, "seeds must be at least 1"),
    ],
)
def test_bad_input_is_refused_before_a_folder_is_made(tmp_path, options, message):
    with pytest.raises(oc.InputError, match=message):
        sweep(out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_folder_takes_more_seeds_but_no_other_experiment(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    first, before = sweep(out=tmp_path), contents(tmp_path)
    changes = [{"episodes": 61}, {"eta": 0.3}, {"adversary": "gap"}]
    changes.append({"source": oc.load("random", horizon=3, states=2, actions=2, seed=1)})
    for change in changes:
        with pytest.raises(oc.InputError, match="different experiment"):
            sweep(out=tmp_path, **change)
    with pytest.raises(oc.InputError, match="seed 1"):
        sweep(out=tmp_path, seeds=1)
    with FileLock(tmp_path / ".lock"), pytest.raises(oc.InputError, match="another sweep"):
        sweep(out=tmp_path)
    assert contents(tmp_path) == before
    more = sweep(out=tmp_path, seeds=3)
    assert more.runs["seconds"][:2].tolist() == first.runs["seconds"].tolist()
    assert more.curves.equals(sweep(seeds=3).curves)
    assert more.curves.equals(oc.load_comparison(tmp_path).curves)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_foreign_results_and_unwritable_places_are_refused(tmp_path):
    (tmp_path / "regret.csv").write_text("theirs")
    with pytest.raises(oc.InputError, match="would be overwritten"):
        sweep(out=tmp_path)
    with pytest.raises(oc.InputError, match="not a folder"):
        sweep(out=tmp_path / "regret.csv" / "out")
    assert sweep(under=tmp_path).folder != sweep(under=tmp_path, eta=1).folder


def test_a_damaged_run_is_played_again(tmp_path):
    whole = sweep(out=tmp_path)
    file = next((tmp_path / "runs").iterdir())
    damaged = bytearray(file.read_bytes())
    damaged[300] ^= 1
    file.write_bytes(damaged)
    with pytest.warns(UserWarning, match="damaged"):
        assert sweep(out=tmp_path).curves.equals(whole.curves)
    (tmp_path / "experiment.json").write_text("{")
    with pytest.raises(oc.InputError, match="damaged"):
        sweep(out=tmp_path)


def test_a_failing_run_leaves_the_others(tmp_path):
    rates = {"fine": 0.1, "broken": lambda t: 1 / (30 - t)}
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        results = sweep(eta=rates, out=tmp_path)
    assert [failure[:2] for failure in results.failures] == [("ftrl eta=broken", s) for s in (0, 1)]
    assert set(pd.read_csv(tmp_path / "regret.csv")["learner"]) == {"ftrl eta=fine"}
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        assert "failed" in repr(sweep(eta=rates["broken"], out=tmp_path / "none"))


def test_a_function_counts_by_its_code_and_the_values_that_it_uses():
    def made(text, **names):
        return fingerprint(eval(text, {"__name__": "__main__", "np": np} | names))

    same = [made("lambda t: c / np.sqrt(t)", c=np.ones(2), unused=k) for k in (0, 1)]
    assert same[0] == same[1] != made("lambda t: c / np.sqrt(t)", c=np.zeros(2))
    assert same[0] != made("lambda t: c / np.cbrt(t)", c=np.ones(2))
    assert made("(lambda c: lambda t: c)(1)") != made("(lambda c: lambda t: c)(2)")
    used = oc.Tsallis(0.3) + oc.LogBarrier()
    sweep(regularizer=used, episodes=2)
    assert fingerprint(used) == fingerprint(oc.Tsallis(0.3) + oc.LogBarrier())


def test_labels_stay_text_in_tables_plots_and_html(tmp_path):
    labels = ["=1+1", "_<b>$\\x$"]
    results = sweep(learners=dict.fromkeys(labels, "ftrl"), out=tmp_path)
    assert pd.read_csv(tmp_path / "regret.csv")["learner"][0] == "'=1+1"
    assert "_&lt;b&gt;" in results._repr_html_()
    legend = oc.plots.regret(results, ax=oc.plots.paper_axes()).get_legend()
    assert [text.get_text() for text in legend.get_texts()][:2] == labels


def test_plots_draw_the_results(tmp_path):
    results, axes = sweep(eta=[1, 0.1]), oc.plots.paper_axes
    summary = results.summary()
    ax = oc.plots.regret(results, ax=axes(), log=True)
    ends = [line.get_ydata()[-1] for line in ax.lines if len(line.get_ydata())]
    assert ends == pytest.approx(
        [*summary["regret"], summary["uniform"].iloc[0], *summary["bound"]]
    )
    for suffix, start in (("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")):
        oc.plots.save(ax, tmp_path / f"plot.{suffix}")
        assert (tmp_path / f"plot.{suffix}").read_bytes().startswith(start)
    line = oc.plots.regret_by_eta(results, ax=axes()).lines[0]
    assert line.get_xydata().tolist() == summary[["eta", "regret"]][::-1].to_numpy().tolist()
    q = ENV.mdp.occupancy(ENV.mdp.layout.uniform_policy)
    image = oc.plots.occupancy(ENV.mdp, q, ax=axes()).images[0].get_array()
    assert image.sum(axis=0).tolist() == pytest.approx([1, 1, 1])
    check = oc.validate(ENV.mdp, episodes=1000)
    points = oc.plots.monte_carlo(check, ax=axes()).collections[0].get_offsets()
    assert np.allclose(points, np.c_[q.ravel(), check.frequency.ravel()])


def test_notebook_displays_escape_labels():
    mdp = oc.LayeredMDP.from_layers([np.ones((1, 2, 1))], action_labels=["<i>", "b"])
    env = oc.Environment(mdp, np.eye(2))
    step = oc.solve(oc.OccupancyPolytope(mdp), env.losses, eta=1)
    for shown in (mdp, env, step, oc.validate(mdp, episodes=100)):
        assert "&lt;i&gt;" in shown._repr_html_()
        assert "<i>" not in shown._repr_html_()
    run = oc.run(oc.make_learner("uniform", mdp), mdp, env, episodes=7)
    assert "<td>7</td>" in run._repr_html_()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ftrl", {"regularizer": oc.Tsallis(0.3) + np.full((5, 2), 0.1) * oc.LogBarrier()}),
        ("ftrl", {"constraints": [oc.Budget(np.ones((5, 2)), 4)]}),
        ("uob-reps", {"support": ENV.mdp.kernel}),
        ("po-bonus", {}),
    ],
)
def test_a_restored_learner_continues_exactly(tmp_path, name, options):
    learner = oc.make_learner(name, ENV.mdp, episodes=50, **options)
    oc.run(learner, ENV.mdp, ENV, episodes=20)
    oc.save_learner(learner, tmp_path / "learner.npz")
    both = learner, oc.load_learner(tmp_path / "learner.npz", ENV.mdp)
    assert len({oc.run(one, ENV.mdp, ENV, episodes=20, seed=1).regret for one in both}) == 1


def test_a_saved_learner_needs_its_code_and_its_model(tmp_path):
    file, schedule = tmp_path / "learner.npz", lambda t: t**-0.5
    oc.save_learner(oc.make_learner("ftrl", ENV.mdp, eta=schedule), file)
    with pytest.raises(oc.InputError, match="give it as eta="):
        oc.load_learner(file, ENV.mdp)
    other = oc.load("random", horizon=3, states=2, actions=2, seed=1).mdp
    with pytest.raises(oc.InputError, match="another model"):
        oc.load_learner(file, other, eta=schedule)
    assert oc.load_learner(file, ENV.mdp, eta=schedule).eta is schedule
    direct = oc.FTRL(ENV.mdp, eta=0.5)
    oc.run(direct, ENV.mdp, ENV, episodes=5)
    oc.save_learner(direct, file)
    assert np.array_equal(oc.load_learner(file, oc.FTRL(ENV.mdp, eta=0.5)).policy, direct.policy)


def test_files_of_version_1_still_open(tmp_path):
    bandit, losses = oc.LayeredMDP.bandit(2), [[0.0, 1.0]]
    learner = oc.load_learner(STORED / "learner-v1.npz", bandit)
    assert learner.policy[0, 1] == pytest.approx(1 / (1 + np.exp(0.5 * 4)))

    folder = shutil.copytree(STORED / "experiment-v1", tmp_path / "copy")
    stored = oc.load_comparison(folder)
    hedge = np.cumsum(1 / (1 + np.exp(0.5 * np.arange(4))))
    assert stored.curves["regret"].tolist() == pytest.approx(hedge)
    options = {"adversary": losses, "episodes": 4, "eta": 0.5, "feedback": "full", "out": folder}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "some runs .* other versions")
        assert sweep(bandit, **options).runs["seconds"][0] == stored.runs["seconds"][0]

    manifest = json.loads((folder / "experiment.json").read_text())
    (folder / "experiment.json").write_text(json.dumps(manifest | {"version": 2}))
    with pytest.raises(oc.InputError, match="upgrade"):
        oc.load_comparison(folder)


def test_a_regularizer_keeps_the_spelling_under_which_folders_store_it():
    assert [spelling(one) for one in (oc.Shannon(), oc.Tsallis(0.3), oc.CausalEntropy())] == [
        "shannon",
        "tsallis:0.3",
        "CausalEntropy()",
    ]
