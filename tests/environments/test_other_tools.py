"""The files of model checkers, of OSMnx and of hand-written JSON, and what is none of them."""

import json
import re
import tracemalloc

import networkx as nx
import numpy as np
import openpyxl
import pytest
from scipy import io

import occufrl as oc
from source_examples import HEADER, written

pytestmark = pytest.mark.filterwarnings("error")

LIFT = {
    "lift.tra": "# Transitions (MDP)\n3 4 5\n0 0 1 0.5 walk\n0 0 0 0.5 walk\n0 1 2 1 ride\n"
    "1 0 2 1 walk\n2 0 2 1 rest\n",
    "lift.lab": '0="init" 1="deadlock" 2="top"\n0: 0\n2: 2\n',
    "lift1.srew": '# Reward structure "steps"\n3 2\n0 1\n1 1\n',
    "lift1.trew": "3 4 0\n",
    "lift2.srew": '# Reward structure "power"\n3 2\n0 2\n1 1\n',
    "lift2.trew": "3 4 1\n0 1 2 4\n",
}
STORM = {
    "m.tra": "mdp\n0 0 0 0.75\n0 0 1 0.25\n0 1 1 1\n1 0 1 1\n",
    "m.lab": "#DECLARATION\ninit over\n#END\n0 init\n1 over\n",
    "m.trans.rew": "0 0 0 1\n0 0 1 1\n0 1 1 6\n",
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes the files, and loads the first."""
    monkeypatch.chdir(tmp_path)

    def load(files, **options):
        paths = [written(tmp_path, text, name) for name, text in files.items()]
        return oc.load(paths[0], **options)

    return load


def refused(text):
    return pytest.raises(oc.InputError, match=re.escape(text))


@pytest.mark.parametrize("rewards", ["lift2.srew", "lift2.trew", "power"])
def test_a_reward_structure_is_read_whole(load, rewards):
    assert load(LIFT, goal="top", rewards=rewards).best_total_reward == pytest.approx(6)
    least = load(LIFT, goal=["top"], rewards=rewards, minimize=True)
    assert least.best_total_reward == pytest.approx(-5)


def test_an_unknown_label_or_structure_is_named(load):
    with refused("whose labels are: 'init', 'top'"):
        load(LIFT, goal="deadlock", rewards="power")
    with refused("'steps', 'power'"):
        load(LIFT, goal="top", rewards="energy")


def test_storms_files(load):
    assert load(STORM, goal=1).best_total_reward == pytest.approx(6)
    assert load(STORM, goal="over", minimize=True).best_total_reward == pytest.approx(-4)
    both = STORM | {"m.state.rew": "0 0.25\n"}
    assert load(both, goal="1", rewards="m.trans.rew").best_total_reward == pytest.approx(6.25)
    chain = {"c.tra": "dtmc\n0 0 0.5\n0 1 0.5\n1 1 1\n", "c.flips.state.rew": "0 1\n"}
    assert load(chain, start=0, goal=1).best_total_reward == pytest.approx(2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# Transitions (CTMC)\n2 2\n0 1 1\n1 0 1\n", "kind CTMC"),
        ("ctmc\n0 1 1\n1 0 1\n", "kind CTMC"),
        ("2 2\n0 1 3.5\n1 0 1\n", "If this is a CTMC"),
        ("# Transitions (IMDP)\n1 1 1\n0 0 0 [1,1]\n", "kind IMDP"),
        ("2 3\n0 1 0.5 a\n0 1 0.5 b\n1 1 1\n", "DTMC has repeated rows from state 0 to 1"),
    ],
)
def test_what_a_model_checker_exports_and_is_no_mdp(load, text, message):
    with refused(message):
        load({"m.tra": text, "m.trew": "2 1\n0 1 4\n"}, horizon=1, start=0)


@pytest.mark.parametrize(
    "files",
    [
        {"m.tra": "40000000 1 1\n0 0 0 1\n"},
        {"m.tra": "mdp\n0 0 39999999 1\n"},
        {"m.json": '{"0": {"0": [[1, 0, 0, false]], "40000000": [[1, 0, 0, false]]}}'},
    ],
)
def test_a_few_bytes_cannot_ask_for_gigabytes(load, files):
    tracemalloc.start()
    with refused("numbers 40,000,00"):
        load(files, horizon=1, start=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**7


def streets():
    graph = nx.MultiDiGraph()
    for u, v, length in [(1, 4, 900.5), (1, 2, 120.25), (2, 3, 80), (2, 5, 40), (3, 4, 100)]:
        graph.add_edge(u, v, length=str(length), highway="residential", oneway="True")
    graph.add_edge(2, 3, length="95.5", highway="service", oneway="True")
    nx.set_node_attributes(graph, "3", "street_count")
    return graph


def test_a_road_network_is_weighted_as_asked(tmp_path):
    nx.write_graphml(streets(), tmp_path / "city.graphml")
    for source in (streets(), tmp_path / "city.graphml"):
        trip = {"start": "1", "goal": "4"}
        assert oc.load(source, weight="length", **trip).best_total_reward == pytest.approx(-300.25)
        assert oc.load(source, weight="hops", **trip).best_total_reward == -1
        with refused("--weight length"):
            oc.load(source, **trip)
        with refused("has no attribute 'travel_time'; the edges have 'length'"):
            oc.load(source, weight="travel_time", **trip)
        with refused("must be a finite number, not 'residential'"):
            oc.load(source, weight="highway", **trip)
    with refused("leave out --weight"):
        oc.load("riverswim", weight="length")


def test_a_dead_end_is_not_said_to_earn_nothing(load):
    table = {"m.csv": f"{HEADER}\na,go,b,1,-1\na,turn,pit,1,0\n"}
    with pytest.warns(UserWarning, match="taken as a dead end.*'pit'"):
        assert load(table, start="a", goal="b").best_total_reward == -1


PATIENT = {
    "m.csv": f"{HEADER}\nq,pay,z,1,-50\nq,try,z,0.01,-0.1\nq,try,q,0.99,-0.1\nq,wait,q,1,-1\n"
}


def test_max_length_reaches_the_model_and_its_files(load):
    for limit, best in ((500, -10), (10, -50 + 40 * 9 / 99)):
        env = load(PATIENT, start="q", goal="z", max_length=limit)
        plan = oc.OccupancyPolytope(env.mdp).minimize(env.losses)
        assert env.total_reward(plan.occupancy) == pytest.approx(best)
    for name in ("saved.npz", "saved.json"):
        oc.save(env, name)
        assert (oc.load(name).mdp.max_length, oc.load(name, max_length=7).mdp.max_length) == (10, 7)
    with refused("it needs --goal"):
        load(PATIENT, start="q", goal="z", discount=0.9, max_length=10)


def test_minimize_reads_rewards_as_costs_once(load):
    for title in ("reward", "cost"):
        table = {"m.csv": f"s,a,sp,p,{title}\n0,0,0,1,2\n0,1,0,1,5\n"}
        assert load(table, horizon=1, minimize=True).best_total_reward == -2
    arrays = np.ones((1, 2, 1)), [[2, 5]]
    assert oc.load(arrays, convention="rlberry", horizon=1, minimize=True).best_total_reward == -2


FIELD = [
    {"state": "dry", "action": "water", "next": "wet", "prob": 1, "reward": -1},
    {"state": "dry", "action": "sell", "next": "sold", "prob": 1, "reward": 1},
    {"state": "wet", "action": "sell", "next": "sold", "prob": 1, "reward": 8},
]


@pytest.mark.parametrize(
    "marks",
    [
        {"states": [{"name": "dry", "initial": True}, {"name": "sold", "terminal": True}]},
        {"terminal_states": ["sold"], "start": "dry"},
    ],
)
def test_a_json_document_states_its_terminal_states_start_and_discount(load, marks):
    idle = {"state": "sold", "action": "sell", "next": "sold", "prob": 1, "reward": 100}
    for rows in (FIELD, [*FIELD, idle]):
        files = {"m.json": json.dumps({"discount": 0.5, **marks, "transitions": rows})}
        assert load(files).best_total_reward == pytest.approx(3)
        with pytest.warns(UserWarning, match="discount = 0.5"):
            assert load(files, horizon=3).best_total_reward == pytest.approx(7)


GRAPH = '{"nodes": [{"id": 0}], "edges": [{"source": 0, "target": 0, "action": 0, %s}]}'


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.json", '[{"s": 0, "a": 0, "sp": 0, "p": 1, "r": 1, "r": 2}]', "'r' is repeated"),
        ("m.json", '{"0": {"0": [[1, 0, 1]], "0": [[1, 0, 2]]}}', "'0' is repeated"),
        ("m.json", '[{"s": 0, "a": 0, "sp": 0, "p": 1, "r": true}]', "is True; it must be a"),
        ("m.json", '[{"s": 0, "a": 0, "sp": 0, "p": true, "r": 1}]', "is True; it must be a"),
        ("m.json", '{"0": {"0": [[1, 0, true, false]]}}', "true or false for a number"),
        ("m.json", '{"P": [[[1]]], "R": [[true]], "convention": "rlberry"}', "R holds true"),
        ("m.json", GRAPH % '"probability": 1, "reward": true', "is True; it must be a number"),
        ("net.tntp", "", "TNTP"),
        ("net.txt", "<NUMBER OF ZONES> 3\n~\tinit_node\tterm_node\t;\n", "TNTP"),
        ("m.txt", "numStates 2\nnumActions 2\ntransition 0 0 0 1.0 0.5\n", "by keywords"),
        ("m.txt", "Dear all,\nhere is the model, at last, as promised.\nBye\n", "not a table"),
        ("m.csv", "<!DOCTYPE html>\n<html>\n", "a web page"),
        ("m.txt", '[{"state": 0,\n"action": 1}]', "not a table but JSON"),
        ("m.csv", "episode,state,action,reward\n0,0,0,1\n", "oc.estimate"),
        ("m.csv", "t,s,a,r,sp\n1,0,1,0,0\n2,0,1,0,0\n", "looks like a log"),
        ("m.csv", "s,a,r,sp\n1,1,0,2\n2,1,0,1\n", "--log"),
    ],
    ids=lambda value: value[:16],
)
def test_a_small_misread_is_refused_for_its_cause(load, name, text, message):
    with refused(message):
        load({name: text}, horizon=1, start=0)


@pytest.mark.parametrize("convention", ["mdptoolbox", "pymdptoolbox"])
def test_a_state_number_from_matlab_is_never_guessed(tmp_path, convention):
    kernel = np.eye(3)[:, :, None] if convention == "mdptoolbox" else np.eye(3)[None]
    io.savemat(tmp_path / "m.mat", {"P": kernel, "R": [[1], [2], [3]], "initial": 1})
    with refused("MATLAB's state 1 is 0"):
        oc.load(tmp_path / "m.mat", convention=convention, horizon=1)
    assert (
        oc.load(tmp_path / "m.mat", convention=convention, horizon=1, start=0).best_total_reward
        == 1
    )


def test_a_cell_that_is_only_formatted_does_not_count(tmp_path):
    book = openpyxl.Workbook()
    for row in (HEADER.split(","), [0, 0, 0, 1, 7]):
        book.active.append(row)
    book.active["XFD20000"].number_format = "0.00"
    book.save(tmp_path / "m.xlsx")
    assert oc.load(tmp_path / "m.xlsx", horizon=1).best_total_reward == 7
