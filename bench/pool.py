"""The parent's side of the workers: starting them, asking them, and surviving their loss."""

import multiprocessing
import os
from contextlib import suppress
from unittest import mock

from . import worker
from .calls import Unusable
from .contenders import COMPILERS

# A contender may be compiling, and a new worker is importing its framework.
PATIENCE, LONG_PATIENCE = 30, 300
QUIET = {"GLOG_minloglevel": "2"}  # Paddle's log would break up the progress bar
# Intel's OpenMP spins for 200 ms by default, which every pause would have to wait out. `torch.compile` would
# start a pool of compilers during the others' turns.
TIMING = {"KMP_BLOCKTIME": "20", "TORCHINDUCTOR_COMPILE_THREADS": "1", **QUIET}
#: With these, glibc keeps freed memory, so that a large result costs nobody page faults.
TUNED_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 << 30), "MALLOC_ARENA_MAX": "1"}
ENVIRONMENTS = {
    "timing": TIMING,
    "tuned": TIMING | TUNED_ALLOCATOR,
    # A process of its own, so that PyTorch's threads and libraries stay out of our other cases.
    "torch": {},
    # Memory that an allocator kept from an earlier call would hide the peak.
    "memory": {"NUMBA_KERNELS_RECYCLE_MB": "0", "FLAGS_use_system_allocator": "1", **QUIET},
}


class Worker:
    def __init__(self, name, environment, *setup):
        context = multiprocessing.get_context("spawn")
        self.patience = LONG_PATIENCE if name in COMPILERS else PATIENCE
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=worker.serve, args=(theirs, name, *setup), daemon=True)
        with mock.patch.dict(os.environ, environment):  # the allocator reads it as the process starts
            self.process.start()
        theirs.close()
        self.lost = None

    def send(self, *request):
        with suppress(OSError):  # `receive` reports it
            self.pipe.send(request)

    def receive(self, patience=None):
        if not self.lost:
            try:
                if self.pipe.poll(patience or self.patience):
                    problem, value = self.pipe.recv()
                    if problem:
                        raise Unusable(problem)
                    return value
                self.lost = "too slow"
            except (EOFError, OSError):
                self.lost = "crashed"
            self.stop()
        raise Unusable(self.lost)

    def ask(self, *request):
        self.send(*request)
        return self.receive()

    def stop(self):
        self.process.kill()
        self.process.join()
        self.pipe.close()


class Pool:
    """One worker for each contender and purpose, started on first use and again after it is lost."""

    def __init__(self, catalogue, baseline=None):
        self.setup, self.workers = (catalogue, baseline), {}

    def worker(self, name, purpose):
        if (name, purpose) not in self.workers or self.workers[name, purpose].lost:
            self.workers[name, purpose] = Worker(name, ENVIRONMENTS[purpose], *self.setup)
        return self.workers[name, purpose]

    def close(self):
        for each in self.workers.values():
            each.stop()
