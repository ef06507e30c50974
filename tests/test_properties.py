"""Property-based tests. `HYPOTHESIS_PROFILE=long` runs fifty times as many examples."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import numba_kernels as nk

from .support import awkward
from .support.numerics import FLOATS, assert_close, assert_same_bits, random_values, wide
from .support.ops import OPS, array_names
from .support.softmax_bounds import check_all_four

SPECIALS = [0.0, -0.0, np.inf, -np.inf, np.nan, 100.0, -100.0]
forms = st.sampled_from([np.copy, *awkward.WRITABLE_FORMS[:-1], awkward.read_only])
dtypes = st.sampled_from(FLOATS)
generators = st.integers(0, 2**32).map(np.random.default_rng)
shapes = (
    st.lists(st.sampled_from([0, 1, 1, 2, 3, 5, 17, 33]), max_size=4)
    .map(tuple)
    .filter(lambda s: np.prod(s) < 2e4)
)


@st.composite
def arrays(draw, shape, dtype, specials=SPECIALS):
    rng = draw(generators)
    values = random_values(rng, shape, dtype)
    for special in draw(st.lists(st.sampled_from(specials), max_size=3)) if values.size else ():
        values.flat[rng.integers(values.size)] = special
    return draw(forms)(values)


def broadcastable_to(shape):
    kept = st.tuples(*(st.sampled_from([n, 1]) for n in shape))
    return st.tuples(kept, st.integers(0, len(shape))).map(lambda pair: pair[0][pair[1] :])


@pytest.mark.parametrize("op", OPS, ids=str)
@given(st.data(), generators, dtypes, st.integers(1, 9), st.integers(1, 70))
def test_every_op_matches_its_twin(op, data, rng, dtype, rows, n):
    arguments = op.arguments(rng, dtype, rows, n)
    arguments |= {name: data.draw(forms)(arguments[name]) for name in array_names(arguments)}
    op.check(op.call(arguments), arguments)


#: An axis of length 1 may have any stride, whose product with anything may overflow.
unused_strides = st.sampled_from([0, 3, 1 << 62, -(1 << 63), (1 << 63) - 1])


@given(st.data(), generators, shapes.filter(lambda shape: shape and all(shape)), st.integers(4, 64))
def test_axes_of_length_1_change_nothing(data, rng, shape, ndim):
    places = np.sort(rng.permutation(ndim)[: len(shape)])

    def stretched(array):
        lengths, strides = (
            np.ones(ndim, int),
            rng.choice(data.draw(st.lists(unused_strides, min_size=1)), ndim),
        )
        lengths[places], strides[places] = array.shape, array.strides
        return np.lib.stride_tricks.as_strided(array, lengths.tolist(), strides.tolist())

    x, g = (awkward.protected_view(data.draw(arrays(shape, np.dtype("f4"))), end) for end in (True, False))
    axis = int(rng.integers(len(shape)))
    index = rng.integers(-shape[axis], shape[axis], shape[axis])
    for call in (
        lambda x, g, axis, out: nk.softmax_grad(x, g, axis, out=out),
        lambda x, g, axis, out: nk.copysign_grad(x, g, g, out=out),
        lambda x, g, axis, out: nk.index_select(x, index, axis, out=out),
        lambda x, g, axis, out: nk.index_select_grad(x.shape, index, g, axis, out=out),
    ):
        expected, out = (awkward.protected_view(np.zeros(shape, "f4"), True) for _ in range(2))
        call(x, g, axis, expected)
        call(stretched(x), stretched(g), places[axis], stretched(out))
        np.testing.assert_array_equal(out, expected)


@given(st.lists(st.sampled_from([1, 2, 1 << 16, (1 << 31) + 1, 1 << 32]), min_size=1, max_size=64))
def test_a_shape_whose_size_overflows_is_refused(lengths):
    shape = (*lengths[:62], 1 << 32, 1 << 32)  # the product is 0 in 64 bits
    with pytest.raises((MemoryError, ValueError)):
        nk.index_select_grad(shape, [0], np.ones(1, "f4"), None)
    x, y = (np.broadcast_to(np.float32(1), own) for own in ((1 << 32, *[1] * (len(shape) - 1)), (1 << 32,)))
    with pytest.raises((MemoryError, ValueError)):
        nk.copysign(x, y)


@given(st.data(), shapes, dtypes)
def test_copysign(data, shape, dtype):
    x, y = (data.draw(arrays(data.draw(broadcastable_to(shape)), dtype)) for _ in range(2))
    g = data.draw(arrays(np.broadcast_shapes(x.shape, y.shape), dtype))
    assert_same_bits(nk.copysign(x, y), np.copysign(x, y))
    terms = nk.reference.copysign_grad(np.ones_like(x), np.ones_like(y), np.abs(wide(g)))[0]
    assert_close(
        nk.copysign_grad(x, y, g)[0], nk.reference.copysign_grad(x, y, g)[0], "sum", np.nan_to_num(terms)
    )


@given(st.data(), shapes, dtypes, st.booleans())
def test_softmax_family(data, shape, dtype, masked):
    x, g = data.draw(arrays(shape, dtype)), data.draw(arrays(shape, dtype, [0.0, np.nan]))
    axis = data.draw(st.none() | hnp.valid_tuple_axes(len(shape)))
    where = data.draw(arrays(data.draw(broadcastable_to(shape)), np.dtype(bool))) if masked else None
    check_all_four(x, g, axis, where)


@given(st.data(), shapes.filter(lambda shape: shape and all(shape)), dtypes)
def test_index_select(data, shape, dtype):
    x, axis = data.draw(arrays(shape, dtype)), data.draw(st.integers(-len(shape), len(shape) - 1))
    positions = st.integers(-shape[axis], shape[axis] - 1)
    index = data.draw(
        hnp.arrays("i8", hnp.array_shapes(min_dims=0, max_dims=2, min_side=0), elements=positions)
    )
    assert_same_bits(nk.index_select(x, index, axis), np.take(x, index, axis))
    g, out = data.draw(arrays(np.take(x, index, axis).shape, dtype)), awkward.rotated_axes(x)
    expected = nk.reference.index_select_grad(shape, index, g, axis)
    terms = np.nan_to_num(nk.reference.index_select_grad(shape, index, np.abs(wide(g)), axis))
    assert_close(nk.index_select_grad(shape, index, g, axis), expected, "sum", terms)
    assert_close(nk.index_select_grad(shape, index, g, axis, out=out), expected, "sum", terms)
    position = data.draw(positions)
    g = data.draw(forms)(nk.index_select_strided(x, position, axis))
    expected = nk.reference.index_select_strided_grad(shape, position, g, axis)
    assert_same_bits(nk.index_select_strided_grad(shape, position, g, axis), expected)
    assert_same_bits(nk.index_select_strided_grad(shape, position, g, axis, out=out), expected)


@given(
    st.data(),
    generators,
    st.lists(st.tuples(st.integers(1, 12), st.integers(0, 12)), min_size=1, max_size=3),
    st.booleans(),
)
def test_rnnt(data, rng, lengths, from_logits):
    (frames, counts), classes = np.array(lengths).T, data.draw(st.integers(2, 20))
    logits = data.draw(
        arrays((len(lengths), frames.max(), counts.max() + 1, classes), np.dtype("f4"), [-np.inf, 100.0])
    )
    blank = data.draw(st.integers(-classes, classes - 1))
    batch = logits, (rng.integers(1, classes, (len(lengths), counts.max())) + blank) % classes, frames, counts
    options = {"blank": blank, "from_logits": from_logits}
    for name in ("rnnt_loss_and_grad", "rnnt_align"):
        ours, twin = (getattr(module, name)(*batch, **options) for module in (nk, nk.reference))
        for actual, expected in zip(ours, twin, strict=True):
            if actual.dtype.kind == "i":
                assert_same_bits(actual, expected)
            else:
                assert_close(actual, expected, "rnnt", np.maximum(np.abs(expected), 1))


WRONG = [
    None, True, -7, 2**70, 10**400, 1.5, np.nan, 1j, "text", b"bytes", (), (0, 0), [], [[1], [1, 2]], [None],
    {}, {1}, object(), np.sum, slice(2), ..., np.ones(()), np.ones((2, 2)), np.ones((0, 0, 0)),
    np.full(3, 2**62), *(np.ones(3, dtype) for dtype in (int, bool, complex, "U1", "m8[s]", object, "V2")),
]  # fmt: skip
OPTIONS = {
    "index_select_grad": ["accumulate"],
    "cross_entropy_and_grad": ["ignore_index"],
    "ctc_loss_and_grad": ["blank", "from_logits", "reduction", "grad_scale"],
    "rnnt_loss_and_grad": ["blank", "from_logits", "reduction", "fastemit_lambda", "clamp"],
}


@pytest.mark.parametrize("op", OPS, ids=str)
def test_wrong_arguments_raise_only_the_documented_errors(op, rng):
    good = op.arguments(rng)
    like, refused = op.main(op.call(good)), 0
    for name in [*good, *OPTIONS.get(op.name, ())]:
        for wrong in WRONG:
            options = {"out": np.full_like(like, 7)} if op.has_out else {}
            try:
                op.call(good | {name: wrong}, **options)
            except (TypeError, ValueError, IndexError) as error:
                refused += 1
                assert " must " in str(error) or isinstance(error, np.exceptions.AxisError), (name, wrong)  # noqa: PT017
                assert all((out == 7).all() for out in options.values())
    assert refused > len(WRONG)
