"""The step as a PyTorch module. It needs the extra `occufrl[torch]`."""

from typing import Any, NoReturn
from weakref import WeakValueDictionary

import torch
from numpy.typing import ArrayLike

from occufrl.autodiff.batches import Steps, require_tables
from occufrl.polytopes import Polytope

__all__ = ["OccupancyLayer"]

# An operator takes only tensors and numbers, so it finds its steps by their id.
_STEPS: WeakValueDictionary[int, Steps] = WeakValueDictionary()


class OccupancyLayer(torch.nn.Module):
    """From losses of shape (..., n_states, n_actions) to the occupancies of their steps.

    The options are those of `solve`. Steps are solved in float64 on the CPU, and come back with
    the type and on the device of the losses. First derivatives work in forward and reverse mode,
    also under `torch.func`. A second derivative in the losses raises an error.
    """

    def __init__(self, polytope: Polytope, *, eta: ArrayLike, **options: Any) -> None:
        super().__init__()
        self.polytope, self.options = polytope, {"eta": eta, **options}

    def forward(self, losses: torch.Tensor) -> torch.Tensor:
        """The occupancies, with a gradient in the losses."""
        losses = losses if losses.is_floating_point() else losses.to(torch.get_default_dtype())
        require_tables(self.polytope, losses.shape)
        return _Step.apply(losses, Steps(self.polytope, self.options))


class _OnBatches(torch.autograd.Function):
    """A function of tensors whose leading axes are a batch, followed by their `Steps`."""

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Any) -> None:
        losses, *_, context.steps = inputs
        context.save_for_backward(losses)
        context.save_for_forward(losses)

    @classmethod
    def vmap(cls, info: Any, axes: tuple[int | None, ...], *inputs: Any) -> tuple[Any, int]:
        *tensors, steps = inputs
        batches = (
            one.expand(info.batch_size, *one.shape) if axis is None else one.movedim(axis, 0)
            for one, axis in zip(tensors, axes, strict=False)
        )
        return cls.apply(*batches, steps), 0


class _Step(_OnBatches):
    @staticmethod
    def forward(losses: Any, steps: Steps) -> Any:
        return losses.new_tensor(steps.occupancies(_as_array(losses)))

    @staticmethod
    def jvp(context: Any, direction: Any, _: None = None) -> Any:
        losses = _HeldFixed.apply(*context.saved_tensors, context.steps)
        return _Derivative.apply(losses, direction, context.steps)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return _Step.jvp(context, gradient), None


class _Derivative(_OnBatches):
    """It is linear and symmetric in the direction, and so is its own derivative there."""

    @staticmethod
    def forward(losses: Any, direction: Any, steps: Steps) -> Any:
        _STEPS[id(steps)] = steps
        return _derivative(losses, direction, id(steps))

    @staticmethod
    def jvp(context: Any, _: Any, direction: Any, __: None = None) -> Any:
        return _Derivative.apply(*context.saved_tensors, direction, context.steps)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return None, _Derivative.jvp(context, None, gradient), None


class _HeldFixed(_OnBatches):
    """The losses at which a derivative is taken. Only a second derivative passes through them."""

    @staticmethod
    def forward(losses: Any, steps: Steps) -> Any:
        return losses.clone()

    @staticmethod
    def backward(*_: Any) -> NoReturn:
        raise RuntimeError("cannot differentiate twice: OccupancyLayer has first derivatives only")

    jvp = backward


# As an operator, it also takes the batches of `torch.autograd.functional` with vectorize=True.
@torch.library.custom_op("occufrl::derivative", mutates_args=())
def _derivative(losses: torch.Tensor, direction: torch.Tensor, key: int) -> torch.Tensor:
    return direction.new_tensor(_STEPS[key].derivatives(_as_array(losses), _as_array(direction)))


def _as_array(tensor: Any) -> Any:
    return tensor.detach().cpu().double().numpy()
