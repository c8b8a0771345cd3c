"""The arrays of Newton's method, carved from one allocation that many steps can share."""

from typing import NamedTuple

from occufrl.jit.compiling import kernel, leaf
from occufrl.jit.lanes import carved, tail
from occufrl.passes.layered import repeats
from occufrl.solving import Floats, Network

_BY_PAIR, _BY_STATE = 8, 14
# Beyond this many transitions, a folded network's shares are worked out anew for each product.
_MOST_SHARES = 4_000_000


class Work(NamedTuple):
    """The arrays that the passes fill."""

    action_values: Floats
    policy: Floats
    log_policy: Floats
    inverse_curvature: Floats  # 1/(qφ″)
    weight: Floats  # π·inverse_curvature
    flow: Floats
    change: Floats  # dQ, and then dq
    values: Floats
    stiffness: Floats  # 1/Σ weight
    level: Floats  # where a state's search for its v last ended
    mass: Floats
    log_mass: Floats
    inverse_mass: Floats
    value_change: Floats
    mass_change: Floats
    terms: Floats
    share: Floats  # of each transition in the mass of a rare state


class Search(NamedTuple):
    """The arrays of Newton's method itself."""

    u: Floats
    trial: Floats  # u + length·step
    step: Floats
    level: Floats  # `Work.level` before the last sweep
    units: Floats  # of u and F, once some state is deep
    spare: Floats
    cost: Floats  # on the pairs, if the given one is changed
    basis: Floats  # of GMRES, with its `small` matrix
    small: Floats


@leaf
def _counts(net: Network) -> tuple[int, int, int, int]:
    """The numbers of pairs, states, shares and Krylov vectors."""
    n_states, n_shares, h = net.first_pair.size - 1, net.in_pair.size, net.layers.size - 3
    if h > 0:
        lag = repeats(net, h)[0]
        unrolled = n_shares + lag * (n_shares - int(net.in_start[net.layers[h - lag + 1]]))
        n_shares = unrolled if unrolled <= _MOST_SHARES else n_shares
    return net.pairs.size, n_states, n_shares, 1 + min(n_states, 30 + net.layers.size // 2, 200)


@leaf
def memory_needed(net: Network, n_terms: int) -> int:
    n_pairs, n_states, n_shares, n_vectors = _counts(net)
    by_state = (_BY_STATE + n_vectors) * n_states
    return _BY_PAIR * n_pairs + by_state + (n_vectors + 2) * n_vectors + 2 * n_terms + n_shares


@kernel
def lay_out(net: Network, memory: Floats, n_terms: int) -> tuple[Work, Search]:
    n_pairs, n_states, n_shares, n_vectors = _counts(net)
    small = carved(memory, 0, n_vectors + 2, n_vectors)
    pair = carved(memory, small.size, _BY_PAIR, n_pairs)
    state = carved(memory, small.size + pair.size, _BY_STATE, n_states)
    basis = carved(memory, small.size + pair.size + state.size, n_vectors, n_states)
    rest = tail(memory, small.size + pair.size + state.size + basis.size)
    work = Work(
        pair[0], pair[1], pair[2], pair[3], pair[4], pair[5], pair[6],
        state[0], state[1], state[2], state[3], state[4], state[5], state[6], state[7],
        rest[: 2 * n_terms], rest[2 * n_terms : 2 * n_terms + n_shares],
    )  # fmt: skip
    search = Search(
        state[8], state[9], state[10], state[11], state[12], state[13], pair[7], basis, small
    )
    return work, search
