"""A user's `@njit(cache=True)` function compiles again once the package or a fused formula has changed."""

import importlib
import os
import pickle
import shutil
import sys
import textwrap

import numba
import numpy as np
import pytest

from numba_kernels._compiler import cache
from numba_kernels._core.freshness import freshness_test

from .support.processes import ROOT, finish, run_code, start_python

FORMULAS = """
    import numpy as np, numba_kernels as nk
    from constants import FACTOR

    @nk.fuse
    def scaled(x):
        return x * FACTOR

    def scaling(factor):
        return nk.fuse(lambda x: x * factor)

    closure, other = scaling(2.0), scaling(5.0)
    alias = closure
    with_default = nk.fuse(lambda x, factor=2.0: x * factor)
    TABLE = np.full(2000, 2.0)
    with_table = nk.fuse(lambda x: x * TABLE)
    in_a_list = [scaling(2.0)]
"""
CALLERS = """
    import numba, numpy as np, formulas

    @numba.njit(cache=True)
    def direct(x):
        return formulas.scaled(x)

    @numba.njit(cache=True)
    def through_a_callee(x):
        return direct(x)

    @numba.njit(cache=True, parallel=True)
    def under_prange(x):
        result = np.empty_like(x)
        for at in numba.prange(2):
            formulas.scaled(x[at * 1000 : at * 1000 + 1000], out=result[at * 1000 : at * 1000 + 1000])
        return result
"""


class Project:
    def __init__(self, folder):
        self.folder = folder
        for name, text in {"constants": "FACTOR = 2.0", "formulas": FORMULAS, "callers": CALLERS}.items():
            (folder / f"{name}.py").write_text(textwrap.dedent(text))

    def edit(self, file, old, new):
        text = (self.folder / file).read_text()
        assert old in text
        (self.folder / file).write_text(text.replace(old, new))

    def forget(self):
        for name in ("constants", "formulas", "callers"):
            sys.modules.pop(name, None)

    def run(self, name):
        """(a value of the result, whether the function was loaded), after importing the modules anew."""
        self.forget()
        function = getattr(importlib.import_module("callers"), name)
        return function(np.ones(2000))[1000], bool(function.stats.cache_hits)

    def formulas(self):
        self.forget()
        return importlib.import_module("formulas")

    def run_elsewhere(self, *names):
        code = f"""
            import numpy as np, callers
            functions = [getattr(callers, name) for name in {names}]
            print([(float(f(np.ones(2000))[1000]), bool(f.stats.cache_hits)) for f in functions])
        """
        return eval(self.run_code(code))

    def run_code(self, code):
        return run_code(code, PYTHONPATH=f"{ROOT}{os.pathsep}{self.folder}", PYTHONDONTWRITEBYTECODE=1)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python could miss an edit within a second
    yield (project := Project(tmp_path))
    project.forget()


def test_an_edit_reaches_every_kind_of_caller(project):
    assert project.run("direct") == (2, False)
    # This caller is compiled around a callee that was loaded.
    names = "direct", "through_a_callee", "under_prange"
    assert project.run_elsewhere(*names) == [(2, True), (2, False), (2, False)]
    assert [project.run(name) for name in names] == [(2, True)] * 3
    project.edit("constants.py", "2.0", "3.0")
    assert project.run_elsewhere(*names) == [(3, False)] * 3
    assert [project.run(name) for name in names] == [(3, True)] * 3


def stored_test(fused):
    """What a cache entry holds for `fused(an array)`. Asking it costs no compile."""
    return pickle.loads(pickle.dumps(freshness_test(fused, [((numba.float64[::1],), ())])))


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("scaled", "x * FACTOR", "x + FACTOR"),
        ("scaled", "x * FACTOR", "np.sort(x)"),
        ("scaled", "def scaled", "def renamed"),
        ("closure", "= scaling(2.0), ", "= scaling(2.5), "),
        ("alias", "alias = closure", "alias = other"),
        ("with_default", "factor=2.0", "factor=5.0"),
        ("with_table", "with_table =", "TABLE[1000] = 5; with_table ="),
    ],
)
def test_whatever_a_formula_depends_on_counts(project, name, old, new):
    is_fresh = stored_test(getattr(project.formulas(), name))
    project.edit("formulas.py", "scaling(5.0)", "scaling(6.0)")  # another formula
    project.formulas()
    assert is_fresh()
    project.edit("formulas.py", old, new)
    project.formulas()
    assert not is_fresh()


def test_a_formula_that_no_global_holds_is_never_taken_for_fresh(project):
    assert not stored_test(project.formulas().in_a_list[0])()


GUFUNC = """
    import numba, formulas

    @numba.guvectorize(["f8[:], f8[:]"], "(n)->(n)", cache=True)
    def by_rows(x, out):
        formulas.scaled(x, out=out)
"""


def test_a_gufuncs_outer_loop_is_compiled_again_too(project):
    """Its name holds a count of the functions compiled before it, and Numba crashes on one that differs."""
    (project.folder / "gufunc.py").write_text(textwrap.dedent(GUFUNC))
    code = "import numpy as np, gufunc; print(gufunc.by_rows(np.ones(1)))"
    assert project.run_code(code) == "[2.]"
    project.edit("constants.py", "2.0", "3.0")
    assert project.run_code(f"import numba; numba.njit(lambda: 0)(); {code}") == "[3.]"


SCRIPT = """
    import sys, numba, numpy as np, numba_kernels as nk
    doubled = nk.fuse(lambda x: x * 2.0)

    @numba.njit(cache=True)
    def with_an_op(x):
        return nk.copysign(x, x)

    @numba.njit(cache=True)
    def with_a_formula(x):
        return doubled(x)

    print([(float(f(np.ones(3))[0]), bool(f.stats.cache_hits)) for f in map(globals().get, sys.argv[1:])])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="makes a symbolic link")
def test_an_upgrade_reaches_a_script(tmp_path):
    package = tmp_path / "numba_kernels"
    shutil.copytree(ROOT / "numba_kernels", package, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / ".numba_kernels-cache").symlink_to(cache.folder())
    (tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT))

    def run(*names):
        return eval(finish(start_python("script.py", *names, cwd=tmp_path)))

    assert run("with_an_op", "with_a_formula") == [(1, False), (2, False)]
    assert run("with_an_op", "with_a_formula") == [(1, True), (2, True)]
    (package / "__init__.py").write_text((package / "__init__.py").read_text() + "\n# a later version\n")
    assert run("with_an_op") == [(1, False)]


def test_the_stamp_of_any_other_version_is_a_miss():
    """These bytes are what users' cache files hold, so they must always be understood."""
    with pytest.raises(OSError, match="has changed since"):
        pickle.loads(b"cnumba_kernels._stamps\ncheck\n(Vanother digest\nC\x07unknowntR.")
