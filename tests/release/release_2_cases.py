"""The inputs from which release 0.2.0 made the files that `tests/stored/release-2.txt` lists.

Those files are evidence, so nothing writes them again. A case here never changes.
"""

import numpy as np
from scipy import sparse

import occufrl as oc
from release_cases import _KERNEL, BUDGET, LOSSES, MDP

_START = [0.75, 0.25, 0.0]
_LABELS = {"state_labels": ["low", 1, ("high", 2)], "action_labels": ["wait", "go"]}
DISCOUNTED = oc.StationaryMDP(_KERNEL, _START, discount=0.75, **_LABELS)
TO_GOAL = oc.StationaryMDP(_KERNEL, _START, goal=[("high", 2)], **_LABELS)
BOUNDED = oc.StationaryMDP(_KERNEL, _START, goal=[("high", 2)], max_length=40, **_LABELS)
REPEATED = oc.LayeredMDP.from_stationary(
    sparse.csr_array(_KERNEL.reshape(6, 3)), horizon=3, initial=_START
)

_FUEL = {"fuel": BUDGET.cost}
_SCALE = oc.environments.RewardMap(best=4.0, span=8.0)
_ONCE = LOSSES[:3] * [[1], [1], [0]]
#: The stem of a stored model, and the environment that was saved there in each format.
MODELS = {
    "layered": oc.Environment(MDP, LOSSES, reward_map=_SCALE, name="steps", costs=_FUEL),
    "repeated": oc.Environment(REPEATED, LOSSES, name="sparse"),
    "discounted": oc.Environment(DISCOUNTED, LOSSES[:3], reward_map=_SCALE, name="endless"),
    "goal": oc.Environment(TO_GOAL, _ONCE, name="to the top", costs={"fuel": _ONCE / 2}),
    "bounded": oc.Environment(BOUNDED, _ONCE, name="in time"),
}

_UNKNOWN = {"transitions": "unknown", "width_scale": 0.02}
_KEPT = {"constraints": [BUDGET], "width_scale": 0.02, "bonus_scale": 0.1}
_ON_MDP = {
    **{name: (name, {}) for name in ("ada-ftrl", "ada-po", "ucbvi", "q-ucb")},
    **{f"{name}-unknown": (name, _UNKNOWN) for name in ("ada-ftrl", "ada-po")},
    "psrl": ("psrl", {"seed": 3}),
    "opt-cmdp": ("opt-cmdp", _KEPT),
    "dope": ("dope", _KEPT | {"safe_policy": np.tile([1.0, 0.0], (9, 1))}),
    "ada-ftrl-full": ("ada-ftrl", {"feedback": "full", "regularizer": oc.Tsallis(0.5)}),
    "ada-ftrl-aggregate": ("ada-ftrl", {"feedback": "aggregate"}),
    "ada-ftrl-budget": ("ada-ftrl", {"constraints": [BUDGET]}),
    "ftrl-causal": ("ftrl", {"regularizer": oc.CausalEntropy(), "eta": 0.25}),
    "ftrl-on-states": ("ftrl", {"regularizer": oc.OnStates(oc.Shannon()) + oc.Shannon(), "eta": 1}),
    "o-reps-share": ("o-reps", {"share": 0.125}),
    "uob-reps-pooled": ("uob-reps", {"pooled": True, "kind": "beta"}),
}
#: The name of a stored file, and the learner, options, model and mean losses that made it.
LEARNERS = {key: (*recipe, MDP, LOSSES) for key, recipe in _ON_MDP.items()} | {
    f"{name}-{kind}": (name, {}, mdp, _ONCE)
    for name in ("ftrl", "o-reps", "ada-ftrl")
    for kind, mdp in (("discounted", DISCOUNTED), ("goal", TO_GOAL))
}

EXPERIMENT = {
    "source": oc.Environment(MDP, LOSSES),
    "learners": ["ada-ftrl", ("ada-ftrl", {"transitions": "unknown"})],
    "adversary": "bernoulli",
    "episodes": 1100,
    "seeds": 2,
}
TUNED = {**EXPERIMENT, "learners": ["ftrl"], "episodes": 200, "tune": True}
