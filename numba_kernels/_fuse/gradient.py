"""The vector-Jacobian product, as more terms of the same graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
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


def _unbroadcast(own: Cotangent, whole: Term, part: Term) -> Cotangent:
    """The cotangent of `part`, from one with the axes of `whole`, which `part` was broadcast to."""
    extra = len(whole.axes) - len(part.axes)
    follows = [
        at >= extra and whole.graph.follows(part.axes[at - extra], axis) for at, axis in enumerate(whole.axes)
    ]
    along, kept = (
        [at for at, axis in enumerate(whole.axes) if axis and not follows[at]],
        range(extra, len(whole.axes)),
    )
    if not along:
        return Cotangent(
            own.value.expand(whole.axes).view(kept),
            None if own.mask is None else own.mask.expand(whole.axes).view(kept),
        )
    total = own.selected.expand(whole.axes).reduce(graph.SUM, along).view(kept)
    if own.mask is None:
        return Cotangent(total)
    return Cotangent(
        total, own.mask.expand(whole.axes).cast(total.dtype).reduce(graph.SUM, along).view(kept) > 0.0
    )


def _shares(term: Term, own: Cotangent) -> Iterator[tuple[Term, Cotangent]]:
    """What a term's cotangent gives to each of its operands."""
    if term.op in PRIMITIVES:
        primitive = PRIMITIVES[term.op]
        for at, derivative in enumerate(primitive.derivatives):
            if derivative:
                share = own._replace(value=derivative(own.value, term, *term.args))
                reach = primitive.reaches[at] if primitive.reaches else None
                yield (
                    term.args[at],
                    _unbroadcast(share.within(reach(*term.args)) if reach else share, term, term.args[at]),
                )
        return
    for x in term.args:
        if term.op == graph.CAST:
            yield x, own._replace(value=own.value.cast(x.dtype))
        elif term.op == graph.EXPAND:
            yield x, _unbroadcast(own, term, x)
        elif term.op == graph.VIEW:
            order = [term.detail.index(axis) if axis in term.detail else None for axis in range(len(x.axes))]
            mask = None if own.mask is None else own.mask.expand(term.axes).view(order)
            yield x, Cotangent(own.value.expand(term.axes).view(order), mask)
        elif term.op in (graph.MAX, graph.MIN):
            is_best = ~(x < term) if term.op == graph.MAX else ~(x > term)
            ties = is_best.cast(x.dtype).reduce(graph.SUM, term.detail)
            yield x, own._replace(value=own.value / ties).within(is_best)
        elif term.op != graph.PEAK:
            yield x, own


def _total(shares: Sequence[Cotangent]) -> Cotangent:
    first, masks = shares[0], [share.mask for share in shares]
    if all(mask is first.mask for mask in masks):
        return first._replace(value=reduce(Term.__add__, [share.value for share in shares]))
    value = reduce(Term.__add__, [share.selected for share in shares])
    return Cotangent(value, None if any(mask is None for mask in masks) else reduce(Term.__or__, masks))  # type: ignore[arg-type]


def gradients(results: Sequence[tuple[Term, Term]], arguments: Sequence[Term]) -> list[Term]:
    """For (a result, its cotangent) pairs. A cotangent broadcasts to its term's axes."""
    order = list(walk([result for result, _ in results], lambda term: term.args))
    varying = set(arguments)
    for term in order:
        if term.dtype.startswith("float") and not varying.isdisjoint(term.args):
            varying.add(term)
    shares: dict[Term, list[Cotangent]] = {}
    for result, cotangent in results:
        shares.setdefault(result, []).append(Cotangent(cotangent))
    for term in reversed(order):
        if term in varying and term in shares:
            for operand, share in _shares(term, _total(shares[term])):
                shares.setdefault(operand, []).append(share)
    zeros = [Cotangent(own.graph.constant(0.0, own.dtype)) for own in arguments]
    return [
        _total(shares.get(own, [zero])).selected.expand(own.axes)
        for own, zero in zip(arguments, zeros, strict=True)
    ]
