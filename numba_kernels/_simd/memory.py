"""Vector loads and stores. They own the storage type, so one kernel source serves every dtype.

A full vector pays one predictable branch for the existence of partial ones. A partial vector never
touches a byte beyond its last element.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .._runtime import target
from .._runtime.pointers import PointerType
from .lanes import LINE_BYTES
from .pointer import INT, ask_for_line, decode, element_address, encode, width_of, working_type
from .vector import INDEX, VectorType, as_vector, broadcast, call_llvm, filled, lane_numbers

# A kernel writes its result in bursts between reductions, and each burst would wait for its cache lines.
_RESULT_BYTES_AHEAD = 2048


class _Access:
    """The code for moving the bit patterns of one step's elements."""

    def __init__(self, builder: Any, pointer: PointerType, value: Any, width: int, lanes: Any) -> None:
        self.builder, self.pointer, self.value = builder, pointer, value
        self.start, self.room, self.is_inner = cgutils.unpack_tuple(builder, lanes, 3)
        self.bits = ir.VectorType(ir.IntType(8 * pointer.itemsize), width)
        self.address = self._at(self.start, self.bits)
        narrowest = target.current().masked_bytes
        self.has_mask_registers = narrowest == 1
        self.has_masks = narrowest is not None and pointer.itemsize >= narrowest

    def _at(self, index: Any, pointee: ir.Type) -> Any:
        address = element_address(self.builder, self.pointer, self.value, index)
        return self.builder.bitcast(address, pointee.as_pointer())

    def _step_is(self, step: int) -> Any:
        return self.builder.icmp_signed("==", self.builder.extract_value(self.value, 1), INT(step))

    def _is_full(self) -> Any:
        return self.builder.icmp_signed(">=", self.room, INT(self.bits.count))

    def _branch(self, test: Any, usual: Callable[[], Any], other: Callable[[], Any]) -> Any:
        outcomes = []
        with self.builder.if_else(test, likely=True) as arms:
            for arm, emit in zip(arms, (usual, other), strict=True):
                with arm:
                    outcomes.append((emit(), self.builder.block))
        if outcomes[0][0] is None:
            return None
        merged = self.builder.phi(outcomes[0][0].type)
        for outcome in outcomes:
            merged.add_incoming(*outcome)
        return merged

    def present(self) -> Any:
        """The mask of the lanes that hold an element, for a partial step."""
        builder, width = self.builder, self.bits.count
        if self.has_mask_registers and width <= 64:  # one bit a lane
            ones = builder.sub(builder.shl(INT(1), self.room), INT(1))
            ones = ones if width == 64 else builder.trunc(ones, ir.IntType(width))
            return builder.bitcast(ones, ir.VectorType(ir.IntType(1), width))
        room = broadcast(builder, builder.trunc(self.room, INDEX), width)
        return builder.icmp_signed("<", lane_numbers(width), room)

    def _one_by_one(self, bits: Any, *, storing: bool) -> Any:
        """Move elements singly, through a vector on the stack that starts as `bits`."""
        builder = self.builder
        staging = cgutils.alloca_once_value(builder, bits)
        slots = builder.bitcast(staging, self.bits.element.as_pointer())
        count = builder.select(self._is_full(), INT(self.bits.count), self.room)
        with cgutils.for_range(builder, count) as loop:
            element = self._at(builder.add(self.start, loop.index), self.bits.element)
            slot = builder.gep(slots, [loop.index])
            # The slots are atomic only to stop LLVM from unrolling or vectorising this cold loop.
            order = ("monotonic", self.pointer.itemsize)
            if storing:
                builder.store(builder.load_atomic(slot, *order), element, align=1)
            else:
                builder.store_atomic(builder.load(element, align=1), slot, *order)
        return None if storing else builder.load(staging)

    def _store_in_pieces(self, bits: Any) -> None:
        """Store a partial vector as pieces of 2**k elements. AVX's masked store is slow on AMD."""
        builder = self.builder
        slots = builder.bitcast(cgutils.alloca_once_value(builder, bits), self.bits.element.as_pointer())
        for size in (1 << power for power in reversed(range(self.bits.count.bit_length() - 1))):
            with builder.if_then(builder.icmp_unsigned("!=", builder.and_(self.room, INT(size)), INT(0))):
                done, piece = builder.and_(self.room, INT(-2 * size)), ir.VectorType(self.bits.element, size)
                source = builder.bitcast(builder.gep(slots, [done]), piece.as_pointer())
                builder.store(
                    builder.load(source, align=1), self._at(builder.add(self.start, done), piece), align=1
                )

    def _masked_load(self) -> Any:
        """A partial vector's bits. AVX masks 32-bit words, so an odd 16-bit element is blended in."""
        builder = self.builder
        if self.has_masks:
            kind, mask = self.bits, self.present()
        else:
            kind = ir.VectorType(INDEX, self.bits.count // 2)
            pairs = broadcast(builder, builder.trunc(builder.lshr(self.room, INT(1)), INDEX), kind.count)
            mask = builder.icmp_signed("<", lane_numbers(kind.count), pairs)
        args = [self._at(self.start, kind), INDEX(1), mask, filled(kind, 0)]
        bits = call_llvm(builder, "llvm.masked.load.{}.p0", kind, kind, args)
        if self.has_masks:
            return bits
        last_at = self._at(builder.add(self.start, builder.sub(self.room, INT(1))), self.bits.element)
        last = builder.zext(builder.load(last_at, align=1), INDEX)
        odd = builder.mul(last, builder.trunc(builder.and_(self.room, INT(1)), INDEX))
        is_next = builder.icmp_signed("==", lane_numbers(kind.count), pairs)
        return builder.bitcast(builder.select(is_next, broadcast(builder, odd, kind.count), bits), self.bits)

    def load(self, finish: Callable[[Any], Any], padding: Any = None) -> Any:
        """`finish(bits)`. Absent lanes hold `padding`; without it, zero bits or a repeated element."""
        builder, zeros = self.builder, filled(self.bits, 0)

        def padded(bits: Any) -> Any:
            values = finish(bits)
            return values if padding is None else builder.select(self.present(), values, padding)

        def partial() -> Any:
            narrowest = target.current().masked_bytes
            if narrowest is not None and 2 * self.pointer.itemsize >= narrowest:
                return padded(self._masked_load())
            return padded(self._one_by_one(zeros, storing=False))

        def contiguous() -> Any:
            return self._branch(self._is_full(), lambda: finish(builder.load(self.address, align=1)), partial)

        def repeated() -> Any:
            element = builder.load(self._at(INT(0), self.bits.element), align=1)
            return broadcast(builder, element, self.bits.count)

        def apart() -> Any:
            bits = self._branch(self._step_is(0), repeated, lambda: self._one_by_one(zeros, storing=False))
            if padding is None:
                return finish(bits)
            return self._branch(self._is_full(), lambda: finish(bits), lambda: padded(bits))

        if not self.pointer.strided:
            return contiguous()
        return self._branch(self._step_is(self.pointer.itemsize), contiguous, apart)

    def store(self, bits: Any, streaming: Any = None) -> None:
        builder = self.builder
        boundary = min(LINE_BYTES, self.bits.count * self.pointer.itemsize)

        def cached() -> None:
            builder.store(bits, self.address, align=1)

        def cached_with_prefetch() -> None:
            first = builder.bitcast(self.address, cgutils.voidptr_t)
            for offset in range(0, self.bits.count * self.pointer.itemsize, LINE_BYTES):
                ask_for_line(builder, builder.gep(first, [INT(_RESULT_BYTES_AHEAD + offset)]))
            cached()

        def streamed() -> None:
            hint = builder.module.add_metadata([INDEX(1)])
            builder.store(bits, self.address, align=boundary).set_metadata("nontemporal", hint)

        def full() -> None:
            if streaming is None:
                return cached()
            # No address passes without `streaming`, so one test in the loop covers both conditions.
            refusal = builder.zext(builder.not_(builder.and_(streaming, self.is_inner)), INT)
            offset = builder.and_(
                builder.or_(builder.ptrtoint(self.address, INT), refusal), INT(boundary - 1)
            )
            self._branch(builder.icmp_unsigned("!=", offset, INT(0)), cached_with_prefetch, streamed)

        def apart() -> None:
            self._one_by_one(bits, storing=True)

        def partial() -> None:
            if not self.has_mask_registers:
                return self._store_in_pieces(bits)
            args = [bits, self.address, INDEX(1), self.present()]
            call_llvm(builder, "llvm.masked.store.{}.p0", self.bits, ir.VoidType(), args)

        def contiguous() -> None:
            self._branch(self._is_full(), full, partial)

        if self.pointer.strided:
            self._branch(self._step_is(self.pointer.itemsize), contiguous, apart)
        else:
            contiguous()


def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer, vector = signature.args[0], signature.return_type
    padding = as_vector(context, builder, args[2], signature.args[2], vector) if args[2:] else None
    access = _Access(builder, pointer, args[0], vector.width, args[1])
    return access.load(lambda bits: decode(context, builder, pointer, bits), padding)


@intrinsic
def load(typing: Any, pointer: Any, lanes: Any) -> Any:
    """The elements at `lanes`, in their working type. Absent lanes hold harmless values."""
    return VectorType(working_type(pointer), lanes.width)(pointer, lanes), _load


@intrinsic
def load_padded(typing: Any, pointer: Any, lanes: Any, padding: Any) -> Any:
    """`load`, with `padding` in the absent lanes: the form for reductions."""
    return VectorType(working_type(pointer), lanes.width)(pointer, lanes, padding), _load


def _store(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer, lanes, kind = signature.args[:3]
    vector = kind if isinstance(kind, VectorType) else VectorType(working_type(pointer), lanes.width)
    bits = encode(builder, pointer, as_vector(context, builder, args[2], kind, vector), vector.element)
    _Access(builder, pointer, args[0], lanes.width, args[1]).store(bits, *args[3:])


@intrinsic
def store(typing: Any, pointer: Any, lanes: Any, values: Any) -> Any:
    """Round a vector, or a scalar for every lane, to the storage type and write it at `lanes`."""
    return types.none(pointer, lanes, values), _store


@intrinsic
def store_result(typing: Any, pointer: Any, lanes: Any, values: Any, streaming: Any) -> Any:
    """`store`, past the cache if `streaming` and otherwise asking for the lines that follow.

    Use `aligned_vectors`, and end with `end_streaming`.
    """
    return types.none(pointer, lanes, values, types.boolean), _store


@intrinsic
def store_whole(typing: Any, pointer: Any, lanes: Any, values: Any) -> Any:
    """`store` of every lane, absent ones too, for a buffer with room to spare."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _store(
            context,
            builder,
            signature,
            [args[0], builder.insert_value(args[1], INT(lanes.width), 1), args[2]],
        )

    return types.none(pointer, lanes, values), build


@intrinsic
def end_streaming(typing: Any, streaming: Any) -> Any:
    """Make streamed stores visible to other threads, which ordinary synchronisation need not do."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.if_then(args[0]):
            if target.current().is_x86:
                nothing = ir.FunctionType(ir.VoidType(), [])
                name = "llvm.x86.sse.sfence"
                builder.call(cgutils.get_or_insert_function(builder.module, nothing, name), [])
            else:
                builder.fence("seq_cst")

    return types.none(types.boolean), build


@intrinsic
def splat(typing: Any, pointer: Any, value: Any) -> Any:
    """A vector like those loaded from `pointer`, with `value` in every lane."""
    vector = VectorType(working_type(pointer), width_of(pointer))

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return as_vector(context, builder, args[1], value, vector)

    return vector(pointer, value), build
