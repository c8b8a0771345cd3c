"""What a `StationaryMDP` does differently if its walk never ends."""

import numpy as np
from scipy import sparse

from occufrl._inputs import Booleans, Floats, Integers
from occufrl.errors import InputError
from occufrl.models import ending
from occufrl.models.chains import Chains
from occufrl.models.layout import Layout
from occufrl.passes.forms import Network

# A gain that is lower by this share of the largest loss is a tie.
_TIE = 1e-12


def recurrent_network(kernel: sparse.csr_array, usable: Booleans, layout: Layout) -> Network:
    """The one closed class that the walk can reach. Its flow equations have no start."""
    label = ending.closed_classes(ending.moves(kernel, usable))
    reached = np.flatnonzero(ending.spread(kernel, usable, layout.initial > 0) & (label >= 0))
    for other in reached[label[reached] != label[reached[0]]][:1]:
        raise InputError(
            f"the walk can settle in {len(set(label[reached]))} closed classes of states, and "
            f"never moves from one to another: one has {layout.describe(int(reached[0]))} and one "
            f"{layout.describe(int(other))}. Average reward needs a single class; start within "
            "one, let the walk restart, or give a discount"
        )
    inside = label == label[reached[0]]
    return ending.cyclic_network(kernel, usable, np.zeros(len(label)), 1.0, inside)


def lingering_states(
    kernel: sparse.csr_array, usable: Booleans, initial: Floats, inside: Booleans
) -> Integers:
    """The states outside the closed class from which some policy never enters it."""
    transient = ending.spread(kernel, usable, initial > 0) & ~inside
    return np.flatnonzero(ending.circling_pairs(kernel, usable & transient[:, None]).any(axis=1))


def entry(kernel: sparse.csr_array, policy: Floats, initial: Floats, inside: Booleans) -> Floats:
    """Where the walk of a policy that leads into the closed class first enters it."""
    if not initial[~inside].any():
        return initial[inside]
    before = Chains.of(kernel, (policy > 0) & ~inside[:, None], initial, 1.0)
    net, choice = before.network, policy.take(before.network.pairs)
    log_mass = before.log_masses(np.log(choice))
    if log_mass is None:
        raise InputError("the walk takes too long to leave its transient states; start after them")
    arriving: Floats = (np.exp(log_mass)[net.owner] * choice) @ kernel[net.pairs] + initial
    return arriving[inside]


def best_policy(
    chains: Chains, kernel: sparse.csr_array, usable: Booleans, layout: Layout, losses: Floats
) -> Floats:
    """A policy of least gain, which takes the cheapest way into the closed class.

    A row is 0 at a state from which there is no such way.
    """
    net, policy = chains.network, np.zeros(layout.shape)
    recurrent = chains.plan(losses.take(net.pairs))
    assert recurrent is not None  # every loss has a least gain
    bias, choice = recurrent
    policy.put(net.pairs, choice)
    inside = policy.sum(axis=1) > 0
    gains = (losses.take(net.pairs) + chains.kernel @ bias)[choice > 0] - bias
    gain = gains[np.abs(bias).argmin()]  # where least cancels
    excess = losses.ravel() - gain + kernel[:, inside] @ bias + _TIE * np.abs(losses).max()
    leading_in = ending.usable_pairs(kernel, usable, inside, must_end=True)
    # What a walk could do at states that it never reaches is no reason to refuse.
    for start in (np.ones(layout.n_states), layout.initial):
        if not start[leading_in.any(axis=1)].any():
            return policy
        before = Chains.of(kernel, leading_in, start, 1.0)
        if (found := before.plan(excess.take(before.network.pairs))) is not None:
            policy.put(before.network.pairs, found[1])
            return policy
    pairs = before.network.pairs
    circling = pairs[ending.circling_pairs(kernel, leading_in).take(pairs)]
    state = int(circling[losses.take(circling).argmin()]) // layout.n_actions
    raise InputError(
        f"a walk does best by staying for ever among transient states, such as "
        f"{layout.describe(state)}, where the polytope has no mass; make the actions that leave "
        "them unavailable, let the walk restart, or give a discount"
    )
