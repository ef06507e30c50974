"""Vector loads and stores. They own the storage type, so one kernel source serves every dtype.

A full vector pays one predictable branch for the existence of partial ones. A partial vector never
touches a byte beyond its last element.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types

from .._compiler import internals, target
from .._compiler.control import branch, when
from .._compiler.functions import traced
from .._compiler.values import I64, as_scalar, call_named, current_builder, scalar
from .lanes import Lanes
from .pointer import LINE_BYTES, Pointer, prefetch, skip_bytes, width_of, working_type
from .vector import I32, Vector, as_vector, broadcast, call_llvm, select, shuffle

# A kernel writes its result in bursts between reductions, and each burst would wait for its cache lines.
_RESULT_BYTES_AHEAD = 2048
# No element is this large.
_NO_MASKED_ACCESS = 64


class _Access:
    """The code for moving the bit patterns of one step's elements."""

    def __init__(self, pointer: Pointer, lanes: Lanes) -> None:
        self.builder = pointer.builder
        self.lanes = lanes
        self.room = lanes.room
        self.first = pointer + lanes.start
        self.width = lanes.kind.width
        self.itemsize = pointer.kind.itemsize
        self.bits = ir.VectorType(ir.IntType(8 * self.itemsize), self.width)
        self.address = self.first.to_bits(self.width)
        self.masked_bytes = target.current().masked_bytes or _NO_MASKED_ACCESS

    def _at(self, index: Any, width: int, base: Pointer | None = None) -> Any:
        return ((self.first if base is None else base) + scalar(self.builder, index)).to_bits(width)

    def present(self) -> Vector:
        """The mask of the lanes that hold an element, for a partial step."""
        builder = self.builder
        numbers = self.lanes.numbers()
        if self.masked_bytes == 1 and self.width <= 64:  # mask registers, with one bit a lane
            ones = builder.trunc(builder.sub(builder.shl(I64(1), self.room), I64(1)), ir.IntType(self.width))
            return numbers.holding(
                builder.bitcast(ones, ir.VectorType(ir.IntType(1), self.width)), types.boolean
            )
        return numbers < scalar(builder, self.room)

    def _in_pieces(self, bits: Any, *, storing: bool) -> Any:
        """Move a partial vector as pieces of 2**k elements, through the stack, which starts as `bits`."""
        builder = self.builder
        with builder.goto_entry_block():  # Numba's own helper would zero it there, on every step
            staging = builder.alloca(bits.type)
        builder.store(bits, staging)
        staged = Pointer(builder, self.first.kind, builder.bitcast(staging, internals.BYTE_POINTER))
        for size in (1 << power for power in reversed(range(self.width.bit_length() - 1))):
            with builder.if_then(builder.icmp_unsigned("!=", builder.and_(self.room, I64(size)), I64(0))):
                done = builder.and_(self.room, I64(-2 * size))
                on_stack, in_array = self._at(done, size, staged), self._at(done, size)
                source, goal = (on_stack, in_array) if storing else (in_array, on_stack)
                builder.store(builder.load(source, align=1), goal, align=1)
        return None if storing else builder.load(staging)

    def load_partial(self) -> Any:
        """Absent lanes hold zero bits. AVX masks 32-bit words, so an odd 16-bit element is blended in."""
        builder = self.builder
        name = "llvm.masked.load.{}.p0"
        if self.itemsize >= self.masked_bytes:
            args = self.address, I32(1), self.present().code, self.bits(None)
            return call_llvm(builder, name, self.bits, self.bits, *args)
        if 2 * self.itemsize < self.masked_bytes or self.width == 1:
            return self._in_pieces(self.bits(None), storing=False)
        kind = ir.VectorType(I32, self.width // 2)
        pairs = scalar(builder, builder.lshr(self.room, I64(1)))
        numbers = self.lanes.numbers()
        numbers = numbers.holding(shuffle(builder, numbers.code, range(kind.count)))
        address = builder.bitcast(self.address, kind.as_pointer())
        bits = call_llvm(builder, name, kind, kind, address, I32(1), (numbers < pairs).code, kind(None))
        last = builder.load(self._at(builder.sub(self.room, I64(1)), 1), align=1)
        last = builder.zext(builder.extract_element(last, I32(0)), I32)
        odd = builder.mul(last, builder.trunc(builder.and_(self.room, I64(1)), I32))
        blended = builder.select((numbers == pairs).code, broadcast(builder, odd, kind.count), bits)
        return builder.bitcast(blended, self.bits)

    def store(self, bits: Any, full: Callable[[], None]) -> None:
        def in_part() -> None:
            if self.masked_bytes > 1:  # AVX's masked store is slow on AMD
                self._in_pieces(bits, storing=True)
            else:
                args = bits, self.address, I32(1), self.present().code
                call_llvm(self.builder, "llvm.masked.store.{}.p0", self.bits, ir.VoidType(), *args)

        branch(self.lanes.is_full, full, in_part)

    def store_cached(self, bits: Any) -> None:
        builder = self.builder
        if 1 < self.masked_bytes <= self.itemsize and self.width > 1:
            # This emits nothing. It keeps a choice of new or stored values from becoming a masked store.
            kind = ir.VectorType(ir.FloatType() if self.itemsize == 4 else ir.DoubleType(), self.width)
            floats = call_llvm(builder, "llvm.arithmetic.fence.{}", kind, kind, builder.bitcast(bits, kind))
            bits = builder.bitcast(floats, self.bits)
        builder.store(bits, self.address, align=1)


def _load(pointer: Pointer, lanes: Lanes, padding: Vector | float | None) -> Vector:
    access = _Access(pointer, lanes)

    def in_part() -> Vector:
        values = pointer.decode(access.load_partial())
        return values if padding is None else select(access.present(), values, padding)

    return branch(lanes.is_full, lambda: load_whole(pointer, lanes), in_part)


@traced
def load(pointer: Pointer, lanes: Lanes) -> Vector:
    """The elements at `lanes`, in their working type. Absent lanes hold 0."""
    return _load(pointer, lanes, None)


@traced
def load_padded(pointer: Pointer, lanes: Lanes, padding: Vector | float) -> Vector:
    """`load`, with `padding` in the absent lanes."""
    return _load(pointer, lanes, padding)


@traced
def load_whole(pointer: Pointer, lanes: Lanes) -> Vector:
    """`load` of every lane, absent ones too, from a buffer with room to spare."""
    return pointer.decode(pointer.builder.load(_Access(pointer, lanes).address, align=1))


@traced
def store(pointer: Pointer, lanes: Lanes, values: Vector | float) -> None:
    """Convert a vector, or a scalar for every lane, to the storage type and write it at `lanes`."""
    access = _Access(pointer, lanes)
    bits = pointer.encode(values, lanes.kind.width)
    access.store(bits, lambda: access.store_cached(bits))


@traced
def store_whole(pointer: Pointer, lanes: Lanes, values: Vector | float) -> None:
    """`store` of every lane, absent ones too, into a buffer with room to spare."""
    _Access(pointer, lanes).store_cached(pointer.encode(values, lanes.kind.width))


@traced
def store_result(pointer: Pointer, lanes: Lanes, values: Vector | float, streaming: bool) -> None:
    """`store`, past the cache if `streaming` and otherwise perhaps asking for the lines that follow.

    Use `aligned_vectors`, and end with `end_streaming`.
    """
    builder = pointer.builder
    access = _Access(pointer, lanes)
    bits = pointer.encode(values, lanes.kind.width)
    size = access.width * access.itemsize
    boundary = min(LINE_BYTES, size)

    def cached() -> None:
        for offset in range(0, size if target.current().prefetches_streams else 0, LINE_BYTES):
            prefetch(skip_bytes(access.first, _RESULT_BYTES_AHEAD + offset))
        access.store_cached(bits)

    def streamed() -> None:
        hint = builder.module.add_metadata([I32(1)])
        builder.store(bits, access.address, align=boundary).set_metadata("nontemporal", hint)

    def full() -> None:
        # No address passes without `streaming`, so one test in the loop covers both conditions.
        refusal = builder.not_(builder.and_(as_scalar(builder, streaming, types.boolean), lanes.is_inner))
        address = builder.or_(builder.ptrtoint(access.address, I64), builder.zext(refusal, I64))
        offset = builder.and_(address, I64(boundary - 1))
        branch(scalar(builder, offset) != 0, cached, streamed)

    access.store(bits, cached if streaming is False else full)


@traced
def end_streaming(streaming: Any) -> None:
    """Make streamed stores visible to other threads, which ordinary synchronisation need not do."""
    builder = current_builder()
    with when(streaming):
        if target.current().is_x86:
            call_named(builder, "llvm.x86.sse.sfence", ir.VoidType())
        else:
            builder.fence("seq_cst")


@traced
def splat(pointer: Pointer, value: float) -> Vector:
    """A vector like those loaded from `pointer`, with `value` in every lane."""
    return as_vector(pointer.builder, value, working_type(pointer.kind), width_of(pointer.kind))


@traced
def clear_bytes(goal: Pointer, size: int) -> None:
    """The C library's way, which claims whole cache lines without reading them."""
    internals.memset(goal.builder, goal.code, as_scalar(goal.builder, size), 0)


def copy_bytes(goal: Pointer, source: Pointer, size: int) -> None:
    """The C library's way, for memory that does not overlap."""
    internals.memcpy(goal.builder, goal.code, source.code, as_scalar(goal.builder, size), 1)


def copy_pieces(goal: Pointer, source: Pointer, piece: int, offsets: tuple[int, ...]) -> None:
    """Copy `piece` bytes at each offset."""
    builder = goal.builder
    kind = ir.VectorType(ir.IntType(8), piece).as_pointer()
    for offset in offsets:
        ends = [builder.bitcast(skip_bytes(pointer, offset).code, kind) for pointer in (source, goal)]
        builder.store(builder.load(ends[0], align=1), ends[1], align=1)


@traced
def copy_short(goal: Pointer, source: Pointer, size: int) -> None:
    """Copy 1 to 128 bytes, as two pieces of a power of two that overlap."""

    def copy(piece: int) -> None:
        both_ends = partial(copy_pieces, goal, source, piece, (0, size - piece))
        branch(piece == 1 or size >= piece, both_ends, lambda: copy(piece // 2))

    copy(64)
