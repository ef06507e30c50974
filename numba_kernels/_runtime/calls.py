"""One call, as a planner sees it. Its host is Python or a user's `@njit` function.

A planner asks the host for memory and has it run kernels. The host frees, when the call ends, all that was
not given to the caller or freed before, so a planner may stop at any fault.
"""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

from .._compiler.frames import Records, records_at, stack_words, to_words
from .._compiler.functions import expanded, inline, traced
from .._compiler.values import as_value, current_builder, scalar
from .._simd.pointer import Pointer, address_of, as_bytes, words_at
from .._simd.system import c_function, call_address
from .faults import INTERNAL, TOO_LARGE, require
from .signatures import ABSENT, Bytes, Int64s, Integers, Slot, Strided, numba_type

#: What a host is asked, each with up to four words:
#: RUN(slot, tasks, work, frame), for the sum of the kernel's results; RESOLVE(slot), for its address;
#: SCRATCH(size), for an address; ALLOCATE(array, size, how), which fills in the array; THREADS(work), for a
#: count; COLLIDES(array), whether its interleaved axes do; GIVE(array, as_scalar), a result; and FREE(owner).
RUN, RESOLVE, SCRATCH, ALLOCATE, THREADS, COLLIDES, GIVE, FREE = range(8)
#: How an array is wanted: as zeros if that costs nothing, and then perhaps in pages that nobody has touched.
UNFILLED, ZEROS_IF_FREE, UNTOUCHED_ZEROS = range(3)
#: A call's words. First come the host's function, the host's own record, and the `Settings`.
HOST, CONTEXT, SETTINGS = range(3)
#: The part of the arena's current block that `take` has not handed out.
_ARENA_NEXT, _ARENA_END = 3, 4
#: How many results are given, how many owners of memory are listed, and the bytes that `announce` has seen.
GIVEN, OWNED, _ANNOUNCED = 5, 6, 7
#: The list of owners and its capacity. It follows here until it outgrows the stack. Then comes the arena.
_OWNERS, _OWNER_ROOM, _FIRST_OWNER = 8, 9, 10
_STACKED_OWNERS = 54
_ARENA_WORDS = 1024
CALL_WORDS = _FIRST_OWNER + _STACKED_OWNERS + _ARENA_WORDS
# A smaller array is no reason for the C library to return pages to the system.
_LEAST_ANNOUNCED = 256 << 10
# These need no GIL.
_malloc = c_function("PyMem_RawMalloc")
_free = c_function("PyMem_RawFree")
# These are hidden from `tracemalloc`, which would count a block that takes no memory.
_reserve = c_function("malloc")
_unreserve = c_function("free")
_MAY_BE_GLIBC = sys.platform == "linux"


class Settings(NamedTuple):
    """The thresholds that planners go by. None of them changes a result."""

    #: Work is counted in bytes streamed from cache, or their equal in time. Less than this takes about 10
    #: microseconds, and threads would cost more than they save.
    threaded_work: int = 1 << 20
    #: From this size the C allocator maps new pages for every array, and no cache holds one.
    large_bytes: int = 32 << 20
    #: Whether memory that is in no cache is written past them.
    bypasses: bool = True
    #: A thread passes over the picks of others hardly faster than it adds single elements to sums this small.
    cached_sums: int = 256 << 10
    #: The threads that can run at once.
    cores: int = 1
    #: Small tables share blocks of this size, the first of which is on the stack.
    arena_words: int = _ARENA_WORDS
    #: Whether new results are in C order, as Numba's types want, and not in that of the inputs.
    is_c_order: bool = False
    #: Whether Python is told of each kernel that runs.
    reports: bool = False


class Checkpoint(NamedTuple):
    """How much memory a call had taken."""

    owned: int
    arena_next: int
    arena_end: int


class Call(NamedTuple):
    words: Int64s

    @traced
    def settings(self) -> Settings:
        return records_at(numba_type(Settings), self.words[SETTINGS])[0]

    @inline
    def ask(self, request: int, a: int, b: int, c: int, d: int) -> int:
        answer = call_address(self.words[HOST], self.words, request, a, b, c, d)
        require(answer >= 0, -answer)
        return answer

    @inline
    def address(self, kernel: Slot) -> int:
        return kernel[0] or self.ask(RESOLVE, address_of(kernel), 0, 0, 0)

    @inline
    def threads(self, work: int) -> int:
        return self.ask(THREADS, work, 0, 0, 0) if work >= self.settings().threaded_work else 1

    @inline
    def take(self, count: int) -> Int64s:
        """Uninitialised words, until the call ends."""
        words_left = (self.words[_ARENA_END] - self.words[_ARENA_NEXT]) >> 3
        if count > words_left:
            require(count < (1 << 58), TOO_LARGE)
            size = 8 * max(count, self.settings().arena_words)
            self.words[_ARENA_NEXT] = self.ask(SCRATCH, size, 0, 0, 0)
            self.words[_ARENA_END] = self.words[_ARENA_NEXT] + size
        self.words[_ARENA_NEXT] += 8 * count
        return words_at(self.words[_ARENA_NEXT] - 8 * count)

    @inline
    def take_bytes(self, size: int) -> Bytes:
        """`take`, for so many bytes."""
        return as_bytes(self.take((size + 7) >> 3))

    @inline
    def allocate(self, wanted: Strided, size: int, how: int) -> Strided:
        """A dense array of `size` bytes, with the shape, strides and dtype that are `wanted`."""
        array = stacked((wanted,))
        self.ask(ALLOCATE, location(array), size, how, 0)
        return array[0]

    @inline
    def give(self, result: Strided, as_scalar: bool) -> None:
        """The caller's next result: an argument, a new array, or in `@njit` code a view of either."""
        self.ask(GIVE, location(stacked((result,))), as_scalar and result.ndim == 0, 0, 0)

    @inline
    def free(self, owner: int) -> None:
        """Give back, before the call ends, an array that `allocate` made and that is not a result."""
        owners = self.owners()
        count = 0
        for at in range(self.words[OWNED]):
            if owners[at] != owner:
                owners[count] = owners[at]
                count += 1
        require(count == self.words[OWNED] - 1, INTERNAL)
        self.words[OWNED] = count
        self.ask(FREE, owner, 0, 0, 0)

    @inline
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.words[OWNED], self.words[_ARENA_NEXT], self.words[_ARENA_END])

    @inline
    def free_since(self, checkpoint: Checkpoint, kept_owners: Integers) -> None:
        """Give back all the words and arrays taken since then, except the arrays that have these owners."""
        for at in range(self.words[OWNED] - 1, checkpoint.owned - 1, -1):
            owner = self.owners()[at]
            is_kept = False
            for number in range(kept_owners.length):
                is_kept |= kept_owners.values[number] == owner
            if not is_kept:
                self.free(owner)
        self.words[_ARENA_NEXT] = checkpoint.arena_next
        self.words[_ARENA_END] = checkpoint.arena_end

    @inline
    def owners(self) -> Int64s:
        return words_at(self.words[_OWNERS])

    @inline
    def add_owner(self, owner: int) -> None:
        """For a host, which has called `make_room`."""
        self.owners()[self.words[OWNED]] = owner
        self.words[OWNED] += 1

    @inline
    def make_room(self) -> None:
        """For one more owner, before there is one to lose."""
        count = self.words[OWNED]
        if count == self.words[_OWNER_ROOM]:
            longer = _malloc(16 * count)
            require(longer != 0, TOO_LARGE)
            for at in range(count):
                words_at(longer)[at] = self.owners()[at]
            self.free_list()
            self.words[_OWNERS] = longer
            self.words[_OWNER_ROOM] = 2 * count

    @inline
    def announce(self, size: int) -> None:
        """For a host, before it asks the C library for an array.

        glibc keeps free pages up to twice the largest block that it has seen freed. Several results of one
        size pass that, and every call would fault them in again. So it is shown one block of their total.
        """
        large = self.settings().large_bytes
        if _MAY_BE_GLIBC and _LEAST_ANNOUNCED <= size < large:
            self.words[_ANNOUNCED] += size
            if self.words[_ANNOUNCED] > size:
                _unreserve(_reserve(min(self.words[_ANNOUNCED], large - _LEAST_ANNOUNCED)))

    @inline
    def free_list(self) -> None:
        """For a host, once it has let go of the owners."""
        if self.words[_OWNER_ROOM] > _STACKED_OWNERS:
            _free(self.words[_OWNERS])


@inline
def begin(words: Pointer, host: int, context: int, settings: int) -> Call:
    """For a host, on `CALL_WORDS` of its stack."""
    words[HOST] = host
    words[CONTEXT] = context
    words[SETTINGS] = settings
    words[GIVEN] = 0
    words[OWNED] = 0
    words[_ANNOUNCED] = 0
    words[_OWNERS] = address_of(words + _FIRST_OWNER)
    words[_OWNER_ROOM] = _STACKED_OWNERS
    words[_ARENA_NEXT] = address_of(words + (_FIRST_OWNER + _STACKED_OWNERS))
    words[_ARENA_END] = words[_ARENA_NEXT] + 8 * min(Call(words).settings().arena_words, _ARENA_WORDS)
    return Call(words)


@expanded
def stacked(items: tuple[Any, ...]) -> Records[Any]:
    """A copy of a tuple, valid until the function that asks for it returns or comes here again."""
    record: type = type(items[0])
    return records_at(numba_type(record), address_of(numbers(items)))


@expanded
def numbers(values: tuple[float, ...]) -> Int64s:
    """`stacked`, for integers and floats."""
    builder = current_builder()
    packed = as_value(builder, values)
    words = list(to_words(builder, packed.kind, packed.code))
    return words_at(scalar(builder, stack_words(builder, words)))


@traced
def absent() -> Strided:
    """None."""
    null = words_at(0)
    return Strided(as_bytes(null), ABSENT, shape=null, strides=null, itemsize=0, flags=0, dtype=0, owner=0)


@traced
def location(records: Records[Any]) -> int:
    return address_of(records)  # type: ignore[arg-type]


def records_of(record: type) -> Any:
    """The function from the address of words to such records."""
    return traced(lambda address: records_at(numba_type(record), address))


arrays_at = records_of(Strided)
