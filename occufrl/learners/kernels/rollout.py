"""The loop of a compiled rollout, for one run or for one in each lane."""

import math
from typing import Any, NamedTuple

import numpy as np

from occufrl._inputs import Booleans, Floats, Integers
from occufrl.jit.compiling import kernel, leaf
from occufrl.jit.vectors import add_multiple, copy, fill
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


class _Runs(NamedTuple):
    """What the parts of an episode share. From `place` on, it serves each run in turn."""

    net: Network
    powers: tuple[Floats, Floats]
    kept: LearnerStates
    new: LearnerStates  # which a run takes over only once its step has been accepted
    sound: Booleans  # whether a run's episode has left all finite
    costs: Floats  # these two pose the next step, with a column for each lane
    scales: Floats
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
    runs = _begin(net, powers, kept, uncertain, Solutions(*start).policy.shape[1])
    count, sound, costs, scales = kept.tally.size, runs.sound, runs.costs, runs.scales
    estimates = runs.new.estimate.reshape(kept.policy.shape)
    before, after, solved = start, start, 0
    for t in range(batches[0].expected.size):
        played = Solutions(*after)
        for k in range(count):
            batch, rule = batches[k], rules[k]
            _play(runs, k, batch, t, played, simulator)
            if uncertainty is None:
                _weights_known(runs, k, batch, t, played, rule.range > 0)
            elif not _weights_unknown(runs, k, batch, t, uncertainty):
                return solved, before, after
            sound[k] = _estimate(runs, k, batch, t, rule, uncertain, estimates)
            if uncertainty is not None and rule.range > 0 and not rule.second_solve:
                _tally_softly(runs, rule, played)
        before, solved = after, solved + 1
        if rules[0].second_solve:  # for the step that knew the estimate
            _pose(runs, rules, False, played)
            informed = Solutions(*call_step(step, constants, costs, played.log_mass, scales))
            for k in range(count):
                _tally(runs, k, rules[k], played, informed)
                sound[k] &= informed.figures[ACCEPTED, k] > 0
        _pose(runs, rules, rules[0].range > 0, played)
        after = call_step(step, constants, costs, played.log_mass, scales)
        if _take_over(Solutions(*after).figures, runs.new, kept) < count:
            break
    return solved, before, after


@kernel
def _begin(net: Network, powers: Flat, kept: LearnerStates, on_triples: bool, width: int) -> _Runs:
    (count, size), horizon = kept.total.shape, net.layers.size - 1
    new = LearnerStates(
        np.empty(kept.total.shape), np.empty(kept.total.shape), np.empty(kept.memory.shape),
        np.empty(count), np.empty(kept.shift.shape),
        kept.policy, kept.rounds, kept.played, kept.worst,
    )  # fmt: skip
    place, flow = np.empty(size, np.int64), np.empty(size)
    source, z = np.empty(net.pairs.size + on_triples * net.out_state.size, np.uint32), 0
    for j in range(size):
        place[j], flow[j] = -1, 0.0
    for i in range(net.pairs.size):
        place[net.pairs[i]] = i
        moves: Any = np.int64(net.out_start[i + 1] - net.out_start[i])
        for _ in range(max(1, on_triples * moves)):
            source[z], z = i, z + 1
    by_run = kept, new, np.empty(count, np.bool_), np.empty((z, width)), np.empty((1, width))
    by_step = np.empty(horizon, np.int64), np.empty(horizon), np.empty(horizon)
    spare = np.empty(size), np.empty((3, z))
    return _Runs(net, powers, *by_run, place, source[:z], *by_step, flow, *spare)


@leaf
def _rate(rule: Rule, tally: float) -> float:
    return rule.range / (rule.length + tally) if rule.range > 0 else rule.eta


@leaf
def _play(runs: _Runs, k: int, batch: EpisodeBatch, t: int, played: Solutions, model: Flat) -> None:
    """Episode t of run k. It leaves its policy in `kept`, and its flat places in `seen`."""
    pairs, policy = runs.net.pairs, runs.kept.policy[k]
    for i in range(pairs.size):
        policy.flat[np.uint64(pairs[i])] = played.policy[i, k]
    states, actions = batch.states[t], batch.actions[t]
    play(model, policy, batch.tables[t], batch.uniforms[t], (states, actions, batch.losses[t]))
    for h in range(states.size):
        runs.seen[h] = states[h] * policy.shape[1] + actions[h]
    if batch.slots[t] >= 0:
        _copy_rows(policy, batch.policies[batch.slots[t]])


@leaf
def _weights_known(
    runs: _Runs, k: int, batch: EpisodeBatch, t: int, played: Solutions, tuned: bool
) -> None:
    """The expected loss, q at the pairs seen and, for a rule that is `tuned`, q as a flat table."""
    net, q, place, seen = runs.net, played.occupancy[:, k], runs.place, runs.seen
    batch.expected[t] = expected_loss(net.pairs, q, batch.tables[t])
    for h in range(seen.size):
        runs.visits[h] = q[place[seen[h]]] if place[seen[h]] >= 0 else 0.0
    for i in range(q.size if tuned else 0):
        runs.flow[np.uint64(net.pairs[i])] = q[i]


@kernel
def _weights_unknown(runs: _Runs, k: int, batch: EpisodeBatch, t: int, uncertainty: Flat) -> bool:
    """As `_weights_known`, with q under the network's kernel and q̄ at the pairs seen.

    False if the episode leaves the network, or rebuilds the set.
    """
    (true_arrays, sets, leaders, until_rebuild), policy = uncertainty, runs.kept.policy[k]
    net, place, seen, targets = runs.net, runs.place, runs.seen, np.empty(runs.seen.size, np.int64)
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
        runs.flow[net.pairs[i]] = plausible[i]
    reach = extreme_reach(net[:], sets, leaders, chosen, targets, -1.0)
    for h in range(seen.size):
        runs.visits[h] = reach[h] * chosen[place[seen[h]]]
    return True


@leaf
def _estimate(
    runs: _Runs, k: int, batch: EpisodeBatch, t: int, rule: Rule, uncertain: bool, estimates: Floats
) -> bool:
    """Run k's estimate from episode t, its new total and memory, and whether all are finite."""
    kept, new, losses, memory = runs.kept, runs.new, batch.losses[t], runs.new.memory[k]
    if rule.range > 0:
        fill(runs.rates, _rate(rule, kept.tally[k]))
        _copy_rows(kept.memory[k], memory)
        overflow = control_variate(
            memory, runs.flow, runs.seen, losses, runs.visits, runs.rates, runs.powers, rule.cap,
            rule.gamma, rule.anytime, kept.rounds[k] + t + 1, uncertain, new.estimate[k],
        )  # fmt: skip
        predict(memory, runs.seen, losses, rule.pooled_layers)
    else:
        walk = batch.states[t], batch.actions[t], losses
        overflow = weigh_by_importance(walk, runs.visits, rule.gamma, rule.baseline, estimates[k])
    copy(kept.total[k], new.total[k])
    add_multiple(new.total[k], 1.0, new.estimate[k])
    new.tally[k] = kept.tally[k]
    return overflow < 0


@leaf
def _tally(runs: _Runs, k: int, rule: Rule, played: Solutions, informed: Solutions) -> None:
    """Add run k's δ, as `SelfTunedRate.stability` finds it with a second solve."""
    cost, log_played, log_informed = runs.logs[0], runs.logs[1], runs.logs[2]
    for z in range(cost.size):
        cost[z] = runs.costs[z, k]
    _log_coordinates(runs, played, k, log_played)
    _log_coordinates(runs, informed, k, log_informed)
    eta = _rate(rule, runs.new.tally[k])
    runs.new.tally[k] += shortfall(cost, *runs.powers, log_played, log_informed) / eta


@kernel
def _tally_softly(runs: _Runs, rule: Rule, played: Solutions) -> None:
    """The same without a second solve, for the only run."""
    kept, new, surprise = runs.kept, runs.new, runs.table
    for j in range(surprise.size):
        surprise[j] = new.estimate[0, j] - kept.memory[0, PREDICTED, j]
    point = played.log_policy.ravel(), played.occupancy.ravel(), played.log_transitions.ravel()
    eta = _rate(rule, new.tally[0])
    new.tally[0] += soft_shortfall(runs.net[:], *point, surprise, eta) / eta


@kernel
def _pose(runs: _Runs, rules: tuple[Rule, ...], hinted: bool, played: Solutions) -> None:
    """Each run's cost and scale, as `pose` gives them. Spare lanes repeat the last run."""
    net, new, sound, scales = runs.net, runs.new, runs.sound, runs.scales
    for k in range(sound.size):
        rule, log_previous = rules[k], runs.logs[0]
        losses, eta = new.estimate[k] if rule.mirror else new.total[k], _rate(rule, new.tally[k])
        if hinted:
            copy(losses, runs.table)
            add_multiple(runs.table, 1.0, new.memory[k, PREDICTED])
            losses = runs.table
        cost, shift, scale = shifted_cost(net.layers, net.first_pair, net.pairs, losses, eta)
        copy(shift, new.shift[k])
        if rule.mirror:
            _log_coordinates(runs, played, k, log_previous)
        for lane in range(k, k + 1 if k + 1 < sound.size else scales.shape[1]):
            depth = _place_cost(cost, runs.source, rule.mirror, log_previous, runs.costs, lane)
            usable = sound[k] and scale + depth < math.inf
            scales[0, lane] = max(scale, depth) if usable else math.nan


@leaf
def _copy_rows(source: Floats, target: Floats) -> None:
    for row in range(source.shape[0]):
        copy(source[row], target[row])


@leaf
def _log_coordinates(runs: _Runs, found: Solutions, k: int, out: Floats) -> None:
    for z in range(out.size):
        i = runs.source[z]
        out[z] = found.log_mass[runs.net.owner[i], k] + found.log_policy[i, k]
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
