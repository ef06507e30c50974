"""Turning a case into one entry's call, and checking it.

An entry is a contender's name, with one of these modes after a slash:

    out          into an array that it is given
    one thread   with its threads turned off
    without      without the case's options
    copied       after copying every array to C order and native bytes, if one needs that
    fancy        the contender's function `<op>_fancy`
    unfused      the contender's function `<op>_unfused`
    products     only the matrix products that its call makes
    limit        a loop that only streams the same bytes
    bypass       that loop, with stores that bypass the cache
"""

import numpy as np

from . import checking, products, programs
from .case import DTYPES
from .contenders import takes


class Unusable(Exception):
    """The entry has no time on this case. The message says why, in a word or two."""


def contender_of(entry):
    return entry.partition("/")[0]


def mode_of(entry):
    return entry.partition("/")[2]


def options_of(case, entry):
    return {} if mode_of(entry) == "without" else case.options


def is_serial(case, entry):
    return case.group == "layouts" or mode_of(entry) == "one thread"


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


def _call(contender, case, entry, arguments, answer):
    def load(value):
        return contender.load(value) if isinstance(value, np.ndarray) else value

    mode, options, dtype = mode_of(entry), dict(options_of(case, entry)), DTYPES[case.dtype]
    if case.destination:
        options["out"] = case.destination(dtype)
    elif mode == "out":
        options["out"] = np.full(answer.shape, np.nan, dtype)
    prepare = getattr(contender, case.op + f"_{mode}" * (mode in ("fancy", "unfused")), None)
    if prepare is None or not takes(prepare, options):
        return None
    if mode == "copied":
        return _after_copying(prepare, arguments, options)
    return prepare(*map(load, arguments), **{key: load(value) for key, value in options.items()})


def checked_call(contender, case, entry, arguments, answer):
    """The call to time, which has run once and given the twin's answer."""
    if mode_of(entry) in ("limit", "bypass"):
        from . import limit

        call = limit.loop(np.zeros(answer.shape, DTYPES[case.dtype]), arguments, mode_of(entry) == "bypass")
        call()
        return call
    if (call := _call(contender, case, entry, arguments, answer)) is None:
        raise Unusable("not offered")
    if case.setting in programs.PRODUCTS:
        call = programs.after_a_product(call, case.setting)
    if not checking.is_right(case, answer, contender.unload(checking.checked_member(case, call()))):
        raise Unusable("wrong")
    return products.replay(call) if mode_of(entry) == "products" else call


def problem_for(error):
    """What to report for a peer that raised."""
    if isinstance(error, Unusable):
        return str(error)
    if isinstance(error, TimeoutError):
        return "too slow"
    return "missing" if isinstance(error, ImportError | OSError) else "unsupported"
