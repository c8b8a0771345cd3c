"""The code map promises that a new polytope needs only itself and its geometry."""

import numpy as np
import pytest

import occufrl as oc
from occufrl.polytopes.geometry.known import Known
from occufrl_solvers import newton
from reference import random_model


class Unheard(Known):
    name = "unheard of"


class Throwaway(oc.OccupancyPolytope):
    def _geometry(self, on_triples=False):
        return Unheard(self)


def test_the_conic_solvers_take_a_new_geometry_until_it_has_a_method(monkeypatch):
    mdp = random_model(3)
    losses = np.random.default_rng(0).random(mdp.layout.shape)
    usual = oc.solve(oc.OccupancyPolytope(mdp), losses, eta=2)
    step = oc.solve(Throwaway(mdp), losses, eta=2)
    assert step.solver == "clarabel"
    np.testing.assert_allclose(step.occupancy, usual.occupancy, atol=1e-5)
    with pytest.raises(oc.InputError, match="the geometry 'unheard of'"):
        oc.solve(Throwaway(mdp), losses, eta=2, solver="newton")
    monkeypatch.setitem(newton._METHODS, Unheard.name, newton._METHODS["known"])
    assert oc.solve(Throwaway(mdp), losses, eta=2).solver == "newton"
