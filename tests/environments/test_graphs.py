import json

import networkx as nx
import numpy as np
import pytest

import occufrl as oc
from source_examples import (
    ROWS,
    assert_same_model,
    best_values,
    labelled_environment,
    table_environment,
    written,
)

LAYERED = [
    ("s", "safe", "a", 1.0, 1.0),
    ("s", "risk", "a", 0.5, 0.0),
    ("s", "risk", "b", 0.5, 3.0),
    ("a", "safe", "end", 1.0, 1.0),
    ("b", "safe", "end", 1.0, -1.0),
    ("b", "risk", "end", 1.0, 2.0),
]
WRITERS = {
    "edges.json": lambda g, path: path.write_text(json.dumps(nx.node_link_data(g))),
    "links.json": lambda g, path: path.write_text(
        json.dumps(nx.node_link_data(g, edges="links")), encoding="utf-8-sig"
    ),
    "graph.graphml": nx.write_graphml,
}


def graph_of(rows, kind="reward", sign=1):
    graph = nx.MultiDiGraph()
    for state, action, following, probability, reward in rows:
        value = {kind: sign * float(reward)} if kind else {}
        graph.add_edge(state, following, action=action, probability=float(probability), **value)
    return graph


def test_from_networkx_finds_layers_actions_and_probabilities():
    mdp = oc.LayeredMDP.from_networkx(graph_of(LAYERED[::-1]))
    layout = mdp.layout
    assert layout.layer_sizes == (1, 2, 1)
    assert layout.available[layout.index("a")].sum() == 1
    assert mdp.occupancy(layout.uniform_policy)[layout.index("b")].sum() == 0.25


@pytest.mark.parametrize(
    "mdp",
    [
        table_environment().mdp,
        labelled_environment([(0, 1), 7, "x", np.int64(3), None], ["a", (1, 2)]).mdp,
        oc.LayeredMDP.bandit(3, [0.5, 0.5]),
    ],
)
def test_to_networkx_and_back(mdp):
    assert_same_model(oc.LayeredMDP.from_networkx(mdp.to_networkx()), mdp)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (("end", "safe", "s", 1, 0), "the cycle 's' -> 'a' -> 'end' -> 's'"),
        (("a", "stay", "a", 1, 0), "the cycle 'a' -> 'a'"),
        (("s", "jump", "end", 1, 0), "'s' -> 'end' skips a layer"),
        (("s", "quit", "out", 1, 0), "reaches 'out', which has no outgoing edge"),
        (("t", "safe", "a", 1, 0), "the first layer has 2 states"),
        (("s", "safe", "b", 0.8, 0), "action 'safe' sums to 1.8"),
        (("s", ["go"], "b", 1, 0), "must be a number, text or a tuple"),
        (("s", "safe", "b", -1, 0), "must be at least 0"),
    ],
)
def test_a_graph_that_is_not_a_layered_model_is_refused(extra, message):
    with pytest.raises(oc.InputError, match=message):
        oc.LayeredMDP.from_networkx(graph_of([*LAYERED, extra]))


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(("kind", "sign"), [("reward", 1), ("loss", -1), ("cost", -1)])
def test_files_that_networkx_wrote(tmp_path, name, kind, sign):
    layered = graph_of(LAYERED, kind, sign)
    layered.nodes["end"][kind] = sign * 10.0
    WRITERS[name](layered, tmp_path / name)
    assert oc.load(tmp_path / name).best_total_reward == pytest.approx(13)

    WRITERS[name](graph_of(ROWS, kind, sign), tmp_path / name)
    env = oc.load(tmp_path / name, horizon=6, start="low")
    assert env.best_total_reward == pytest.approx(best_values(ROWS, 6)["low"])


def test_graphml_keeps_edges_that_share_an_id_and_applies_defaults(tmp_path):
    edge = (
        '<edge id="0" source="0" target="1"><data key="a">{}</data><data key="r">{}</data></edge>'
    )
    text = f"""<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
      <key id="a" for="edge" attr.name="action" attr.type="string"/>
      <key id="r" for="edge" attr.name="reward" attr.type="double"/>
      <key id="p" for="edge" attr.name="probability" attr.type="double"><default>1</default></key>
      <graph edgedefault="directed"><node id="0"/><node id="1"/>
      {edge.format("x", 5)}{edge.format("y", 2)}</graph></graphml>"""
    env = oc.load(written(tmp_path, text, "g.graphml"), start=0)
    assert env.mdp.layout.action_labels == ("x", "y")
    assert env.best_total_reward == 5


@pytest.mark.parametrize("actions", ["safe", 2, None])
def test_actions_must_be_a_list(actions):
    graph = graph_of(LAYERED)
    graph.nodes["end"]["actions"] = actions
    with pytest.raises(oc.InputError, match="'actions' of 'end' must be a list"):
        oc.load(graph)


def test_start_picks_among_the_first_layer():
    graph = graph_of([*LAYERED, ("t", "safe", "a", 1, 7)])
    assert oc.load(graph, start="t").best_total_reward == pytest.approx(8)
    for options, message in [
        ({}, "--start"),
        ({"start": "a"}, "unknown start 'a'"),
        ({"start": "t", "horizon": 9}, "has 3 layers"),
    ]:
        with pytest.raises(oc.InputError, match=message):
            oc.load(graph, **options)


def test_rewards_are_never_dropped_silently():
    assert oc.load(graph_of(LAYERED, None)).best_total_reward == 0
    gap, inner, both = graph_of(LAYERED), graph_of(LAYERED), graph_of(LAYERED)
    del gap.edges["a", "end", 0]["reward"]
    inner.nodes["a"]["reward"] = both.nodes["end"]["cost"] = 1
    for graph, message in [
        (graph_of(LAYERED, "payoff"), "rename or remove 'payoff'"),
        (gap, "'a' -> 'end' has no attribute 'reward'"),
        (inner, "'a' has a reward but is not in the last layer"),
        (both, "both 'reward' and 'cost'"),
        (graph_of(ROWS), "has a cycle, and does not say how long.*--horizon"),
        (nx.MultiGraph(gap), "directed"),
    ]:
        with pytest.raises(oc.InputError, match=message):
            oc.load(graph)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.json", '{\n"nodes": [}', "not valid JSON.*line 2"),
        ("g.json", "[1]", "not node-link JSON"),
        ("g.json", '{"nodes": []}', "'edges' is missing"),
        ("g.json", '{"nodes": [], "edges": [{"source": 1, "target": 2}]}', "not among its nodes"),
        ("g.json", '{"directed": false}', "undirected"),
        ("g.json", '{"graph": {"occufrl_version": 5}}', "format version 5"),
        ("g.json", "{}".encode("utf-16"), "UTF-8"),
        ("g.graphml", "<graphml", "not valid GraphML.*line 1"),
        ("g.graphml", "<other/>", "not valid GraphML"),
    ],
)
def test_a_wrong_graph_file_is_refused(tmp_path, name, text, message):
    with pytest.raises(oc.InputError, match=message):
        oc.load(written(tmp_path, text, name))


def test_a_graph_without_edges_is_refused():
    graph = nx.empty_graph(2, create_using=nx.DiGraph)
    with pytest.raises(oc.InputError, match="has no edge"):
        oc.load(graph, discount=0.9, start=0)


def test_a_version_that_is_no_number_is_refused():
    graph = oc.load("riverswim", discount=0.9).to_networkx()
    graph.graph["occufrl_version"] = "3"
    with pytest.raises(oc.InputError, match="format version must be a finite number"):
        oc.load(graph)


def test_states_of_one_layer_with_one_label_do_not_become_one_node():
    mdp = oc.LayeredMDP.from_layers([np.eye(2)[None]], state_labels=["start", "twin", "twin"])
    with pytest.raises(oc.InputError, match="two states of layer 1 have the label 'twin'"):
        mdp.to_networkx()
