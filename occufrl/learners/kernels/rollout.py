"""The loop of a compiled rollout, for one run or for one in each lane."""

import math
from typing import Any, NamedTuple

import numpy as np

from occufrl._inputs import Booleans, Floats, Integers
from occufrl.jit.compiling import kernel, leaf
from occufrl.jit.vectors import copy, fill
from occufrl.learners.batch import PREDICTED, EpisodeBatch, Rule
from occufrl.learners.kernels.calling import call_step
from occufrl.learners.kernels.tuning import control_variate, predict, shortfall, soft_shortfall
from occufrl.passes.costs import shifted_cost
from occufrl.passes.episodes import expected_loss, on_pairs, play, weigh_by_importance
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


class _Scratch(NamedTuple):
    """What the parts of an episode hand on. It serves each run in turn."""

    place: Integers  # each entry of a flat table as a pair of the network, or −1
    source: Integers  # the pair of each coordinate of z
    seen: Integers  # the episode's places in a flat table
    visits: Floats  # q, or q̄, at those places
    rates: Floats  # η at those places
    flow: Floats  # q as a flat table
    table: Floats
    logs: Floats  # three vectors shaped as z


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
    net, kept, uncertain = Network(*arrays), LearnerStates(*learners), uncertainty is not None
    count, size = kept.total.shape
    # A run takes these over only once its step has been accepted.
    new = LearnerStates(
        np.empty(kept.total.shape), np.empty(kept.total.shape), np.empty(kept.memory.shape),
        np.empty(count), np.empty(kept.shift.shape),
        kept.policy, kept.rounds, kept.played, kept.worst,
    )  # fmt: skip
    work, estimates = _scratch(net, size, uncertain), new.estimate.reshape(kept.policy.shape)
    width, sound = Solutions(*start).policy.shape[1], np.empty(count, np.bool_)
    costs, scales = np.empty((work.source.size, width)), np.empty((1, width))
    before, after, solved = start, start, 0
    for t in range(batches[0].expected.size):
        played = Solutions(*after)
        for k in range(count):
            batch, rule = batches[k], rules[k]
            _play(net, simulator, played, batch, t, kept.policy[k], work.seen, k)
            if uncertainty is None:
                _weights_known(net, played, batch, t, k, rule.range > 0, work)
            elif not _weights_unknown(arrays, uncertainty, kept.policy[k], batch, t, work):
                return solved, before, after
            sound[k] = _estimate(rule, powers, uncertain, batch, t, kept, new, estimates, k, work)
            if uncertainty is not None and rule.range > 0 and not rule.second_solve:
                _tally_softly(arrays, rule, played, kept, new, work.table)
        before, solved = after, solved + 1
        if rules[0].second_solve:  # for the step that knew the estimate
            _pose(net, rules, False, played, new, sound, work, costs, scales)
            informed = Solutions(*call_step(step, constants, costs, played.log_mass, scales))
            for k in range(count):
                _tally(net, rules[k], powers, costs, played, informed, new, k, work)
                sound[k] &= informed.figures[ACCEPTED, k] > 0
        _pose(net, rules, rules[0].range > 0, played, new, sound, work, costs, scales)
        after = call_step(step, constants, costs, played.log_mass, scales)
        if _take_over(Solutions(*after).figures, new, kept) < count:
            break
    return solved, before, after


@kernel
def _scratch(net: Network, size: int, on_triples: bool) -> _Scratch:
    place, horizon = np.empty(size, np.int64), net.layers.size - 1
    source, z = np.empty(net.pairs.size + on_triples * net.out_state.size, np.uint32), 0
    flow = np.empty(size)
    for j in range(size):
        place[j], flow[j] = -1, 0.0
    for i in range(net.pairs.size):
        place[net.pairs[i]] = i
        moves: Any = np.int64(net.out_start[i + 1] - net.out_start[i])
        for _ in range(max(1, on_triples * moves)):
            source[z], z = i, z + 1
    by_step = np.empty(horizon, np.int64), np.empty(horizon), np.empty(horizon)
    return _Scratch(place, source[:z], *by_step, flow, np.empty(size), np.empty((3, z)))


@leaf
def _rate(rule: Rule, tally: float) -> float:
    return rule.range / (rule.length + tally) if rule.range > 0 else rule.eta


@leaf
def _play(
    net: Network,
    simulator: Flat,
    played: Solutions,
    batch: EpisodeBatch,
    t: int,
    policy: Floats,
    seen: Integers,
    k: int,
) -> None:
    """Episode t of run k. It leaves its policy in `policy`, and its flat places in `seen`."""
    for i in range(net.pairs.size):
        policy.flat[np.uint64(net.pairs[i])] = played.policy[i, k]
    states, actions = batch.states[t], batch.actions[t]
    play(simulator, policy, batch.tables[t], batch.uniforms[t], states, actions, batch.losses[t])
    for h in range(seen.size):
        seen[h] = states[h] * policy.shape[1] + actions[h]
    for x in range(policy.shape[0] if batch.slots[t] >= 0 else 0):
        copy(policy[x], batch.policies[batch.slots[t], x])


@leaf
def _weights_known(
    net: Network,
    played: Solutions,
    batch: EpisodeBatch,
    t: int,
    k: int,
    tuned: bool,
    work: _Scratch,
) -> None:
    """The expected loss, q at the pairs seen and, for a rule that is `tuned`, q as a flat table."""
    q, place, seen = played.occupancy[:, k], work.place, work.seen
    batch.expected[t] = expected_loss(net.pairs, q, batch.tables[t])
    for h in range(seen.size):
        work.visits[h] = q[place[seen[h]]] if place[seen[h]] >= 0 else 0.0
    for i in range(q.size if tuned else 0):
        work.flow[np.uint64(net.pairs[i])] = q[i]


@kernel
def _weights_unknown(
    arrays: Flat, uncertainty: Flat, policy: Floats, batch: EpisodeBatch, t: int, work: _Scratch
) -> bool:
    """As `_weights_known`, with q under the network's kernel and q̄ at the pairs seen.

    False if the episode leaves the network, or rebuilds the set.
    """
    net, (true_arrays, sets, leaders, until_rebuild) = Network(*arrays), uncertainty
    place, seen, targets = work.place, work.seen, np.empty(work.seen.size, np.int64)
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
    true_flow = occupancy(truth, on_pairs(truth.pairs, policy))
    batch.expected[t] = expected_loss(truth.pairs, true_flow, batch.tables[t])
    chosen = on_pairs(net.pairs, policy)
    plausible = occupancy(net, chosen)
    for i in range(net.pairs.size):
        work.flow[net.pairs[i]] = plausible[i]
    reach = extreme_reach(arrays, sets, leaders, chosen, targets, -1.0)
    for h in range(seen.size):
        work.visits[h] = reach[h] * chosen[place[seen[h]]]
    return True


@leaf
def _estimate(
    rule: Rule,
    powers: tuple[Floats, Floats],
    uncertain: bool,
    batch: EpisodeBatch,
    t: int,
    kept: LearnerStates,
    new: LearnerStates,
    estimates: Floats,
    k: int,
    work: _Scratch,
) -> bool:
    """Run k's estimate from episode t, its new total and memory, and whether all are finite."""
    losses, memory = batch.losses[t], new.memory[k]
    if rule.range > 0:
        fill(work.rates, _rate(rule, kept.tally[k]))
        _copy_rows(kept.memory[k], memory)
        overflow = control_variate(
            memory, work.flow, work.seen, losses, work.visits, work.rates, *powers, rule.cap,
            rule.gamma, rule.anytime, kept.rounds[k] + t + 1, uncertain, new.estimate[k],
        )  # fmt: skip
        predict(memory, work.seen, losses, rule.pooled_layers)
    else:
        walk = batch.states[t], batch.actions[t], losses
        overflow = weigh_by_importance(*walk, work.visits, rule.gamma, rule.baseline, estimates[k])
    _add(kept.total[k], new.estimate[k], new.total[k])
    new.tally[k] = kept.tally[k]
    return overflow < 0


@leaf
def _tally(
    net: Network,
    rule: Rule,
    powers: tuple[Floats, Floats],
    costs: Floats,
    played: Solutions,
    informed: Solutions,
    new: LearnerStates,
    k: int,
    work: _Scratch,
) -> None:
    """Add run k's δ, as `SelfTunedRate.stability` finds it with a second solve."""
    cost, log_played, log_informed = work.logs[0], work.logs[1], work.logs[2]
    for z in range(cost.size):
        cost[z] = costs[z, k]
    _log_coordinates(net, work.source, played, k, log_played)
    _log_coordinates(net, work.source, informed, k, log_informed)
    new.tally[k] += shortfall(cost, *powers, log_played, log_informed) / _rate(rule, new.tally[k])


@kernel
def _tally_softly(
    arrays: Flat,
    rule: Rule,
    played: Solutions,
    kept: LearnerStates,
    new: LearnerStates,
    surprise: Floats,
) -> None:
    """The same without a second solve, for the only run."""
    for j in range(surprise.size):
        surprise[j] = new.estimate[0, j] - kept.memory[0, PREDICTED, j]
    point = played.log_policy.ravel(), played.occupancy.ravel(), played.log_transitions.ravel()
    eta = _rate(rule, new.tally[0])
    new.tally[0] += soft_shortfall(arrays, *point, surprise, eta) / eta


@kernel
def _pose(
    net: Network,
    rules: tuple[Rule, ...],
    hinted: bool,
    played: Solutions,
    new: LearnerStates,
    sound: Booleans,
    work: _Scratch,
    costs: Floats,
    scales: Floats,
) -> None:
    """Each run's cost and scale, as `pose` gives them. Spare lanes repeat the last run."""
    for k in range(sound.size):
        rule, log_previous = rules[k], work.logs[0]
        losses, eta = new.estimate[k] if rule.mirror else new.total[k], _rate(rule, new.tally[k])
        if hinted:
            _add(losses, new.memory[k, PREDICTED], work.table)
            losses = work.table
        cost, shift, scale = shifted_cost(net.layers, net.first_pair, net.pairs, losses, eta)
        copy(shift, new.shift[k])
        if rule.mirror:
            _log_coordinates(net, work.source, played, k, log_previous)
        for lane in range(k, k + 1 if k + 1 < sound.size else scales.shape[1]):
            depth = _place_cost(cost, work.source, rule.mirror, log_previous, costs, lane)
            usable = sound[k] and scale + depth < math.inf
            scales[0, lane] = max(scale, depth) if usable else math.nan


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
