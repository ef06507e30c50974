"""The strategy for a stage without reductions: one loop, cut into chunks whatever the shape."""

from __future__ import annotations

from ..._compiler.control import Variable, as_long_as, choose, lesser
from ..._compiler.functions import traced
from ..._runtime.kernels import kernel
from ..._simd.loops import each_aligned_vector
from ..._simd.pointer import LINE_BYTES, address_of
from .nodes import ELEMENT, Node
from .ports import Operands, Ports, Source, from_array
from .stage import Stage

#: The elements in one task.
CHUNK = 4096
# From this length, aligning the stores gains more than the partial vectors cost.
ALIGNED_FROM = 512


@kernel
@traced
def apply_elementwise(
    start: int, stop: int, operands: Operands, size: int, run: int, widest: int, stage: Stage
) -> None:
    """No window crosses a multiple of `run`, or has more than `widest` elements."""
    ports = Ports(stage, operands, stage.window)
    at, end, streams = Variable(start * CHUNK), lesser(stop * CHUNK, size), ports.streams()
    lead = ports.stored[0][1].array.data
    are_constant = {
        node: view.array.is_constant(run) for node, view in ports.inputs.items() if node.level == ELEMENT
    }

    def source(node: Node, first: int, count: int) -> Source:
        """One vector of a constant input serves a window of any length."""
        is_constant = are_constant[node]
        span = ports.inputs[node].read(first, choose(is_constant, lesser(count, stage.widths.wide), count))
        back = choose(is_constant, -1, 0)
        return lambda lanes: from_array(node, span + -(lanes.start & back))(lanes)

    with ports.running():
        for _ in as_long_as(lambda: at.value < end):
            first = at.value
            # A window that ends on a cache line leaves no line to be half streamed.
            trimmed = choose(streams, address_of(lead + first) % LINE_BYTES // lead.kind.itemsize, 0)
            count = lesser(end - first, lesser(widest - trimmed, run - first % run))
            sources = {node: source(node, first, count) for node in are_constant}
            goals = [view.place(first, count) for _, view in ports.stored]
            for lanes in each_aligned_vector(
                goals[0], count, stage.widths, streams | (count >= ALIGNED_FROM)
            ):
                ports.store(goals, lanes, ports.compute(stage.roots[-1], lanes, sources), streams)
            for _, view in ports.stored:
                view.write(first, count)
            at.value = first + count
