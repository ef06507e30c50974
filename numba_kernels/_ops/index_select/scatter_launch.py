"""Running the scatter's two kernels, for the planners of `index_select_grad` and of the segment sums."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline
from ..._runtime.calls import Call
from ..._runtime.signatures import Bytes, Slot
from ..._simd.pointer import as_bytes, words_at
from .addends import Addends
from .cuts import ScatterCuts, balanced_bounds
from .picks import PickOrder, Picks
from .scatter import SPARE_COUNTS, ScatterScratch, scatter_by_destination
from .scatter_sorted import scatter_sorted
from .selection import Selection, SlabArray

#: For each thread, so that threads which start late still finish together.
STRETCHES_EACH = 16
SORTED_RANGES_EACH = 8


class ScatterWork(NamedTuple):
    table: SlabArray
    addends: Addends
    selection: Selection
    #: Whether the kernel must put zeros where there are no addends.
    clear: bool
    accumulate: bool
    streaming: bool
    #: As kernels count it, and the threads that it gets.
    work: int
    threads: int

    @inline
    def stretches(self, for_each_thread: int) -> int:
        return min(self.selection.groups, for_each_thread * self.threads if self.threads > 1 else 1)

    @inline
    def needs_ranges(self) -> bool:
        """Whether the groups alone cannot keep the threads equally busy."""
        return self.selection.groups < 4 * self.threads and self.selection.groups % self.threads != 0

    @inline
    def sorted_ranges(self) -> int:
        return SORTED_RANGES_EACH * self.threads if self.needs_ranges() else 1

    @inline
    def unsorted_ranges(self, call: Call, word: int) -> int:
        """Each reads every index, so there are few."""
        settings = call.settings()
        is_cached_column = self.selection.width == 1 and self.selection.n * word <= settings.cached_sums
        return min(self.threads, settings.cores) if self.needs_ranges() and not is_cached_column else 1

    @inline
    def cuts(self, call: Call, balancer: Slot, picks: Picks, stretches: int, ranges: int) -> ScatterCuts:
        bounds = balanced_bounds(call, balancer, picks, ranges, self.clear, self.selection)
        return ScatterCuts(stretches, ranges, bounds)


@inline
def _bytes_or_null(call: Call, size: int) -> Bytes:
    return call.take_bytes(size) if size else as_bytes(words_at(0))


@inline
def take_scratch(call: Call, selection: Selection, stretches: int, word: int, counts: bool) -> ScatterScratch:
    """Rows of elements of `word` bytes, and perhaps `counts`. For no `stretches`, it is null."""
    row_bytes = stretches * selection.n * selection.part * word
    count_bytes = 2 * stretches * (selection.n + SPARE_COUNTS) if counts else 0
    return ScatterScratch(_bytes_or_null(call, row_bytes), _bytes_or_null(call, count_bytes))


@inline
def add_unsorted(
    call: Call, slot: Slot, scatter: ScatterWork, picks: Picks, cuts: ScatterCuts, scratch: ScatterScratch
) -> None:
    claims = call.take(cuts.stretches)
    for stretch in range(cuts.stretches):
        claims[stretch] = 0
    scatter_by_destination(
        call,
        slot,
        cuts.stretches * cuts.ranges,
        scatter.work,
        table=scatter.table,
        addends=scatter.addends,
        index=picks.flat,
        cuts=cuts,
        claims=claims,
        scratch=scratch,
        clear=scatter.clear,
        accumulate=scatter.accumulate,
        selection=scatter.selection,
    )


@inline
def add_sorted(call: Call, slot: Slot, scatter: ScatterWork, order: PickOrder, cuts: ScatterCuts) -> None:
    scatter_sorted(
        call,
        slot,
        cuts.stretches * cuts.ranges,
        scatter.work,
        table=scatter.table,
        addends=scatter.addends,
        order=order,
        cuts=cuts,
        clear=scatter.clear,
        streaming=scatter.streaming,
        accumulate=scatter.accumulate,
        selection=scatter.selection,
    )
