"""The scatter: table[index[i]] += addend i, or the same with a maximum or a minimum.

Work is cut by destination. Each element therefore has one writer, which takes its addends in index order, so
the result is that of a serial loop however the cuts fall. 16-bit floats are summed in float32.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..._compiler.control import branch, choose, each, each_batch, lesser, when
from ..._compiler.functions import traced
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Bytes, Int64s, Other, Working
from ..._simd.lanes import Lanes
from ..._simd.pointer import Pointer, itemsize, prefetch, retyped
from ..._simd.system import atomic_add
from .addends import Addend, AddendReader, Addends, ScatterVariant, prefetch_start
from .cuts import ScatterCuts
from .long_sums import BlockCounter
from .picks import BATCH_PICKS, FilteredBatch, each_filtered_batch
from .selection import ROWS_AHEAD, Selection, Slab, SlabArray, wrapped
from .set_rows import set_rows, zeros_if

#: A count is written for every addend, so a gap keeps two stretches' counts in different cache lines.
SPARE_COUNTS = 256


class ScatterScratch(NamedTuple):
    """What a variant does not use is null."""

    #: (stretches, n, part): the sums of 16-bit floats, or the totals of a variant that carries.
    rows: Working
    #: (stretches, n + SPARE_COUNTS) int16, for one that carries.
    counts: Bytes

    def rows_for(self, stretch: int, selection: Selection) -> Slab:
        size = itemsize(self.rows)
        return Slab(self.rows + stretch * selection.n * selection.part, selection.part * size, size)

    def counts_for(self, stretch: int, selection: Selection) -> Pointer:
        return retyped(self.counts, "int16") + stretch * (selection.n + SPARE_COUNTS)


class _GroupSums(NamedTuple):
    """Where one group's addends come from, and where they go."""

    sums: Slab
    reader: AddendReader
    #: Is told the destination after each addition.
    note_addition: Callable[[int], None]

    def add_elements(self, count: int, pick_at: Callable[[int, int], tuple[int, Addend]]) -> None:
        """Four picks are read before their stores, as a load may wait for every earlier store's address."""
        for k, together in each_batch(0, count, 4):
            for destination, addend in [pick_at(k, more) for more in range(together)]:
                self.reader.add(self.sums.row(destination), addend, Lanes.at(0, 1))
                self.note_addition(destination)

    def add_rows(self, batch: FilteredBatch) -> None:
        sums, reader, note_addition = self

        def add(add_row: Callable[[Pointer, Addend], None], ask_for: Callable[[Pointer], None]) -> None:
            for k in each(0, batch.size):
                destination, pick = batch.at(k + ROWS_AHEAD)
                ask_for(reader.addend(pick).row)
                ask_for(sums.row(destination))
                destination, pick = batch.at(k)
                add_row(sums.row(destination), reader.addend(pick))
                note_addition(destination)

        def add_any_row(goal: Pointer, addend: Addend) -> None:
            reader.add_row(goal, sums.element_step, addend)

        reader.in_tiles(
            sums,
            lambda tile: add(tile.add_row, tile.prefetch),
            lambda: add(add_any_row, lambda row: prefetch_start(row, reader.width)),
        )

    def add_batch(self, batch: FilteredBatch) -> None:
        def pick_at(k: int, more: int) -> tuple[int, Addend]:
            destination, pick = batch.at(k + more)
            return destination, self.reader.addend(pick)

        is_column = self.reader.width == 1
        branch(is_column, lambda: self.add_elements(batch.size, pick_at), lambda: self.add_rows(batch), None)

    def add_range(self, index: Pointer, selection: Selection, low: int, high: int) -> None:
        """Add all that goes to destinations `low` to `high`."""
        reader = self.reader

        def ask_for_next_batch(pick: int) -> None:
            read_in_order = reader.addends.sources if reader.variant.gathers else reader.rows.data
            prefetch(read_in_order + (pick + BATCH_PICKS))

        def pick_at(k: int, more: int) -> tuple[int, Addend]:
            return wrapped(index[k + more], selection.n), reader.addend_after(k, more)

        def filtered() -> None:
            every_pick = (0, selection.picks)
            for batch in each_filtered_batch(index, selection.n, every_pick, (low, high), ask_for_next_batch):
                self.add_batch(batch)

        is_whole_column = (reader.width == 1) & (high - low == selection.n)
        branch(is_whole_column, lambda: self.add_elements(selection.picks, pick_at), filtered, None)


@kernel
@traced
def scatter_by_destination(
    start: int,
    stop: int,
    table: SlabArray,
    addends: Addends,
    index: Other,
    cuts: ScatterCuts,
    claims: Int64s,
    scratch: ScatterScratch,
    clear: bool,
    accumulate: bool,
    selection: Selection,
    variant: ScatterVariant,
) -> None:
    """Sum in the table, or for 16-bit floats in `scratch`.

    Each pass over a range reads every index. So a task is only two turns to claim ranges of its stretch,
    through `claims`: first one, and then all that are left, which threads that were busy have not taken.
    """
    is_narrow = itemsize(scratch.rows) > itemsize(table.first.data)
    assert not (is_narrow and variant.carries)

    def add_group(group: int, stretch: int, low: int, high: int) -> None:
        reader = AddendReader(addends, selection, group, variant)
        slab = table.slab(selection, group)
        sums = scratch.rows_for(stretch, selection) if is_narrow else slab
        if is_narrow:
            set_rows(sums, zeros_if(accumulate == 0, slab), low, high, reader.width)
        else:
            with when(clear):
                set_rows(sums, zeros_if(True, slab), low, high, reader.width)
        if variant.carries:
            totals = scratch.rows_for(stretch, selection)
            blocks = BlockCounter(
                sums, totals, scratch.counts_for(stretch, selection), reader.width, low, high
            )
            _GroupSums(sums, reader, blocks.count).add_range(index, selection, low, high)
            blocks.finish()
        else:
            _GroupSums(sums, reader, lambda destination: None).add_range(index, selection, low, high)
        if is_narrow:
            set_rows(slab, sums, low, high, reader.width)

    for turn in each(2 * start, 2 * stop):
        task = turn // 2
        takes_the_rest = (turn % 2 != 0) | (stop - start >= cuts.ranges)
        wanted = choose(takes_the_rest, cuts.ranges, 1)
        first = atomic_add(claims + cuts.stretch(task), wanted)
        with when(first < cuts.ranges):
            low, high = cuts.bounds[first], cuts.bounds[lesser(first + wanted, cuts.ranges)]
            for group in cuts.groups(task, selection):
                add_group(group, cuts.stretch(task), low, high)
