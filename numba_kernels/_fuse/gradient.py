"""The vector-Jacobian product, as more terms of the same graph."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from . import graph
from .graph import Term, walk, where
from .primitives import PRIMITIVES


class Cotangent(NamedTuple):
    """It is 0 outside its mask, whatever `value` is there. Multiplying by a 0 would let NaN through."""

    value: Term
    mask: Term | None = None

    @property
    def selected(self) -> Term:
        return self.value if self.mask is None else where(self.mask, self.value, 0.0)

    def within(self, mask: Term) -> Cotangent:
        return Cotangent(self.value, mask if self.mask is None else self.mask & mask)

    def with_value(self, value: Term) -> Cotangent:
        return Cotangent(value, self.mask)

    def rearranged(self, rearrange: Callable[[Term], Term]) -> Cotangent:
        return Cotangent(rearrange(self.value), None if self.mask is None else rearrange(self.mask))


def _repeated_axes(whole: Term, part: Term) -> list[int]:
    """The axes of `whole` along which `part` is repeated, when it is broadcast to that."""
    missing = (graph.NO_AXIS,) * (len(whole.axes) - len(part.axes))
    pairs = zip((*missing, *part.axes), whole.axes, strict=True)
    return [at for at, (of_part, axis) in enumerate(pairs) if axis and not whole.graph.follows(of_part, axis)]


def _unbroadcast(cotangent: Cotangent, whole: Term, part: Term) -> Cotangent:
    """The cotangent of `part`, from one with the axes of `whole`, which `part` was broadcast to."""
    along = _repeated_axes(whole, part)
    kept = range(len(whole.axes) - len(part.axes), len(whole.axes))
    if not along:
        return cotangent.rearranged(lambda term: term.expand(whole.axes).view(kept))
    total = cotangent.selected.expand(whole.axes).reduce(graph.ROW_SUM, along).view(kept)
    if cotangent.mask is None:
        return Cotangent(total)
    count = cotangent.mask.expand(whole.axes).cast(total.dtype).reduce(graph.ROW_SUM, along).view(kept)
    return Cotangent(total, count > 0.0)


def _shares_of_primitive(term: Term, cotangent: Cotangent) -> Iterator[tuple[Term, Cotangent]]:
    primitive = PRIMITIVES[term.op]
    for at, derivative in enumerate(primitive.derivatives):
        if derivative is None:
            continue
        share = cotangent.with_value(derivative(cotangent.value, term, *term.args))
        depends_where = primitive.depends_where[at] if primitive.depends_where else None
        if depends_where is not None:
            share = share.within(depends_where(*term.args))
        yield term.args[at], _unbroadcast(share, term, term.args[at])


def _share_of_view(view: Term, cotangent: Cotangent, x: Term) -> Cotangent:
    order = [view.detail.index(axis) if axis in view.detail else None for axis in range(len(x.axes))]
    return cotangent.rearranged(lambda term: term.expand(view.axes).view(order))


def _share_of_extreme(extreme: Term, cotangent: Cotangent, x: Term) -> Cotangent:
    is_best = ~(x < extreme) if extreme.op == graph.ROW_MAX else ~(x > extreme)
    ties = is_best.cast(x.dtype).reduce(graph.ROW_SUM, extreme.detail)
    return cotangent.with_value(cotangent.value / ties).within(is_best)


def _shares(term: Term, cotangent: Cotangent) -> Iterator[tuple[Term, Cotangent]]:
    """What a term's cotangent gives to each of its operands."""
    if term.op in PRIMITIVES:
        yield from _shares_of_primitive(term, cotangent)
        return
    for x in term.args:
        if term.op == graph.CAST:
            yield x, cotangent.with_value(cotangent.value.cast(x.dtype))
        elif term.op == graph.EXPAND:
            yield x, _unbroadcast(cotangent, term, x)
        elif term.op == graph.VIEW:
            yield x, _share_of_view(term, cotangent, x)
        elif term.op in (graph.ROW_MAX, graph.ROW_MIN):
            yield x, _share_of_extreme(term, cotangent, x)
        elif term.op != graph.ROW_PEAK:
            yield x, cotangent


def _total(shares: Sequence[Cotangent]) -> Cotangent:
    first = shares[0]
    if all(share.mask is first.mask for share in shares):
        return first.with_value(reduce(operator.add, [share.value for share in shares]))
    value = reduce(operator.add, [share.selected for share in shares])
    masks = [share.mask for share in shares if share.mask is not None]
    return Cotangent(value, reduce(operator.or_, masks) if len(masks) == len(shares) else None)


def _varying(order: Sequence[Term], arguments: Sequence[Term]) -> set[Term]:
    """The arguments, and the floats that depend on them."""
    varying = set(arguments)
    for term in order:
        if term.dtype.startswith("float") and not varying.isdisjoint(term.args):
            varying.add(term)
    return varying


def gradients(results: Sequence[tuple[Term, Term]], arguments: Sequence[Term]) -> list[Term]:
    """For (a result, its cotangent) pairs. A cotangent broadcasts to its term's axes."""
    order = list(walk([result for result, _ in results], lambda term: term.args))
    varying = _varying(order, arguments)
    shares: dict[Term, list[Cotangent]] = {}
    for result, cotangent in results:
        shares.setdefault(result, []).append(Cotangent(cotangent))
    for term in reversed(order):
        if term in varying and term in shares:
            for operand, share in _shares(term, _total(shares[term])):
                shares.setdefault(operand, []).append(share)
    for argument in arguments:
        shares.setdefault(argument, [Cotangent(argument.graph.constant(0.0, argument.dtype))])
    return [_total(shares[argument]).selected.expand(argument.axes) for argument in arguments]
