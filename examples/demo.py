"""Run the four core kernels at realistic sizes, check them, and race the NumPy idiom each replaces.

Then race a loop with matrix products, as a program has them, against the same loop with SciPy's softmax.
"""

import statistics
import timeit

import numpy as np
from scipy import special

import numba_kernels as nk

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def copysign():
    x, y = normal(1 << 24), normal(1 << 24)
    return "copysign, 2^24", [x, y], lambda: nk.copysign(x, y), lambda: np.copysign(x, y)


def copysign_grad():
    x, y, g = normal(1 << 24), normal(1 << 24), normal(1 << 24)

    def numpy():
        return g * np.sign(x) * np.copysign(1, y)

    return "copysign_grad, 2^24", [x, y, g], lambda: nk.copysign_grad(x, y, g)[0], numpy


def strided_grad():
    shape, g = (1 << 22, 4), normal(1 << 22)

    def numpy():
        grad = np.zeros(shape, g.dtype)
        grad[:, 1] = g
        return grad

    return (
        "index_select_strided_grad, (2^22, 4)",
        [g],
        lambda: nk.index_select_strided_grad(shape, 1, g, 1),
        numpy,
    )


def softmax_grad():
    y, g = nk.softmax(normal(8, 12, 512, 512)), normal(8, 12, 512, 512)

    def numpy():
        return y * (g - (g * y).sum(-1, keepdims=True))

    return "softmax_grad, (8, 12, 512, 512)", [y, g], lambda: nk.softmax_grad(y, g), numpy


def rnnt_grad():
    saved, factors = normal(8, 200, 51, 500), normal(8)

    def numpy():
        return saved * factors[:, None, None, None]

    return "rnnt_grad, (8, 200, 51, 500)", [saved], lambda: nk.rnnt_grad(saved, factors), numpy


def seconds(call):
    return statistics.median(timeit.repeat(call, number=1, repeat=11))


def attention():
    q, k, v = normal(1024, 64) / 8, normal(64, 1024), normal(1024, 64)
    loops = [lambda f=softmax: f(q @ k, axis=-1) @ v for softmax in (nk.softmax, special.softmax)]
    np.testing.assert_allclose(*(loop() for loop in loops), rtol=1e-4, atol=1e-5)
    # The mean, since a program pays for its rare stalls too; in turns, so that both meet the same noise.
    turns = [[timeit.timeit(loop, number=20) / 20 for loop in loops] for _ in range(5)]
    mine, theirs = np.mean(turns, axis=0)
    print(f"\n{'in a loop':<38}{'time':>10}{'SciPy':>19}{'speed-up':>10}  check")
    figures = f"{mine * 1e3:7.1f} ms{theirs * 1e3:16.1f} ms{theirs / mine:9.1f}x"
    print(f"{'softmax(q @ k) @ v, (1024, 1024)':<38}{figures}  agrees")


def main():
    print(f"float32, {nk.get_num_threads()} threads. The first run compiles each kernel.\n")
    print(f"{'kernel':<38}{'time':>10}{'GB/s':>8}{'NumPy':>11}{'speed-up':>10}  check")
    for case in (copysign, copysign_grad, strided_grad, softmax_grad, rnnt_grad):
        name, inputs, ours, numpy = case()
        result = ours()
        np.testing.assert_allclose(result, numpy(), rtol=1e-5, atol=1e-7)
        moved = sum(array.nbytes for array in (*inputs, result))
        mine, theirs = seconds(ours), seconds(numpy)
        figures = f"{mine * 1e3:7.1f} ms{moved / mine / 1e9:8.1f}{theirs * 1e3:8.1f} ms{theirs / mine:9.1f}x"
        print(f"{name:<38}{figures}  ok")
    attention()


if __name__ == "__main__":
    main()
