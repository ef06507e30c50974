"""The memory of the CTC and RNN-T functions and of the joiner."""

import sys
from functools import partial

import numpy as np
import pytest

import numba_kernels as nk

from .support.numerics import peak_bytes
from .support.processes import run_code


def scratch_bytes(call):
    """The peak, less the results."""

    def size(result):
        return sum(map(size, result)) if isinstance(result, tuple) else result.nbytes

    nk.release_memory()
    results = size(call())
    return peak_bytes(lambda: (nk.release_memory(), call())) - results


def repeated(value, *shape):
    return np.broadcast_to(value, shape)


def test_ctc_of_many_frames_with_labels_padded_as_wide():
    arguments = repeated(np.float32(0), 1, 100_000, 20), repeated(3, 1, 100_000), [100_000], [100]
    assert scratch_bytes(partial(nk.ctc_loss_and_grad, *arguments)) < 189 << 20
    assert scratch_bytes(partial(nk.ctc_align, *arguments)) < 2 << 20
    assert scratch_bytes(partial(nk.ctc_align, *arguments, optional=arguments[1])) < 3 << 20


@pytest.mark.parametrize("op", [nk.ctc_loss, nk.ctc_loss_and_grad, nk.ctc_align])
def test_ctc_ignores_padded_frames(op):
    arguments = repeated(np.float32(0), 2, 200_000, 5), [[1, 2, 3]] * 2, [50, 9], [3, 2]
    assert scratch_bytes(partial(op, *arguments)) < 100_000


def test_a_workspace_follows_one_sample():
    """Not the frames of one and the labels of another."""
    arguments = (
        repeated(np.float32(0), 3, 20_000, 2),
        repeated(1, 3, 9000),
        [20_000, 400, 8000],
        [2, 190, 9000],
    )
    assert scratch_bytes(partial(nk.ctc_loss_and_grad, *arguments)) < 16 << 20


@pytest.mark.parametrize("op", [nk.rnnt_loss, nk.rnnt_loss_and_grad, nk.rnnt_align])
def test_rnnt_ignores_padding(op):
    arguments = repeated(np.float32(0), 2, 9, 50_000, 3), repeated(1, 2, 200_000), [5, 3], [4, 2]
    assert scratch_bytes(partial(op, *arguments)) < 100_000


@pytest.mark.parametrize("op", [nk.rnnt_joiner_loss, nk.rnnt_joiner_loss_and_grad])
def test_the_joiner_ignores_padding(op):
    side, weight = repeated(np.ones(8, "f4"), 2, 50_000, 8), np.ones((3, 8), "f4")
    arguments = side, side, weight, weight[:, 0].copy(), repeated(1, 2, 200_000), [5, 3], [4, 2]
    assert scratch_bytes(partial(op, *arguments)) < 100_000


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
def test_idle_buffers_make_room():
    """Each call's first large array is of another kind. The C allocator is told to keep no memory."""
    output = run_code(
        """
        import numpy as np, numba_kernels as nk
        from tests.support.teams import limit_address_space
        nk.set_num_threads(1)
        def repeated(value, *shape):
            return np.broadcast_to(value, shape)
        def calls(n):
            zero, one = np.float32(0), np.ones(1, "f4")
            side, half = repeated(one, 1, 2, 1), repeated(np.float16(1), 1, n, 1)
            return [
                lambda: nk.ctc_loss(repeated(zero, 1, 2, 3), repeated(1, 1, n), [2], [n]),
                lambda: nk.ctc_loss(repeated(zero, n // 2000 + 1, 1, 2000), repeated(1, n // 2000 + 1, 1),
                                    [1] * (n // 2000 + 1), [1] * (n // 2000 + 1)),
                lambda: nk.ctc_align(repeated(zero, 1, n, 3), [[1]], [2], [1]),
                lambda: nk.ctc_align(repeated(zero, 1, 2, 3), repeated(1, 1, n), [2], [1]),
                lambda: nk.rnnt_align(repeated(zero, 1, 2, 2, 3), repeated(1, 1, n), [2], [1]),
                lambda: nk.rnnt_joiner_loss_and_grad(side, half, side[0], None, [[1]], [2], [1]),
            ]
        for small, large in zip(calls(2), calls(1 << 21)):
            small(), large(), nk.release_memory()
            nk.copysign(repeated(np.float32(1), 200 << 18), np.ones(1, "f4"))
            limit_address_space(4 << 20)
            large()
            limit_address_space(None)
        print("done")
        """,
        MALLOC_MMAP_THRESHOLD_=1 << 17,
        OPENBLAS_NUM_THREADS=1,
    )
    assert output == "done"
