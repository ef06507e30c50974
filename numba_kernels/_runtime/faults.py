"""The ways in which a planner refuses a call: a code for each, and its exception.

`@njit` code raises these as they stand. Python first looks for the same error with the values in its text.
"""

from __future__ import annotations

from typing import Any

from numba import types
from numba.extending import intrinsic
from numpy.exceptions import AxisError

from .._compiler import internals

EXCEPTIONS: dict[int, tuple[type[Exception], str]] = {}


def _fault(error: type[Exception], text: str) -> int:
    code = len(EXCEPTIONS) + 1
    EXCEPTIONS[code] = error, text
    return code


# Numba's own code reports any exception with status 1.
INTERNAL = _fault(SystemError, "a kernel of numba_kernels broke one of its own rules")
#: Python has an exception already.
RAISED = _fault(SystemError, "an exception was lost")
MISFIT = _fault(TypeError, "the arguments do not fit the kernel")
TOO_LARGE = _fault(MemoryError, "cannot allocate so large an array")
TOO_MANY_AXES = _fault(ValueError, "the result would have more than 64 dimensions")

OUT_SHAPE = _fault(ValueError, "out must have the shape of the result")
OUT_READ_ONLY = _fault(ValueError, "out must be writable")
OUT_OVERLAPS = _fault(ValueError, "out must not be a broadcast view, overlap itself or interleave its axes")
NO_OUT = _fault(ValueError, "accumulate=True needs an out to add to, got out=None")

AXIS = _fault(AxisError, "axis must be in [-ndim, ndim) for an array of ndim axes")
REPEATED_AXIS = _fault(ValueError, "axis must not repeat an axis")
BROADCAST = _fault(ValueError, "the operands must broadcast together")
GRADIENT_SHAPE = _fault(ValueError, "out_grad must have the shape of the forward result")
NEGATIVE_LENGTH = _fault(ValueError, "x_shape must hold no negative length")
INDEX = _fault(IndexError, "index must be in [-n, n) for an axis of length n")

SEGMENTS_SHAPE = _fault(ValueError, "segments must have one axis, with an entry for each row or index")
SEGMENT = _fault(IndexError, "segments must be in [0, count)")
COUNT = _fault(ValueError, "count must not be negative")
EDGE_WEIGHT_SHAPE = _fault(ValueError, "weight must have shape (E,), or x's rank and broadcast to x[index]")

MASK_SHAPE = _fault(ValueError, "where must broadcast to the shape of the input")
MASK_VALUES = _fault(
    ValueError,
    "where must hold only 0 and 1, with 1 for the entries to keep: add an additive mask to x instead",
)
SCALE = _fault(
    ValueError,
    "scale must be positive and finite: from 1e-305 to 1e305, and in @njit code from 1e-30 to 1e30",
)
GRAD_SCALE = _fault(ValueError, "grad_scale must be finite")
SMOOTHING = _fault(ValueError, "label_smoothing must be from 0 to 1")
PROBABILITIES = _fault(TypeError, "labels must hold integers, or probabilities in the logits' shape")
LABELS_SHAPE = _fault(ValueError, "labels must have the shape of logits without axis")
LABEL = _fault(IndexError, "labels must be in [0, classes) or equal ignore_index")
WEIGHT_SHAPE = _fault(ValueError, "weight must have one value for each class")
NEEDS_NAN = _fault(TypeError, "out_grad must be a float, to hold the NaN for x's inf or NaN")
SAVED_SHAPE = _fault(ValueError, "saved_grad must have shape (B, T, U, D)")
LOSS_GRAD_SHAPE = _fault(ValueError, "loss_grad must be a scalar or have shape (B,)")
EMPTY_REDUCTION = _fault(ValueError, "max and min have no result for an empty axis")
LENGTH_ONE = _fault(
    ValueError,
    "an axis of length 1 cannot be broadcast here: in @njit code a formula's reduced axes, and in any call "
    "the left side of +=, the input of softmax, both sides of @, weights and masks, must have their full "
    "length; and only an axis of length 1 can be squeezed",
)


@intrinsic
def _require(typing: Any, condition: Any, fault: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.if_then(builder.not_(args[0]), likely=False):
            internals.leave_with_fault(builder, args[1])
        return internals.none()

    return types.none(types.boolean, types.int64), build


#: `require(condition, fault)` ends the whole call unless the condition holds, from any `@inline` function.
require: Any = _require
