"""The explicit vector layer that kernels are written in."""

from .elementary import exp, exp_nonpositive, log
from .lanes import Lanes, aligned_vectors, vector_width, vectors
from .memory import end_streaming, load, load_padded, splat, store, store_result
from .pointer import (
    address_of,
    as_words,
    holds_floats,
    holds_signs,
    infinity_bits,
    itemsize,
    pointer_like,
    prefetch,
    skip_bytes,
    stack_buffer,
    stack_buffer_64,
    stack_bytes,
    strided,
    with_registers,
)
from .vector import (
    Vector,
    by_precision,
    fma,
    lane_max,
    lane_min,
    lane_sum,
    maximum,
    minimum,
    negate,
    select,
    to_64_bits,
)
