"""The one loop of every element-wise op, and its plan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from .._compiler.functions import inline
from .._runtime.kernels import Job, kernel
from .._simd.lanes import Lanes, aligned_vectors
from .._simd.memory import end_streaming, load, store_result
from .._simd.pointer import LINE_BYTES, Pointer, address_of, itemsize, stack_like
from .._simd.vector import Vector
from .layout import Layout
from .operand import WINDOW, Operand, absent, operand, window

#: The elements in one task.
CHUNK = 4096
# From this length, windows end where runs do, and then need no buffer.
LONG_RUN = 256


class Formula(Protocol):
    """A record that says what an op stores, given up to three inputs."""

    def apply(self, a: Pointer, b: Pointer, c: Pointer, lanes: Lanes) -> Vector: ...


class Copy(NamedTuple):
    spare: int = 0  # Numba finds no methods on an empty tuple

    @inline
    def apply(self, a: Pointer, b: Pointer, c: Pointer, lanes: Lanes) -> Vector:
        return load(a, lanes)


class Extent(NamedTuple):
    size: int
    #: No window crosses a multiple of this.
    run: int
    #: The most elements in a window.
    widest: int


@kernel
def apply_elementwise(
    start: int, stop: int, out: Operand, streaming: bool, a: Operand, b: Operand, c: Operand,
    formula: Formula, extent: Extent,
) -> None:  # fmt: skip
    """A task is a chunk of elements, whatever the shape."""
    results, first = window(out, stack_like(out.data, WINDOW)), window(a, stack_like(a.data, WINDOW))
    second, third = window(b, stack_like(b.data, WINDOW)), window(c, stack_like(c.data, WINDOW))
    at, end, streams = start * CHUNK, min(stop * CHUNK, extent.size), streaming and not out.mover
    while at < end:
        # A window that ends on a cache line leaves no line to be half streamed.
        widest = extent.widest - address_of(out.data + at) % LINE_BYTES // itemsize(out.data) * streams
        count = min(end - at, min(widest, extent.run - at % extent.run))
        xs, ys, zs = first.read(at, count), second.read(at, count), third.read(at, count)
        goal = results.place(at, count)
        for lanes in aligned_vectors(goal, count):
            store_result(goal, lanes, formula.apply(xs, ys, zs, lanes), streams)
        results.write(at, count)
        at += count
    end_streaming(streams)


def elementwise_job(formula: Formula, out: Layout, inputs: Sequence[Layout]) -> Job:
    """The job `(out, streaming, *inputs, ...)`, which broadcasts the inputs and follows `out`'s order."""
    order, size = out.order, out.size
    operands = [operand(layout, order) for layout in (out, *(a.broadcast_to(out.shape) for a in inputs))]
    # Every run is a whole number of the fastest axes, so the shortest divides the others.
    run = min([array.run for array in operands if array.run >= LONG_RUN], default=max(size, 1))
    widest = 1 << 62 if all(array.is_direct(run) for array in operands) else WINDOW
    result, a, b, c = [*operands, *[absent(inputs[0].dtype)] * 2][:4]
    return apply_elementwise.job(
        -(-size // CHUNK), out.nbytes * len(operands),
        out=result, streaming=..., a=a, b=b, c=c, formula=formula, extent=Extent(size, run, widest),
    )  # fmt: skip
