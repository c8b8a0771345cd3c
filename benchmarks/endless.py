"""A low-rank problem whose states are never listed, as a Gymnasium environment."""

import gymnasium
import numpy as np

HORIZON, ACTIONS, DIMENSION = 5, 4, 8


def features(h, state):
    """Drawn anew from the state's number, so that no table grows with the number of states."""
    return np.random.default_rng(state).dirichlet(np.full(DIMENSION, 0.2), ACTIONS)


class LowRank(gymnasium.Env):
    """Each factor pays its own mean, and leads to its own share of the states."""

    reward_range = (0, 1)

    def __init__(self, states):
        self.observation_space = gymnasium.spaces.Discrete(states)
        self.action_space = gymnasium.spaces.Discrete(ACTIONS)
        self.means, self.share = np.random.default_rng(0).random(DIMENSION), states // DIMENSION

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return self.state, {}

    def step(self, action):
        factor = self.np_random.choice(DIMENSION, p=features(0, self.state)[action])
        self.state = int(factor * self.share + self.np_random.integers(self.share))
        return self.state, float(self.np_random.random() < self.means[factor]), False, False, {}
