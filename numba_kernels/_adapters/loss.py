"""What the adapters need to know of a loss."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._core.dtypes import Array, Shape


@dataclass(frozen=True)
class Loss:
    """A loss on NumPy arrays, with one value a sample.

    Its `arguments` are positional: the `per_sample` arrays, the `shared` arrays, the arrays that have no
    gradient, and then plain options. Any array but the first may be None. The losses have the first
    array's leading axes, and are float64 if it is and float32 otherwise. A gradient has the shape and
    dtype of its array.
    """

    name: str
    #: ``losses(*arguments)`` returns each sample's loss.
    losses: Callable[..., Array]
    #: ``gradients(out, upstream, *arguments)`` writes the gradients of ``sum(upstream * losses)`` to the
    #: tuple `out`, which holds None for an array that is None. It returns the losses if it has them, or None.
    gradients: Callable[..., Array | None]
    #: ``losses_and_gradient(out, *arguments)`` returns the losses, and writes each sample's own gradient to
    #: the array `out` for the backward pass to scale. It suits a loss with one differentiable array, of at
    #: most four axes, where the two share most of their work.
    losses_and_gradient: Callable[..., Array] | None = None
    #: How many differentiable arrays have a part for each sample, along their leading axes.
    per_sample: int = 1
    #: How many differentiable arrays every sample uses whole, as it does a layer's weights.
    shared: int = 0
    #: The losses' shape is the first array's ``shape[:sample_axes]``.
    sample_axes: int = 1
    #: ``residual_shape(*arrays)``, from their shapes alone, for a loss whose backward pass can reuse work of
    #: the forward pass. `losses` may then get a dense int32 array of that shape to fill, as the keyword
    #: `residual`, and `gradients` gets it back. Not for a loss with `losses_and_gradient`.
    residual_shape: Callable[..., Shape] | None = None

    @property
    def differentiable(self) -> int:
        return self.per_sample + self.shared

    def saves_gradient(self, itemsize: int) -> bool:
        """A 16-bit gradient is never saved: it would lose the small values that loss scaling is to keep."""
        return self.losses_and_gradient is not None and itemsize > 2


def reduced(losses: Any, reduction: str) -> Any:
    """A framework's array of losses, or their sum or mean."""
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.mean()


def second_derivative_error(name: str) -> NotImplementedError:
    return NotImplementedError(
        f"numba_kernels' {name} has first derivatives only, so its gradient cannot be differentiated. "
        "For a directional derivative use torch.func.jvp or jax.jvp, and for second derivatives a loss "
        "written in the framework's own operations"
    )
