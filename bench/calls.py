"""Turning a case into one entry's call, and checking it.

An entry is a contender's name, with one of these modes after a slash:

    out          into an array that it is given
    one thread   with its threads turned off
    without      without the case's options
    copied       after copying every array to C order and native bytes, if one needs that
    fancy        the contender's function `<op>_fancy`
    fused        the contender's function `<op>_fused`
    unfused      the contender's function `<op>_unfused`
    transposed   along the last axis of a matrix that was transposed beforehand
    products     only the matrix products that its call makes
    limit        `copysign` of its first two arrays into a third, which only streams the same bytes
"""

import sys
import time

import numpy as np

from . import checking, products, programs
from .case import DTYPES
from .contenders import takes

#: Every contender runs these on one thread. For small arrays that is PyTorch's best form.
SERIAL_GROUPS = ("functions", "layouts", "limits", "small", "unseen")


class Unusable(Exception):
    """The entry has no time on this case. The message says why, in a word or two."""


def contender_of(entry):
    return entry.partition("/")[0]


def mode_of(entry):
    return entry.partition("/")[2]


def options_of(case, entry):
    return {} if mode_of(entry) == "without" else case.options


def is_serial(case, entry):
    return case.group in SERIAL_GROUPS or mode_of(entry) == "one thread"


def _in_c_order(value):
    if not isinstance(value, np.ndarray) or (value.flags.c_contiguous and value.dtype.isnative):
        return value
    return np.ascontiguousarray(value, value.dtype.newbyteorder("="))


def _after_copying(prepare, arguments, options):
    function, out = prepare.function, options.get("out")
    if all(_in_c_order(value) is value for value in (*arguments, out)):
        return None
    if out is None or out.flags.c_contiguous:
        return lambda: function(*map(_in_c_order, arguments), **options)

    def call():
        out[...] = function(*map(_in_c_order, arguments), **{**options, "out": _in_c_order(out)})
        return out

    return call


def unchecked_call(contender, case, entry, arguments, shape=None):
    """None if it is not offered. The mode `out` needs the result's `shape`."""

    def load(value):
        return contender.load(value) if isinstance(value, np.ndarray) else value

    mode, options, dtype = mode_of(entry), dict(options_of(case, entry)), DTYPES[case.dtype]
    if case.destination:
        options["out"] = case.destination(dtype)
    elif mode == "out":
        options["out"] = np.full(shape, np.nan, dtype)
    prepare = getattr(contender, case.op + f"_{mode}" * (mode in ("fancy", "fused", "unfused")), None)
    if prepare is None or not takes(prepare, options):
        return None
    if mode == "copied":
        return _after_copying(prepare, arguments, options)
    if mode == "transposed":
        arguments = np.ascontiguousarray(arguments[0].T), -1
    return prepare(*map(load, arguments), **{key: load(value) for key, value in options.items()})


def checked_call(contender, case, entry, arguments, answer):
    """(the call to time, the seconds in which it gave the twin's answer, or None if that run imported)"""
    if mode_of(entry) == "limit":
        call = contender.copysign(*arguments[:2], out=np.zeros_like(arguments[0]))
        call()
        return call, None
    if (call := unchecked_call(contender, case, entry, arguments, answer.shape)) is None:
        raise Unusable("not offered")
    if case.setting in programs.PRODUCTS:
        call = programs.after_a_product(call, case.setting)
    modules, started = len(sys.modules), time.perf_counter()
    result = call()
    seconds = time.perf_counter() - started if len(sys.modules) == modules else None
    if not checking.is_right(case, answer, contender.unload(checking.checked_member(case, result))):
        raise Unusable("wrong")
    return products.replay(call) if mode_of(entry) == "products" else call, seconds


def problem_for(error):
    """What to report for a peer that raised."""
    if isinstance(error, Unusable):
        return str(error)
    if isinstance(error, TimeoutError):
        return "too slow"
    return "missing" if isinstance(error, ImportError | OSError) else "unsupported"
