"""The seeded figures of docs/features.md. Arguments choose among the functions in `parts`."""

import sys

import numpy as np

import occufrl as oc
from occufrl.adversaries import Bernoulli, Switching
from timing import print_header, print_row

EPISODES = 2000
LEARNERS = ("linear-po", "lsvi-ucb")


def decoy(losses, episodes):
    """The two best factors of each layer lose 1 for the first twentieth of the episodes."""
    first = losses.copy()
    np.put_along_axis(first, losses.argsort(axis=1)[:, :2], 1, axis=1)
    return Bernoulli(Switching([first, losses], after=episodes // 20))


def shares(source, adversary, seeds):
    """Each learner's regret over uniform's. Every seed has its own model."""
    found = []
    for seed in seeds:
        env = oc.load(source, seed=seed)
        losses = adversary and adversary(env.losses, EPISODES)
        summary = oc.compare(
            env, list(LEARNERS), adversary=losses, episodes=EPISODES, seeds=[seed]
        ).summary()
        found.append(summary["regret"] / summary["uniform"])
    return [f"{np.mean(one):.2f}, {max(one):.2f}" for one in np.transpose(found)]


def regret():
    print_header("Share of uniform's regret: mean and worst of 8 models", "Problem", *LEARNERS)
    for name, source, adversary in (
        ("low-rank", "low-rank", None),
        ("feature-lock", "feature-lock", None),
        ("low-rank, decoy", "low-rank", decoy),
    ):
        print_row([name, *shares(source, adversary, range(8))])


def sizes():
    print_header("One low-rank model by size: each seed's share", "States a layer", "linear-po")
    for states, seeds in ((100, 3), (3000, 3), (100_000, 1)):
        env = oc.load("low-rank", states=states)
        results = oc.compare(env, "linear-po", episodes=EPISODES, seeds=seeds)
        found = results.runs["regret"] / results.summary()["uniform"].item()
        print_row([f"{states:,}", found.round(3).tolist()])


def rival():
    print_header("One step with one-hot features: mean regret of 3 seeds", "Episodes", *LEARNERS)
    first, later = [[1, 0.3, 0.3, 0.3]], [[0, 0.3, 0.3, 0.3]]
    losses = Switching([first, later], after=100)
    mdp = oc.LayeredMDP.bandit(4)
    curves = oc.compare(mdp, list(LEARNERS), adversary=losses, episodes=10_000, seeds=3).bands()
    for episodes in (1000, 5000, 10_000):
        print_row([f"{episodes:,}", *curves[curves["episode"] == episodes]["regret"].round()])


def cartpole():
    print_header("CartPole-v1: mean return", "Episodes 1–100", "Episodes 901–1,000", "All")
    learner = oc.make_learner("linear-po", oc.bridge.features("CartPole-v1"))
    returns = oc.bridge.play(learner, "CartPole-v1", episodes=1000)
    print_row([returns[:100].mean(), returns[-100:].mean(), returns.mean()])


if __name__ == "__main__":
    parts = {one.__name__: one for one in (regret, sizes, rival, cartpole)}
    for name in sys.argv[1:] or parts:
        parts[name]()
