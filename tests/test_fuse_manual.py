"""The manual's table of what `fuse` offers is the code's."""

import operator
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.special

import numba_kernels as nk
from numba_kernels._fuse.numpy_functions import FUNCTIONS, FUNCTIONS_OF_SEVERAL

from .support.formulas import gelu, is_offered
from .support.peers import import_peer

PAGE = (Path(__file__).parents[1] / "docs" / "fuse.md").read_text("utf-8")


def listed_functions():
    section = PAGE.partition("## What a formula may use")[2].partition("\n## ")[0]
    return {
        operator.attrgetter(name)(scipy.special if "scipy.special" in row else np)
        for row in re.findall(r"^\|.*", section, re.MULTILINE)
        for name in re.findall(r"`([a-z][\w.]*)`", row)
    }


def offered_ufuncs():
    members = [*vars(np).values(), *vars(scipy.special).values()]
    return {
        ufunc
        for ufunc in members
        if isinstance(ufunc, np.ufunc)
        if any(is_offered(ufunc, *[np.ones(2, dtype)] * ufunc.nin) for dtype in dtypes_for(ufunc))
    }


def dtypes_for(ufunc):
    """NumPy itself has no bitwise operations on floats."""
    return ["f8"] if any(loop.startswith("d") for loop in ufunc.types) else ["?"]


def test_the_table_lists_just_what_is_offered():
    assert listed_functions() == offered_ufuncs() | {*FUNCTIONS, *FUNCTIONS_OF_SEVERAL}


def test_each_listed_function_is_a_method_if_numpy_has_one():
    def methods(x):
        names = [function.__name__ for function in listed_functions()]
        return [getattr(x, name) is not None for name in names if hasattr(np.ones(2), name)]

    assert nk.fuse(methods)(np.ones(2)) == methods(np.ones(2))


@pytest.mark.parametrize(
    ("module", "through"),
    [
        ("pandas", lambda pandas, f, x: f(pandas.Series(x).to_numpy())),
        ("xarray", lambda xarray, f, x: xarray.apply_ufunc(f, xarray.DataArray(x))),
        ("dask.array", lambda dask, f, x: dask.from_array(x, 2).map_blocks(f).compute()),
    ],
)
def test_the_ways_in_from_other_libraries(module, through):
    x = np.linspace(-1, 1, 6)
    np.testing.assert_allclose(through(import_peer(module), nk.fuse(gelu), x), gelu(x))
