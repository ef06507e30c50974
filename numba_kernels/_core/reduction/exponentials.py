"""The plain softmax statistics that the losses stand on."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..._compiler.functions import inline
from ..._simd.elementary import decay
from ..._simd.lanes import Lanes
from ..._simd.memory import load_padded
from ..._simd.vector import Vector
from .formula import Spans


class Exponentials(NamedTuple):
    """The `Summand` for sum(exp(a - peak)) - 1, which is -1 for a row of -inf and NaN for NaN or +inf."""

    #: LOG2_E
    rate: float

    @inline
    def candidate(self, spans: Spans, lanes: Lanes) -> Vector:
        return load_padded(spans.a, lanes, -math.inf)

    @inline
    def term(self, which: int, spans: Spans, lanes: Lanes, peak: Vector) -> Vector:
        return decay(self.candidate(spans, lanes) - peak, self.rate)

    @inline
    def unit(self, which: int) -> float:
        return 1.0
