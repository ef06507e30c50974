"""The parent's side of the workers: starting them, asking them, and surviving their loss."""

import multiprocessing
from contextlib import suppress

from . import worker
from .calls import Unusable
from .contenders import OURS

# Ours may be compiling, and a new worker is importing its framework.
PATIENCE, LONG_PATIENCE = 30, 300
QUIET = {"GLOG_minloglevel": "2"}  # Paddle's log would break up the progress bar
ENVIRONMENTS = {
    # Intel's OpenMP spins for 200 ms by default, which every pause would have to wait out.
    "timing": {"KMP_BLOCKTIME": "20", **QUIET},
    # A process of its own, so that PyTorch's threads and libraries stay out of our other cases.
    "torch": {},
    # Memory that an allocator kept from an earlier call would hide the peak.
    "memory": {"NUMBA_KERNELS_RECYCLE_MB": "0", "FLAGS_use_system_allocator": "1", **QUIET},
}


class Worker:
    def __init__(self, name, *setup):
        context = multiprocessing.get_context("spawn")
        self.patience = LONG_PATIENCE if name in OURS else PATIENCE
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=worker.serve, args=(theirs, name, *setup), daemon=True)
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
            self.workers[name, purpose] = Worker(name, *self.setup, ENVIRONMENTS[purpose])
        return self.workers[name, purpose]

    def close(self):
        for each in self.workers.values():
            each.stop()
