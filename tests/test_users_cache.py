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

from .support.processes import ROOT, finish, run_code, start_python

# Every formula here is `x * a number` or `x * an array`, so that they share two stages.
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

    @numba.njit(cache=True)
    def by_alias(x):
        return formulas.alias(x)

    @numba.njit(cache=True)
    def by_default(x):
        return formulas.with_default(x)

    @numba.njit(cache=True)
    def by_table(x):
        return formulas.with_table(x)

    def calling(fused):
        return numba.njit(lambda x: fused(x))

    unnamed = calling(formulas.in_a_list[0])

    @numba.njit(cache=True)
    def by_no_name(x):
        return unnamed(x)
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


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("by_alias", "alias = closure", "alias = other"),
        ("by_default", "factor=2.0", "factor=5.0"),
        ("by_table", "with_table =", "TABLE[1000] = 5; with_table ="),
    ],
)
def test_whatever_a_formula_depends_on_counts(project, name, old, new):
    assert [project.run(name), project.run(name)] == [(2, False), (2, True)]
    project.edit("formulas.py", old, new)
    assert project.run(name) == (5, False)


def test_a_formula_that_no_global_holds_is_never_stale(project):
    assert project.run("by_no_name") == (2, False)
    project.edit("formulas.py", "[scaling(2.0)]", "[scaling(5.0)]")
    assert project.run("by_no_name") == (5, False)


def test_a_formula_that_no_longer_traces_gets_its_usual_error(project):
    project.run("direct")
    project.edit("formulas.py", "x * FACTOR", "np.sort(x)")
    with pytest.raises(numba.TypingError, match="sort"):
        project.run("direct")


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
    import numba, numpy as np, numba_kernels as nk
    doubled = nk.fuse(lambda x: x * 2.0)

    @numba.njit(cache=True)
    def with_an_op(x):
        return nk.copysign(x, x)

    @numba.njit(cache=True)
    def with_a_formula(x):
        return doubled(x)

    print([(float(f(np.ones(3))[0]), bool(f.stats.cache_hits)) for f in (with_an_op, with_a_formula)])
"""


def test_an_upgrade_reaches_a_script(tmp_path):
    package = tmp_path / "numba_kernels"
    shutil.copytree(ROOT / "numba_kernels", package, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / ".numba_kernels-cache").symlink_to(cache.folder())
    (tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT))

    def run():
        return eval(finish(start_python("script.py", cwd=tmp_path)))

    assert [run(), run()] == [[(1, False), (2, False)], [(1, True), (2, True)]]
    (package / "__init__.py").write_text((package / "__init__.py").read_text() + "\n# a later version\n")
    assert run() == [(1, False), (2, False)]


def test_the_stamp_of_any_other_version_is_a_miss():
    """These bytes are what users' cache files hold, so they must always be understood."""
    with pytest.raises(OSError, match="has changed since"):
        pickle.loads(b"cnumba_kernels._stamps\ncheck\n(Vanother digest\nC\x07unknowntR.")
