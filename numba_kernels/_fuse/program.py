"""From a tape and what is wanted of it to a plan."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from .._core import tables
from .._core.arguments import as_out
from .._core.destination import check_out
from .._core.dtypes import Array, Description, DType, is_float, native
from .._core.jobs import Plan
from . import graph
from .emit import Emitted
from .gradient import gradients
from .graph import Axis, Term
from .planner import Output, Program, StageArray, StageCall, plan_formula
from .reading import Reader, shape_of
from .schedule import Schedule, ScheduledStage, Use
from .values import TypedTerm

# A formula may change on every call. The machine code of one that is dropped from here is freed.
_MOST_PROGRAMS = 256


class Wanted(NamedTuple):
    """By their places on the tape."""

    values: tuple[int, ...]
    #: For a gradient: (a result, its cotangent) pairs, and the arguments.
    cotangents: tuple[tuple[int, int], ...] = ()
    arguments: tuple[int, ...] = ()


class Built(NamedTuple):
    plan: Plan
    results: list[TypedTerm]


def _integers(values: Iterable[int]) -> Any:
    """The fields of an `Integers`. It has a spare word, so that no table is empty or null."""
    words = list(values)
    return len(words), [*words, 0]


def _bit_set(axes: Iterable[int]) -> int:
    """As an int64, whose sign is axis 63."""
    bits = sum(1 << axis for axis in axes)
    return bits - (1 << 64) if bits >> 63 else bits


def _results(reader: Reader, wanted: Wanted) -> list[TypedTerm]:
    values = reader.values
    seeds = []
    for result_place, cotangent_place in wanted.cotangents:
        result = values[result_place]
        if is_float(result.dtype):
            cotangent = values[cotangent_place].to(result.dtype)
            fault = "out_grad must broadcast to the shape of the result"
            reader.graph.fit(cotangent, result.term.axes, fault)
            seeds.append((result.term, cotangent))
    arguments = [values[place] for place in wanted.arguments]
    grads = gradients(seeds, [argument.term for argument in arguments])
    return [
        *(values[place] for place in wanted.values),
        *(argument._replace(term=grad) for argument, grad in zip(arguments, grads, strict=True)),
    ]


class _Tables:
    """Makes the `Program`, and numbers its words and arrays as it meets them."""

    def __init__(self, reader: Reader, results: list[TypedTerm], is_frozen: bool) -> None:
        self._reader = reader
        self._results = results
        self._schedule = Schedule(reader.graph, [result.term for result in results], is_frozen)
        every_axis = [axis for term in reader.graph.terms.values() for axis in term.axes]
        self.lengths = {axis: number for number, axis in enumerate(dict.fromkeys(every_axis))}
        self._first_stored = len(reader.dtypes) + len(results)
        self._stored: dict[Term, int] = {}
        self._equal = set(reader.graph.equal)

    def _length_word(self, axis: Axis) -> int:
        return sum(self._reader.counts.values()) + self.lengths.setdefault(axis, len(self.lengths))

    def _shape(self, axes: Iterable[Axis]) -> Any:
        return _integers(map(self._length_word, axes))

    def _number_word(self, term: Term) -> int:
        if term.op == graph.LENGTH:
            return self._length_word(frozenset(term.detail))
        return term.detail + (self._reader.counts[graph.FLOAT] if term.op == graph.INTEGER else 0)

    def _stored_as(self, term: Term) -> DType:
        return self._reader.dtypes[term.detail] if term.op == graph.ARRAY else np.dtype(term.dtype)

    def _loaded_as(self, term: Term) -> DType:
        return native(self._stored_as(term))

    def _result_dtype(self, use: Use, output: int | None) -> DType:
        return np.dtype(use.term.dtype) if output is None else self._results[output].dtype

    def _array_number(self, term: Term, output: int | None = None) -> int:
        if output is not None:
            return len(self._reader.dtypes) + output
        if term.op == graph.ARRAY:
            return term.detail
        return self._stored.setdefault(term, self._first_stored + len(self._stored))

    def _require_full_reductions(self, stage: ScheduledStage) -> None:
        """An operand that was broadcast along a reduced axis would be counted many times."""
        for use in stage.uses:
            if use.term.op in graph.REDUCTIONS and use.key not in stage.loaded:
                [operand] = stage.operands(use)
                for axis in use.term.detail:
                    self._equal.add((operand.term.axes[axis], stage.domain.axes[operand.places[axis]]))

    def _stage_call(self, stage: ScheduledStage) -> StageCall:
        """All but its `expired`, which depends on the later stages."""
        emitted = Emitted(stage, self._loaded_as, self._result_dtype)
        self._require_full_reductions(stage)
        input_dtypes = [(self._stored_as(use.term), self._loaded_as(use.term)) for use in emitted.inputs]
        result_dtypes = [self._result_dtype(use, output) for use, output in stage.results]
        arrays = [(use, None) for use in emitted.inputs] + stage.results
        return tables.table(
            StageCall,
            stage=tables.stage_table(emitted.stage, input_dtypes, result_dtypes),
            shape=self._shape(stage.domain.axes),
            numbers=_integers(map(self._number_word, emitted.numbers)),
            reduced=_bit_set(stage.domain.reduced),
            arrays=[
                StageArray(self._array_number(use.term, output), _integers(use.places))
                for use, output in arrays
            ],
            result_axes=sum(len(use.places) for use, _ in stage.results),
            expired=None,
        )

    def _stage_calls(self) -> list[StageCall]:
        calls: list[Any] = [self._stage_call(stage) for stage in self._schedule.stages]
        last_use = {array.number: at for at, call in enumerate(calls) for array in call.arrays}
        return [
            call._replace(expired=_integers(n for n in self._stored.values() if last_use[n] == at))
            for at, call in enumerate(calls)
        ]

    def _outputs(self) -> list[Output]:
        written_last = {output for _, output in self._schedule.stages[-1].results}
        return [
            Output(
                shape=self._shape(result.term.axes),
                is_scalar=result.is_scalar,
                mover=tables.mover(result.dtype),
                is_last=number in written_last,
            )
            for number, result in enumerate(self._results)
        ]

    def program(self) -> Any:
        stages = self._stage_calls()
        outputs = self._outputs()
        nonempty = self._shape(self._reader.graph.nonempty)
        equal = self._shape(axis for a, b in self._equal if a != b for axis in (a, b))
        # These come last, since all of the above may add lengths.
        lengths = [_integers(chain.from_iterable(sorted(axis - graph.UNIT))) for axis in self.lengths]
        return tables.table(
            Program,
            input_count=len(self._reader.dtypes),
            output_count=len(outputs),
            array_count=self._first_stored + len(self._stored),
            float_count=self._reader.counts[graph.FLOAT],
            integer_count=self._reader.counts[graph.INTEGER],
            length_count=len(lengths),
            lengths=lengths,
            nonempty=nonempty,
            equal=equal,
            stage_count=len(stages),
            stages=stages,
            outputs=outputs,
        )


def _explain(
    axes: Sequence[Axis], results: Sequence[TypedTerm], arrays: Sequence[Array], out: Any, **_: Any
) -> None:
    shape_of(axes, arrays)
    if len(out) != len(results):
        raise ValueError(f"out must have an array for each of the {len(results)} results, got {len(out)}")
    for given, result in zip(out, results, strict=True):
        array = None if given is None else as_out(given)
        check_out(array, Description(shape_of(result.term.axes, arrays), result.dtype))


@lru_cache(_MOST_PROGRAMS)
def built(entries: tuple[tuple[Any, ...], ...], wanted: Any, is_frozen: bool = False) -> Built:
    """`wanted` holds the fields of a `Wanted`."""
    reader = Reader(entries)
    results = _results(reader, Wanted(*wanted))
    maker = _Tables(reader, results, is_frozen)
    fixed = {"table": [maker.program()]}
    arrays = {
        "arrays": reader.dtypes,
        "floats": [None] * reader.counts[graph.FLOAT],
        "integers": [None] * reader.counts[graph.INTEGER],
        "out": [result.dtype for result in results],
    }
    explain = partial(_explain, list(maker.lengths), results)
    return Built(Plan(plan_formula.of(), fixed, arrays, explain), results)
