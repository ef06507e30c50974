"""Fast CPU kernels for the forward and backward passes of deep-learning ops, on NumPy arrays."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

import numpy as _np

from ._api.copysign import copysign
from ._api.copysign_grad import copysign_grad
from ._api.copysign_ufunc import build_ufunc as _build_ufunc
from ._api.cross_entropy import cross_entropy, cross_entropy_and_grad
from ._api.index_select import index_select, index_select_grad
from ._api.index_select_strided import index_select_strided, index_select_strided_grad
from ._api.rnnt_grad import rnnt_grad
from ._api.rnnt_loss import rnnt_align, rnnt_loss, rnnt_loss_and_grad
from ._api.softmax import log_softmax, log_softmax_grad, softmax, softmax_grad

__version__ = "0.1.0"

# `copysign_ufunc` is public too. It is left out so that `import *` compiles nothing.
__all__ = [
    "copysign",
    "copysign_grad",
    "cross_entropy",
    "cross_entropy_and_grad",
    "index_select",
    "index_select_grad",
    "index_select_strided",
    "index_select_strided_grad",
    "log_softmax",
    "log_softmax_grad",
    "rnnt_align",
    "rnnt_grad",
    "rnnt_loss",
    "rnnt_loss_and_grad",
    "softmax",
    "softmax_grad",
]

# Pickles then name this module and not a private one, which may move, and which two threads that
# unpickle at once could each find half imported.
for _name in __all__:
    globals()[_name].__module__ = __name__

if _TYPE_CHECKING:
    from . import reference as reference

    copysign_ufunc: _np.ufunc
else:

    def __getattr__(name: str) -> object:
        if name == "copysign_ufunc":
            return _build_ufunc()
        if name == "reference":
            return _import_module(".reference", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
