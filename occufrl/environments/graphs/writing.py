"""An environment as a graph with one edge an outcome, so two losses of a transition make two.

On layers, a node is its label, or (layer, label) where layers share labels, and has its `layer`.
The graph's `stationary` is dropped on reading if an edit has made the layers differ. With cycles,
a node has `initial` and `goal`, and the graph `discount`, and perhaps `max_length` or `average`.
"""

from collections.abc import Sequence
from typing import Any

import networkx as nx
import numpy as np

from occufrl._inputs import Floats
from occufrl.models import graphs
from occufrl.models.layered import MDP

#: The first versions of the formats that hold a `StationaryMDP`, and one with the average reward.
CYCLIC_VERSION, AVERAGE_VERSION = 3, 4


def to_graph(mdp: MDP, means: Floats, outcomes: Sequence[Any]) -> nx.MultiDiGraph:
    """`outcomes` has the arrays of an `Outcomes`, and `means` the mean losses."""
    layout = mdp.layout
    if layout.has_cycles:
        graph = nx.create_empty_copy(mdp.to_networkx())
        graph.graph["occufrl_version"] = AVERAGE_VERSION if layout.average else CYCLIC_VERSION
    else:
        graph = graphs.graph_of_states(layout)
    nodes = list(graph)
    start, targets, probabilities, losses = (array.tolist() for array in outcomes)
    for state, action in np.argwhere(layout.available & ~layout.at_goal[:, None]).tolist():
        row = (state * layout.n_actions + action) % (len(start) - 1)
        entries, mean = range(start[row], start[row + 1]), float(means[state, action])
        following = 0 if layout.has_cycles else layout.offsets[layout.state_layers[state] + 1]
        if following == layout.n_states:
            lottery = [[probabilities[t], losses[t]] for t in entries if losses]
            certain = all(loss == mean for _, loss in lottery)
            graph.nodes[nodes[state]].setdefault("loss", []).append(mean if certain else lottery)
            continue
        for t in entries:
            graph.add_edge(
                nodes[state],
                nodes[following + targets[t]],
                action=layout.action_labels[action],
                probability=probabilities[t],
                loss=losses[t] if losses else mean,
            )
    return graph
