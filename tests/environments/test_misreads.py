"""What a source carries is used, refused or named in a warning."""

import re
import struct
import zlib
from types import SimpleNamespace

import networkx as nx
import numpy as np
import openpyxl
import pytest
from scipy import io, sparse

import occufrl as oc
from occufrl.environments.tables import workbooks
from source_examples import HEADER, as_text, assert_same, written

pytestmark = pytest.mark.filterwarnings("error")

FIELD = [
    ("Dry", "wait", "Dry", 0.75, 4),
    ("Dry", "wait", "Wet", 0.25, 4),
    ("Dry", "move", "Dry", 1, 1),
    ("Wet", "wait", "Wet", 1, 2),
    ("Wet", "move", "Dry", 1, -1),
]
CLEAN, BEST = as_text(FIELD), pytest.approx(16.6015625)
MOVES = as_text([row[:4] for row in FIELD], "from,action,to,p")
TRA = "2 4 5\n0 0 0 0.75 wait\n0 0 1 1/4 wait\n0 1 0 1 move\n1 0 1 1 wait\n1 1 0 1 move\n"


@pytest.fixture
def load(tmp_path):
    def load(text, name="model.csv", **options):
        return oc.load(written(tmp_path, text, name), **{"horizon": 5, "start": "Dry", **options})

    return load


def warned(text):
    return pytest.warns(UserWarning, match=re.escape(text))


def refused(text):
    return pytest.raises(oc.InputError, match=re.escape(text))


@pytest.mark.parametrize("title", ["terminal", "is_done", "isTerminal", "Terminated", "done?"])
@pytest.mark.parametrize(("no", "yes"), [("False", "TRUE"), (0, 1), ("", "yes")])
def test_a_column_ends_the_episode(load, title, no, yes):
    for following in (0, "", 7):
        rows = [(0, 0, 1, 1, -1, no), (1, 0, following, 1, 10, yes)]
        assert load(as_text(rows, f"{HEADER},{title}"), start=0).best_total_reward == 9


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (as_text([(*row, 0.9) for row in FIELD], f"{HEADER},gamma"), "column 'gamma' is not used"),
        (as_text([(*row, 3) for row in FIELD], f"{HEADER},r"), "column 'r' is not used"),
        (as_text([(5, *row) for row in FIELD], f",{HEADER}"), "column 0 is not used"),
        (CLEAN.replace("wait,Wet,0.25", "wait,Wett,0.25"), "'Wett' (line 3; did you mean 'Wet'?)"),
        (CLEAN.replace("Wet,move", "Wte,move"), "nothing leads to 'Wte' (line 6; did you mean"),
        (CLEAN.replace("Wet,move", "Wet (see note),move"), "did you mean 'Wet'"),
        (CLEAN.replace("Wet,move", "Wet,Move"), "'Move' and 'move' are different labels"),
        (f"Wet,dig,Dry,1,9\n{CLEAN}", "line 1: this row stands above the header"),
        (CLEAN + "Dry,dig,Dry,1,-1e6", "reward -1e+06 of state 'Dry', action 'dig'"),
        (CLEAN + "Dry,dig,Dry,1,-9999", "give it the reward -inf"),
    ],
)
def test_a_doubt_is_named_at_the_callers_line(load, text, message):
    with warned(message) as caught:
        load(text)
    assert [one.filename for one in caught] == [__file__]


def test_a_start_without_rows_is_refused_and_a_share_of_one_is_named(load):
    text = CLEAN.replace("wait,Wet,0.25", "wait,Wett,0.25")
    with refused("the start 'Wett' (line 3; did you mean 'Wet'?) has no transitions"):
        load(text, start="Wett")
    with warned("0.25 of the episodes start in one"):
        load(text, start={"Dry": 0.75, "Wett": 0.25})


@pytest.mark.parametrize("mark", ["-inf", "-Inf", "−∞", "-Infinity"])
def test_minus_infinity_forbids_an_action(load, mark):
    env = load(f"{CLEAN}Dry,dig,Dry,0.5,50\nDry,dig,Wet,0.5,{mark}")
    assert (env.best_total_reward, env.reward_map.span) == (BEST, 5)
    assert not env.mdp.layout.available[:, 2].any()
    with refused("state 'Dry' has no available action"):
        load(f"{HEADER}\nDry,dig,Dry,1,{mark}")


def test_a_layered_graph_forbids_and_warns_too():
    graph = nx.MultiDiGraph()
    for action, cost in enumerate([1.0, 2.0, np.inf]):
        graph.add_edge("a", "b", action=action, probability=1, cost=cost)
    graph.nodes["b"]["cost"] = [np.inf, 3, 4]
    env = oc.load(graph)
    assert env.mdp.layout.available.tolist() == [[True, True, False], [False, True, True]]
    assert env.best_total_reward == pytest.approx(-4)
    graph.nodes["b"]["cost"] = [1e6, 3, 4]
    with warned("little can be learned"):
        oc.load(graph)
    graph.nodes["b"]["cost"], graph.edges["a", "b", 0]["done"] = 0, True
    with warned("edge attribute 'done' is not used"):
        oc.load(graph)


@pytest.mark.parametrize(
    ("cell", "value"), [('"(1,250)"', -1250), ("$(2.50)", -2.5), ("1/8", 0.125), ("3-", -3)]
)
def test_accounting_numbers_and_fractions(load, cell, value):
    assert load(f"{HEADER}\nDry,a,Dry,1.0,{cell}", horizon=1).best_total_reward == value


def test_chosen_columns_override_names(load):
    text = as_text([(*row, -row[4]) for row in FIELD], f"{HEADER},cost")
    for columns, unused in (({"cost": "cost"}, "reward"), ({"reward": 4}, "cost")):
        with warned(f"column {unused!r} is not used"):
            assert load(text, columns=columns).best_total_reward == BEST
    with warned("chosen as the reward, so it is maximised"):
        load(CLEAN.replace("reward", "cost"), columns={"reward": "cost"})
    for columns, message in [
        ({"reward": "payoff"}, "no column 'payoff'"),
        ({"reward": 3, "probability": 3}, "cannot give both"),
        ({"reward": 4, "cost": 4}, "given twice"),
        ("reward", "must be a mapping"),
    ]:
        with refused(message):
            load(CLEAN, columns=columns)


def test_a_wide_table_whose_states_look_like_names_of_columns(load):
    text = "state,action,reward,P,R,end\nP,go,1,,0.5,0.5\nR,go,4,1,,\n"
    with warned("terminal, and earns 0 from then on: 'end'"):
        assert load(text, start="P", horizon=2).best_total_reward == pytest.approx(3)
    with refused("state 'R', action 'go' sum to 0"):
        load(text.replace("4,1", "4,0"), start="P")
    ending = "state,action,reward,P,R,done\nP,go,1,0,1,0\nR,go,4,1,0,1\n"
    assert load(ending, start="P").best_total_reward == 5
    shouted = "STATE,ACTION,REWARD,DRY,WET\nDry,go,1,0,1\nWet,go,4,1,0\n"
    assert load(shouted).best_total_reward == pytest.approx(11)


def test_rewards_in_a_second_file(load, tmp_path):
    def with_rewards(text):
        return load(MOVES, rewards=written(tmp_path, text, "r.csv"), horizon=2).best_total_reward

    assert with_rewards("state,cost\nWet,1\nDry,3") == pytest.approx(-5.5)
    assert with_rewards("to,reward\nWet,4\nDry,0") == pytest.approx(1 + 0.75 + 1)
    with warned("no reward for 2 of the transitions, so they earn 0; the first has state 'Wet'"):
        assert with_rewards("state,reward\nDry,3") == 6
    with warned("no transition earns the reward in line 5"):
        with_rewards("action,to,r\nwait,Dry,1\nwait,Wet,1\nmove,Dry,1\nmove,Wet,9")
    with refused("r.csv, line 2: ") as caught:
        with_rewards("state,reward\nWett,1")
    assert "did you mean 'Wet'" in str(caught.value)
    with refused("line 3: line 2 has another reward"):
        with_rewards("state,reward\nWet,1\nWet,2")


def test_prism_adds_its_rewards_and_takes_its_start(load, tmp_path):
    written(tmp_path, '# Reward structure "r"\n2 1\n0 1\n', "m.srew")
    written(tmp_path, "2 4 4\n0 0 0 3\n0 0 1 3\n1 0 1 2\n1 1 0 -1\n", "m.trew")
    written(tmp_path, '0="deadlock" 1="init"\n0: 1\n1: 0\n', "m.lab")
    env = load(TRA, "m.tra", start=None)
    assert (env.best_total_reward, env.mdp.layout.action_labels) == (BEST, ("wait", "move"))
    assert load(TRA, "m.tra", start=0, rewards=tmp_path / "m.srew").best_total_reward == BEST
    written(tmp_path, "2 1\n1 3\n", "chain.srew")
    assert load("2 2\n0 1 1\n1 1 1\n", "chain.tra", start=0).best_total_reward == 12
    with warned("no bare.trew or bare.srew"):
        load(TRA, "bare.tra", start=0)
    with refused("announces 5 entries in its first line but has 4"):
        load(TRA.removesuffix("1 1 0 1 move\n"), "m.tra")
    with refused("above the limit"):
        load(TRA.replace("2 4", "99999999999 4"), "m.tra")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("tiger.POMDP", "# nothing yet", "Cassandra's POMDP format"),
        ("tiger.txt", "discount: 0.9\nvalues: reward\nstates: 2\nT: listen\n", "Cassandra's"),
        ("coin.nm", "", "-exportmodel"),
        ("coin.txt", "mdp\nmodule coin\n s : [0..1];\nendmodule\n", "is a PRISM program"),
        ("m.csv", as_text(FIELD).partition("\n")[2], "has no header"),
        ("m.mat", "# Created by Octave", "'-v7'"),
        ("m.xlsx", CLEAN, "cannot be read as an Excel workbook"),
        ("m.json", '[{"s": 0, "a": 0, "sp": 0, "p": 1, "r": [1]}]', "must be one number"),
        ("m.json", '{"Dry": {"wait": {"Dry": 1}}}', "P[state][action] must be a list of"),
        ("m.json", "[" * 10**5, "not valid JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_not_read_is_named(load, name, text, message):
    with refused(message):
        load(text, name)


def test_a_workbook_is_read_from_the_sheet_with_the_table(load, tmp_path, monkeypatch):
    book, path = openpyxl.Workbook(), tmp_path / "m.xlsx"
    book.active.append(["notes"])
    sheet = book.create_sheet("Model")
    for row in [HEADER.split(","), *FIELD]:
        sheet.append(row)
    book.save(path)
    with warned("worksheet 'Sheet' is not used"):
        assert_same(oc.load(path, horizon=5, start="Dry"), load(CLEAN))
    sheet["XFD1048576"] = 1
    book.save(path)
    with refused("cells or more, above the limit"):
        oc.load(path)
    monkeypatch.setattr(workbooks, "MAX_WORKBOOK_BYTES", 1000)
    with refused("bytes once unpacked, above the limit"):
        oc.load(path)


def test_a_small_mat_file_that_would_expand_is_refused(load, tmp_path):
    io.savemat(tmp_path / "m.mat", {"P": np.ones((3, 5))})
    data = (tmp_path / "m.mat").read_bytes()
    with refused("numbers or more, above the limit"):
        load(data.replace(struct.pack("=II", 3, 5), struct.pack("=II", 10**5, 10**5)), "m.mat")
    packed = zlib.compress(struct.pack("=II", 14, 2 * 10**9) + bytes(10**6))
    with refused("bytes once unpacked, above the limit"):
        load(data[:128] + struct.pack("=II", 15, len(packed)) + packed, "m.mat")


def test_a_sparse_matrix_with_wrong_offsets_is_refused(load, tmp_path):
    io.savemat(tmp_path / "m.mat", {"P": sparse.csc_array(np.eye(3))})
    right, wrong = (struct.pack("=4i", 0, 1, 2, last) for last in (3, 0))
    with refused("must not decrease"):
        load((tmp_path / "m.mat").read_bytes().replace(right, wrong), "m.mat")


def test_the_forest_of_mdptoolbox(tmp_path):
    wait, cut = [[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3
    forest = {"P": np.dstack([wait, cut]), "R": [[0, 0], [0, 1], [4, 2]], "discount": 0.95}
    io.savemat(tmp_path / "forest.mat", forest)
    with warned("discount = 0.95"):
        env = oc.load(tmp_path / "forest.mat", convention="mdptoolbox", horizon=10, start=0)
    assert env.best_total_reward == pytest.approx(26.01)


STAY_OR_SWITCH = np.array([np.eye(2), np.eye(2)[::-1]])  # (A, S, S), and (S, A, S) too


def test_a_solver_of_pymdptoolbox_keeps_its_rewards_by_action():
    rewards = (np.array([1.0, 0.0]), np.array([5.0, 0.0]))
    solver = SimpleNamespace(P=tuple(STAY_OR_SWITCH), R=rewards, S=2, A=2, discount=1.0)
    vars(solver).update(N=2, V=np.zeros((2, 3)))
    assert oc.load(solver, start=0).best_total_reward == 6
    solver.V[1, -1] = 7
    with warned("final rewards h"):
        oc.load(solver, start=0)
    with warned("read as R[state][action]"):
        oc.load((solver.P, list(rewards)), convention="pymdptoolbox", horizon=2, start=0)


def test_the_discount_of_quantecon_and_unknown_arrays_are_named():
    model = SimpleNamespace(Q=STAY_OR_SWITCH, R=np.eye(2), beta=0.5, s_indices=None)
    with warned("beta = 0.5"):
        assert oc.load(model, horizon=3, start=0).best_total_reward == 3
    sepsis = {"tx_mat": STAY_OR_SWITCH, "r_mat": STAY_OR_SWITCH * [0, 1], "d_0": np.eye(2)[1]}
    with warned("item 'admissible_actions' is not used"):
        assert oc.load(sepsis | {"admissible_actions": []}, horizon=3).best_total_reward == 3


def test_a_terminal_state_of_rlberry_pays_once():
    kernel, rewards = np.array([[[0, 1]], [[0, 1]]]), np.array([[1], [5]])
    env = SimpleNamespace(P=kernel, R=rewards, initial_state_distribution=0, is_terminal=bool)
    assert oc.load(env, horizon=9).best_total_reward == pytest.approx(6)
    with warned("absorbing state 1 pays at every remaining step"):
        oc.load((kernel, rewards), convention="rlberry", horizon=9, start=0)
