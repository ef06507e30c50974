"""Dtypes, tolerances and comparisons."""

import tracemalloc

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
HALVES = [np.dtype("float16"), BFLOAT16]
FLOATS = [*HALVES, np.dtype("float32"), np.dtype("float64")]
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
COMPLEX = [np.dtype("complex64"), np.dtype("complex128")]
#: The dtypes that selections move in compiled code, and some that they take as well.
MOVED = [np.dtype(bool), *INTEGERS, *FLOATS, *COMPLEX]
OTHER_DTYPES = [object, "U3", "datetime64[s]", "m8[s]", [("a", "i2"), ("b", "O")], np.clongdouble]
#: Below, at and above the lanes in a vector, on every processor.
LENGTHS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 513, 1031]

#: Allowed error in the working dtype's eps, times a scale that each comparison states.
TOLERANCE = {
    "elementary": 3,
    "softmax": 16,
    "sum": 16,
    # Each path multiplies tens of softmax values.
    "rnnt": 256,
    # The other side rounds too, and sums plainly.
    "peer": 512,
}
#: Of central differences in float64 with a step of 1e-6.
FINITE_DIFFERENCE_TOLERANCE = 1e-7


def working(dtype):
    return np.dtype("float64" if np.dtype(dtype).itemsize == 8 else "float32")


def wide(values):
    with np.errstate(invalid="ignore"):
        return np.asarray(values).astype(np.float64)


def assert_close(actual, expected, kind, scale=None):
    """Within the tolerance, plus one rounding to a 16-bit dtype. NaN and infinities must match exactly.

    `scale` defaults to the largest finite magnitude expected, so that zeros cannot pass.
    """
    dtype, actual, expected = np.asarray(actual).dtype, wide(actual), wide(expected)
    assert actual.shape == expected.shape
    stored, work = ml_dtypes.finfo(dtype), np.finfo(working(dtype))
    with np.errstate(all="ignore"):
        finite = np.isfinite(wide(expected.astype(dtype)))
        np.testing.assert_array_equal(actual[~finite], wide(expected.astype(dtype))[~finite])
        scale = np.abs(expected[finite]).max(initial=0) if scale is None else scale
        allowed = (
            TOLERANCE[kind] * float(work.eps) * scale + float(work.smallest_normal) + np.zeros_like(actual)
        )
        if dtype.itemsize == 2:
            allowed += np.maximum(np.abs(expected) * float(stored.eps), float(stored.smallest_subnormal)) / 2
        errors = np.abs(actual - expected)[finite] / allowed[finite]
    assert (errors <= 1).all(), f"the worst error is {errors.max():.3g} times the tolerance"


def assert_same_bits(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    same = actual.tobytes() == expected.tobytes()
    assert same, f"{actual!r}\ndiffers from\n{expected!r}"


def assert_is_gradient(grad, function, x):
    """`grad` against central differences of the scalar `function` at `x`."""
    numeric = np.zeros(x.shape)
    for place in np.ndindex(x.shape):
        step = np.zeros(x.shape)
        step[place] = 1e-6
        numeric[place] = (function(x + step) - function(x - step)) / 2e-6
    assert np.abs(numeric).max() > 1e-3
    np.testing.assert_allclose(grad, numeric, rtol=0, atol=FINITE_DIFFERENCE_TOLERANCE)


def every_pattern(dtype):
    return np.arange(1 << 16, dtype=np.uint16).view(dtype)


def random_values(rng, shape, dtype):
    """Normal floats, or integers over their whole range."""
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = rng.standard_normal(shape)
    if dtype.kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return np.asarray(values > 0 if dtype.kind == "b" else values).astype(dtype)


def peak_bytes(call):
    """The most that a warm `call` allocates at once, its result included."""
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
