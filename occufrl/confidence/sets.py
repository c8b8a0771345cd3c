"""Confidence sets for the kernel, built from visit counts."""

import copy
import math
from collections.abc import Callable
from typing import Any, Self, cast

import numpy as np
from scipy import sparse

from occufrl import _inputs
from occufrl._inputs import Floats, Integers, frozen
from occufrl.confidence.logs import count_transitions
from occufrl.confidence.mixture import mixture_interval
from occufrl.errors import InputError
from occufrl.models import layers as _layers
from occufrl.models.episode import Episode
from occufrl.models.layered import MDP, LayeredMDP
from occufrl.models.layers import moving_states, per_entry, row_sums, with_data
from occufrl.models.layout import Layout
from occufrl.models.stationary import StationaryMDP
from occufrl.polytopes import BoxPolytope, ConfidencePolytope, L1Polytope
from occufrl.polytopes.plausible import possible_transitions, require_horizon_or_discount

Width = Callable[[Floats, Floats, float], Floats]


def bernstein_width(estimate: Floats, visits: Floats, log_term: float) -> Floats:
    """2√(P̄ι/n) + 14ι/(3n) with n = max(1, N − 1), the box of Jin, Jin, Luo, Sra and Yu (2020)."""
    samples = np.maximum(1, visits - 1)
    return np.asarray(2 * np.sqrt(estimate * log_term / samples) + 14 * log_term / (3 * samples))


def l1_radius(successors: Floats, visits: Floats, log_term: float) -> Floats:
    """√(2Sι/N), where S counts the possible next states."""
    return np.sqrt(2 * successors * log_term / visits)


def pools(layout: Layout, pooled: bool | None) -> bool:
    """Whether counts are shared across the layers. None shares them where the layout allows."""
    if not isinstance(pooled, bool | np.bool_ | None):
        raise InputError(f"pooled must be True, False or None, not {pooled!r}")
    if pooled and not layout.stationary:
        raise InputError(
            "pooled=True needs a model unrolled from a stationary one, as LayeredMDP."
            "from_stationary makes; pooled=None pools only where the model allows"
        )
    return layout.stationary and layout.horizon > 1 and (pooled is None or bool(pooled))


class ConfidenceSet:
    """The kernels that the episodes so far leave plausible. `observe` returns a new set.

    With the default widths, the true kernel stays inside for all `episodes` with probability at
    least 1 − O(δ). `kind="beta"` is a much tighter box, which holds it for ever with probability
    at least 1 − δ. A `width_scale` below 1 voids these guarantees. `pooled=True` shares the counts
    across the layers of a stationary layout, and None does so where it can. The layout may be
    that of a discounted model.

    `width(estimate, visits, ι)` gives a box's half-width for each possible transition. For
    `kind="l1"`, `width(successors, visits, ι)` gives each pair's radius. ι = ln(T|X||A|/δ).
    `support`, shaped as a model's `transitions`, marks the transitions that can occur.
    """

    #: How many times the set has been rebuilt.
    epoch: int
    #: Whether the layers share their counts.
    pooled: bool = False
    #: N(x,a,x′) as of now, and as of the last rebuild, on the stored entries of the support.
    _counts: Floats
    _counts_used: Floats
    _bounds: tuple[Floats, Floats]
    polytope: ConfidencePolytope

    def __init__(
        self,
        layout: Layout,
        *,
        episodes: int,
        kind: str = "box",
        delta: float = 0.05,
        width: Width | None = None,
        width_scale: float = 1.0,
        support: Any = None,
        pooled: bool | None = False,
    ) -> None:
        if not isinstance(layout, Layout):
            raise InputError("a confidence set takes mdp.layout, since it must not see the kernel")
        require_horizon_or_discount(layout)
        self.layout = layout
        self.kind = _inputs.one_of("kind of confidence set", kind, ("box", "l1", "beta"))
        self.delta = _inputs.fraction("delta", delta)
        trials = _inputs.count("episodes", episodes) * int(layout.available.sum())
        self.log_term = math.log(trials / self.delta)
        if width is not None and not callable(width):
            raise InputError(f"width must be a function, not {width!r}; or use width_scale")
        if width is not None and kind == "beta":
            raise InputError('kind="beta" has its own intervals; width needs kind="box" or "l1"')
        self._width = width or (l1_radius if kind == "l1" else bernstein_width)
        self._width_scale = _inputs.positive("width_scale", width_scale)
        self._support = possible_transitions(layout, support)
        if pools(layout, pooled):
            if _layers.repeats(self._support, layout):
                self.pooled = True
            elif pooled:
                raise InputError("pooled=True needs the same support in every layer")
        self._n_intervals = max(1, self._support.nnz // self._copies)
        self._begin(self._support)

    def _begin(self, support: sparse.csr_array) -> None:
        self._support = support
        self._keys = _layers.entry_rows(support) * self.layout.n_states + support.indices
        self._rebuild(np.zeros(support.nnz), epoch=0)

    @classmethod
    def from_trajectories(
        cls,
        layout: Layout,
        trajectories: Any,
        *,
        kind: str = "beta",
        pooled: bool | None = None,
        columns: Any = None,
        **options: Any,
    ) -> Self:
        """The set that logged data leave plausible, by default the tightest kind there is.

        `trajectories` is a list of `Episode` objects, or a DataFrame or a table file with a row
        for each step; docs/logs.md gives its columns. `options` are the constructor's.
        """
        sized = "episodes" in options
        empty = cls(
            layout, kind=kind, pooled=pooled, episodes=options.pop("episodes", 1), **options
        )
        counts, sinks = count_transitions(layout, trajectories, columns, pooled=empty.pooled)
        if len(sinks) and options.get("support") is None:
            empty = empty._with_sinks(sinks)
        if not sized:
            # No layer has more transitions than there were episodes.
            by_layer = np.bincount(layout.state_layers.repeat(layout.n_actions), counts.sum(axis=1))
            empty.log_term += math.log(max(1, by_layer.max()))
        return empty.with_counts(counts)

    def __repr__(self) -> str:
        return f"ConfidenceSet({self.kind!r}, epoch={self.epoch}, vacuous={self.vacuous_share:.0%})"

    def observe(self, episode: Episode) -> Self:
        """Count an episode, and rebuild if a pair's visits have doubled since the last rebuild.

        With `kind="beta"` it is enough that they have grown by half.
        """
        episode = episode.checked(self.layout)
        episode._check_transitions(self.layout, self._support)
        following = self._counted(episode.states[None], episode.actions[None])
        if following._until_rebuild.min() <= 0:
            following._rebuild(following._counts, self.epoch + 1)
        return following

    def _counted(self, states: Integers, actions: Integers) -> Self:
        """The set with these valid episodes counted, one a row, and not rebuilt."""
        pairs = (states[:, :-1] * self.layout.n_actions + actions[:, :-1]).ravel()
        entries = np.searchsorted(self._keys, pairs * self.layout.n_states + states[:, 1:].ravel())
        following, countdown = object.__new__(type(self)), self._until_rebuild
        vars(following).update(vars(self))  # copy.copy is slow, and this is once an episode
        following._counts, following._until_rebuild = self._counts.copy(), countdown.copy()
        np.add.at(following._counts, entries, 1.0)
        np.subtract.at(following._until_rebuild, pairs % len(countdown), 1.0)
        return following

    def _with_sinks(self, sinks: Integers) -> Self:
        """The empty set in which these states, one a layer, lead only to each other."""
        support, ended = self._support.copy(), copy.copy(self)
        leaving = np.isin(_layers.entry_rows(support) // self.layout.n_actions, sinks)
        support.data[leaving & ~np.isin(support.indices, sinks)] = 0
        support.eliminate_zeros()
        vars(ended).pop("_bounds", None)
        ended._begin(support)
        return ended

    def with_counts(self, counts: Any) -> Self:
        """The set rebuilt from counts N(x,a,x′), shaped as a model's `transitions`."""
        joined = _layers.join("counts", counts, self.layout)
        stray = _layers.values_on(joined, self._support) == 0
        _layers.refuse_entries(stray, joined, self.layout, "counts", "that is outside the support")
        rebuilt = copy.copy(self)
        rebuilt._rebuild(_layers.values_on(self._support, joined), self.epoch + 1)
        return rebuilt

    @property
    def visits(self) -> Floats:
        """N(x,a), the transitions seen from each pair so far, before any pooling."""
        return self._pair_sums(self._counts).reshape(self.layout.shape)

    @property
    def estimate(self) -> Any:
        """The model P̄ at the set's centre. It is uniform at pairs never visited."""
        layout, kernel = self.layout, with_data(self._support, self._centre)
        if not layout.has_cycles:
            return LayeredMDP(layout, kernel)
        return StationaryMDP(
            kernel,
            layout.initial,
            discount=layout.discount,
            available=layout.available,
            state_labels=layout.state_labels,
            action_labels=layout.action_labels,
        )

    @property
    def widths(self) -> Floats:
        """A bound on ‖p − P̄‖₁ for each pair: a ball's radius, or what a box's bounds allow."""
        return self._widths

    @property
    def vacuous_share(self) -> float:
        """Among pairs with several possible next states, the share that rules out nothing."""
        support = self._support
        if self.kind != "l1":
            open_entries = (self._bounds[0] <= 0) & (self._bounds[1] >= 1)
        else:
            open_entries = per_entry(support, self._widths.ravel()) >= 2 * (1 - self._centre)
        successors = np.diff(support.indptr)
        vacuous = (self._pair_sums(open_entries.astype(float)) == successors)[successors > 1]
        return float(vacuous.mean()) if len(vacuous) else 0.0

    def covers(self, mdp: MDP) -> bool:
        """Whether the model's kernel is plausible. Only a simulation can ask."""
        return self.polytope.covers(mdp)

    def get_state(self) -> dict[str, Any]:
        """The counts and the epoch, as arrays and numbers."""
        return {"counts": self._counts, "counts_used": self._counts_used, "epoch": self.epoch}

    def restored(self, state: dict[str, Any]) -> Self:
        """The set whose `get_state` gave this."""
        if not np.shape(state["counts"]) == np.shape(state["counts_used"]) == self._counts.shape:
            raise InputError("the saved counts belong to another model, or to another support")
        restored = copy.copy(self)
        restored._rebuild(np.array(state["counts_used"]), int(state["epoch"]))
        restored._counts = np.array(state["counts"])
        since = self._shared(restored._counts - restored._counts_used)
        restored._until_rebuild -= row_sums(self._shared_starts, since)
        return restored

    def _pair_sums(self, values: Floats) -> Floats:
        return row_sums(self._support.indptr, values)

    @property
    def _copies(self) -> int:
        """How many layers share each row of the kernel."""
        return self.layout.horizon - 1 if self.pooled else 1

    @property
    def _shared_starts(self) -> Integers:
        """Where the entries of each distinct row begin: those of one layer, if they are pooled."""
        rows = self.layout.available.size // (self.layout.horizon if self.pooled else 1)
        return np.asarray(self._support.indptr[: rows + 1])

    def _shared(self, counts: Floats) -> Floats:
        """Each distinct entry's count, summed over the layers that share it."""
        return np.asarray(counts.reshape(self._copies, -1).sum(axis=0)) if self.pooled else counts

    def _in_all_layers(self, distinct: Floats) -> Floats:
        return np.tile(distinct, self._copies) if self.pooled else distinct

    def _intervals(self, hits: Floats, visits: Floats, centre: Floats) -> tuple[Floats, Floats]:
        """How far below and above the centre each entry may be, with δ split over the entries."""
        ends = mixture_interval(hits, visits, self.delta / self._n_intervals)
        scale = np.where(visits > 0, self._width_scale, 1.0)
        below, above = (scale * np.abs(end - centre) for end in ends)
        return below, above

    def _scaled_width(self, first: Floats, visits: Floats) -> Floats:
        """The width where there are visits, and the vacuous 2 elsewhere."""
        widths, seen = np.full(len(visits), 2.0), visits > 0
        widths[seen] = self._width_scale * self._width(first[seen], visits[seen], self.log_term)
        for wrong in widths[~(widths >= 0)][:1]:
            raise InputError(f"the width function returned {wrong:g}; a width must be at least 0")
        return widths

    def _rebuild(self, counts: Floats, epoch: int) -> None:
        starts, layout, hits = self._shared_starts, self.layout, self._shared(counts)
        visits, successors = row_sums(starts, hits), np.diff(starts)
        trials, centre = visits.repeat(successors), (1 / successors.clip(1)).repeat(successors)
        # Sets are rebuilt most often early on, when few entries have been seen.
        seen = np.flatnonzero(trials)
        centre[seen] = estimate = hits[seen] / trials[seen]
        if self.kind == "box":
            half, lower, upper = np.ones(len(hits)), np.zeros(len(hits)), np.ones(len(hits))
            half[seen] = own = self._scaled_width(estimate, trials[seen]).clip(max=1)
            lower[seen], upper[seen] = (estimate - own).clip(0), (estimate + own).clip(max=1)
            self._enclose(lower, upper)
            widths = row_sums(starts, half)
        elif self.kind == "beta":
            below, above = self._intervals(hits, trials, centre)
            self._enclose((centre - below).clip(0), (centre + above).clip(max=1))
            # What some entries of a row lose, the others gain.
            widths = 2 * np.minimum(row_sums(starts, below), row_sums(starts, above))
        else:
            widths = self._scaled_width(successors.astype(float), visits) * (successors > 0)
        table = np.zeros(layout.shape)
        table.ravel()[: self._copies * len(widths)] = self._in_all_layers(widths)
        self.epoch, self._centre, self._widths = epoch, self._in_all_layers(centre), frozen(table)
        if self.kind == "l1":
            middle, radius = with_data(self._support, self._centre), table[: moving_states(layout)]
            self.polytope = L1Polytope(middle, radius, layout, self._support)
        self._counts = self._counts_used = counts
        self._until_rebuild = np.maximum(1, visits / 2 if self.kind == "beta" else visits)

    def _enclose(self, lower: Floats, upper: Floats) -> None:
        bounds, box = (self._in_all_layers(lower), self._in_all_layers(upper)), None
        if hasattr(self, "_bounds"):
            # A box stays vacuous for its first visits, and a new one would lose what it has cached.
            if all(map(np.array_equal, bounds, self._bounds)):
                return
            box = cast(BoxPolytope, self.polytope)._with_bounds(*bounds)
        if box is None:
            floor, ceiling = (with_data(self._support, bound) for bound in bounds)
            box = BoxPolytope(floor, ceiling, self.layout)
        self._bounds, self.polytope = bounds, box
