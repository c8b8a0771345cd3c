"""Each pair's best row for given costs, where no backward pass can supply them."""

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.jit.compiling import kernel
from occufrl.passes.forms import RowSets
from occufrl.passes.rows import cheapest_row, entropic_row


@kernel
def cheapest_rows(starts: Integers, sets: RowSets, cost: Floats) -> Floats:
    """argmin ⟨p, cost⟩ over each pair's plausible rows. The costs are on the transitions."""
    rows, order = np.empty(cost.size), np.empty(cost.size + 1, np.int64)
    order[0] = -1
    for i in range(starts.size - 1):
        first, last = np.int64(starts[i]), np.int64(starts[i + 1])
        cheapest_row(sets, i, first, cost[first:last], order, rows[first:last])
    return rows


@kernel
def entropic_rows(starts: Integers, sets: RowSets, cost: Floats) -> tuple[Floats, Floats, Integers]:
    """min Σ p (cost + ln p) over each pair's plausible rows; ln p; and each entry's group."""
    least, groups = np.empty(starts.size - 1), np.empty(cost.size, np.int8)
    rows, log_rows = np.empty(cost.size), np.empty(cost.size)
    for i in range(least.size):
        first, last = np.int64(starts[i]), np.int64(starts[i + 1])
        own = slice(first, last)
        least[i] = entropic_row(sets, i, first, cost[own], groups[own], rows[own], log_rows[own])
    return least, log_rows, groups
