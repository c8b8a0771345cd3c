"""Plausible rows within an L1 distance of a centre."""

from typing import Any

import numpy as np
from scipy import sparse

from occufrl import _inputs
from occufrl._inputs import Booleans, Floats
from occufrl.errors import InputError
from occufrl.models import layers as _layers
from occufrl.models.layers import per_entry, values_on, with_data
from occufrl.models.layout import Layout, stacked
from occufrl.passes.forms import ROW_ROUNDING, RowSets
from occufrl.polytopes.discounted import Discounted
from occufrl.polytopes.forbidding import row_totals
from occufrl.polytopes.plausible import ConfidencePolytope, layout_for, possible_transitions


class L1Polytope(ConfidencePolytope):
    """The plausible rows have ‖p − center‖₁ ≤ radius, and are 0 outside `support` if it is given.

    `center` and `support` are shaped as a model's `transitions`, and `radius[h]` is (S_h, A).
    With the layout of a discounted model, `radius` is (S, A).
    """

    def __new__(
        cls, center: Any = None, radius: Any = None, layout: Any = None, support: Any = None
    ) -> "L1Polytope":
        discounted = cls is L1Polytope and getattr(layout, "has_cycles", False)
        return super().__new__(DiscountedBall if discounted else cls)

    def __init__(
        self, center: Any, radius: Any, layout: Layout | None = None, support: Any = None
    ) -> None:
        layout = layout_for("center", center, layout)
        middle = _layers.stochastic("center", center, layout)
        radii = _read_radius(radius, layout).ravel()
        allowed = possible_transitions(layout, support)
        stray = values_on(middle, allowed) == 0
        _layers.refuse_entries(stray, middle, layout, "center", "that is outside the support")
        centre = values_on(allowed, middle)
        mixed_in = per_entry(allowed, np.minimum(radii, 2) / 4)
        inside = (1 - mixed_in) * centre + mixed_in / per_entry(allowed, np.diff(allowed.indptr))
        self._store(layout, with_data(allowed, inside), centre, centre, _layers.all_dense(center))
        vars(self)["row_sets"] = self.row_sets._replace(radius=radii[self.network.pairs].clip(0, 2))

    vars(__new__)["__wrapped__"] = __init__  # so that help shows this signature

    def _must_reach(self, pairs: slice, moves: slice, deadly: Booleans) -> Booleans:
        centre, _, radius = self.row_sets
        too_far = row_totals(self.network, pairs, centre[moves] * deadly) > radius[pairs] / 2
        return too_far | ~self._may_reach(pairs, moves, ~deadly)

    def _reduced(self, layout: Layout, dropped: Booleans) -> "L1Polytope":
        """The centre loses the mass d that was dropped, and the radius loses d too."""
        centre, _, radius = self.row_sets
        kept = np.where(dropped, 0.0, 1.0)
        lost = np.bincount(self._sources, centre * dropped, len(radius))
        # An ordinary ball inside that set has the same transitions.
        spread = kept * (lost[: len(self._radius)] / self._row_sums(kept))[self._sources]
        radii = self.table((radius - 2 * lost).clip(0))[: _layers.moving_states(layout)]
        ball = L1Polytope(self._joined(centre * kept + spread), radii, layout, self._joined(kept))
        centre = values_on(ball._inside, self._joined(centre))[ball._entries]
        radius = self.table(radius - lost).take(ball.network.pairs)
        vars(ball)["row_sets"] = RowSets(centre, centre, radius)
        return ball

    def _row_violation(self, rows: Floats) -> float:
        return float((self._distance(rows) - self._radius).max(initial=0.0))

    @property
    def _radius(self) -> Floats:
        return self.row_sets.radius[: self.network.n_moving_pairs]

    @property
    def _missing(self) -> Floats:
        """What each pair's centre lacks of a sum of 1, beyond rounding."""
        sizes, centre = np.diff(self.network.out_start), self.row_sets.lower
        missing = (1 - np.bincount(self._sources, centre, len(sizes))) * (sizes > 0)
        return np.where(missing > ROW_ROUNDING * (sizes + 4), missing, 0.0)

    def _distance(self, rows: Floats) -> Floats:
        return self._row_sums(np.abs(rows - self.row_sets.lower))

    def _pull_inside(self, rows: Floats) -> Floats:
        missing = self._missing[: len(self._radius)]
        kept = (self._radius - missing) / (self._distance(rows) - missing).clip(1e-300)
        kept, inside = kept.clip(0, 1)[self._sources], missing[self._sources] * rows
        pulled: Floats = kept * rows + (1 - kept) * (self.row_sets.lower + inside)
        return pulled

    def _row_constraints(self, mass: sparse.csr_array) -> tuple[list[list[Any]], list[list[Any]]]:
        # The distance is twice the mass that p adds, less what the centre misses.
        centre, _, radius = self.row_sets
        identity = sparse.eye_array(len(centre), format="csr")
        central = (sparse.diags_array(centre) @ mass).tocsr()
        bounded = (radius > 0) & (radius < 2) & (np.diff(self.network.out_start) > 1)
        moves = bounded[self._sources]
        fixed = radius[self._sources] == 0
        fixed[self.network.out_start[1 : self.network.n_moving_pairs + 1] - 1] = False
        added = sparse.eye_array(int(moves.sum()), format="csr")
        allowance = sparse.diags_array((radius + self._missing) / 2).tocsr()[bounded]
        return [[central[fixed], -identity[fixed], None]], [
            [-central[moves], identity[moves], -added],
            [-allowance, None, mass[moves].T.tocsr()[bounded]],
        ]


class DiscountedBall(Discounted, L1Polytope):
    """What `L1Polytope` gives for the layout of a discounted model."""


def _read_radius(radius: Any, layout: Layout) -> Floats:
    """An (n_states, n_actions) table from one (S_h, A) array for each layer but the last."""
    given = _inputs.floats("radius", stacked(radius))
    table = np.zeros(layout.shape)
    moving = table[: _layers.moving_states(layout)]
    if given.ndim and given.shape != moving.shape and (given.size or moving.size):
        raise InputError(
            "radius must be a number or a list with an (S_h, A) array for each layer but the "
            f"last, which together have shape {moving.shape}, not {given.shape}. With a discount, "
            "it is one such array"
        )
    moving[:] = given if given.size else 0
    layout.refuse(~(table >= 0), table, "radius", "it must be at least 0")
    return table
