"""What runs in a contender's process: it holds one case at a time, and answers its parent's requests."""

import importlib
import signal
import statistics
import sys
import traceback
import warnings
from itertools import islice
from pathlib import Path

from . import calls, measure
from .cases import unseen
from .contenders import OURS

#: A turn on unseen shapes has so many samples, of so many shapes each.
BATCHES, BATCH = 5, 40


class Session:
    def __init__(self, name, catalogue, baseline):
        if name == "baseline":
            sys.path.insert(0, str(baseline))
        self.contender = importlib.import_module(f"bench.contenders.{'ours' if name in OURS else name}")
        if name == "baseline" and Path(self.contender.nk.__file__).parents[1] != baseline:
            raise ImportError(f"numba_kernels came from {self.contender.nk.__file__}, not from {baseline}")
        self.cases = {case.key: case for case in catalogue.cases()}
        self.threads = None
        self.forget()

    def forget(self):
        self.case, self.arguments, self.calls, self.shapes = None, None, {}, {}

    def load(self, key):
        self.case = self.cases[key]
        self.arguments = self.case.arguments()

    def _use_threads_of(self, entry):
        threads = 1 if calls.is_serial(self.case, entry) else measure.cores()
        if threads != self.threads:
            self.contender.use_threads(threads)
            self.threads = threads

    def check(self, entry, answer):
        self._use_threads_of(entry)
        self.calls[entry], seconds = calls.checked_call(
            self.contender, self.case, entry, self.arguments, answer
        )
        if self.case.series:
            self.shapes[entry] = iter(unseen.shapes())
        return seconds

    def settle(self):
        measure.settle()

    def _on_unseen_shapes(self, entry):
        cases = list(map(self.case.series, islice(self.shapes[entry], BATCH)))
        if len(cases) < BATCH:
            raise calls.Unusable("out of shapes: take fewer rounds")
        batch = [calls.unchecked_call(self.contender, case, entry, case.arguments()) for case in cases]
        measure.warm(self.calls[entry], 0.001)
        return measure.once_each(batch)

    def turn(self, entry, *timing):
        self._use_threads_of(entry)
        if self.case.series:
            seconds = statistics.median(self._on_unseen_shapes(entry) for _ in range(BATCHES))
        else:
            seconds = measure.turn(self.calls[entry], *timing)
        if self.threads > 1 or self.case.group == "programs":  # one thread leaves nothing spinning
            measure.settle()
        return seconds

    def idle(self, entry):
        self._use_threads_of(entry)
        return measure.idle_cpu_seconds(self.calls[entry])

    def memory(self, entry):
        return measure.extra_memory(self.calls[entry], self.contender.unload)


def serve(pipe, name, catalogue, baseline):
    """Reply to each (method, *arguments) with (problem, value)."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    warnings.simplefilter("ignore")
    session = None
    while True:
        try:
            method, *arguments = pipe.recv()
        except EOFError:
            return
        try:
            session = session or Session(name, catalogue, baseline)
            reply = None, getattr(session, method)(*arguments)
        except Exception as error:
            reply = calls.problem_for(error), None
            if name in OURS and not isinstance(error, calls.Unusable):
                traceback.print_exc()
                reply = "failed", None
        pipe.send(reply)
