"""An episode with unknown transitions, in a sweep of eight seeds, in turns with release 0.2.0.

Each turn is a new process, which first plays a short sweep so that nothing is compiled while timed.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import time
import warnings

import occufrl as oc
from release import in_release
from timing import duration, print_header, print_row

MODELS = {"RiverSwim": ("riverswim", {}), "FrozenLake": ("FrozenLake-v1", {"horizon": 20})}
#: The release's learner, ours, and the target.
PAIRS = [
    ("ada-ftrl:transitions=unknown", "anytime-ftrl:transitions=unknown", 4),
    ("uob-reps", "uob-reps", 2),
]


def turn(model, learner, episodes, seeds):
    """Print the processor time of an episode, the mean regret and the largest residual."""
    warnings.filterwarnings("error", ".*failed")
    source, options = MODELS[model]
    env, eager = oc.load(source, **options), contextlib.nullcontext
    with contextlib.suppress(ImportError):  # the release always compiles
        from occufrl.solving.compiled_step import compiling_everything as eager
    with eager():
        oc.compare(env, learner, adversary="bernoulli", episodes=60, seeds=1)
        began = time.process_time()
        runs = oc.compare(env, learner, adversary="bernoulli", episodes=episodes, seeds=seeds).runs
    seconds = (time.process_time() - began) / (episodes * seeds)
    print(seconds, runs["regret"].mean(), runs["worst_residual"].max())


def in_this_version(script, *arguments):
    return subprocess.check_output([sys.executable, script, *arguments], text=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=500)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--turn", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.turn:
        return turn(*given.turn, given.episodes, given.seeds)
    size = [f"--episodes={given.episodes}", f"--seeds={given.seeds}"]
    columns = "Model", "Learner", "0.2.0", "Now", "Gain", "Target", "Regrets", "Worst residual"
    print_header(f"An episode, over {given.seeds} seeds of {given.episodes:,}", *columns)
    for model in MODELS:
        for theirs, ours, target in PAIRS:
            sides = (in_release, theirs), (in_this_version, ours)
            turns = [
                [run(__file__, "--turn", model, name, *size).split() for run, name in sides]
                for _ in range(given.rounds)
            ]
            then, now = (statistics.median(float(one[k][0]) for one in turns) for k in (0, 1))
            regrets = " and ".join(f"{float(side[1]):,.0f}" for side in turns[0])
            figures = duration(then), duration(now), f"{then / now:.1f}×", f"{target}×", regrets
            print_row([model, ours, *figures, f"{float(turns[0][1][2]):.0e}"])


if __name__ == "__main__":
    main()
