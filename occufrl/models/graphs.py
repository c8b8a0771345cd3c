"""Between a `LayeredMDP` and a networkx graph."""

from collections.abc import Collection, Hashable, Iterable
from itertools import chain
from typing import Any

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from occufrl import _inputs
from occufrl._inputs import Booleans, Integers
from occufrl.errors import InputError
from occufrl.models import layers as _layers
from occufrl.models.layered import LayeredMDP
from occufrl.models.layout import Layout
from occufrl.models.repetition import with_stationarity


def graph_of_states(layout: Layout) -> nx.MultiDiGraph:
    """The nodes, in the order of the rows, and no edge yet.

    A node is its state's label, or (layer, label) where labels repeat or one is None.
    """
    actions, distinct = layout.action_labels, set(layout.state_labels)
    by_layer = len(distinct) < layout.n_states or None in distinct
    graph = nx.MultiDiGraph(actions=list(actions), stationary=layout.stationary)
    for state, label in enumerate(layout.state_labels):
        layer = int(layout.state_layers[state])
        node = (layer, label) if by_layer else label
        if node in graph:
            raise InputError(
                f"two states of layer {layer} have the label {label!r}; the states become nodes, "
                "so the labels within a layer must differ"
            )
        graph.add_node(node, layer=layer)
        if by_layer:
            graph.nodes[node]["state"] = label
        if layer == 0:
            graph.nodes[node]["initial"] = float(layout.initial[state])
        if layer == layout.horizon - 1:
            choices = np.flatnonzero(layout.available[state]).tolist()
            graph.nodes[node]["actions"] = [actions[action] for action in choices]
    return graph


def to_networkx(mdp: LayeredMDP) -> nx.MultiDiGraph:
    return add_transitions(graph_of_states(mdp.layout), mdp.layout, mdp.kernel)


def add_transitions(
    graph: nx.MultiDiGraph, layout: Layout, kernel: sparse.csr_array
) -> nx.MultiDiGraph:
    nodes, actions = list(graph), layout.action_labels
    entries = zip(_layers.entry_rows(kernel), kernel.indices, kernel.data, strict=True)
    for row, target, probability in entries:
        state, action = divmod(int(row), layout.n_actions)
        graph.add_edge(
            nodes[state], nodes[int(target)], action=actions[action], probability=float(probability)
        )
    return graph


def ordered_nodes(graph: nx.DiGraph) -> tuple[list[Hashable], list[int]]:
    """The nodes in the order of the model's rows, and the size of each layer."""
    if not isinstance(graph, nx.DiGraph) or not graph:
        raise InputError("the graph must be a networkx DiGraph or MultiDiGraph with some nodes")
    if not nx.is_directed_acyclic_graph(graph):
        cycle = [edge[0] for edge in nx.find_cycle(graph)]
        raise InputError(
            f"the graph has the cycle {' -> '.join(map(repr, [*cycle, cycle[0]]))}; every edge "
            "must lead to the next layer. To unroll a stationary model, give oc.load a horizon"
        )
    # Counting from the end also places the states that nothing leads to.
    height = _generations(graph.reverse(copy=False))
    for source, target in graph.edges():
        if height[source] != height[target] + 1:
            _refuse_edge(graph, source, target, height)
    sizes = np.bincount(list(height.values()))[::-1].tolist()
    return sorted(graph, key=lambda node: -height[node]), sizes


def from_networkx(graph: nx.DiGraph, initial: ArrayLike | None = None) -> LayeredMDP:
    """`initial`, if given, replaces the nodes' start probabilities."""
    nodes, sizes = ordered_nodes(graph)
    listed = [listed_actions(repr(node), graph.nodes[node]) for node in nodes[-sizes[-1] :]]
    actions, entries, available = read_kernel(graph, nodes, chain(*filter(None, listed)))
    for row, own in enumerate(listed, len(nodes) - sizes[-1]):
        available[row, positions(actions if own is None else own, actions)] = True
    layout = Layout(
        sizes,
        len(actions),
        initial=_read_initial(graph, nodes, sizes[0]) if initial is None else initial,
        available=available,
        state_labels=[state_label(graph, node) for node in nodes],
        action_labels=actions,
    )
    kernel = LayeredMDP(layout, entries).kernel
    return LayeredMDP(with_stationarity(layout, kernel, graph.graph.get("stationary")), kernel)


def read_kernel(
    graph: nx.DiGraph, nodes: list[Hashable], more_actions: Iterable[Hashable] = ()
) -> tuple[list[Hashable], sparse.coo_array, Booleans]:
    """The actions, the edges' probabilities by pair and next state, and which pairs have edges."""
    edges = [read_edge(*edge) for edge in graph.edges(data=True)]
    sources, played, targets, chances = zip(*edges, strict=True) if edges else [()] * 4
    declared = listed_actions("the graph", graph.graph) or ()
    if not (actions := list(dict.fromkeys([*declared, *played, *more_actions]))):
        raise InputError("the graph names no action; give its edges the attribute 'action'")
    _inputs.check_size(1, len(nodes) * len(actions))
    pairs = positions(sources, nodes) * len(actions) + positions(played, actions)
    available = np.zeros((len(nodes), len(actions)), dtype=bool)
    available.put(pairs, True)
    entries = chances, (pairs, positions(targets, nodes))
    return actions, sparse.coo_array(entries, (available.size, len(nodes))), available


def positions(items: Iterable[Hashable], labels: Iterable[Hashable]) -> Integers:
    """The position of each item among the labels."""
    position = {label: k for k, label in enumerate(labels)}
    return np.array([position[item] for item in items], dtype=np.int64)


def _generations(graph: nx.DiGraph) -> dict[Hashable, int]:
    """The length of the longest path into each node."""
    generations = enumerate(nx.topological_generations(graph))
    return {node: depth for depth, nodes in generations for node in nodes}


def _refuse_edge(
    graph: nx.DiGraph, source: Hashable, target: Hashable, height: dict[Hashable, int]
) -> None:
    depth = _generations(graph)
    if depth[target] > depth[source] + 1:
        raise InputError(
            f"the edge {source!r} -> {target!r} skips a layer: it leads from layer "
            f"{depth[source]} to layer {depth[target]}; put a state in each layer between them"
        )
    end = target
    while height[end]:
        end = next(iter(graph.successors(end)))
    raise InputError(
        f"the path along {source!r} -> {target!r} reaches {end!r}, which has no outgoing edge, "
        "sooner than other paths end: it skips a layer or stops early. Give every path one state "
        "in each layer"
    )


def read_edge(
    source: Hashable, target: Hashable, attributes: dict[str, Any]
) -> tuple[Hashable, Hashable, Hashable, float]:
    """(source, action, target, probability)."""
    edge = f"the edge {source!r} -> {target!r}"
    for name in ("action", "probability"):
        if name not in attributes:
            raise InputError(f"{edge} has no attribute {name!r}; give it one")
    name = f"the probability of {edge} (action {attributes['action']!r})"
    probability = _inputs.nonnegative(name, attributes["probability"])
    return source, _label(f"the action of {edge}", attributes["action"]), target, probability


def state_label(graph: nx.DiGraph, node: Hashable) -> Hashable:
    return _label(f"the state of {node!r}", graph.nodes[node].get("state", node))


def listed_actions(owner: str, attributes: dict[str, Any]) -> list[Hashable] | None:
    if "actions" not in attributes:
        return None
    given = attributes["actions"]
    if isinstance(given, str) or not isinstance(given, Collection):
        raise InputError(f"the attribute 'actions' of {owner} must be a list, not {given!r}")
    return [_label(f"an action of {owner}", action) for action in given]


def _label(what: str, value: Hashable) -> Hashable:
    try:
        hash(value)
    except TypeError:
        raise InputError(f"{what} must be a number, text or a tuple, not {value!r}") from None
    return value


def _read_initial(graph: nx.DiGraph, nodes: list[Hashable], size: int) -> list[float] | None:
    given = nx.get_node_attributes(graph, "initial")
    for node in nodes[size:]:
        if given.get(node):
            raise InputError(f"{node!r} has a start probability but is not in the first layer")
    if not given and size > 1:
        raise InputError(
            f"the first layer has {size} states ({nodes[0]!r}, {nodes[1]!r}, ...); "
            "give their start probabilities in the node attribute 'initial'"
        )
    return [given.get(node, 0.0) for node in nodes[:size]] if given else None
