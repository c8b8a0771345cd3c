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


def _adversary(labels: str, public: str = "") -> Callable[[Any], Parts]:
    return lambda one: dict(zip(labels.split(), one._made_of(), strict=True)) | _public(public)(one)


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
    adversaries.Fixed: Description("Fixed", _adversary("_table")),
    adversaries.Bernoulli: Description("Bernoulli", _adversary("_means", "length")),
    adversaries.Switching: Description("Switching", _adversary("_tables _every _after")),
    adversaries.Given: Description("Given", _adversary("_tables", "length")),
    adversaries.Drifting: Description("Drifting", _adversary("_tables _every")),
    adversaries.Corrupted: Description(
        "Corrupted", _adversary("_honest _budget _replacement", "length")
    ),
    adversaries.Gap: Description("Gap", _adversary("_means", "length means")),
    adversaries.LowerBound: Description("LowerBound", _adversary("_means", "length means")),
    adversaries.Function: Description("Function", _adversary("_function _random")),
    adversaries.Reactive: Description("Reactive", _adversary("_table _strength")),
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
