"""A test of visit counts where an episode can return to a pair, so that they are not binomial.

An episode may be rare and yet so long that it carries much of the occupancy. So episodes are cut
off, and the test allows for what the claim says lies beyond the cut. Nothing here solves a linear
system, since those of such a chain are too ill-conditioned to check anything with.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import xlog1py

from occufrl._inputs import Floats
from occufrl.models.layered import MDP
from occufrl.models.walks import chain
from occufrl.validation.sampling import Episodes

# From the first number of steps on, episodes are cut once this share is left; at the second, all.
_LONG, _FEW_LEFT, _LONGEST = 10_000, 0.01, 200_000
_MOST_WORK = 100_000  # for one step of the backward pass


class Outlook(NamedTuple):
    """What the model says of episodes that are cut after `steps`. Tables are for one episode."""

    steps: int
    length: float  # the expected number of steps that are played
    beyond: Floats  # the part of the claim that comes after the cut
    returns: Floats  # a bound on the expected further visits to a pair, after one


def outlook(mdp: MDP, policy: Floats, episodes: Episodes, claim: Floats) -> Outlook:
    """Follow the start and the claim forward, and count returns backward, until the cut."""
    going_on = mdp.layout.discount * ~episodes.ends
    onward: Any = chain(mdp, policy) @ sparse.diags_array(going_on)
    forward, left, late = onward.T, episodes.start * ~mdp.layout.at_goal, claim.sum(axis=1)
    # The visits to a group of states bound those to each. A small model has one state a group.
    states = np.arange(mdp.n_states)
    group = states % np.clip(_MOST_WORK // onward.size, 1, mdp.n_states)
    steps, length, ahead = 0, 0.0, np.zeros((mdp.n_states, group.max() + 1))
    while (share := left.sum()) * episodes.number > 1e-9 and steps < _LONGEST:
        if steps >= _LONG and share <= _FEW_LEFT:
            break
        steps, length, left, late = steps + 1, length + share, forward @ left, forward @ late
        ahead = onward @ ahead
        ahead[states, group] += 1
    pairs = np.arange(policy.size)
    to_state = (mdp.kernel @ (going_on[:, None] * ahead))[pairs, group.repeat(mdp.n_actions)]
    return Outlook(steps, length, late[:, None] * policy, to_state.reshape(policy.shape) * policy)


def visit_p_values(counts: Floats, least: Floats, most: Floats, returns: Floats) -> Floats:
    """Chernoff's two-sided bound on the chance of such counts, if their means lie in a range.

    If a visit is followed by at most b = `returns` more on average, ln E (1 + s)^count is at most
    mean·s/(1 − b·s) for s > 0, and mean·s·(1 + s)^b for s < 0. Any s gives a valid bound.
    """
    means = counts.clip(least, most)
    with np.errstate(all="ignore"):
        root = np.sqrt(means * (means + 4 * counts * returns * (1 + returns)))
        s = 2 * (counts - means) / (2 * counts * returns + means + root)
        s = s.clip(-1 / (1 + returns))
        growth = np.where(s > 0, 1 / (1 - returns * s), (1 + s) ** returns)
        bound = 2 * np.exp(means * s * growth - xlog1py(counts, s))
    return np.asarray(np.where(means > 0, np.fmin(bound, 1.0), counts == 0))
