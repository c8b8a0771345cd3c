"""The discounted step: speed against cvxpy, the hard cases, and 100,000 states.

Run it with one of speed, hard and large, or with nothing for all three.
"""

import itertools
import resource
import statistics
import sys
import time
import warnings
from functools import partial

import cvxpy as cp
import gymnasium as gym
import numpy as np

import occufrl as oc
from baseline import resolve
from cyclic_instances import garnet, grid, river
from timing import median_seconds

REGULARIZERS = {"Shannon": oc.Shannon(), "Tsallis": oc.Tsallis(0.5), "log barrier": oc.LogBarrier()}
CONIC = ("clarabel", "ecos", "scs")


def toy_text(name):
    """A Gymnasium table whose ends are absorbing, with its rewards as losses in [0, 1]."""
    env = gym.make(name).unwrapped
    states, actions = len(env.P) + 1, len(env.P[0])
    kernel, rewards = np.zeros((states, actions, states)), np.zeros((states, actions))
    kernel[-1, :, -1] = 1
    for x, a in itertools.product(range(states - 1), range(actions)):
        for chance, following, reward, ended in env.P[x][a]:
            kernel[x, a, -1 if ended else following] += chance
            rewards[x, a] += chance * reward
    losses = (rewards.max() - rewards) / np.ptp(rewards)
    return kernel, np.append(env.initial_state_distrib, 0), losses


def hard_models():
    yield from ((f"RiverSwim {n}", *river(n)) for n in (30, 300))
    yield from (
        (name, *toy_text(name)) for name in ("FrozenLake8x8-v1", "CliffWalking-v1", "Taxi-v4")
    )


def by_newton(polytopes, step):
    """The median times of a model's first step and of a later one. One model warms the code up."""
    spare, *fresh = (partial(oc.solve, polytope, **step) for polytope in polytopes)
    median_seconds(spare, budget=0, least=2)
    first = statistics.median(median_seconds(solve, budget=0, least=1) for solve in fresh)
    return first, median_seconds(spare, budget=0.1)


def by_cvxpy(polytope, step):
    """The solve alone, on the fastest back end.

    Each is stopped after 10 s, which can only lower a ratio. ECOS cannot be stopped, so it sits
    out the largest models.
    """
    problem, best = polytope.ftrl_problem(**step)[1], 10.0
    limits = {"ECOS": None, "CLARABEL": "time_limit", "SCS": "time_limit_secs"}
    for back_end, limit in limits.items():
        if limit is None and polytope.layout.n_states > 1000:
            continue
        solve = partial(resolve, problem, back_end, **({limit: 1.2 * best} if limit else {}))
        try:
            problem.get_problem_data(back_end)
            taken = median_seconds(solve, budget=0.1, least=1)
        except cp.SolverError:
            continue
        if problem.status == cp.OPTIMAL or (back_end != "SCS" and problem.value is not None):
            best = min(best, taken)
    return best


def speed(sizes=(30, 100, 300, 1000, 5000), endings=({"discount": 0.9}, {"discount": 0.99})):
    """No step has a warm start. A model's first step also finds its order of elimination."""
    ratios = []
    cases = itertools.product((garnet, grid), sizes, endings, ("Shannon", "Tsallis"))
    for family, size, ending, name in cases:
        arrays = family(size)
        models = [oc.StationaryMDP(*arrays, **ending) for _ in range(4)]
        polytopes = [oc.OccupancyPolytope(model) for model in models]
        losses = np.random.default_rng(0).random(models[0].layout.shape)
        step = {"losses": losses, "eta": 1.0, "regularizer": REGULARIZERS[name]}
        first, later = by_newton(polytopes, step)
        theirs = by_cvxpy(polytopes[0], step)
        ratios.append((theirs / later, theirs / first))
        print(
            f"{family.__name__:7}{size:6} {models[0]._ending():15}{name:8} {later * 1e3:8.2f} ms "
            f"(first {first * 1e3:8.2f}), cvxpy {theirs * 1e3:8.1f} ms, {theirs / later:6.1f}x",
            flush=True,
        )
    later, first = np.exp(np.log(ratios).mean(axis=0))
    print(f"geometric mean {later:.1f}x, worst {min(ratios)[0]:.1f}x; first steps {first:.1f}x")


def hard(solvers=("newton", *CONIC)):
    """Newton is held to its residual. The conic solvers, on the log barrier, only to their gap."""
    solved = {}
    for (label, kernel, initial, losses), discount in itertools.product(
        hard_models(), (0.9, 0.99, 0.999, 0.9999)
    ):
        polytope = oc.OccupancyPolytope(oc.StationaryMDP(kernel, initial, discount=discount))
        for eta, name, solver in itertools.product((1, 30, 1e3), REGULARIZERS, solvers):
            if solver != "newton" and name != "log barrier":
                continue
            try:
                oc.solve(polytope, losses, eta=eta, regularizer=REGULARIZERS[name], solver=solver)
                solved.setdefault((solver, name), []).append(True)
            except oc.SolverError:
                solved.setdefault((solver, name), []).append(False)
                if solver == "newton":
                    print(f"unsolved: {label}, γ={discount}, η={eta:g}, {name}", flush=True)
    for (solver, name), outcomes in solved.items():
        print(f"{solver:9}{name:12} {sum(outcomes)} of {len(outcomes)}")


def large():
    polytope = oc.OccupancyPolytope(oc.StationaryMDP(*garnet(100_000), discount=0.99))
    losses = np.random.default_rng(0).random(polytope.layout.shape)
    began = time.process_time()
    step = oc.solve(polytope, losses, eta=1.0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"100,000 states: {step}, {time.process_time() - began:.1f} s, peak {peak:.2f} GB")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ("large", "speed", "hard"):
        {"speed": speed, "hard": hard, "large": large}[part]()
