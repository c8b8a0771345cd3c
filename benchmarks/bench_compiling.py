"""What a newcomer waits for, in new processes that start from an empty cache.

A unit is the wall time of a new process that compiles a one-line Numba function. The argument
`readme`, `demo` or `ahead` selects one table.
"""

import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import duration, print_header, print_row

UNIT = "import numba; numba.njit(lambda x: x + 1)(1)"
README = """
import occufrl as oc
env = oc.load("riverswim")
step = oc.solve(oc.OccupancyPolytope(env.mdp), env.losses, eta=30, regularizer="tsallis")
results = oc.compare(env, ["ada-ftrl", "ftrl", "psrl", "ucbvi"], episodes=500, seeds=2)
print(step.policy[0], step.residual, results.summary()[["regret", "uniform"]])
"""
AFTERWARDS = """
import occufrl as oc
for learner in ("ftrl", "ada-ftrl:transitions=unknown", "ftrl-optimistic"):
    assert not oc.compare("riverswim", [learner], episodes=100, seeds=8).failures
env = oc.load("riverswim", discount=0.9)
for eta in (1, 30):
    oc.solve(oc.OccupancyPolytope(env.mdp), env.losses, eta=eta)
"""


def demo_arguments() -> list[str]:
    """Those of the command that `make demo` runs."""
    makefile = (Path(__file__).parents[1] / "Makefile").read_text().replace("\\\n", " ")
    return ["-m", "occufrl", *shlex.split(re.search(r"/occufrl (compare .*)", makefile)[1])]


def seconds(folder: str, *arguments: str) -> float:
    """The wall time of a new Python whose cache, and whose output, are in the folder."""
    variables = os.environ | {"NUMBA_CACHE_DIR": folder}
    began = time.perf_counter()
    command = [sys.executable, *arguments]
    subprocess.run(command, env=variables, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def main() -> None:
    readme = ("The README's example", "-c", README)
    afterwards = ("After it, three sweeps and two discounted steps", "-c", AFTERWARDS)
    tables = {
        "readme": [readme, afterwards],
        "demo": [("`make demo`, less installing", *demo_arguments())],
        "ahead": [("`occufrl compile`", "-m", "occufrl", "compile"), readme, afterwards],
    }
    for table in sys.argv[1:] or tables:
        print_header("From an empty cache, in this order", "Work", "Time", "Unit", "Units")
        with tempfile.TemporaryDirectory() as folder:
            for name, *arguments in tables[table]:
                units = [seconds(folder, "-c", UNIT) for _ in range(2)]
                taken = seconds(folder, *arguments)
                unit = statistics.median([*units, seconds(folder, "-c", UNIT)])
                print_row([name, duration(taken), duration(unit), f"{taken / unit:.1f}"])


if __name__ == "__main__":
    main()
