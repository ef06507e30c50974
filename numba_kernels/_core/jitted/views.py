"""Views: what glue knows of an array, in one type for every rank, dtype and layout."""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..._compiler.functions import INT, inline, lower_inline
from ..._runtime.objects import WORDS
from ..._simd.pointer import Pointer, address_of
from ..operand import Operand
from .arrays import stack_words
from .checks import is_none
from .shapes import lengths_in

#: A length that no position reaches, which ends a table of axes.
ENDLESS = 1 << 62


class View(NamedTuple):
    data: Pointer
    itemsize: int
    size: int
    #: The lowest address, and the one past the highest. They are equal if there are no elements.
    low: int
    high: int
    #: The table of merged axes, fastest first, as `offset_of` reads it.
    axes: Pointer
    is_dense: bool

    @inline
    def run(self) -> int:
        return self.size if self.is_dense else self.axes[0]

    @inline
    def operand(self, mover: int) -> Operand:
        mover = 0 if self.is_dense else mover
        return Operand(self.data, mover, self.axes[0], self.axes + 2, self.axes[1], 1, self.axes)

    @inline
    def is_direct(self, count: int) -> bool:
        """As `Operand.is_direct`."""
        return self.is_dense or (self.axes[0] % count == 0 and self.axes[1] == self.itemsize)


def _merge(data: Pointer, itemsize: int, ndim: int, given: Pointer, first: int, axes: Pointer) -> View:
    """`given` has a (length, stride) for each axis, from the last. `axes` has room for one pair more."""
    used, size, low, high = 0, 1, address_of(data), address_of(data) + itemsize
    for turn in range(2 * ndim):
        axis = turn % ndim
        length, stride = given[2 * axis], given[2 * axis + 1]
        if length == 1 or (first >> axis & 1) == turn // ndim:
            continue
        size *= length
        low, high = low + min((length - 1) * stride, 0), high + max((length - 1) * stride, 0)
        if used and stride == axes[used - 2] * axes[used - 1]:
            axes[used - 2] *= length
        else:
            axes[used], axes[used + 1] = length, stride
            used += 2
    axes[used], axes[used + 1] = ENDLESS, 0
    is_dense = size == 0 or used == 0 or (used == 2 and axes[1] == itemsize)
    return View(data, itemsize, size, low, high if size else low, axes, is_dense)


def _define(array: Any, shape: Any, *first: Any) -> Any:
    merge = lower_inline(_merge, (WORDS, types.int64, types.int64, WORDS, types.int64, WORDS))

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data, itemsize, given = cgutils.voidptr_t(None), 0, []
        if not is_none(array):
            own = context.make_array(array)(context, builder, args[0])
            data = builder.bitcast(own.data, data.type)
            itemsize = context.get_abi_sizeof(context.get_data_type(array.dtype))
            lengths, strides = (
                cgutils.unpack_tuple(builder, t, array.ndim) for t in (own.shape, own.strides)
            )
            step = INT(itemsize)
            for length in reversed(lengths_in(context, builder, shape, args[1])):
                stride = INT(0)
                if lengths:
                    # Strides that follow from the type let LLVM do the merging at compile time.
                    n, stride = lengths.pop(), step if array.layout == "C" else strides.pop()
                    stride = builder.select(builder.icmp_signed("==", n, INT(1)), INT(0), stride)
                    step = builder.mul(step, n)
                given += [length, stride]
        table, axes = (stack_words(builder, [*given, INT(0), INT(0)]) for _ in range(2))
        mask = context.cast(builder, args[2], first[0], types.int64) if first else INT(0)
        context.add_linking_libs([merge.library])
        return merge.call(builder, [data, INT(itemsize), INT(len(given) // 2), table, mask, axes])

    return merge.result(array, shape, *first), build


@intrinsic
def view_of(typing: Any, array: Any, shape: Any) -> Any:
    """An array, or None, in C order of a shape that it is known to broadcast to.

    The view is valid while the array is alive, and until the function that asked for it returns.
    """
    return _define(array, shape)


@intrinsic
def reordered_view_of(typing: Any, array: Any, shape: Any, fastest: Any) -> Any:
    """`view_of`, with some axes moved last. Bit k of `fastest` stands for axis -1 - k."""
    return _define(array, shape, fastest)
