"""Run NumPy's or SciPy's installed tests with our drop-ins in the originals' places, at every size."""

import os
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from numba_kernels import numpy as our_numpy
from numba_kernels import scipy as our_scipy
from numba_kernels._runtime import settings

from .ops import settle

_CORE_FILES = ("half", "multiarray", "numeric", "regression", "ufunc", "umath")
#: The files under each project's folder, and the tests in them.
_TESTS = {
    "numpy": (
        [
            *(f"_core/tests/test_{name}.py" for name in _CORE_FILES),
            "lib/tests/test_arraysetops.py",
        ],
        "take or copysign or test_half_ufuncs or ufunc_at or test_at_ or test_unique_1d or test_unique_axis",
    ),
    "scipy": (["special/tests/test_logsumexp.py"], ""),
}


def serve_every_size(assign=setattr):
    for name in vars(our_numpy):
        if name.startswith("_LEAST_"):
            assign(our_numpy, name, 1)


class _Overlay:
    """An object with some of its attributes replaced."""

    def __init__(self, original, **replaced):
        vars(self).update(replaced, _original=original)

    def __getattr__(self, name):
        return getattr(self._original, name)

    def __call__(self, *args, **keywords):
        return self._original(*args, **keywords)


class _SwapAddAt:
    """A pytest plugin that gives the collected modules our `add_at`, since a ufunc's method is no name."""

    def pytest_collection_modifyitems(self, items):
        add = _Overlay(np.add, at=our_numpy.add_at)
        for parameters in (item.callspec.params for item in items if hasattr(item, "callspec")):
            parameters.update({name: add for name, value in parameters.items() if value is np.add})
        for module in {item.module for item in items}:
            module.np = _Overlay(np, add=add)


def patch(project):
    """Assign our functions to the originals' names, as a program does to speed up someone else's library."""
    np.take, np.copysign = our_numpy.take, our_numpy.copysign
    if project == "scipy":
        special = import_module("scipy.special")
        # SciPy's tests look each function up in this table, to learn which array libraries to try.
        table = getattr(import_module("scipy._lib._array_api"), "xp_capabilities_table", {})
        for name in our_scipy.__all__:
            table[getattr(our_scipy, name)] = table.get(getattr(special, name))
            setattr(special, name, getattr(our_scipy, name))


def main(project):
    serve_every_size()
    patch(project)
    settle(reports=True)
    planned = settings.reported
    folder, (files, names) = Path(__import__(project).__file__).parent, _TESTS[project]
    options = [
        "-q",
        "-c",
        os.devnull,
        "--confcutdir",
        folder,
        "--rootdir",
        folder,
        "-p",
        "no:cacheprovider",
        "--assert=plain",
        "-k",
        names,
    ]
    status = pytest.main([*map(str, options), *(str(folder / file) for file in files)], [_SwapAddAt()])
    if planned:
        print(f"{len(planned)} plans reached the kernels")
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
