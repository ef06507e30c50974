"""Fused functions and `numba_kernels.scipy` in `@njit` code."""

import numpy as np
import pytest
import scipy.special
from numba import njit, prange
from numba.core.errors import TypingError

import numba_kernels as nk
import numba_kernels.scipy

from .support import formulas
from .support.formulas import assert_same
from .support.processes import run_code

gelu, layer_norm, adam = map(nk.fuse, (formulas.gelu, formulas.layer_norm, formulas.adam))
TABLE = np.arange(4.0)
scored = nk.fuse(lambda x, keep: (nk.logsumexp(x + TABLE, where=keep) / np.sqrt(x.shape[-1]), x.sum() > 0))


def test_it_gives_what_python_gets(rng):
    @njit
    def block(x, weight, keep):
        step = adam(x, x, x, x * x, 3, rate=0.1)
        return gelu(x), gelu(x[0, 0]), layer_norm(x.T, weight, 0.5, axis=0), *step, *scored(x, keep)

    arguments = rng.standard_normal((6, 4)), rng.random(6), np.array([True, False, True, True])
    compiled, plain = block(*arguments), block.py_func(*arguments)
    assert np.array_equal(compiled[0], plain[0])
    assert (compiled[1], compiled[-1]) == (plain[0][0, 0], plain[-1])
    assert_same(compiled[2:-1], plain[2:-1], 4)


def test_rows_under_prange_and_writes_through_a_returned_out(rng):
    @njit(parallel=True)
    def rows(x, out):
        for row in prange(len(x)):
            gelu(x[row], out=out[row])
        again = gelu(x, out=out)
        again[0, 0] = 9

    x, out = rng.standard_normal((50, 33), "f4"), np.empty((50, 33), "f4")
    rows(x, out)
    assert out[0, 0] == 9
    assert np.array_equal(out.flat[1:], gelu(x).flat[1:])


def test_lengths_of_1_broadcast_and_others_raise():
    centred = nk.fuse(lambda x, y: x + y - (x + y).mean(0))
    call = njit(lambda x, y: centred(x, y))
    for shapes in [((3, 1), (1, 4)), ((1, 4), (3, 4)), ((1, 1), (1, 1))]:
        x, y = (np.arange(float(np.prod(shape))).reshape(shape) for shape in shapes)
        assert_same(call(x, y), centred.__wrapped__(x, y))
    with pytest.raises(ValueError, match="broadcast"):
        call(np.ones((3, 2)), np.ones((3, 4)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.shape[0] > 2 else -x,
        lambda x: x[1:],
        lambda x: x.astype("f2"),
        np.sort,
        np.squeeze,
        np.argmin,
    ],
)
def test_what_is_not_offered_says_what_is(function):
    fused = nk.fuse(lambda x: function(x))
    with pytest.raises(TypingError, match="a fused function takes arrays and scalars of float32"):
        njit(lambda x: fused(x))(np.ones(3))


def test_a_refusal_shows_the_line_of_the_formula():
    fused = nk.fuse(lambda x: np.cumsum(x))
    with pytest.raises(TypingError, match=r"nk.fuse\(lambda x: np.cumsum\(x\)\)"):
        njit(lambda x: fused(x))(np.ones(3))


def test_tuples_products_views_and_writes(rng):
    @nk.fuse
    def model(layer, x, column):
        (weight, (shift, scale)), y = layer, np.zeros_like(x)
        np.divide(x, shift, out=y, where=x > 0)
        y[y > 1] = scale
        spread = np.broadcast_to(np.squeeze(column, 1), (x.shape[1], x.shape[0])).swapaxes(0, 1)
        return y @ weight + np.average(x % 0.5, 1, weight**2) + np.linalg.norm(x + spread, axis=1)

    call = njit(lambda layer, x, column: model(layer, x, column))
    x = rng.standard_normal((5, 3))
    layer = rng.random(3), (0.5, np.float32(2))
    assert_same(call(layer, x, x[:, :1].copy()), model.__wrapped__(layer, x, x[:, :1]))
    # Neither a product nor `squeeze` may broadcast.
    for arguments in [((layer[0][:1], layer[1]), x, x[:, :1].copy()), (layer, x, x)]:
        with pytest.raises(ValueError, match="length 1"):
            call(*arguments)


def test_a_gradient_is_not_offered():
    with pytest.raises(TypingError, match="call grad and value_and_grad from Python"):
        njit(lambda x: gelu.grad(x))(np.ones(3))


def test_scipys_three_functions(rng):
    def scores(special):
        softmax, log_softmax, logsumexp = special.softmax, special.log_softmax, special.logsumexp
        return lambda x, b: (
            softmax(x),
            log_softmax(x, axis=1),
            logsumexp(x, 0),
            logsumexp(x, keepdims=True),
            *logsumexp(x, 1, b, return_sign=True),
        )

    x, b = rng.standard_normal((3, 5)), rng.standard_normal(5)
    assert_same(njit(scores(nk.scipy))(x, b), scores(scipy.special)(x, b))
    assert njit(lambda x: nk.logsumexp(x, None))(x) == nk.logsumexp(x, None)


def test_a_cached_function_runs_in_another_process(tmp_path):
    (tmp_path / "user.py").write_text(
        "import numba, numpy as np, numba_kernels as nk\n"
        "shifted = nk.fuse(lambda x: np.tanh(x) + np.arange(3.0))\n"
        "@numba.njit(cache=True)\n"
        "def call(x):\n"
        "    return shifted(x)\n"
    )
    script = (
        f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import numpy as np, user\n"
        "print(user.call(np.zeros(3)), len(user.call.stats.cache_hits))"
    )
    assert [run_code(script) for _ in range(2)] == ["[0. 1. 2.] 0", "[0. 1. 2.] 1"]
