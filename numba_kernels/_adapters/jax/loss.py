"""A `Loss` as a JAX function, with first derivatives in both modes.

JAX gets reverse mode by transposing forward mode. The losses' tangent is therefore a primitive, linear in
the inputs' tangents, whose transpose is the loss's own backward pass. A `custom_vjp` has no forward mode.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ..._core.dtypes import working_dtype
from ..loss import Loss, second_derivative_error
from .host import on_host, varying_like


def _like(array: Any) -> Any:
    return jax.ShapeDtypeStruct(array.shape, array.dtype)


def _sharded_like(result: Any, source: Any) -> Any:
    """A callback's result belongs to no mesh, but must have its tangent's type. XLA drops this arithmetic."""
    in_results_shape = source.sum(tuple(range(result.ndim, source.ndim)))
    return result + jnp.zeros_like(in_results_shape, result.dtype)


@dataclass(frozen=True)
class _BoundLoss:
    """A loss and its options. Equal ones share one compiled program."""

    loss: Loss
    options: tuple[Any, ...]

    def _losses_like(self, first: Any) -> Any:
        return jax.ShapeDtypeStruct(first.shape[: self.loss.sample_axes], working_dtype(first.dtype))

    def losses(self, arrays: Any) -> Any:
        def write(out: Any, *arrays: Any) -> None:
            np.copyto(out, self.loss.losses(*arrays, *self.options))

        losses = on_host(self.loss.name, write, self._losses_like(arrays[0]), arrays)
        return _sharded_like(losses, arrays[0])

    def losses_and_gradient(self, arrays: Any) -> Any:
        def write(out: Any, *arrays: Any) -> None:
            assert self.loss.losses_and_gradient
            losses, gradient = out
            np.copyto(losses, self.loss.losses_and_gradient(gradient, *arrays, *self.options))

        likes = (self._losses_like(arrays[0]), _like(arrays[0]))
        losses, saved = on_host(self.loss.name, write, likes, arrays)
        return _sharded_like(losses, arrays[0]), _sharded_like(saved, arrays[0])

    def losses_and_residual(self, arrays: Any) -> Any:
        def write(out: Any, *arrays: Any) -> None:
            losses, residual = out
            np.copyto(losses, self.loss.losses(*arrays, *self.options, residual=residual))

        assert self.loss.residual_shape
        like = jax.ShapeDtypeStruct(self.loss.residual_shape(*arrays), np.int32)
        losses, residual = on_host(self.loss.name, write, (self._losses_like(arrays[0]), like), arrays)
        return _sharded_like(losses, arrays[0]), residual

    def gradients(self, upstream: Any, arrays: Any) -> Any:
        """If the loss has a residual, that is the last of `arrays`."""

        def write(out: Any, *arrays: Any) -> None:
            if self.loss.residual_shape:
                self.loss.gradients(out, *arrays[:-1], *self.options, residual=arrays[-1])
            else:
                self.loss.gradients(out, *arrays, *self.options)

        inputs = arrays[: self.loss.differentiable]
        grads = on_host(self.loss.name, write, jax.tree.map(_like, inputs), (upstream, *arrays))
        return jax.tree.map(_sharded_like, grads, inputs)


def _slope(grads: Any, tangents: Any, kept: int) -> Any:
    """The inner product over all but `kept` axes. Padding has gradient 0, and its tangent may be NaN."""

    def inner_product(grad: Any, tangent: Any) -> Any:
        step = jnp.where(grad == 0, 0, tangent).astype(grad.dtype)
        return (grad * step).sum(tuple(range(kept, grad.ndim)))

    pairs = zip(grads, tangents, strict=True)
    return sum(inner_product(grad, tangent) for grad, tangent in pairs if grad is not None)


def _losses_tangent(bound: _BoundLoss, like: Any, arrays: Any, tangents: Any) -> Any:
    per_sample = slice(bound.loss.per_sample)
    shared = slice(bound.loss.per_sample, None)
    count = bound.loss.differentiable
    # Widened, so that no gradient is rounded to 16 bits on its way into a float32 sum.
    widened = jax.tree.map(lambda x: x.astype(working_dtype(x.dtype)), arrays[:count])
    arrays = (*widened, *arrays[count:])
    grads = bound.gradients(jnp.ones(like.shape, like.dtype), arrays)
    total = _slope(grads[per_sample], tangents[per_sample], like.ndim)

    def shared_slope(one_hot: Any) -> Any:
        return _slope(bound.gradients(one_hot, arrays)[shared], tangents[shared], 0)

    if jax.tree.leaves(tangents[shared]):
        # A shared array's gradient is a sum over the samples, so each needs a pass of its own.
        one_hots = jnp.eye(like.size, dtype=like.dtype).reshape(like.size, *like.shape)
        total += jax.lax.map(shared_slope, one_hots).reshape(like.shape)
    return total


# The primitive's operands are the `leaves` of (arrays, tangents), which `tree` puts together again. Each has
# `depth` more leading axes, one for each `vmap`. `like` is the type of the losses without those.


def _mapped(function: Any, depth: int) -> Any:
    return _mapped(jax.vmap(function), depth - 1) if depth else function


def _describe(*leaves: Any, bound: _BoundLoss, tree: Any, like: Any, depth: int) -> Any:
    return like.update(shape=leaves[0].shape[:depth] + like.shape)


def _push_forward(*leaves: Any, bound: _BoundLoss, tree: Any, like: Any, depth: int) -> Any:
    return _mapped(partial(_losses_tangent, bound, like), depth)(*jax.tree.unflatten(tree, leaves))


def _pull_back(upstream: Any, *leaves: Any, bound: _BoundLoss, tree: Any, like: Any, depth: int) -> Any:
    arrays, _ = jax.tree.unflatten(tree, leaves)
    gradients = _mapped(partial(_gradients, bound), depth)
    grads = jax.tree.leaves(gradients(ad.instantiate_zeros(upstream), arrays))
    padded = [None] * (len(leaves) - len(grads)) + grads
    return [grad if ad.is_undefined_primal(x) else None for x, grad in zip(leaves, padded, strict=True)]


def _batch(leaves: Any, axes: Any, *, depth: int, **parameters: Any) -> Any:
    """Not a `lax.map` over the primitive: JAX 0.6 cannot transpose that."""
    pairs = list(zip(leaves, axes, strict=True))
    size = next(leaf.shape[axis] for leaf, axis in pairs if axis is not None)
    stacked = [
        jnp.broadcast_to(leaf, (size, *leaf.shape)) if axis is None else jnp.moveaxis(leaf, axis, 0)
        for leaf, axis in pairs
    ]
    return _tangent.bind(*stacked, depth=depth + 1, **parameters), 0


def _refuse(primals: Any, tangents: Any, *, bound: _BoundLoss, **parameters: Any) -> Any:
    raise second_derivative_error(bound.loss.name)


_gradients = jax.jit(_BoundLoss.gradients, static_argnums=0)

_tangent = Primitive("numba_kernels_loss_tangent")
_tangent.def_impl(jax.jit(_push_forward, static_argnames=("bound", "tree", "like", "depth")))
_tangent.def_abstract_eval(_describe)
mlir.register_lowering(_tangent, mlir.lower_fun(_push_forward, multiple_results=False))
ad.primitive_transposes[_tangent] = _pull_back
ad.primitive_jvps[_tangent] = _refuse
batching.primitive_batchers[_tangent] = _batch


def _losses_and_tangent(bound: _BoundLoss, primals: Any, all_tangents: Any) -> Any:
    (arrays,) = primals
    tangents = all_tangents[0][: bound.loss.differentiable]
    if bound.loss.saves_gradient(arrays[0].dtype.itemsize):
        losses, saved = bound.losses_and_gradient(arrays)
        return losses, _slope([saved], tangents, losses.ndim)
    if bound.loss.residual_shape:
        losses, residual = bound.losses_and_residual(arrays)
        arrays = (*arrays, residual)
    else:
        losses = bound.losses(arrays)
    leaves, tree = jax.tree.flatten((arrays, tangents))
    return losses, _tangent.bind(*leaves, bound=bound, tree=tree, like=jax.typeof(losses), depth=0)


_differentiable = jax.custom_jvp(_BoundLoss.losses, nondiff_argnums=(0,))
_differentiable.defjvp(_losses_and_tangent)


def _sample_losses(loss: Loss, arrays: tuple[Any, ...], options: tuple[Any, ...]) -> Any:
    # The cast's transpose sums the gradient of an array that the devices share.
    return _differentiable(_BoundLoss(loss, options), varying_like(arrays, arrays))


#: ``sample_losses(loss, arrays, options)`` is each sample's loss. The options must be hashable.
sample_losses = jax.jit(_sample_losses, static_argnums=(0, 2))
