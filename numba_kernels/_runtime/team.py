"""The compiled half of a threaded launch.

One `prange` loop serves every kernel, by calling it through its address. A kernel is thus compiled
once, and the serial and the threaded path run the same machine code.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import ir
from numba import prange, types
from numba.core import cgutils
from numba.extending import intrinsic

from .jit import Compiled, cached_dispatcher
from .pointers import BYTE_POINTER, PointerType

_INT = ir.IntType(64)
_RUN_PIECE = ir.FunctionType(ir.VoidType(), [_INT] * 3)  # (frame, start, stop)
_TEAM_SIGNATURE = (types.int64,) * 5
# Enough pieces that a thread which was descheduled or drew the heavy tasks gets help.
_PIECES_PER_THREAD = 16
# Counters sit on cache lines of their own.
_COUNTER_BYTES = 64


@intrinsic
def _claim(typing: Any, counters: Any, owner: Any) -> Any:
    """Atomically take the next piece number from thread `owner`'s counter."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.add(args[0], builder.mul(args[1], _INT(_COUNTER_BYTES)))
        counter = builder.inttoptr(address, _INT.as_pointer())
        return builder.atomic_rmw("add", counter, _INT(1), "monotonic")

    return types.int64(types.int64, types.int64), build


@intrinsic
def _run_piece(typing: Any, run: Any, frame: Any, start: Any, stop: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.call(builder.inttoptr(args[0], _RUN_PIECE.as_pointer()), args[1:])

    return types.none(*[types.int64] * 4), build


def _work_as_team(run: int, frame: int, counters: int, threads: int, tasks: int) -> None:
    """Each thread works through its own stretch of the tasks, then helps with the others'.

    Contiguous stretches keep threads on different pages of a fresh output, and on the same data
    from one call to the next.
    """
    pieces = threads * _PIECES_PER_THREAD
    for thread in prange(threads):
        for helped in range(threads):
            owner = (types.int64(thread) + helped) % threads
            claimed = _claim(counters, owner)
            while claimed < _PIECES_PER_THREAD:
                piece = owner * _PIECES_PER_THREAD + claimed
                start, stop = tasks * piece // pieces, tasks * (piece + 1) // pieces
                if start < stop:
                    _run_piece(run, frame, start, stop)
                claimed = _claim(counters, owner)


def _call_address(context: Any, builder: Any, address: Any, kinds: Any, args: Any) -> None:
    """Call a jitted function that returns nothing and never raises."""
    convention = context.call_conv
    callee = builder.inttoptr(address, convention.get_function_type(types.none, kinds).as_pointer())
    convention.call_function(builder, callee, types.none, kinds, args)


@intrinsic
def _hand_to_team(typing: Any, team: Any, kernel: Any, threads: Any, tasks: Any, rest: Any) -> Any:
    """Put the kernel and its arguments in a frame on the stack, and let the team run it."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        team_at, kernel_at, thread_count, task_count, packed = args
        contents = cgutils.make_anonymous_struct(builder, [kernel_at, packed])
        frame = cgutils.alloca_once_value(builder, contents)

        run = ir.Function(builder.module, _RUN_PIECE, "run_piece")
        run.linkage = "internal"
        inner = ir.IRBuilder(run.append_basic_block())
        unpacked = inner.load(inner.inttoptr(run.args[0], frame.type))
        values = cgutils.unpack_tuple(inner, inner.extract_value(unpacked, 1), len(rest))
        kinds = (types.int64, types.int64, *rest)
        address = inner.extract_value(unpacked, 0)
        _call_address(context, inner, address, kinds, [*run.args[1:], *values])
        inner.ret_void()

        size = builder.mul(thread_count, _INT(_COUNTER_BYTES))
        counters = builder.alloca(BYTE_POINTER.pointee, size)
        counters.align = _COUNTER_BYTES
        cgutils.memset(builder, counters, size, 0)
        addresses = [builder.ptrtoint(value, _INT) for value in (run, frame, counters)]
        _call_address(context, builder, team_at, _TEAM_SIGNATURE, [*addresses, thread_count, task_count])

    return types.none(team, kernel, threads, tasks, rest), build


def _start_team(team: int, kernel: int, threads: int, tasks: int, rest: tuple[Any, ...]) -> None:
    _hand_to_team(team, kernel, threads, tasks, rest)


@cache
def team_loop() -> Compiled:
    """The `prange` loop. Loading it starts Numba's threading layer."""
    return Compiled(cached_dispatcher(_work_as_team, parallel=True), _TEAM_SIGNATURE)


@cache
def _starter(parameters: tuple[Any, ...]) -> Compiled:
    signature = (*[types.int64] * 4, types.Tuple(parameters))
    return Compiled(cached_dispatcher(_start_team), signature)


@cache
def starter_for(kernel: Compiled) -> Callable[..., None]:
    """`start(team, kernel address, threads, tasks, args)`, shared by kernels that pass alike."""
    any_pointer = PointerType("uint8")
    parameters = (
        any_pointer if isinstance(kind, PointerType) else types.unliteral(kind)
        for kind in kernel.signature[2:]
    )
    return _starter(tuple(parameters)).call
