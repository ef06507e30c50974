"""Describing and planning `copysign` and its gradient."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from ..._core.arguments import broadcast_shape, check_real, check_shape
from ..._core.destination import Destination, deliver
from ..._core.dtypes import FLOAT64, INT64, Array, Described, Description, DType, Shape, is_float, native
from ..._core.elementwise import Copy, elementwise_job
from ..._core.layout import Layout, dense, leading_order
from ..._core.operand import operand
from ..._core.plans import Plan, planner, with_copies
from ..._runtime.kernels import Null
from ..._runtime.memory import allocate
from .kernels import Copysign, CopysignGrad, Encoding
from .summed import GROUP, Sums, copysign_grad_summed

#: What stands for a Python scalar y. Their first bytes have the same sign at any size.
POSITIVE, NEGATIVE = np.array(0, INT64), np.array(-1, INT64)
# Sums are cut into sections, by shape alone, until there are this many tasks of this many terms.
_ENOUGH_TASKS = 64
_TERMS_PER_TASK = 1 << 16
# A section has at least this many terms, which keeps the 64-bit partial sums a small part of memory.
_SHORTEST_SECTION = 256
#: With fewer terms in each sum, lanes lie across the sums whatever the layout.
FEWEST_TERMS_ALONG = 8


def sign_of(scalar: float) -> Array:
    """No Python scalar can overflow."""
    return NEGATIVE if (math.copysign(1.0, scalar) if type(scalar) is float else scalar) < 0 else POSITIVE


def result_dtype(x: DType | str, y: DType | str) -> DType:
    """The result's dtype, for operands given as dtypes or as the names of Python scalar types."""
    scalars = {"bool": True, "int": 1, "float": 1.0}
    samples: list[Any] = [scalars[k] if isinstance(k, str) else np.empty(0, native(k)) for k in (x, y)]
    dtypes = [np.asarray(sample).dtype for sample in samples]
    return np.copysign(*samples).dtype if any(map(is_float, dtypes)) else dtypes[0]


def _broadcast(x: Described, y: Described) -> Shape:
    check_real(x, "x")
    check_real(y, "y")
    if (shape := broadcast_shape(x.shape, y.shape)) is None:
        raise ValueError(f"x and y must broadcast together, got shapes {x.shape} and {y.shape}")
    return shape


def describe_grad(x: Described, y: Described, g: Described) -> Description:
    shape = _broadcast(x, y)
    check_real(g, "out_grad")
    check_shape(g, shape, "out_grad", "the broadcast shape of x and y")
    return Description(x.shape, native(g.dtype))


def _bits(layout: Layout, dtype: DType | None = None) -> Layout:
    return layout._replace(dtype=np.dtype(f"i{(dtype or layout.dtype).itemsize}"))


def encoding(dtype: DType, *, has_sign: bool = True) -> Encoding:
    largest = (1 << 8 * dtype.itemsize - 1) - 1
    if is_float(dtype):
        infinity = int(np.array(math.inf, dtype).view(f"i{dtype.itemsize}"))
        return Encoding(0 if has_sign else ~largest, largest, infinity - 1)
    return Encoding(0 if has_sign and dtype.kind == "i" else ~largest, -1, largest)


def grad_formula(x: DType, y: DType, g: DType) -> CopysignGrad:
    # No sign changes if the forward result has none. Minus True is True.
    has_sign = g.kind != "b" and (x.kind not in "bu" or is_float(y))
    infinity = encoding(g).largest + 1 if is_float(g) else 0
    x_bits, y_bits = encoding(x, has_sign=has_sign), encoding(y, has_sign=has_sign)
    return CopysignGrad(x_bits, y_bits, is_float(g), infinity | infinity >> 1)


@planner(arrays=2)
def plan_copysign(out: Layout | None, x: Layout, y: Layout, y_scalar: str | None) -> Plan:
    """`y_scalar` names the type of the Python scalar that `y` is the sign of."""
    shape = _broadcast(x, y)
    result = Description(shape, dtype := result_dtype(x.dtype, y_scalar or y.dtype))
    x, y = x.converted(dtype), y.converted(native(y.dtype))
    destination = Destination(out, result, leading_order(shape, x, y), in_place=(x, y))
    goal = _bits(destination.layout)
    if dtype.kind in "bu":
        copy = elementwise_job(Copy(), goal, [_bits(x)])
        run = destination.filled_by(lambda result, is_cold, x, y: copy(result, is_cold, x))
    elif y.dtype.kind in "bu":
        job = elementwise_job(Copysign(is_float(dtype)), goal, [_bits(x), dense((), goal.dtype)])
        run = destination.filled_by(lambda result, is_cold, x, y: job(result, is_cold, x, POSITIVE))
    else:
        inputs = [_bits(x), _bits(y, dtype if y_scalar else None)]
        run = destination.filled_by(elementwise_job(Copysign(is_float(dtype)), goal, inputs))
    run = with_copies(run, x, y)
    return run if shape or out else lambda *arrays: run(*arrays)[()]


@planner(arrays=3)
def plan_copysign_grad(out: Layout | None, x: Layout, y: Layout, g: Layout, y_scalar: str | None) -> Plan:
    result = describe_grad(x, y, g)
    x, y, g = (layout.converted(native(layout.dtype)) for layout in (x, y, g))
    is_summed = g.size != x.size
    order = tuple(axis - len(g.shape) + len(x.shape) for axis in leading_order(g.shape, g, x))
    destination = Destination(
        out, result, tuple(axis for axis in order if axis >= 0),
        in_place=(x,) if is_summed else (x, y, g), apart=(y, g) if is_summed else (),
    )  # fmt: skip
    # A scalar's sign is read at x's size, which shares the kernel of two arrays alike.
    y_dtype = y.dtype if not y_scalar else np.dtype(f"i{x.dtype.itemsize}")
    formula = grad_formula(x.dtype, FLOAT64 if y_scalar == "float" else y_dtype, g.dtype)
    goal, signs = destination.layout.broadcast_to(g.shape), _bits(y, y_dtype)
    if y_scalar == "float":
        formula = formula._replace(y=encoding(y_dtype, has_sign=g.dtype.kind != "b"))
    if is_summed:
        write = _plan_sums(formula, goal, _bits(x), signs, g)
    else:
        write = elementwise_job(formula, _bits(goal), [_bits(x), signs, _bits(g)])
    zeros = dense((), g.dtype).broadcast_to(y.shape).maker(bytes(8))
    may_need_nan = is_float(x.dtype) and not is_float(g.dtype)

    def run(out: Any, x: Array, y: Array, g: Array) -> tuple[Array, Array]:
        if may_need_nan and not np.isfinite(x).all():
            raise TypeError(
                f"out_grad must be a float, to hold the NaN for x's inf or NaN, got dtype {g.dtype}"
            )
        grad, is_cold, _ = destination.take(out)
        write(grad, is_cold, x, y, g)
        return deliver(grad, out), zeros()

    return with_copies(run, x, y, g)


def _plan_sums(formula: CopysignGrad, out: Layout, x: Layout, y: Layout, g: Layout) -> Plan:
    if not g.size:
        return lambda grad, *rest: grad.fill(0)
    padded, size, terms = (1,) * (len(g.shape) - len(x.shape)) + x.shape, x.size, g.size // x.size
    order = [axis for axis in g.order if g.shape[axis] > 1]
    kept, summed = [axis for axis in order if padded[axis] > 1], [axis for axis in order if padded[axis] == 1]
    across = order[-1] in kept or terms < FEWEST_TERMS_ALONG
    wanted = min(-(-_ENOUGH_TASKS * GROUP // max(size, GROUP)), g.size // _TERMS_PER_TASK)
    section = max(-(-terms // max(wanted, 1)), _SHORTEST_SECTION)
    sections, groups, wide = -(-terms // section), -(-size // GROUP), FLOAT64 if is_float(g.dtype) else INT64
    whole = summed + kept if across else kept + summed
    job = partial(
        copysign_grad_summed.job, partials=wide if sections > 1 else Null(wide),
        out=operand(out._replace(shape=padded), kept), x=operand(x.broadcast_to(padded), kept),
        y=operand(y.broadcast_to(g.shape), whole), g=operand(g, whole),
    )  # fmt: skip
    sums = partial(Sums, formula.x, formula.y, size, terms, section, across)
    add = job(sections * groups, 4 * g.nbytes, sums=sums(False))
    if sections == 1:
        return lambda grad, is_cold, *inputs: add(grad, *inputs)
    merge = job(groups, 8 * sections * size, sums=sums(True))

    def write(grad: Array, is_cold: bool, *inputs: Array) -> None:
        partials = allocate((sections, size), wide)
        add(partials, grad, *inputs)
        merge(partials, grad, *inputs)

    return write
