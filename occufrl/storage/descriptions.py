"""What the library's own objects consist of, for their digests.

Each row gives a class's stored name, and its parts under their stored labels. Those strings are
version 1 of the digests and never change, whatever the classes and their attributes are called.
An attribute that no row mentions, such as a cache, does not count.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from occufrl import adversaries
from occufrl.confidence import ConfidenceSet
from occufrl.environments.environment import Environment, Outcomes
from occufrl.estimators import AggregateWeighting, ImportanceWeighting
from occufrl.learners import Adaptive, History
from occufrl.models import layers
from occufrl.models.episode import Episode
from occufrl.models.factored import FactoredMDP
from occufrl.models.features import Features
from occufrl.models.layout import Layout
from occufrl.models.stationary import StationaryLayout, StationaryMDP
from occufrl.polytopes import BoxPolytope, ConfidencePolytope, L1Polytope, OccupancyPolytope, Plan
from occufrl.polytopes.cyclic import CyclicPolytope
from occufrl.regularizers import CausalEntropy, Euclidean, LogBarrier, OnStates, Shannon, Tsallis
from occufrl.regularizers.base import WeightedSum
from occufrl.solving import Budget, Network, Point, RowSets, Step

Parts = dict[str, Any]


class Description(NamedTuple):
    """A class's stored name, and the function that gives an instance's parts by label."""

    name: str
    parts: Callable[[Any], Parts]


def _public(names: str) -> Callable[[Any], Parts]:
    return lambda value: {name: getattr(value, name) for name in names.split()}


def _bernoulli(one: adversaries.Bernoulli) -> Parts:
    return {"_means": one._means, "length": one.length}


def _with_means(one: adversaries.Gap | adversaries.LowerBound) -> Parts:
    return _bernoulli(one) | {"means": one.means}


def _switching(one: adversaries.Switching) -> Parts:
    return {"_tables": one._tables, "_every": one._every, "_after": one._after}


def _corrupted(one: adversaries.Corrupted) -> Parts:
    corruption = {"_budget": one._budget, "_replacement": one._replacement}
    return {"_honest": one._honest, "length": one.length} | corruption


def _confidence_polytope(polytope: ConfidencePolytope) -> Parts:
    layout = polytope.layout
    no_flow = sparse.csr_array((layout.available.size, layout.n_states))
    inside = layers.join("transitions", polytope.transitions(no_flow), layout)
    return _public("layout network row_sets")(polytope) | {
        "_inside": inside,
        "_entries": np.flatnonzero(layers.per_entry(inside, polytope.reachable.ravel())),
        "_dense": polytope._dense,
    }


def _confidence_set(one: ConfidenceSet) -> Parts:
    state = one.get_state()
    parts = _public("layout kind delta log_term epoch polytope")(one) | {
        "_counts": state["counts"],
        "_counts_used": state["counts_used"],
        "_widths": one.widths,
        "_width": one._width,
        "_width_scale": one._width_scale,
        "_support": one._support,
        "_centre": one._centre,
        "_until_rebuild": one._until_rebuild,
    }
    return parts | ({"_bounds": one._bounds} if one.kind == "box" else {})


def _step(step: Step) -> Parts:
    state = step.get_state()
    figures = _public("polytope point gap residual violation iterations solver")(step)
    return figures | {"_shift": state["shift"], "_budget_units": state["units"]}


def _plan(plan: Plan) -> Parts:
    kernel = {"_polytope": plan._polytope, "_rows": plan._rows}
    return _public("value policy occupancy")(plan) | kernel


def _episode(episode: Episode) -> Parts:
    return _public("states actions losses all_losses")(episode) | {"_valid_for": None}


#: Objects that count by a word and then by these public attributes, in order.
SEQUENCES: dict[type, tuple[str, str]] = {
    Environment: ("environment", "mdp losses outcomes"),
    FactoredMDP: ("factored model", "layout _vectors _arrivals"),
    Features: ("features", "function horizon example stationary"),
    StationaryMDP: ("stationary model", "layout kernel _max_length"),
    StationaryLayout: ("stationary layout", "initial available discount at_goal"),
    Layout: ("layout", "layer_sizes initial available"),
    Outcomes: ("sequence", "start next_state probability loss"),
    RowSets: ("sequence", "lower upper radius"),
    Network: (
        "sequence",
        "layers first_pair owner initial out_start out_state out_probability in_start in_pair "
        "in_probability dense pairs",
    ),
    Point: (
        "sequence",
        "policy log_policy log_mass occupancy multipliers log_transitions budget_multipliers",
    ),
    History: ("sequence", "layout rounds since_restart total estimate tally step confidence"),
}

#: Objects that count by their labelled parts.
OBJECTS: dict[type, Description] = {
    adversaries.Fixed: Description("Fixed", lambda one: {"_table": one._table}),
    adversaries.Bernoulli: Description("Bernoulli", _bernoulli),
    adversaries.Switching: Description("Switching", _switching),
    adversaries.Given: Description(
        "Given", lambda one: {"_tables": one._tables, "length": one.length}
    ),
    adversaries.Drifting: Description(
        "Drifting", lambda one: {"_tables": one._tables, "_every": one._every}
    ),
    adversaries.Corrupted: Description("Corrupted", _corrupted),
    adversaries.Gap: Description("Gap", _with_means),
    adversaries.LowerBound: Description("LowerBound", _with_means),
    adversaries.Function: Description(
        "Function", lambda one: {"_function": one._function, "_random": one._random}
    ),
    adversaries.Reactive: Description(
        "Reactive", lambda one: {"_table": one._table, "_strength": one._strength}
    ),
    Shannon: Description("Shannon", _public("")),
    Tsallis: Description("Tsallis", _public("alpha")),
    LogBarrier: Description("LogBarrier", _public("")),
    Euclidean: Description("Euclidean", _public("")),
    CausalEntropy: Description("CausalEntropy", _public("")),
    OnStates: Description("OnStates", _public("regularizer")),
    WeightedSum: Description("WeightedSum", lambda one: {"_parts": one._terms()}),
    Budget: Description("Budget", _public("cost limit")),
    ImportanceWeighting: Description("ImportanceWeighting", _public("gamma baseline")),
    AggregateWeighting: Description("AggregateWeighting", _public("gamma baseline")),
    Adaptive: Description("Adaptive", _public("rule")),
    OccupancyPolytope: Description("OccupancyPolytope", _public("mdp layout network row_sets")),
    CyclicPolytope: Description("CyclicPolytope", _public("mdp")),
    BoxPolytope: Description("BoxPolytope", _confidence_polytope),
    L1Polytope: Description("L1Polytope", _confidence_polytope),
    ConfidenceSet: Description("ConfidenceSet", _confidence_set),
    Step: Description("Step", _step),
    Plan: Description("Plan", _plan),
    Episode: Description("Episode", _episode),
}
