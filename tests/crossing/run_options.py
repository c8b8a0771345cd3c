"""The options of a run, taken from the library's registries, and one small model of each kind."""

import tempfile
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import occufrl as oc
from occufrl.learners import learner_names, learner_options
from occufrl.learners.feedback import FEEDBACK

EPISODES = 6
TABLE = """state,action,next_state,probability,reward,fuel
low,wait,low,0.5,-3,0
low,wait,high,0.25,-3,0
low,wait,top,0.25,-2,0
low,go,high,0.75,-1,1
low,go,top,0.25,-1,1
high,wait,low,0.5,-2,0
high,wait,top,0.5,-4,0
high,go,top,1,0,1
top,wait,low,1,-1,0
top,go,high,1,-2,1
"""
MODELS = {
    "layered": {"horizon": 3},
    "bandit": {"horizon": 1},
    "discounted": {"discount": 0.6},
    "goal": {"goal": "top"},
    "average": {"average": True},
}
LIMIT = 0.25


def adversary_names():
    with pytest.raises(oc.InputError) as refusal:
        oc.adversaries.make_adversary("?", oc.load("random"), episodes=1)
    return str(refusal.value).rpartition(": ")[2].rstrip(".").split(", ")


#: A learner that may or may not know the transitions is listed in both forms.
LEARNERS = [
    f"{name}{form}"
    for name in learner_names()
    for form in ["", ":transitions=unknown"][: 1 + ("transitions" in learner_options(name))]
]
AXES = {
    "model": [*MODELS, "factored"],
    "adversary": adversary_names(),
    "feedback": list(FEEDBACK),
    "delay": [0, 2],
    "budgets": [False, True],
    "features": [False, True],
}


@cache
def environment(model):
    if model == "factored":
        return oc.load("low-rank", horizon=2, states=3, actions=2, dimension=2)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "table.csv")).write_text(TABLE)
        return oc.load(path, start="low", costs=["fuel"], **MODELS[model])


def budgets_of(case):
    env = environment(case["model"])
    # A factored model has no cost column, so its second action costs 1.
    cost = env.costs.get("fuel", np.resize([0.0, 1.0], env.mdp.layout.shape))
    return [oc.Budget(cost, LIMIT)] * case["budgets"]


def features_of(case):
    """Fewer features than pairs, so that the estimate is not the tabular one."""
    shape = environment(case["model"]).mdp.layout.shape
    return np.random.default_rng(0).dirichlet([1, 1], shape)


def spelt(learner, case):
    """The learner as the command takes it, with the options that the case needs."""
    name, _, own = learner.partition(":")
    options = [own] * bool(own) + [f"feedback={case['feedback']}"] * (case["feedback"] != "bandit")
    if case["budgets"] and "safe_policy" in learner_options(name):
        options.append("safe_policy=wait")
    return f"{name}:{','.join(options)}".rstrip(":")


def play(learner, case, episodes=EPISODES):
    """The run, or the `InputError` with which it was refused before any episode."""
    env, made = environment(case["model"]), None
    name, options = oc.experiments.grid.parse_named(spelt(learner, case))
    if case["budgets"] and "constraints" in learner_options(name):
        options["constraints"] = budgets_of(case)
    if case["features"]:
        options["features"] = features_of(case)
    try:
        adversary = oc.adversaries.make_adversary(case["adversary"], env, episodes=episodes)
        made = oc.make_learner(name, env.mdp, episodes=episodes, **options)
        scored = {"constraints": budgets_of(case) or None, "delay": case["delay"]}
        with warnings.catch_warnings(action="error"):
            return oc.run(made, env.mdp, adversary, episodes=episodes, **scored)
    except oc.InputError as refusal:
        assert made is None or made.rounds == 0, f"refused in mid-run: {refusal}"
        return refusal


def works(learner, case):
    return isinstance(play(learner, case, episodes=2), oc.Run)


PLAIN = {
    "model": "bandit",
    "adversary": "fixed",
    "feedback": "bandit",
    "delay": 0,
    "budgets": False,
    "features": False,
}


@cache
def takes(learner, axis, option):
    """Whether the option works alone, with the feedback or the budgets that the learner needs."""
    needs = [{}, {"feedback": "full"}, {"budgets": True}]
    model = "layered" if axis != "model" and takes(learner, "model", "layered") else "bandit"
    return any(works(learner, PLAIN | {"model": model} | need | {axis: option}) for need in needs)
