"""The step as a JAX function. It needs the extra `occufrl[jax]`."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from occufrl.autodiff.batches import Steps, require_tables
from occufrl.polytopes import Polytope

__all__ = ["occupancy_layer"]


def occupancy_layer(
    polytope: Polytope, *, eta: ArrayLike, **options: Any
) -> Callable[[jax.Array], jax.Array]:
    """A function from losses of shape (..., n_states, n_actions) to the occupancies of their steps.

    The options are those of `solve`. It works under `jit`, `vmap` and `grad`, with first
    derivatives in reverse mode. Steps are solved in float64 on the CPU.
    """
    steps = Steps(polytope, {"eta": eta, **options})

    def on_host(losses: Any, *direction: Any) -> Any:
        found = steps.derivatives(losses, *direction) if direction else steps.occupancies(losses)
        return found.astype(losses.dtype)

    def called(losses: Any, *direction: Any) -> Any:
        like = jax.ShapeDtypeStruct(losses.shape, losses.dtype)
        return jax.pure_callback(on_host, like, losses, *direction, vmap_method="broadcast_all")

    step = jax.custom_vjp(lambda losses: called(losses))
    step.defvjp(lambda losses: (called(losses), losses), lambda *both: (called(*both),))

    def layer(losses: jax.Array) -> jax.Array:
        require_tables(polytope, np.shape(losses))
        return step(jax.numpy.asarray(losses) * 1.0)

    return layer
