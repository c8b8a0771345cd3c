import csv
import io
import json
import shutil
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import occufrl as oc
from source_examples import (
    ROWS,
    assert_same,
    assert_same_model,
    best_values,
    labelled_environment,
    rewards_met,
    table_environment,
)

STORED = Path(__file__).parents[1] / "stored"
SUFFIXES = [".npz", ".json", ".graphml"]
ENVIRONMENTS = {
    "table": table_environment,
    "one layer": lambda: table_environment(horizon=1),
    "riverswim": lambda: oc.load("riverswim", horizon=4),
    "random": lambda: oc.load("random", states=20, horizon=3),
    "gymnasium": lambda: oc.load("FrozenLake-v1", horizon=3),
    "mixed labels": lambda: labelled_environment([1, "1", (1, (2, "é")), None, 1.5], [0, "0"]),
    "awkward text": lambda: labelled_environment(["", " a\r\n", "<&\0>", "[1]", "π"], ["", "true"]),
    "repeated tuples": lambda: labelled_environment([(0, 1), (), (0, 1), (), 2], [(0,), True]),
    "numpy": lambda: labelled_environment(
        [*np.arange(4), (np.int32(1), np.str_("a"))], list(np.arange(2))
    ),
}


def step_of(env):
    return oc.solve(oc.OccupancyPolytope(env.mdp), env.losses, eta=1)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_a_model_comes_back_exactly(tmp_path, name, suffix):
    env, path = ENVIRONMENTS[name](), tmp_path / f"model{suffix}"
    oc.save(env, path)
    back = oc.load(path)
    assert_same(back, env)
    assert back.name == env.name
    if name != "numpy":
        for labels in ("state_labels", "action_labels"):
            ours, theirs = (tuple(getattr(one.mdp.layout, labels)) for one in (back, env))
            assert repr(ours) == repr(theirs)
    assert np.array_equal(rewards_met(back, 50), rewards_met(env, 50))
    if suffix != ".npz":
        is_json = suffix == ".json"
        graph = (
            nx.node_link_graph(json.loads(path.read_bytes()), edges="edges")
            if is_json
            else nx.read_graphml(path)
        )
        assert len(graph) == env.mdp.n_states


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_model_without_losses_earns_nothing(tmp_path, suffix):
    mdp = oc.load("random").mdp
    oc.save(mdp, str(tmp_path / f"m{suffix}"))
    back = oc.load(str(tmp_path / f"m{suffix}"))
    assert_same_model(back.mdp, mdp)
    assert back.best_total_reward == 0
    assert isinstance(back.mdp.transitions[0], np.ndarray) == (suffix == ".npz")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_files_of_version_1_still_open(suffix):
    env, values = oc.load(STORED / f"model-v1{suffix}"), best_values(ROWS, 2)
    assert env.best_total_reward == pytest.approx(0.25 * values["low"] + 0.75 * values["high"])
    assert_same(env, table_environment(horizon=2))
    assert set(rewards_met(env)[:, -1].round(6)) == {0, *(row[4] for row in ROWS)}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_layers_that_merely_repeat_stay_as_they_were_marked(tmp_path, suffix):
    mdp = oc.LayeredMDP.from_layers([np.ones((1, 2, 1))] * 2, state_labels="aaa")
    oc.save(mdp, tmp_path / f"m{suffix}")
    assert not oc.load(tmp_path / f"m{suffix}").mdp.layout.stationary


def test_a_graph_is_stationary_only_while_its_layers_repeat():
    graph = oc.load("riverswim", horizon=4).mdp.to_networkx()
    assert oc.LayeredMDP.from_networkx(graph).layout.stationary
    unmarked = graph.copy()
    del unmarked.graph["stationary"]
    assert oc.LayeredMDP.from_networkx(unmarked).layout.stationary
    unmarked.nodes[3, 0]["state"] = "bank"
    graph.remove_edge((1, 0), (2, 1))
    graph.add_edge((1, 0), (2, 2), action="right", probability=0.35)
    for edited in (unmarked, graph):
        assert not oc.LayeredMDP.from_networkx(edited).layout.stationary


def test_the_step_table_keeps_its_first_columns(tmp_path):
    oc.save(step_of(table_environment(horizon=2)), tmp_path / "step.csv")
    stored = pd.read_csv(STORED / "step-v1.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "step.csv").iloc[:, :5], stored, rtol=1e-8)


def newer(header):
    return np.frombuffer(header.tobytes().replace(b'"version": 1', b'"version": 5'), np.uint8)


@pytest.mark.parametrize(
    ("entry", "change", "message"),
    [
        ("occufrl_model", newer, "format version 5, and this release reads versions up to 4"),
        ("losses", lambda losses: losses + 1, "damaged: losses"),
        ("kernel_next_state", lambda states: states + 50, "damaged"),
        ("outcome_next_state", lambda states: states + 50, "outside the next layer"),
        ("outcome_start", lambda start: start[:-1], "do not fit"),
    ],
)
def test_a_newer_or_damaged_model_is_refused(tmp_path, entry, change, message):
    with np.load(STORED / "model-v1.npz", allow_pickle=False) as arrays:
        np.savez(tmp_path / "m.npz", **{**arrays, entry: change(arrays[entry])})
    with pytest.raises(oc.InputError, match=message):
        oc.load(tmp_path / "m.npz")


def test_a_cut_file_and_options_that_do_not_apply_are_refused(tmp_path):
    path = Path(shutil.copy(STORED / "model-v1.npz", tmp_path))
    assert oc.load(path, horizon=2).mdp.horizon == 2
    for options, message in [({"horizon": 3}, "horizon 2"), ({"start": "low"}, "its own start")]:
        with pytest.raises(oc.InputError, match=message):
            oc.load(path, **options)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(oc.InputError, match="cannot be read"):
        oc.load(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failed_save_leaves_the_older_file(tmp_path, suffix):
    path = tmp_path / f"m{suffix}"
    path.write_text("older")
    with pytest.raises(oc.InputError, match="cannot save the label frozenset"):
        oc.save(labelled_environment([0, 1, 2, 3, frozenset()], "ab"), path)
    assert path.read_text() == "older"
    assert list(tmp_path.iterdir()) == [path]


def test_the_suffix_must_fit_what_is_saved(tmp_path):
    env = table_environment()
    for value, name in ((env, "m.csv"), (step_of(env), "s.npz")):
        with pytest.raises(oc.InputError, match="end its name in"):
            oc.save(value, tmp_path / name)


@pytest.mark.parametrize(("suffix", "delimiter"), [(".csv", ","), (".tsv", "\t")])
def test_a_step_is_written_in_the_users_labels_as_text(tmp_path, suffix, delimiter):
    env = labelled_environment(["=1+1", "été", -3, "007", (np.int64(1), "a,b")], ["@x", "go"])
    step, path = step_of(env), tmp_path / f"step{suffix}"
    oc.save(step, path)
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file, delimiter=delimiter))
    states = ["'=1+1", "'=1+1", "été", "été", "-3", "'007", "'007", "(1, 'a,b')"]
    assert [row["state"] for row in rows] == states
    assert {row["action"] for row in rows} == {"'@x", "go"}
    available = env.mdp.layout.available
    table = oc.step_table(step)
    for column in ("policy", "occupancy"):
        expected = getattr(step, column)[available].tolist()
        assert [float(row[column]) for row in rows] == table[column].tolist() == expected
    assert table.loc[0, ["layer", "state", "action"]].tolist() == [0, "=1+1", "@x"]


def test_edge_widths_are_flows():
    mdp = oc.LayeredMDP.from_layers([np.array([[[1, 0], [0.25, 0.75]]])])
    ax = oc.draw(mdp, mdp.occupancy([[0.2, 0.8], [1, 0], [1, 0]]), ax=Figure().subplots())
    edges = ax.collections[0]
    widths = np.array(edges.get_linewidths())
    assert widths / widths.sum() == pytest.approx([0.6, 0.2, 0.2])
    assert [segment[-1].tolist() for segment in edges.get_segments()] == [[1, 1], [1, 0], [1, 0]]


@pytest.mark.parametrize("stationary", [False, True])
def test_labels_stay_text_in_a_drawing(stationary):
    broken, actions = r"$\nonsense{$", ["_hidden", r"$\wrong$"]
    labels = {"state_labels": [broken], "action_labels": actions}
    mdp = (
        oc.LayeredMDP.from_stationary(np.ones((1, 2, 1)), horizon=2, **labels)
        if stationary
        else labelled_environment(["a", broken, "c", "d", "e"], actions).mdp
    )
    ax = oc.draw(mdp, ax=Figure().subplots())
    ax.figure.savefig(io.BytesIO())
    assert broken in [text.get_text() for text in (*ax.texts, *ax.get_yticklabels())]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == actions
