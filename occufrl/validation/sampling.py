"""A plain NumPy sampler. It shares no code with the compiled passes, which it is there to check."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from occufrl import _inputs
from occufrl._inputs import Booleans, Floats, Integers, Seed
from occufrl.models.layered import MDP, require_any_mdp
from occufrl.models.walks import chain
from occufrl.progress import progress_bar
from occufrl.validation.limits import checked_episodes

_BATCH = 100_000


class Sample(NamedTuple):
    """How often each pair, and each transition of `mdp.kernel`, occurred in some episodes."""

    visits: Integers
    transitions: sparse.csr_array


class Episodes(NamedTuple):
    """Independent episodes, which stand for `exposure` times the occupancy at each state."""

    number: int
    start: Floats
    ends: Booleans  # the states at which an episode stops on arriving
    exposure: Floats


def sample(
    mdp: MDP, policy: ArrayLike, *, episodes: int, seed: Seed = 0, progress: bool = False
) -> Sample:
    """Play episodes of the policy and count what they visit.

    With average reward, `episodes` is the expected number of steps of a long walk.
    """
    require_any_mdp(mdp)
    table, length = mdp.layout.as_policy(policy), episode_length(mdp, policy)
    planned = episodes_of(mdp, table, checked_episodes(episodes, length))
    return play(mdp, table, planned, math.inf, seed, progress)


def episode_length(mdp: MDP, policy: ArrayLike) -> int:
    """The expected number of steps, rounded up."""
    if mdp.layout.has_cycles:
        return math.ceil(float(mdp.occupancy(policy).sum()) - 1e-9)
    return mdp.layout.horizon


def episodes_of(mdp: MDP, policy: Floats, count: int) -> Episodes:
    """This many episodes or, with average reward, the cycles of a walk of about this many steps.

    A walk starts afresh whenever it returns to its commonest state, so the cycles between those
    returns are independent. A policy with several closed classes gets a walk in each.
    """
    layout = mdp.layout
    exposure = np.full(mdp.n_states, float(count))
    if not layout.average:
        return Episodes(count, layout.initial, layout.at_goal, exposure)
    mass, cycles = mdp.occupancy(policy).sum(axis=1), np.zeros(mdp.n_states)
    mass /= mass.sum()
    classes = connected_components(sparse.csr_array(chain(mdp, policy) > 0), connection="strong")[1]
    for members in classes == np.unique(classes[mass > 0])[:, None]:
        home = (mass * members).argmax()
        cycles[home] = math.ceil(count * mass[home])
        exposure[members] = cycles[home] / mass[home]
    return Episodes(int(cycles.sum()), cycles / cycles.sum(), cycles > 0, exposure)


def play(
    mdp: MDP, policy: Floats, episodes: Episodes, most_steps: float, seed: Seed, progress: bool
) -> Sample:
    """Count what the episodes visit in their first `most_steps` steps."""
    layout, kernel, rng = mdp.layout, mdp.kernel, _inputs.generator(seed)
    choices = sparse.csr_array(policy)
    if not layout.has_cycles:
        most_steps = layout.horizon
    visits, counts = np.zeros(layout.shape, dtype=np.int64), np.zeros(kernel.nnz)
    with progress_bar(episodes.number, "episode", shown=progress) as advance:
        for done in range(0, episodes.number, _BATCH):
            size, taken = min(_BATCH, episodes.number - done), 0
            states = _first_states(mdp, episodes, range(done, done + size), rng)
            while len(states) and taken < most_steps:
                actions = choices.indices[_draw(choices, states, rng.random(len(states)))]
                pairs, taken = states * mdp.n_actions + actions, taken + 1
                np.add.at(visits.ravel(), pairs, 1)
                if layout.has_cycles or taken < most_steps:
                    entries = _draw(kernel, pairs, rng.random(len(states)))
                    np.add.at(counts, entries, 1.0)
                    states = kernel.indices[entries]
                if layout.has_cycles:
                    survive = rng.random(len(states)) < layout.discount
                    states = states[survive & ~episodes.ends[states]]
            advance(size)
    return Sample(visits, sparse.csr_array((counts, kernel.indices, kernel.indptr), kernel.shape))


def _first_states(mdp: MDP, episodes: Episodes, batch: range, rng: np.random.Generator) -> Integers:
    if mdp.layout.average:  # each class has a fixed number of cycles
        until = np.rint(episodes.number * episodes.start).cumsum()
        return np.searchsorted(until, batch, side="right")
    states: Integers = rng.choice(len(episodes.start), len(batch), p=episodes.start)
    if mdp.layout.has_cycles:
        rng.random(len(batch))  # unused, but a seed must draw the episodes of earlier releases
    return np.asarray(states[~mdp.layout.at_goal[states]])


def _draw(distributions: sparse.csr_array, rows: Integers, uniforms: Floats) -> Integers:
    """One stored entry of each of these rows, by inverting the cumulative distribution."""
    first, last = distributions.indptr[rows], distributions.indptr[rows + 1] - 1
    offset = first.min()
    before = np.r_[0, np.cumsum(distributions.data[offset : last.max() + 1])]
    entries = np.searchsorted(before, before[first - offset] + uniforms, side="right") - 1 + offset
    return np.asarray(entries.clip(first, last))
