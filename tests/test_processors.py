"""Code generation for other processors. `make test-generic` also runs the op table on the baseline one."""

import numpy as np
import pytest

from numba_kernels._compiler import target
from numba_kernels._core.sequences import gradient_for
from numba_kernels._runtime import settings

from .support.processes import run_code

# Builds kernels in another target's shape, and has that target's code generator list them.
CROSS_COMPILE = """
import numpy as np
from llvmlite import binding
from numba_kernels._compiler import cache, internals, machine, target
triple, cpu, features = {0!r}, {1!r}, {2!r}
target.current = lambda: target.describe(triple, features)
cache.SOURCES.clear()
binding.initialize_all_targets()
binding.initialize_all_asmprinters()
other = binding.Target.from_triple(triple).create_target_machine(cpu, features)

def listing(module):
    module.triple, module.data_layout = triple, str(other.target_data)
    print(other.emit_assembly(module))

machine._target_machine, machine.object_code, machine.load = lambda: other, listing, lambda *_: (1, None)
from numba_kernels._ops.softmax import api, kernel
from numba_kernels._ops.transducer.lattice import sum_paths
from numba_kernels._runtime import team
strategies = api.plan_for(kernel.softmax, np.dtype("f2"), None, None).fixed["table"].stage[0].strategies
strategies.rows.compiled, strategies.tiles.compiled, sum_paths.of().compiled, team.entries()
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
def test_large_results_bypass_the_cache_except_on_skylake(features, bypasses, change_settings, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(target, "current", lambda: target.describe("x86_64", features))
        assert settings.defaults().bypasses is bypasses
    change_settings(large_bytes=1, bypasses=bypasses)
    x, out = np.empty((2, 1024))
    assert gradient_for(x, out)[1] is bypasses
    gradient_for(x, None)
    assert gradient_for(x, None)[1] is bypasses
