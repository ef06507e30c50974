"""Calling a NumPy function from a JAX computation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from ..loss import second_derivative_error


def _varying_axes(array: Any) -> frozenset[Any]:
    """The axes of a `shard_map` along which devices hold different values."""
    kind = jax.typeof(array)
    return frozenset(kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else kind.vma)


def varying_like(arrays: Any, others: Any) -> Any:
    """The tree `arrays`, typed as differing between devices wherever one of `others` does."""
    axes = frozenset().union(*map(_varying_axes, jax.tree.leaves(others)))

    def cast(array: Any) -> Any:
        missing = tuple(sorted(axes - _varying_axes(array), key=str))
        if not missing:
            return array
        if hasattr(jax.lax, "pcast"):
            return jax.lax.pcast(array, missing, to="varying")
        return jax.lax.pvary(array, missing)

    return jax.tree.map(cast, arrays)


def _in_place(write: Callable[..., object], results: Any, *arrays: Any) -> Any:
    """On XLA's own buffers.

    `pure_callback` makes JAX arrays of them, and reading those waits for the very threads that run
    callbacks: a deadlock once all of them do. It also misses a thread's `enable_x64`.
    """

    def callback(context: Any, *buffers: Any) -> None:
        write(*jax.tree.map(np.asarray, buffers))

    return buffer_callback(callback, results, vmap_method="sequential")(*arrays)


def _through_copies(write: Callable[..., object], results: Any, *arrays: Any) -> Any:
    """For an accelerator, whose buffers NumPy cannot read."""

    def callback(*copies: Any) -> Any:
        out = jax.tree.map(lambda like: np.empty(like.shape, like.dtype), results)
        write(out, *jax.tree.map(np.asarray, copies))
        return out

    return jax.pure_callback(callback, results, *arrays, vmap_method="sequential")


def on_host(name: str, write: Callable[..., object], results: Any, arrays: Sequence[Any]) -> Any:
    """Run ``write(out, *arrays)``, where `out` is a tree of arrays like `results`, and return that tree.

    It has no derivative. Call it under `jit`, since every call is a new function to compile.
    """

    def call(*arrays: Any) -> Any:
        out = jax.lax.platform_dependent(
            *arrays,
            cpu=lambda *arrays: _in_place(write, results, *arrays),
            default=lambda *arrays: _through_copies(write, results, *arrays),
        )
        return varying_like(out, arrays)

    def refuse(primals: Any, tangents: Any) -> Any:
        raise second_derivative_error(name)

    guarded = jax.custom_jvp(call)
    guarded.defjvp(refuse)
    return guarded(*arrays)
