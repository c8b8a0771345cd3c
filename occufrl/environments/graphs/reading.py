"""Graphs that carry rewards or losses, and so are environments."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import networkx as nx
import numpy as np
from scipy import sparse

from occufrl import _inputs
from occufrl.environments.endings import Ending
from occufrl.environments.environment import Environment, Outcomes, RewardMap, stored_reward_map
from occufrl.environments.graphs.weighted import KINDS, with_an_action_an_edge
from occufrl.environments.graphs.writing import CYCLIC_VERSION
from occufrl.environments.start import read_start
from occufrl.environments.stationary import Transitions, build, checked_start, possible
from occufrl.environments.warnings import warn_of_discount, warn_of_penalties, warn_of_unused
from occufrl.errors import InputError
from occufrl.models import graphs
from occufrl.models.layered import LayeredMDP
from occufrl.models.stationary import StationaryMDP

_STRUCTURE = {"action", "probability", "id", "key"}
_OF_NODES = {"initial", "state", "layer", "actions"}
_OF_DRAWINGS = {"label", "name", "pos", "x", "y", "color", "size", "shape", "style", "width"}


def from_graph(
    graph: Any, name: str | None = None, *, ending: Ending, start: Any = None, weight: Any = None
) -> Environment:
    """A graph without cycles is layered as it is, unless it is to end other than by a horizon."""
    name = str(graph.name or name or "graph")
    has_actions = bool(nx.get_edge_attributes(graph, "action"))
    if has_actions and weight is not None:
        raise InputError(
            f"the edges of {name} have actions; leave out --weight (weight= in Python), and name "
            "the attribute 'cost'"
        )
    if weighted := not has_actions and (ending.goal is not None or weight is not None):
        graph = with_an_action_an_edge(graph, weight, name)
    if not graph.is_directed() or not graph:
        raise InputError(
            f"{name} must be a directed graph with some nodes; for shortest paths in an undirected "
            "one, give --goal (goal= in Python)"
        )
    kind, horizon, saved = _kind(graph), ending.horizon, "reward_span" in graph.graph
    asked = weighted or ending._replace(horizon=None).is_given
    version = graph.graph.get("occufrl_version", 1)
    if saved and _inputs.number("the format version", version) >= CYCLIC_VERSION:
        if ending.is_given or start is not None:
            raise InputError(
                f"{name} is a saved model; leave out --horizon, --discount, --goal, --average and "
                "--start"
            )
        return _saved_with_cycles(graph, name)
    if saved and asked:
        raise InputError(f"{name} is a saved model; leave out --discount, --goal and --average")
    layered = not asked and (nx.is_directed_acyclic_graph(graph) or saved)
    _warn_of_unused(graph, kind, name, _OF_NODES if layered or horizon else _OF_NODES | {"goal"})
    if layered:
        warn_of_discount(name, graph.graph)
        return _layered(graph, kind, name, horizon, start)

    ending = ending.with_stated(name, graph.graph | {"horizon": None})
    if ending.goal is None and horizon is None:
        ending = ending._replace(goal=[x for x, ends in graph.nodes(data="goal") if ends] or None)
    for node in nx.get_node_attributes(graph, kind):
        raise InputError(
            f"the node {node!r} has a {kind}; in a graph with cycles, put it on the node's edges"
        )
    if start is None:
        start = nx.get_node_attributes(graph, "initial") or None
    ending.require(name if weighted else f"{name} has a cycle, and", has_start=start is not None)
    if not graph.number_of_edges():
        raise InputError(f"{name} has no edge; give it some, with an 'action' and a 'probability'")
    transitions = _transitions(list(_edges(graph, kind)), kind, list(graph))
    initial = checked_start(transitions, start, ending, name)
    return build(transitions, initial, ending, name, has_dead_ends=weighted)


def _transitions(
    entries: list[tuple[Any, ...]], kind: str, nodes: list[Any], actions: Sequence[Any] = ()
) -> Transitions:
    """From entries like those of `_edges`. The actions default to those that they name."""
    sources, played, targets, probability, value = zip(*entries, strict=True)
    actions = actions or list(dict.fromkeys(played))
    return Transitions(
        graphs.positions(sources, nodes),
        graphs.positions(played, actions),
        graphs.positions(targets, nodes),
        np.array(probability),
        np.array(value) if kind == "reward" else 0.0 - np.array(value),
        nodes,
        actions,
    )


def _saved_with_cycles(graph: Any, name: str) -> Environment:
    mdp = StationaryMDP.from_networkx(graph)
    entries = []
    for source, target, edge in graph.edges(data=True):
        loss = _inputs.number(f"the loss of the edge {source!r} -> {target!r}", edge.get("loss"))
        entries.append((*graphs.read_edge(source, target, edge), loss))
    moves = _transitions(entries, "loss", list(graph), mdp.layout.action_labels).in_order()
    starts = np.searchsorted(moves.pair, np.arange(mdp.kernel.shape[0] + 1))
    outcomes = Outcomes.of(starts, moves.next_state, moves.probability, 0.0 - moves.reward)
    stored = (graph.graph.get(f"reward_{key}") for key in ("best", "span", "at_end"))
    means = outcomes.mean_losses().reshape(mdp.layout.shape)
    return Environment(
        mdp, means, reward_map=stored_reward_map(*stored), name=name, outcomes=outcomes
    )


def _layered(graph: Any, kind: str, name: str, horizon: int | None, start: Any) -> Environment:
    nodes, sizes = graphs.ordered_nodes(graph)
    if horizon not in (None, len(sizes)):
        raise InputError(
            f"{name} has {len(sizes)} layers, so its horizon cannot be {horizon}; "
            "leave out --horizon (horizon= in Python)"
        )
    initial = None
    if start is not None or not nx.get_node_attributes(graph, "initial"):
        first = [graphs.state_label(graph, node) for node in nodes[: sizes[0]]]
        initial = read_start(start, first, name)
    layout = graphs.from_networkx(graph, initial).layout
    entries = list(_edges(graph, kind))
    for row, node in enumerate(nodes):
        attributes = graph.nodes[node]
        if row >= layout.offsets[-2]:
            actions = attributes.get("actions", layout.action_labels)
            entries += _endings(node, list(actions), attributes.get(kind, 0), kind)
        elif kind in attributes:
            raise InputError(
                f"the node {node!r} has a {kind} but is not in the last layer; put it on its edges"
            )
    given = _transitions(entries, kind, nodes, layout.action_labels)
    given = given._replace(state_labels=layout.state_labels, layers=layout.state_layers)
    kept = possible(given, name)
    pair, target, probability = kept.pair, kept.next_state, kept.probability
    if (given.reward == -np.inf).any():
        available = np.isin(np.arange(layout.available.size), pair).reshape(layout.shape)
        layout = layout._with(available=_inputs.frozen(available), stationary=False)
    if "reward_span" in graph.graph:
        loss = 0.0 - kept.reward
        reward_map = _stated_map(graph, kind, loss)
    else:
        reward_map = RewardMap.covering(kept.reward)
        loss = reward_map.loss(kept.reward)
        warn_of_penalties(name, kept.reward, kept.describe)
    moves = target != kept.state
    first_entry = np.searchsorted(pair, np.arange(layout.available.size + 1))
    within_layer = np.where(moves, target - layout.offsets[layout.state_layers[target]], 0)
    outcomes = Outcomes.of(first_entry, within_layer, probability, loss)
    means = outcomes.mean_losses()
    kernel = sparse.csr_array(
        (probability[moves], (pair[moves], target[moves])), (len(means), layout.n_states)
    )
    return Environment(
        LayeredMDP(layout, kernel),
        means.reshape(layout.shape),
        reward_map=reward_map,
        name=name,
        outcomes=None if np.array_equal(means[pair], loss) else outcomes,
    )


def _warn_of_unused(graph: Any, kind: str, name: str, of_nodes: set[str]) -> None:
    for owner, items, read in (
        ("edge", graph.edges(data=True), _STRUCTURE),
        ("node", graph.nodes(data=True), of_nodes),
    ):
        keys = {key for *_, attributes in items for key in attributes}
        unused = sorted(keys - read - _OF_DRAWINGS - {kind}, key=str)
        warn_of_unused(name, f"{owner} attribute", unused)


def _kind(graph: Any) -> str:
    """Which of reward, loss and cost the graph uses. With none, every reward is 0."""
    on_edges = {key for *_, attributes in graph.edges(data=True) for key in attributes}
    named = on_edges.union(*(attributes for _, attributes in graph.nodes(data=True)))
    kinds = [kind for kind in KINDS if kind in named]
    if len(kinds) > 1:
        raise InputError(f"the graph has both {kinds[0]!r} and {kinds[1]!r}; keep only one")
    if not kinds and (others := on_edges - _STRUCTURE):
        raise InputError(
            "the edges need the attributes 'action', 'probability' and one of 'reward', 'loss' "
            f"or 'cost'; rename or remove {', '.join(sorted(map(repr, others)))}. For shortest "
            "paths, give --goal and --weight (goal= and weight= in Python)"
        )
    return kinds[0] if kinds else "reward"


def _edges(graph: Any, kind: str) -> Iterator[tuple[Any, ...]]:
    """(source, action, target, probability, value). If any edge has a value, each needs one."""
    valued = any(kind in attributes for *_, attributes in graph.edges(data=True))
    for source, target, attributes in graph.edges(data=True):
        edge = f"the edge {source!r} -> {target!r}"
        if valued and kind not in attributes:
            raise InputError(f"{edge} has no attribute {kind!r}, as others do; give it one")
        value = attributes.get(kind, 0)
        for key in (kind, "probability"):
            if isinstance(attributes.get(key), bool | np.bool_):
                raise InputError(f"the {key} of {edge} is {attributes[key]}; it must be a number")
        if not (isinstance(value, float | np.floating) and math.isinf(value)):
            value = _inputs.number(f"the {kind} of {edge}", value)
        yield *graphs.read_edge(source, target, attributes), value


def _endings(
    node: Hashable, actions: list[Hashable], given: Any, kind: str
) -> Iterator[tuple[Any, ...]]:
    """What a node of the last layer earns, as edges to itself in the form of `_edges`."""
    what = f"the {kind} of the node {node!r}"
    values = given if isinstance(given, list | tuple | np.ndarray) else [given] * len(actions)
    if len(values) != len(actions):
        raise InputError(f"{what} must be one number, or one for each of its actions {actions}")
    for action, value in zip(actions, values, strict=True):
        lottery = _inputs.floats(what, value if isinstance(value, list | tuple) else [[1, value]])
        if lottery.shape[1:] != (2,) or np.isnan(lottery).any() or isinstance(value, bool):
            raise InputError(f"{what} must hold numbers or lists of [probability, {kind}]")
        yield from ((node, action, node, *outcome) for outcome in lottery.tolist())


def _stated_map(graph: Any, kind: str, loss: _inputs.Floats) -> RewardMap:
    if kind != "loss" or loss.min() < 0 or loss.max() > 1:
        raise InputError(
            "a graph with the attribute 'reward_span' must carry a 'loss' in [0, 1]; "
            "remove 'reward_span' to use other units"
        )
    return RewardMap(graph.graph.get("reward_best"), graph.graph["reward_span"])
