"""`f.grad` and `f.value_and_grad`."""

import numpy as np
import pytest
import scipy.optimize
import scipy.special

import numba_kernels as nk
import numba_kernels.scipy
from numba_kernels._fuse.primitives import PRIMITIVES, SCIPY_NAMES

from .support.formulas import assert_same, check_gradients, layer_norm, random_arguments, random_formula
from .support.ops import SERIAL, THREADED

UFUNCS = [
    getattr(scipy.special if name in SCIPY_NAMES else np, name)
    for name, primitive in PRIMITIVES.items()
    if "f" in primitive.kinds and (name in SCIPY_NAMES or isinstance(getattr(np, name, None), np.ufunc))
] + [np.square, np.reciprocal]
DOMAINS = {"arccosh": (1.1, 3), "logit": (0.1, 0.9)} | dict.fromkeys(
    ["arcsin", "arccos", "arctanh"], (-0.9, 0.9)
)


def arguments_for(rng, ufunc):
    """Within its domain."""
    lowest, highest = DOMAINS.get(ufunc.__name__, (0.1, 3))
    return list(rng.uniform(lowest, highest, (ufunc.nin, 40)))


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_each_primitive_against_differences(rng, ufunc):
    check_gradients(rng, lambda *x: ufunc(*x) * 1.0, arguments_for(rng, ufunc))


def test_each_primitive_against_jax(rng):
    jax = pytest.importorskip("jax")

    def peer_of(name):
        if name == "log_expit":
            return jax.nn.log_sigmoid
        return getattr(jax.scipy.special if name in SCIPY_NAMES else jax.numpy, name)

    def total_of(functions):
        return lambda arguments: sum((f(*x) * 1.0).sum() for f, x in zip(functions, arguments, strict=True))

    arguments = [arguments_for(rng, ufunc) for ufunc in UFUNCS]
    with jax.enable_x64():
        expected = jax.jit(jax.grad(total_of([peer_of(ufunc.__name__) for ufunc in UFUNCS])))(arguments)
    for ufunc, x, reference in zip(UFUNCS, arguments, expected, strict=True):
        # With an array for `out_grad`, these are the kernels of the test above.
        function = nk.fuse(lambda *x, ufunc=ufunc: ufunc(*x) * 1.0)
        actual = function.grad(*x, out_grad=np.ones(40), argnums=tuple(range(ufunc.nin)))
        np.testing.assert_allclose(actual, reference, 1e-12, err_msg=ufunc.__name__)


@pytest.mark.parametrize("seed", range(200, 225))
def test_random_formulas(seed):
    rng = np.random.default_rng(seed)
    arguments = random_arguments(rng, ["f8"])
    check_gradients(rng, random_formula(rng, arguments, steps=5), arguments)


def test_slices_standard_deviations_and_weighted_logsumexp(rng):
    check_gradients(rng, lambda x: (x[:, :3] * x[:, 2:5] ** 3 + x[0, 0], x.std(0)), [rng.random((4, 6))])
    weights = np.array([0.5, 0.0, 2.0, -0.1])
    check_gradients(rng, lambda a, b: nk.scipy.logsumexp(a, 1, b), [rng.random((3, 4)), weights])


def test_the_branch_not_taken_gives_0():
    x = np.array([-1.0, 0.0, 4.0])
    assert nk.fuse(lambda x: np.where(x > 0, np.sqrt(x), 0)).grad(x).tolist() == [0, 0, 0.25]
    assert nk.fuse(lambda x: np.where(x > 0, np.log(x) * 2, x)).grad(x).tolist() == [1, 1, 0.5]
    # The mask also passes through a sum over a broadcast axis.
    scaled = nk.fuse(lambda x, y: np.where(y > 0, np.sqrt(x) * y, 0))
    assert scaled.grad(x, np.array([[0.0, 0, 1], [0, 0, 3]])).tolist() == [0, 0, 1]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_stable_functions_have_finite_gradients_at_any_finite_input(dtype):
    largest = np.finfo(dtype).max
    ends = np.array([-largest, -1e4, -100, 0, 100, 1e4, largest], dtype)
    x = np.stack(np.broadcast_arrays(ends[:, None], ends), -1).reshape(-1, 2)
    weights = np.array([1, 2], dtype)
    for function, out_grad, total in [
        (lambda x: np.logaddexp(x[:, 0], x[:, 1]), 1.0, 1),
        (nk.logsumexp, 1.0, 1),
        (nk.softmax, weights, 0),
        (nk.log_softmax, weights, 0),
    ]:
        np.testing.assert_allclose(nk.fuse(function).grad(x, out_grad=out_grad).sum(1), total, atol=1e-6)
    np.testing.assert_allclose(nk.fuse(scipy.special.expit).grad(ends), [0, 0, 0, 0.25, 0, 0, 0], atol=1e-37)


def test_tied_maxima_share_equally():
    x = np.array([2.0, 1, 2, 2, 2])
    assert nk.fuse(lambda x: x.max()).grad(x).tolist() == [0.25, 0, 0.25, 0.25, 0.25]
    assert nk.fuse(lambda x: np.maximum(x, 1)).grad(x).tolist() == [1, 0.5, 1, 1, 1]


def test_they_equal_the_hand_written_kernels(rng):
    x, y, g = rng.standard_normal((3, 20, 70)).astype("f4")
    keep = y > -1
    actual = nk.fuse(lambda x: nk.softmax(x, where=keep, scale=0.5)).grad(x, out_grad=g)
    assert_same(actual, nk.softmax_grad(nk.softmax(x, where=keep, scale=0.5), g, where=keep, scale=0.5), 2)
    x[0, :4] = 0, -0.0, np.inf, np.nan
    for part in (x, x[:1]):
        assert_same(
            nk.fuse(nk.copysign).grad(part, y, out_grad=g, argnums=(0, 1))[0], nk.copysign_grad(part, y, g)[0]
        )


def test_sums_over_broadcast_axes_have_the_same_bits_with_threads(rng, change_settings):
    (x, g), (weight, bias), found = rng.standard_normal((2, 3000, 100), "f4"), rng.random((2, 100), "f4"), []
    for path in (SERIAL, THREADED):
        change_settings(**path)
        found.append(nk.fuse(layer_norm).grad(x, weight, bias, out_grad=g, argnums=(0, 1, 2)))
    assert all(np.array_equal(*pair) for pair in zip(*found, strict=True))
    np.testing.assert_allclose(found[0][2], g.sum(0, "f8"), atol=2e-5)


def test_each_gradient_has_the_shape_and_dtype_of_its_argument():
    function = nk.fuse(lambda x, y, rate, unused: x * y * rate)
    arguments = np.ones((2, 1), "f2"), np.full(3, 2.0), 0.5, np.ones(4, "f4")
    value, grads = function.value_and_grad(*arguments, argnums=(0, 1, 2, 3))
    assert_same(value, np.ones((2, 3)))
    assert_same(grads, (np.full((2, 1), 3, "f2"), np.ones(3), np.float64(12), np.zeros(4, "f4")))


def test_bad_argnums_and_out_grad():
    function, x = nk.fuse(lambda x, y: x * y), np.ones(3)
    for y, argnums in [(np.arange(3), 1), (2, 1), (x, 2), (x, "x")]:
        with pytest.raises(TypeError, match="argnums"):
            function.grad(x, y, argnums=argnums)
    for out_grad in (np.ones(4), np.ones((2, 3))):
        with pytest.raises(ValueError, match="broadcast"):
            function.grad(x, x, out_grad=out_grad)


def test_scipy_minimises_with_it():
    rosenbrock = nk.fuse(lambda x: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum())
    found = scipy.optimize.minimize(rosenbrock.value_and_grad, np.zeros(5), jac=True)
    np.testing.assert_allclose(found.x, 1, 1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 1 / np.hypot(1, np.exp(x)) ** 2,
        lambda x: np.arctan2(np.exp(x), x),
        lambda x: 1 / np.cbrt(np.exp(x)) ** 2,
        lambda x: 1 / np.fmax(1, np.exp(x)) ** 2,
        lambda x: 1 / np.exp(x).max() ** 2,
        lambda x: 1 / np.linalg.norm(np.exp(x)) ** 2,
    ],
)
def test_a_function_is_flat_where_an_exponential_in_it_overflows(function):
    assert nk.fuse(function).grad(np.float32([200, 300])).tolist() == [0, 0]
