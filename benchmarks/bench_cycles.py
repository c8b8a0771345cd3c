"""Hard steps with cycles: road networks, large grids with a goal, and 5,000 random models.

Run it with one of roads, grids and stress, or with nothing for all three. A step counts as solved
only if Newton's residual certifies it.
"""

import itertools
import resource
import sys
import time
import warnings
from collections import Counter

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

import cyclic_instances as instances
import occufrl as oc

REGULARIZERS = ("shannon", "tsallis", "log-barrier")


def attempt(polytope, **step):
    """The method that solved the step, or "unsolved", and the processor time."""
    began = time.process_time()
    try:
        method = oc.solve(polytope, **step, solver="newton").method
    except (oc.SolverError, UserWarning):
        method = "unsolved"
    return method, time.process_time() - began


def roads(sizes=(200, 1400, 10_000)):
    for nodes in sizes:
        mdp, losses = instances.roads(nodes)
        polytope, cases = (
            oc.OccupancyPolytope(mdp),
            itertools.product((1, 30, 100, 1000), REGULARIZERS),
        )
        found = [attempt(polytope, losses=losses, eta=eta, regularizer=name) for eta, name in cases]
        methods, times = zip(*found, strict=True)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(
            f"{nodes:6} nodes: {dict(Counter(methods))}, "
            f"median {np.median(times):.2f} s, peak {peak:.2f} GB"
        )


def grids(sides=(100, 200)):
    """Every loss is 1 and η = 1. The time includes building the model, and is counted in SuperLU
    factorisations of the uniform policy's own system."""
    slips = {"sideways": (0.8, 0.1, 0.0, 0.1), "four ways": (0.85, 0.05, 0.05, 0.05)}
    for side, slip, name in itertools.product((8, *sides), slips, REGULARIZERS):
        states = side * side
        kernel, start = instances.grid(states, slips[slip])
        system = (sparse.eye_array(states) - sum(kernel[a::4] for a in range(4)) / 4).tocsc()
        began = time.process_time()
        splu(system[:-1, :-1])
        unit, began = time.process_time() - began, time.process_time()
        polytope = oc.OccupancyPolytope(oc.StationaryMDP(kernel, start, goal=states - 1))
        method, _ = attempt(polytope, losses=np.ones((states, 4)), eta=1.0, regularizer=name)
        if side in sides:  # the first only warms the code up
            count = (time.process_time() - began) / unit
            print(f"{side} x {side}, {slip:10}{name:12}{method:16}{count:4.0f} factorisations")


def stress(count=5000):
    methods = Counter()
    for seed in range(count):
        polytope, step = instances.random_step(seed)
        method, _ = attempt(polytope, **step)
        methods[method] += 1
        if method == "unsolved":
            print(f"unsolved: seed {seed}", flush=True)
    print(f"{count:,} random steps: {dict(methods)}")


if __name__ == "__main__":
    warnings.filterwarnings("error", category=UserWarning)  # such as that of a gap alone
    warnings.filterwarnings("ignore", ".*(default max_length|mass on the closed class)")
    for part in sys.argv[1:] or ("roads", "grids", "stress"):
        {"roads": roads, "grids": grids, "stress": stress}[part]()
