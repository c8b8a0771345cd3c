"""Forward and backward passes with a known kernel."""

import math

import numpy as np

from occufrl._inputs import Booleans, Floats, Integers
from occufrl.jit.compiling import inlined, kernel, leaf
from occufrl.jit.lanes import any_lane, fused, tail, where
from occufrl.jit.loops import short_range
from occufrl.jit.vectors import copy, exp_or_zero, logarithm
from occufrl.passes.forms import Network
from occufrl.passes.products import collect, expect

# A sum above this loses nothing to terms that underflowed. Below it, a pass turns to logs.
TINY = 1e-250


@inlined
def repeats(net: Network, h: int) -> tuple[int, int, int]:
    """How many layers, states and pairs lie between layer h and the one that stores its moves."""
    if h + 2 >= net.layers.size or net.in_start[net.layers[h + 1]] < net.in_pair.size:
        return 0, 0, 0
    first, last = np.int64(net.layers[h]), np.int64(net.layers[h + 1])
    lag = (np.int64(net.layers[h + 2]) - 1 - np.int64(net.out_state[-1])) // (last - first)
    pairs = np.int64(net.first_pair[last]) - np.int64(net.first_pair[first])
    return lag, lag * (last - first), lag * pairs  # type: ignore[return-value]


@inlined
def expect_next(net: Network, h: int, values: Floats, out: Floats) -> None:
    """out(x,a) = Σ P(x′|x,a) values(x′) for the pairs of layer h."""
    lag, states, pairs = repeats(net, h)
    h, values, out = h - lag, tail(values, states), tail(out, pairs)
    first, last = net.first_pair[net.layers[h]], net.first_pair[net.layers[h + 1]]
    expect(net, h, values, first, last, out)


@inlined
def collect_inflow(net: Network, h: int, flow: Floats, out: Floats) -> None:
    """out(x′) = Σ flow(x,a) P(x′|x,a) for the states of layer h > 0."""
    lag, states, pairs = repeats(net, h - 1)
    h, flow, out = h - lag, tail(flow, pairs), tail(out, states)
    collect(net, h, flow, net.layers[h], net.layers[h + 1], out)


@inlined
def entering(net: Network, h: int, x: int, share: Floats) -> tuple[int, int, int, Floats, bool]:
    """Where the transitions into state x of layer h are stored, and the pairs that they lag by.

    Then their part of `share`, and whether that is theirs alone: if `share` has no room for every
    layer, the layers that repeat take turns.
    """
    lag, states, pairs = repeats(net, h - 1)
    stored, size = x - states, net.in_pair.size
    own = share.size > size or net.in_start[net.layers[-2]] < size
    block = size - np.int64(net.in_start[net.layers[h - lag]])
    first, last = net.in_start[stored], net.in_start[stored + 1]
    return first, last, pairs, tail(share, lag * block * own), own


@leaf
def log_inflow(
    net: Network, h: int, x: int, policy: Floats, log_policy: Floats, log_mass: Floats, out: Floats
) -> float:
    """ln Σ m(y) π(a|y) P(x|y,a), and in `out` each term's share of the sum."""
    first, last, pairs, share, _ = entering(net, h, x, out)
    top = -math.inf
    for t in range(first, last):
        i = np.uint64(net.in_pair[t] + pairs)
        log_choice = where(policy[i] < TINY, log_policy[i], logarithm(policy[i]))
        share[t] = log_mass[net.owner[i]] + log_choice + math.log(net.in_probability[t])
        top = max(top, share[t])
    total = 0.0
    for t in range(first, last):
        share[t] = exp_or_zero(share[t] - top)
        total += share[t]
    for t in range(first, last):
        share[t] /= total
    return where(top == -math.inf, top, top + logarithm(total))


@leaf
def flow_forward(
    net: Network,
    policy: Floats,
    log_policy: Floats,
    mass: Floats,
    log_mass: Floats,
    flow: Floats,
    share: Floats,
) -> None:
    """m(x′) = Σ q(x,a) P(x′|x,a) and q(x,a) = m(x) π(a|x), with ln m exact however small m is.

    `log_policy` is read only where `policy` < TINY. `share` is written only for the transitions
    into states with `mass` < TINY.
    """
    rare = False
    copy(net.initial, mass)
    for h in range(net.layers.size - 1):
        if h > 0:
            collect_inflow(net, h, flow, mass)
        for x in range(net.layers[h], net.layers[h + 1]):
            rare |= any_lane(mass[x] < TINY)
            for i in short_range(net.first_pair[x], net.first_pair[x + 1]):
                flow[i] = mass[x] * policy[i]
    for x in range(net.layers[-1]):
        log_mass[x] = logarithm(mass[x])
    for h in range(1, net.layers.size - 1 if rare else 0):
        for x in range(net.layers[h], net.layers[h + 1]):
            if any_lane(mass[x] < TINY):
                exact = log_inflow(net, h, x, policy, log_policy, log_mass, share)
                log_mass[x] = where(mass[x] < TINY, exact, log_mass[x])


@inlined
def softmax_rows(
    first_pair: Integers,
    first: int,
    last: int,
    log_policy: Floats,
    policy: Floats,
    log_sums: Floats,
) -> None:
    """π = e^z / Σ e^z and ln π in place of z, for states whose z have the maximum 0."""
    for i in range(first_pair[first], first_pair[last]):
        policy[i] = exp_or_zero(log_policy[i])
    for x in range(first, last):
        total = 0.0
        for i in short_range(first_pair[x], first_pair[x + 1]):
            total += policy[i]
        log_sums[x] = total
        scale = 1 / total
        for i in short_range(first_pair[x], first_pair[x + 1]):
            policy[i] *= scale
    for x in range(first, last):
        log_sums[x] = logarithm(log_sums[x])
    for x in range(first, last):
        for i in short_range(first_pair[x], first_pair[x + 1]):
            log_policy[i] -= log_sums[x]


@leaf
def normalise_rows(
    first_pair: Integers,
    log_weights: Floats,
    policy: Floats,
    log_policy: Floats,
    tops: Floats,
    log_sums: Floats,
) -> None:
    """`softmax_rows` of each state's log weights less their top. If all are −∞, π is uniform."""
    for x in range(tops.size):
        top = -math.inf
        for i in short_range(first_pair[x], first_pair[x + 1]):
            top = max(top, log_weights[i])
        for i in short_range(first_pair[x], first_pair[x + 1]):
            log_policy[i] = where(log_weights[i] == top, 0.0, log_weights[i] - top)
        tops[x] = top
    softmax_rows(first_pair, 0, tops.size, log_policy, policy, log_sums)


@leaf
def evaluate_backward(
    net: Network, policy: Floats, loss: Floats, values: Floats, action_values: Floats
) -> None:
    """Q(x,a) = ℓ(x,a) + Σ P(x′|x,a) V(x′) and V(x) = Σ π(a|x) Q(x,a)."""
    for h in range(net.layers.size - 2, -1, -1):
        expect_next(net, h, values, action_values)
        for x in range(net.layers[h], net.layers[h + 1]):
            total = 0.0
            for i in short_range(net.first_pair[x], net.first_pair[x + 1]):
                action_values[i] += loss[i]
                total = fused(policy[i], action_values[i], total)
            values[x] = total


@kernel
def occupancy(net: Network, policy: Floats) -> Floats:
    """q(x,a) = π(a|x) Σ q(y,b) P(x|y,b), from the start distribution."""
    mass, flow = np.empty(net.first_pair.size - 1), np.empty(policy.size)
    copy(net.initial, mass)
    for h in range(net.layers.size - 1):
        if h > 0:
            collect_inflow(net, h, flow, mass)
        for i in range(net.first_pair[net.layers[h]], net.first_pair[net.layers[h + 1]]):
            flow[i] = mass[net.owner[i]] * policy[i]
    return flow


@kernel
def spread_reachability(state_start: Integers, targets: Integers, reachable: Booleans) -> None:
    """Mark every state that a marked one leads to. States are in layer order."""
    for x in range(reachable.size):
        if reachable[x]:
            for t in range(state_start[x], state_start[x + 1]):
                reachable[targets[t]] = True
