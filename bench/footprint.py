"""Peak memory and start-up time, each measured in a fresh process."""

import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from . import cases
from .contenders import ours

IN_PLACE = ("cross_entropy_and_grad", "rnnt_loss_and_grad")
FIRST_CALLS = {
    "copysign": "nk.copysign(x, x)",
    "softmax": "nk.softmax(x)",
    "rnnt_loss_and_grad": "nk.rnnt_loss_and_grad(x.reshape(1, 64, 8, 1024), [[1] * 7], [64], [7])",
}


def _status_bytes(field):
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024


def _extra_memory(case):
    """The resident peak beyond inputs and result, as a share of the largest array. Linux only."""
    arguments, shares = case.arguments(), {}
    arrays = [argument for argument in arguments if isinstance(argument, np.ndarray)]
    for mode, out in [("allocating", None)] + [("in place", arrays[0])] * (case.op in IN_PLACE):
        call = getattr(ours, case.op)(*arguments, out=out, **case.options)
        call()  # compiles, and starts the threads
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = _status_bytes("VmRSS")
        result = call()
        extra = _status_bytes("VmHWM") - before - (result.nbytes if out is None else 0)
        largest = max(array.nbytes for array in (*arrays, result))
        del result
        if largest >= 8 << 20:  # below this, page granularity is all that would show
            shares[mode] = max(extra, 0) / largest
    return shares


def memory(chosen):
    """{case: {mode: share}}. The allocator is told to return freed memory, so that reuse hides nothing."""
    if sys.platform != "linux":
        return {}
    names = [case.name for case in chosen if case.group == "targets" and case.op != "torch_adapter"]
    environment = {**os.environ, "MALLOC_MMAP_THRESHOLD_": "65536"}
    command = [sys.executable, "-m", "bench.footprint", *names]
    return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def _seconds(code, **environment):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], env={**os.environ, **environment}, check=True)
    return time.perf_counter() - started


def start_up(rounds):
    """{label: median seconds} for whole processes, alternating over `rounds`."""
    compileall.compile_dir(Path(ours.nk.__file__).parent, quiet=1)  # as pip does on installing
    samples = {}
    setup = "import numpy as np, numba_kernels as nk; x = np.ones((512, 1024), 'f4'); "
    for _ in range(rounds):
        for package in ("numba", "numba_kernels") * 3 + ("torch",) * bool(find_spec("torch")):
            samples.setdefault(f"import {package}", []).append(_seconds(f"import {package}"))
        for op, call in FIRST_CALLS.items():
            with tempfile.TemporaryDirectory() as folder:
                for state in ("cold", "cached"):
                    seconds = _seconds(setup + call, NUMBA_CACHE_DIR=folder)
                    samples.setdefault(f"{op}, {state}", []).append(seconds)
    return {label: statistics.median(values) for label, values in samples.items()}


if __name__ == "__main__":
    by_name = {case.name: case for case in cases.SMOKE_CASES + cases.CASES}
    print(json.dumps({name: _extra_memory(by_name[name]) for name in sys.argv[1:]}))
