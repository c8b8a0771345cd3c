"""The layers, by each library's own gradient checker. `make test-autodiff` runs these."""

from importlib import import_module

import numpy as np
import pytest

import occufrl as oc

pytestmark = pytest.mark.autodiff

MDP = oc.load("random", horizon=3, states=2, actions=2).mdp
POLYTOPE = oc.OccupancyPolytope(MDP)
LOSSES = np.random.default_rng(0).random((2, *MDP.layout.shape))
EFFORT = np.tile([0.0, 1.0], (MDP.n_states, 1))
OPTIONS = {
    "shannon": {},
    "causal": {"regularizer": oc.CausalEntropy()},
    "budget": {"regularizer": "tsallis", "constraints": [oc.Budget(EFFORT, 0.5)]},
    "objective": {"objective": oc.objectives.Distance(EFFORT)},
}


def expected(**options):
    return np.array([oc.solve(POLYTOPE, table, eta=2.0, **options).occupancy for table in LOSSES])


@pytest.fixture
def torch():
    return import_module("torch")


@pytest.fixture
def jax():
    module = import_module("jax")
    module.config.update("jax_enable_x64", True)
    return module


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_torch_checks_the_gradients(torch, options):
    from occufrl.autodiff.torch import OccupancyLayer

    layer = OccupancyLayer(POLYTOPE, eta=2.0, **options)
    losses = torch.tensor(LOSSES, requires_grad=True)
    assert np.array_equal(layer(losses).detach().numpy(), expected(**options))
    assert torch.autograd.gradcheck(layer, losses, eps=1e-4, rtol=1e-5, check_forward_ad=True)


def test_torch_keeps_the_type_and_refuses_what_it_lacks(torch):
    from occufrl.autodiff.torch import OccupancyLayer

    layer = OccupancyLayer(POLYTOPE, eta=2.0)
    losses = torch.tensor(LOSSES[0], dtype=torch.float32, requires_grad=True)
    [gradient] = torch.autograd.grad(layer(losses).square().sum(), losses, create_graph=True)
    assert (gradient.dtype, gradient.shape) == (torch.float32, losses.shape)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        gradient.sum().backward()
    with pytest.raises(oc.InputError, match="n_states, n_actions"):
        layer(losses.T)


def columns(torch, derivative):
    """A Jacobian from a function that gives the derivative along one direction."""
    units = torch.eye(EFFORT.size, dtype=torch.float64).reshape(-1, *EFFORT.shape)
    return torch.stack([derivative(unit) for unit in units])


FIRST = {
    "jacobian": lambda t, f, x: t.autograd.functional.jacobian(f, x),
    "vectorized": lambda t, f, x: t.autograd.functional.jacobian(f, x, vectorize=True),
    "vectorized forward": lambda t, f, x: t.autograd.functional.jacobian(
        f, x, vectorize=True, strategy="forward-mode"
    ),
    "jvp": lambda t, f, x: columns(t, lambda v: t.autograd.functional.jvp(f, x, v)[1]),
    "vjp": lambda t, f, x: columns(t, lambda v: t.autograd.functional.vjp(f, x, v)[1]),
    "func.jacrev": lambda t, f, x: t.func.jacrev(f)(x),
    "func.jacfwd": lambda t, f, x: t.func.jacfwd(f)(x),
    "func.jvp": lambda t, f, x: columns(t, lambda v: t.func.jvp(f, (x,), (v,))[1]),
    "func.grad": lambda t, f, x: columns(t, lambda v: t.func.grad(lambda y: (f(y) * v).sum())(x)),
    "func.vmap": lambda t, f, x: t.func.vmap(t.func.jacrev(f), 2)(t.stack([1 - x, x], 2))[1],
}
SECOND = {
    "hessian": lambda t, f, x: t.autograd.functional.hessian(f, x),
    "vectorized": lambda t, f, x: t.autograd.functional.hessian(f, x, vectorize=True),
    "vhp": lambda t, f, x: t.autograd.functional.vhp(f, x, x),
    "hvp": lambda t, f, x: t.autograd.functional.hvp(f, x, x),
    "func.hessian": lambda t, f, x: t.func.hessian(f)(x),
    "reverse twice": lambda t, f, x: t.func.jacrev(t.func.jacrev(f))(x),
    "forward twice": lambda t, f, x: t.func.jacfwd(t.func.jacfwd(f))(x),
    "reverse of forward": lambda t, f, x: t.func.jacrev(t.func.jacfwd(f))(x),
}


@pytest.mark.parametrize("route", FIRST)
def test_every_route_to_a_first_derivative_agrees_with_differences(torch, route):
    from occufrl.autodiff.torch import OccupancyLayer

    layer, losses = OccupancyLayer(POLYTOPE, eta=2.0), torch.tensor(LOSSES[0])
    wanted = columns(torch, lambda v: (layer(losses + 1e-4 * v) - layer(losses - 1e-4 * v)) / 2e-4)
    found = FIRST[route](torch, layer, losses)
    np.testing.assert_allclose(found.reshape(wanted.shape), wanted, atol=1e-6)


@pytest.mark.parametrize("route", SECOND)
@pytest.mark.parametrize("power", [1, 2])
def test_every_route_to_a_second_derivative_raises(torch, route, power):
    from occufrl.autodiff.torch import OccupancyLayer

    layer = OccupancyLayer(POLYTOPE, eta=2.0)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        SECOND[route](torch, lambda x: layer(x)[0, 0] ** power, torch.tensor(LOSSES[0]))


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_jax_checks_the_gradients(jax, options):
    from jax.test_util import check_grads

    from occufrl.autodiff.jax import occupancy_layer

    layer = occupancy_layer(POLYTOPE, eta=2.0, **options)
    assert np.array_equal(layer(LOSSES), expected(**options))
    check_grads(layer, (LOSSES,), order=1, modes=["rev"], eps=1e-4)


def test_jax_compiles_and_maps_the_layer(jax):
    from occufrl.autodiff.jax import occupancy_layer

    layer = occupancy_layer(POLYTOPE, eta=2.0)
    gradient = jax.jit(jax.vmap(jax.grad(lambda losses: (layer(losses) * EFFORT).sum())))
    wanted = [oc.solve(POLYTOPE, table, eta=2.0).derivative(EFFORT) for table in LOSSES]
    assert np.allclose(gradient(LOSSES), wanted, rtol=1e-12)
    assert gradient(LOSSES.astype(np.float32)).dtype == np.float32
    with pytest.raises(oc.InputError, match="n_states, n_actions"):
        layer(LOSSES[0].T)
