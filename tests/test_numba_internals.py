"""The undocumented parts of Numba and NumPy that the package leans on. These fail first if one moves."""

import ast
import ctypes

import numba
import numpy as np
import pytest
from numba.core import event

from numba_kernels import _numba_check
from numba_kernels._compiler import internals
from numba_kernels._compiler.compiled import Compiled
from numba_kernels._compiler.waiting import COMPILE_EVENT
from numba_kernels._runtime import numpy_api, objects

from .support.processes import ROOT, run_code


def increment(x):
    return x + 1


def call(address, x):
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(address)(x)


def test_a_function_compiles_and_has_a_library_to_link():
    compiled = Compiled(increment, (numba.int64,))
    assert call(compiled.address, 41) == 42
    assert compiled.library.module.get_function(compiled.name).linkage.name == "linkonce_odr"
    assert "ret" in compiled.inspect_asm()


def test_the_machine_key_names_the_features():
    assert internals.cpu_features() == internals.machine()[2]


def test_the_thread_limit_follows_numba():
    before = numba.get_num_threads()
    numba.set_num_threads(1)
    reduced = internals.numba_thread_limit()
    numba.set_num_threads(numba.config.NUMBA_NUM_THREADS)
    assert (reduced, internals.numba_thread_limit()) == (
        1 if numba.config.NUMBA_NUM_THREADS > 1 else None,
        None,
    )
    numba.set_num_threads(before)


def test_an_array_has_its_fields_where_compiled_code_reads_them():
    x = np.ones((3, 5), "f2")[:, ::2]
    words = ctypes.cast(id(x), ctypes.POINTER(ctypes.c_int64))
    shape, strides = (ctypes.cast(words[at], type(words))[:2] for at in (objects.SHAPE, objects.STRIDES))
    assert (words[objects.HEADER - 1], words[objects.DATA]) == (id(np.ndarray), x.ctypes.data)
    assert (words[objects.NDIM] & 0xFFFFFFFF, shape, strides) == (2, [3, 3], [10, 4])
    assert (words[objects.DTYPE], words[objects.FLAGS] & 0xFFFF) == (id(x.dtype), x.flags.num & 0xFFFF)
    assert ctypes.cast(id(x.dtype), type(words))[objects.ITEMSIZE] == 2


def test_a_loop_can_be_registered_for_float16():
    @ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_void_p), *[ctypes.c_void_p] * 3)
    def second_operand(operands, *_):
        ctypes.memmove(operands[2], operands[1], 2)

    address = ctypes.cast(second_operand, ctypes.c_void_p).value
    ufunc = numpy_api.binary_ufunc("second", "", [(np.dtype("f2"), address, 0)])
    assert (ufunc.types, ufunc(np.float16(1), np.float16(2))) == (["ee->e"], 2)


def _import_after(change):
    return run_code(f"""
        import numba, numba.core.typed_passes as passes
        {change}
        try:
            import numba_kernels
        except ImportError as error:
            print(error)
    """)


@pytest.mark.parametrize(
    "change", ["del passes.type_inference_stage", "passes.type_inference_stage = lambda: None"]
)
def test_a_numba_that_does_not_match_is_named(change):
    message = _import_after(f"numba.__version__ = '0.99.0'; {change}")
    assert "Numba 0.99.0" in message
    assert f'"{_numba_check.REQUIREMENT}"' in message


def test_an_untested_numba_that_matches_runs_everything():
    """The version is part of each cache key, so these kernels are compiled after the import's probe."""
    code = """
        import numba, numpy as np
        numba.__version__ = "0.69.0"
        import numba_kernels as nk
        x = np.array([1.0, -2.0])
        signs = nk.fuse(lambda a, b: np.copysign(a, b))
        print(nk.copysign(x, -x), signs(x, -x), numba.njit(lambda a: signs(a, -a))(x))
    """
    assert run_code(code) == "[-1.  2.] [-1.  2.] [-1.  2.]"


@pytest.mark.parametrize(
    "change",
    ["numba.__version__ = '0+untagged'", "numba.__version__ = '0.99.0'; numba.config.DISABLE_JIT = 1"],
)
def test_an_untested_numba_that_matches_is_accepted(change):
    assert _import_after(change) == ""


def test_a_compile_sends_our_event_and_not_numbas():
    with event.install_recorder("numba:compile") as theirs, event.install_recorder(COMPILE_EVENT) as ours:
        Compiled(increment, (numba.int64,))
    assert not theirs.buffer
    assert [record.data["function"] for _, record in ours.buffer] == [increment] * 2  # its start and its end


def test_only_internals_imports_what_numba_does_not_document():
    documented = {"numba.core.errors", "numba.core.event"}
    users = set()
    for file in (ROOT / "numba_kernels").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                parts = [f"{prefix}{alias.name}".split(".") for alias in node.names]
                modules = {
                    ".".join(part[:3]) for part in parts if part[:2] in (["numba", "core"], ["numba", "np"])
                }
                if modules - documented:
                    users.add(file.relative_to(ROOT / "numba_kernels").as_posix())
    assert users == {"_compiler/internals.py"}


def test_the_metadata_has_the_tested_versions():
    assert f'"{_numba_check.REQUIREMENT}"' in (ROOT / "pyproject.toml").read_text("utf-8")
