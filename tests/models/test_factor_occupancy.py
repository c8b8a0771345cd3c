"""A factored model's E φ, against a sum over all paths."""

from itertools import product

import numpy as np
import pytest

import occufrl as oc
from occufrl.models.factored import FactoredMDP

HORIZON, STATES, ACTIONS, FACTORS = 3, 3, 2, 4


def factors(rng):
    """φ as (layer, state, action, factor), μ as (layer, factor, next state), and the start."""
    phi = rng.dirichlet(np.ones(FACTORS), (HORIZON, STATES, ACTIONS))
    mu = rng.dirichlet(np.ones(STATES), (HORIZON - 1, FACTORS))
    return phi, mu, rng.dirichlet(np.ones(STATES))


@pytest.mark.parametrize("seed", range(3))
def test_factor_occupancy_is_the_mean_feature_over_all_paths(seed):
    rng = np.random.default_rng(seed)
    phi, mu, initial = factors(rng)
    policy = rng.dirichlet(np.ones(ACTIONS), (HORIZON, STATES))
    expected = np.zeros((HORIZON, FACTORS))
    for path in product(product(range(STATES), range(ACTIONS)), repeat=HORIZON):
        chance, arrival = 1.0, initial
        for h, (x, a) in enumerate(path):
            chance *= arrival[x] * policy[h, x, a]
            arrival = phi[h, x, a] @ mu[h] if h + 1 < HORIZON else None
        expected += chance * np.array([phi[h, x, a] for h, (x, a) in enumerate(path)])
    mdp = FactoredMDP(phi.transpose(0, 2, 3, 1), mu, initial)
    found = mdp.factor_occupancy(policy.reshape(-1, ACTIONS))
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_factor_occupancy_refuses_a_table_that_is_no_policy():
    phi, mu, initial = factors(np.random.default_rng(0))
    mdp = FactoredMDP(phi.transpose(0, 2, 3, 1), mu, initial)
    with pytest.raises(oc.InputError, match="each row must sum to 1"):
        mdp.factor_occupancy(np.ones(mdp.layout.shape))
