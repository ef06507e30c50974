"""`copysign` returns pandas, xarray and Dask objects as their own kind."""

import numpy as np
import pytest

import numba_kernels as nk

from .support.numerics import assert_same_bits

KINDS = {
    "pandas.Series": lambda pandas, values: pandas.Series(values),
    "pandas.DataFrame": lambda pandas, values: pandas.DataFrame({"a": values}),
    "xarray.DataArray": lambda xarray, values: xarray.DataArray(values),
    "dask.array.Array": lambda da, values: da.from_array(values, chunks=2),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "float16", "float64"])
def test_the_kind_and_the_result_are_kept(kind, dtype):
    module = pytest.importorskip(kind.rpartition(".")[0])
    x, y = np.array([3, 0, 100]).astype(dtype), np.array([-256, 1, -1], "i8" if "int" in dtype else dtype)
    wrapped = KINDS[kind](module, x)
    for sign, plain in [(-300, -300), (10**30, 10**30), (-1e300, -1e300), (KINDS[kind](module, y), y)]:
        result = nk.copysign(wrapped, sign)
        assert type(result) is type(wrapped)
        assert_same_bits(np.ravel(result), nk.copysign(x, plain))


def test_labels_are_aligned():
    pandas = pytest.importorskip("pandas")
    result = nk.copysign(pandas.Series({"a": 1.0, "b": 2.0}), pandas.Series({"b": -1.0, "a": 1.0}))
    assert result.to_dict() == {"a": 1, "b": -2}
