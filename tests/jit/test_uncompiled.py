"""The first step of a process does not wait for the compiler, and loses nothing by that."""

import os
import subprocess
import sys

import numpy as np
import pytest

import occufrl as oc
from occufrl.passes.uncompiled import in_python
from occufrl.polytopes.kernels.stationarity import certify_powers
from occufrl_solvers.newton.krylov import find_masses

FIRST_STEP = """
import occufrl as oc
from occufrl_solvers.newton.krylov import find_masses
env = oc.load("riverswim", horizon=6)
step = oc.solve(oc.OccupancyPolytope(env.mdp), env.losses, eta=30, regularizer="tsallis")
print(len(find_masses.signatures), step.residual < 1e-9, step.policy[0, 0].hex())
"""


def test_with_an_empty_cache_the_first_step_compiles_no_solver(tmp_path):
    empty = {"NUMBA_CACHE_DIR": str(tmp_path)}
    inherited = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    output = subprocess.check_output([sys.executable, "-c", FIRST_STEP], env=inherited | empty)
    env = oc.load("riverswim", horizon=6)
    step = oc.solve(oc.OccupancyPolytope(env.mdp), env.losses, eta=30, regularizer="tsallis")
    assert output.decode().split() == ["0", "True", step.policy[0, 0].hex()]


@pytest.mark.parametrize("regularizer", [oc.Shannon(), oc.Tsallis(0.3), oc.LogBarrier()], ids=repr)
@pytest.mark.parametrize("scale", [3, 1e6])
def test_python_gives_the_compiled_bits(regularizer, scale):
    net = oc.load("random", horizon=3, states=11, actions=3).mdp.network
    cost = np.random.default_rng(0).uniform(0, scale, net.n_pairs)
    none, limits = np.empty(0), (1e-10, 1e-14 * scale, 100)
    search = (tuple(net), None, cost, *regularizer.powers, none, *limits, none)
    found = find_masses(*search)
    check = (tuple(net), cost, *regularizer.powers, found[0])
    with np.errstate(all="ignore"):
        np.testing.assert_equal(in_python(find_masses)(*search), found)
        np.testing.assert_equal(in_python(certify_powers)(*check), certify_powers(*check))
