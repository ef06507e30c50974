"""The streaming limit: a parallel loop that only reads an op's large inputs and writes its result."""

from __future__ import annotations

from functools import partial

import numpy as np

from numba_kernels._core.jobs import job
from numba_kernels._runtime.kernels import kernel
from numba_kernels._runtime.signatures import Constant
from numba_kernels._simd.lanes import aligned_vectors
from numba_kernels._simd.memory import end_streaming, load, splat, store_result
from numba_kernels._simd.pointer import Pointer

CHUNK = 4096


@kernel
def stream(
    start: int,
    stop: int,
    reads: Constant,
    out: Pointer,
    a: Pointer,
    b: Pointer,
    c: Pointer,
    size: int,
    shift: int,
    streaming: bool,
) -> None:
    """Write `out` from `reads` inputs as long as it, or with 0 from one that is `2**shift` times shorter."""
    first, count = start * CHUNK, min(stop * CHUNK, size) - start * CHUNK
    for lanes in aligned_vectors(out + first, count):
        bits = load(a + first, lanes) if reads else splat(out, a[(first + lanes.start) >> shift])
        if reads > 1:
            bits ^= load(b + first, lanes)
        if reads > 2:
            bits ^= load(c + first, lanes)
        store_result(out + first, lanes, bits, streaming)
    end_streaming(streaming)


def loop(out, arguments, bypass):
    """The call that streams into `out`, with ordinary stores or with stores that bypass the cache."""
    arrays = [argument for argument in arguments if isinstance(argument, np.ndarray)]
    full = [array for array in arrays if array.shape == out.shape]
    out, *inputs = (array.reshape(-1).view(np.int32) for array in (out, *(full or arrays)))
    shift = (-(-out.size // inputs[0].size) - 1).bit_length()
    arguments = dict(zip("abc", inputs * 3, strict=False), size=out.size, shift=shift, streaming=bypass)
    tasks, work, run = (
        -(-out.size // CHUNK),
        out.nbytes * (1 + len(inputs)),
        job(stream, out.dtype, reads=len(full)),
    )
    return partial(run, tasks=tasks, work=work, reads=len(full), out=out, **arguments)
