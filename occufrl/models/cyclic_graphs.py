"""Between a `StationaryMDP` and a networkx graph with cycles."""

from typing import Any

import networkx as nx
import numpy as np
from scipy import sparse

from occufrl import _inputs
from occufrl.errors import InputError
from occufrl.models.graphs import _actions, add_transitions, read_edge, state_label
from occufrl.models.stationary import StationaryMDP


def to_networkx(mdp: StationaryMDP) -> nx.MultiDiGraph:
    layout, labels = mdp.layout, mdp.layout.state_labels
    if len(set(labels)) < mdp.n_states or None in labels:
        raise InputError("the states become nodes, so their labels must all differ and not be None")
    graph = nx.MultiDiGraph(actions=list(layout.action_labels), discount=mdp.discount)
    if mdp.average:
        graph.graph["average"] = True
    if mdp._max_length is not None:
        graph.graph["max_length"] = mdp._max_length
    for label, initial, goal in zip(labels, layout.initial, mdp.at_goal, strict=True):
        graph.add_node(label, initial=float(initial), goal=bool(goal))
    for state in np.flatnonzero(mdp.at_goal).tolist():
        choices = np.flatnonzero(layout.available[state]).tolist()
        graph.nodes[labels[state]]["actions"] = [layout.action_labels[a] for a in choices]
    return add_transitions(graph, layout, mdp.kernel)


def from_networkx(
    graph: nx.DiGraph, discount: float | None, goal: Any, average: bool | None = None
) -> StationaryMDP:
    if not isinstance(graph, nx.DiGraph) or not graph.number_of_edges():
        raise InputError("the graph must be a networkx DiGraph or MultiDiGraph with some edges")
    row_of = {node: row for row, node in enumerate(graph)}
    sources, actions, targets, chances = zip(
        *(read_edge(*edge) for edge in graph.edges(data=True)), strict=True
    )
    named = dict.fromkeys([*(_actions("the graph", graph.graph) or ()), *actions])
    column_of = {action: column for column, action in enumerate(named)}
    _inputs.check_size(1, len(row_of) * len(named))
    rows = [row_of[x] * len(named) + column_of[a] for x, a in zip(sources, actions, strict=True)]
    available = np.zeros((len(row_of), len(named)), dtype=bool)
    available.put(rows, True)
    nodes = list(graph)
    for row in np.flatnonzero(~available.any(axis=1)).tolist():
        # Such a node must be a goal, which the model checks.
        listed = _actions(repr(nodes[row]), graph.nodes[nodes[row]]) or named
        available[row] = [action in listed for action in named]
    if not (initial := nx.get_node_attributes(graph, "initial")):
        raise InputError("give the start probabilities in the node attribute 'initial'")
    entries = chances, (rows, [row_of[target] for target in targets])
    if average is None:
        average = discount is None and goal is None and graph.graph.get("average", False)
    own = graph.graph if discount is None and not average else {}
    return StationaryMDP(
        sparse.coo_array(entries, (available.size, len(row_of))),
        [initial.get(node, 0.0) for node in graph],
        discount=own.get("discount", discount),
        average=average,
        goal=[bool(ends) for _, ends in graph.nodes(data="goal")] if goal is None else goal,
        max_length=own.get("max_length"),
        available=available,
        state_labels=[state_label(graph, node) for node in graph],
        action_labels=named,
    )
