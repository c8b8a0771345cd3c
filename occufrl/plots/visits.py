"""Figures of an occupancy, and of its Monte Carlo check."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from occufrl.errors import InputError
from occufrl.models.layered import MDP, require_any_mdp
from occufrl.models.layout import Layout
from occufrl.plots.figures import AS_TEXT, COLOURS, GREY, axes_or_new, finish, fit
from occufrl.validation import Validation

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_TICKS = 25


def occupancy(mdp: MDP, occupancy: ArrayLike, *, ax: "Axes | None" = None) -> "Axes":
    """A map of Σ_a q(x,a), with one column a layer and one row a state of the layer.

    Without a horizon it is a map of q(x,a), with one column an action.
    """
    from matplotlib.ticker import MaxNLocator

    require_any_mdp(mdp)
    layout = mdp.layout
    image = layout.as_table(occupancy, "occupancy")
    ax, across, meaning = axes_or_new(ax), "action", "expected visits"
    if not layout.has_cycles:
        mass, layers = image.sum(axis=1), layout.state_layers
        image = np.full((max(layout.layer_sizes), layout.horizon), np.nan)
        image[np.arange(layout.n_states) - layout.offsets[layers], layers] = mass
        across, meaning = "layer", "probability of a visit"
    drawn = ax.imshow(image, origin="lower", aspect="auto", vmin=0, vmax=np.nanmax(image))
    bar = ax.figure.colorbar(
        drawn, ax=ax, label="share of the steps" if layout.average else meaning
    )
    fit(bar.ax.yaxis.label, ax.bbox.height)
    ax.set(xlabel=across, ylabel="state")
    ax.grid(False)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    if layout.has_cycles and layout.n_actions <= ax.xaxis.get_tick_space():
        ax.set_xticks(range(layout.n_actions), list(map(str, layout.action_labels)), **AS_TEXT)
    if len(image) <= min(_MAX_TICKS, 2 * ax.yaxis.get_tick_space()):
        _name_states(ax, layout, image)
    return ax


def _name_states(ax: "Axes", layout: Layout, image: Any) -> None:
    """On the axis if every layer has the same names, and else in the cells of a small map."""
    labels, height = [str(label) for label in layout.state_labels], len(image)
    if labels == labels[:height] * len(layout.layer_sizes):
        ax.set_yticks(range(height), labels[:height], **AS_TEXT)
    elif image.size <= 2 * _MAX_TICKS:
        ax.set_yticks([])
        for label, (layer, row) in zip(labels, np.argwhere(~np.isnan(image.T)), strict=True):
            colour = "black" if image[row, layer] > 0.6 * np.nanmax(image) else "white"
            ax.text(layer, row, label, ha="center", va="center", c=colour, **AS_TEXT)


def monte_carlo(validation: Validation, *, ax: "Axes | None" = None) -> "Axes":
    """Each pair's visit frequency against its exact occupancy, with the rejected pairs marked."""
    if not isinstance(validation, Validation):
        raise InputError(f"give the result of validate, not {type(validation).__name__}")
    ax, exact, seen = axes_or_new(ax), validation.expected.ravel(), validation.frequency.ravel()
    rejected = validation.p_values.ravel() * validation.n_tests <= validation.false_alarm
    unchecked, shown = validation.unchecked.ravel() & ~rejected, exact + seen > 0
    least = np.minimum(exact, seen)[shown].min(initial=1) / 2
    most = max(1.0, 1.5 * np.maximum(exact, seen).max())
    [diagonal] = ax.plot([least, most], [least, most], color=GREY, linewidth=0.8)
    entries: list[tuple[str, Any]] = [("equal", diagonal)]
    for name, chosen, colour, marker in (
        ("accepted", shown & ~rejected & ~unchecked, COLOURS[0], "."),
        ("unchecked", unchecked, GREY, "+"),
        ("rejected", rejected, COLOURS[1], "x"),
    ):
        if count := int(chosen.sum()):
            look: dict[str, Any] = {"color": colour, "marker": marker, "rasterized": count > 5000}
            points = ax.scatter(exact[chosen], seen[chosen], clip_on=False, **look)
            entries.append((f"{name} pairs ({count:,})", points))
    # Linear below one visit, so that pairs that were never visited stay in the picture.
    one_visit = 10 ** np.floor(-np.log10(max(10, validation.episodes)))
    ax.set_xscale("symlog", linthresh=one_visit)
    ax.set_yscale("symlog", linthresh=one_visit)
    for axis in (ax.xaxis, ax.yaxis):
        locator: Any = axis.get_major_locator()
        locator.set_params(numticks=max(3, axis.get_tick_space()))
    ax.set(xlim=(least, most), ylim=(least, most), xlabel="exact occupancy q(x,a)")
    ax.set_ylabel("sampled frequency")
    title = f"Monte Carlo check {'passed' if validation.passed else 'failed'}"
    note = f"{validation.episodes:,} {'steps' if validation.layout.average else 'episodes'}"
    return finish(ax, title, entries, np.c_[exact, seen][shown], note, legend=True)
