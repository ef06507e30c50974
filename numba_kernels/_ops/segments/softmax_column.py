"""Softmax of one contiguous column of shuffled edges, whose segments' tables fit in cache.

An edge is then too little work to filter by destination, and a loop that gathers, exponentiates and scatters
is one long chain of waits. So there are four short passes. The two that scatter are one task each, and the
exponentials wait in the result, which must hold them exactly. The bits are those of `softmax.py`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..._compiler.control import each, each_batch
from ..._compiler.functions import inline, traced
from ..._runtime.calls import Call
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Bytes, Other, Slot, Strided, Working, pointer_to
from ..._simd.elementary import exp_nonpositive
from ..._simd.lanes import Lanes
from ..._simd.memory import load, store
from ..._simd.pointer import Pointer, working_type
from ..._simd.vector import Vector
from ..index_select.variants import widths_of
from .edges import EdgeEnds
from .softmax import SegmentFold, finished_sum, peak_fold, sum_fold
from .softmax_rows import SegmentSoftmaxVariant, joined

# The working floats that a sum takes.
_SUM_FLOATS = 2
_CACHED_COLUMN_BYTES = 1 << 20
# In longer runs of one segment, each edge would wait for the store of the one before.
_LONGEST_MEAN_RUN = 32


class ColumnKernels(NamedTuple):
    peaks: Slot
    exponentials: Slot
    totals: Slot
    shares: Slot


class EdgeColumn(NamedTuple):
    x: Bytes
    result: Working
    segments: Other
    edges: int
    n: int
    #: For each segment its peak, and later the reciprocal of its sum.
    table: Working
    sums: Working

    def x_at(self, lanes: Lanes, variant: SegmentSoftmaxVariant) -> Vector:
        x = Pointer(self.x.builder, pointer_to(variant.x), self.x.code)
        return load(x, lanes).converted(working_type(self.result.kind))

    def fold(
        self, fold: SegmentFold, table: Pointer, floats: int, values_at: Callable[[Lanes], Vector]
    ) -> None:
        """Into `floats` of `table` for each segment. Four edges are read before their stores."""
        for segment in each(0, self.n):
            fold.write(table + floats * segment, fold.start)
        for edge, count in each_batch(0, self.edges, 4):
            edges = [edge + more for more in range(count)]
            read = [(table + floats * self.segments[at], values_at(Lanes.at(at, 1))) for at in edges]
            fold.in_memory(iter(read))

    def set_results(self, start: int, stop: int, formula: Callable[[Lanes, Vector], Vector]) -> None:
        """`formula` gets some edges, and their segments' entries in `table`."""
        for edge, count in each_batch(start, stop, widths_of(self.result).narrow):
            entries = [load(self.table, Lanes.at(self.segments[edge + at], 1)) for at in range(count)]
            lanes = Lanes.at(edge, count)
            store(self.result, lanes, formula(lanes, joined(entries)))


@kernel
@traced
def column_peaks(start: int, stop: int, column: EdgeColumn, variant: SegmentSoftmaxVariant) -> None:
    peaks = peak_fold(working_type(column.result.kind), 1)
    column.fold(peaks, column.table, 1, lambda lanes: column.x_at(lanes, variant))


@kernel
@traced
def column_exponentials(start: int, stop: int, column: EdgeColumn, variant: SegmentSoftmaxVariant) -> None:
    column.set_results(start, stop, lambda lanes, peaks: exp_nonpositive(column.x_at(lanes, variant) - peaks))


@kernel
@traced
def column_totals(start: int, stop: int, column: EdgeColumn, variant: SegmentSoftmaxVariant) -> None:
    working = working_type(column.result.kind)
    column.fold(sum_fold(working, 1), column.sums, _SUM_FLOATS, lambda lanes: load(column.result, lanes))
    for segment in each(0, column.n):
        total = finished_sum(working, 1, column.sums + _SUM_FLOATS * segment)
        store(column.table, Lanes.at(segment, 1), 1.0 / total)


@kernel
@traced
def column_shares(start: int, stop: int, column: EdgeColumn, variant: SegmentSoftmaxVariant) -> None:
    column.set_results(start, stop, lambda lanes, reciprocals: load(column.result, lanes) * reciprocals)


@inline
def is_shuffled_column(result: Strided, x: Strided, ends: EdgeEnds) -> bool:
    """For a `result` of one element for each edge."""
    is_contiguous = x.strides[0] == x.itemsize and result.strides[0] == result.itemsize
    is_cached = ends.n * _SUM_FLOATS * result.itemsize <= _CACHED_COLUMN_BYTES
    return is_contiguous and is_cached and ends.descents * _LONGEST_MEAN_RUN > ends.edges


@inline
def normalise_column(call: Call, kernels: ColumnKernels, result: Strided, x: Strided, ends: EdgeEnds) -> None:
    table = call.take_bytes(ends.n * result.itemsize)
    sums = call.take_bytes(_SUM_FLOATS * ends.n * result.itemsize)
    edges = ends.edges
    column = EdgeColumn(x.data, result.data, ends.flat, edges, ends.n, table, sums)
    column_peaks(call, kernels.peaks, 1, 32 * edges, column=column)
    column_exponentials(call, kernels.exponentials, edges, 48 * edges, column=column)
    column_totals(call, kernels.totals, 1, 32 * edges, column=column)
    column_shares(call, kernels.shares, edges, 24 * edges, column=column)
