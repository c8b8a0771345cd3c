"""An episode's time with features, by the number of states and of episodes."""

import time

import occufrl as oc
from endless import HORIZON, LowRank, features
from timing import duration, print_header, print_row


def seconds(name, states, episodes, **options):
    """A whole run, the environment's steps included."""
    learner = oc.make_learner(name, oc.Features(features, horizon=HORIZON), **options)
    began = time.process_time()
    oc.bridge.play(learner, LowRank(states), episodes=episodes, rewards=(0, 1))
    return time.process_time() - began


def main():
    for name in ("linear-po", "lsvi-ucb"):
        seconds(name, 100, 20)
        columns = "States", "An episode, of 200", "An episode, of 2,000", "Ten times the episodes"
        print_header(name, *columns)
        for states in (100, 100_000, 10**12):
            short, long = (seconds(name, states, episodes) for episodes in (200, 2000))
            times = duration(short / 200), duration(long / 2000), f"{long / short:.1f}×"
            print_row([f"{states:,}", *times])


if __name__ == "__main__":
    main()
