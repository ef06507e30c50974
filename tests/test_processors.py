"""Code generation for other processors. `make test-generic` also runs the kernels on the baseline one."""

import numpy as np
import pytest

from numba_kernels._compiler import target
from numba_kernels._core import destination
from numba_kernels._core.dtypes import Description

from .support.processes import run_code

# Builds kernels in another target's shape without generating code for this one, then hands their IR
# to that target's code generator.
CROSS_COMPILE = """
import numpy as np
from llvmlite import binding
from numba_kernels._compiler import cache, compiled, internals, target
triple, cpu, features = {0!r}, {1!r}, {2!r}
target.current = lambda: target.describe(triple, features)
cache._SOURCES.clear()
libraries = []
internals._Library._finalize_final_module = lambda self: setattr(self, "_finalized", True)
internals._Library.get_pointer_to_function = lambda self, name: libraries.append(self) or 1
from numba_kernels._core.layout import dense
from numba_kernels._ops.softmax import plan
from numba_kernels._ops.transducer.paths import Paths
from numba_kernels._runtime import kernels, team
kernels.builtin = lambda *args: None
for n in (8, 99):
    x = dense((4, n), np.dtype("f2"))
    plan._job(0, plan.reduction_of(x, (1,)), x, x, None, None, kernels.Null(x.dtype))
Paths(1, 1, 1)._sum, team.addresses()
binding.initialize_all_targets()
binding.initialize_all_asmprinters()
machine = binding.Target.from_triple(triple).create_target_machine(cpu, features)
for library in libraries:
    module = binding.parse_assembly(library.get_llvm_str())
    module.triple, module.data_layout = triple, str(machine.target_data)
    print(machine.emit_assembly(module))
"""


@pytest.mark.parametrize(
    ("triple", "cpu", "features", "instructions"),
    [
        (
            "x86_64-unknown-linux-gnu",
            "skylake-avx512",
            "+avx512f,+avx512bw,+avx512vl",
            ["%zmm", "vcvtph2ps", "vfmadd"],
        ),
        ("x86_64-unknown-linux-gnu", "haswell", "+avx,+avx2,+f16c,+fma", ["%ymm", "vcvtph2ps", "maskmov"]),
        ("aarch64-unknown-linux-gnu", "generic", "+neon", [".4s", ".2d", "fcvtl", "fmla", "FPCR"]),
    ],
    ids=["AVX-512", "AVX2", "AArch64"],
)
def test_the_vector_layer_compiles_for(triple, cpu, features, instructions):
    assembly = run_code(CROSS_COMPILE.format(triple, cpu, features))
    assert [name for name in instructions if name not in assembly] == []
    assert [symbol for symbol in ("__extendhfsf2", "__truncsfhf2", "__gnu_h2f") if symbol in assembly] == []


@pytest.mark.parametrize(
    ("features", "bypasses"),
    [
        ("+avx,+avx512f,+avx512bw,+avx512vl,-avx512vbmi", False),
        ("+avx,+avx512f,+avx512bw,+avx512vl,+avx512vbmi", True),
        ("+avx,+avx2,-avx512vbmi", True),
    ],
    ids=["Skylake", "Ice Lake", "AVX2"],
)
def test_large_results_bypass_the_cache_except_on_skylake(features, bypasses, all_large, monkeypatch):
    all_large()
    monkeypatch.setattr(destination, "current_target", lambda: target.describe("x86_64", features))
    out = np.empty(1024)
    result = Description(out.shape, out.dtype)
    assert destination.Destination(destination.checked_out(out), result, ()).take(out)[1] is bypasses
    recycling = destination.Destination(None, result, (0,))
    recycling.take(None)
    assert recycling.take(None)[1] is bypasses
