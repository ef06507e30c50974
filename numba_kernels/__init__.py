"""Fast CPU kernels for the forward and backward passes of deep-learning ops, on NumPy arrays."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

import numpy as _np

from . import _numba_check as _numba_check  # before any other use of Numba
from ._fuse.function import fuse
from ._ops.copysign.api import copysign, copysign_grad
from ._ops.copysign.ufunc import build_ufunc as _build_ufunc
from ._ops.cross_entropy.api import cross_entropy, cross_entropy_and_grad
from ._ops.ctc.api import ctc_align, ctc_loss, ctc_loss_and_grad
from ._ops.index_select.api import (
    index_select,
    index_select_grad,
)
from ._ops.index_select_strided.api import index_select_strided, index_select_strided_grad
from ._ops.joiner.api import rnnt_joiner_loss, rnnt_joiner_loss_and_grad
from ._ops.overloads import refuse_the_rest as _refuse_the_rest
from ._ops.rnnt_grad.api import rnnt_grad
from ._ops.segments.api import segment_softmax, segment_softmax_grad, segment_sum, segment_sum_grad
from ._ops.softmax.api import log_softmax, log_softmax_grad, logsumexp, softmax, softmax_grad
from ._ops.transducer.api import rnnt_align, rnnt_loss, rnnt_loss_and_grad
from ._runtime.memory import release_memory
from ._runtime.threads import get_num_threads, set_num_threads

__version__ = "0.3.0"

# `copysign_ufunc` is public too. It is left out so that `import *` compiles nothing.
__all__ = [
    "copysign",
    "copysign_grad",
    "cross_entropy",
    "cross_entropy_and_grad",
    "ctc_align",
    "ctc_loss",
    "ctc_loss_and_grad",
    "fuse",
    "get_num_threads",
    "index_select",
    "index_select_grad",
    "index_select_strided",
    "index_select_strided_grad",
    "log_softmax",
    "log_softmax_grad",
    "logsumexp",
    "release_memory",
    "rnnt_align",
    "rnnt_grad",
    "rnnt_joiner_loss",
    "rnnt_joiner_loss_and_grad",
    "rnnt_loss",
    "rnnt_loss_and_grad",
    "segment_softmax",
    "segment_softmax_grad",
    "segment_sum",
    "segment_sum_grad",
    "set_num_threads",
    "softmax",
    "softmax_grad",
]

# Pickles then name this module and not a private one, which may move, and which two threads that
# unpickle at once could each find half imported.
_functions = [globals()[_name] for _name in __all__]
for _function in _functions:
    _function.__module__ = __name__
_refuse_the_rest(_functions)
del _function, _functions  # Numba would know a function by whichever name it found

if _TYPE_CHECKING:
    from . import numpy as numpy
    from . import plain as plain
    from . import reference as reference
    from . import scipy as scipy

    copysign_ufunc: _np.ufunc
else:

    def __getattr__(name: str) -> object:
        if name == "copysign_ufunc":
            return _build_ufunc()
        if name in ("numpy", "plain", "reference", "scipy"):
            return _import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
