"""The same regrets in any process, and nothing lost when one is killed."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

import occufrl as oc

ENV = oc.load("random", horizon=3, states=2, actions=2)
SWEEP = {"adversary": "bernoulli", "episodes": 4000, "seeds": 2, "eta": [0.01, 0.1]}
FLAGS = ["compare", "random", "--adversary", "bernoulli", "--episodes", "4000", "--seeds", "2"]
FLAGS += ["--eta", "0.01", "--eta", "0.1"]
# The command, but with a checkpoint after every block, so that a short sweep has some.
COMMAND = (
    "import signal, occufrl as oc; from occufrl.cli import main; "
    "signal.signal(signal.SIGINT, signal.default_int_handler); "
    "oc.compare.__kwdefaults__['checkpoint_seconds'] = 0; main()"
)


@contextmanager
def started(*arguments):
    command = [sys.executable, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one-job")
    oc.compare("random", out=folder, **SWEEP)
    return (folder / "regret.csv").read_bytes()


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_command_leaves_no_worker_and_resumes(tmp_path, table, stop):
    command = ["-c", COMMAND, *FLAGS, "--jobs", 2, "--out", tmp_path]
    with started(*command) as process:
        wait_until(lambda: any(tmp_path.glob("checkpoints/ftrl*")))
        children = psutil.Process(process.pid).children()
        # Where Python does not fork, the progress bar's lock starts a helper process too.
        workers = [child for child in children if "serve()" in " ".join(child.cmdline())]
        process.send_signal(stop)
        message = process.communicate(timeout=60)[1]
    assert workers
    wait_until(lambda: all(map(ended, children)))
    assert not (tmp_path / "regret.csv").exists()
    if stop == signal.SIGINT:
        assert process.returncode == 130
        assert "same command again" in message and "Traceback" not in message
        oc.compare("random", out=tmp_path, **SWEEP)
    else:
        with started(*command) as process:
            assert "ftrl eta=0.01" in process.communicate()[0]
        assert process.returncode == 0
    assert (tmp_path / "regret.csv").read_bytes() == table
    assert not any(tmp_path.glob("checkpoints/*"))


def test_a_run_continues_from_its_checkpoint(tmp_path, monkeypatch):
    def losses(t):
        if t > 512 and os.environ.get("SWEEP_FAILS") == "late":
            raise OSError("late")
        if t == 100 and os.environ.get("SWEEP_FAILS") == "early":
            raise OSError("the first block was played again")
        return np.full((5, 2), [0.3, t % 2])

    options = {"adversary": losses, "episodes": 700, "seeds": 1, "checkpoint_seconds": 0}
    whole = oc.compare(ENV, **options)
    monkeypatch.setenv("SWEEP_FAILS", "late")
    with pytest.warns(UserWarning, match="late"):
        oc.compare(ENV, out=tmp_path, **options)
    monkeypatch.setenv("SWEEP_FAILS", "early")
    assert oc.compare(ENV, out=tmp_path, **options).curves.equals(whole.curves)


def test_lambdas_travel_and_a_dying_worker_fails_only_its_run():
    def dying(mdp):
        return oc.FTRL(mdp, eta=lambda t: 0.1 if t < 20 else os._exit(7))

    learners = {"own": lambda mdp: oc.FTRL(mdp, eta=lambda t: t**-0.5)}
    options = {"adversary": lambda t, rng: rng.random((5, 2)), "episodes": 50, "seeds": 1}
    with pytest.warns(UserWarning, match="exit code 7"):
        results = oc.compare(ENV, {"dying": dying} | learners, jobs=2, **options)
    assert results.curves.equals(oc.compare(ENV, learners, **options).curves)


def test_runs_that_fill_one_set_of_lanes_start_no_worker(monkeypatch):
    monkeypatch.setattr("occufrl.experiments.workers._Process", None)
    options = {"adversary": "bernoulli", "episodes": 50, "seeds": 6}
    assert oc.compare(ENV, jobs=2, **options).curves.equals(oc.compare(ENV, **options).curves)


def test_a_worker_that_cannot_start_fails_its_runs(monkeypatch):
    monkeypatch.setattr("occufrl.experiments.workers._WORKER", "raise SystemExit(3)")
    with pytest.warns(UserWarning, match="exit code 3"):
        results = oc.compare(
            ENV, {"own": lambda mdp: oc.FTRL(mdp, eta=1)}, episodes=5, seeds=3, jobs=2
        )
    assert len(results.failures) == 3


def test_dask_gives_the_same_table_though_a_worker_is_killed(tmp_path, table):
    from distributed import LocalCluster

    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    # The scheduler serves a few pages even without a dashboard.
    pages = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, scheduler_kwargs=pages, **local) as cluster:
        address, folder = cluster.scheduler_address, tmp_path / "out"
        worker = ["-m", "distributed.cli.dask_worker", address, "--host", "127.0.0.1"]
        worker += ["--nthreads", 1, "--no-nanny", "--no-dashboard", "--local-directory", tmp_path]
        worker += ["--dashboard-address", "127.0.0.1:0"]
        with started(*worker) as victim, started(*worker):
            wait_until(lambda: len(cluster.scheduler.workers) == 2)
            with started("-c", COMMAND, *FLAGS, "--scheduler", address, "--out", folder) as sweep:
                wait_until(lambda: any(folder.glob("checkpoints/ftrl*")))
                victim.kill()
                assert not (folder / "regret.csv").exists()
                message = sweep.communicate(timeout=120)[1]
    assert sweep.returncode == 0, message
    assert (folder / "regret.csv").read_bytes() == table


def test_an_unreachable_scheduler_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("occufrl.experiments.workers._CONNECT_SECONDS", 0.3)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(oc.InputError, match="cannot reach"):
            oc.compare(ENV, scheduler=address, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_command_tells_bad_input_from_a_failed_run(tmp_path, monkeypatch, capsys):
    from occufrl.cli import main

    def exit_code(*flags):
        monkeypatch.setattr(sys, "argv", ["occufrl", "compare", "random", "--seeds", "1", *flags])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code

    monkeypatch.chdir(tmp_path)
    assert exit_code("--option", "baselin=1") == 2
    assert "did you mean 'baseline'" in capsys.readouterr().err
    assert exit_code("--plot", "missing/plot.pdf") == 2
    assert not any(tmp_path.iterdir())
    short = ["--episodes", "9", "--learner", "ftrl:eta=1", "--option", "feedback=full"]
    assert exit_code(*short, "--log-log", "--plot", "plot.svg") == 0
    assert "ftrl eta=1 feedback=full" in capsys.readouterr().out
    assert (tmp_path / "plot.svg").exists() and any(tmp_path.glob("results/random-*/regret.png"))

    def fail(self, episode):
        raise oc.SolverError("no answer")

    monkeypatch.setattr(oc.FTRL, "learn", fail)
    assert exit_code("--episodes", "9") == 1
    assert capsys.readouterr().err == "Error: ftrl, seed 0, failed: SolverError: no answer\n"
