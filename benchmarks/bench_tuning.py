"""What tuning costs, and how good its choice is, beside release 0.2.0's search.

The search was designed on other problems than these. Both searches count the episodes that they
play, so the figures do not depend on the machine. The choice is judged on 16 new seeds.
"""

import json
import statistics
import sys
import warnings

import occufrl as oc
from timing import print_header, print_row

EPISODES = 2000
MODELS = {
    "random 4×5×4": ("random", {"horizon": 4, "states": 5, "actions": 4, "seed": 1}),
    "RiverSwim, H = 12": ("riverswim", {"horizon": 12}),
    "FrozenLake, H = 8": ("FrozenLake-v1", {"horizon": 8}),
}
CASES = [
    (model, learner, adversary)
    for model in MODELS
    for learner, adversary in [
        ("ftrl:regularizer=tsallis", "source"),
        ("ftrl:regularizer=log-barrier", "corrupted"),
        ("ftrl", "drifting"),
        ("po", "bernoulli"),
    ]
]


def compare(case: tuple[str, str, str], **options):
    (name, own), learner, adversary = MODELS[case[0]], *case[1:]
    env = oc.load(name, **own)
    return oc.compare(env, learner, adversary=adversary, episodes=EPISODES, **options)


def search(case: tuple[str, str, str]) -> tuple[dict, float]:
    """The choice, and the episodes that its trials played, in whole runs."""
    [outcome] = compare(case, seeds=1, tune=True).experiment["tuning"]["settings"].values()
    played = sum(one.get("episodes", EPISODES) * one.get("seeds", 2) for one in outcome["trials"])
    return outcome["chosen"], played / EPISODES


def main() -> None:
    from release import in_release

    columns = "Runs, 0.2.0", "Runs", "Regret, defaults", "Regret, 0.2.0", "Regret"
    print_header("Tuning", "Model", "Learner", "Losses", *columns)
    savings, ratios = [], []
    for case, (old, old_cost) in zip(
        CASES, json.loads(in_release(__file__, "search")), strict=True
    ):
        new, cost = search(case)
        regrets = [compare(case, seeds=16, **one).runs["regret"].mean() for one in ({}, old, new)]
        savings.append(old_cost / cost)
        ratios.append([regret / regrets[0] for regret in regrets[1:]])
        print_row([*case, f"{old_cost:.0f}", f"{cost:.1f}", *(f"{one:.1f}" for one in regrets)])
    old, new = map(statistics.fmean, zip(*ratios, strict=True))
    print(
        f"\n{statistics.geometric_mean(savings):.1f}× fewer episodes (least {min(savings):.1f}×). "
        f"Mean share of the defaults' regret: {new:.2f}, against {old:.2f} in 0.2.0."
    )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".* at the edge of the range")
    if sys.argv[1:] == ["search"]:
        print(json.dumps([search(case) for case in CASES]))
    else:
        main()
