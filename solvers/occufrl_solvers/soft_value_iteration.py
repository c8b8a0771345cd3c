"""Causal entropy alone on layers, which one backward pass solves."""

import math
from collections.abc import Iterator
from typing import cast

import numpy as np

from occufrl._inputs import Floats
from occufrl.jit.compiling import kernel
from occufrl.passes.forms import Flat, Network, RowSets
from occufrl.passes.layered import softmax_rows
from occufrl.passes.optimistic import empty_choice, expect_best
from occufrl.regularizers.coupled import Coupled
from occufrl.solving import Answer, Problem


def soft_value_iteration(problem: Problem) -> Iterator[Answer]:
    polytope, temperature = problem.polytope, cast(Coupled, problem.regularizer).causal
    arrays, sets = tuple(polytope._folded), polytope.row_sets
    log_policy, values, rows = _back_up(arrays, sets, problem.cost, temperature)
    with np.errstate(divide="ignore"):
        log_rows = np.log(rows)
    yield Answer(log_policy, values, 1, log_rows, method="soft value iteration")


@kernel
def _back_up(
    arrays: Flat, sets: RowSets | None, cost: Floats, temperature: Floats
) -> tuple[Floats, Floats, Floats]:
    """ln π = (V − Q)/w, V = −w ln Σ_a e^(−Q/w) and the rows p, with Q = cost + min_p ⟨p, V⟩."""
    net, n_states = Network(*arrays), temperature.size
    values, log_sums = np.empty(n_states), np.empty(n_states)
    choice = empty_choice(net, sets, values[:0], 1.0)
    action_values, log_policy = np.empty(cost.size), np.empty(cost.size)
    for h in range(net.layers.size - 2, -1, -1):
        first, last = net.layers[h], net.layers[h + 1]
        expect_best(net, sets, h, values, choice, action_values)
        for x in range(first, last):
            pairs, values[x] = range(net.first_pair[x], net.first_pair[x + 1]), math.inf
            for i in pairs:
                action_values[i] += cost[i]
                values[x] = min(values[x], action_values[i])
            for i in pairs:
                log_policy[i] = (values[x] - action_values[i]) / temperature[x]
        softmax_rows(net.first_pair, first, last, log_policy, action_values, log_sums)
        for x in range(first, last):
            values[x] -= temperature[x] * log_sums[x]
    return log_policy, values, choice.rows
