"""OptiDICE's step, cold and certified, against the fastest conic solver.

The models are those of its experiment: 4 actions, 4 successors and γ = 0.95. The data come from a
random policy, and the budget is halfway between the data's cost and the least one. The rival is a
hand-written cvxpy model that is built and compiled once. Likewise, `solve` tests only once that
the budget can be met.
"""

import argparse
from functools import partial

import cvxpy as cp
import numpy as np
from scipy import sparse

import occufrl as oc
from baseline import BACK_ENDS, as_cost, race
from timing import alternating, duration, print_header, print_row

ACTIONS = SUCCESSORS = 4
EPISODES = (10, 100, 2000)


def instance(states):
    """The polytope, the losses, the data's occupancy and a budget."""
    rng, pairs = np.random.default_rng(0), states * ACTIONS
    successors = np.sort([rng.choice(states, SUCCESSORS, replace=False) for _ in range(pairs)])
    rows = rng.dirichlet(np.ones(SUCCESSORS), pairs).ravel(), successors.ravel()
    kernel = sparse.csr_array((*rows, SUCCESSORS * np.arange(pairs + 1)), (pairs, states))
    mdp = oc.StationaryMDP(kernel, np.eye(1, states)[0], discount=0.95)
    polytope, (losses, cost) = oc.OccupancyPolytope(mdp), rng.random((2, states, ACTIONS))
    data = mdp.occupancy(rng.dirichlet(np.ones(ACTIONS), states))
    limit = (polytope.minimize(cost).value + (cost * data).sum()) / 2
    return polytope, losses, data, oc.Budget(cost, limit)


def rival(polytope, losses, data, budgets, episodes):
    """In units of the data's occupancy's root, which suit the conic solvers best."""
    net = polytope.network
    (flow, start), root = net.flow_equations(), np.sqrt(data.take(net.pairs))
    away = cp.Variable(net.n_pairs)
    q = root**2 + cp.multiply(root, away)
    within = [budget.cost.take(net.pairs) @ q <= budget.limit for budget in budgets]
    objective = as_cost(losses.take(net.pairs)) @ q + cp.sum_squares(away) / (2 * episodes)
    return cp.Problem(cp.Minimize(objective), [flow @ q == start, q >= 0, *within]), q


def rows(states, episodes, back_ends):
    polytope, losses, data, budget = instance(states)
    for n, budgets in ((n, budgets) for n in episodes for budgets in ([], [budget])):
        options = {"regularizer": "euclidean", "previous": data, "constraints": budgets}
        solve = partial(oc.solve, polytope, losses, eta=n * data, **options)
        step, (problem, q) = solve(), rival(polytope, losses, data, budgets, n)
        back_end, (theirs, ours) = race(problem, solve, back_ends=back_ends)
        difference = np.abs(q.value - step.point.occupancy).max()
        cells = [duration(ours), f"{duration(theirs)} ({back_end})", f"{theirs / ours:.1f}×"]
        if states <= 100:
            conic, own = alternating(partial(solve, solver="clarabel"), solve, rounds=3)
        cells.append(f"{conic / own:.0f}×" if states <= 100 else "")
        print_row([states, n, len(budgets), step.iterations, *cells, f"{difference:.0e}"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out the large model")
    print_header(
        "OptiDICE's step",
        *("States", "Episodes", "Budgets", "Steps", "`solve`", "cvxpy", "Ratio"),
        *('Against `solver="clarabel"`', "Largest difference in q"),
    )
    rows(50, EPISODES, BACK_ENDS)
    if not parser.parse_args().quick:
        rows(2000, EPISODES[1:2], ("CLARABEL", "SCS"))
