"""The entries that have been read before, as a tree in which tapes that start alike share their start.

So a tape can check each entry at the line of the formula that makes it, for the price of one look-up.
"""

from __future__ import annotations

import itertools
from functools import cached_property

import numpy as np

from .._core.dtypes import DType
from .graph import ARRAY, Axis
from .reading import TapeEntry
from .slicing import AxisCuts
from .values import TypedTerm

# A formula may change on every call. After so many notes, the tree starts afresh.
_MOST_NOTES = 20_000
_serials = itertools.count(1)


class Note:
    """An entry after those that came before it, and what it stands for. The root has none."""

    entry: TapeEntry
    axes: tuple[Axis, ...]
    dtype: DType
    is_scalar: bool
    #: The type of what NumPy would have.
    kind: type
    #: Its number, if the entry is an array's.
    array_number: int | None

    def __init__(self, previous: Note | None = None) -> None:
        self.previous = previous
        self.place: int = previous.place + 1 if previous else -1
        self.following: dict[TapeEntry, Note] = {}
        #: What `slicing.arrays_to_slice` has said.
        self.arrays_to_slice: dict[AxisCuts, list[tuple[int, AxisCuts]]] = {}

    def add(self, entry: TapeEntry, value: TypedTerm) -> Note:
        note = Note(self)
        note.entry = entry
        note.axes = value.term.axes
        note.dtype = value.dtype
        note.is_scalar = value.is_scalar
        scalar_type = value.dtype.type if value.weak is None else type(value.weak)
        note.kind = scalar_type if value.is_scalar else np.ndarray
        note.array_number = value.term.detail if entry[0] == ARRAY else None
        if next(_serials) % _MOST_NOTES == 0:
            ROOT_NOTE.following.clear()
        self.following[entry] = note
        return note

    def entries_from(self, first_place: int) -> list[TapeEntry]:
        entries = []
        note = self
        while note.previous and note.place >= first_place:
            entries.append(note.entry)
            note = note.previous
        return entries[::-1]

    @cached_property
    def entries(self) -> tuple[TapeEntry, ...]:
        """Of a tape that ends here."""
        return tuple(self.entries_from(0))


ROOT_NOTE = Note()
