"""Regret at default settings: the tables of docs/choosing.md, with the mean and the worst seed.

Nothing here is timed. It all takes about a quarter of an hour; name sections to run only those.
"""

import argparse
import statistics
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import occufrl as oc
from occufrl.adversaries import Bernoulli, Corrupted, Switching
from timing import print_header, print_row

MODELS = {
    "RiverSwim": partial(oc.load, "riverswim"),
    "FrozenLake": partial(oc.load, "FrozenLake-v1", horizon=20),
    "CliffWalking": partial(oc.load, "CliffWalking-v1", horizon=16),
    "DeepSea": partial(oc.load, "deepsea"),
    "random": partial(oc.load, "random", horizon=5, states=10, actions=4, successors=3, seed=1),
}
UNKNOWN = ":transitions=unknown"
FTRLS = ("ftrl", "ada-ftrl", "anytime-ftrl")
POS = ("ada-po", "anytime-po")

#: Each arm's mean loss, before and after so many episodes. The rule was chosen on the first five.
BANDITS = {
    "steady, wide gap": ([0.1, 0.9], 0, [0.1, 0.9]),
    "steady": ([0.2, 0.5], 0, [0.2, 0.5]),
    "steady, ten arms": ([0.3] + [0.5] * 9, 0, [0.3] + [0.5] * 9),
    "bad at first": ([1.0, 0.5], 200, [0.2, 0.5]),
    "decoy": ([1.0, 0.6], 100, [0.0, 0.3]),
    "steady, five arms": ([0.4, 0.5, 0.6, 0.7, 0.8], 0, [0.4, 0.5, 0.6, 0.7, 0.8]),
    "bad at first, three arms": ([0.9, 0.5, 0.6], 500, [0.3, 0.5, 0.6]),
    "decoy, four arms": ([1.0, 0.5, 0.7, 0.7], 300, [0.1, 0.4, 0.7, 0.7]),
}

SMALL = oc.load("riverswim", states=2, horizon=3).mdp
LEFT = np.tile([1.0, 0.0], (SMALL.n_states, 1))


def tides(episodes):
    """Right is always better by 0.2, but both losses rise and fall in ever longer phases."""
    ends = np.unique(np.ceil(1.6 ** np.arange(40)).astype(int))
    return Switching([0.8 + 0.2 * LEFT, 0.2 * LEFT], after=ends[ends < episodes].tolist())


def late_bloomer(episodes):
    """Right loses 1 for a tenth of the run and 0 afterwards. Left always loses ½."""
    return Switching([1 - LEFT / 2, LEFT / 2], after=[episodes // 10])


def decoy(episodes):
    """Left loses 0.6 and right 1 for 100 episodes. Then left loses 0.3, and right nothing."""
    return Switching([1 - 0.4 * LEFT, 0.3 * LEFT], after=[100])


def flicker(episodes):
    """The tides turn every 25 episodes, so that a running mean is always behind."""
    return Switching([0.8 + 0.2 * LEFT, 0.2 * LEFT], every=25)


def bandit(before, episodes, after):
    """The model, and Bernoulli losses whose means change after so many episodes."""
    means = Switching([[before], [after]], after=[episodes]) if episodes else [after]
    return oc.LayeredMDP.bandit(len(after)), Bernoulli(means)


def compare(source, adversary, learners, episodes, seeds):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*failed")
        named = {one: one for one in learners}
        return oc.compare(source, named, adversary=adversary, episodes=episodes, seeds=seeds)


def regrets(source, adversary, learners, episodes, seeds):
    """Each learner's regret on each seed."""
    runs = compare(source, adversary, learners, episodes, seeds).runs
    return {one: runs["regret"][runs["learner"] == one].to_numpy() for one in learners}


def shown(values):
    return f"{values.mean():,.0f} ({values.max():,.0f})".replace("-", "−")


def bandits(given):
    seeds, episodes = given.seeds or 48, given.episodes or 20_000
    title = f"Bandits, {seeds} seeds of {episodes:,} episodes; the targets over ftrl are 0.5 and 3"
    print_header(title, "Arms", *FTRLS, "Mean over ftrl's", "Worst over ftrl's")
    for label, case in BANDITS.items():
        found = regrets(*bandit(*case), FTRLS, episodes, seeds)
        ours, theirs = found["anytime-ftrl"], found["ftrl"]
        ratios = ours.mean() / theirs.mean(), ours.max() / theirs.max()
        print_row([label, *map(shown, found.values()), *(f"{one:.2f}" for one in ratios)])


def bernoulli(given):
    seeds, ratios = given.seeds or 48, []
    print_header(f"Bernoulli losses, {seeds} seeds", "Model", *FTRLS[1:], "Ratio of the means")
    for model, load in given.models.items():
        found = regrets(load(), "bernoulli", FTRLS[1:], given.episodes or 3000, seeds)
        ratios.append(found["anytime-ftrl"].mean() / found["ada-ftrl"].mean())
        print_row([model, *map(shown, found.values()), f"{ratios[-1]:.2f}"])
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f} (target 1.15)")


def table(given):
    learners = given.learners or ("ftrl", "anytime-ftrl", "psrl")
    print_header("Across models", "Model", "Losses", *learners)
    for model, load in given.models.items():
        for losses in given.losses or ("bernoulli", "corrupted", "switching"):
            found = regrets(load(), losses, learners, given.episodes or 3000, given.seeds or 16)
            print_row([model, losses, *map(shown, found.values())])


def riverswim(given):
    """The papers' learners take long, so they are played only as `--learner`."""
    print_header("RiverSwim with Bernoulli losses", "Learner", "Regret")
    for one in given.learners or (
        "uniform",
        "ucbvi",
        *POS,
        *(name + UNKNOWN for name in FTRLS[1:]),
    ):
        found = regrets("riverswim", "bernoulli", [one], given.episodes or 3000, given.seeds or 16)
        print_row([one, shown(found[one])])


def hostile(given):
    learners = given.learners or (*FTRLS, "anytime-ftrl" + UNKNOWN, "psrl")
    episodes = given.episodes or 4000
    print_header("Hostile losses", "Losses", *learners)
    for maker in (decoy, late_bloomer, tides, flicker):
        found = regrets(SMALL, maker(episodes), learners, episodes, given.seeds or 16)
        print_row([maker.__name__.replace("_", " "), *map(shown, found.values())])


def long(given):
    """`ada-ftrl` is played as if it had been told a hundredth of the run's length."""
    episodes = given.episodes or 100_000
    learners = {name: name for name in FTRLS[::2]}
    learners["ada-ftrl, told 1%"] = lambda mdp: oc.make_learner(
        "ada-ftrl", mdp, episodes=episodes // 100
    )
    curves = oc.compare(
        oc.load("riverswim", states=4, horizon=8),
        learners,
        adversary="bernoulli",
        episodes=episodes,
        seeds=given.seeds or 16,
    ).curves
    marks = episodes // 100, episodes // 10, episodes
    print_header(
        "A long run on RiverSwim with 4 states and H = 8",
        "Learner",
        *(f"{mark:,}" for mark in marks),
    )
    for name in learners:
        own = curves[curves["learner"] == name]
        print_row([name, *(shown(own["regret"][own["episode"] == mark]) for mark in marks)])


def search(given):
    """The worst for the rule among random bandits whose means change once."""
    rng, episodes, found = np.random.default_rng(0), given.episodes or 10_000, []
    for _ in range(40):
        before, after = rng.random((2, rng.choice([2, 3, 5, 10]))).round(1)
        change = int(episodes * 10 ** rng.uniform(-2.5, -0.2))
        corrupted = rng.random() < 0.3
        mdp, adversary = bandit(before, 0 if corrupted else change, after)
        if corrupted:
            before, adversary = 1 - after, Corrupted(adversary, budget=change)
        both = regrets(mdp, adversary, FTRLS[::2], episodes, given.seeds or 16)
        ratio = both["anytime-ftrl"].mean() / max(1.0, both["ftrl"].mean())
        found.append((ratio, [before.round(1), change, after, *map(shown, both.values())]))
    found.sort(key=lambda one: -one[0])
    title = f"ftrl has the lower mean on {sum(one[0] > 1 for one in found)} of 40 random bandits"
    print_header(title, "Means at first", "Until", "Means afterwards", *FTRLS[::2])
    for _, row in found[:5]:
        print_row(row)


SECTIONS = {
    one.__name__: one for one in (bandits, bernoulli, table, riverswim, hostile, long, search)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}")
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--episodes", type=int)
    parser.add_argument("--learner", dest="learners", action="append", help="for a table's own")
    parser.add_argument("--losses", action="append", help="a named adversary, for `table`")
    parser.add_argument("--model", action="append", choices=MODELS, help="only this one")
    parser.add_argument(
        "--table",
        nargs=2,
        action="append",
        default=[],
        metavar=("FILE", "START"),
        help="add a table of transitions, over 10 steps from that start",
    )
    given = parser.parse_args()
    given.models = {name: MODELS[name] for name in given.model or MODELS} | {
        Path(file).stem: partial(oc.load, file, horizon=10, start=start)
        for file, start in given.table
    }
    for name in given.sections or SECTIONS:
        SECTIONS[name](given)


if __name__ == "__main__":
    main()
