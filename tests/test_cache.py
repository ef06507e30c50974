"""The compile cache, on a private copy of the package."""

import os
import shutil
import sys

import pytest

from .support.processes import ROOT, finish, run_code, start_python

# Prints the result, how many functions Numba compiled, and where the cache is.
PROGRAM = """
import os, sys, numpy as np, numba_kernels as nk
from numba.core import event
from numba_kernels._runtime import cache
if os.environ.get("WITHOUT_PRIVILEGES") and os.geteuid() == 0:
    import ctypes
    header, no_capabilities = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, no_capabilities) == 0
x = np.ones((1, 1, 1, 1 << 20), sys.argv[1])
with event.install_recorder("numba:compile") as compiles:
    result = nk.rnnt_grad(x, 3)
print(result.min(), len(compiles.buffer), cache.folder())
"""


class Install:
    def __init__(self, folder):
        self.site, self.home = folder / "site", folder / "home"
        self.package = self.site / "numba_kernels"
        shutil.copytree(ROOT / "numba_kernels", self.package, ignore=shutil.ignore_patterns("__pycache__"))
        self.home.mkdir()

    def start(self, dtype="f4", **environment):
        homes = {"HOME": self.home, "XDG_CACHE_HOME": None, "NUMBA_CACHE_DIR": None}
        return start_python("-c", PROGRAM, dtype, cwd=self.site, **homes | environment)

    def run(self, dtype="f4", **environment):
        result, compiles, folder = finish(self.start(dtype, **environment)).split(maxsplit=2)
        return float(result), int(compiles) > 0, folder

    def entries(self):
        return list(self.package.glob("__pycache__/kernels/*/*"))


def make_read_only(root):
    for folder, _, _ in os.walk(root):
        os.chmod(folder, 0o555)


@pytest.fixture
def install(tmp_path):
    yield Install(tmp_path)
    for folder, _, _ in os.walk(tmp_path):
        os.chmod(folder, 0o755)


def test_a_second_process_compiles_nothing_until_the_vector_layer_changes(install):
    assert install.run()[:2] == (3, True)
    assert install.run()[:2] == (3, False)
    vector = install.package / "_simd" / "vector.py"
    vector.write_text(vector.read_text().replace('("mul", "fmul"', '("mul", "fadd"'))
    assert install.run()[:2] == (4, True)
    assert len({entry.parent for entry in install.entries()}) == 1  # the old folder is gone


def test_a_loaded_kernel_finds_numbas_runtime():
    """This kernel links to Numba's runtime, which nothing else has set up if nothing is compiled."""
    code = "import numpy as np, numba_kernels as nk; print(nk.softmax(np.ones((4, 3), 'f4'), 0).sum())"
    assert [run_code(code), run_code(code)] == ["3.0", "3.0"]


def test_damaged_entries_are_recompiled(install):
    install.run()
    first, *others = install.entries()
    first.write_bytes(first.read_bytes()[:-100] + bytes(100))
    for entry in others:
        entry.write_bytes(entry.read_bytes()[: entry.stat().st_size // 2])
    assert install.run()[:2] == (3, True)
    assert install.run()[:2] == (3, False)


def test_cold_processes_race_safely(install):
    dtypes = ["f2", "f4", "f8", "f4"]
    assert [finish(child).split()[0] for child in [install.start(dtype) for dtype in dtypes]] == ["3.0"] * 4
    assert [install.run(dtype)[:2] for dtype in dtypes[:3]] == [(3, False)] * 3


def test_numba_cache_dir_comes_first(install, tmp_path):
    assert install.run(NUMBA_CACHE_DIR=tmp_path / "chosen")[2].startswith(str(tmp_path / "chosen"))
    assert not install.entries()


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux permissions")
def test_read_only_install_and_home(install):
    install.run("f8")
    make_read_only(install.site)
    assert install.run("f8", WITHOUT_PRIVILEGES=1)[:2] == (3, False)  # a read-only cache is still read
    result, compiled, folder = install.run(WITHOUT_PRIVILEGES=1)
    assert (result, compiled, folder.startswith(str(install.home))) == (3, True, True)
    assert install.run(WITHOUT_PRIVILEGES=1)[:2] == (3, False)
    make_read_only(install.home)
    assert install.run("f2", WITHOUT_PRIVILEGES=1) == (3, True, "None")
