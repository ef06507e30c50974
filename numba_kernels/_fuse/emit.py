"""From a scheduled stage to the nodes of a stage."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._core.dtypes import DType
from .._core.exponentials import Exponentials
from .._core.strategies.nodes import ELEMENT, ROW, UNIFORM, Apply, Constant, Input, Node, Number, Reduction
from .._core.strategies.stage import Result, Stage
from .._simd import loops
from . import graph
from .graph import Term
from .primitives import PRIMITIVES
from .refusals import refuse
from .schedule import ScheduledStage, Use

# A kernel has buffers on the stack for each of these.
MOST_OPERANDS = 96
MOST_ROW_VALUES = 48
_REDUCERS = {
    graph.ROW_SUM: loops.SUM,
    graph.ROW_MAX: loops.MAX,
    graph.ROW_MIN: loops.MIN,
    graph.ROW_PEAK: loops.PEAK,
}


def _sum_of_exponentials(op: str, terms: Node) -> Any:
    """Where the peak is found in the same stage, a section need not wait for it."""
    factor = None
    if isinstance(terms, Apply) and isinstance(peak := terms.args[1], Reduction):
        factor = Apply(terms.function, terms.dtype, peak.part, *terms.args[1:])
    powers = Exponentials(terms, terms, factor)
    return powers.total() if op == graph.TOTAL else powers.rest()


class Emitted:
    """A stage, with the uses that are its inputs and the terms that are its numbers."""

    def __init__(
        self,
        scheduled: ScheduledStage,
        loaded_as: Callable[[Term], DType],
        result_dtype: Callable[[Use, Any], DType],
    ) -> None:
        self.inputs: list[Use] = []
        self.numbers: list[Term] = []
        nodes: dict[Any, Node] = {}

        def level(use: Use) -> int:
            return ROW if scheduled.domain.is_row_value(use) else ELEMENT

        for use in scheduled.uses:
            term = use.term
            if use.key in scheduled.loaded:
                nodes[use.key] = Input(loaded_as(term).name, level(use) if use.span else UNIFORM)
                self.inputs.append(use)
            elif term.op in (graph.FLOAT, graph.INTEGER, graph.LENGTH):
                nodes[use.key] = Number(term.dtype)
                self.numbers.append(term)
            elif term.op == graph.CONSTANT:
                nodes[use.key] = Constant(term.detail, term.dtype)
            else:
                operands = [nodes[operand.key] for operand in scheduled.operands(use)]
                nodes[use.key] = self._computed(term, operands)
        results = [
            Result(nodes[use.key], result_dtype(use, output).name, level(use))
            for use, output in scheduled.results
        ]
        numbers: Any = [nodes[Use(term, ()).key] for term in self.numbers]
        inputs: Any = [nodes[use.key] for use in self.inputs]
        self.stage = Stage(inputs, results, numbers)
        row_values = len(self.stage.reductions) + len(self.stage.spread)
        if len(inputs) + len(results) > MOST_OPERANDS or row_values > MOST_ROW_VALUES:
            refuse(
                f"more than {MOST_OPERANDS} arrays or {MOST_ROW_VALUES} row values in a stage",
                "split the formula",
            )

    def _computed(self, term: Term, args: list[Node]) -> Node:
        if term.op in (graph.VIEW, graph.EXPAND):
            return args[0]
        if term.op == graph.CAST:
            return args[0].converted(term.dtype)
        if term.op in _REDUCERS:
            return Reduction(_REDUCERS[term.op], args[0])
        if term.op in graph.REDUCTIONS:
            return _sum_of_exponentials(term.op, args[0])
        return Apply(PRIMITIVES[term.op].vector, term.dtype, *args)
