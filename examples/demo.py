"""Run the four core kernels in the cache and beyond it, check them, and race NumPy and plain Numba.

Then race a loop with matrix products, as a program has them, against the same loop with SciPy's softmax.
"""

import statistics
import time
import timeit

import numpy as np
from scipy import special

import numba_kernels as nk
from numba_kernels import plain

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def strided_grad_in_numpy(shape, index, out_grad, axis):
    x_grad = np.zeros(shape, out_grad.dtype)
    x_grad.swapaxes(0, axis)[index] = out_grad
    return x_grad


#: For each kernel: the NumPy that it replaces, a function from a shape to its arguments, and two shapes.
KERNELS = {
    "copysign": (np.copysign, lambda shape: (normal(*shape), normal(*shape)), [(2**18,), (2**24,)]),
    "index_select_strided_grad": (
        strided_grad_in_numpy,
        lambda shape: (shape, 1, normal(shape[0]), 1),
        [(2**16, 4), (2**22, 4)],
    ),
    "softmax_grad": (
        lambda y, out_grad: y * (out_grad - np.vecdot(out_grad, y, keepdims=True)),
        lambda shape: (nk.softmax(normal(*shape)), normal(*shape)),
        [(256, 1024), (8, 12, 512, 512)],
    ),
    "rnnt_grad": (
        lambda saved_grad, loss_grad: saved_grad * loss_grad[:, None, None, None],
        lambda shape: (normal(*shape), normal(shape[0])),
        [(4, 100, 21, 32), (8, 200, 51, 500)],
    ),
}


def seconds(function, arguments):
    time.sleep(0.05)  # for the threads of the one before to stop spinning
    timer = timeit.Timer(lambda: function(*arguments))
    end = time.perf_counter() + 0.1
    times = []
    while len(times) < 3 or time.perf_counter() < end:
        times.append(timer.timeit(1))
    return statistics.median(times)


def race(name, in_numpy, arguments):
    """(our seconds, NumPy's, plain Numba's), in turns, so that all meet the same noise."""
    contenders = getattr(nk, name), in_numpy, getattr(plain, name)
    expected = in_numpy(*arguments)
    for function in contenders[::2]:
        np.testing.assert_allclose(function(*arguments), expected, rtol=1e-5, atol=1e-7)
    return np.median([[seconds(function, arguments) for function in contenders] for _ in range(3)], axis=0)


def attention():
    q, k, v = normal(1024, 64) / 8, normal(64, 1024), normal(1024, 64)
    loops = [lambda f=softmax: f(q @ k, axis=-1) @ v for softmax in (nk.softmax, special.softmax)]
    np.testing.assert_allclose(*(loop() for loop in loops), rtol=1e-4, atol=1e-5)
    # The mean, since a program pays for its rare stalls too.
    turns = [[timeit.timeit(loop, number=20) / 20 for loop in loops] for _ in range(5)]
    ours, theirs = np.mean(turns, axis=0)
    print(f"\n{'in a loop':<42}{'time':>12}{'over SciPy':>12}")
    print(f"{'softmax(q @ k) @ v, (1024, 1024)':<42}{ours * 1e3:9.3f} ms{theirs / ours:11.2f}x{'agrees':>19}")


def main():
    print(f"float32, {nk.get_num_threads()} threads. The first run compiles each kernel.\n")
    print(f"{'kernel':<42}{'time':>12}{'over NumPy':>12}{'over plain':>12}  check")
    for name, (in_numpy, arguments_for, shapes) in KERNELS.items():
        for shape in shapes:
            ours, numpy, numba = race(name, in_numpy, arguments_for(shape))
            print(
                f"{f'{name} {shape}':<42}{ours * 1e3:9.3f} ms{numpy / ours:11.2f}x{numba / ours:11.2f}x  ok"
            )
    attention()


if __name__ == "__main__":
    main()
