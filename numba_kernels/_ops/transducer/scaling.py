"""The broadcast multiply behind `rnnt_grad`."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline
from ..._core.arguments import check_float, check_real
from ..._core.destination import Destination
from ..._core.dtypes import Described, Description, native, working_dtype
from ..._core.elementwise import elementwise_job
from ..._core.layout import APART, Layout, dense, leading_order
from ..._core.plans import Plan, planner, with_copies
from ..._simd.lanes import Lanes
from ..._simd.memory import load
from ..._simd.pointer import Pointer
from ..._simd.vector import Vector


class Multiply(NamedTuple):
    spare: int = 0  # Numba finds no methods on an empty tuple

    @inline
    def apply(self, values: Pointer, factors: Pointer, unused: Pointer, lanes: Lanes) -> Vector:
        return load(values, lanes) * load(factors, lanes)


def describe_scaling(saved: Described, factors: Described) -> Description:
    check_float(saved, "saved_grad")
    check_real(factors, "loss_grad")
    if len(saved.shape) != 4:
        raise ValueError(f"saved_grad must have shape (B, T, U, D), got {saved.shape}")
    if factors.shape not in ((), saved.shape[:1]):
        raise ValueError(f"loss_grad must be a scalar or have shape {saved.shape[:1]}, got {factors.shape}")
    return Description(saved.shape, native(saved.dtype))


@planner(arrays=2)
def plan_scaling(out: Layout | None, saved: Layout, factors: Layout) -> Plan:
    result = describe_scaling(saved, factors)
    saved, factors = saved.converted(result.dtype), factors.converted(working_dtype(result.dtype))
    if factors.place != APART:  # cheaper than a temporary result
        factors = dense(factors.shape, factors.dtype)._replace(is_copy=True)
    destination = Destination(out, result, leading_order(result.shape, saved), in_place=(saved,))
    by_sample = factors._replace(shape=(*factors.shape, 1, 1, 1), strides=(*factors.strides, 0, 0, 0))
    job = elementwise_job(Multiply(), destination.layout, [saved, by_sample])
    return with_copies(destination.filled_by(job), saved, factors)
