"""Are the rewards that were paid those of the model, and as frequent?"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, bdtrc

from occufrl.environments.environment import Environment

# Losses lie in [0, 1]. This leaves room for an environment that pays in single precision.
_SAME_LOSS = 1e-6


class RewardTest(NamedTuple):
    """Exact binomial tests of each reward's share of a pair's visits, and the worst of them.

    `p_value` is corrected for the number of tests. It is 0 if the model cannot pay `reward`.
    """

    p_value: float
    state: int
    action: int
    reward: float
    expected: float
    observed: float


def compare_rewards(env: Environment, paid: Mapping[tuple[int, int, float], int]) -> RewardTest:
    """`paid` counts how often each (state, action, reward) occurred."""
    by_pair: defaultdict[tuple[int, int], Counter[float]] = defaultdict(Counter)
    for (state, action, reward), count in paid.items():
        by_pair[state, action][reward] += count
    tests = []
    for pair, counts in by_pair.items():
        chances, visits = _chances(env, *pair), counts.total()
        seen = Counter(dict.fromkeys(chances, 0))
        for reward, count in counts.items():
            distance, nearest = min((abs(reward - known), known) for known in chances)
            seen[nearest if distance <= _SAME_LOSS * env.reward_map.span else reward] += count
        for reward, count in seen.items():
            chance = min(1.0, chances.get(reward, 0.0))
            tail = min(bdtr(count, visits, chance), bdtrc(count - 1, visits, chance))
            tests.append(RewardTest(float(2 * tail), *pair, reward, chance, count / visits))
    worst = min(tests, key=lambda test: (test.p_value, test.expected))
    n_tests = max(1, sum(0 < test.expected < 1 for test in tests))
    return worst._replace(p_value=min(1.0, worst.p_value * n_tests))


def _chances(env: Environment, state: int, action: int) -> dict[float, float]:
    """The probability of each reward of a pair."""
    outcomes = env.outcomes
    if outcomes is None or not len(outcomes.loss):
        return {float(env.reward_map.reward(env.losses[state, action])): 1.0}
    row = (state * env.mdp.n_actions + action) % (len(outcomes.start) - 1)
    entries = slice(*outcomes.start[row : row + 2])
    rewards, codes = np.unique(env.reward_map.reward(outcomes.loss[entries]), return_inverse=True)
    chances = np.bincount(codes, outcomes.probability[entries])
    return dict(zip(rewards.tolist(), (chances / chances.sum()).tolist(), strict=True))
