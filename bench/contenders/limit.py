"""Parallel loops that only stream an op's bytes: read its full-size inputs and write its result.

Each is tried with ordinary and with cache-bypassing stores, and the quicker kind is timed.
"""

from __future__ import annotations

import timeit
from functools import partial

import numba
import numpy as np

from numba_kernels._runtime.jit import Constant, Pointer, kernel
from numba_kernels._runtime.launch import launch
from numba_kernels._simd import aligned_vectors, end_streaming, splat, store_result
from numba_kernels._simd import load as load_vector

load = unload = np.asarray
use_threads = numba.set_num_threads
CHUNK = 4096


@kernel
def stream(
    start: int, stop: int, reads: Constant, out: Pointer, a: Pointer, b: Pointer, c: Pointer,
    size: int, share: int, streaming: bool,
) -> None:  # fmt: skip
    """Write `out`, reading `reads` inputs. A `share` above 1 reads that much less than it writes."""
    first, count = start * CHUNK, min(stop * CHUNK, size) - start * CHUNK
    bits, position, due = splat(out, 0), first // share, 0
    for lanes in aligned_vectors(out + first, count):
        if share > 1:
            if due == 0:
                bits, due = load_vector(a + (position + lanes.start // share - lanes.start), lanes), share
            due -= 1
        else:
            bits = load_vector(a + first, lanes)
        if reads > 1:
            bits ^= load_vector(b + first, lanes)
        if reads > 2:
            bits ^= load_vector(c + first, lanes)
        store_result(out + first, lanes, bits, streaming)
    end_streaming(streaming)


# The package's cache does not watch this file.
stream.dispatcher = numba.njit(nogil=True, error_model="numpy")(stream.function)


def _quickest(out, inputs):
    out, *inputs = (array.reshape(-1).view(np.uint8) for array in (out, *inputs))
    share = out.size // inputs[0].size
    if share > 1:  # the last vector that is read may start at the input's last byte
        inputs = [np.append(inputs[0], np.zeros(256, np.uint8))]
    args = (len(inputs), out, *(inputs * 3)[:3], out.size, share)
    work = out.size * (1 + len(inputs))
    calls = [partial(launch, stream, -(-out.size // CHUNK), work, *args, kind) for kind in (False, True)]
    return min(calls, key=lambda call: np.median(timeit.repeat(call, number=1, repeat=9)))


def _streaming_full_size_inputs(*args, out):
    return _quickest(out, [arg for arg in args if np.shape(arg) == out.shape])


copysign = copysign_grad = softmax_grad = rnnt_grad = _streaming_full_size_inputs


def index_select_strided_grad(shape, index, g, axis, *, out):
    return _quickest(out, [g])
