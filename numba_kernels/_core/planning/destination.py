"""Where a result goes: the caller's `out`, a new array, or a temporary that is then copied to `out`."""

from __future__ import annotations

from ..._compiler.functions import inline
from ..._runtime.calls import COLLIDES, UNTOUCHED_ZEROS, ZEROS_IF_FREE, Call, location, stacked
from ..._runtime.faults import OUT_OVERLAPS, OUT_READ_ONLY, OUT_SHAPE, TOO_LARGE, require
from ..._runtime.signatures import COLD, WRITABLE, Int64s, Integers, Strided
from ..._simd.pointer import HUGE_PAGE
from ..windows import AXIS_LENGTH, AXIS_STRIDE, AXIS_WORDS, WRITE, Operand
from .operand import Item, Mover, move_all
from .strided import NO_AXES, has_shape, merged, size_of

_TOO_MANY_BYTES = 2.0**62


@inline
def _is_nested(out: Strided) -> bool:
    """Whether each axis steps over all that the finer ones span."""
    for axis in range(out.ndim):
        stride = abs(out.strides[axis])
        spanned = out.itemsize
        for other in range(out.ndim):
            if other != axis and abs(out.strides[other]) <= stride:
                spanned += abs(out.strides[other]) * (out.shape[other] - 1)
        if stride < spanned and out.shape[axis] > 1:
            return False
    return True


@inline
def require_out(call: Call, out: Strided, shape: Integers) -> None:
    if out.exists():
        require((out.flags & WRITABLE) != 0, OUT_READ_ONLY)
        require(has_shape(out, shape), OUT_SHAPE)
        if size_of(shape) and not _is_nested(out):
            require(not call.ask(COLLIDES, location(stacked((out,))), 0, 0, 0), OUT_OVERLAPS)


@inline
def new_array(call: Call, out: Strided, shape: Integers, order: Int64s, item: Item, how: int) -> Strided:
    """Dense in `order`, unless it is a result and the host wants C order."""
    size = size_of(shape)
    follows_order = out.exists() or not call.settings().is_c_order
    strides = call.take(shape.length)
    step = item.size
    for rank in range(shape.length - 1, -1, -1):
        axis = order[rank] if follows_order else rank
        require(float(step) * shape.values[axis] < _TOO_MANY_BYTES, TOO_LARGE)
        strides[axis] = step
        step *= shape.values[axis] or 1
    wanted = Strided(out.data, shape.length, shape.values, strides, item.size, 0, item.dtype, 0)
    return call.allocate(wanted, size * item.size, how)


@inline
def sparse(runs: float, terms: Strided, size: int) -> int:
    """How to want a result of `size` zeros, with `terms` in so many runs among them.

    If few pages hold any, fresh zero pages beat clearing recycled ones.
    """
    touched = runs * HUGE_PAGE + float(size_of(terms.lengths())) * terms.itemsize
    return ZEROS_IF_FREE if 4.0 * touched > float(size) * terms.itemsize else UNTOUCHED_ZEROS


@inline
def streams(call: Call, result: Strided, is_apart: bool) -> bool:
    """Whether stores should bypass the caches: for a recycled array, or a large `out` that `is_apart`.

    Fresh pages, which the system zeroes as they are first touched, and in-place rows are in cache.
    """
    settings = call.settings()
    is_large = size_of(result.lengths()) * result.itemsize >= settings.large_bytes
    is_cold = (result.flags & COLD) != 0 or (is_apart and is_large)
    return is_cold and settings.bypasses != 0


@inline
def copy_between(
    call: Call, out: Strided, temporary: Strided, order: Int64s, mover: Mover, action: int
) -> None:
    """For a temporary that is dense in `order`. An item may be several of the mover's words."""
    words = out.itemsize // mover.itemsize
    size = size_of(out.lengths()) * words
    axes = merged(call, out.lengths(), out.strides, order, NO_AXES)
    if words > 1:
        item_axes = axes
        axes = call.take(AXIS_WORDS * (out.ndim + 3))
        axes[AXIS_LENGTH], axes[AXIS_STRIDE] = words, mover.itemsize
        for word in range(AXIS_WORDS * (out.ndim + 2)):
            axes[AXIS_WORDS + word] = item_axes[word]
    if size:
        move_all(call, Operand(out.data, 0, 0, axes), temporary.data, size, action, mover)


@inline
def copy_to_out(call: Call, result: Strided, out: Strided, order: Int64s, mover: Mover) -> Strided:
    """What a public function returns: `out`, holding the result, if there is one."""
    if not out.exists():
        return result
    if result.owner != out.owner:
        copy_between(call, out, result, order, mover, WRITE)
    return out
