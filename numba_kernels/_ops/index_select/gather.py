"""The gather, which moves words without reading them as numbers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from numba import types

from ..._compiler.control import Variable, branch, each, each_batch, lesser
from ..._compiler.functions import inline, traced
from ..._core.spans import copy_run
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Other
from ..._simd.lanes import Lanes, aligned_vectors
from ..._simd.loops import widths_for
from ..._simd.memory import copy_pieces, end_streaming, load, store_result
from ..._simd.pointer import LINE_BYTES, Pointer, itemsize, prefetch, prefetch_vector, skip_bytes
from ..._simd.vector import as_vector, count_lanes, to_64_bits
from .selection import ROWS_AHEAD, Selection, Slab, SlabArray, wrapped
from .strided_loop import each_strided

#: Asking early for the short rows of a table this small costs more than it saves.
CACHED_TABLE_BYTES = 8 << 20
# Long rows are asked for no further ahead than this, and one row more.
_GATHER_BYTES_AHEAD = 4096
# The indices that are checked at a time, and then used from the nearest cache.
_CHECKED_PICKS = 512
# Indices that serve so many groups repay a look for negative ones.
_USES_WORTH_A_LOOK = 8


class _GatherGroup(NamedTuple):
    """Picks `first` to `last` of one group."""

    goal: Slab
    source: Slab
    indices: Pointer
    #: What is added to a negative index.
    n: int
    first: int
    last: int

    @traced
    def source_row(self, pick: int) -> Pointer:
        return self.source.row(wrapped(self.indices[pick], self.n))

    def as_dense_if_so(self, row_bytes: int, emit: Callable[[_GatherGroup], None]) -> None:
        """Dense rows at indices that need no wrapping take half the instructions, with constant steps."""
        is_dense = (self.n == 0) & (self.goal.step == row_bytes) & (self.source.step == row_bytes)
        goal, source = (slab._replace(step=row_bytes) for slab in (self.goal, self.source))
        branch(
            is_dense, partial(emit, self._replace(goal=goal, source=source, n=0)), partial(emit, self), None
        )


@traced
def _gather_words(group: _GatherGroup, upcoming: Pointer, upcoming_step: int) -> None:
    """Rows of one word, four at a time. On the way it asks for `upcoming` memory, a step for each pick."""

    def copy_words(group: _GatherGroup) -> None:
        for pick, count in each_batch(group.first, group.last, 4):
            if count > 1:
                prefetch(skip_bytes(upcoming, pick * upcoming_step))
            words = [group.source_row(pick + more)[0] for more in range(count)]
            for more, word in enumerate(words):
                group.goal.row(pick + more)[0] = word

    group.as_dense_if_so(group.source.data.kind.itemsize, copy_words)


@traced
def _gather_short(group: _GatherGroup, size: int) -> None:
    """Rows of 2 to 32 bytes. The fewer instructions each takes, the more are on their way at once."""

    def copy_rows(piece: int, offsets: tuple[int, ...], group: _GatherGroup) -> None:
        for pick in each(group.first, group.last):
            copy_pieces(group.goal.row(pick), group.source_row(pick), piece, offsets)

    def in_pieces(piece: int) -> None:
        whole = partial(group.as_dense_if_so, piece, partial(copy_rows, piece, (0,)))
        both_ends = partial(group.as_dense_if_so, size, partial(copy_rows, piece, (0, size - piece)))
        branch(size == piece, whole, both_ends, None)

    def in_pieces_up_to(piece: int) -> None:
        is_smallest = piece <= max(2, group.source.data.kind.itemsize)
        fits = True if is_smallest else size >= piece
        branch(fits, partial(in_pieces, piece), partial(in_pieces_up_to, piece // 2), None)

    in_pieces_up_to(16)


@traced
def _gather_strided(group: _GatherGroup, width: int, ahead: int, picks: int) -> None:
    for pick in each(group.first, group.last):
        prefetch(group.source_row(lesser(pick + ahead, picks - 1)))
        for goal, source in each_strided(
            width,
            group.goal.row(pick),
            group.goal.element_step,
            group.source_row(pick),
            group.source.element_step,
        ):
            goal[0] = source[0]


@inline
def _gather_rows(group: _GatherGroup, width: int, ahead: int, picks: int, streaming: bool) -> None:
    """Any rows. Each asks for the one that is `ahead` of it."""
    is_contiguous = group.source.has_contiguous_rows() and group.goal.has_contiguous_rows()
    is_long = is_contiguous and width * itemsize(group.source.data) > 128
    for pick in range(group.first, group.last):
        row = group.source_row(pick)
        goal = group.goal.row(pick)
        later = group.source_row(min(pick + ahead, picks - 1))
        if is_long:
            for lanes in aligned_vectors(goal, width):
                prefetch_vector(later + lanes.start)
                store_result(goal, lanes, load(row, lanes), streaming)
        else:
            prefetch(later)
            prefetch(later + (width - 1))
            copy_run(goal, group.goal.element_step, row, group.source.element_step, width)


@inline
def _gather_tasks(
    start: int,
    stop: int,
    picked: SlabArray,
    streaming: bool,
    table: SlabArray,
    index: Pointer,
    selection: Selection,
    wraps: bool,
) -> None:
    n = selection.n
    picks = selection.picks
    word = itemsize(table.first.data)
    ahead = min(ROWS_AHEAD, 1 + _GATHER_BYTES_AHEAD // (selection.part * word))
    # Dense picks will want all of the next slab, in an order no processor can predict.
    next_slab_step = n * table.first.step // picks if n <= 8 * picks else 0
    is_contiguous = table.first.has_contiguous_rows() and picked.first.has_contiguous_rows()
    is_cached = abs(n * table.first.step) <= CACHED_TABLE_BYTES
    for number in range(start // picks, (stop + picks - 1) // picks):
        first = max(start - number * picks, 0)
        last = min(stop - number * picks, picks)
        group = _GatherGroup(
            picked.slab(selection, number),
            table.slab(selection, number),
            index,
            n if wraps else 0,
            first,
            last,
        )
        width = selection.width_of(number)
        if selection.width == 1:
            _gather_words(group, table.slab(selection, number + 1).data, next_slab_step)
        elif is_contiguous and is_cached and 2 <= width * word <= 32:
            _gather_short(group, width * word)
        elif not is_contiguous and table.first.element_step != 0:  # a broadcast row is filled by vectors
            _gather_strided(group, width, ahead, picks)
        else:
            _gather_rows(group, width, ahead, picks, streaming)


@traced
def _are_between(index: Pointer, start: int, stop: int, low: int, high: int) -> bool:
    """Whether some indices are in [low, high]. It asks for those that will be checked next."""
    width = widths_for(8).wide
    whole = stop - (stop - start) % width
    wrong = Variable(0)
    for first, last, step in (start, whole, width), (whole, stop, 1):
        signs = Variable(as_vector(index.builder, 0, types.int64, step))
        for pick in each(first, last, step):
            for offset in range(0, step * itemsize(index), LINE_BYTES):
                prefetch(skip_bytes(index + (pick + _CHECKED_PICKS), offset))
            values = to_64_bits(load(index, Lanes.at(pick, step)))
            # One of these is negative for any other index, even where they wrap.
            signs.value |= (values - low) | (high - values)
        wrong.value |= count_lanes(signs.value < 0)
    return wrong.value == 0


@kernel
def gather(
    start: int,
    stop: int,
    picked: SlabArray,
    streaming: bool,
    table: SlabArray,
    index: Other,
    selection: Selection,
    checks: bool,
) -> int:
    """picked[i] = table[index[i]]. A task is one (group, i).

    If it `checks`, there is one group, and it stops with 1 before a block that has an index out of range.
    Later indices are only turned into addresses to prefetch.
    """
    block = _CHECKED_PICKS if checks else stop - start
    is_valid = True
    while start < stop and is_valid:
        end = min(start + block, stop)
        if checks:
            wraps = not _are_between(index, start, end, 0, selection.n - 1)
        else:
            is_reused = end - start >= _USES_WORTH_A_LOOK * selection.picks
            wraps = not (is_reused and _are_between(index, 0, selection.picks, 0, selection.n - 1))
        is_valid = not (checks and wraps) or _are_between(index, start, end, -selection.n, selection.n - 1)
        if is_valid:
            _gather_tasks(start, end, picked, streaming, table, index, selection, wraps)
        start = end
    end_streaming(streaming)
    return int(not is_valid)
