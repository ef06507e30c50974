"""What a formula has done to its stand-ins during one call. `reading.py` gives the form of the entries."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .._core.dtypes import Array, is_float
from . import containers, elementwise, slicing
from .advice import for_foreign_value
from .graph import ARRAY
from .notes import ROOT_NOTE, Note
from .program import built
from .reading import HugeInt, Reader, TapeEntry, array_entry
from .refusals import refusal
from .snapshots import snapshot
from .stand_ins import STAND_IN_TYPES, Traced, TracedArray, TracedScalar

#: The most entries on a tape: one for each operation, and for each array.
MOST_TAPE_ENTRIES = 1000
PLAIN_ARRAYS = (np.ndarray, np.memmap)
# Arguments that hold no array.
_PLAIN_OPTIONS = frozenset([float, int, bool, str, type(None)])
# Where a tape is once its call has ended. No entry follows this, so each one is checked and refused.
_CLOSED = Note()
_new = object.__new__


class ArraySlice(NamedTuple):
    """Where an array on the tape lies in another, so that its gradient can be added to that one's."""

    place: int
    whole_number: int
    #: To be applied in turn.
    indices: tuple[Any, ...]


def _spelled_out(index: tuple[Any, ...]) -> tuple[Any, ...]:
    """With a tuple of plain integers for each slice. A bound may be a 0-d array, which can change later."""
    parts = []
    for part in index:
        if type(part) is slice:
            start = None if part.start is None else operator.index(part.start)
            stop = None if part.stop is None else operator.index(part.stop)
            step = None if part.step is None else operator.index(part.step)
            parts.append((start, stop, step))
        else:
            parts.append(part)
    return tuple(parts)


class Tape:
    """Most calls leave the attributes that the class sets as they are."""

    #: Whether arguments have only a rank and a dtype, as in `@njit` code.
    is_frozen = False
    #: That of another formula, whose stand-ins are among the arguments.
    outer: Tape | None = None
    #: The last refusal. It fails the call even if the formula catches it.
    failure: Exception | None = None
    #: The places of computed arrays that share their memory with another, as a view or its base.
    shared: tuple[int, ...] = ()
    #: By (the number of the array that is sliced, the index spelled out, whether it gives a scalar).
    _sliced: dict[tuple[int, tuple[Any, ...], bool], Note] | None = None
    #: (a list or a dict that the formula got in place of an argument, its contents)
    _lent: tuple[tuple[Any, list[Any]], ...] = ()
    _reader: Reader | None = None

    def __init__(self) -> None:
        self.last = ROOT_NOTE
        self.arrays: list[Any] = []
        self.floats: list[Any] = []
        self.integers: list[Any] = []
        #: What the formula gets for an array or a container, by the id of that.
        self._given: dict[int, Any] = {}

    @property
    def is_closed(self) -> bool:
        return self.last is _CLOSED

    def close(self) -> None:
        """This also drops the stand-ins, which would keep the tape's arrays alive in a cycle."""
        self.last = _CLOSED
        self._given.clear()
        self._lent = ()

    def check_open(self) -> None:
        if self.last is _CLOSED:
            raise refusal(
                "a stand-in that was stored and has outlived its call",
                "a formula must return its new state, for the caller to store",
            )

    def refuse(self, what: str, advice: str) -> NoReturn:
        self.check_open()
        self.failure = refusal(what, advice)
        raise self.failure

    def _vital(self, step: Callable[..., Any], *args: Any) -> Any:
        """A step in making an entry. If it raises, numbers may be left over, so the call must fail."""
        try:
            return step(*args)
        except Exception as error:
            self.failure = error
            raise

    def record(self, entry: TapeEntry) -> Any:
        """A stand-in for the result of the next entry."""
        self.last = note = self.last.following.get(entry) or self._read(entry)
        stand_in = _new(TracedScalar if note.is_scalar else TracedArray)
        stand_in.tape = self
        stand_in.note = note
        return stand_in

    def apply(self, rule_and_options: tuple[Any, ...], *operands: Any) -> Any:
        """`record`, for stand-ins, arrays and numbers."""
        return self.record((rule_and_options, *map(self.operand, operands)))

    def optional(self, value: Any) -> Any:
        return None if value is None else self.operand(value)

    def _caught_up(self) -> Reader:
        reader = self._reader = self._reader or Reader(())
        reader.read(self.last.entries_from(len(reader.values)))
        return reader

    def _read(self, entry: TapeEntry) -> Note:
        self.check_open()
        if self.last.place + 1 >= MOST_TAPE_ENTRIES:
            advice = "fuse the body of a loop, and call that in the loop"
            self.refuse(f"more than {MOST_TAPE_ENTRIES} operations", advice)
        reader = self._caught_up()
        self._reader = None  # one that has raised is of no more use
        self._vital(reader.read, [entry])
        self._reader = reader
        return self.last.add(entry, reader.values[-1])

    def array(self, array: Array, is_scalar: bool = False) -> Any:
        """A stand-in for an array that will not change before the kernels run."""
        self.arrays.append(array)
        if self.is_frozen:
            return self.record((ARRAY, array.dtype, array.ndim, is_scalar))
        return self.record(array_entry(array, is_scalar))

    def slice_of(self, number: int, index: tuple[Any, ...], is_scalar: bool = False) -> Any:
        """A stand-in for a basic slice of one of the arrays. Equal slices are read from memory once."""
        view = self.arrays[number][index]
        key = number, _spelled_out(index), is_scalar
        if self._sliced is None:
            self._sliced = {}
        if earlier := self._sliced.get(key):
            stand_in = _new(TracedScalar if is_scalar else TracedArray)
            stand_in.tape = self
            stand_in.note = earlier
            return stand_in
        self.arrays.append(view)
        stand_in = self.record(array_entry(view, is_scalar))
        self._sliced[key] = stand_in.note
        return stand_in

    def slices(self) -> list[ArraySlice]:
        by_number: dict[int | None, ArraySlice] = {}
        for (number, spelled_out, _), note in (self._sliced or {}).items():
            index = tuple([slice(*part) if type(part) is tuple else part for part in spelled_out])
            sliced = by_number.get(number, ArraySlice(note.place, number, ()))
            indices = (*sliced.indices, index)
            by_number[note.array_number] = ArraySlice(note.place, sliced.whole_number, indices)
        return list(by_number.values())

    def arrays_to_slice(self, note: Note, cuts: slicing.AxisCuts) -> list[tuple[int, slicing.AxisCuts]]:
        if cuts not in note.arrays_to_slice:
            note.arrays_to_slice[cuts] = slicing.arrays_to_slice(self._caught_up().values[note.place], cuts)
        return note.arrays_to_slice[cuts]

    def operand(self, value: Any) -> Any:
        """What an entry has for a value. A number goes to its list, so call this in the entry's order."""
        kind = type(value)
        if kind is float:
            self.floats.append(value)
        elif kind in STAND_IN_TYPES:
            if value.tape is not self:
                self._refuse_foreign(value)
            return value.note.place
        elif kind is int and not -(1 << 63) <= value < (1 << 63):
            self.floats.append(self._vital(float, value))
            return HugeInt
        elif kind is int or kind is bool:
            self.integers.append(int(value))
        elif isinstance(value, np.generic) and is_float(value.dtype):
            self.floats.append(float(value))
        else:
            return self._closed_over(value).note.place
        return kind

    def _refuse_foreign(self, stand_in: Traced) -> NoReturn:
        self._vital(stand_in.tape.check_open)
        self.refuse("a stand-in of another call", "pass it as an argument")

    def _closed_over(self, value: Any) -> Any:
        if type(value) not in PLAIN_ARRAYS and not isinstance(value, np.generic | list | tuple | int | float):
            self.refuse(f"an operand of type {type(value).__name__}", for_foreign_value(value))
        array = self._vital(np.asarray, value)
        kept = array.copy("C") if self.is_frozen else snapshot(array)
        return self.array(kept, is_scalar=isinstance(value, np.generic))

    def stand_in(self, value: Any) -> Any:
        """For anything that may be an operand."""
        if type(value) in STAND_IN_TYPES and value.tape is self:
            return value
        return self.apply((elementwise.unchanged,), value)

    def argument(self, value: Any) -> Any:
        """What the formula gets for an argument. One array has one stand-in."""
        kind = type(value)
        if kind in _PLAIN_OPTIONS:
            return value
        given = self._given.get(id(value))
        if given is None:
            if kind in PLAIN_ARRAYS:
                self.arrays.append(value)
                given = self.record(array_entry(value))
            else:
                given = self._other_argument(value)
            self._given[id(value)] = given
        return given

    def named_arguments(self, keywords: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.argument(value) for name, value in keywords.items()}

    def _other_argument(self, value: Any) -> Any:
        if type(value) in STAND_IN_TYPES:
            value.tape.check_open()
            self.outer = value.tape
        elif containers.is_container(value):
            is_plain = _PLAIN_OPTIONS.issuperset(map(type, containers.items_of(value)))
            return value if is_plain else self.container(value, self.argument)
        elif hasattr(value, "__array__") and not isinstance(value, np.generic | type):
            self.refuse(f"an argument of type {type(value).__name__}", for_foreign_value(value))
        return value

    def container(self, original: Any, convert: Callable[[Any], Any]) -> Any:
        """With its items converted. That is the original if none of them changes."""
        items = list(containers.items_of(original))
        converted = list(map(convert, items))
        if containers.are_identical(converted, items):
            return original
        twin = containers.with_items(original, converted)
        if not isinstance(twin, tuple):
            self._lent += ((twin, containers.contents_of(twin)),)
        return twin

    def follow(self, formula: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """Run a formula on what `argument` gave."""
        try:
            result = formula(*args, **keywords)
        except Exception as error:
            if self.failure is None or self.failure is error:
                raise
        if self.failure is not None:
            raise self.failure
        for twin, contents in self._lent:
            if not containers.are_identical(containers.contents_of(twin), contents):
                self.refuse(
                    f"changing a {type(twin).__name__} of arrays that is an argument", "return a new one"
                )
        return result

    def compute(self, wanted: tuple[Any, ...], out: tuple[Any, ...]) -> Any:
        """Run the kernels for the fields of a `program.Wanted`. Several results come as a tuple."""
        run = built(self.last.entries, wanted).plan.run
        return run(
            arrays=tuple(self.arrays), floats=tuple(self.floats), integers=tuple(self.integers), out=out
        )
