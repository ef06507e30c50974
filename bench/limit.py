"""The streaming limit: a parallel loop that only reads an op's large inputs and writes its result."""

from __future__ import annotations

from functools import partial

import numba
import numpy as np

from numba_kernels._runtime.jit import Constant, Pointer, kernel
from numba_kernels._runtime.launch import launch
from numba_kernels._simd import aligned_vectors, end_streaming, load, splat, store_result

CHUNK = 4096


@kernel
def stream(
    start: int, stop: int, reads: Constant, out: Pointer, a: Pointer, b: Pointer, c: Pointer,
    size: int, shift: int, streaming: bool,
) -> None:  # fmt: skip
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


# The package's cache does not watch this file.
stream.dispatcher = numba.njit(nogil=True, error_model="numpy")(stream.function)


def loop(out, arguments, bypass):
    """The call that streams into `out`, with ordinary stores or with stores that bypass the cache."""
    arrays = [argument for argument in arguments if isinstance(argument, np.ndarray)]
    full = [array for array in arrays if array.shape == out.shape]
    out, *inputs = (array.reshape(-1).view(np.int32) for array in (out, *(full or arrays)))
    shift = (-(-out.size // inputs[0].size) - 1).bit_length()
    args = (len(full), out, *(inputs * 3)[:3], out.size, shift)
    work = out.nbytes * (1 + len(inputs))
    return partial(launch, stream, -(-out.size // CHUNK), work, *args, bypass)
