"""Node-link JSON and GraphML. Neither holds every label as it is, so both are helped along.

In JSON, a list stands for a tuple in a node's id and in `state`, `action` and `actions`. If an id
would hold a tuple within a tuple, ids are text and `state` holds the labels. GraphML has only text
for ids, and no lists. So `state` holds every label, lists are JSON text, and so is each attribute
named in the graph's `json_attributes`. A file without `occufrl_version` is of version 1.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import networkx as nx

from occufrl.environments import files
from occufrl.environments.labels import from_json, plain, to_json
from occufrl.environments.model_file import check_version
from occufrl.errors import InputError

# A layered model needs no later version than this, so earlier releases can still read it.
_LAYERED_VERSION = 2
_LABELS = ("state", "action", "actions")


def write_json(graph: nx.MultiDiGraph, path: Path) -> None:
    # networkx reads a list back as a tuple in an edge's ends, but not a list within a list.
    nested = any(
        isinstance(part, tuple) for node in graph if isinstance(node, tuple) for part in node
    )
    data = nx.node_link_data(_storable(graph, text_ids=nested), edges="edges")
    path.write_text(json.dumps(data, ensure_ascii=False, default=to_json), encoding="utf-8")


def from_node_link(data: Any, path: Path) -> nx.MultiDiGraph:
    try:
        if not data.get("directed", True):
            raise InputError(f"{path} holds an undirected graph; transitions need a direction")
        graph = nx.MultiDiGraph()
        graph.graph.update(data.get("graph", {}))
        check_version(path, graph.graph.get("occufrl_version", 1))
        graph.add_nodes_from((from_json(node.pop("id")), node) for node in data["nodes"])
        for edge in data["edges" if "edges" in data or "links" not in data else "links"]:
            ends = from_json([edge.pop("source"), edge.pop("target")])
            for end in ends:
                if end not in graph:
                    raise InputError(f"{path} has an edge at {end!r}, which is not among its nodes")
            graph.add_edges_from([(*ends, None, edge)])
    except InputError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path} is not node-link JSON, with 'nodes' and 'edges': {problem}"
        ) from None
    return _with_labels(graph)


def write_graphml(graph: nx.MultiDiGraph, path: Path) -> None:
    states = _storable(graph, text_ids=True)
    graph = nx.create_empty_copy(states)
    # An edge's key becomes its id, which GraphML wants to be unique in the whole file.
    graph.add_edges_from((u, v, k, data) for k, (u, v, data) in enumerate(states.edges(data=True)))
    types: dict[str, set[type]] = {key: set() for key in (*_LABELS, "name")}
    for attributes in _attributes(graph):
        for key in attributes.keys() & types:
            value = attributes[key]
            survives = not isinstance(value, str) or (value and value.isprintable())
            types[key].add(type(value) if survives else object)
    encoded = [key for key, found in types.items() if found not in ({str}, {int}, set())]
    for attributes in _attributes(graph):
        for key, value in attributes.items():
            if key in encoded or isinstance(value, list):
                attributes[key] = json.dumps(value)
    graph.graph["json_attributes"] = " ".join(encoded)
    nx.write_graphml(graph, path)


def read_graphml(path: Path) -> nx.MultiDiGraph:
    with files.decoding(f"{path} is not valid GraphML"):
        # With keys that never collide, edges that share an id all stay.
        graph = nx.read_graphml(path, force_multigraph=True, edge_key_type=lambda _: object())
        check_version(path, graph.graph.get("occufrl_version", 1))
        for node in graph:
            graph.nodes[node].update(graph.graph["node_default"] | graph.nodes[node])
        for *_, attributes in graph.edges(data=True):
            attributes.update(graph.graph["edge_default"] | attributes)
        encoded = {"actions", *graph.graph.get("json_attributes", "").split()}
        for attributes in _attributes(graph):
            for key, value in attributes.items():
                if isinstance(value, str) and key in (*encoded, "reward", "loss", "cost"):
                    attributes[key] = json.loads(value)
    return _with_labels(graph)


def _attributes(graph: nx.MultiDiGraph) -> Iterator[dict[str, Any]]:
    yield graph.graph
    yield from (attributes for _, attributes in graph.nodes(data=True))
    yield from (attributes for *_, attributes in graph.edges(data=True))


def _storable(graph: nx.MultiDiGraph, *, text_ids: bool) -> nx.MultiDiGraph:
    """A copy whose labels are JSON values. With text for ids, `state` keeps each label."""
    graph = graph.copy()
    graph.graph.setdefault("occufrl_version", _LAYERED_VERSION)
    if text_ids:
        for node, attributes in graph.nodes(data=True):
            attributes.setdefault("state", node)
        ids = [str(plain(node)) for node in graph]
        if len(set(ids)) < len(ids) or not all(text and text.isprintable() for text in ids):
            ids = [str(row) for row in range(len(ids))]
        graph = nx.relabel_nodes(graph, dict(zip(graph, ids, strict=True)))
    for attributes in _attributes(graph):
        for key in attributes.keys() & _LABELS:
            value = attributes[key]
            attributes[key] = to_json(tuple(value) if key == "actions" else value)
    return graph


def _with_labels(graph: nx.MultiDiGraph) -> nx.MultiDiGraph:
    for attributes in _attributes(graph):
        for key in attributes.keys() & _LABELS:
            attributes[key] = from_json(attributes[key])
    return graph
