"""Turning short rows into lanes and back, for float32 and float64.

One step moves 16 bytes of each of as many rows as a register has lanes. Within each 16 bytes of a
register that is a square, which a few cheap shuffles transpose.
"""

from __future__ import annotations

from typing import Any

from .._compiler import target
from .._compiler.functions import traced
from .pointer import Pointer
from .vector import shuffle


def _sizes(pointer: Pointer) -> tuple[int, int]:
    """(the elements in 16 bytes, those in a register)"""
    return 16 // pointer.kind.itemsize, target.current().register_bytes // pointer.kind.itemsize


def _every(first: Pointer, pitch: int, count: int) -> list[Pointer]:
    pointers = [first]
    for _ in range(count - 1):
        pointers.append(pointers[-1] + pitch)
    return pointers


def _transposed(builder: Any, registers: list[Any]) -> list[Any]:
    """log2(side) rounds, each of which interleaves register i with register i + side / 2."""
    side, width = len(registers), registers[0].type.count
    for _ in range(side.bit_length() - 1):
        pairs, registers = zip(registers[: side // 2], registers[side // 2 :], strict=True), []
        for a, b in pairs:
            for half in (0, side // 2):
                order = [i // side * side + half + i % side // 2 + i % 2 * width for i in range(width)]
                registers.append(shuffle(builder, a, order, b))
    return registers


@traced
def rows_to_lanes(columns: Pointer, column_pitch: int, rows: Pointer, row_pitch: int) -> None:
    """columns[c * column_pitch + r] = rows[r * row_pitch + c], for one step."""
    builder, (side, width) = rows.builder, _sizes(rows)
    pieces = [builder.load(row.to_bits(side), align=1) for row in _every(rows, row_pitch, width)]
    while len(pieces) > side:
        lows = [at for at in range(len(pieces)) if at // side % 2 == 0]
        pieces = [
            shuffle(builder, pieces[at], range(2 * pieces[0].type.count), pieces[at + side]) for at in lows
        ]
    for column, values in zip(_every(columns, column_pitch, side), _transposed(builder, pieces), strict=True):
        builder.store(values, column.to_bits(width), align=1)


@traced
def lanes_to_rows(rows: Pointer, row_pitch: int, columns: Pointer, column_pitch: int) -> None:
    """The inverse. Rows are written in ascending order, so each overwrites the excess of the one before."""
    builder, (side, width) = rows.builder, _sizes(rows)
    loaded = [builder.load(column.to_bits(width), align=1) for column in _every(columns, column_pitch, side)]
    registers = _transposed(builder, loaded)
    for number, row in enumerate(_every(rows, row_pitch, width)):
        first = number // side * side
        piece = shuffle(builder, registers[number % side], range(first, first + side))
        builder.store(piece, row.to_bits(side), align=1)
