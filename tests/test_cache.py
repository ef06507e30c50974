"""The compile cache, on a private copy of the package."""

import hashlib
import os
import re
import shutil
import sys
import tempfile
import time

import pytest

from numba_kernels._compiler import cache

from .support.processes import ROOT, finish, run_code, start_python

# Prints the result, how many functions were compiled, and where the cache is.
PROGRAM = """
import ctypes, os, sys, numpy as np, numba_kernels as nk
from numba.core import event
from numba_kernels._compiler import cache
from numba_kernels._core.totals import add_losses
if os.environ.get("WITHOUT_PRIVILEGES") and os.geteuid() == 0:
    header, no_capabilities = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, no_capabilities) == 0
with event.install_recorder("numba_kernels:compile") as compiles:
    if os.environ.get("WHOLE_OP"):
        result = nk.rnnt_grad(np.ones((1, 1, 1, 1 << 20), sys.argv[1]), 3)
    else:  # two small kernels, and none of what a call from Python needs
        losses = np.ones(3, sys.argv[1])
        for result in np.zeros(1, "f4"), np.zeros(1, "f8"):
            frame = np.array([result.ctypes.data, losses.ctypes.data, 3, np.float64(1).view("i8")])
            address = add_losses.of(result.dtype, losses.dtype).compiled.address
            ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(address)(0, 1, frame.ctypes.data)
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
        return list(self.site.glob(".numba_kernels-cache/*"))


def make_read_only(root):
    for folder, _, _ in os.walk(root):
        os.chmod(folder, 0o555)


@pytest.fixture
def install(tmp_path):
    yield Install(tmp_path)
    for folder, _, _ in os.walk(tmp_path):
        os.chmod(folder, 0o755)


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_an_edit_recompiles_what_it_touches_and_nothing_else(install, monkeypatch):
    monkeypatch.setenv("WHOLE_OP", "1")
    assert install.run()[:2] == (3, True)
    assert install.run()[:2] == (3, False)
    edit(install.package / "_ops" / "softmax" / "kernel.py", "1.0 / powers", "2.0 / powers")
    for file in install.package.rglob("*.py"):
        if is_python_only(file):
            file.write_text(f"{file.read_text()}\n# edited\n")
    assert install.run()[:2] == (3, False)
    edit(
        install.package / "_ops" / "rnnt_grad" / "kernel.py",
        "(saved_grad * loss_grad",
        "(saved_grad * loss_grad * 3",
    )
    assert install.run()[:2] == (9, True)
    edit(install.package / "_simd" / "vector.py", '_operator("fmul", "mul"),', '_operator("fadd", "mul"),')
    assert install.run()[:2] == (7, True)  # 1 + 3 + 3


#: Modules whose code runs while a kernel is traced, though none of it has a decorator.
UNDECORATED = {"kernels", "signatures", "faults", "planes"}
UNDECORATED |= {"long_sums", "scalars", "set_rows", "softmax_rows", "strided_loop", "variants"}


def is_python_only(file):
    """Whether it holds nothing that is compiled, and is no part of how anything is."""
    is_machinery = file.parent.name in ("_compiler", "_simd", "elementary", "strategies")
    has_compiled_code = re.search(r"^ *@(inline|traced|kernel|planner|subroutine)$", file.read_text(), re.M)
    is_compiled = is_machinery or has_compiled_code or file.stem in UNDECORATED
    return file.stem in ("cache", "waiting") or not is_compiled


def test_no_kernel_has_python_only_code_in_its_key():
    files = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts): file
        for file in ROOT.glob("numba_kernels/_*/**/*.py")
    }
    compiled = {name for name, file in files.items() if not is_python_only(file)}
    assert {"numba_kernels._runtime.threads", "numba_kernels._ops.ctc.plan"}.isdisjoint(compiled)
    assert cache.sources_of(compiled) == compiled


def test_every_module_that_a_kernel_runs_on_is_in_its_key():
    """Whatever a cold compile of every op traces or lowers, against the files that name each entry."""
    with tempfile.TemporaryDirectory() as folder:
        run_code("""
            import numpy as np
            from numba_kernels._compiler import cache, compiled, functions
            from tests.support.ops import OPS
            keys, checked = [], set()
            plain_entry, plain_result = cache.Entry.__init__, functions.Jitted.result_for

            def entry(self, label, modules, signature):
                keys.append(cache.sources_of(modules))
                plain_entry(self, label, modules, signature)

            def result_for(self, kinds):
                if self.function.__module__.startswith("numba_kernels"):
                    checked.add(self.function.__module__)
                    assert self.function.__module__ in keys[-1], self.function
                return plain_result(self, kinds)

            cache.Entry.__init__, functions.Jitted.result_for = entry, result_for
            for op in {op.name.removeprefix("log_"): op for op in OPS}.values():
                op.call(op.arguments(np.random.default_rng(0)))
            assert len(checked) > 15
        """, NUMBA_CACHE_DIR=folder)  # fmt: skip


def test_nothing_is_left_inside_the_package(install):
    install.run(PYTHONDONTWRITEBYTECODE=1)
    assert install.entries()
    assert {file.suffix for file in install.package.rglob("*") if file.is_file()} == {".py", ".typed"}


def test_entries_that_nobody_loads_are_pruned(install):
    install.run()
    used = install.entries()
    (unused := used[0].with_name(f"nk_of_an_older_version_{0:024}")).touch()
    (foreign := used[0].with_name("notes.txt")).touch()
    for entry in install.entries():
        os.utime(entry, (time.time() - 40 * 24 * 3600,) * 2)
    assert install.run()[:2] == (3, False)
    assert install.run("f8")[:2] == (3, True)
    assert not unused.exists()
    assert foreign.exists()
    assert all(entry.exists() for entry in used)


def test_an_entry_that_fails_to_load_is_recompiled(install):
    install.run()
    for entry in install.entries():
        entry.write_bytes(hashlib.sha256(b"no pickle").digest() + b"no pickle")
    assert install.run()[:2] == (3, True)


def test_an_unwritable_numba_cache_dir_falls_back_for_reading_too(install, tmp_path):
    (tmp_path / "file").touch()
    outcomes = [install.run(NUMBA_CACHE_DIR=tmp_path / "file" / "folder")[:2] for _ in range(2)]
    assert outcomes == [(3, True), (3, False)]


def test_a_loaded_kernel_needs_nothing_that_only_a_compile_sets_up():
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


# Three compiles that take at least 0.6 s each.
SLOW_COMPILES = """
    import logging, sys, time
    from numba_kernels._compiler.compiled import Compiled
    from numba_kernels._compiler.functions import traced
    from numba import int64
    sys.stderr = sys.stdout
    {}
    def slow(x):
        time.sleep(0.6)
        return x
    for _ in range(3):
        Compiled(traced(slow), (int64,))
"""


def test_a_prompt_is_told_once_of_a_long_compile():
    notice = "numba_kernels: compiling kernels, which are kept for next time."
    assert run_code(SLOW_COMPILES.format("sys.ps1 = '>>> '")) == notice


def test_a_script_is_told_nothing_but_can_log_each_compile():
    set_up = "logging.basicConfig(); logging.getLogger('numba_kernels').setLevel(logging.DEBUG)"
    assert re.fullmatch(
        r"(DEBUG:numba_kernels:compiled slow in [\d.]+ s\s*){3}", run_code(SLOW_COMPILES.format(set_up))
    )


def test_endless_formulas_leave_a_bounded_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: tmp_path)
    monkeypatch.setattr(cache, "_MOST_FILES", 8)
    monkeypatch.setattr(cache, "_SAVES_BETWEEN_PRUNINGS", 4)
    for number in range(50):
        cache.Entry("formula", {"numba_kernels._simd.vector"}, number).save((b"", b""))
    assert 8 <= len(list(tmp_path.iterdir())) < 8 + 4


@pytest.mark.skipif(sys.platform != "linux", reason="limits the size of files")
def test_a_write_that_finds_no_room_leaves_no_file(tmp_path, monkeypatch):
    import resource

    monkeypatch.setattr(cache, "folder", lambda: tmp_path)
    entry = cache.Entry("formula", {"numba_kernels._simd.vector"}, 0)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))
    try:
        entry.save((bytes(1000), b""))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not list(tmp_path.iterdir())


def test_a_rename_that_fails_leaves_no_draft(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: tmp_path)
    entry = cache.Entry("formula", {"numba_kernels._simd.vector"}, 0)
    (tmp_path / entry.name).mkdir()
    entry.save((b"", b""))
    assert [file.name for file in tmp_path.iterdir()] == [entry.name]


@pytest.mark.skipif(sys.platform != "linux", reason="needs names of any bytes")
def test_info_shows_a_folder_whose_name_is_not_utf8(tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    child = start_python("-m", "numba_kernels", "info", NUMBA_CACHE_DIR=folder, PYTHONIOENCODING="utf-8")
    assert r"caf\xe9" in finish(child)
