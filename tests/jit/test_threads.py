"""Threads change the time of a large step, and none of its bits."""

import numba
import numpy as np
import pytest

import occufrl as oc
from occufrl.passes import occupancy, plan, products


@pytest.mark.parametrize("successors", [3, 40], ids=["sparse", "dense"])
def test_the_passes_keep_their_bits(successors, monkeypatch):
    net = oc.load("random", horizon=4, states=40, actions=3, successors=successors).mdp.network
    assert products.flat_for_threads(net)[10].dtype == bool
    monkeypatch.setattr(products, "_ASKED", True)
    monkeypatch.setattr(products, "_LEAST_TRANSITIONS", 1)
    monkeypatch.setattr(numba.config, "THREADING_LAYER", "workqueue")  # other tests fork
    marked = type(net)(*products.flat_for_threads(net))
    assert marked.dense.dtype == np.uint8
    policy, loss = np.random.default_rng(0).random((2, net.n_pairs))
    given = None, loss, loss[:0], policy, 1.0
    np.testing.assert_equal(plan(marked, *given), plan(net, *given))
    np.testing.assert_equal(occupancy(marked, policy), occupancy(net, policy))


def test_marking_a_network_starts_the_threads(monkeypatch):
    """A kernel that comes from the cache would crash without them."""
    started = []
    monkeypatch.setattr(products, "_ASKED", True)
    monkeypatch.setattr(products, "_LEAST_TRANSITIONS", 1)
    monkeypatch.setattr(numba, "get_num_threads", lambda: started.append(True))
    products.flat_for_threads(oc.load("random").mdp.network)
    assert started
