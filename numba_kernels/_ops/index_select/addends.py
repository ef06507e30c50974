"""What a scatter adds: rows of the picked array, perhaps found through a second index, perhaps weighted."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..._compiler.control import branch, choose, each, lesser
from ..._compiler.functions import traced
from ..._runtime.signatures import Other, pointer_to
from ..._simd.lanes import Lanes
from ..._simd.loops import each_vector
from ..._simd.memory import load, store
from ..._simd.pointer import LINE_BYTES, Pointer, itemsize, pointer_like, prefetch, skip_bytes, working_type
from ..._simd.vector import Vector, select
from .selection import Selection, Slab, SlabArray, wrapped
from .strided_loop import each_strided
from .variants import KernelVariant, holding, widths_of

#: (the result so far, an addend) -> the result. As in NumPy, the first NaN stays, and a tie goes to the new.
_COMBINERS: dict[str, Callable[[Vector, Vector], Vector]] = {
    "add": lambda total, new: total + new,
    "maximum": lambda best, new: select((best > new) | (best != best), best, new),
    "minimum": lambda best, new: select((best < new) | (best != best), best, new),
}
# The processor follows a longer row by itself.
_PREFETCHED_ROW_BYTES = 512
# NumPy aligns its arrays to no more than this.
_ARRAY_ALIGNMENT = 16
# More runs than any tile has vectors.
_TOO_MANY_RUNS = 1 << 20


@dataclass(frozen=True)
class ScatterVariant(KernelVariant):
    #: The dtypes of the picked array's words, and of any weights.
    picked: np.dtype[Any]
    weight: np.dtype[Any] | None = None
    gathers: bool = False
    combiner: str = "add"
    #: Whether a `PickOrder` has `ends`.
    is_counted: bool = False
    #: Whether long sums are kept accurate, as `long_sums.py` says.
    carries: bool = False
    #: The (lanes, vectors) of each `RowTile` that rows are tried in.
    tiles: tuple[tuple[int, int], ...] = ()

    modules: ClassVar[set[str]] = {__name__}


class Addends(NamedTuple):
    picked: SlabArray
    #: For a variant that gathers: each pick's row in `picked`, and what is added to a negative one.
    sources: Other
    n: int
    #: For one with weights: each is shared by a `run` of a row's elements. `element_step` is from run to run.
    weights: SlabArray
    run: int


@traced
def plain_addends(picked: SlabArray) -> Addends:
    """For a variant that neither gathers nor has weights."""
    null = pointer_like(picked.first.data, 0)
    no_weights = SlabArray(Slab(null, 0, 0), picked.outers)
    return Addends(picked, sources=null, n=0, weights=no_weights, run=1)


def prefetch_start(row: Pointer, count: int) -> None:
    size = count * itemsize(row) + (LINE_BYTES - _ARRAY_ALIGNMENT)
    for offset in each(0, lesser(size, _PREFETCHED_ROW_BYTES), LINE_BYTES):
        prefetch(skip_bytes(row, offset))


class Addend(NamedTuple):
    row: Pointer
    weights: Pointer


class AddendReader:
    """The addends of one group, while a kernel is traced."""

    def __init__(self, addends: Addends, selection: Selection, group: int, variant: ScatterVariant) -> None:
        self.addends = addends
        self.variant = variant
        self.combine = _COMBINERS[variant.combiner]
        self.working = working_type(pointer_to(variant.word))
        self.widths = widths_of(addends.picked.first.data)
        self.rows = self.weights = holding(addends.picked.slab(selection, group), variant.picked)
        self.width = self.run = selection.width_of(group)
        self.is_weighted = variant.weight is not None
        if variant.weight is not None:
            by_runs = selection._replace(part=selection.part // addends.run)
            self.weights = holding(addends.weights.slab(by_runs, group), variant.weight)
            self.run = lesser(addends.run, self.width)

    def source(self, pick: int) -> int:
        return wrapped(self.addends.sources[pick], self.addends.n) if self.variant.gathers else pick

    def addend(self, pick: int, source: int | None = None) -> Addend:
        return Addend(self.rows.row(self.source(pick) if source is None else source), self.weights.row(pick))

    def addend_after(self, pick: int, more: int) -> Addend:
        """`addend(pick + more)`, in a form whose products LLVM turns into steps of a loop over `pick`."""
        row, weights = (skip_bytes(slab.row(pick), more * slab.step) for slab in (self.rows, self.weights))
        return Addend(self.rows.row(self.source(pick + more)) if self.variant.gathers else row, weights)

    def values(self, addend: Addend, lanes: Lanes, has_weight_for_each: bool = False) -> Vector:
        """Products are rounded before they are added, so that every path gives the same bits."""
        values = load(addend.row, lanes).converted(self.working)
        if not self.is_weighted:
            return values
        if has_weight_for_each:
            return values * load(addend.weights, lanes).converted(self.working)
        return values * load(addend.weights, Lanes.at(0, 1)).converted(self.working).first()

    def moved(self, addend: Addend, offset: int, runs: int) -> Addend:
        row = skip_bytes(addend.row, offset)
        return Addend(row, skip_bytes(addend.weights, runs * self.weights.element_step))

    def add(self, goal: Pointer, addend: Addend, lanes: Lanes, has_weight_for_each: bool = False) -> None:
        store(goal, lanes, self.combine(load(goal, lanes), self.values(addend, lanes, has_weight_for_each)))

    def add_row(self, goal: Pointer, step: int, addend: Addend, later: Pointer | None = None) -> None:
        """Any row. `step` is between the goal's elements. The row `later` is asked for on the way."""
        size = itemsize(addend.row)
        is_packed = (step == itemsize(goal)) & self.rows.has_contiguous_rows()

        def by_vectors(first: int, run: int, count: int, has_weight_for_each: bool = False) -> None:
            for lanes in each_vector(count, self.widths):
                if later is not None:
                    for offset in range(0, lanes.kind.width * size, LINE_BYTES):
                        prefetch(skip_bytes(later + (first + lanes.start), offset))
                self.add(goal + first, self.moved(addend, first * size, run), lanes, has_weight_for_each)

        def by_elements(first: int, run: int, count: int) -> None:
            for at in each(first, first + count):
                element = self.moved(addend, at * self.rows.element_step, run)
                self.add(skip_bytes(goal, at * step), element, Lanes.at(0, 1))

        def by_runs(add_run: Callable[[int, int, int], None]) -> None:
            for run in each(0, self.width // self.run):
                add_run(run * self.run, run, self.run)

        def in_runs() -> None:
            branch(is_packed & (self.run >= 4), lambda: by_runs(by_vectors), lambda: by_runs(by_elements))

        def unweighted_elements() -> None:
            for to, element in each_strided(self.width, goal, step, addend.row, self.rows.element_step):
                self.add(to, addend._replace(row=element), Lanes.at(0, 1))

        if not self.is_weighted:
            return branch(
                is_packed & (self.width >= 4), lambda: by_vectors(0, 0, self.width), unweighted_elements
            )
        has_weight_for_each = is_packed & (self.run == 1) & self.weights.has_contiguous_rows()
        branch(has_weight_for_each, lambda: by_vectors(0, 0, self.width, True), in_runs, None)

    def in_tiles(self, goal: Slab, tiled: Callable[[RowTile], None], otherwise: Callable[[], None]) -> None:
        """Emit `tiled` for each of the variant's tiles, and run the first that holds a row."""
        is_packed = (goal.has_contiguous_rows() & self.rows.has_contiguous_rows()) | (self.width == 1)
        runs = choose(is_packed, self.width // self.run if self.is_weighted else 1, _TOO_MANY_RUNS)

        def in_tile(lanes: int, vectors: int) -> None:
            def with_places(places: Callable[[int, int], _TilePlaces]) -> Callable[[], None]:
                return lambda: tiled(RowTile(self, lanes, places(lanes, vectors)))

            places_can_spill = lanes == self.widths.narrow and vectors >= 4
            is_one_run = (self.run == lanes * vectors) if places_can_spill else False
            has_whole_runs: int = False
            if places_can_spill and self.is_weighted:
                has_whole_runs = (self.width == lanes * vectors) & (self.run % (2 * lanes) == 0)

            def of_several_runs() -> None:
                branch(
                    has_whole_runs, with_places(self._places_in_pairs), with_places(self._any_places), None
                )

            branch(is_one_run, with_places(self._places_in_one_run), of_several_runs, None)

        def first_of(shapes: Sequence[tuple[int, int]]) -> None:
            if not shapes:
                return otherwise()
            lanes, vectors = shapes[0]
            vectors_in_run = (self.run + (lanes - 1)) // lanes
            fits = (self.run >= lanes) & (runs * vectors_in_run <= vectors)
            branch(fits, lambda: in_tile(lanes, vectors), lambda: first_of(shapes[1:]), None)

        first_of(self.variant.tiles)

    def _places_in_one_run(self, lanes: int, vectors: int) -> _TilePlaces:
        """For a row that just fills the tile, and has one weight. Constants take no registers."""
        return [(vector * lanes, 0) for vector in range(vectors)]

    def _places_in_pairs(self, lanes: int, vectors: int) -> _TilePlaces:
        """For a row that just fills the tile, where each pair of vectors shares a weight."""
        weights = [vector * lanes // self.run * self.weights.element_step for vector in range(0, vectors, 2)]
        return [(vector * lanes, weights[vector // 2]) for vector in range(vectors)]

    def _any_places(self, lanes: int, vectors: int) -> _TilePlaces:
        """A run's last vector overlaps the one before, and spare vectors repeat the row's last."""
        places = [(0, 0)]
        while len(places) < vectors:
            at, run = places[-1]
            end = self.run * (run + 1)
            moves_on = (at + lanes == end) & (end < self.width) if self.is_weighted else False
            next_in_run = lesser(at + lanes, end - lanes)
            places.append((choose(moves_on, end, next_in_run), choose(moves_on, run + 1, run)))
        return [(at, run * self.weights.element_step) for at, run in places]


#: Each vector's first element, and the bytes to its weight.
_TilePlaces = list[tuple[int, int]]


class RowTile:
    """A short row as a fixed number of whole vectors, so with no loop and no mask.

    Vectors may overlap, so all of a row must be loaded before any of it is stored.
    """

    def __init__(self, reader: AddendReader, lanes: int, places: _TilePlaces) -> None:
        self.reader = reader
        self.lanes = Lanes.at(0, lanes)
        self.places = places
        self.is_exact = reader.width == lanes * len(places)

    def starts(self, row: Pointer) -> list[Pointer]:
        return [row + at for at, _ in self.places]

    def added(self, sums: Sequence[Vector], addend: Addend) -> list[Vector]:
        reader = self.reader
        vectors = [Addend(addend.row + at, skip_bytes(addend.weights, offset)) for at, offset in self.places]
        return [
            reader.combine(so_far, reader.values(vector, self.lanes))
            for so_far, vector in zip(sums, vectors, strict=True)
        ]

    def add_row(self, goal: Pointer, addend: Addend) -> None:
        sums = self.added([load(start, self.lanes) for start in self.starts(goal)], addend)
        for start, values in zip(self.starts(goal), sums, strict=True):
            store(start, self.lanes, values)

    def prefetch(self, row: Pointer) -> None:
        vector_bytes = self.lanes.kind.width * itemsize(row)
        for start in self.starts(row)[:: max(LINE_BYTES // vector_bytes, 1)]:
            prefetch(start)
        if vector_bytes * len(self.places) > _ARRAY_ALIGNMENT:
            prefetch(row + (self.reader.width - 1))
