"""Least-squares learners beside rlberry-scool's LSVI-UCB, on the same environment and features.

The peer reads its whole history in each episode, so 2,000 episodes take it many minutes. Its
history is therefore filled by random play, and single episodes are timed along the way. Their
times grow linearly, and the run's is their integral. With `--whole` it plays the whole run.
"""

import sys
import time
from functools import cache
from types import SimpleNamespace

import numpy as np
from rlberry_scool.agents.linear import LSVIUCBAgent

from bench_features import seconds
from endless import DIMENSION, HORIZON, LowRank, features
from timing import duration, print_header, print_row

STATES, EPISODES = 300, 2000
TIMED = (1, 500, 1000, 1500, EPISODES)


def peer():
    vectors = cache(features)
    feature_map = SimpleNamespace(shape=(DIMENSION,), map=lambda x, a: vectors(0, x)[a])
    return LSVIUCBAgent(LowRank(STATES), HORIZON, lambda env: feature_map, gamma=1.0)


def whole_run():
    agent, began = peer(), time.process_time()
    agent.fit(EPISODES)
    return time.process_time() - began


def integrated_run():
    agent, times = peer(), []
    agent.n_episodes = EPISODES
    agent.reset()
    for episode in range(1, EPISODES + 1):
        agent.bonus_scale_factor, began = float(episode in TIMED), time.process_time()
        agent.run_episode()
        if episode in TIMED:  # the body of the loop in its `fit`
            agent.w_vec = agent._run_lsvi(agent.bonus_scale_factor)
            times.append(time.process_time() - began)
    return np.interp(np.arange(1, EPISODES + 1), TIMED, times).sum()


def main():
    theirs = whole_run() if "--whole" in sys.argv else integrated_run()
    print_header(f"{EPISODES:,} episodes", "Learner", "Time", "Faster by")
    print_row(["rlberry-scool's LSVI-UCB", duration(theirs), ""])
    for name in ("lsvi-ucb", "linear-po"):
        for pooled in (True, False):  # the peer pools its layers
            ours = seconds(name, STATES, EPISODES, pooled=pooled)
            print_row([f"{name}, pooled={pooled}", duration(ours), f"{theirs / ours:.0f}×"])


if __name__ == "__main__":
    main()
