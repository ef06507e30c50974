"""A slice of a computed value is the same computation on slices of the arrays that it comes from.

The tape asks `arrays_to_slice` which those are, and notes their slices. The rule `sliced` then puts them in.
No axis of length 1 is sliced, so a slice never meets one that is broadcast.
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

from . import graph
from .graph import Term, walk
from .values import TypedTerm

#: For each axis of a term, the axis of the sliced value whose slice it takes, or None if it stays whole.
AxisCuts: TypeAlias = tuple[int | None, ...]


class CutTerm(NamedTuple):
    term: Term
    cuts: AxisCuts

    @property
    def is_whole(self) -> bool:
        return all(cut is None for cut in self.cuts)


def _key(part: CutTerm) -> Any:
    return part.term.serial, part.cuts


def _operand(whole: CutTerm, operand: Term) -> CutTerm:
    if whole.term.op == graph.VIEW:
        by_axis = dict(zip(whole.term.detail, whole.cuts, strict=True))
        return CutTerm(operand, tuple(by_axis.get(axis) for axis in range(len(operand.axes))))
    aligned = zip(operand.axes, whole.cuts[len(whole.cuts) - len(operand.axes) :], strict=True)
    return CutTerm(operand, tuple(None if operand.graph.is_one(axis) else cut for axis, cut in aligned))


def _measure(expanded: CutTerm, at: int) -> CutTerm:
    """An array whose slice has the new length of an axis that a term is broadcast along."""
    number, array_axis = min(expanded.term.axes[at])
    array = expanded.term.graph.arrays[number]
    return CutTerm(
        array, tuple(expanded.cuts[at] if axis == array_axis else None for axis in range(len(array.axes)))
    )


def _sources(part: CutTerm) -> list[CutTerm]:
    if part.is_whole:
        return []
    sources = [_operand(part, operand) for operand in part.term.args]
    if part.term.op == graph.EXPAND:
        sources += [_measure(part, at) for at, cut in enumerate(part.cuts) if cut is not None]
    return sources


def _is_array_to_slice(part: CutTerm) -> bool:
    return part.term.op == graph.ARRAY and not part.is_whole


def arrays_to_slice(x: TypedTerm, cuts: AxisCuts) -> list[tuple[int, AxisCuts]]:
    """(an array's number, its cuts), in the order in which `sliced` takes their slices."""
    parts = walk([CutTerm(x.term, cuts)], _sources, _key)
    return [(part.term.detail, part.cuts) for part in parts if _is_array_to_slice(part)]


def _expanded(part: CutTerm, operand: Term, *measures: Term) -> Term:
    axes = list(part.term.axes)
    cut_axes = [at for at, cut in enumerate(part.cuts) if cut is not None]
    for at, measure in zip(cut_axes, measures, strict=True):
        _, array_axis = min(axes[at])
        axes[at] = measure.axes[array_axis]
    return operand.expand(operand.graph.broadcast(operand.axes, tuple(axes)))


def _rebuilt(part: CutTerm, sources: list[Term]) -> Term:
    term = part.term
    if term.op == graph.VIEW:
        return sources[0].view(term.detail)
    if term.op == graph.EXPAND:
        return _expanded(part, *sources)
    if term.op == graph.CAST:
        return sources[0].cast(term.dtype)
    if term.op in graph.REDUCTIONS:
        return sources[0].reduce(term.op, term.detail)
    return term.graph.apply(term.op, *sources)


def sliced(cuts: AxisCuts, x: TypedTerm, *slices: TypedTerm) -> TypedTerm:
    whole = CutTerm(x.term, cuts)
    remaining = iter(slices)
    terms: dict[Any, Term] = {}
    for part in walk([whole], _sources, _key):
        if part.is_whole:
            terms[_key(part)] = part.term
        elif _is_array_to_slice(part):
            terms[_key(part)] = next(remaining).term
        else:
            terms[_key(part)] = _rebuilt(part, [terms[_key(source)] for source in _sources(part)])
    return TypedTerm(terms[_key(whole)], x.dtype)
