"""Where a walk of a fixed number of steps is expected to go."""

from typing import Any

import numpy as np

from occufrl._inputs import Floats
from occufrl.models.episode import Episode
from occufrl.models.layered import MDP
from occufrl.models.layers import policy_chain

_MOST_DENSE_STATES = 150  # up to here a dense product is the quicker one


def chain(mdp: MDP, policy: Floats) -> Any:
    """P^π(x, x′) = Σ_a π(a|x) P(x′|x,a), as a dense or a sparse matrix."""
    if mdp.n_states <= _MOST_DENSE_STATES:
        return np.einsum("xa,xay->xy", policy, mdp.kernel.toarray().reshape(*policy.shape, -1))
    return policy_chain(policy.ravel(), np.arange(policy.size) // mdp.n_actions, mdp.kernel)


def expected_visits(mdp: MDP, policy: Floats, start: Floats, steps: int) -> tuple[Floats, Floats]:
    """Σ_{k<steps} μ_k(x)·π(a|x) and μ_steps, where μ_0 is `start` and μ_{k+1} = μ_k P^π."""
    forward, here, total = chain(mdp, policy).T, start, np.zeros(len(start))
    for _ in range(steps):
        total += here
        here = forward @ here
    return total[:, None] * policy, here


def block_visits(mdp: MDP, policy: Floats, block: Episode) -> Floats:
    """The expected visits to each pair in a block of this length that begins where this one did."""
    start = np.zeros(mdp.n_states)
    start[block.states[:1]] = 1
    return expected_visits(mdp, policy, start, len(block.states))[0]
