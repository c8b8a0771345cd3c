"""The step with average reward: the share that is right at every pair, and speed against cvxpy.

Run it with hard or speed, or with nothing for both.
"""

import itertools
import sys
import warnings
from collections import Counter

import numpy as np

import bench_discounted
import occufrl as oc
from cyclic_instances import garnet, grid, river

SOLVERS = ("newton", *bench_discounted.CONIC)


def hard_models():
    arrays = [
        garnet(30),
        garnet(100),
        grid(49),
        grid(100),
        grid(49, (1, 0, 0, 0)),
        grid(100, (1, 0, 0, 0)),
    ]
    rng = np.random.default_rng(0)
    for kernel, start, losses in [
        river(6),
        river(30),
        *((*a, rng.random((len(a[1]), 4))) for a in arrays),
    ]:
        yield oc.OccupancyPolytope(oc.StationaryMDP(kernel, start, average=True)), losses


def hard(solvers=SOLVERS, rates=(1, 30, 300, 3000)):
    """Right means a residual of at most 1e-6, by the same certificate for each solver."""
    right, cases = (
        Counter(),
        list(itertools.product(hard_models(), bench_discounted.REGULARIZERS.values())),
    )
    for ((polytope, losses), psi), eta, solver in itertools.product(cases, rates, solvers):
        try:
            step = oc.solve(polytope, losses, eta=eta, regularizer=psi, solver=solver)
        except oc.SolverError:
            continue
        right[solver, eta] += step.residual <= 1e-6
    for solver in solvers:
        shares = (f"η = {eta}: {right[solver, eta]} of {len(cases)}" for eta in rates)
        print(f"{solver:9}", "; ".join(shares), flush=True)


def speed():
    bench_discounted.speed(endings=({"average": True},))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ("speed", "hard"):
        {"speed": speed, "hard": hard}[part]()
