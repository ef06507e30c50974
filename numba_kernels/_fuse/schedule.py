"""From a graph to stages. Reductions over one set of axes share a stage, and another set starts another.

Only values that are smaller than their stage are stored between stages. All else is computed again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from .._simd.costs import ROOT, cost_of
from . import graph
from .graph import Axis, Graph, Term, walk
from .primitives import PRIMITIVES
from .refusals import refuse

_LONGEST_SCHEDULE = 128
_MOST_USES = 20_000
#: The place of an axis that follows none of the stage's.
REPEATED = -1


class Use(NamedTuple):
    """A term in a stage: the stage's axis for each of the term's, or `REPEATED`."""

    term: Term
    places: tuple[int, ...]

    @property
    def key(self) -> tuple[int, tuple[int, ...]]:
        return self.term.serial, self.places

    @property
    def span(self) -> set[int]:
        """The stage's axes along which it varies."""
        return {place for place in self.places if place != REPEATED}


def _walk(roots: Iterable[Use], children: Callable[[Use], Iterable[Use]]) -> Iterator[Use]:
    return walk(roots, children, lambda use: use.key)


def _rank(term: Term) -> int:
    """Its axes, without those that are known to have length 1."""
    return sum(1 for axis in term.axes if axis)


class Domain(NamedTuple):
    axes: tuple[Axis, ...]
    reduced: frozenset[int]

    @property
    def kept(self) -> set[int]:
        return set(range(len(self.axes))) - self.reduced

    def is_row_value(self, use: Use) -> bool:
        return bool(self.reduced) and use.span <= self.kept

    def fuses(self, reduction: Use) -> bool:
        """Whether a stage of this domain can compute the reduction itself."""
        return reduction.span == self.kept and bool(self.reduced) and inside(reduction, self.axes) is not None


def operands(use: Use) -> list[Use]:
    """Those of anything but a reduction."""
    term, places = use
    if term.op == graph.VIEW:
        by_axis = dict(zip(term.detail, places, strict=True))
        return [
            Use(term.args[0], tuple(by_axis.get(axis, REPEATED) for axis in range(len(term.args[0].axes))))
        ]
    uses = []
    for arg in term.args:
        extra = len(term.axes) - len(arg.axes)
        aligned = zip(arg.axes, term.axes[extra:], places[extra:], strict=True)
        arg_places = [
            place if term.graph.follows(arg_axis, axis) else REPEATED for arg_axis, axis, place in aligned
        ]
        uses.append(Use(arg, tuple(arg_places)))
    return uses


def inside(use: Use, axes: Sequence[Axis]) -> Use | None:
    """A reduction's operand, if its reduced axes are just those of the stage that the reduction lacks."""
    term = use.term
    places = list(use.places)
    free = [at for at in range(len(axes)) if at not in use.span]
    for reduced in term.detail:
        matching = [at for at in free if term.graph.follows(term.args[0].axes[reduced], axes[at])]
        if not matching:
            return None
        places[reduced] = matching[0]
        free.remove(matching[0])
    return None if free else Use(term.args[0], tuple(places))


class ScheduledStage:
    """One stage, as uses of terms."""

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        #: Each after its operands.
        self.uses: list[Use] = []
        #: The keys of those that are arrays, or were stored by an earlier stage.
        self.loaded: set[Any] = set()
        #: (a use, the number of the result that it is, or None if it is stored for later stages)
        self.results: list[tuple[Use, int | None]] = []

    def operands(self, use: Use) -> list[Use]:
        if use.term.op not in graph.REDUCTIONS:
            return operands(use)
        terms = inside(use, self.domain.axes)
        assert terms is not None
        return [terms]


def _is_costly(use: Use, domain: Domain) -> bool:
    """Whether it is slow work that the stage could repeat. A row's values are computed once anyway."""
    op = use.term.op
    is_slow = op in PRIMITIVES and cost_of(PRIMITIVES[op].vector) >= ROOT
    return is_slow and bool(use.span) and not domain.is_row_value(use)


def _worth_storing(stage: ScheduledStage, goals: Sequence[Use]) -> Term | None:
    """The last term that is smaller than the stage, and holds costly work or another stage's reduction.

    One that holds a reduction of this stage cannot be computed before it.
    """
    domain = stage.domain
    holds_fused: set[Any] = set()
    holds_wanted: set[Any] = set()
    for use in stage.uses:
        if use.key in stage.loaded:
            continue
        is_reduction = use.term.op in graph.REDUCTIONS
        if is_reduction and not domain.fuses(use):
            holds_wanted.add(use.key)
            continue
        operand_keys = {operand.key for operand in stage.operands(use)}
        if is_reduction or (operand_keys & holds_fused):
            holds_fused.add(use.key)
        if _is_costly(use, domain) or (operand_keys & holds_wanted):
            holds_wanted.add(use.key)
    for use in reversed(stage.uses):
        if use.key not in holds_wanted or use.key in holds_fused:
            continue
        is_small = len(use.span) < len(domain.axes) and use.term.op not in (graph.VIEW, graph.EXPAND)
        is_goal = any(use.term is goal.term for goal in goals)
        if use.term.op in graph.REDUCTIONS or (is_small and not is_goal):
            return use.term
    return None


class _Goal(NamedTuple):
    """A term to compute, in the domain that suits it."""

    domain: Domain
    use: Use
    #: The number of the result that it is, or None if it is stored for later stages.
    output: int | None


def _after_reduction(use: Use, axes: Sequence[Axis], reduction: Use) -> tuple[Domain, Use]:
    """The domain of a reduction whose result has just the use's `axes`, and the use in that domain."""
    source_axes = reduction.term.args[0].axes
    reduced = reduction.term.detail
    order = [at for at, axis in enumerate(source_axes) if axis]
    whole = tuple(source_axes[at] if at in reduced else axes[reduction.places[at]] for at in order)
    domain = Domain(whole, frozenset(map(order.index, reduced)))
    new_place = {reduction.places[at]: order.index(at) for at in order if at not in reduced}
    return domain, Use(use.term, tuple(new_place.get(place, REPEATED) for place in use.places))


class Schedule:
    """With `is_frozen`, any axis may turn out to have length 1, so a class need not have one length."""

    def __init__(self, formula: Graph, results: Sequence[Term], is_frozen: bool) -> None:
        self._graph = formula
        self._is_frozen = is_frozen
        self.stages: list[ScheduledStage] = []
        self._stored: set[Term] = set()
        #: The stages that wait for a value to be stored.
        self._waiting = 0
        self._compute([(term, output) for output, term in enumerate(results)])

    def _nearest_reductions(self, root: Use) -> list[Use]:
        """The reductions that a use is made of with no other between, the last one first."""

        def children(use: Use) -> list[Use]:
            term = use.term
            is_end = term.op in graph.REDUCTIONS or term in self._stored or not term.has_reduction
            return [] if is_end else operands(use)

        found = [
            use
            for use in _walk([root], children)
            if use.term.op in graph.REDUCTIONS and use.term not in self._stored
        ]
        return sorted(found, key=lambda use: -use.term.serial)

    def _domain(self, term: Term) -> tuple[Domain, Use]:
        """Where to compute a term: after the reduction that has its axes, or else element by element."""
        present = [at for at, axis in enumerate(term.axes) if axis]
        axes = tuple(term.axes[at] for at in present)
        use = Use(term, tuple(present.index(at) if axis else REPEATED for at, axis in enumerate(term.axes)))
        reductions = self._nearest_reductions(use)
        for reduction in reductions:
            if len(reduction.span) == len(axes) == _rank(reduction.term):
                return _after_reduction(use, axes, reduction)
        for reduction in reductions:
            if inside(reduction, axes):
                return Domain(axes, frozenset(range(len(axes))) - reduction.span), use
        return Domain(axes, frozenset()), use

    def _signature(self, domain: Domain) -> Any:
        """Goals whose domains have equal ones share a stage."""
        if self._is_frozen:
            return domain
        return tuple(map(self._graph.class_of, domain.axes)), domain.reduced

    def _stage(self, domain: Domain, goals: Sequence[Use]) -> ScheduledStage:
        """It can run only if no term of it is `_worth_storing`."""
        stage = ScheduledStage(domain)

        def is_loaded(use: Use) -> bool:
            return use.term.op == graph.ARRAY or use.term in self._stored

        def children(use: Use) -> list[Use]:
            is_foreign = use.term.op in graph.REDUCTIONS and not domain.fuses(use)
            return [] if is_foreign or is_loaded(use) else stage.operands(use)

        for use in _walk(goals, children):
            stage.uses.append(use)
            if len(stage.uses) > _MOST_USES:
                refuse("so large a formula", "split it into several fused functions")
            if is_loaded(use):
                stage.loaded.add(use.key)
        return stage

    def _as_row_value(self, term: Term) -> tuple[ScheduledStage, Use] | None:
        """A stage that has all of the term anyway, as one value for each row."""
        for stage in self.stages:
            for use in stage.uses:
                if use.term is term and stage.domain.reduced:
                    if use.span == stage.domain.kept and len(use.span) == _rank(term):
                        return stage, use
        return None

    def _store(self, term: Term) -> None:
        """As one more result of an earlier stage, or else in a stage of its own."""
        found = None if self._is_frozen else self._as_row_value(term)
        if found:
            stage, use = found
            stage.results.append((use, None))
        else:
            self._compute([(term, None)])
        self._stored.add(term)

    def _next_group(self, wanted: Sequence[tuple[Term, int | None]]) -> tuple[Domain, list[_Goal]]:
        """Element results go first, so that the stages for reduced ones can use their row values."""
        goals = [_Goal(*self._domain(term), output) for term, output in wanted]
        domain = max(goals, key=lambda goal: len(goal.use.span)).domain
        return domain, [goal for goal in goals if self._signature(goal.domain) == self._signature(domain)]

    def _compute(self, wanted: list[tuple[Term, int | None]]) -> None:
        """Add stages for (a term, its output's number or None) pairs, after those that they need."""
        self._waiting += 1
        while wanted:
            if len(self.stages) + self._waiting > _LONGEST_SCHEDULE:
                refuse(
                    f"a formula of more than {_LONGEST_SCHEDULE} stages",
                    "fuse the body of a loop, and call that in the loop",
                )
            domain, goals = self._next_group(wanted)
            uses = [goal.use for goal in goals]
            stage = self._stage(domain, uses)
            missing = _worth_storing(stage, uses)
            if missing is not None:
                self._store(missing)
                continue
            stage.results += [(goal.use, goal.output) for goal in goals]
            self.stages.append(stage)
            done = {goal.output for goal in goals}
            wanted = [(term, output) for term, output in wanted if output not in done]
        self._waiting -= 1
