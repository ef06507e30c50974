"""From a tape and what is wanted of it to a plan."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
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
from .planner import Output, Program, Step, Wire, plan_formula
from .reading import Reader, Value, shape_of
from .schedule import Schedule, Use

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
    results: list[Value]


def _integers(values: Sequence[int]) -> Any:
    # A spare word, so that no table is empty or null.
    return len(values), [*values, 0]


def _results(reader: Reader, wanted: Wanted) -> list[Value]:
    values, pairs = reader.values, []
    for result, cotangent in ((values[place], values[other]) for place, other in wanted.cotangents):
        if is_float(result.dtype):
            fault = "out_grad must broadcast to the shape of the result"
            reader.graph.fit(term := cotangent.to(result.dtype), result.term.axes, fault)
            pairs.append((result.term, term))
    arguments = [values[place] for place in wanted.arguments]
    grads = gradients(pairs, [own.term for own in arguments])
    return [
        *(values[place] for place in wanted.values),
        *(own._replace(term=grad) for own, grad in zip(arguments, grads, strict=True)),
    ]


class _Tables:
    def __init__(self, reader: Reader, results: list[Value], is_frozen: bool) -> None:
        self.reader, self.results, formula = reader, results, reader.graph
        self.schedule = Schedule(formula, [result.term for result in results], is_frozen)
        every_axis = [axis for term in formula.terms.values() for axis in term.axes]
        self.lengths = {axis: number for number, axis in enumerate(dict.fromkeys(every_axis))}
        self.slots: dict[Term, int] = {}
        self.equal = set(formula.equal)

    def word(self, axis: Axis) -> int:
        return sum(self.reader.counts.values()) + self.lengths.setdefault(axis, len(self.lengths))

    def _number(self, term: Term) -> int:
        if term.op == graph.LENGTH:
            return self.word(frozenset(term.detail))
        return term.detail + (self.reader.counts[graph.FLOAT] if term.op == graph.INTEGER else 0)

    def _stored_as(self, term: Term) -> DType:
        return self.reader.dtypes[term.detail] if term.op == graph.ARRAY else np.dtype(term.dtype)

    def _result_dtype(self, use: Use, number: int | None) -> DType:
        return np.dtype(use.term.dtype) if number is None else self.results[number].dtype

    def _slot(self, term: Term, number: int | None = None) -> int:
        first = len(self.reader.dtypes)
        if number is not None:
            return first + number
        return (
            term.detail
            if term.op == graph.ARRAY
            else self.slots.setdefault(term, first + len(self.results) + len(self.slots))
        )

    def step(self, step: Any) -> Any:
        emitted, axes = (
            Emitted(step, lambda term: native(self._stored_as(term)), self._result_dtype),
            step.domain.axes,
        )
        for use in step.uses:
            if use.term.op in graph.REDUCTIONS and use.key not in step.loaded:
                [terms] = step.operands(use)
                self.equal |= {(terms.term.axes[own], axes[terms.places[own]]) for own in use.term.detail}
        inputs = [(self._stored_as(use.term), native(self._stored_as(use.term))) for use in emitted.inputs]
        wires = [(use, None) for use in emitted.inputs] + step.results
        return tables.table(
            Step,
            stage=tables.stage_table(
                emitted.stage, inputs, [self._result_dtype(*own) for own in step.results]
            ),
            shape=_integers(list(map(self.word, axes))),
            numbers=_integers(list(map(self._number, emitted.numbers))),
            reduced=sum(1 << axis for axis in step.domain.reduced) - (1 << 64) * (63 in step.domain.reduced),
            wires=[Wire(self._slot(use.term, number), _integers(use.places)) for use, number in wires],
        )

    def program(self) -> Any:
        steps, last = (
            list(map(self.step, self.schedule.steps)),
            {number for _, number in self.schedule.steps[-1].results},
        )
        outputs = [
            Output(
                _integers(list(map(self.word, own.term.axes))),
                own.is_scalar,
                tables.mover(own.dtype),
                number in last,
            )
            for number, own in enumerate(self.results)
        ]
        nonempty = list(map(self.word, self.reader.graph.nonempty))
        equal = [self.word(axis) for pair in self.equal if pair[0] != pair[1] for axis in pair]
        lengths = [
            _integers([own for member in sorted(axis - graph.UNIT) for own in member])
            for axis in self.lengths
        ]
        return tables.table(
            Program,
            arrays=len(self.reader.dtypes),
            outputs=len(outputs),
            slots=len(self.reader.dtypes) + len(outputs) + len(self.slots),
            floats=self.reader.counts[graph.FLOAT],
            integers=self.reader.counts[graph.INTEGER],
            length_count=len(lengths),
            lengths=lengths,
            nonempty=_integers(nonempty),
            equal=_integers(equal),
            step_count=len(steps),
            steps=steps,
            results=outputs,
        )


def _explain(
    axes: Sequence[Axis], results: Sequence[Value], arrays: Sequence[Array], out: Any, **_: Any
) -> None:
    shape_of(axes, arrays)
    if len(out) != len(results):
        raise ValueError(f"out must have an array for each of the {len(results)} results, got {len(out)}")
    for own, result in zip(out, results, strict=True):
        check_out(
            own if own is None else as_out(own), Description(shape_of(result.term.axes, arrays), result.dtype)
        )


@lru_cache(_MOST_PROGRAMS)
def built(entries: tuple[tuple[Any, ...], ...], wanted: Any, is_frozen: bool = False) -> Built:
    """`wanted` holds the fields of a `Wanted`."""
    reader = Reader(entries)
    results = _results(reader, Wanted(*wanted))
    own = _Tables(reader, results, is_frozen)
    table, counts = [own.program()], reader.counts
    arrays = {
        "arrays": reader.dtypes,
        "floats": [None] * counts[graph.FLOAT],
        "integers": [None] * counts[graph.INTEGER],
        "out": [result.dtype for result in results],
    }
    return Built(
        Plan(plan_formula.of(), {"table": table}, arrays, partial(_explain, list(own.lengths), results)),
        results,
    )
