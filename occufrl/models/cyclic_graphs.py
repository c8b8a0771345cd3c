"""Between a `StationaryMDP` and a networkx graph with cycles."""

from typing import Any

import networkx as nx
import numpy as np

from occufrl.errors import InputError
from occufrl.models.graphs import add_transitions, listed_actions, read_kernel, state_label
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
    nodes = list(graph)
    actions, entries, available = read_kernel(graph, nodes)
    for row in np.flatnonzero(~available.any(axis=1)).tolist():
        # Such a node must be a goal, which the model checks.
        listed = listed_actions(repr(nodes[row]), graph.nodes[nodes[row]]) or actions
        available[row] = [action in listed for action in actions]
    if not (initial := nx.get_node_attributes(graph, "initial")):
        raise InputError("give the start probabilities in the node attribute 'initial'")
    if average is None:
        average = discount is None and goal is None and graph.graph.get("average", False)
    own = graph.graph if discount is None and not average else {}
    return StationaryMDP(
        entries,
        [initial.get(node, 0.0) for node in graph],
        discount=own.get("discount", discount),
        average=average,
        goal=[bool(ends) for _, ends in graph.nodes(data="goal")] if goal is None else goal,
        max_length=own.get("max_length"),
        available=available,
        state_labels=[state_label(graph, node) for node in graph],
        action_labels=actions,
    )
