"""Sources with the average reward: gains per step, in their own units."""

import json
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest
from scipy.optimize import linprog
from typer.testing import CliRunner

import occufrl as oc
from occufrl.cli import app
from source_examples import HEADER, as_text, written

pytestmark = pytest.mark.filterwarnings("error")
RIVER_GAIN = 7**5 / sum(7**k for k in range(6))


def gain_with_restarts(table, initial):
    """The linear program of a Gymnasium table, in which a terminated transition restarts."""
    size, n_actions = len(table), len(table[0])
    balance, rewards = np.kron(np.eye(size), np.ones(n_actions)), np.zeros(size * n_actions)
    for pair in range(size * n_actions):
        for chance, following, reward, ends in table[pair // n_actions][pair % n_actions]:
            balance[:, pair] -= chance * (initial if ends else np.eye(size)[following])
            rewards[pair] += chance * reward
    rows = np.vstack([balance, np.ones(len(rewards))])
    return -linprog(-rewards, A_eq=rows, b_eq=np.eye(size + 1)[-1]).fun


def test_the_built_ins():
    assert oc.load("riverswim", average=True).best_total_reward == pytest.approx(RIVER_GAIN)
    assert oc.load("combination-lock", average=True).best_total_reward == pytest.approx(1)
    for source, options, message in [
        ("deepsea", {}, "leave out --average"),
        ("riverswim", {"horizon": 5}, "leave out --horizon and --discount"),
        ("riverswim", {"discount": 0.9}, "leave out --horizon and --discount"),
        ("riverswim", {"goal": 5, "max_length": 99}, "it needs --goal, and none of"),
    ]:
        with pytest.raises(oc.InputError, match=message):
            oc.load(source, average=True, **options)


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "CliffWalking-v1"])
def test_an_episodic_source_restarts(env_id):
    live = pytest.importorskip("gymnasium").make(env_id).unwrapped
    expected = gain_with_restarts(live.P, live.initial_state_distrib)
    env = oc.load(env_id, average=True)
    assert (env.best_total_reward, env.mdp.n_states) == (pytest.approx(expected), len(live.P))


def test_a_goal_and_a_state_without_rows_restart_too(tmp_path):
    rows = [("a", "go", "b", 1, 1, 4), ("b", "go", "end", 1, 8, 2), ("b", "stay", "b", 1, 3, 0)]
    path, start = written(tmp_path, as_text(rows, f"{HEADER},fuel")), {"a": 0.25, "b": 0.75}
    with pytest.warns(UserWarning, match="the walk restarts instead of entering it: 'end'"):
        assert oc.load(
            path, average=True, start="a", costs="fuel"
        ).best_total_reward == pytest.approx(4.5)
    env = oc.load(path, average=True, start=start, goal="end", costs=["fuel"])
    assert env.best_total_reward == pytest.approx(8.25 / 1.25)
    plan = oc.OccupancyPolytope(env.mdp).minimize(env.losses)
    assert (plan.occupancy * env.costs["fuel"]).sum() == pytest.approx(3 / 1.25)
    with pytest.raises(oc.InputError, match="where an episode starts"):
        oc.load(path, average=True, costs="fuel")
    roads = nx.DiGraph(
        [("a", "b", {"weight": 4}), ("b", "c", {"weight": 1}), ("a", "c", {"weight": 3})]
    )
    assert oc.load(roads, start="a", goal="c", average=True).best_total_reward == pytest.approx(
        -2.5
    )


def test_pymdptoolboxs_relative_value_iteration():
    wait, cut = np.array([[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]]), np.eye(3)[[0, 0, 0]]
    rewards = (np.array([0.0, 0, 4]), np.array([0.0, 1, 2]))
    solver = SimpleNamespace(P=(wait, cut), R=rewards, S=3, A=2, discount=1, gain=0)
    solver.average_reward = None
    assert oc.load(solver).best_total_reward == pytest.approx(3.24)
    assert oc.load(solver, horizon=1, start=2).best_total_reward == 4


@pytest.mark.parametrize("suffix", [".npz", ".json", ".graphml"])
def test_it_is_saved_in_a_version_of_its_own(tmp_path, suffix):
    env, path = oc.load("riverswim", average=True), tmp_path / f"river{suffix}"
    oc.save(env, path)
    back = oc.load(path)
    assert (repr(back), back.mdp.layout.average) == (repr(env), True)
    assert np.array_equal(back.losses, env.losses)
    assert (back.mdp.kernel != env.mdp.kernel).nnz == 0
    discounted = oc.load("riverswim", discount=0.9)
    assert [one.to_networkx().graph["occufrl_version"] for one in (env, discounted)] == [4, 3]


def test_the_commands_take_it():
    source = ["riverswim", "--average"]
    printed = json.loads(CliRunner().invoke(app, ["solve", *source, "--json"]).stdout)
    assert (printed["best_total_reward"], printed["average"]) == (pytest.approx(RIVER_GAIN), True)
    assert printed["total_reward"] == pytest.approx(0.2111956358)
    checked = CliRunner().invoke(app, ["validate", *source, "--episodes", "20000"])
    assert (checked.exit_code, "passed" in checked.stdout) == (0, True)
