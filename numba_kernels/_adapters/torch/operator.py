"""Registering a PyTorch operator that every transform can see through.

`torch.library.custom_op` has no forward mode, where it drops tangents without a word, and fails under
`torch.func.grad`. An `autograd.Function` around it would mend both, but `export` and `jit.trace` keep only
the operator inside. So the derivatives are the operator's own autograd kernel, as for PyTorch's built-in
ones. That takes a few private names, and all of them are in this file.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd.forward_ad import _set_fwd_grad_enabled, unpack_dual
from torch.autograd.function import _SingleLevelFunction

from ..._runtime.threads import capped_threads
from ..loss import second_derivative_error

_LIBRARY = torch.library.Library("numba_kernels", "FRAGMENT")
#: The classes that know our operators. The last two stand for plain tensors while PyTorch traces.
PLAIN_TYPES = (Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor)


class Derivatives:
    """An operator's rules, with the methods of an `autograd.Function`. These refuse, as a gradient's do."""

    def __init__(self, name: str) -> None:
        self.name = name

    def forward(self, context: Any, results: tuple[Tensor, ...], *arguments: Any) -> tuple[Tensor, ...]:
        """Save what the other two need, and return `results`, perhaps with more that only they see."""
        return results

    def backward(self, context: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        raise second_derivative_error(self.name)

    def jvp(self, context: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        raise second_derivative_error(self.name)

    def refuse_constants(self, names: Sequence[str], wanted: Sequence[bool]) -> None:
        for name, is_wanted in zip(names, wanted, strict=False):
            if is_wanted:
                raise NotImplementedError(
                    f"numba_kernels' {self.name} has no derivative with respect to {name}: "
                    "detach it, or use a loss written in PyTorch's own operations"
                )


def needed_gradients(context: Any) -> Any:
    """Whether each of the operator's arguments needs one. The recorded function has one more before them."""
    return context.needs_input_grad[1:]


def saved_primals(context: Any) -> Any:
    """For `jvp`: the saved tensors without their tangents."""
    return [None if x is None else unpack_dual(x, level=0).primal for x in context.saved_tensors]


def define_operator(
    name: str,
    parameters: str,
    *,
    results: int,
    compute: Callable[..., tuple[Tensor, ...]],
    describe: Callable[..., tuple[Tensor, ...]],
    derivatives: Derivatives,
    reword: Callable[..., str] | None = None,
) -> Callable[..., tuple[Tensor, ...]]:
    """Register ``torch.ops.numba_kernels.<name>``, and return a function that gives its results as a tuple.

    `compute` gets plain CPU tensors. `describe` returns empty tensors with the same shapes, dtypes and
    strides as its results, and may not look at values. ``reword(message, *arguments)`` gives the message
    for arguments that `compute` refuses.
    """
    schema = f"{name}({parameters}) -> ({', '.join(['Tensor'] * results)})"
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    operator = getattr(torch.ops.numba_kernels, name).default

    def call(*arguments: Any) -> tuple[Tensor, ...]:
        return operator(*arguments) if results > 1 else (operator(*arguments),)

    def kernel(function: Callable[..., tuple[Tensor, ...]]) -> Callable[..., Any]:
        """The dispatcher wants a lone result bare."""
        returned = slice(results) if results > 1 else 0
        return lambda *arguments: function(*arguments)[returned]

    torch.library.register_kernel(operator, "cpu", kernel(partial(_run, compute, reword)), lib=_LIBRARY)
    torch.library.register_fake(operator, kernel(describe), lib=_LIBRARY)
    batched = kernel(partial(_one_by_one, call, describe))
    torch.library.register_vmap(operator, lambda *arguments: (batched(*arguments), 0), lib=_LIBRARY)
    recording = kernel(_autograd_kernel(name, call, derivatives))
    _LIBRARY.impl(name, torch._disable_dynamo(recording), "Autograd")
    return call


def _run(
    compute: Callable[..., tuple[Tensor, ...]], reword: Callable[..., str] | None, *arguments: Any
) -> tuple[Tensor, ...]:
    try:
        with capped_threads(torch.get_num_threads()):
            return compute(*arguments)
    except (TypeError, ValueError) as error:
        if reword:
            error.args = (reword(str(error), *arguments),)
        raise


def _one_by_one(
    call: Callable[..., Any], describe: Callable[..., Any], info: Any, axes: Any, *arguments: Any
) -> tuple[Tensor, ...]:
    """The rule for `vmap`."""

    def members(member_of: Callable[[Tensor], Tensor]) -> list[Any]:
        pairs = zip(arguments, axes, strict=True)
        return [value if axis is None else member_of(value.movedim(axis, 0)) for value, axis in pairs]

    if not info.batch_size:
        likes = describe(*members(lambda batch: batch.new_empty(batch.shape[1:])))
        return tuple(like.new_empty((0, *like.shape)) for like in likes)
    each = [call(*members(partial(torch.select, dim=0, index=i))) for i in range(info.batch_size)]
    return tuple(torch.stack(results) for results in zip(*each, strict=True))


def _autograd_kernel(name: str, call: Callable[..., Any], derivatives: Derivatives) -> Callable[..., Any]:
    """A kernel that records one level of differentiation. `torch.func` calls it once for each of its own."""

    def forward(context: Any, modes: tuple[bool, bool], *arguments: Any) -> tuple[Tensor, ...]:
        context.set_materialize_grads(False)
        reverse_mode, forward_mode = modes
        # A Function turns both modes off, which would hide this call from the levels outside it.
        with (
            torch.set_grad_enabled(reverse_mode),
            _set_fwd_grad_enabled(forward_mode),
            torch._C._AutoDispatchBelowAutograd(),
        ):
            return derivatives.forward(context, call(*arguments), *arguments)

    def backward(context: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        return (None, *derivatives.backward(context, *upstream))

    def jvp(context: Any, modes: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        # Forward mode is off here too, so an outer `jvp` would take the tangent for a constant.
        with _set_fwd_grad_enabled(True):
            return derivatives.jvp(context, *tangents)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward), "jvp": staticmethod(jvp)}
    function: Any = type(name.title().replace("_", ""), (_SingleLevelFunction,), methods)

    def record(*arguments: Any) -> Any:
        with enable_single_level_autograd_function():
            modes = (torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled())
            return function.apply(modes, *arguments)

    return record
