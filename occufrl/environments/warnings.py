"""Warnings about a source: what it holds that is not used, and what is probably a slip."""

import difflib
import inspect
import re
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np

from occufrl._inputs import Floats

DISCOUNTS = ("discount", "discount_factor", "beta", "gamma")
_SHOWN = 8
# How many times the size of every ordinary reward a penalty must lie below them.
_PENALTY_RATIO = 100
_MOST_COMPARED = 2000


def warn(message: str) -> None:
    """Warn at the line of the user's own code, however deep the reader is."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "occufrl":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def listed(texts: Iterable[str], total: int) -> str:
    """The first few of `total` texts."""
    more = f" and {total - _SHOWN:,} more" if total > _SHOWN else ""
    return ", ".join(islice(texts, _SHOWN)) + more


def warn_of_unused(name: str, kind: str, unused: Iterable[object], remedy: str = "") -> None:
    """Name the columns, arrays or attributes that were left out."""
    if shown := [repr(one)[:60] for one in unused]:
        subject = (
            f"{kind}s {listed(shown, len(shown))} are" if shown[1:] else f"{kind} {shown[0]} is"
        )
        warn(f"{name}: the {subject} not used{remedy and '; '}{remedy}")


def warn_of_discount(name: str, attributes: Mapping[str, Any], *, average: bool = False) -> None:
    """Over a horizon, and on average, nothing is discounted unless the user gives the discount."""
    instead = (
        "values are means per step" if average else "totals are undiscounted sums over the horizon"
    )
    for key in DISCOUNTS:
        if (value := attributes.get(key)) is not None and np.any(value != 1):
            warn(
                f"{name}: the discount ({key} = {value}) is not used; {instead}, so the best "
                "policy may differ from the discounted one. "
                f"To discount, give --discount {value} (discount= in Python)"
            )


def warn_of_penalties(name: str, reward: Floats, describe: Callable[[int], str]) -> None:
    """A few huge negative rewards leave the others almost no room in [0, 1]."""
    values = np.unique(reward)[::-1]
    size = np.maximum.accumulate(np.abs(values))[:-1]
    squeezed = values[0] - values[:-1] > 1e-9 * size
    far = (values[:-1] - values[1:]) / _PENALTY_RATIO > size
    most = 2 * np.arange(1, len(values)) >= len(values)
    for k in np.flatnonzero(squeezed & far & most)[:1]:
        share = (values[0] - values[k]) / (values[0] - values[-1])
        warn(
            f"{name}: the reward {values[-1]:g} of {describe(int(reward.argmin()))} is so far "
            f"below the ordinary ones, {values[k]:g} to {values[0]:g}, that their losses differ "
            f"by at most {share:.2g} and little can be learned. To forbid an action, give it the "
            "reward -inf (or the cost inf), or leave it out"
        )


def near_names(labels: Iterable[Hashable]) -> Callable[[Hashable], str | None]:
    """Finds the label that a text may be a misspelling of. Other digits make no misspelling."""

    def stem(label: str) -> str:
        return re.sub(r"\d+", "0", label[:100].casefold())

    by_stem: dict[str, list[str]] = {}
    for label in labels:
        if isinstance(label, str):
            by_stem.setdefault(stem(label), []).append(label)
    stems = list(by_stem)[:_MOST_COMPARED]

    def near(label: Hashable) -> str | None:
        if not isinstance(label, str) or stem(label) in by_stem:
            return None
        within = [other for other in stems if len(other) > 2 and other in stem(label)]
        for match in difflib.get_close_matches(stem(label), stems, 1) or within:
            return difflib.get_close_matches(label, by_stem[match][:_MOST_COMPARED], 1, 0)[0]
        return None

    return near
