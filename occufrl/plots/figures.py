"""Axes, titles and legends that fit whatever room a figure has, and writing the figure."""

import math
import os
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from occufrl._files import checked_suffix, replacing
from occufrl._late import mpl, pyplot

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.legend import Legend

# Okabe and Ito's colours, which readers with a colour-vision deficiency can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "0.45"
PLOT_SUFFIXES = (".png", ".svg", ".pdf")
#: A user's words are drawn as they are, whatever dollar signs they hold.
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}

_FIGURE: dict[str, Any] = {"figsize": (6.0, 4.0), "layout": "constrained"}
_LEAST_FONT = 6.0  # points
# The shares of the Axes that a legend may take, and that stay clear around it.
_LEGEND_WIDTH, _LEGEND_HEIGHT, _CLEARANCE = 0.92, 0.45, 0.06


def axes_or_new(ax: "Axes | None") -> "Axes":
    """The user's Axes, whose style is left alone, or new ones that pyplot shows."""
    if ax is not None:
        return ax
    return _styled_axes(pyplot.figure(**_FIGURE))


def paper_axes() -> "Axes":
    """Axes for a file, which pyplot neither shows nor keeps."""
    from matplotlib.figure import Figure

    return _styled_axes(Figure(**_FIGURE))


def _styled_axes(figure: "Figure") -> "Axes":
    """Our look, unless the user has chosen a style."""
    ax = figure.subplots()
    if mpl.rcParams["axes.prop_cycle"] == mpl.rcParamsDefault["axes.prop_cycle"]:
        ax.set_prop_cycle(color=COLOURS)
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(alpha=0.25, linewidth=0.5)
    return ax


def finish(
    ax: "Axes", title: str, entries: Sequence[tuple[str, Any]], data: Any, note: str, legend: bool
) -> "Axes":
    """Label the artists, and add a title and a legend that keeps clear of the points in `data`."""
    for label, artist in entries:
        # So that a user's own legend neither drops a label nor reads it as mathematics.
        artist.set_label(" " * label.startswith("_") + label.replace("$", r"\$"))
    untitled = not any(ax.get_title(side) for side in ("left", "center", "right"))
    heading = ax.set_title(title, **AS_TEXT) if untitled else None
    engine = (figure := _figure(ax)).get_layout_engine()
    if engine is not None:
        engine.execute(figure)
    if heading is not None:
        fit(heading, ax.bbox.width)
    fit(ax.yaxis.label, ax.bbox.height)
    if legend:
        _add_legend(ax, entries, note, data)
    return ax


def fit(text: Any, room: float) -> None:
    """Shrink a title or a label until it is `room` pixels long, and then break it into lines."""
    length = max(text.get_window_extent().size)
    if length > 0.95 * room:
        size = text.get_fontsize()
        text.set_fontsize(max(size * 0.9 * room / length, min(size, _LEAST_FONT + 1)))
        if (length := max(text.get_window_extent().size)) > room:
            words = text.get_text()
            text.set_text(textwrap.fill(words, max(1, int(0.9 * len(words) * room / length))))


def _add_legend(ax: "Axes", entries: Sequence[tuple[str, Any]], note: str, data: Any) -> None:
    """Inside the Axes, where no way of saving loses it, unless a layout engine makes room."""
    from matplotlib.font_manager import FontProperties

    ours = {artist.get_label(): label for label, artist in entries}

    def drawn(size: float, columns: int, **place: Any) -> tuple["Legend", float, float]:
        place |= {"labelspacing": 0.25, "columnspacing": 1.0, "handletextpad": 0.5}
        place |= {"fontsize": size, "title_fontsize": size, "alignment": "left"}
        made = ax.legend(title=note, ncols=columns, **place)
        for text in made.get_texts():
            if text.get_text() in ours:
                text.set(text=ours[text.get_text()], **AS_TEXT)
        width, height = np.divide(made.get_window_extent().size, ax.bbox.size)
        return made, width, height

    size = FontProperties(size=mpl.rcParams["legend.fontsize"]).get_size_in_points()
    least = min(size, _LEAST_FONT)
    _, width, height = drawn(size, 1, loc="upper left")
    # Its sides grow with the font, so each number of columns has a largest font that fits.
    fitting = {
        k: size * min(1, _LEGEND_WIDTH / (k * width), _LEGEND_HEIGHT / height * rows)
        for k in (1, 2, 3)
        for rows in [(len(entries) + 1) / (math.ceil(len(entries) / k) + 1)]
    }
    columns = max(fitting, key=fitting.__getitem__)
    size = max(fitting[columns], least)
    made, width, height = drawn(size, columns, loc="upper left")
    if (width > 1 or height > 1.5 * _LEGEND_HEIGHT) and _figure(ax).get_layout_engine():
        drawn(size, math.ceil(height * columns), loc="upper left", bbox_to_anchor=(1, 1))
        return
    made.set_in_layout(False)
    corner = ax.transAxes.inverted().transform(made.get_window_extent().corners()[2])
    _keep_clear(ax, np.asarray(data, dtype=float), corner + _CLEARANCE * np.array([1, -1]))


def _keep_clear(ax: "Axes", data: Any, corner: Any) -> None:
    """Raise the top of the y-axis until no point lies above and to the left of the corner."""
    to_axes = ax.transData + ax.transAxes.inverted()
    x, y = to_axes.transform(data[np.isfinite(data).all(axis=1)]).T
    highest = y[x <= corner[0]].max(initial=0.0)
    if highest > corner[1] > 0.1:
        ax.set_ylim(top=to_axes.inverted().transform((0, highest / corner[1]))[1])


def save(ax: "Axes", path: str | os.PathLike[str], *, dpi: float = 200) -> None:
    """Write the figure that holds the Axes as PNG, SVG or PDF, by the path's suffix."""
    kind, figure = format_of(path), _figure(ax)
    # A layout engine has fitted everything, so the figure keeps the size that it was given.
    crop = None if figure.get_layout_engine() else "tight"
    # Journals refuse matplotlib's default Type 3 fonts.
    with replacing(path) as temporary, mpl.rc_context({"pdf.fonttype": 42}):
        figure.savefig(temporary, format=kind, dpi=dpi, bbox_inches=crop)


def format_of(path: str | os.PathLike[str]) -> str:
    return checked_suffix(path, PLOT_SUFFIXES).removeprefix(".")


def _figure(ax: "Axes") -> "Figure":
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure
