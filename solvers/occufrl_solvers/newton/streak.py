"""Newton's fast path: many episodes of importance-weighted FTRL in one compiled call.

On a small model, Python's share of an episode is larger than the solver's. This chains the kernels
that the general path calls one by one, certificate included, and gives the same bits, for one run
or for one in each lane. It stops at an episode whose step needs more than Newton's first attempt.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from occufrl.jit.compiling import kernel, leaf, pasted
from occufrl.jit.lanes import as_columns, as_numbers, carved, room
from occufrl.jit.vectors import copy
from occufrl.learners.kernels.tuning import control_variate, predict, shortfall
from occufrl.passes.costs import shifted_cost
from occufrl.passes.episodes import expected_loss, play, weigh_by_importance
from occufrl.passes.forms import PREDICTED, Flat, Rule, Stretch, World
from occufrl.solving import Floats, Integers, Network, Powers
from occufrl.solving.streaks import Runner, Streak
from occufrl_solvers.newton import routine
from occufrl_solvers.newton.memory import memory_needed
from occufrl_solvers.newton.routine import ACCEPTED, GAP, RESIDUAL, Points, routine_steps


class _Learnt(NamedTuple):
    """What each run has learnt, in flat tables. The first axis is the run's."""

    total: Floats
    estimate: Floats
    memory: Floats
    tally: Floats
    shift: Floats


def play_streaks(powers: Powers, runners: Sequence[Runner]) -> list[Streak | None]:
    lanes, count = routine.filled(len(runners)), len(runners)
    polytope, layout = runners[0].step.polytope, runners[0].step.polytope.layout
    totals = np.array([one.total.ravel() for one in runners])
    learnt = _Learnt(
        totals,
        np.empty(totals.shape),
        np.array([one.memory.reshape(-1, totals.shape[1]) for one in runners]),
        np.array([one.tally for one in runners]),
        np.empty((count, layout.horizon)),
    )
    points = tuple(np.stack([runners[k].step.point[part] for k in lanes], 1) for part in range(5))
    played, (figures, worst) = np.zeros(count, np.int64), np.zeros((2, 4, count))
    before, after = _play_and_learn(
        tuple(polytope._folded), powers, runners[0].world, tuple(runners[k].rule for k in lanes),
        tuple(runners[k].stretch for k in lanes), np.array([one.step.policy for one in runners]),
        learnt, points, (played, figures, worst), lanes,  # type: ignore[arg-type]
    )  # fmt: skip

    def streak(k: int) -> Streak:
        # `after` is from the last episode begun, which some runs may not have finished.
        latest = after[0] if after[1][ACCEPTED, k] else before
        step = routine.step_of_lane(polytope, latest, figures, k, learnt.shift[k])
        total, estimate = (table[k].reshape(layout.shape) for table in learnt[:2])
        memory, tally = learnt.memory[k].reshape(-1, *layout.shape), float(learnt.tally[k])
        largest = float(worst[RESIDUAL, k]), float(worst[GAP, k])
        return Streak(int(played[k]), step, total, estimate, memory, tally, *largest)

    return [streak(k) if played[k] else None for k in range(count)]


@kernel
def _play_and_learn(
    arrays: Flat,
    powers: Powers,
    world: World,
    rules: tuple[Rule, ...],
    stretches: tuple[Stretch, ...],
    policies: Floats,
    learnt: _Learnt,
    points: Points,
    records: tuple[Integers, Floats, Floats],
    lanes: tuple[int, ...],
) -> tuple[Points, tuple[Points, Floats]]:
    """The points before the last episode begun, and the points and figures after it.

    `records` gets each run's episodes, the figures of its latest step, and the largest of those.
    """
    net, (played, latest, worst), (count, size) = Network(*arrays), records, learnt.total.shape
    # A run takes this over only once its step has been accepted.
    new = _Learnt(
        np.empty(learnt.total.shape), np.empty(learnt.total.shape), np.empty(learnt.memory.shape),
        np.empty(count), np.empty(learnt.shift.shape),
    )  # fmt: skip
    costs, scales = np.empty((net.pairs.size, len(lanes))), np.empty((1, len(lanes)))
    memory = as_columns(room(as_numbers(costs, lanes), 1, memory_needed(net, powers[0].size))[0])
    place, losses, sound = np.full(size, -1), np.empty(size), np.empty(count, np.bool_)
    for i in range(net.pairs.size):
        place[net.pairs[i]] = i
    before, figures, tuned = points, np.zeros((4, len(lanes))), rules[0].spread > 0
    for t in range(stretches[0].tables.shape[0]):
        for k in range(count):
            stretch, policy = stretches[k], policies[k]
            table, states, actions = stretch.tables[t], stretch.states[t], stretch.actions[t]
            for i in range(net.pairs.size):
                policy.flat[np.uint64(net.pairs[i])] = points[0][i, k]
            play(world, policy, table, stretch.uniforms[t], states, actions, stretch.losses[t])
            for x in range(policy.shape[0] if stretch.slots[t] >= 0 else 0):
                copy(policy[x], stretch.policies[stretch.slots[t], x])
            stretch.expected[t] = expected_loss(net.pairs, points[3][:, k], table)
            sound[k] = _estimate(place, rules[k], stretch, t, points[3][:, k], learnt, new, k)
        before = points
        # A rule that tunes itself first solves for the step that knew the estimate.
        for last in range(not tuned, 2):
            for k in range(count):
                rule, hinted = rules[k], tuned and last
                eta = rule.spread / (rule.length + new.tally[k]) if tuned else rule.eta
                if hinted:
                    gap = _shortfall(net, powers, costs, before, points, k)
                    new.tally[k] += gap / eta
                    eta = rule.spread / (rule.length + new.tally[k])
                    sound[k] &= figures[ACCEPTED, k] > 0
                    for j in range(size):
                        losses[j] = new.total[k, j] + new.memory[k, PREDICTED, j]
                cost, shift, scale = shifted_cost(
                    net.layers, net.first_pair, net.pairs, losses if hinted else new.total[k], eta
                )
                copy(shift, new.shift[k])
                for own in range(k, k + 1 if k + 1 < count else len(lanes)):
                    scales[0, own] = scale if sound[k] else math.nan
                    for i in range(cost.size):
                        costs[i, own] = cost[i]
            points, figures = routine_steps(arrays, powers, costs, before[2], scales, memory, lanes)
        finished = 0
        for k in range(count):
            if figures[ACCEPTED, k]:
                _take_over(new, learnt, k)
                for row in range(4):
                    latest[row, k] = figures[row, k]
                    worst[row, k] = max(worst[row, k], figures[row, k])
                played[k], finished = played[k] + 1, finished + 1
        if finished < count:
            break
    return before, (points, figures)


@pasted
def _estimate(
    place: Integers,
    rule: Rule,
    stretch: Stretch,
    t: int,
    flow: Floats,
    learnt: _Learnt,
    new: _Learnt,
    k: int,
) -> bool:
    """Run k's estimate from episode t, its new total and memory, and whether all are finite."""
    states, actions, losses = stretch.states[t], stretch.actions[t], stretch.losses[t]
    seen, visits, estimate = np.empty(states.size, np.int64), np.empty(states.size), new.estimate[k]
    shape = stretch.tables.shape[1:]
    for h in range(seen.size):
        seen[h] = states[h] * shape[1] + actions[h]
        visits[h] = flow[place[seen[h]]] if place[seen[h]] >= 0 else 0.0
    if rule.spread > 0:
        memory, occupancy = new.memory[k], np.empty(place.size)
        for j in range(place.size):
            occupancy[j] = flow[place[j]] if place[j] >= 0 else 0.0
        for row in range(memory.shape[0]):
            copy(learnt.memory[k, row], memory[row])
        overflow = control_variate(
            memory, occupancy, seen, losses, visits, rule.cap, rule.gamma, False, estimate
        )
        predict(memory, seen, losses, rule.pooled_layers)
    else:
        table = carved(estimate, 0, shape[0], shape[1])
        overflow = weigh_by_importance(
            states, actions, losses, visits, rule.gamma, rule.baseline, table
        )
    total, earlier, new.tally[k] = new.total[k], learnt.total[k], learnt.tally[k]
    for j in range(total.size):
        total[j] = earlier[j] + estimate[j]
    return overflow < 0


@pasted
def _shortfall(
    net: Network, powers: Powers, costs: Floats, played: Points, informed: Points, k: int
) -> float:
    columns = np.empty((3, net.pairs.size))
    for i in range(net.pairs.size):
        columns[0, i] = costs[i, k]
        columns[1, i] = played[2][net.owner[i], k] + played[1][i, k]
        columns[2, i] = informed[2][net.owner[i], k] + informed[1][i, k]
    return shortfall(columns[0], powers.exponents, powers.coefficients, columns[1], columns[2])


@leaf
def _take_over(new: _Learnt, learnt: _Learnt, k: int) -> None:
    copy(new.total[k], learnt.total[k])
    copy(new.estimate[k], learnt.estimate[k])
    copy(new.shift[k], learnt.shift[k])
    for row in range(new.memory.shape[1]):
        copy(new.memory[k, row], learnt.memory[k, row])
    learnt.tally[k] = new.tally[k]
