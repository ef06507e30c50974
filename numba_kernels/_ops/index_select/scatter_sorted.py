"""The scatter of sorted picks, which sums each destination apart from the table and writes it once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..._compiler.control import Variable, as_long_as, branch, choose, each, lesser, when
from ..._compiler.frames import PointerType
from ..._compiler.functions import traced
from ..._runtime.kernels import kernel
from ..._simd.memory import end_streaming, store, store_result
from ..._simd.pointer import address_of, itemsize, on_stack, prefetch
from ..._simd.vector import as_vector
from .addends import Addend, AddendReader, Addends, RowTile, ScatterVariant
from .cuts import ScatterCuts
from .long_sums import carried, carry_row, each_in_blocks, is_long
from .picks import PickOrder, first_at_least
from .selection import ROWS_AHEAD, Selection, Slab, SlabArray
from .set_rows import set_rows, zeros_if

#: The most elements of a row that are summed at once. A variant that carries needs as much room for totals.
SORTED_PART = 4096
CARRIED_PART = SORTED_PART // 2
# Long rows are asked for this far ahead, and two rows more.
_LONG_ROW_BYTES_AHEAD = 2048


class _SortedPicks(NamedTuple):
    """Those of one task and one group. A place is a pick's position in the order."""

    order: PickOrder
    reader: AddendReader
    slab: Slab
    picks: int
    low: int
    high: int
    clear: int
    streaming: bool

    def addend(self, place: int) -> Addend:
        variant = self.reader.variant

        def by_key() -> Addend:
            number, pick = self.order.at(place)
            return self.reader.addend(pick, number if variant.is_counted and variant.gathers else None)

        is_in_order = address_of(self.order.keys) == 0 if variant.is_counted else False
        return branch(is_in_order, lambda: self.reader.addend(place), by_key, None)

    def later(self, place: int) -> Addend:
        return self.addend(lesser(place, self.picks - 1))

    def each_place(self, begin: int, end: int, carry_block: Callable[[int], None]) -> Iterator[int]:
        return each_in_blocks(begin, end, carry_block) if self.reader.variant.carries else each(begin, end)

    def each_destination(self) -> Iterator[tuple[int, int, int]]:
        """(destination, its first place, the one past its last). With `clear`, all others get zeros."""
        return self._counted() if self.reader.variant.is_counted else self._keyed()

    def _counted(self) -> Iterator[tuple[int, int, int]]:
        begin = Variable(self.order.start_of(self.low))
        for destination in each(self.low, self.high):
            end = self.order.end_of(destination)
            with when(self.clear | (begin.value < end)):
                yield destination, begin.value, end
            begin.value = end

    def _keyed(self) -> Iterator[tuple[int, int, int]]:
        order = self.order
        done = Variable(self.low)
        place = Variable(first_at_least(order.keys, self.picks, self.low << order.bits))

        def upcoming() -> int:
            return branch(place.value < self.picks, lambda: order.at(place.value)[0], lambda: self.high)

        for _ in as_long_as(lambda: done.value < self.high):
            begin = place.value
            destination = lesser(upcoming(), self.high)
            with when(self.clear):
                zeros = zeros_if(True, self.slab)
                set_rows(self.slab, zeros, done.value, destination, self.reader.width, self.streaming)
            done.value = destination + 1
            with when(destination < self.high):
                for _ in as_long_as(lambda: upcoming() == done.value - 1):
                    place.value += 1
                yield destination, begin, place.value


def _sum_in_registers(picks: _SortedPicks, tile: RowTile, destination: int, begin: int, end: int) -> None:
    reader = picks.reader
    zeros = as_vector(picks.slab.data.builder, 0, reader.working, tile.lanes.kind.width)
    sums = [Variable(zeros) for _ in tile.places]
    totals = [Variable(zeros) for _ in tile.places] if reader.variant.carries else []

    def carry_block(is_first: int) -> None:
        for total, block in zip(totals, sums, strict=True):
            total.value, block.value = carried(total.value, block.value)

    for place in picks.each_place(begin, end, carry_block):
        later = picks.later(place + ROWS_AHEAD)
        tile.prefetch(later.row)
        if reader.is_weighted:
            prefetch(later.weights)
        added = tile.added([block.value for block in sums], picks.addend(place))
        for block, values in zip(sums, added, strict=True):
            block.value = values
    if reader.variant.carries:
        with when(is_long(begin, end), likely=False):
            for total, block in zip(totals, sums, strict=True):
                block.value = total.value
    for goal, block in zip(tile.starts(picks.slab.row(destination)), sums, strict=True):
        if tile.lanes.kind.width == reader.widths.narrow:
            store_result(goal, tile.lanes, block.value, (picks.streaming != 0) & tile.is_exact)
        else:
            store(goal, tile.lanes, block.value)


def _sum_on_stack(picks: _SortedPicks, accumulate: int) -> None:
    reader = picks.reader
    buffer = on_stack(PointerType(str(reader.working)), SORTED_PART)
    totals = buffer + CARRIED_PART
    size = itemsize(buffer)
    ahead = 2 + _LONG_ROW_BYTES_AHEAD // (reader.width * size)

    def carry_block(is_first: int) -> None:
        carry_row(totals, buffer, size, reader.width, is_first)

    for destination, begin, end in picks.each_destination():
        before = zeros_if(accumulate == 0, picks.slab)
        set_rows(Slab(buffer, 0, size), before, destination, destination + 1, reader.width)
        for place in picks.each_place(begin, end, carry_block):
            later = picks.later(place + ahead)
            if reader.is_weighted:
                prefetch(later.weights)
            reader.add_row(buffer, size, picks.addend(place), later.row)
        sums = choose(is_long(begin, end), totals, buffer) if reader.variant.carries else buffer
        set_rows(picks.slab, Slab(sums, 0, size), destination, destination + 1, reader.width, picks.streaming)


def _sum_destinations(picks: _SortedPicks, accumulate: int) -> None:
    def in_registers(tile: RowTile) -> None:
        for destination, begin, end in picks.each_destination():
            _sum_in_registers(picks, tile, destination, begin, end)

    picks.reader.in_tiles(picks.slab, in_registers, lambda: _sum_on_stack(picks, accumulate))


@kernel
@traced
def scatter_sorted(
    start: int,
    stop: int,
    table: SlabArray,
    addends: Addends,
    order: PickOrder,
    cuts: ScatterCuts,
    clear: bool,
    streaming: bool,
    accumulate: bool,
    selection: Selection,
    variant: ScatterVariant,
) -> None:
    """Sum each destination in registers or on the stack. A variant with tiles never `accumulate`s."""
    for task in each(start, stop):
        low, high = cuts.destinations(task)
        for group in cuts.groups(task, selection):
            reader = AddendReader(addends, selection, group, variant)
            slab = table.slab(selection, group)
            picks = _SortedPicks(order, reader, slab, selection.picks, low, high, clear, streaming)
            _sum_destinations(picks, accumulate)
    end_streaming(streaming)
