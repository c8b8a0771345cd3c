"""Plausible rows between a lower and an upper bound."""

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from occufrl._inputs import Booleans, Floats, Integers, frozen
from occufrl.models import layers as _layers
from occufrl.models.layers import row_sums, values_on, with_data
from occufrl.models.layout import Layout
from occufrl.passes.forms import RowSets
from occufrl.polytopes.discounted import Discounted
from occufrl.polytopes.forbidding import row_totals
from occufrl.polytopes.plausible import ConfidencePolytope, layout_for

# A row with no more slack than this holds a single distribution, up to rounding.
_NO_SLACK = 1e-14
_SAME_FOR_ALL_BOUNDS = (
    *("layout", "_dense", "_entries", "_sources", "_keys"),
    *("_pattern", "_network_state", "_by_next_state"),
)


class _Values(NamedTuple):
    """A kernel inside a box, and the box's bounds."""

    inside: Floats
    lower: Floats
    upper: Floats


class BoxPolytope(ConfidencePolytope):
    """The plausible rows have lower ≤ p ≤ upper. Both are shaped as a model's `transitions`.

    With the layout of a discounted model, they are one (S, A, S) array or one sparse matrix.
    """

    #: The entries with a positive upper bound, and the values on them.
    _pattern: sparse.csr_array
    _values: _Values

    def __new__(cls, lower: Any = None, upper: Any = None, layout: Any = None) -> "BoxPolytope":
        discounted = cls is BoxPolytope and getattr(layout, "has_cycles", False)
        return super().__new__(DiscountedBox if discounted else cls)

    def __init__(self, lower: Any, upper: Any, layout: Layout | None = None) -> None:
        layout = layout_for("upper", upper, layout)
        floor = _layers.join("lower", lower, layout, clip=True)
        ceiling = _layers.join("upper", upper, layout)
        excess = floor - ceiling
        _layers.refuse_entries(
            excess.data > _NO_SLACK, excess, layout, "lower − upper", "lower cannot exceed upper"
        )
        high = np.minimum(ceiling.data, 1)
        low = np.minimum(values_on(ceiling, floor), high)
        low_sums = _layers.checked_row_sums(
            "lower", floor, layout, lambda sums: sums - 1, "above 1, no distribution fits"
        )
        high_sums = _layers.checked_row_sums(
            "upper", with_data(ceiling, high), layout, lambda sums: 1 - sums, "below 1, none fits"
        )
        inside, low, high = _interior(ceiling, low, high, low_sums, high_sums)
        self._store(layout, with_data(ceiling, inside), low, high, _layers.all_dense(upper))
        vars(self).update(_pattern=ceiling, _values=_Values(inside, low, high))

    vars(__new__)["__wrapped__"] = __init__  # so that help shows this signature

    def _with_bounds(self, lower: Floats, upper: Floats) -> Self | None:
        """This box with other valid bounds on its entries, sharing every array of indices.

        None if that would change which transitions are plausible.
        """
        pattern, net, entries = self._pattern, self.network, self._entries
        if len(pattern.data) != len(upper) or not self._values.inside.all():
            return None
        positive = np.flatnonzero(lower)  # summed without zeros, to round as the constructor does
        starts = np.searchsorted(positive, pattern.indptr)
        sums = row_sums(starts, lower[positive]), row_sums(pattern.indptr, upper)
        inside, low, high = _interior(pattern, lower, upper, *sums)
        if not inside.all():
            return None
        rows, box = frozen(inside[entries]), object.__new__(type(self))
        entering = frozen(rows[self._by_next_state])
        vars(box).update(
            {name: vars(self)[name] for name in _SAME_FOR_ALL_BOUNDS if name in vars(self)},
            network=net._replace(out_probability=rows, in_probability=entering),
            row_sets=RowSets(low[entries], high[entries], self.row_sets.radius),
            _values=_Values(inside, low, high),
        )
        return box

    @cached_property
    def _inside(self) -> sparse.csr_array:
        return with_data(self._pattern, self._values.inside)

    @cached_property
    def _by_next_state(self) -> Integers:
        """The order in which the network lists the transitions that enter each state."""
        return np.argsort(self.network.out_state, kind="stable")

    @property
    def lower(self) -> Any:
        """The lower bounds, clipped at 0 and shaped as a model's `transitions`."""
        return self._by_layer(with_data(self._pattern, self._values.lower))

    @property
    def upper(self) -> Any:
        """The upper bounds, clipped at 1 and shaped as a model's `transitions`."""
        return self._by_layer(with_data(self._pattern, self._values.upper))

    def _must_reach(self, pairs: slice, moves: slice, deadly: Booleans) -> Booleans:
        net, (lower, upper, _) = self.network, self.row_sets
        too_little = row_totals(net, pairs, upper[moves] * ~deadly) < 1 - _NO_SLACK
        forced = row_totals(net, pairs, lower[moves] * deadly) > 0
        return forced | (too_little & self._may_reach(pairs, moves, deadly))

    def _reduced(self, layout: Layout, dropped: Booleans) -> "BoxPolytope":
        lower, upper, _ = self.row_sets
        return BoxPolytope(self._joined(lower), self._joined(upper * ~dropped), layout)

    def _row_violation(self, rows: Floats) -> float:
        lower, upper, _ = self.row_sets
        return float(np.maximum(lower - rows, rows - upper).max(initial=0.0))

    def _pull_inside(self, rows: Floats) -> Floats:
        lower, upper, _ = self.row_sets
        rows = rows.clip(lower, upper)
        missing = (1 - self._row_sums(rows))[self._sources]
        slack = np.where(missing > 0, upper - rows, rows - lower)
        share = slack / self._row_sums(slack).clip(1e-300)[self._sources]
        return np.asarray(rows + missing * share).clip(lower, upper)

    def _row_constraints(self, mass: sparse.csr_array) -> tuple[list[list[Any]], list[list[Any]]]:
        lower, upper, _ = self.row_sets
        identity = sparse.eye_array(len(lower), format="csr")

        def above(bound: Floats, which: Booleans, sign: float) -> list[Any]:
            return [sign * (sparse.diags_array(bound) @ mass)[which], -sign * identity[which]]

        # Interior-point methods need an interior, so an entry of zero width is an equality. The
        # marginal equation already implies the last one of a row that has nothing else.
        free = lower < upper
        fixed = ~free
        last_entries = self.network.out_start[1 : self.network.n_moving_pairs + 1] - 1
        fixed[last_entries[self._row_sums(free.astype(float)) == 0]] = False
        return [above(lower, fixed, 1)], [
            above(lower, free & (lower > 0), 1),
            above(upper, free & (upper < 1), -1),
        ]


class DiscountedBox(Discounted, BoxPolytope):
    """What `BoxPolytope` gives for the layout of a discounted model."""


def _interior(
    pattern: sparse.csr_array, low: Floats, high: Floats, low_sums: Floats, high_sums: Floats
) -> tuple[Floats, Floats, Floats]:
    """A kernel strictly between the bounds, and the bounds closed on rows that have no slack."""
    at_low, at_high = low_sums >= 1 - _NO_SLACK, high_sums <= 1 + _NO_SLACK
    lengths = np.diff(pattern.indptr)
    with np.errstate(divide="ignore", invalid="ignore"):
        spare, slack = (1 - low_sums).repeat(lengths), (high_sums - low_sums).repeat(lengths)
        inside = low + (high - low) * spare / slack
        if not (pinned := (at_low | at_high) & (lengths > 0)).any():
            return inside, low, high
        only = np.where(at_low.repeat(lengths), low, high)
        only /= np.where(at_low, low_sums, high_sums).repeat(lengths)
    pinned = pinned.repeat(lengths)
    return np.where(pinned, only, inside), np.where(pinned, only, low), np.where(pinned, only, high)
