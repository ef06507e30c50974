"""Small calls whose shape never repeats, as in decoding, ragged batches and graphs."""

from dataclasses import replace
from functools import partial

import numpy as np

from ..case import Goal, with_options
from .copysign import copysign, copysign_grad
from .cross_entropy import loss, loss_and_grad, with_weights
from .ctc import ctc_loss
from .index_select import accumulate, select, select_grad
from .index_select_strided import strided_grad
from .layouts import viewed
from .rnnt_grad import rnnt_grad
from .softmax import MAKERS, causal, log_softmax, softmax, softmax_grad
from .transducer import rnnt_loss

GOAL = Goal("PyTorch", ("torch",), 1)
#: The shape whose result is checked. It is not among those that are timed.
CHECKED = (19, 10)


def shapes():
    """Every matrix of 200 to 900 elements with both sides of 2 or more, shuffled."""
    found = [(rows, width) for rows in range(2, 451) for width in range(2, 900 // rows + 1)]
    return [(m, n) for m, n in np.random.default_rng(0).permutation(found).tolist() if m * n >= 200]


#: Each label has functions from a shape to a case.
SERIES = {
    "": (
        *MAKERS.values(),
        *(copysign, copysign_grad, select, select_grad, strided_grad, loss, loss_and_grad),
        lambda shape: rnnt_grad((2, shape[0], 2, shape[1])),
        lambda shape: rnnt_loss((1, shape[0], 2, shape[1])),
        lambda shape: ctc_loss((1, *shape, min(shape[0] // 2, 4))),
    ),
    "axis 0": [partial(make, axis=0) for make in (softmax, softmax_grad)],
    "axis 1": [partial(make, axis=1) for make in (select, select_grad, strided_grad)],
    "a middle axis": [lambda shape, make=make: make((2, *shape), 1) for make in (softmax, loss_and_grad)],
    "transposed": [
        lambda shape, make=make: viewed(make(shape), 0, "transposed") for make in (softmax, select)
    ],
    "sliced": [lambda shape, make=make: viewed(make(shape), 0, "[..., ::2]") for make in (softmax, copysign)],
    "causal": [partial(causal, make) for make in (softmax, log_softmax)],
    "scale=": [lambda shape: with_options(softmax(shape), "", scale=0.125)],
    "weight=": [lambda shape: with_weights(loss_and_grad, shape)],
    "accumulated": [lambda shape: accumulate(shape, shape[0])],
    "with a row": [lambda shape: copysign(shape, shape[1:])],
    "with a scalar": [lambda shape: copysign(shape, ())],
}


def cases():
    for label, makers in SERIES.items():
        for make in makers:
            name = "each shape once" + f", {label}" * bool(label)
            yield replace(make(CHECKED), label=name, group="unseen", goals=(GOAL,), series=make)


def smoke():
    return [case for case in cases() if case.op == "softmax"][:2]
