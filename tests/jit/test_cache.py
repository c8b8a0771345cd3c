"""Compiled code is never stale, and is compiled once however many ask for it at the same time."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import pytest

import occufrl
from occufrl.jit import announcing, clock
from occufrl.jit.cache_files import stamped, write_stamped
from occufrl.jit.compiling import is_compiled, kernel, leaf
from occufrl.polytopes.geometry import known
from occufrl.polytopes.kernels.stationarity import certify_powers

CALLEE = "from occufrl.jit.compiling import leaf\n@leaf\ndef step(x): return x + {}\n"
CALLER = """
from occufrl._callee import step
from occufrl.jit.compiling import kernel
@kernel
def twice(x): return step(step(x))
"""
CALL = """
from occufrl._caller import twice
from occufrl.jit.announcing import _status
print(twice(0), _status.done)
"""


def test_an_edited_callee_is_noticed_and_two_processes_compile_it_once(tmp_path):
    package = tmp_path / "occufrl"
    shutil.copytree(occufrl.__path__[0], package, ignore=shutil.ignore_patterns("*.nb?", "*.o"))
    (package / "_caller.py").write_text(CALLER)
    variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def call(_=None):
        output = subprocess.check_output([sys.executable, "-c", CALL], cwd=tmp_path, env=variables)
        return tuple(map(int, output.split()))

    (package / "_callee.py").write_text(CALLEE.format(1))
    assert (alone := call())[0] == 2
    (package / "_callee.py").write_text(CALLEE.format(10))
    with ThreadPoolExecutor(2) as pool:
        first, second = sorted(pool.map(call, range(2)))
    assert (first, second) == ((20, 0), (20, alone[1]))


def test_a_damaged_or_stale_file_counts_as_missing(tmp_path):
    path = tmp_path / "code"
    write_stamped(str(path), "new", b"one\ntwo")
    assert (stamped(str(path), "new"), stamped(str(path), "old")) == (b"one\ntwo", None)
    path.write_bytes(path.read_bytes()[:-1])
    assert stamped(str(path), "new") is None


@leaf
def square(x):
    return x * x


@pytest.fixture
def uncached(tmp_path, monkeypatch):
    """A kernel that has never been compiled."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("numba.config.CACHE_LOCATOR_CLASSES", "", raising=False)

    @kernel
    def total(count):
        return square(count) + 1

    return total


def test_threads_may_meet_an_empty_cache(uncached):
    assert not is_compiled(uncached, 1)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(uncached, range(4))) == [1, 2, 5, 10]
    assert is_compiled(uncached, 1)
    assert not is_compiled(uncached, 1.0)
    assert any(Path(uncached._cache.cache_path).glob("*.nbc"))


def test_the_working_clock_stands_still_while_compiling(uncached, monkeypatch):
    now, compile_alone = [0.0], uncached._compiler.compile

    def slowly(*arguments):
        now[0] += 100
        return compile_alone(*arguments)

    monkeypatch.setattr(uncached._compiler, "compile", slowly)
    monkeypatch.setattr(clock, "_pauses", clock._Pauses())
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    uncached(1)
    now[0] += 3
    assert (time.perf_counter(), clock.working_time()) == (103, 3)


@pytest.mark.parametrize("terminal", [True, False])
def test_only_a_person_sees_the_progress_and_it_is_wiped(uncached, terminal, monkeypatch, capsys):
    monkeypatch.setattr(announcing, "_SILENT_SECONDS", -1)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    uncached(1)
    shown = capsys.readouterr().err
    assert ("now total" in shown, shown.endswith(" \r"), bool(shown)) == (terminal,) * 3


def test_a_helper_compiles_the_very_form_that_the_certificate_uses(monkeypatch):
    examples = []
    monkeypatch.setattr(known, "compile_elsewhere", lambda _, example: examples.append(example))
    polytope = occufrl.OccupancyPolytope(occufrl.load("riverswim", horizon=3).mdp)
    occufrl.solve(polytope, polytope.layout.uniform_policy, eta=1)
    assert tuple(map(numba.typeof, examples[0])) in certify_powers.signatures
