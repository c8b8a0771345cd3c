"""Graphs of environments without a horizon: weighted ones, and those that we have saved."""

from typing import Any

import networkx as nx
import numpy as np

from occufrl import _inputs
from occufrl.environments.environment import Environment, Outcomes, stored_reward_map
from occufrl.errors import InputError
from occufrl.models.graphs import read_edge
from occufrl.models.stationary import StationaryMDP

#: The first version of the graph formats that holds a `StationaryMDP`.
VERSION = 3


def with_an_action_an_edge(graph: Any) -> nx.MultiDiGraph:
    """A weighted graph as a model. Action k takes a node's k-th edge, and costs its weight."""
    if nx.get_edge_attributes(graph, "probability"):
        raise InputError(
            "the edges have a 'probability' but no 'action'; give them both or neither"
        )
    valued = any({"weight", "reward", "loss", "cost"} & set(e) for *_, e in graph.edges(data=True))
    model = nx.MultiDiGraph()
    model.graph.update(graph.graph)
    model.add_nodes_from(graph.nodes(data=True))
    for node in graph:
        for action, (_, target, given) in enumerate(graph.edges(node, data=True)):
            edge = {**given, "action": action, "probability": 1.0} | ({} if valued else {"cost": 1})
            if "weight" in edge and not edge.keys() & {"reward", "loss", "cost"}:
                edge["cost"] = edge.pop("weight")
            model.add_edges_from([(node, target, None, edge)])
    if not model.number_of_edges():
        raise InputError("the graph has no edge")
    return model


def to_saved_graph(env: Environment, mdp: StationaryMDP, outcomes: Outcomes) -> nx.MultiDiGraph:
    """One edge an outcome, with its loss."""
    graph, layout = nx.create_empty_copy(mdp.to_networkx()), mdp.layout
    graph.graph.update({f"reward_{key}": value for key, value in vars(env.reward_map).items()})
    graph.graph.update(name=env.name, occufrl_version=VERSION)
    nodes, pairs = list(graph), np.repeat(np.arange(env.losses.size), np.diff(outcomes.start))
    losses = outcomes.loss if len(outcomes.loss) else env.losses.take(pairs)
    columns = pairs, outcomes.next_state, outcomes.probability, losses
    for pair, target, chance, loss in zip(*(column.tolist() for column in columns), strict=True):
        state, action = divmod(pair, layout.n_actions)
        if not mdp.at_goal[state]:
            label = layout.action_labels[action]
            graph.add_edge(nodes[state], nodes[target], action=label, probability=chance, loss=loss)
    return graph


def from_saved_graph(graph: Any, name: str) -> Environment:
    """The inverse of `to_saved_graph`."""
    mdp = StationaryMDP.from_networkx(graph)
    row_of = {node: row for row, node in enumerate(graph)}
    column_of = {action: column for column, action in enumerate(mdp.layout.action_labels)}
    entries = []
    for edge in graph.edges(data=True):
        source, action, target, chance = read_edge(*edge)
        loss = _inputs.number(f"the loss of the edge {source!r} -> {target!r}", edge[2].get("loss"))
        entries.append(
            (row_of[source] * mdp.n_actions + column_of[action], row_of[target], chance, loss)
        )
    pair, following, chances, losses = map(
        np.array, zip(*sorted(entries, key=lambda e: e[:2]), strict=True)
    )
    starts = np.searchsorted(pair, np.arange(mdp.kernel.shape[0] + 1))
    outcomes = Outcomes.of(starts, following, chances, losses)
    stored = (graph.graph.get(f"reward_{key}") for key in ("best", "span", "at_end"))
    means = outcomes.mean_losses().reshape(mdp.layout.shape)
    return Environment(
        mdp, means, reward_map=stored_reward_map(*stored), name=name, outcomes=outcomes
    )
