"""Checking a contender's result against the float64 twin before it is timed."""

import hashlib
import inspect
from pathlib import Path

import numpy as np

from . import cases

RESULTS = Path(__file__).parent / "results"
SAMPLES = 20_000
# Of the typical magnitude. This catches a wrong formula or a result that was not computed; accuracy
# is the tests' job. Peers that sum in float32 or in 16 bits need this much room.
TOLERANCE = {8: 1e-6, 4: 1e-2, 2: 1e-1}


def _sampled_answer(case, arguments):
    """(shape, flat places, values), half of them at non-zero values. Kept, as the twins are slow."""
    source = case.name + inspect.getsource(cases) + inspect.getsource(cases.reference)
    file = RESULTS / "answers" / f"{hashlib.sha256(source.encode()).hexdigest()[:20]}.npz"
    if not file.exists():
        answer, rng = cases.expected(case, arguments), np.random.default_rng(0)
        flat = answer.reshape(-1)
        places = np.append(rng.integers(0, flat.size, SAMPLES), rng.choice(np.flatnonzero(flat), SAMPLES))
        places = np.append(places, [flat.argmax(), flat.argmin()])
        file.parent.mkdir(parents=True, exist_ok=True)
        np.savez(file, shape=answer.shape, places=places, values=flat[places].astype(np.float64))
    with np.load(file) as stored:
        return tuple(stored["shape"]), stored["places"], stored["values"]


def result_shape(case, arguments):
    return _sampled_answer(case, arguments)[0]


def is_right(case, arguments, result):
    shape, places, values = _sampled_answer(case, arguments)
    if result.shape != shape:
        return False
    error = np.abs(result.reshape(-1)[places].astype(np.float64) - values)
    scale = np.abs(values) + np.sqrt(np.mean(values**2))
    return bool((error <= TOLERANCE[cases.DTYPES[case.dtype].itemsize] * scale).all())
