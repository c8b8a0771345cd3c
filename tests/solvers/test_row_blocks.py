"""Eight rows at a time are the rows that `entropic_row` finds one by one, from any guess."""

import numpy as np
import pytest

import occufrl as oc
from occufrl.passes.forms import RowSets
from occufrl.passes.rows import entropic_row
from occufrl.polytopes.geometry.points import Measured
from occufrl.polytopes.kernels.stationarity import certify_triples
from occufrl_solvers.newton_krylov.iteration import Root, find_masses


def random_sets(net, rng, ball):
    """Boxes with tight, vacuous and fixed entries, or balls from a point to the whole simplex."""
    centre = net.out_probability
    if ball:
        parts = centre, centre, rng.choice([0.0, 0.01, 0.5, 2.0], net.n_pairs)
    else:
        below, above = rng.choice([0.0, 0.02, 0.3, 1.0], (2, len(centre)))
        parts = (centre - below).clip(0), (centre + above).clip(max=1), np.empty(0)
    return RowSets(*map(oc._inputs.frozen, parts))


@pytest.mark.parametrize("ball", [False, True], ids=["box", "ball"])
@pytest.mark.parametrize("successors", [1, 3, 11], ids=["chain", "sparse", "dense"])
@pytest.mark.parametrize("scale", [1.0, 50.0, 3000.0])
def test_blocks_choose_the_rows_of_single_pairs(ball, successors, scale):
    rng = np.random.default_rng(0)
    net = oc.load("random", horizon=4, states=11, actions=3, successors=successors).mdp.network
    sets, none, (exponents, weights) = random_sets(net, rng, ball), np.empty(0), oc.Shannon().powers
    cost = rng.uniform(0, scale, len(net.spread(net.pairs)))
    search = exponents, weights, none, 1e-10, 0.0, 100, none
    root = Root(*find_masses(tuple(net), sets, cost, *search))
    assert root.residual <= 1e-10
    for pair in range(net.n_moving_pairs):
        first, last = map(int, net.out_start[pair : pair + 2])
        onward = cost[first:last] + root.values[net.out_state[first:last]]
        row, log_row = np.empty((2, last - first))
        entropic_row(sets, pair, first, onward, (np.empty(len(row), np.int8), row, log_row))
        np.testing.assert_allclose(root.log_rows[first:last], log_row, rtol=1e-12, atol=1e-9)

    def measured(log_rows):
        return Measured(*certify_triples(tuple(net), sets, cost, root.log_policy, log_rows))

    assert np.isfinite(root.log_rows).all()
    assert measured(root.log_rows).residual < 1e-8
    assert measured(root.log_rows).gap < 1e-12
    if successors > 1:
        wrong = measured(np.log(net.out_probability))
        assert wrong.residual > 1e-3
        assert wrong.gap > 1e-6
