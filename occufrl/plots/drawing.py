"""The graph of a model, with occupancy as edge weight."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csgraph

from occufrl._late import pyplot
from occufrl.environments.labels import plain
from occufrl.errors import InputError
from occufrl.models import layers as _layers
from occufrl.models.layered import MDP, require_any_mdp
from occufrl.models.walks import chain
from occufrl.plots.figures import AS_TEXT

MAX_EDGES = 200_000
_WIDEST, _THINNEST = 9.0, 0.15  # in points
_MAX_NAMED_ROWS, _MAX_NAMED_NODES, _MAX_NAMED_ACTIONS, _LABEL_LENGTH = 60, 150, 20, 30


def draw(mdp: MDP, occupancy: ArrayLike | None = None, *, ax: Any = None) -> Any:
    """Draw the reachable states layer by layer, and return the matplotlib Axes.

    An edge's width is its flow q(x,a)·P(x′|x,a), its colour is its action, and a node's area is
    Σ_a q(x,a). The occupancy defaults to that of the uniform policy. Without a horizon, states are
    placed by their distance from the start, goals are hollow, and sizes count from the largest.
    """
    from matplotlib import colormaps
    from matplotlib.collections import LineCollection
    from matplotlib.lines import Line2D
    from matplotlib.ticker import MaxNLocator

    require_any_mdp(mdp)
    layout, kernel = mdp.layout, mdp.kernel
    given = mdp.occupancy(mdp.uniform_policy) if occupancy is None else occupancy
    q = layout.as_table(given, "occupancy")
    layout.refuse(q < 0, q, "occupancy", "it cannot be negative")
    if (n_edges := len(mdp.network.out_state)) > MAX_EDGES:
        raise InputError(
            f"the drawing would have {n_edges:,} edges, above the limit of {MAX_EDGES:,}; "
            "use a shorter horizon or a smaller model"
        )
    shown = np.flatnonzero(mdp.reachable.any(axis=1))
    pair = _layers.entry_rows(kernel)
    edges = np.flatnonzero(mdp.reachable.ravel()[pair])
    cyclic, goals = layout.has_cycles, np.setdiff1d(kernel.indices[edges], shown)
    shown = np.union1d(shown, goals)
    rows, position = _positions(mdp, shown)
    if cyclic:
        q /= q.sum(axis=1).max() or 1.0
    flow = q.ravel()[pair[edges]] * kernel.data[edges]
    edges, flow = edges[np.argsort(-flow)], -np.sort(-flow)  # thin edges lie on top
    source, action = np.divmod(pair[edges], layout.n_actions)
    # Each action bends by its own amount, so that edges between the same states do not overlap.
    bend = 0.4 * ((action + 0.5) / layout.n_actions - 0.5)
    ends = position[source], position[kernel.indices[edges]]
    curves = _arcs(*ends, bend) if cyclic else _bowed(*ends, np.c_[0 * bend, bend])

    if ax is None:
        ax = pyplot.figure(**figure_options(mdp)).subplots()
    palette = colormaps["tab10" if layout.n_actions <= 10 else "tab20"]
    colours = palette(np.arange(layout.n_actions) % palette.N)
    widths = np.maximum(_WIDEST * flow, _THINNEST)
    ax.add_collection(LineCollection(list(curves), linewidths=widths, colors=colours[action]))
    ax.scatter(*position[shown].T, s=3 + 250 * q.sum(axis=1)[shown], color="0.2", zorder=3)
    if cyclic:
        ax.scatter(*position[goals].T, s=90, color="white", edgecolors="0.2", zorder=4)
        _add_arrows(ax, curves[flow > 0.01], colours[action[flow > 0.01]])

    across = "steps from the start" if cyclic else "layer"
    ax.set(xlabel=across, xlim=(-0.5, position[shown, 0].max() + 0.5), yticks=[])
    ax.set_ylim(position[shown, 1].max() + 0.6, position[shown, 1].min() - 0.6)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.spines[["top", "right", "left"]].set_visible(False)
    if rows and len(rows) <= _MAX_NAMED_ROWS:
        ax.set_yticks(range(len(rows)), [_short(label) for label in rows], **AS_TEXT)
        ax.set_ylabel("state")
    elif not rows and len(shown) <= _MAX_NAMED_NODES:
        above = {"xytext": (0, 10), "textcoords": "offset points", "ha": "center"}
        for state in shown.tolist():
            ax.annotate(_short(layout.state_labels[state]), position[state], **above, **AS_TEXT)
    if len(edges) and layout.n_actions <= _MAX_NAMED_ACTIONS:
        handles = [Line2D([], [], color=colour, linewidth=3) for colour in colours]
        beside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
        # Without a layout engine, a legend beside the Axes could fall off the canvas.
        place = beside if ax.get_figure(root=True).get_layout_engine() else {"fontsize": "small"}
        legend = ax.legend(handles, ["action"] * len(handles), title="action", **place)
        for text, label in zip(legend.get_texts(), layout.action_labels, strict=True):
            text.set(text=_short(label), **AS_TEXT)
    return ax


def figure_options(mdp: MDP) -> dict[str, Any]:
    """What a figure needs to have room for this model."""
    widths = np.diff(mdp.network.layers)
    if mdp.layout.has_cycles:
        widths = np.bincount(_distances(mdp)[mdp.reachable.any(axis=1)])
    size = (np.clip(3 + 0.7 * len(widths), 5, 16), np.clip(1.5 + 0.45 * widths.max(), 3, 11))
    return {"figsize": size, "layout": "constrained"}


def _bowed(start: Any, end: Any, bow: Any, points: int = 9) -> Any:
    """Points along parabolas, whose middles lie `bow` off the straight lines."""
    t = np.linspace(0, 1, points)[:, None]
    return (1 - t) * start[:, None] + t * end[:, None] + 4 * t * (1 - t) * bow[:, None]


def _arcs(start: Any, end: Any, bend: Any) -> Any:
    """Edges that bow to one side, so that the way back differs, and circles for those that stay."""
    along = end - start
    length = np.hypot(*along.T)
    side = along[:, ::-1] * [1, -1] / length.clip(1)[:, None]
    curves = _bowed(start, end, side * (0.2 + 0.5 * bend)[:, None], 17)
    angle = np.linspace(0, 2 * np.pi, curves.shape[1])
    loops = (0.13 + 0.3 * bend)[:, None, None] * np.c_[np.sin(angle), 1 - np.cos(angle)]
    return np.where(length[:, None, None] > 0, curves, start[:, None] + loops)


def _add_arrows(ax: Any, curves: Any, colours: Any) -> None:
    if len(curves):
        heads = {"headwidth": 10, "headlength": 12, "headaxislength": 10, "minshaft": 1}
        size = {"units": "inches", "width": 0.012, "scale": 7, "scale_units": "inches"}
        along = curves[:, 11] - curves[:, 9]
        along /= np.hypot(*along.T)[:, None]
        style = {"angles": "xy", "pivot": "middle", "edgecolor": "white", "linewidth": 0.4}
        ax.quiver(*curves[:, 10].T, *along.T, color=colours, zorder=2.5, **style, **heads, **size)


def _distances(mdp: MDP) -> Any:
    """The fewest steps from a start to each state."""
    graph = chain(mdp, mdp.reachable.astype(float)) > 0
    starts = np.flatnonzero(mdp.layout.initial)
    steps = csgraph.dijkstra(graph, indices=starts, unweighted=True, min_only=True)
    return np.nan_to_num(steps, posinf=0).astype(int)


def _positions(mdp: MDP, shown: Any) -> tuple[list[Any], Any]:
    """Each state's (layer, height). Where all layers share their labels, each label has a row."""
    layout, size = mdp.layout, mdp.layout.layer_sizes[0]
    layer, height = layout.state_layers, np.zeros(layout.n_states)
    labels = tuple(layout.state_labels)
    rows = []
    if layout.has_cycles:
        layer = _distances(mdp)
        shown = shown[np.argsort(layer[shown], kind="stable")]
    alike = len(set(layout.layer_sizes)) == 1 and labels == labels[:size] * layout.horizon
    if alike and not layout.has_cycles:
        used, height[shown] = np.unique(shown % size, return_inverse=True)
        rows = [labels[state] for state in used]
    else:
        counts = np.bincount(layer[shown])
        rank = np.arange(len(shown)) - (np.cumsum(counts) - counts)[layer[shown]]
        height[shown] = rank + (counts.max() - counts[layer[shown]]) / 2
    return rows, np.c_[layer, height]


def _short(label: Any) -> str:
    text = str(plain(label))
    return text if len(text) <= _LABEL_LENGTH else text[: _LABEL_LENGTH - 1] + "…"
