"""Monte Carlo where visits are correlated: endless walks, and rare but very long episodes."""

import networkx as nx
import numpy as np
import pytest

import occufrl as oc


def sticky(leaving):
    """Two states, each of which keeps a walk for 1/leaving steps."""
    stay, go = 1 - np.array(leaving), leaving
    return oc.StationaryMDP([[[stay[0], go[0]]], [[go[1], stay[1]]]], [1, 0], average=True)


def test_a_slowly_mixing_walk_keeps_the_false_alarm_rate():
    mdp = sticky([0.02, 0.05])
    checks = [oc.validate(mdp, episodes=3000, false_alarm=0.1, seed=seed) for seed in range(40)]
    assert sum(not check.passed for check in checks) <= 4
    # A test that took the steps for independent would have failed most of these.
    errors = np.array([check.frequency[1, 0] - 2 / 7 for check in checks])
    assert np.mean(np.abs(errors) > 2 * np.sqrt(2 / 7 * 5 / 7 / 3000)) > 0.5


def test_a_walk_rejects_a_wrong_claim():
    mdp = oc.load("riverswim", average=True).mdp
    policy, other = (np.tile([1 - p, p], (6, 1)) for p in (0.8, 0.78))
    assert oc.validate(mdp, policy).passed
    assert not oc.validate(mdp, policy, occupancy=mdp.occupancy(other)).passed
    assert not oc.validate(mdp, policy, occupancy=1.1 * mdp.occupancy(policy)).passed


def test_periodic_walks_and_policies_with_two_classes_pass():
    kernel = np.stack([np.eye(3), np.roll(np.eye(3), 1, axis=1)], axis=1)
    mdp = oc.StationaryMDP(kernel, [0.25, 0.75, 0], average=True)
    for action, shares in ((0, [0.25, 0.75, 0]), (1, [1 / 3] * 3)):
        check = oc.validate(mdp, np.tile(np.eye(2)[action], (3, 1)), episodes=1000)
        assert check.passed and check.frequency[:, action] == pytest.approx(shares)


@pytest.mark.parametrize("eta", [10, 14, 100, 1000])
def test_a_side_street_is_named_and_neither_hangs_nor_fails(eta):
    town = nx.Graph()
    town.add_weighted_edges_from(
        [("home", "corner", 5), ("corner", "far", 5), ("far", "end", 0.01)]
    )
    town.add_edge("home", "work", weight=5)
    env = oc.load(town, start="home", goal="work")
    step = oc.solve(oc.OccupancyPolytope(env.mdp), env.losses, eta=eta)
    check = oc.validate(env.mdp, step.policy, occupancy=step.occupancy)
    far, home = map(env.mdp.layout.index, ("far", "home"))
    assert check.passed and check.unchecked[far].any() and "cannot check" in repr(check)
    wrong = step.occupancy.copy()
    wrong[home] *= 0.9
    assert not oc.validate(env.mdp, step.policy, occupancy=wrong).passed
