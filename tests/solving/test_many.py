import numpy as np
import pytest

import occufrl as oc
from occufrl.solving import compiled_step, many
from reference import random_model

RIVER = oc.load("riverswim").mdp
MODELS = {
    "river": RIVER,
    "uneven": random_model(1),
    "dense": oc.load("random", horizon=4, states=13, actions=3).mdp,
}


def assert_same_bits(steps, polytope, tables, **options):
    for step, table in zip(steps, tables, strict=True):
        np.testing.assert_equal(step.get_state(), oc.solve(polytope, table, **options).get_state())


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("regularizer", ["shannon", "tsallis", "tsallis:0.3", "log-barrier"])
def test_lanes_give_the_bits_of_single_steps_whatever_runs_beside(name, regularizer, monkeypatch):
    polytope, rng = oc.OccupancyPolytope(MODELS[name]), np.random.default_rng(0)
    sizes = rng.permutation(
        [0, 1, 1, 3, 10, 10, 30, 100, 1e3, 1e4, 1e6, 1e8, 1, 2, 3, 4, 5, 6, 7, 8]
    )
    tables = rng.random((20, *polytope.layout.shape)) * sizes[:, None, None]
    in_lanes, solve = [], many._in_lanes
    monkeypatch.setattr(
        many, "_in_lanes", lambda *given: in_lanes.append(solve(*given)) or in_lanes[-1]
    )
    with compiled_step.compiling_everything():
        steps = oc.solve_many(polytope, tables, eta=1.0, regularizer=regularizer)
    assert [len(group) for group in in_lanes] == [8, 8, 4]
    assert sum(step is not None for group in in_lanes for step in group) >= 14
    assert_same_bits(steps, polytope, tables, eta=1.0, regularizer=regularizer)


@pytest.mark.parametrize(
    "options",
    [
        {"regularizer": oc.Shannon() + oc.LogBarrier()},
        {"regularizer": "tsallis", "eta": np.arange(1.0, 241).reshape(-1, 2)},
        {"constraints": [oc.Budget(np.tile([0, 1], (120, 1)), 5)]},
        {"tol": 1e-11},
    ],
    ids=lambda options: next(iter(options)),
)
def test_other_options_and_forbidden_actions_work_too(options):
    polytope, options = oc.OccupancyPolytope(RIVER), {"eta": 2.0} | options
    tables = np.random.default_rng(0).random((9, *RIVER.layout.shape))
    tables[-1, 0, 1] = np.inf
    assert_same_bits(oc.solve_many(polytope, tables, **options), polytope, tables, **options)


def test_the_steps_have_derivatives():
    polytope = oc.OccupancyPolytope(RIVER)
    tables = np.random.default_rng(0).random((4, *RIVER.layout.shape))
    one, alone = oc.solve_many(polytope, tables, eta=2.0)[1], oc.solve(polytope, tables[1], eta=2.0)
    np.testing.assert_array_equal(one.derivative(tables[0]), alone.derivative(tables[0]))


def test_a_bad_table_is_named():
    polytope, tables = oc.OccupancyPolytope(RIVER), np.zeros((8, *RIVER.layout.shape))
    assert oc.solve_many(polytope, [], eta=1) == []
    with pytest.raises(oc.InputError, match=r"shape \(n, 120, 2\)"):
        oc.solve_many(polytope, tables[0], eta=1)
    tables[5, 3, 0] = np.nan
    with pytest.raises(oc.InputError, match="table 5: losses is nan"):
        oc.solve_many(polytope, tables, eta=1)
