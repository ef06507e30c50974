"""Importing this fails, naming the versions, if Numba's internals are not those that the compiler uses."""

import llvmlite
import numba

_OLDEST, _FIRST_UNTESTED = (0, 62), (0, 69)
REQUIREMENT = "numba>={}.{},<{}.{}".format(*_OLDEST, *_FIRST_UNTESTED)


def _increment(x: int) -> int:
    return x + 1


try:
    from ._compiler.compiled import Compiled

    # An interface can change and keep its name, which only a compile shows.
    if not _OLDEST <= tuple(map(int, numba.__version__.split(".")[:2])) < _FIRST_UNTESTED:
        Compiled(_increment, (numba.int64,))
except Exception as error:
    raise ImportError(
        f"numba_kernels does not work with the internals of Numba {numba.__version__} and llvmlite "
        f'{llvmlite.__version__}. Install a version that it is tested with: pip install "{REQUIREMENT}"'
    ) from error
