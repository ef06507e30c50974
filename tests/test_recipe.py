"""What CONTRIBUTING.md and the type annotations promise to whoever adds an op."""

import re
import textwrap

from .support.peers import import_peer
from .support.processes import ROOT, finish, start_python

# In a process of its own, since the example adds to the ops that `@njit` code is offered.
CHECKS = """
import os, numba, numpy as np, pytest
from numba_kernels import _ops
_ops.__path__.append(os.path.dirname(__file__))
from numba_kernels._ops.leaky_relu.api import leaky_relu
from tests.support.awkward import INPUT_FORMS
from tests.support.numerics import assert_same_bits
from tests.support.ops import SERIAL, THREADED, settle

rng = np.random.default_rng(0)
for settings in (SERIAL, THREADED):
    settle(**settings)
    for form in INPUT_FORMS:
        x = form(rng.standard_normal((70, 130)).astype("f2"))
        assert_same_bits(leaky_relu(x, 0.5), np.where(x < 0, x / 2, x).astype("f2"))
x = np.float16([-4, 4])
assert leaky_relu(x, 0.25, out=x) is x
assert x.tolist() == [-1, 4]
with pytest.raises(TypeError, match="x must be float16"):
    leaky_relu([1])

jitted, x = numba.njit(lambda x, out: (leaky_relu(x), leaky_relu(x, 0.25, out=out))), np.float64([-100, 4])
assert np.array(jitted(x, np.empty(2))).tolist() == [[-1, 4], [-25, 4]]
with pytest.raises(ValueError, match="out must have the shape"):
    jitted(x, np.empty(3))

from numba_kernels._core import jobs, tables
from numba_kernels._ops.leaky_relu.kernel import plan_rms, rms_stage
x = np.float64([[1, 0, 7, 0], [5, 0, 5, 0]])[:, ::2]
stage = tables.stage_table(rms_stage("float64"), [x.dtype], [x.dtype])
rms = jobs.Plan(plan_rms.of(), {"stage": stage}, {"x": x.dtype, "out": x.dtype}).run
assert rms(x=x, axis=1, out=None).tolist() == [5, 5]
print("done")
"""


def test_the_example_op(tmp_path):
    blocks = re.findall(r"```python\n(.*?) *```", (ROOT / "CONTRIBUTING.md").read_text("utf-8"), re.DOTALL)
    (folder := tmp_path / "leaky_relu").mkdir()
    for name, code in zip(("__init__", "kernel", "api"), ["", blocks[0] + blocks[2], blocks[1]], strict=True):
        (folder / f"{name}.py").write_text(textwrap.dedent(code))
    (script := tmp_path / "example.py").write_text(CHECKS)
    assert finish(start_python(script)) == "done"


def test_mypy_tells_vectors_pointers_and_lanes_apart(monkeypatch):
    monkeypatch.chdir(ROOT)
    program = """\
        from numba_kernels._simd.lanes import vectors
        from numba_kernels._simd.memory import load, store
        from numba_kernels._simd.pointer import Pointer
        def body(x: Pointer) -> None:
            for lanes in vectors(x, 9):
                store(x + 1, lanes, 2.0 * load(x, lanes))
                store(load(x, lanes), lanes, 1.0)
                store(x, lanes, x)
                load(lanes, x)
                vectors(load(x, lanes), 3)
        """
    report = import_peer("mypy.api").run(
        ["--config-file=", "--follow-imports=silent", "-c", textwrap.dedent(program)]
    )
    assert set(re.findall(r"<string>:(\d+): error", report[0])) == {"7", "8", "9", "10"}
