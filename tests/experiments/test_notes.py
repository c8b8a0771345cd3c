"""`compare` says what its table hides."""

import sys
from pathlib import Path

import numpy as np
import pytest

import occufrl as oc
from occufrl.experiments.grid import learner_seed

BANDIT = oc.LayeredMDP.bandit(2)
HEDGE = {"adversary": [[0.0, 1.0]], "episodes": 10, "seeds": 1}


def test_only_a_learner_that_stands_still_and_loses_is_named():
    results = oc.compare(BANDIT, {"h": "hedge", "plain": "uniform"}, eta=[0.01, 1], **HEDGE)
    expected = [0.5 - 1 / (1 + np.exp(10 * eta)) for eta in (0.01, 1)]
    assert results.runs["moved"][:2].tolist() == pytest.approx(expected)
    [note] = results.notes
    assert note.startswith("h eta=0.01 has barely moved: at most 2.5%") and "larger eta" in note
    assert note in repr(results) and "barely moved" in results._repr_html_()
    assert oc.compare(BANDIT, "hedge", **HEDGE | {"adversary": [[0.5, 0.5]]}).notes == []


def test_a_small_move_that_is_all_there_is_to_learn_is_not_named():
    results = oc.compare(BANDIT, "hedge", eta=1, initial_policy=[[[0.9, 0.1]]], **HEDGE)
    assert results.runs["moved"][0] == pytest.approx(0.1, abs=1e-4) and results.notes == []


def test_a_learner_that_returns_to_its_first_policy_has_moved():
    there_and_back = oc.adversaries.Switching([[[0, 1]], [[1, 0]]], every=5)
    results = oc.compare(BANDIT, "hedge", eta=1, **HEDGE | {"adversary": there_and_back})
    assert results.runs["regret"][0] > 0.4 and results.notes == []
    assert results.runs["moved"][0] == pytest.approx(0.5 - 1 / (1 + np.exp(5)))


def test_the_command_names_a_missed_kernel(tmp_path, monkeypatch, capsys):
    from occufrl.cli import main

    flags = "compare random --horizon 2 --episodes 9 --seeds 2 --learner pomd:transitions=unknown"
    widths = ["--option=width_scale=0.001", "--option=width_scale=1"]
    monkeypatch.setattr(sys, "argv", ["occufrl", *flags.split(), *widths, f"--out={tmp_path}"])
    with pytest.raises(SystemExit, match="0"):
        main()
    [missed] = [line for line in capsys.readouterr().out.splitlines() if "missed" in line]
    assert "width_scale=0.001" in missed and "2 of 2 runs" in missed and "width_scale=1." in missed
    assert missed.removeprefix("Note: ") in oc.load_comparison(tmp_path).notes


def test_a_folder_without_the_figure_loads_and_names_nobody():
    results = oc.load_comparison(Path(__file__).parents[1] / "stored" / "interrupted-v1")
    assert "moved" not in results.runs and results.notes == ["3 of 6 runs have not finished."]


def test_a_seed_that_is_far_from_the_others_is_named():
    def notes(*shares):
        by_seed = dict(zip(map(learner_seed, range(5)), shares, strict=True))

        def steady(mdp, seed):
            policy = [[1 - by_seed[seed], by_seed[seed]]]
            return oc.make_learner("hedge", mdp, eta=1e-12, initial_policy=policy)

        found = oc.compare(BANDIT, steady, **HEDGE | {"seeds": 5}).notes
        return [note for note in found if "far from" in note]

    [note] = notes(0.1, 0.12, 0.11, 0.9, 0.09)
    assert "seed 3" in note and "its regret is 9," in note and "5 seeds is 1.1." in note
    assert notes(0.1, 0.3, 0.5, 0.7, 0.9) == notes(0.5, 0.5, 0.5, 0.5, 0.6) == []
