"""The step over a confidence polytope against cvxpy, a long run of `uob-reps`, and memory."""

import argparse
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from itertools import product

import cvxpy as cp
import numpy as np
from scipy import sparse

import occufrl as oc
from baseline import as_cost, fastest, penalty, race
from instances import frozen_lake
from occufrl.passes.forms import summing_matrix
from timing import duration, median_seconds, print_header, print_row

SIZES = ((5, 5, 3), (10, 20, 4))
STEPS = (
    ("triples", oc.Shannon()),
    ("pairs", oc.Shannon()),
    ("pairs", oc.Tsallis()),
    ("pairs", oc.LogBarrier()),
)
VISITS = 10_000
BACK_ENDS = ("ECOS", "CLARABEL")

# VmHWM belongs to this process alone, while ru_maxrss starts from its parent's peak.
MEMORY_PROBE = """
import pathlib, re, sys
import numpy as np
import occufrl as oc

horizon, states, actions = map(int, sys.argv[1:])
env = oc.load("random", horizon=horizon, states=states, actions=actions)
counts = [np.round(10_000 * layer) for layer in env.mdp.transitions]
polytope = oc.ConfidenceSet(env.mdp.layout, episodes=100_000).with_counts(counts).polytope
step = oc.solve(polytope, env.losses, eta=10, on="triples")
peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
print(len(polytope.network.out_state), step.solver, int(peak) // 1024)
"""


def random_env(size: tuple[int, int, int]) -> oc.Environment:
    return oc.load("random", horizon=size[0], states=size[1], actions=size[2])


def confidence_polytope(mdp: oc.LayeredMDP, kind: str) -> oc.BoxPolytope | oc.L1Polytope:
    """The theory's set after `VISITS` draws from each pair."""
    rng = np.random.default_rng(0)
    counts = [rng.multinomial(VISITS, layer) for layer in mdp.transitions]
    return oc.ConfidenceSet(mdp.layout, episodes=100_000, kind=kind).with_counts(counts).polytope


def rival(
    polytope: oc.BoxPolytope | oc.L1Polytope,
    losses: np.ndarray,
    on: str,
    regularizer: oc.Regularizer,
) -> tuple[cp.Problem, cp.Variable]:
    """Sparse and vectorised, with q(x,a) as a variable and no bound that cannot bind."""
    net, (lower, upper, radius) = polytope.network, polytope.row_sets
    source, moving = net.sources(), net.n_moving_pairs
    q, flow = cp.Variable(net.n_pairs), cp.Variable(len(source))
    leaving = summing_matrix(source, moving)
    start = np.pad(net.initial, (0, net.n_states - len(net.initial)))
    inflow = summing_matrix(net.out_state, net.n_states) @ flow
    constraints = [
        summing_matrix(net.owner, net.n_states) @ q - inflow == start,
        leaving @ flow == q[:moving],
    ]

    def times_mass(bound: np.ndarray) -> cp.Expression:
        entries = (bound, (np.arange(len(bound)), source))
        matrix = sparse.csr_array(entries, shape=(len(bound), net.n_pairs))
        matrix.eliminate_zeros()
        return matrix @ q

    if len(radius):
        added = cp.Variable(len(source), nonneg=True)
        constraints += [
            flow - times_mass(lower) <= added,
            leaving @ added <= cp.multiply(radius[:moving] / 2, q[:moving]),
        ]
        constraints += [flow >= 0] if on == "pairs" else []
    else:
        floors = np.flatnonzero((lower > 0) | (on == "pairs"))
        ceilings = np.flatnonzero(upper < 1)
        constraints += [
            (flow - times_mass(lower))[floors] >= 0,
            (flow - times_mass(upper))[ceilings] <= 0,
        ]
    z = q if on == "pairs" else cp.hstack([flow, q[moving:]])
    objective = as_cost(losses.take(net.pairs)) @ q + penalty(regularizer, z)
    return cp.Problem(cp.Minimize(objective), constraints), q


def compared(
    problem: cp.Problem, q: cp.Variable, solve: Callable[[], oc.Step], step: oc.Step
) -> list[str]:
    """Our time, cvxpy's, its back end, the ratio, and the largest difference in q."""
    back_end, (theirs, ours) = race(problem, solve, back_ends=BACK_ENDS)
    if theirs == np.inf:
        return [duration(ours), "failed", back_end, "", ""]
    difference = np.abs(q.value - step.point.occupancy).max()
    ratio = f"{theirs / ours:.0f}×"
    return [duration(ours), duration(theirs), back_end, ratio, f"{difference:.0e}"]


def steps(sizes: tuple[tuple[int, int, int], ...]) -> None:
    print_header(
        f"A cold, certified step: ηL uniform in [0, 10], {VISITS:,} visits of each pair",
        *("H, S, A", "Set", "On", "Regularizer", "Solver", "Iterations", "Time"),
        *("cvxpy", "Back end", "Ratio", "Largest difference in q"),
    )
    for size in sizes:
        env = random_env(size)
        losses = 10 * env.losses
        for kind in ("box", "l1"):
            polytope = confidence_polytope(env.mdp, kind)
            for on, regularizer in STEPS:
                solve = partial(oc.solve, polytope, losses, eta=1, on=on, regularizer=regularizer)
                step = solve()
                against = compared(*rival(polytope, losses, on, regularizer), solve, step)
                setting = [", ".join(map(str, size)), kind, on, regularizer]
                print_row([*setting, step.solver, step.iterations, *against])


def budgeted_step(size: tuple[int, int, int]) -> None:
    print_header(
        "A budget on box triples, halfway between the least cost and the unconstrained step's",
        *("H, S, A", "Solver", "Time", "cvxpy", "Back end", "Ratio", "Largest difference in q"),
    )
    env = random_env(size)
    polytope, losses = confidence_polytope(env.mdp, "box"), 10 * env.losses
    cost = np.random.default_rng(1).random(losses.shape)
    free = partial(oc.solve, polytope, losses, eta=1, on="triples")
    limit = (polytope.minimize(cost).value + (free().occupancy * cost).sum()) / 2
    solve = partial(free, constraints=[oc.Budget(cost, limit)])
    problem, q = rival(polytope, losses, "triples", oc.Shannon())
    within = cost.take(polytope.network.pairs) @ q <= limit
    step = solve()
    against = compared(
        cp.Problem(problem.objective, [*problem.constraints, within]), q, solve, step
    )
    print_row([", ".join(map(str, size)), step.solver, *against])


def box_around(mdp: oc.LayeredMDP, width: float) -> oc.BoxPolytope:
    layers = [sparse.csr_array(rows.reshape(-1, rows.shape[-1])) for rows in mdp.transitions]
    lower, upper = ([rows.copy() for rows in layers] for _ in range(2))
    for low, high in zip(lower, upper, strict=True):
        low.data, high.data = (low.data - width).clip(0), (high.data + width).clip(0, 1)
    return oc.BoxPolytope(lower, upper, mdp.layout)


def rare_states(models: dict[str, oc.LayeredMDP]) -> None:
    print_header(
        "Cold steps on pairs: boxes of half-width 0.02 and 0.3, ηL up to 1, 30, 300 and 3,000",
        *("Model", "Regularizer", "Worst residual", "Iterations", "cvxpy failed", "Geometric mean"),
    )
    for (name, mdp), (_, regularizer) in product(models.items(), STEPS[1:]):
        losses, found, ratios = np.random.default_rng(0).random(mdp.layout.shape), [], []
        for width, eta in product((0.02, 0.3), (1, 30, 300, 3000)):
            polytope = box_around(mdp, width)
            solve = partial(oc.solve, polytope, losses, eta=eta, regularizer=regularizer)
            found.append(solve())
            problem, _ = rival(polytope, eta * losses, "pairs", regularizer)
            # A full race for each of these would take minutes, and the mean evens out the noise.
            theirs, _ = fastest(problem, BACK_ENDS)
            ratios += [theirs / median_seconds(solve, budget=0.1)] if theirs < np.inf else []
        residual = f"{max(step.residual for step in found):.0e}"
        iterations = f"{np.mean([step.iterations for step in found]):.0f}"
        mean = f"{np.exp(np.log(ratios).mean()):.0f}×"
        print_row([name, regularizer, residual, iterations, len(found) - len(ratios), mean])


def warm_steps(horizon: int, episodes: int) -> None:
    title = f"`ftrl-optimistic` on CliffWalking, H = {horizon}, over {episodes} episodes"
    print_header(title, "Settings", "Episode", "Iterations of the last step", "From cold")
    env = oc.load("CliffWalking-v1", horizon=horizon)
    for options in ({}, {"eta": 1.0, "width_scale": 0.01, "baseline": 1.0}):
        learner = oc.make_learner("ftrl-optimistic", env.mdp, episodes=1000, **options)
        run = oc.run(learner, env.mdp, env, episodes=episodes, seed=0)
        cold = oc.solve(learner.step.polytope, learner.history.total, eta=learner.eta)
        counts = [learner.step.iterations, cold.iterations]
        print_row([options or "default", duration(run.seconds / episodes), *counts])


def long_runs(episodes: int) -> None:
    print_header(f"Learning at H, S, A = {SIZES[0]}", "Learner", "Episodes", "Time", "Regret")
    env = random_env(SIZES[0])
    for name, length in (("uob-reps", episodes), ("ftrl-optimistic", episodes // 10)):
        oc.run(oc.make_learner(name, env.mdp), env.mdp, env, episodes=10)  # loads the kernels
        run = oc.run(oc.make_learner(name, env.mdp, episodes=length), env.mdp, env, episodes=length)
        print_row([name, f"{length:,}", duration(run.seconds), f"{run.regret:.0f}"])


def memory(size: tuple[int, int, int]) -> None:
    title = "Peak memory of a process that builds a box with full support and steps on triples"
    print_header(title, "H, S, A", "Triples", "Solver", "Peak")
    command = [sys.executable, "-c", MEMORY_PROBE, *map(str, size)]
    triples, solver, megabytes = subprocess.check_output(command, text=True).split()
    print_row([", ".join(map(str, size)), f"{int(triples):,}", solver, f"{megabytes} MiB"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it runs")
    quick = parser.parse_args().quick
    steps(SIZES[:1] if quick else SIZES)
    budgeted_step(SIZES[0] if quick else (8, 12, 3))
    models = {"RiverSwim": oc.load("riverswim").mdp, "FrozenLake 4×4": frozen_lake("4x4", 20)}
    rare_states({"random 3×3×2": random_env((3, 3, 2)).mdp} if quick else models)
    warm_steps(*((4, 5) if quick else (20, 30)))
    long_runs(1000 if quick else 100_000)
    memory(SIZES[0] if quick else (20, 100, 5))
