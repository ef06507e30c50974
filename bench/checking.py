"""Checking a contender's result against the float64 twin before it is timed."""

import hashlib
import inspect
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np

from . import everyday, formulas, programs
from .case import DTYPES
from .contenders import takes

RESULTS = Path(__file__).parent / "results"
SAMPLES = 20_000
# Of the typical magnitude. This catches a wrong formula or a result that was not computed; accuracy
# is the tests' job. Peers that sum in float32 or in 16 bits need this much room.
TOLERANCE = {8: 1e-6, 4: 1e-2, 2: 1e-1}
# The twin takes seconds on a large case, so its answer is kept on disk.
KEPT_FROM_BYTES = 16 << 20


class Answer(NamedTuple):
    """The twin's values at some flat places, half of which hold no zero."""

    shape: tuple
    places: np.ndarray
    values: np.ndarray


def checked_member(case, result):
    while isinstance(result, tuple):
        result = result[case.checked]
    return result


def _sampled(result):
    flat, rng = np.ravel(result), np.random.default_rng(0)
    places = np.append(rng.integers(0, flat.size, SAMPLES), [flat.argmax(), flat.argmin()])
    if (filled := np.flatnonzero(flat)).size:
        places = np.append(places, rng.choice(filled, SAMPLES))
    return Answer(np.shape(result), places, _widened(flat[places]))


def _widened(values):
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def _fingerprint(value):
    if not isinstance(value, np.ndarray):
        return value
    return value.shape, value.dtype.name, value.flat[:: value.size // 997 + 1].tobytes()


def answer(case, arguments, options):
    """The twin's answer, or None if the package lacks the op or one of the options."""
    # Not at the top: a worker chooses which checkout to import.
    from numba_kernels import reference

    twin = case.twin or getattr(reference, case.op, None)
    if twin is None or not takes(twin, options):
        return None
    sources = map(inspect.getsource, (twin, everyday, formulas, programs) if case.twin else (twin,))
    facts = case.name, *sources, *options, *map(_fingerprint, (*arguments, *options.values()))
    file = RESULTS / "answers" / f"{hashlib.sha256(repr(facts).encode()).hexdigest()[:20]}.npz"
    if file.exists():
        with np.load(file) as kept:
            return Answer(tuple(kept["shape"].tolist()), kept["places"], kept["values"])
    if case.destination:
        options = {**options, "out": case.destination(DTYPES[case.dtype])}
    result = twin(reference, *arguments, **options) if case.twin else twin(*arguments, **options)
    sampled = _sampled(result := checked_member(case, result))
    if max(getattr(array, "nbytes", 0) for array in (result, *arguments)) >= KEPT_FROM_BYTES:
        file.parent.mkdir(parents=True, exist_ok=True)
        np.savez(draft := file.with_suffix(".draft.npz"), **sampled._asdict())
        draft.replace(file)
    return sampled


def is_right(case, answer, result):
    if result.shape != answer.shape:
        return False
    found, finite = _widened(result.flat[answer.places]), np.isfinite(answer.values)
    tolerance = TOLERANCE[DTYPES[case.dtype].itemsize]
    typical = np.sqrt(np.mean(np.abs(answer.values[finite]) ** 2))
    # The softmax of a long float16 row is subnormal.
    step = float(ml_dtypes.finfo(DTYPES[case.dtype]).smallest_subnormal)
    return np.allclose(found, answer.values, rtol=tolerance, atol=tolerance * typical + step)
