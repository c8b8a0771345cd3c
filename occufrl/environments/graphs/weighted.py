"""Weighted graphs, such as road networks, in which each edge is an action."""

import re
from contextlib import suppress
from typing import Any

import networkx as nx

from occufrl.environments.warnings import listed, warn
from occufrl.errors import InputError

KINDS = ("reward", "loss", "cost")
_HOPS = "hops"
_LIKELY_WEIGHT = re.compile(
    "weight|cost|loss|reward|length|dist|time|duration|delay|latency|impedance|price|fare|toll|"
    r"(\b|_)(len|w|wt|km|miles|met(er|re)s|hours|min(ute)?s|sec(ond)?s)(\b|_)",
    re.IGNORECASE,
)


def with_an_action_an_edge(graph: Any, weight: Any, name: str) -> nx.MultiDiGraph:
    """A weighted graph as a model. Action k takes a node's k-th edge, and costs its weight."""
    if not graph.number_of_edges():
        raise InputError("the graph has no edge")
    attributes = dict.fromkeys(key for *_, edge in graph.edges(data=True) for key in edge)
    if "probability" in attributes:
        raise InputError(
            "the edges have a 'probability' but no 'action'; give them both or neither"
        )
    # Whoever names the weight has passed over the other attributes, such as a street's name.
    named = weight is not None
    if not named and not attributes.keys() & KINDS:
        weight = _usual_weight(attributes, name)
    if named and "oneway" in attributes and not graph.is_directed():
        warn(f"{name} is undirected, so the edge attribute 'oneway' is not used")
    model = nx.MultiDiGraph()
    model.graph.update(graph.graph)
    for node, given in graph.nodes(data=True):
        kept = {key: given[key] for key in given if not named or key in ("initial", "goal")}
        model.add_nodes_from([(node, kept)])
    for node in graph:
        for action, (_, target, given) in enumerate(graph.edges(node, data=True)):
            edge = {key: given[key] for key in given if not named and key != weight}
            if weight == _HOPS and weight not in attributes:
                edge["cost"] = 1
            elif weight is not None:
                edge["cost"] = _weight_of(node, target, given, weight, attributes)
            elif "weight" in edge and not edge.keys() & KINDS:
                edge["cost"] = edge.pop("weight")
            model.add_edges_from(
                [(node, target, None, edge | {"action": action, "probability": 1})]
            )
    return model


def _usual_weight(attributes: dict[Any, None], name: str) -> str:
    if "weight" in attributes:
        return "weight"
    if likely := [key for key in attributes if _LIKELY_WEIGHT.search(str(key))]:
        raise InputError(
            f"the edges of {name} have no 'weight', but have {', '.join(map(repr, likely))}; say "
            f"what an edge costs, as in --weight {likely[0]} (weight={likely[0]!r} in Python), "
            f"or count the edges with --weight {_HOPS}"
        )
    return _HOPS


def _weight_of(source: Any, target: Any, edge: Any, weight: Any, attributes: Any) -> Any:
    if weight not in edge:
        raise InputError(
            f"the edge {source!r} -> {target!r} has no attribute {weight!r}; the edges have "
            f"{listed(map(repr, attributes), len(attributes)) or 'none'}"
        )
    if isinstance(value := edge[weight], str):  # OSMnx saves every attribute as text
        with suppress(ValueError):
            return float(value)
    return value
