"""Any two options of `solve` agree with an independent cvxpy model, or are refused by name."""

import warnings

import cvxpy as cp
import numpy as np
import pytest

import occufrl as oc
from covering import concrete, label, pairwise
from domains import DOMAINS, polytope_of, program
from occufrl.polytopes.geometry.base import Geometry
from step_options import REGULARIZERS, objective_of, penalty

AXES = {
    "domain": list(DOMAINS),
    "regularizer": list(REGULARIZERS),
    "forbidden": [None, "forbidden"],
    "previous": [None, "step", "table"],
    "budgets": [0, 1, 2],
    "objective": [None, *oc.objectives.__all__],
    "eta": ["number", "by state", "by pair"],
}


def refusal(case):
    """What the message must say, for the combinations that have no meaning."""
    if case["eta"] == "by pair" and not REGULARIZERS[case["regularizer"]]._separable:
        return "one weight, and one eta, for all the actions"
    if case["previous"] == "table" and DOMAINS[case["domain"]].on == "triples":
        return "a table has no triples"
    return None


def test_every_polytope_and_geometry_has_an_example():
    polytopes = {name: polytope_of(name) for name in DOMAINS}
    geometries = (one._geometry(DOMAINS[name].on == "triples") for name, one in polytopes.items())
    assert {type(one) for one in polytopes.values()} == concrete(oc.polytopes.Polytope)
    assert {type(one) for one in geometries} == concrete(Geometry)


def coordinates(step, domain, entries):
    """z of a step, in the order of the independent model."""
    if domain.on == "pairs":
        return step.occupancy.take(entries)
    layout, rows = domain.mdp.layout, np.zeros(domain.kernel.shape)
    if layout.has_cycles:
        rows[:] = np.reshape(step.transitions, rows.shape)
    else:
        for h, layer in enumerate(step.transitions):
            rows[layout.layer(h), :, layout.layer(h + 1)] = layer
        rows[layout.layer(layout.horizon - 1), :, 0] = 1
    return (step.occupancy[:, :, None] * rows).take(entries)


def slopes_at(previous, name, domain, rates):
    """∇ψ/η at the earlier step, on the whole polytope, by the places of its entries."""
    whole = program(domain, np.zeros(rates.shape, dtype=bool))
    z = cp.Variable(len(whole.pairs), value=coordinates(previous, domain, whole.entries))
    psi = penalty(name, z, whole.pairs // rates.shape[1], 1 / rates.take(whole.pairs))
    return dict(zip(whole.entries, psi.grad[z].toarray().ravel(), strict=True))


@pytest.mark.parametrize("case", pairwise(AXES, lambda case: not refusal(case)), ids=label)
def test_a_step_agrees_with_an_independent_model(case):
    domain, polytope = DOMAINS[case["domain"]], polytope_of(case["domain"])
    name, shape, rng = case["regularizer"], domain.mdp.layout.shape, np.random.default_rng(1)
    losses, other, *costs = rng.random((4, *shape))
    by = {"number": (), "by state": (shape[0], 1), "by pair": shape}[case["eta"]]
    rates = np.broadcast_to(rng.uniform(1, 3, by), shape)
    forbidden = domain.forbidden & bool(case["forbidden"])
    given = np.where(forbidden, np.inf, losses)
    options = {"eta": rates if by else rates[0, 0], "regularizer": REGULARIZERS[name]}

    model = program(domain, forbidden)
    total = cp.sum(cp.multiply(losses, model.q))
    total += penalty(name, model.z, model.pairs // shape[1], 1 / rates.take(model.pairs))
    if case["previous"]:
        earlier = oc.solve(polytope, other, eta=2, on=domain.on)
        options["previous"] = earlier if case["previous"] == "step" else earlier.occupancy
        slopes = slopes_at(earlier, name, domain, rates)
        total -= np.array([slopes[entry] for entry in model.entries]) @ model.z
    if case["objective"]:
        options["objective"] = objective_of(case["objective"], shape)
        total += options["objective"].to_cvxpy(model.q)
    # A policy that minds the costs shows that their limits can be met together.
    thrifty = oc.solve(polytope, np.where(forbidden, np.inf, sum(costs)), eta=3).occupancy
    budgets = [oc.Budget(cost, (cost * thrifty).sum()) for cost in costs[: case["budgets"]]]
    within = [cp.sum(cp.multiply(one.cost, model.q)) <= one.limit for one in budgets]

    if message := refusal(case):
        with pytest.raises(oc.InputError, match=message):
            oc.solve(polytope, given, on=domain.on, constraints=budgets, **options)
        return
    with warnings.catch_warnings(action="error"):
        step = oc.solve(polytope, given, on=domain.on, constraints=budgets, **options)
    reference = cp.Problem(cp.Minimize(total), model.constraints + within)
    with warnings.catch_warnings(action="ignore"):
        reference.solve(solver="CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    assert not step.occupancy[forbidden].any()
    ours, theirs = step.occupancy, model.q.value
    if name == "states":  # it fixes the states' masses, and need not fix the policy
        ours, theirs = ours.sum(axis=1), theirs.sum(axis=1)
    # An answer that is held to a gap of 1e-6 is right to about its square root.
    np.testing.assert_allclose(ours, theirs, atol=1e-3 if step.residual is None else 1e-4)
