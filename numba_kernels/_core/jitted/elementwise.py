"""Running an element-wise formula from glue."""

from __future__ import annotations

from typing import Any

from ..._compiler.compiled import Compiled
from ..._compiler.frames import call_kernel
from ..._compiler.functions import inline
from ..._simd.pointer import Pointer
from ..dtypes import DType
from ..elementwise import CHUNK, LONG_RUN, Extent, Formula, apply_elementwise
from ..operand import WINDOW, Operand, contiguous, mover_for
from .calls import left_open
from .views import View


def elementwise_kernels(formula: Formula, out: Any, *inputs: DType) -> tuple[Compiled, ...]:
    """The kernels that `apply` takes first: the formula's, and the mover of each input."""
    dtypes: Any = (*inputs, inputs[0], inputs[0])[:3]
    operands = dict(zip("abc", map(Operand, dtypes), strict=True))
    kernel, _ = apply_elementwise.prepare(
        out=Operand(out), streaming=..., **operands, formula=formula, extent=left_open(Extent)
    )
    return kernel, *(mover_for(dtype.itemsize) for dtype in dtypes)


@inline
def apply(
    kernels: tuple[int, ...], formula: Formula, out: Pointer, streaming: bool, a: View, b: View, c: View
) -> None:
    """`elementwise_job` for a contiguous result of `a`'s size."""
    if not a.size:
        return
    run = a.size
    for view in (a, b, c):
        if LONG_RUN <= view.run() < run:
            run = view.run()
    # A direct window is a whole run, even after the kernel has trimmed it to a cache line.
    widest = run + WINDOW if a.is_direct(run) and b.is_direct(run) and c.is_direct(run) else WINDOW
    inputs = a.operand(kernels[1]), b.operand(kernels[2]), c.operand(kernels[3])
    frame = contiguous(out), streaming, inputs, formula, Extent(a.size, run, widest)
    call_kernel(kernels[0], 0, (a.size + CHUNK - 1) // CHUNK, frame)
