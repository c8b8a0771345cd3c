"""What a log shows of a stationary model, and the worst models that it leaves plausible."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from occufrl._inputs import Floats, Integers
from occufrl.confidence.mixture import mixture_interval
from occufrl.models.layers import entry_rows, per_entry, row_sums, with_data


class Amounts(NamedTuple):
    """A reward or a cost: its total over each pair's visits, and the range of one step's."""

    totals: Floats
    least: float
    most: float

    def means(self, visits: Floats) -> Floats:
        """The mean of each pair. One that was never seen gets the least there is."""
        means = np.divide(self.totals, visits, np.full(len(visits), self.least), where=visits > 0)
        return np.asarray(means.clip(self.least, self.most))

    def scaled(self, factor: float) -> "Amounts":
        return Amounts(factor * self.totals, *sorted((factor * self.least, factor * self.most)))

    def upper_means(self, visits: Floats, error: float) -> Floats:
        """A bound on each pair's true mean, which fails with probability at most `error`.

        The mixture martingale of a coin is a supermartingale for any variable in [0, 1].
        """
        span = self.most - self.least
        hits = visits * (self.means(visits) - self.least) / (span or 1.0)
        return self.least + span * mixture_interval(hits.clip(0, visits), visits, error)[1]


class Evidence(NamedTuple):
    """Pair x·A + a has that row of each array. The sink, if there is one, is the last state."""

    moves: sparse.csr_array  # N(x,a,x′)
    visits: Floats  # N(x,a), which also counts the steps whose next state is unknown
    starts: Floats | None  # how many episodes began in each state, if the start is uncertain
    rewards: Amounts
    costs: dict[str, Amounts]
    has_sink: bool
    may_end: bool  # whether the log would have shown a termination


class SparseBox:
    """The box of anytime intervals around each row of counts, stored for the seen entries only.

    All other entries of a row share one upper bound. A row without counts may be anything.

    One more column stands for the states that the log never entered. If entering them has the
    chance p after a pair, the log avoids them with probability ∏(1 − p)^N, which is taken to be at
    least `novelty`. That is one event, so it needs no union over the pairs.
    """

    def __init__(self, counts: sparse.csr_array, error: float, novelty: float) -> None:
        counts, trials = widened(counts), row_sums(counts.indptr, counts.data)
        self._novel = np.where(trials > 0, 1 - novelty ** (1 / trials.clip(1)), 1.0)
        lower, upper = mixture_interval(counts.data, per_entry(counts, trials), error)
        self._lower, self._spare = with_data(counts, lower), 1 - row_sums(counts.indptr, lower)
        self._unseen = mixture_interval(np.zeros(len(trials)), trials, error)[1]
        # The last key is beyond every other, so that a search always ends on one.
        self._keys = np.append(entry_rows(counts) * counts.shape[1] + counts.indices, 2**62)
        self._slack = np.append(upper - lower, 0.0)
        # No seen entry has less slack than an unseen one, so this many can take what is spare.
        needed = np.ceil(self._spare / self._unseen) + 1
        self._needed: Integers = needed.clip(1, counts.shape[1]).astype(int)

    def dearest_rows(self, values: Floats) -> sparse.csr_array:
        """argmax ⟨p, values⟩: from the lower bounds, fill the states of greatest value first."""
        needed, starts = self._needed, np.append(0, np.cumsum(self._needed))
        rows = np.repeat(np.arange(len(needed)), needed)
        states = np.argsort(-values, kind="stable")[np.arange(len(rows)) - starts[rows]]
        places = np.searchsorted(self._keys, keys := rows * len(values) + states)
        slack = np.where(self._keys[places] == keys, self._slack[places], self._unseen[rows])
        slack = np.where(states == len(values) - 1, self._novel[rows], slack)
        before = np.cumsum(slack) - slack
        added = (self._spare[rows] - (before - before[starts[rows]])).clip(0, slack)
        added[starts[:-1]] += (self._spare - row_sums(starts, added)).clip(0)
        return self._lower + sparse.csr_array((added, states, starts), self._lower.shape)


def widened(rows: sparse.csr_array) -> sparse.csr_array:
    """The rows with an empty column for the states that the log never entered."""
    return sparse.csr_array((rows.data, rows.indices, rows.indptr), np.add(rows.shape, (0, 1)))
