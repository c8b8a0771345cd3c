"""A small, seeded set of cases in which every two options meet."""

from itertools import combinations, product

import numpy as np


def pairwise(axes, allowed=lambda case: True, seed=0):
    """Cases that take one option from each axis, and hold every pair that `allowed` permits.

    A refused case would hide its other pairs, so each pair is first sought among allowed cases.
    """
    rng, names = np.random.default_rng(seed), list(axes)
    every = [dict(zip(names, one, strict=True)) for one in product(*axes.values())]
    every = [every[k] for k in rng.permutation(len(every))]
    numbers = {}
    meetings = np.array(
        [[numbers.setdefault(p, len(numbers)) for p in combinations(c.items(), 2)] for c in every]
    )
    unmet, chosen = np.ones(len(numbers), dtype=bool), []
    for pool in np.flatnonzero([allowed(case) for case in every]), np.arange(len(every)):
        while len(pool) and (gains := unmet[meetings[pool]].sum(axis=1)).any():
            chosen.append(every[pool[gains.argmax()]])
            unmet[meetings[pool[gains.argmax()]]] = False
            pool = pool[gains > 0]
    return chosen


def label(case):
    return "-".join(str(option) for option in case.values() if option not in (None, "none"))


def concrete(base):
    """The library's own classes that derive from this one and can be made."""
    found = {one for one in base.__subclasses__() if one.__module__.startswith("occufrl")}
    found |= {kind for one in found for kind in concrete(one)}
    return {one for one in found if not getattr(one, "__abstractmethods__", ())}
