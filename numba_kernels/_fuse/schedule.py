"""From a graph to stages. Reductions over one set of axes share a stage, and another set starts another.

Only values that are smaller than their stage are stored between stages. All else is computed again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .._simd.costs import ROOT, cost_of
from . import graph
from .graph import Axis, Graph, Term, walk
from .primitives import PRIMITIVES
from .refusals import refuse

MOST_STAGES = 128
_MOST_USES = 20_000


class Use(NamedTuple):
    """A term in a stage: the stage's axis for each of its own, or -1 where it is repeated."""

    term: Term
    places: tuple[int, ...]

    @property
    def key(self) -> tuple[int, tuple[int, ...]]:
        return self.term.serial, self.places

    @property
    def span(self) -> set[int]:
        return {place for place in self.places if place >= 0}


class Domain(NamedTuple):
    axes: tuple[Axis, ...]
    reduced: frozenset[int]

    @property
    def kept(self) -> set[int]:
        return set(range(len(self.axes))) - self.reduced


def operands(use: Use) -> list[Use]:
    """Those of anything but a reduction."""
    term, places = use
    if term.op == graph.VIEW:
        by_axis = dict(zip(term.detail, places, strict=True))
        return [Use(term.args[0], tuple(by_axis.get(axis, -1) for axis in range(len(term.args[0].axes))))]
    uses = []
    for arg in term.args:
        extra = len(term.axes) - len(arg.axes)
        pairs = zip(arg.axes, term.axes[extra:], places[extra:], strict=True)
        uses.append(
            Use(arg, tuple(place if term.graph.follows(own, axis) else -1 for own, axis, place in pairs))
        )
    return uses


def inside(use: Use, axes: Sequence[Axis]) -> Use | None:
    """A reduction's operand, if its reduced axes are just those of the stage that the reduction lacks."""
    term, places, free = use.term, list(use.places), [at for at in range(len(axes)) if at not in use.span]
    for own in term.detail:
        matching = [at for at in free if term.graph.follows(term.args[0].axes[own], axes[at])]
        if not matching:
            return None
        places[own] = matching[0]
        free.remove(matching[0])
    return None if free else Use(term.args[0], tuple(places))


class ScheduledStage:
    """One stage, as uses of terms."""

    def __init__(self, domain: Domain, uses: list[Use], loaded: set[Any]) -> None:
        #: Each after its operands. The `loaded` ones are arrays, or were stored by an earlier stage.
        self.domain, self.uses, self.loaded = domain, uses, loaded
        #: (a use, the number of the result that it is, or None if it is stored for later stages)
        self.results: list[tuple[Use, int | None]] = []

    def operands(self, use: Use) -> list[Use]:
        if use.term.op not in graph.REDUCTIONS:
            return operands(use)
        terms = inside(use, self.domain.axes)
        assert terms is not None
        return [terms]


class Schedule:
    """With `is_frozen`, any axis may turn out to have length 1, so a class need not have one length."""

    def __init__(self, formula: Graph, results: Sequence[Term], is_frozen: bool) -> None:
        self.graph, self.is_frozen, self.stages = formula, is_frozen, list[ScheduledStage]()
        self.stored: set[Term] = set()
        self._waiting = 0
        self._compute(list(zip(results, range(len(results)), strict=True)))

    def _above_reductions(self, use: Use) -> list[Use]:
        """The reductions that a use is made of with no other between, the last one first."""

        def children(own: Use) -> list[Use]:
            is_end = own.term.op in graph.REDUCTIONS or own.term in self.stored or not own.term.has_reduction
            return [] if is_end else operands(own)

        found = [own for own in walk([use], children, Use.key.fget) if own.term.op in graph.REDUCTIONS]  # type: ignore[attr-defined]
        return sorted((own for own in found if own.term not in self.stored), key=lambda own: -own.term.serial)

    def _domain(self, term: Term) -> tuple[Domain, Use]:
        """Where to compute a term: after the reduction that has its axes, or else element by element."""
        own_axes = [at for at, axis in enumerate(term.axes) if axis]
        use = Use(term, tuple(own_axes.index(at) if axis else -1 for at, axis in enumerate(term.axes)))
        axes, reductions = tuple(filter(None, term.axes)), self._above_reductions(use)
        for own in reductions:
            source = own.term.args[0].axes
            if len(own.span) == len(axes) == len(list(filter(None, own.term.axes))):
                order = [at for at, axis in enumerate(source) if axis]
                moved = {own.places[at]: order.index(at) for at in order if at not in own.term.detail}
                whole = tuple(source[at] if at in own.term.detail else axes[own.places[at]] for at in order)
                domain = Domain(whole, frozenset(map(order.index, own.term.detail)))
                return domain, Use(term, tuple(moved.get(place, -1) for place in use.places))
        for own in reductions:
            if inside(own, axes):
                return Domain(axes, frozenset(range(len(axes))) - own.span), use
        return Domain(axes, frozenset()), use

    def _signature(self, domain: Domain) -> Any:
        return domain if self.is_frozen else (tuple(map(self.graph.class_of, domain.axes)), domain.reduced)

    def _fuses(self, use: Use, domain: Domain) -> bool:
        return use.span == domain.kept and bool(domain.reduced) and inside(use, domain.axes) is not None

    def _step(self, domain: Domain, goals: Sequence[Use]) -> tuple[ScheduledStage, Term | None]:
        """(the stage, a term that must be stored before it can run)"""

        def is_loaded(use: Use) -> bool:
            return use.term.op == graph.ARRAY or use.term in self.stored

        def children(use: Use) -> list[Use]:
            is_foreign = use.term.op in graph.REDUCTIONS and not self._fuses(use, domain)
            return [] if is_foreign or is_loaded(use) else step.operands(use)

        step = ScheduledStage(domain, [], set())
        fused, foreign, costly = set[Any](), set[Any](), set[Any]()
        for use in walk(goals, children, Use.key.fget):  # type: ignore[attr-defined]
            step.uses.append(use)
            if len(step.uses) > _MOST_USES:
                refuse("so large a formula", "split it into several fused functions")
            keys, op = {own.key for own in children(use)}, use.term.op
            if is_loaded(use):
                step.loaded.add(use.key)
            elif op in graph.REDUCTIONS:
                (fused if keys else foreign).add(use.key)
            is_costly = op in PRIMITIVES and cost_of(PRIMITIVES[op].vector) >= ROOT and keys
            # A row's own values are computed once anyway.
            repeats = bool(use.span) and not (domain.reduced and use.span <= domain.kept)
            for marked, is_own in ((fused, False), (foreign, False), (costly, is_costly and repeats)):
                if is_own or keys & marked:
                    marked.add(use.key)
        return step, next(self._worth_storing(step, goals, fused, foreign | costly), None)

    def _worth_storing(
        self, step: ScheduledStage, goals: Sequence[Use], fused: set[Any], wanted: set[Any]
    ) -> Iterator[Term]:
        """The last terms that are smaller than the stage, and hold a foreign reduction or costly work."""
        for use in reversed(step.uses):
            is_small = len(use.span) < len(step.domain.axes) and use.term.op not in (graph.VIEW, graph.EXPAND)
            is_goal = any(use.term is goal.term for goal in goals)
            if (
                use.key in wanted
                and use.key not in fused
                and (use.term.op in graph.REDUCTIONS or (is_small and not is_goal))
            ):
                yield use.term

    def _store(self, term: Term) -> None:
        """As one more result of a stage that has it for each row, or else in a stage of its own."""
        for step in () if self.is_frozen else self.stages:
            for use in step.uses:
                is_whole = len(use.span) == len(list(filter(None, term.axes)))
                if use.term is term and step.domain.reduced and use.span == step.domain.kept and is_whole:
                    step.results.append((use, None))
                    self.stored.add(term)
                    return
        self._compute([(term, None)])
        self.stored.add(term)

    def _compute(self, goals: list[tuple[Term, int | None]]) -> None:
        self._waiting += 1
        while goals:
            if len(self.stages) + self._waiting > MOST_STAGES:
                refuse(
                    f"a formula of more than {MOST_STAGES} stages",
                    "fuse the body of a loop, and call that in the loop",
                )
            placed = [(*self._domain(term), number) for term, number in goals]
            # Element results go first, so that the stages for reduced ones can use their row values.
            domain = max(placed, key=lambda own: len(own[1].span))[0]
            group = [
                (use, number)
                for own, use, number in placed
                if self._signature(own) == self._signature(domain)
            ]
            step, missing = self._step(domain, [use for use, _ in group])
            if missing is not None:
                self._store(missing)
                continue
            step.results += group
            self.stages.append(step)
            goals = [goal for goal in goals if all(goal[1] != number for _, number in group)]
        self._waiting -= 1
