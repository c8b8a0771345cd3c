import json
import math
import sys

import numpy as np
import pytest

import occufrl as oc
from occufrl import cli
from occufrl.environments.libraries import toy_text
from source_examples import ROWS, as_text, best_values, logged_steps, written

TABLE = "model.csv --horizon 10 --start low"
CLOSED = [*ROWS, ("end", "wait", "end", 1, 0)]


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line beside model.csv, and returns its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)
    written(tmp_path, as_text(CLOSED))

    def run(line):
        monkeypatch.setattr(sys, "argv", ["occufrl", *line.split()])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return ending.value.code, *capsys.readouterr()

    return run


def test_solve_prints_one_object_in_the_sources_units(command, tmp_path):
    written(tmp_path, as_text([(0, "a", 0, 1, 10), (0, "b", 0, 1, 30)]), "bandit.csv")
    code, out, err = command("solve bandit.csv --horizon 1 --eta 2 --json")
    figures = json.loads(out)
    assert (code, err) == (0, "")
    assert figures["total_reward"] == pytest.approx(10 + 20 / (1 + math.exp(-2)))
    assert figures["best_total_reward"] == 30
    assert figures["reward_map"] == {"best": 30, "span": 20}
    assert max(figures["gap"], figures["residual"]) < 1e-9


@pytest.mark.parametrize("regularizer", ["shannon", "tsallis:0.3", "log-barrier"])
def test_solve_reports_the_map_and_the_best_reward(command, regularizer):
    code, out, _ = command(f"solve {TABLE} --regularizer {regularizer}")
    assert code == 0
    assert "loss = (12000 - reward) / 13250.5" in out
    assert f"best total reward  {best_values(ROWS, 10)['low']:.10g}" in out


@pytest.mark.parametrize("name", ["m.npz", "m.json", "m.graphml"])
def test_a_saved_model_reaches_the_commands(command, name):
    first = command(f"solve {TABLE} --json --save-model {name}")
    assert command(f"solve {name} --json") == first
    assert command(f"validate {name} --episodes 500 --trials 2")[0] == 0


def test_arrays_reach_the_commands(command):
    np.savez("arrays.npz", P=np.ones((2, 1, 1)), R=[[1, 4]])
    source = "arrays.npz --horizon 3 --convention pymdptoolbox"
    assert json.loads(command(f"solve {source} --json")[1])["best_total_reward"] == 12
    assert command(f"validate {source} --episodes 500 --trials 2")[0] == 0


@pytest.mark.parametrize(
    "name", ["solve", "validate --episodes 1e2 --trials 2", "compare --episodes 5 --seeds 1"]
)
def test_columns_and_rewards_reach_each_command_and_a_warning_is_one_line(command, tmp_path, name):
    written(tmp_path, "a,go,b,1\n", "moves.csv")
    written(tmp_path, "state,payoff\na,7\n", "pay.csv")
    roles = ("state=0", "action=1", "next_state=2", "probability=3", "reward=payoff")
    columns = " ".join(f"--column {role}" for role in roles)
    code, out, err = command(f"{name} moves.csv --horizon 2 --start a --rewards pay.csv {columns}")
    assert code == 0
    assert "loss = (7 - reward) / 7" in out
    [warning] = [line for line in err.splitlines() if "terminal" in line]
    assert warning.startswith("Warning: moves.csv: ")


def test_solve_writes_the_step_and_its_drawing(command, tmp_path):
    assert command(f"solve {TABLE} --save-step step.csv --draw step.png")[0] == 0
    assert len((tmp_path / "step.csv").read_bytes().splitlines()) == 1 + 10 * 4
    assert (tmp_path / "step.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("solve model.csv --start low", "--horizon"),
        ("validate model.csv --horizon 3", "--start"),
        ("solve model.csv --horizon 3 --start top", "unknown start 'top'"),
        ("solve model.csv --horizon 1000000000 --start low", "above the limit"),
        ("solve absent.csv", "does not exist"),
        ("solve riverswim --start 2", "leave out --start"),
        ("solve riverswim --eta -1", "eta"),
        ("solve riverswim --regularizer shanon", "shannon"),
        ("solve riverswim --solver newtn", "newton"),
        ("solve riverswim --draw a.txt", ".png"),
        ("solve riverswim --save-step no/a.csv", "does not exist"),
        (f"solve {TABLE} --save-step model.csv", "is an input"),
        ("validate riverswim --episodes 0", "episodes"),
        ("validate riverswim --trials 0", "trials"),
        ("validate riverswim --episodes 1e15", "above the limit"),
        ("validate riverswim --episodes 1000000000000000", "above the limit"),
        ("validate riverswim --trials 1e9", "above the limit"),
        ("validate FrozenLake-v1 --episodes 2e7 --live", "above the limit"),
        (f"solve {TABLE} --column reward", "as in --column reward=payoff"),
        (f"solve {TABLE} --column rewart=4", "did you mean 'reward'"),
        (f"solve {TABLE} --column reward=5", "the last is 4"),
        (f"solve {TABLE} --rewards model.csv", "has its own column"),
        ("solve riverswim --column reward=4", "leave out --column ("),
        ("validate riverswim --live", "needs a Gymnasium id"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(command, tmp_path, line, message):
    code, out, err = command(line)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert [path.read_text() for path in tmp_path.iterdir()] == [as_text(CLOSED)]


def test_a_failed_solve_exits_with_1(command, monkeypatch):
    def fail(*arguments, **options):
        raise oc.SolverError("no answer")

    monkeypatch.setattr(oc, "solve", fail)
    assert command("solve riverswim") == (1, "", "Error: no answer\n")


def test_validate_fails_confidence_sets_that_are_too_narrow(command):
    line = "validate riverswim --horizon 4 --episodes 4000"
    code, out, _ = command(line)
    assert (code, out.count("polytope passed")) == (0, 2)
    code, out, _ = command(f"{line} --width-scale 0.001")
    assert code == 1
    assert "Confidence polytope FAILED" in out


def test_validate_live_passes_the_real_environment_and_fails_another(command, monkeypatch):
    line = "validate FrozenLake-v1 --horizon 4 --episodes 500 --trials 2 --live"
    code, out, _ = command(line)
    assert code == 0
    assert "Live environment passed" in out

    def make_with_other_start(*arguments, make=toy_text.make, **options):
        live = make(*arguments, **options)
        if "max_episode_steps" in options:
            live.unwrapped.initial_state_distrib = np.eye(16)[1]
        return live

    monkeypatch.setattr(toy_text, "make", make_with_other_start)
    code, out, _ = command(line)
    assert code == 1
    assert "Live environment FAILED" in out


def test_from_a_log_to_a_checked_policy(command, tmp_path):
    rows = [("a", "rest", "a", 1, 0.25, False), ("a", "work", "a", 0.5, 1, False)]
    rows += [("a", "work", "a", 0.5, 1, True)]
    logged_steps(rows, {"a": 1}, steps=2000, limit=9, seed=0).to_csv(tmp_path / "log.csv")
    written(tmp_path, as_text(rows, "s,a,sp,p,r,terminated"), "truth.csv")
    code, _, err = command("solve log.csv --discount 0.5")
    assert (code, "--log" in err) == (2, True)
    line = "solve log.csv --log --discount 0.5 --reward-range 0 1 --save-policy safe.csv --json"
    code, out, err = command(line)
    assert (code, err) == (0, "")
    assert 1.2 < json.loads(out)["guaranteed_reward"] < 4 / 3
    code, out, _ = command("validate truth.csv --discount 0.5 --policy safe.csv --episodes 2000")
    assert (code, "\ntotal reward       1.333333333" in out) == (0, True)
    code, out, _ = command("validate truth.csv --horizon 2 --policy safe.csv --episodes 400")
    assert (code, "\ntotal reward       1.5\n" in out) == (0, True)
    assert "--goal does not go with --log" in command("solve log.csv --log --goal a")[2]
    assert "--reward-range needs --log" in command("solve riverswim --reward-range 0 1")[2]
