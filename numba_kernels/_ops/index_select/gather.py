"""The gather, which moves words without reading them as numbers."""

from __future__ import annotations

from functools import partial

from ..._compiler.control import branch, each
from ..._compiler.functions import traced
from ..._core.spans import copy_run
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Other
from ..._simd.lanes import aligned_vectors
from ..._simd.memory import copy_pieces, end_streaming, load, store_result
from ..._simd.pointer import Pointer, itemsize, prefetch, prefetch_vector, skip_bytes
from .selection import ROWS_AHEAD, Selection, Side, Slab, wrapped

# Asking early for the short rows of a table this small costs more than it saves.
_CACHED_BYTES = 8 << 20


@traced
def _gather_short(rows: Slab, source: Slab, index: Pointer, n: int, first: int, last: int, size: int) -> None:
    """Rows of 2 to 32 bytes. The fewer instructions each takes, the more are on their way at once."""

    def by(piece: int, offsets: tuple[int, ...]) -> None:
        for i in each(first, last):
            copy_pieces(rows.row(i), source.row(wrapped(index[i], n)), piece, offsets)

    def from_piece(piece: int) -> None:
        whole, ends = partial(by, piece, (0,)), partial(by, piece, (0, size - piece))
        fits = partial(branch, size == piece, whole, ends, None)
        if piece <= max(2, source.data.kind.itemsize):
            fits()
        else:
            branch(size >= piece, fits, partial(from_piece, piece // 2), None)

    from_piece(16)


@kernel
def gather(
    start: int, stop: int, picked: Side, streaming: bool, table: Side, index: Other, selection: Selection
) -> None:
    """picked[i] = table[index[i]]. A task is one (group, i)."""
    n, picks, size = selection.n, selection.picks, itemsize(table.first.data)
    ahead = min(ROWS_AHEAD, 1 + 4096 // (selection.part * size))
    # Dense picks will want all of the next slab, in an order no processor can predict.
    stride = n * table.first.step // picks if n <= 8 * picks else 0
    for group in range(start // picks, (stop + picks - 1) // picks):
        first, last = max(start - group * picks, 0), min(stop - group * picks, picks)
        source = table.slab(selection, group)
        rows = picked.slab(selection, group)
        width = selection.width_of(group)
        if selection.width == 1:
            following = table.slab(selection, group + 1).data
            for i in range(first, last - 3, 4):
                prefetch(skip_bytes(following, i * stride))
                a, b = source.row(wrapped(index[i], n))[0], source.row(wrapped(index[i + 1], n))[0]
                c, d = source.row(wrapped(index[i + 2], n))[0], source.row(wrapped(index[i + 3], n))[0]
                rows.row(i)[0], rows.row(i + 1)[0], rows.row(i + 2)[0], rows.row(i + 3)[0] = a, b, c, d
            for i in range(last - (last - first) % 4, last):
                rows.row(i)[0] = source.row(wrapped(index[i], n))[0]
            continue
        is_contiguous = source.has_contiguous_rows() and rows.has_contiguous_rows()
        if is_contiguous and 2 <= width * size <= 32 and abs(n * source.step) <= _CACHED_BYTES:
            _gather_short(rows, source, index, n, first, last, width * size)
            continue
        for i in range(first, last):
            row, goal = source.row(wrapped(index[i], n)), rows.row(i)
            later = source.row(wrapped(index[min(i + ahead, picks - 1)], n))
            if is_contiguous and width * size > 128:
                for lanes in aligned_vectors(goal, width):
                    prefetch_vector(later + lanes.start)
                    store_result(goal, lanes, load(row, lanes), streaming)
            else:
                prefetch(later)
                prefetch(later + (width - 1))
                copy_run(goal, rows.element_step, row, source.element_step, width)
    end_streaming(streaming)
