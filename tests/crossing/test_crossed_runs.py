"""Any two options of a run work together, or are refused before it starts, by every route."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import occufrl as oc
from covering import label, pairwise
from occufrl.cli import main
from occufrl.simulation import draws
from occufrl.storage.folder import Folder
from run_options import (
    AXES,
    EPISODES,
    LEARNERS,
    LIMIT,
    MODELS,
    PLAIN,
    TABLE,
    budgets_of,
    environment,
    features_of,
    play,
    spelt,
    takes,
    works,
)


@cache
def crossed():
    def promising(case):
        return all(takes(case["learner"], axis, case[axis]) for axis in AXES if axis != "adversary")

    return pairwise({"learner": LEARNERS, **AXES}, promising)


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_run_works_or_is_refused_before_it_starts(learner):
    runs = [(case, play(learner, case)) for case in crossed() if case["learner"] == learner]
    played = [(case, run) for case, run in runs if isinstance(run, oc.Run)]
    assert played or not takes(learner, "model", "bandit")
    for case, run in played:
        assert run.episodes == EPISODES and np.isfinite(run.curve.regret).all(), case
        assert run.regret <= run.dynamic_regret + 1e-9, case
        if case["budgets"]:
            assert run.feasible_regret <= run.regret + 1e-9 and run.violation >= 0, case
    assert all(len(str(refusal)) > 30 for _, refusal in runs if not isinstance(refusal, oc.Run))


def with_each_option():
    """Cases in which every option meets the slower routes, and every model is played on."""
    plain = [PLAIN | {"model": model} for model in MODELS]
    for k, case in enumerate(plain):
        case |= {"adversary": AXES["adversary"][k], "budgets": k % 2 == 0}
    layered = [
        PLAIN | {"model": "layered", "adversary": one} for one in AXES["adversary"][len(plain) :]
    ]
    for k, case in enumerate(layered):
        case |= {"feedback": AXES["feedback"][k % len(AXES["feedback"])], "delay": 2 * (k % 2)}
    return [*plain, *layered, PLAIN | {"feedback": "full"}]


CASES = with_each_option()


def sweep_that_resumes(env, learners, folder, options):
    """The first sweep leaves checkpoints in mid-run, and no finished run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Folder, "keep_run", lambda *_: None)
        whole = oc.compare(env, learners, out=folder, checkpoint_seconds=0, **options)
        assert len(list(folder.glob("checkpoints/*"))) == len(learners) and not whole.failures
        pd.testing.assert_frame_equal(
            oc.compare(env, learners, out=folder, **options).curves, whole.curves
        )
    return whole


@pytest.mark.parametrize(
    ("model", "features"), [("factored", False), ("layered", True), ("bandit", True)]
)
def test_sweeps_resume_with_factors_and_features(model, features, tmp_path, monkeypatch):
    case = PLAIN | {"model": model, "features": features}
    working = [one for one in LEARNERS if works(one, case)]
    assert "ftrl" in working
    options = {"episodes": EPISODES, "seeds": 1}
    options |= {"features": features_of(case)} if features else {}
    monkeypatch.setattr(draws, "_BLOCK_EPISODES", 4)
    monkeypatch.setattr(oc.plots, "save", lambda *_: None)
    sweep_that_resumes(environment(model), working, tmp_path, options)


@pytest.mark.parametrize("case", CASES, ids=label)
def test_sweeps_resume_and_agree_with_the_command_and_the_plots(case, tmp_path, monkeypatch):
    # Each learner meets each kind of model. The further cases share the learners out.
    place = CASES.index(case)
    learners = LEARNERS if place < len(MODELS) else sorted({"ftrl", *LEARNERS[place % 4 :: 4]})
    working = [spelt(one, case) for one in learners if works(one, case)]
    refused = [spelt(one, case) for one in learners if spelt(one, case) not in working]
    env, folder = environment(case["model"]), tmp_path / "sweep"
    options = {"adversary": case["adversary"], "episodes": EPISODES, "seeds": 1}
    options |= {"delay": case["delay"] or None, "constraints": budgets_of(case) or None}
    options = {name: value for name, value in options.items() if value is not None}
    for learner in refused:
        with pytest.raises(oc.InputError):
            oc.compare(env, learner, out=folder, **options)
    assert working and not folder.exists()

    monkeypatch.setattr(draws, "_BLOCK_EPISODES", 4)
    monkeypatch.setattr(oc.plots, "save", lambda *_: None)  # the slowest part, and tested apart
    whole = sweep_that_resumes(env, working, folder, options)

    (tmp_path / "table.csv").write_text(TABLE)
    flags = [f"--{k}" if v is True else f"--{k}={v}" for k, v in MODELS[case["model"]].items()]
    flags += [f"--{k}={v}" for k, v in options.items() if k != "constraints"]
    flags += [f"--limit=fuel={LIMIT}"] * case["budgets"] + [f"--learner={one}" for one in working]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "sys.argv", ["occufrl", "compare", "table.csv", "--start=low", "--out=cli", *flags]
    )
    with pytest.raises(SystemExit, match="0"):
        main()
    assert oc.load_comparison("cli").runs["regret"].tolist() == whole.runs["regret"].tolist()

    q = env.mdp.occupancy(env.mdp.uniform_policy)
    check = oc.validate(env.mdp, episodes=200)
    given = {
        "regret": [whole],
        "regret_by_eta": [whole],
        "occupancy": [env.mdp, q],
        "monte_carlo": [check],
    }
    for name in set(oc.plots.__all__) - {"save"}:
        assert getattr(oc.plots, name)(*given[name], ax=Figure().subplots()).has_data()
    assert oc.draw(env.mdp, q, ax=Figure().subplots()).has_data()
