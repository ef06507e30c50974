"""The broadcast multiply behind `rnnt_grad`."""

from __future__ import annotations

from .._runtime.jit import Pointer, kernel
from .._simd import aligned_vectors, end_streaming, load, store_result
from .walk import CHUNK, along_run, first_stretch, next_stretch, run_offsets


@kernel
def multiply_walk(
    start: int, stop: int, out: Pointer, values: Pointer, factors: Pointer, walk: Pointer,
    size: int, streaming: bool,
) -> None:  # fmt: skip
    """A task is a chunk of the walk over (out, values, factors), whatever the batch size."""
    run, column, count, left = first_stretch(walk, start * CHUNK, min(stop * CHUNK, size))
    while count > 0:
        at = run_offsets(walk, run)
        outs = along_run(walk, 0, out, at[0], column)
        a, b = along_run(walk, 1, values, at[1], column), along_run(walk, 2, factors, at[2], column)
        for lanes in aligned_vectors(outs, count):
            store_result(outs, lanes, load(a, lanes) * load(b, lanes), streaming)
        run, column, count, left = next_stretch(walk, run, left)
    end_streaming(streaming)
