"""Code generation for other processors. `make test-generic` also runs the kernels on the baseline one."""

import pytest

from .support.processes import run_code

# Builds kernels in another target's shape without generating code for this one, then hands their IR
# to that target's code generator.
CROSS_COMPILE = """
import sys, numba, numpy as np
from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba_kernels._runtime import cache, target
triple, cpu, features = {0!r}, {1!r}, {2!r}
target.current = lambda: target.describe(triple, features)
cache._SOURCES = None
JITCodeLibrary._finalize_specific = lambda self: None
numba.core.cpu.CPUContext.get_executable = lambda self, library, *_: library.finalize() or [].append
from numba_kernels._kernels.lattice import sum_paths
from numba_kernels._kernels.softmax_short_rows import softmax_short_rows
f2, f8, i8 = map(np.dtype, ("f2", "f8", "i8"))
binding.initialize_all_targets()
binding.initialize_all_asmprinters()
machine = binding.Target.from_triple(triple).create_target_machine(cpu, features)
for compiled in (softmax_short_rows[0, 2, f2, f2, f2, np.dtype(bool), i8], sum_paths[f8, f8, i8, f8]):
    module = binding.parse_assembly(compiled.dispatcher.inspect_llvm(compiled.signature))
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
        ("aarch64-unknown-linux-gnu", "generic", "+neon", [".4s", ".2d", "fcvtl", "fmla"]),
    ],
    ids=["AVX-512", "AVX2", "AArch64"],
)
def test_the_vector_layer_compiles_for(triple, cpu, features, instructions):
    assembly = run_code(CROSS_COMPILE.format(triple, cpu, features))
    assert [name for name in instructions if name not in assembly] == []
    assert [symbol for symbol in ("__extendhfsf2", "__truncsfhf2", "__gnu_h2f") if symbol in assembly] == []
