"""The share of hard cases that each solver gets right at every state.

Further transition tables can be named as arguments, each as FILE,START or FILE,START,OUTCOME.
With --auto, the conic solvers are left out; they take most of the time.
"""

import contextlib
import itertools
import sys
from collections import Counter
from pathlib import Path

import cvxpy as cp
import numpy as np

import occufrl as oc
from baseline import BACK_ENDS, known_problem, resolve
from occufrl.solving import Answer, Solver
from timing import print_header, print_row

REGULARIZERS = [oc.Shannon(), *map(oc.Tsallis, (0.1, 0.5, 0.9)), oc.LogBarrier()]
SCALES = (0, 1, 30, 1e3, 1e6)
ROUGH_RESIDUAL = 0.01
WINS = Counter()
SETTINGS = {
    "ECOS": [{}, {"abstol": 1e-11, "reltol": 1e-11, "feastol": 1e-11, "max_iters": 200}],
    "CLARABEL": [{}, {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}],
    "SCS": [{"eps_abs": 1e-11, "eps_rel": 1e-11, "time_limit_secs": 5}],
}


class Replay(Solver):
    """Hands a back end's q to the certificate."""

    name, criterion = "replay", "residual"

    def __init__(self, q):
        self.q = q

    def solve(self, problem):
        yield Answer(np.log(self.q.clip(1e-300)), np.zeros(problem.network.n_states))


def certified(polytope, losses, regularizer, solver):
    """Whether the solver reaches the default residual, and whether it reaches a rough one."""

    def reaches(tol):
        try:
            step = oc.solve(
                polytope, losses, eta=1.0, regularizer=regularizer, solver=solver, tol=tol
            )
        except oc.SolverError:
            return False
        if solver == "auto" and tol is None:
            WINS[step.method] += 1
        return step.residual is not None

    return np.array([reaches(None), reaches(ROUGH_RESIDUAL)])


def certified_conic(polytope, losses, regularizer, back_end):
    """As `certified`, for the best of the back end's settings."""
    reached = np.array([False, False])
    for options in SETTINGS[back_end]:
        problem, q = known_problem(polytope.mdp, losses, regularizer, parametric=False)
        with contextlib.suppress(cp.SolverError):
            resolve(problem, back_end, **options)
        if q.value is not None:
            reached |= certified(polytope, losses, regularizer, Replay(q.value))
    return reached


def environments(tables):
    yield "CliffWalking, H=40", oc.load("CliffWalking-v1", horizon=40)
    yield "RiverSwim, 30 states, H=200", oc.load("riverswim", states=30, horizon=200)
    for seed in (0, 1):
        options = {"horizon": 30, "states": 20, "successors": 1, "seed": seed}
        yield f"deterministic 30×20×3, seed {seed}", oc.load("random", **options)
    for table in tables:
        path, *rest = table.split(",")
        yield (
            Path(path).name,
            oc.load(path, horizon=10, **dict(zip(("start", "outcome"), rest, strict=False))),
        )


def main():
    back_ends = () if "--auto" in sys.argv else BACK_ENDS
    title = f"Hard cases solved to the default residual (and to {ROUGH_RESIDUAL})"
    print_header(title, "Model", "`auto`", *back_ends)
    everything = []
    for name, env in environments([one for one in sys.argv[1:] if one != "--auto"]):
        polytope, outcomes = oc.OccupancyPolytope(env.mdp), []
        uniform = np.random.default_rng(0).random(env.losses.shape)
        for regularizer, scale in itertools.product(REGULARIZERS, SCALES):
            case = (polytope, scale * uniform, regularizer)
            conic = [certified_conic(*case, back_end) for back_end in back_ends]
            outcomes.append([certified(*case, "auto"), *conic])
        everything += outcomes
        print_row([name, *(f"{exact} ({rough})" for exact, rough in np.sum(outcomes, axis=0))])
    shares = (f"{exact:.0%} ({rough:.0%})" for exact, rough in np.mean(everything, axis=0))
    print_row([f"all {len(everything)} cases", *shares])
    print("\nAnswered by", ", ".join(f"`{name}` {count}" for name, count in WINS.most_common()))


if __name__ == "__main__":
    main()
