"""Pairs of one layer that have the same set of rows, as all unvisited pairs do, share one row."""

import numpy as np

from occufrl._inputs import Integers
from occufrl.jit.compiling import inlined, kernel
from occufrl.passes.forms import Network, RowSets
from occufrl.passes.rows import is_ball


@inlined
def _same_set(net: Network, sets: RowSets, i: int, j: int) -> bool:
    mine, theirs = np.uint64(net.out_start[i]), np.uint64(net.out_start[j])
    size = np.uint64(net.out_start[i + 1]) - mine
    if np.uint64(net.out_start[j + 1]) - theirs != size:
        return False
    if is_ball(sets) and sets.radius[i] != sets.radius[j]:
        return False
    vacuous = is_ball(sets) and sets.radius[i] >= 2.0
    if size and not vacuous and sets.upper[mine] != sets.upper[theirs]:
        return False
    differences = 0
    for k in range(size):
        differences += net.out_state[mine + k] != net.out_state[theirs + k]
    for k in range(np.uint64(0) if vacuous or differences else size):
        differences += sets.lower[mine + k] != sets.lower[theirs + k]
        differences += sets.upper[mine + k] != sets.upper[theirs + k]
    return differences == 0


@kernel
def find_leaders(net: Network, sets: RowSets) -> Integers:
    """For each pair, the first one of its layer with the same set.

    Nothing is lost: the set is convex, so the pairs can all take the mean of their rows.
    """
    leader, known = np.empty(net.pairs.size, np.uint32), np.empty(net.pairs.size, np.uint32)
    for h in range(net.layers.size - 1):
        count = 0
        for i in range(net.first_pair[net.layers[h]], net.first_pair[net.layers[h + 1]]):
            k = 0
            while k < count and not _same_set(net, sets, i, known[k]):
                k += 1
            if k == count:
                known[k], count = i, count + 1
            leader[i] = known[k]
            known[k], known[0] = known[0], known[k]  # a common set is then tried first
    return leader
