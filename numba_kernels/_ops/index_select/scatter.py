"""The scatter: table[index[i]] += term i, or the same with a maximum or a minimum.

Work is cut by destination. Each element therefore has one writer, which adds its terms in index order, so
the result is that of a serial loop however the cuts fall. 16-bit floats are summed in float32.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..._compiler.control import Variable, as_long_as, branch, choose, each, lesser, when
from ..._compiler.frames import PointerType
from ..._compiler.functions import traced
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Int64s, Other, Working
from ..._simd.lanes import Lanes
from ..._simd.loops import each_aligned_vector
from ..._simd.memory import end_streaming, load, store, store_result
from ..._simd.pointer import (
    Pointer,
    address_of,
    itemsize,
    on_stack,
    pointer_like,
    prefetch,
    skip_bytes,
    working_type,
)
from ..._simd.system import atomic_add
from ..._simd.vector import Vector, as_vector
from .picks import BATCH, Order, Owned, each_owned, first_at_least, shifted_up
from .selection import ROWS_AHEAD, Selection, Side, Slab, wrapped
from .terms import Reader, Recipe, Term, Terms, Tile, prefetch_start, widths_of

#: The most elements of a row that `scatter_sorted` sums at once.
SORTED_PART = 4096
# It asks for long rows this far ahead, and two rows more.
_BYTES_AHEAD = 2048


class Cuts(NamedTuple):
    """A task is one of some stretches of the groups, and one of some ranges of the destinations."""

    stretches: int
    ranges: int
    #: The ranges' bounds.
    bounds: Int64s

    def groups(self, task: int, selection: Selection) -> Iterator[int]:
        size, larger = selection.groups // self.stretches, selection.groups % self.stretches
        stretch = task // self.ranges
        first, last = (own * size + lesser(own, larger) for own in (stretch, stretch + 1))
        return each(first, last)

    def destinations(self, task: int) -> tuple[int, int]:
        return self.bounds[task % self.ranges], self.bounds[task % self.ranges + 1]


def _set_rows(goal: Slab, source: Slab, low: int, high: int, width: int, streaming: bool) -> None:
    """Convert rows `low` to `high` of `source`. If that is null, write zeros."""
    is_zero, is_column = address_of(source.data) == 0, width == 1
    is_run = (goal.step == width * goal.element_step) & (
        (source.step == width * source.element_step) | is_zero
    )
    rows, count = choose(
        is_column | is_run, (lesser(high - low, 1), (high - low) * width), (high - low, width)
    )
    goal_step, source_step = (choose(is_column, own.step, own.element_step) for own in (goal, source))

    def values(origin: Pointer, lanes: Lanes) -> Vector:
        zeros = as_vector(origin.builder, 0, working_type(origin.kind), lanes.kind.width)
        return branch(is_zero, lambda: zeros, lambda: load(origin, lanes), None)

    def by_vectors(to: Pointer, origin: Pointer) -> None:
        widths = widths_of(to)
        for lanes in each_aligned_vector(to, count, widths, count >= 8 * widths.wide):
            store_result(to, lanes, values(origin, lanes), streaming)

    def by_elements(to: Pointer, origin: Pointer) -> None:
        one = Lanes.at(0, 1)
        for at in each(0, count):
            store(skip_bytes(to, at * goal_step), one, values(skip_bytes(origin, at * source_step), one))

    def set_row(to: Pointer, origin: Pointer) -> None:
        is_packed = (goal_step == itemsize(to)) & ((source_step == itemsize(origin)) | is_zero)
        branch(is_packed, lambda: by_vectors(to, origin), lambda: by_elements(to, origin))

    for row in each(low, low + rows):
        set_row(goal.row(row), source.row(row))


def _unless(is_zero: int, slab: Slab) -> Slab:
    return slab._replace(data=choose(is_zero, pointer_like(slab.data, 0), slab.data))


def _add_elements(
    sums: Slab, reader: Reader, count: int, pick_at: Callable[[int, int], tuple[int, Term]]
) -> None:
    """Four picks are read before their stores, since a load may wait for every earlier store's address."""
    whole = count & -4
    for first, last, step in (0, whole, 4), (whole, count, 1):
        for k in each(first, last, step):
            for destination, term in [pick_at(k, more) for more in range(step)]:
                reader.add(sums.row(destination), term, Lanes.at(0, 1))


def _add_rows(sums: Slab, reader: Reader, owned: Owned) -> None:
    def add(add_row: Callable[[Pointer, Term], None], ask_for: Callable[[Pointer], None]) -> None:
        for k in each(0, owned.size):
            destination, pick = owned.at(k + ROWS_AHEAD)
            ask_for(reader.term(pick).row)
            ask_for(sums.row(destination))
            destination, pick = owned.at(k)
            add_row(sums.row(destination), reader.term(pick))

    reader.in_tiles(
        sums,
        lambda tile: add(tile.add_row, tile.prefetch),
        lambda: add(
            lambda goal, term: reader.add_row(goal, sums.element_step, term),
            lambda row: prefetch_start(row, reader.width),
        ),
    )


def _add_owned(sums: Slab, reader: Reader, index: Pointer, selection: Selection, low: int, high: int) -> None:
    """Add the terms that go to destinations `low` to `high`."""
    n, is_column = selection.n, reader.width == 1

    def ask_for(pick: int) -> None:
        prefetch(reader.terms.sources + pick if reader.recipe.gathers else reader.rows.data + pick)

    def any_pick(k: int, more: int) -> tuple[int, Term]:
        return wrapped(index[k + more], n), reader.term_after(k, more)

    def add(owned: Owned) -> None:
        def owned_pick(k: int, more: int) -> tuple[int, Term]:
            destination, pick = owned.at(k + more)
            return destination, reader.term(pick)

        branch(
            is_column,
            lambda: _add_elements(sums, reader, owned.size, owned_pick),
            lambda: _add_rows(sums, reader, owned),
            None,
        )

    def filtered() -> None:
        for owned in each_owned(index, n, (0, selection.picks), (low, high), lambda at: ask_for(at + BATCH)):
            add(owned)

    branch(
        is_column & (high - low == n),
        lambda: _add_elements(sums, reader, selection.picks, any_pick),
        filtered,
        None,
    )


@kernel
@traced
def scatter_by_destination(
    start: int,
    stop: int,
    table: Side,
    terms: Terms,
    index: Other,
    cuts: Cuts,
    claims: Int64s,
    scratch: Working,
    clear: bool,
    selection: Selection,
    recipe: Recipe,
) -> None:
    """Sum in the table, from zero if `clear`; or for 16-bit floats in `scratch` (stretches, n, part).

    Each pass over a range reads every index. So a task is only a turn to claim ranges of its stretch, through
    `claims`: first one, and then all that are left, which threads that were busy have not taken.
    """
    is_narrow = itemsize(scratch) > itemsize(table.first.data)
    for turn in each(2 * start, 2 * stop):
        task, wanted = turn // 2, choose((turn % 2 != 0) | (stop - start >= cuts.ranges), cuts.ranges, 1)
        first = atomic_add(claims + task // cuts.ranges, wanted)
        with when(first < cuts.ranges):
            low, high = cuts.bounds[first], cuts.bounds[lesser(first + wanted, cuts.ranges)]
            for group in cuts.groups(task, selection):
                reader, sums = Reader(terms, selection, group, recipe), (slab := table.slab(selection, group))
                if is_narrow:
                    own = scratch + task // cuts.ranges * selection.n * selection.part
                    sums = Slab(own, selection.part * itemsize(own), itemsize(own))
                with when(clear | is_narrow):
                    _set_rows(sums, _unless(clear | (not is_narrow), slab), low, high, reader.width, False)
                _add_owned(sums, reader, index, selection, low, high)
                if is_narrow:
                    _set_rows(slab, sums, low, high, reader.width, False)


class _Runs(NamedTuple):
    """The sorted picks of one task and one group."""

    order: Order
    reader: Reader
    slab: Slab
    picks: int
    low: int
    high: int
    clear: int
    streaming: bool

    def term(self, k: int) -> Term:
        def keyed() -> Term:
            upper, pick = self.order.at(k)
            return self.reader.term(pick, upper if self.reader.recipe.gathers else pick)

        if not self.reader.recipe.is_counted:
            return keyed()
        return branch(address_of(self.order.keys) == 0, lambda: self.reader.term(k), keyed, None)

    def later(self, k: int) -> Term:
        return self.term(lesser(k, self.picks - 1))

    def each(self) -> Iterator[tuple[int, int, int]]:
        """(destination, its first place, the one past its last). With `clear`, all others get zeros."""
        return self._counted() if self.reader.recipe.is_counted else self._keyed()

    def _counted(self) -> Iterator[tuple[int, int, int]]:
        begin = Variable(self.order.start_of(self.low))
        for destination in each(self.low, self.high):
            end = self.order.end_of(destination)
            with when(self.clear | (begin.value < end)):
                yield destination, begin.value, end
            begin.value = end

    def _keyed(self) -> Iterator[tuple[int, int, int]]:
        order, done = self.order, Variable(self.low)
        k = Variable(first_at_least(order.keys, self.picks, shifted_up(self.low, order.bits)))

        def upcoming() -> int:
            return branch(k.value < self.picks, lambda: order.at(k.value)[0], lambda: self.high)

        for _ in as_long_as(lambda: done.value < self.high):
            begin, destination = k.value, lesser(upcoming(), self.high)
            with when(self.clear):
                zeros = _unless(True, self.slab)
                _set_rows(self.slab, zeros, done.value, destination, self.reader.width, self.streaming)
            done.value = destination + 1
            with when(destination < self.high):
                for _ in as_long_as(lambda: upcoming() == done.value - 1):
                    k.value += 1
                yield destination, begin, k.value


def _sum_in_registers(runs: _Runs, tile: Tile) -> None:
    reader, width = runs.reader, tile.lanes.kind.width
    zeros = as_vector(runs.slab.data.builder, 0, reader.working, width)
    for destination, begin, end in runs.each():
        totals = [Variable(zeros) for _ in tile.places]
        for k in each(begin, end):
            later = runs.later(k + ROWS_AHEAD)
            tile.prefetch(later.row)
            if reader.is_weighted:
                prefetch(later.weights)
            for total, value in zip(totals, tile.added([t.value for t in totals], runs.term(k)), strict=True):
                total.value = value
        for goal, total in zip(tile.starts(runs.slab.row(destination)), totals, strict=True):
            if width == reader.widths.narrow:
                store_result(goal, tile.lanes, total.value, (runs.streaming != 0) & tile.is_exact)
            else:
                store(goal, tile.lanes, total.value)


def _sum_on_stack(runs: _Runs, accumulate: int) -> None:
    reader, buffer = runs.reader, on_stack(PointerType(str(runs.reader.working)), SORTED_PART)
    sums, ahead = Slab(buffer, 0, itemsize(buffer)), 2 + _BYTES_AHEAD // (reader.width * itemsize(buffer))
    for destination, begin, end in runs.each():
        _set_rows(
            sums, _unless(accumulate == 0, runs.slab), destination, destination + 1, reader.width, False
        )
        for k in each(begin, end):
            later = runs.later(k + ahead)
            if reader.is_weighted:
                prefetch(later.weights)
            reader.add_row(buffer, itemsize(buffer), runs.term(k), later.row)
        _set_rows(runs.slab, sums, destination, destination + 1, reader.width, runs.streaming)


def _sum_runs(runs: _Runs, accumulate: int) -> None:
    runs.reader.in_tiles(
        runs.slab, lambda tile: _sum_in_registers(runs, tile), lambda: _sum_on_stack(runs, accumulate)
    )


@kernel
@traced
def scatter_sorted(
    start: int,
    stop: int,
    table: Side,
    terms: Terms,
    order: Order,
    cuts: Cuts,
    clear: bool,
    streaming: bool,
    accumulate: bool,
    selection: Selection,
    recipe: Recipe,
) -> None:
    """Sum each destination in registers or on the stack, and write it once. Tiles never `accumulate`."""
    for task in each(start, stop):
        low, high = cuts.destinations(task)
        for group in cuts.groups(task, selection):
            reader, slab = Reader(terms, selection, group, recipe), table.slab(selection, group)
            _sum_runs(_Runs(order, reader, slab, selection.picks, low, high, clear, streaming), accumulate)
    end_streaming(streaming)
