"""Importing this fails, naming the versions, if Numba's internals are not those that the compiler uses."""

import re

import llvmlite
import numba

_OLDEST = (0, 62)
_FIRST_UNTESTED = (0, 69)
REQUIREMENT = "numba>={}.{},<{}.{}".format(*_OLDEST, *_FIRST_UNTESTED)


def _is_tested(version: str) -> bool:
    major_and_minor = tuple(map(int, re.findall(r"\d+", version)[:2]))
    return _OLDEST <= major_and_minor < _FIRST_UNTESTED


def _increment(x: int) -> int:
    return x + 1


try:
    from ._compiler.compiled import Compiled

    # An interface can change and keep its name, which only a compile shows.
    if not _is_tested(numba.__version__) and not numba.config.DISABLE_JIT:
        Compiled(_increment, (numba.int64,))
except Exception as error:
    raise ImportError(
        f"numba_kernels does not work with the internals of Numba {numba.__version__} and llvmlite "
        f'{llvmlite.__version__}. Install a version that it is tested with: pip install "{REQUIREMENT}"'
    ) from error
