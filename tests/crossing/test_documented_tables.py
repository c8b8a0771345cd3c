"""The tables of what works with what say what the code does. Run this file to print them."""

import functools
import operator
from collections import defaultdict
from pathlib import Path

import cvxpy as cp
import numpy as np

import occufrl as oc
from domains import DOMAINS, polytope_of
from run_options import AXES, LEARNERS, MODELS, takes
from step_options import REGULARIZERS

PAGE = Path(__file__).parents[2] / "docs" / "models.md"
COLUMNS = {
    "Layers": ["known"],
    "Discount or goal": ["discounted", "goal", "bounded"],
    "Average": ["average"],
    **{
        f"{name}, {on}": [f"{kind}{sets} {on}" for sets in ("box", "ball")]
        for name, kind in (("Ω_t", ""), ("Discounted Ω_t", "discounted "))
        for on in ("pairs", "triples")
    },
}
ROWS = {
    "Shannon": ["shannon"],
    "Tsallis, the log barrier and sums": ["tsallis", "log-barrier", "sum"],
    "your own regularizer": ["own"],
    "Euclidean": ["euclidean"],
    "causal entropy": ["causal-entropy"],
    "`OnStates` alone": ["states"],
    "`OnStates` in a sum": ["states+pairs"],
}


def certified(name, derivative=False, **options):
    domain = DOMAINS[name]
    losses = np.random.default_rng(0).random(domain.mdp.layout.shape)
    options = {key: value(name) if key in LATE else value for key, value in options.items()}
    losses[options.pop("forbidden", [])] = np.inf
    try:
        step = oc.solve(polytope_of(name), losses, eta=2, on=domain.on, **options)
        if derivative:
            return "yes" if step.derivative(losses).any() else "zero"
    except oc.InputError:
        return "–"
    if any(map(callable, options.get("constraints", ()))):
        return "status" if step.residual is None else "residual"
    return "residual" if step.solver == "newton" and step.residual is not None else "gap"


def ones(name):
    return np.ones(DOMAINS[name].mdp.layout.shape)


def first_action_limited(name):
    free = oc.solve(polytope_of(name), 0 * ones(name), eta=1).occupancy[:, 0].sum()
    return [oc.Budget(ones(name) * [1, 0, 0], free / 2)]


FEATURES = {
    "an objective": {"objective": lambda name: oc.objectives.Distance(ones(name) / 9)},
    "budgets": {"constraints": first_action_limited},
    "`previous=`": {
        "previous": lambda name: oc.solve(polytope_of(name), ones(name), eta=1, on=DOMAINS[name].on)
    },
    "a loss of `np.inf`": {"forbidden": lambda name: DOMAINS[name].forbidden},
    "cvxpy constraints": {"constraints": lambda name: [lambda q: cp.sum(q[:, 0]) <= 0.2]},
    "the derivative": {"derivative": True},
}
LATE = {"objective", "constraints", "previous", "forbidden"}


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def table_of_steps():
    cases = {row: [{"regularizer": REGULARIZERS[one]} for one in own] for row, own in ROWS.items()}
    cases |= {row: [options] for row, options in FEATURES.items()}

    def cell(row, names):
        return " or ".join(sorted({certified(name, **one) for name in names for one in cases[row]}))

    rows = [[row, *(cell(row, names) for names in COLUMNS.values())] for row in cases]
    return markdown(["Step", *COLUMNS], rows)


def table_of_learners():
    groups = defaultdict(list)
    for learner in LEARNERS:
        models = [one for one in MODELS if takes(learner, "model", one)]
        feedback = [one for one in AXES["feedback"] if takes(learner, "feedback", one)]
        delay = "yes" if takes(learner, "delay", 2) else "–"
        name, _, unknown = learner.partition(":")
        groups[", ".join(models), ", ".join(feedback), delay].append(
            f"`{name}`" + "\\*" * bool(unknown)
        )
    rows = [[", ".join(names), *abilities] for abilities, names in groups.items()]
    return markdown(["Learner", "Models", "Feedback", "Delay"], rows)


def test_the_tables_leave_nothing_out():
    assert sorted(functools.reduce(operator.iadd, COLUMNS.values(), [])) == sorted(DOMAINS)
    assert sorted(functools.reduce(operator.iadd, ROWS.values(), [])) == sorted(REGULARIZERS)


def test_the_table_of_steps_is_true():
    assert f"\n\n{table_of_steps()}\n\n" in PAGE.read_text("utf-8")


def test_the_table_of_learners_is_true():
    assert f"\n\n{table_of_learners()}\n" in PAGE.read_text("utf-8")


if __name__ == "__main__":
    print(table_of_steps(), table_of_learners(), sep="\n\n")
