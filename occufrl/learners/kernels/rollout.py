"""The loop of a compiled rollout, for one run or for one in each lane."""

import math
from typing import NamedTuple

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.jit.compiling import kernel, leaf
from occufrl.jit.vectors import copy, fill
from occufrl.learners.batch import PREDICTED, EpisodeBatch, Rule
from occufrl.learners.kernels.calling import call_step
from occufrl.learners.kernels.tuning import control_variate, predict, shortfall, soft_shortfall
from occufrl.passes.costs import shifted_cost
from occufrl.passes.episodes import expected_loss, play, weigh_by_importance
from occufrl.passes.forms import Flat, Network
from occufrl.passes.layered import occupancy
from occufrl.polytopes.kernels.reach import extreme_reach
from occufrl.solving.compiled_step import ACCEPTED, GAP, RESIDUAL, Solutions


class LearnerStates(NamedTuple):
    """Where each run's learner stands. The first axis is the run's."""

    total: Floats  # this and the next two are flat tables
    estimate: Floats
    memory: Floats
    tally: Floats
    shift: Floats
    policy: Floats
    rounds: Integers  # before the rollout
    played: Integers  # in the rollout
    worst: Floats  # the largest of each figure


@kernel
def play_and_learn(
    step: int,
    constants: Flat,
    arrays: Flat,
    powers: tuple[Floats, Floats],
    uncertainty: Flat | None,
    simulator: Flat,
    rules: tuple[Rule, ...],
    batches: tuple[EpisodeBatch, ...],
    start: Flat,
    learners: Flat,
) -> tuple[int, Flat, Flat]:
    """How many episodes were solved, and the solutions before and after the last of them.

    `step` is the address of a `StepKernel`. With unknown transitions, `uncertainty` has the true
    network, the sets of rows with their leaders, and each pair's visits until a rebuild.
    """
    net, kept = Network(*arrays), LearnerStates(*learners)
    (count, size), width = kept.total.shape, start[0].shape[1]
    # A run takes these over only once its step has been accepted.
    new = LearnerStates(
        np.empty(kept.total.shape), np.empty(kept.total.shape), np.empty(kept.memory.shape),
        np.empty(count), np.empty(kept.shift.shape), *learners[5:],
    )  # fmt: skip
    place, source = _places(net, size), _sources(net, uncertainty is not None)
    costs, scales = np.empty((source.size, width)), np.empty((1, width))
    seen, visits = np.empty(net.layers.size - 1, np.int64), np.empty(net.layers.size - 1)
    flow, table, logs = np.empty(size), np.empty(size), np.empty((3, source.size))
    fill(flow, 0.0)
    rates, estimates = np.empty(seen.size), new.estimate.reshape(kept.policy.shape)
    sound, tuned = np.empty(count, np.bool_), rules[0].range > 0
    before, after, solved = start, start, 0
    for t in range(batches[0].expected.size):
        latest = Solutions(*after)
        for k in range(count):
            batch, rule = batches[k], rules[k]
            _play(net, simulator, latest, batch, t, kept.policy[k], seen, k)
            if uncertainty is None:
                _weights_known(net, place, latest, batch, t, seen, k, tuned, flow, visits)
            elif not _weights_unknown(
                arrays, uncertainty, place, kept.policy[k], batch, t, seen, flow, visits
            ):
                return solved, before, after
            if tuned:
                fill(rates, _rate(rule, kept.tally[k]))
                _copy_rows(kept.memory[k], new.memory[k])
                overflow = control_variate(
                    new.memory[k], flow, seen, batch.losses[t], visits, rates, *powers,
                    rule.cap, rule.gamma, rule.anytime, kept.rounds[k] + t + 1,
                    uncertainty is not None, new.estimate[k],
                )  # fmt: skip
                predict(new.memory[k], seen, batch.losses[t], rule.pooled_layers)
            else:
                walk = batch.states[t], batch.actions[t], batch.losses[t]
                overflow = weigh_by_importance(
                    *walk, visits, rule.gamma, rule.baseline, estimates[k]
                )
            _add(kept.total[k], new.estimate[k], new.total[k])
            sound[k], new.tally[k] = overflow < 0, kept.tally[k]
            if uncertainty is not None and tuned and not rule.second_solve:
                for j in range(size):
                    table[j] = new.estimate[k, j] - kept.memory[k, PREDICTED, j]
                point = (
                    latest.log_policy.ravel(),
                    latest.occupancy.ravel(),
                    latest.log_transitions.ravel(),
                )
                eta = _rate(rule, new.tally[k])
                new.tally[k] += soft_shortfall(arrays, *point, table, eta) / eta
        before, solved = after, solved + 1
        # The second solve comes first: it finds the step that knew the estimate.
        for last in range(0 if rules[0].second_solve else 1, 2):
            found = Solutions(*after)
            for k in range(count):
                rule = rules[k]
                if last and rule.second_solve:
                    for z in range(source.size):
                        logs[0, z] = costs[z, k]
                    _log_coordinates(net, source, latest, k, logs[1])
                    _log_coordinates(net, source, found, k, logs[2])
                    missed = shortfall(logs[0], *powers, logs[1], logs[2])
                    new.tally[k] += missed / _rate(rule, new.tally[k])
                    sound[k] &= found.figures[ACCEPTED, k] > 0
                losses = new.estimate[k] if rule.mirror else new.total[k]
                if last and tuned:
                    _add(losses, new.memory[k, PREDICTED], table)
                    losses = table
                eta = _rate(rule, new.tally[k])
                cost, shift, scale = shifted_cost(
                    net.layers, net.first_pair, net.pairs, losses, eta
                )
                copy(shift, new.shift[k])
                if rule.mirror:
                    _log_coordinates(net, source, latest, k, logs[1])
                # Spare lanes repeat the last run.
                for lane in range(k, k + 1 if k + 1 < count else width):
                    depth = _place_cost(cost, source, rule.mirror, logs[1], costs, lane)
                    usable = sound[k] and scale + depth < math.inf
                    scales[0, lane] = max(scale, depth) if usable else math.nan
            after = call_step(step, constants, costs, latest.log_mass, scales)
        if _take_over(Solutions(*after).figures, new, kept) < count:
            break
    return solved, before, after


@kernel
def _places(net: Network, size: int) -> Integers:
    """Each entry of a flat table as a pair of the network, or −1."""
    place = np.empty(size, np.int64)
    for j in range(size):
        place[j] = -1
    for i in range(net.pairs.size):
        place[net.pairs[i]] = i
    return place


@kernel
def _sources(net: Network, on_triples: bool) -> Integers:
    """The pair of each coordinate of z."""
    source, z = np.empty(net.pairs.size + on_triples * net.out_state.size, np.uint32), 0
    for i in range(net.pairs.size):
        for _ in range(max(1, on_triples * np.int64(net.out_start[i + 1] - net.out_start[i]))):
            source[z], z = i, z + 1
    return source[:z]


@leaf
def _rate(rule: Rule, tally: float) -> float:
    return rule.range / (rule.length + tally) if rule.range > 0 else rule.eta


@leaf
def _play(
    net: Network,
    simulator: Flat,
    latest: Solutions,
    batch: EpisodeBatch,
    t: int,
    policy: Floats,
    seen: Integers,
    k: int,
) -> None:
    """Episode t of run k. It leaves its policy in `policy`, and its flat places in `seen`."""
    for i in range(net.pairs.size):
        policy.flat[np.uint64(net.pairs[i])] = latest.policy[i, k]
    states, actions = batch.states[t], batch.actions[t]
    play(simulator, policy, batch.tables[t], batch.uniforms[t], states, actions, batch.losses[t])
    for h in range(seen.size):
        seen[h] = states[h] * policy.shape[1] + actions[h]
    for x in range(policy.shape[0] if batch.slots[t] >= 0 else 0):
        copy(policy[x], batch.policies[batch.slots[t], x])


@leaf
def _weights_known(
    net: Network,
    place: Integers,
    latest: Solutions,
    batch: EpisodeBatch,
    t: int,
    seen: Integers,
    k: int,
    tuned: bool,
    flow: Floats,
    visits: Floats,
) -> None:
    """The expected loss, q at the pairs seen and, for a rule that is `tuned`, q as a flat table."""
    q = latest.occupancy[:, k]
    batch.expected[t] = expected_loss(net.pairs, q, batch.tables[t])
    for h in range(seen.size):
        visits[h] = q[place[seen[h]]] if place[seen[h]] >= 0 else 0.0
    for i in range(q.size if tuned else 0):
        flow[np.uint64(net.pairs[i])] = q[i]


@kernel
def _weights_unknown(
    arrays: Flat,
    uncertainty: Flat,
    place: Integers,
    policy: Floats,
    batch: EpisodeBatch,
    t: int,
    seen: Integers,
    flow: Floats,
    visits: Floats,
) -> bool:
    """As `_weights_known`, with q under the network's kernel and q̄ at the pairs seen.

    False if the episode leaves the network, or rebuilds the set.
    """
    net, (true_arrays, sets, leaders, until_rebuild) = Network(*arrays), uncertainty
    targets = np.empty(seen.size, np.int64)
    for h in range(seen.size):
        if place[seen[h]] < 0:
            return False
        targets[h] = net.owner[place[seen[h]]]
    for h in range(seen.size - 1):
        i, possible = place[seen[h]], False
        for entry in range(net.out_start[i], net.out_start[i + 1]):
            possible |= net.out_state[entry] == targets[h + 1]
        until_rebuild[seen[h] % until_rebuild.size] -= 1
        if not possible or until_rebuild[seen[h] % until_rebuild.size] <= 0:
            return False
    truth = Network(*true_arrays)
    true_flow = occupancy(truth, _on_pairs(truth.pairs, policy))
    batch.expected[t] = expected_loss(truth.pairs, true_flow, batch.tables[t])
    chosen = _on_pairs(net.pairs, policy)
    plausible = occupancy(net, chosen)
    for i in range(net.pairs.size):
        flow[net.pairs[i]] = plausible[i]
    reach = extreme_reach(arrays, sets, leaders, chosen, targets, -1.0)
    for h in range(seen.size):
        visits[h] = reach[h] * chosen[place[seen[h]]]
    return True


@kernel
def _on_pairs(pairs: Integers, table: Floats) -> Floats:
    values = np.empty(pairs.size)
    for i in range(pairs.size):
        values[i] = table.flat[np.uint64(pairs[i])]
    return values


@leaf
def _add(left: Floats, right: Floats, out: Floats) -> None:
    for j in range(out.size):
        out[j] = left[j] + right[j]


@leaf
def _copy_rows(source: Floats, target: Floats) -> None:
    for row in range(source.shape[0]):
        copy(source[row], target[row])


@leaf
def _log_coordinates(net: Network, source: Integers, found: Solutions, k: int, out: Floats) -> None:
    for z in range(source.size):
        out[z] = found.log_mass[net.owner[source[z]], k] + found.log_policy[source[z], k]
    for z in range(found.log_transitions.shape[0]):
        out[z] += found.log_transitions[z, k]


@leaf
def _place_cost(
    cost: Floats, source: Integers, mirror: bool, log_previous: Floats, costs: Floats, lane: int
) -> float:
    """The pairs' cost on z, less Shannon's slope for a mirror step. Returns max −ln z of that."""
    depth = 0.0
    for z in range(source.size):
        costs[z, lane] = cost[source[z]]
    for z in range(source.size if mirror else 0):
        costs[z, lane] -= log_previous[z] + 1
        depth = max(depth, -log_previous[z])
    return depth


@leaf
def _take_over(figures: Floats, new: LearnerStates, kept: LearnerStates) -> int:
    """Keep the new state of each run whose step was accepted, and count those."""
    accepted = 0
    for k in range(kept.tally.size):
        if figures[ACCEPTED, k]:
            copy(new.total[k], kept.total[k])
            copy(new.estimate[k], kept.estimate[k])
            copy(new.shift[k], kept.shift[k])
            _copy_rows(new.memory[k], kept.memory[k])
            for row in (GAP, RESIDUAL):
                kept.worst[k, row] = max(kept.worst[k, row], figures[row, k])
            kept.tally[k], kept.played[k], accepted = new.tally[k], kept.played[k] + 1, accepted + 1
    return accepted
