"""What a scatter adds: rows of the picked array, perhaps found through a second index, perhaps weighted."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..._compiler.control import branch, choose, each, lesser
from ..._compiler.functions import traced
from ..._runtime.kernels import Kernel, Specialisation
from ..._runtime.signatures import Elements, Other, pointer_to
from ..._simd.lanes import Lanes
from ..._simd.loops import Widths, each_vector, widths_for
from ..._simd.memory import load, store
from ..._simd.pointer import LINE_BYTES, Pointer, itemsize, prefetch, skip_bytes, working_type
from ..._simd.vector import Vector, select
from .selection import Selection, Side, Slab, wrapped

#: (the result so far, a term) -> the result. As in NumPy, the first NaN stays, and a tie goes to the term.
_COMBINERS: dict[str, Callable[[Vector, Vector], Vector]] = {
    "add": lambda total, term: total + term,
    "maximum": lambda best, term: select((best > term) | (best != best), best, term),
    "minimum": lambda best, term: select((best < term) | (best != best), best, term),
}
# The processor follows a longer row by itself.
_PREFETCHED_BYTES = 512


@dataclass(frozen=True)
class Recipe:
    """The blueprint of a scatter's kernels. What it leaves out costs them neither time nor code."""

    #: The dtypes of the table's words, of the indices, and of the words of the picked array and the weights.
    word: np.dtype[Any]
    index: np.dtype[Any]
    picked: np.dtype[Any]
    weight: np.dtype[Any] | None = None
    gathers: bool = False
    combiner: str = "add"
    #: Whether an `Order` has `ends`.
    is_counted: bool = False
    #: The (lanes, vectors) of each `Tile` that rows are tried in.
    tiles: tuple[tuple[int, int], ...] = ()

    modules: ClassVar[set[str]] = {__name__}

    @property
    def text(self) -> str:
        return repr(self)


_specialisations: dict[tuple[Kernel, Any], Specialisation] = {}


def built(kernel: Kernel, recipe: Any) -> Specialisation:
    """For a blueprint with a `word` and an `index`, which are the kernel's own dtype and its other one."""
    made = Specialisation(kernel, Elements(recipe.word, recipe.index), {}, recipe)
    return _specialisations.setdefault((kernel, recipe), made)


class Terms(NamedTuple):
    picked: Side
    #: For a recipe that gathers: each pick's row in `picked`, and what is added to a negative one.
    sources: Other
    n: int
    #: For one with weights: each is shared by a `run` of a row's elements. `element_step` is from run to run.
    weights: Side
    run: int


@traced
def as_they_are(picked: Side) -> Terms:
    return Terms(picked, picked.first.data, 0, picked, 1)


def holding(slab: Slab, dtype: np.dtype[Any]) -> Slab:
    return slab._replace(data=Pointer(slab.data.builder, pointer_to(dtype), slab.data.code))


def widths_of(pointer: Pointer) -> Widths:
    return widths_for(working_type(pointer.kind).bitwidth // 8)


def prefetch_start(row: Pointer, count: int) -> None:
    for offset in each(0, lesser(count * itemsize(row) + 48, _PREFETCHED_BYTES), LINE_BYTES):
        prefetch(skip_bytes(row, offset))


class Term(NamedTuple):
    row: Pointer
    weights: Pointer


class Reader:
    """The terms of one group, while a kernel is traced."""

    def __init__(self, terms: Terms, selection: Selection, group: int, recipe: Recipe) -> None:
        self.terms, self.recipe, self.combine = terms, recipe, _COMBINERS[recipe.combiner]
        self.working, self.widths = working_type(pointer_to(recipe.word)), widths_of(terms.picked.first.data)
        self.rows = self.weights = holding(terms.picked.slab(selection, group), recipe.picked)
        self.width = self.run = selection.width_of(group)
        self.is_weighted = recipe.weight is not None
        if recipe.weight is not None:
            by_runs = selection._replace(part=selection.part // terms.run)
            self.weights = holding(terms.weights.slab(by_runs, group), recipe.weight)
            self.run = lesser(terms.run, self.width)

    def source(self, pick: int) -> int:
        return wrapped(self.terms.sources[pick], self.terms.n) if self.recipe.gathers else pick

    def term(self, pick: int, source: int | None = None) -> Term:
        return Term(self.rows.row(self.source(pick) if source is None else source), self.weights.row(pick))

    def term_after(self, pick: int, more: int) -> Term:
        """`term(pick + more)`, in a form whose products LLVM turns into steps of a loop over `pick`."""
        row, weights = (skip_bytes(own.row(pick), more * own.step) for own in (self.rows, self.weights))
        return Term(self.rows.row(self.source(pick + more)) if self.recipe.gathers else row, weights)

    def values(self, term: Term, lanes: Lanes, has_weight_for_each: bool = False) -> Vector:
        """Products are rounded before they are added, so that every path gives NumPy's bits."""
        values = load(term.row, lanes).converted(self.working)
        if not self.is_weighted:
            return values
        weights = load(term.weights, lanes if has_weight_for_each else Lanes.at(0, 1)).converted(self.working)
        return values * (weights if has_weight_for_each else weights.first())

    def moved(self, term: Term, offset: int, runs: int) -> Term:
        return Term(skip_bytes(term.row, offset), skip_bytes(term.weights, runs * self.weights.element_step))

    def add(self, goal: Pointer, term: Term, lanes: Lanes, has_weight_for_each: bool = False) -> None:
        store(goal, lanes, self.combine(load(goal, lanes), self.values(term, lanes, has_weight_for_each)))

    def add_row(self, goal: Pointer, step: int, term: Term, later: Pointer | None = None) -> None:
        """Any row. `step` is between the goal's elements. The row `later` is asked for on the way."""
        size, is_packed = itemsize(term.row), (step == itemsize(goal)) & self.rows.has_contiguous_rows()

        def by_vectors(first: int, run: int, count: int, has_weight_for_each: bool = False) -> None:
            for lanes in each_vector(count, self.widths):
                for offset in range(0, lanes.kind.width * size, LINE_BYTES):
                    if later is not None:
                        prefetch(skip_bytes(later + (first + lanes.start), offset))
                self.add(goal + first, self.moved(term, first * size, run), lanes, has_weight_for_each)

        def by_elements(first: int, run: int, count: int) -> None:
            for at in each(first, first + count):
                own = self.moved(term, at * self.rows.element_step, run)
                self.add(skip_bytes(goal, at * step), own, Lanes.at(0, 1))

        def by_runs(add_run: Callable[[int, int, int], None]) -> None:
            for run in each(0, self.width // self.run) if self.is_weighted else [0]:
                add_run(run * self.run, run, self.run)

        def in_runs() -> None:
            branch(is_packed & (self.run >= 4), lambda: by_runs(by_vectors), lambda: by_runs(by_elements))

        if not self.is_weighted:
            return in_runs()
        has_weight_for_each = is_packed & (self.run == 1) & self.weights.has_contiguous_rows()
        branch(has_weight_for_each, lambda: by_vectors(0, 0, self.width, True), in_runs, None)

    def in_tiles(self, goal: Slab, tiled: Callable[[Tile], None], otherwise: Callable[[], None]) -> None:
        """Emit `tiled` for each of the recipe's tiles, and run the first that holds a row."""
        is_packed = (goal.has_contiguous_rows() & self.rows.has_contiguous_rows()) | (self.width == 1)
        runs = choose(is_packed, self.width // self.run if self.is_weighted else 1, 1 << 20)

        def in_tile(lanes: int, vectors: int) -> None:
            can_spill = lanes == self.widths.narrow and vectors >= 4
            branch(
                (self.run == lanes * vectors) if can_spill else False,
                lambda: tiled(Tile(self, lanes, vectors, True)),
                lambda: tiled(Tile(self, lanes, vectors, False)),
                None,
            )

        def first_of(shapes: Sequence[tuple[int, int]]) -> None:
            if not shapes:
                return otherwise()
            lanes, vectors = shapes[0]
            fits = (self.run >= lanes) & (runs * ((self.run + (lanes - 1)) // lanes) <= vectors)
            branch(fits, lambda: in_tile(lanes, vectors), lambda: first_of(shapes[1:]), None)

        first_of(self.recipe.tiles)


class Tile:
    """A short row as a fixed number of whole vectors, so with no loop and no mask.

    A run's last vector overlaps the one before, and spare vectors repeat the row's last. So all of a row must
    be loaded before any of it is stored. A plain tile is one run of just its length: its places are
    constants, which take no registers, and it reads one weight.
    """

    def __init__(self, reader: Reader, lanes: int, vectors: int, is_plain: bool) -> None:
        self.reader, self.lanes = reader, Lanes.at(0, lanes)
        self.is_exact = reader.width == lanes * vectors
        #: Each vector's first element, and its run.
        self.places: list[tuple[int, int]] = [(at * lanes, 0) for at in range(vectors if is_plain else 1)]
        while len(self.places) < vectors:
            at, run = self.places[-1]
            end = reader.run * (run + 1)
            moves_on = (at + lanes == end) & (end < reader.width) if reader.is_weighted else False
            self.places.append(
                (choose(moves_on, end, lesser(at + lanes, end - lanes)), choose(moves_on, run + 1, run))
            )

    def starts(self, row: Pointer) -> list[Pointer]:
        return [row + at for at, _ in self.places]

    def added(self, totals: Sequence[Vector], term: Term) -> list[Vector]:
        reader, size = self.reader, itemsize(term.row)
        return [
            reader.combine(total, reader.values(reader.moved(term, at * size, run), self.lanes))
            for total, (at, run) in zip(totals, self.places, strict=True)
        ]

    def add_row(self, goal: Pointer, term: Term) -> None:
        totals = self.added([load(start, self.lanes) for start in self.starts(goal)], term)
        for start, total in zip(self.starts(goal), totals, strict=True):
            store(start, self.lanes, total)

    def prefetch(self, row: Pointer) -> None:
        size = self.lanes.kind.width * itemsize(row)
        for start in self.starts(row)[:: max(LINE_BYTES // size, 1)]:
            prefetch(start)
        if size * len(self.places) > 16:  # NumPy aligns to no more than that
            prefetch(row + (self.reader.width - 1))
