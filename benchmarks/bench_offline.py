"""True reward against the size of the log, for four policies that a log gives.

Each model has 50 states, 4 actions, 4 successors a pair and γ = 0.95, as in OptiDICE's experiment.
The log follows the uniform policy, or one that is half optimal, in episodes of 50 steps, and a
reward is 0 or 1. The figures are shares of the way from the uniform policy to the best one.
"""

import argparse
import time
import warnings
from itertools import product

import numpy as np
import pandas as pd

import occufrl as oc

STATES, ACTIONS, SUCCESSORS, DISCOUNT, LENGTH = 50, 4, 4, 0.95, 50


def random_model(rng):
    kernel = np.zeros((STATES, ACTIONS, STATES))
    for row in kernel.reshape(-1, STATES):
        row[rng.choice(STATES, SUCCESSORS, replace=False)] = rng.dirichlet(np.ones(SUCCESSORS))
    return kernel, rng.random((STATES, ACTIONS))


def draw(chances, rng):
    return (rng.random((len(chances), 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)


def logged(kernel, means, policy, episodes, rng):
    state, steps = np.zeros(episodes, dtype=int), []
    for step in range(LENGTH):
        action = draw(policy[state], rng)
        following, reward = draw(kernel[state, action], rng), rng.binomial(1, means[state, action])
        columns = {"state": state, "action": action, "reward": reward, "next_state": following}
        steps.append(pd.DataFrame({"episode": np.arange(episodes), "step": step, **columns}))
        state = following
    return pd.concat(steps, ignore_index=True)


def scores(seed, episodes, skill):
    rng = np.random.default_rng(seed)
    kernel, means = random_model(rng)
    truth = oc.load((kernel, means), convention="rlberry", discount=DISCOUNT, start=0)
    behaviour = skill * truth.mdp.best_policy(truth.losses) + (1 - skill) * truth.mdp.uniform_policy
    log = logged(kernel, means, behaviour, episodes, rng)
    env = oc.estimate(log, discount=DISCOUNT, reward_range=(0, 1))
    polytope, safe = oc.OccupancyPolytope(env.mdp), env.safe_plan()
    data = env.data_occupancy
    rates = episodes * env.reward_map.span * data
    near = oc.solve(polytope, env.losses, eta=rates, regularizer="euclidean", previous=data)
    found = {"estimated model": polytope.minimize(env.losses), "safe": safe, "near the data": near}
    policies = {"logging": behaviour}
    policies |= {name: oc.load_policy(oc.policy_table(one), truth) for name, one in found.items()}
    rewards = {name: truth.total_reward(truth.mdp.occupancy(one)) for name, one in policies.items()}
    uniform = truth.total_reward(truth.mdp.occupancy(truth.mdp.uniform_policy))
    shares = {
        name: (one - uniform) / (truth.best_total_reward - uniform) for name, one in rewards.items()
    }
    return {
        "skill": skill,
        "episodes": episodes,
        **shares,
        "promise kept": safe.guaranteed_reward <= rewards["safe"],
    }


def time_a_million_rows():
    rng = np.random.default_rng(0)
    log = logged(*random_model(rng), np.full((STATES, ACTIONS), 1 / ACTIONS), 10**6 // LENGTH, rng)
    began = time.process_time()
    oc.estimate(log, discount=DISCOUNT, reward_range=(0, 1)).safe_plan()
    print(f"\nA million rows, estimated and planned: {time.process_time() - began:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--episodes", type=int, nargs="+", default=[10, 50, 200, 2000])
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*(were never seen|has no step from|has no row for)")
    runs = [scores(*case) for case in product(range(options.seeds), options.episodes, (0, 0.5))]
    by_size = pd.DataFrame(runs).groupby(["skill", "episodes"])
    print(f"Mean of {options.seeds} models\n{by_size.mean().round(2)}")
    print(f"\nWorst model\n{by_size.min().round(2)}")
    time_a_million_rows()


if __name__ == "__main__":
    main()
