"""Measuring one call in this process: its time, its memory, and what its threads do afterwards."""

import ctypes
import os
import statistics
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

WARM_UP_SECONDS = 0.02
SHORTEST_SAMPLE = 2e-4
IDLE_SECONDS = 0.25


def cores():
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def keep_to_cores(count):
    if count and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])


def _repeat(call, count):
    started = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - started) / count


def warm(call, seconds):
    """Call for `seconds`, and at least once. Returns the last call's time."""
    end = time.perf_counter() + seconds
    while (each := _repeat(call, 1)) and time.perf_counter() < end:
        pass
    return each


def turn(call, warm_up, seconds, by_mean):
    """The seconds a call takes. A call that outlasts two turns is its own warm-up."""
    if (each := warm(call, warm_up)) > max(2 * seconds, 0.1):
        return each
    count, samples, end = max(1, int(SHORTEST_SAMPLE / max(each, 1e-7))), [], time.perf_counter() + seconds
    while not samples or time.perf_counter() < end:
        samples.append(_repeat(call, count))
    return statistics.fmean(samples) if by_mean else statistics.median(samples)


def once_each(calls):
    """The mean seconds of calls that are each made once."""
    started = time.perf_counter()
    for call in calls:
        call()
    return (time.perf_counter() - started) / len(calls)


def _cpu_seconds_asleep(seconds):
    before = time.process_time()
    time.sleep(seconds)
    return time.process_time() - before


def settle():
    """Wait for this process's spinning threads to stop, for half a second at most."""
    # A running thread's time is counted at the scheduler's ticks, which may be 10 ms apart.
    for _ in range(40):
        if _cpu_seconds_asleep(0.012) < 0.002:
            return


def idle_cpu_seconds(call):
    """The CPU time that this process uses while it sleeps, from a millisecond after a call."""
    settle()
    call()
    time.sleep(0.001)
    return _cpu_seconds_asleep(IDLE_SECONDS)


def _status_bytes(field):
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024


def _result_bytes(result, unload):
    if isinstance(result, tuple):
        return sum(_result_bytes(member, unload) for member in result if member is not None)
    if isinstance(result, np.ndarray) and 0 in result.strides:
        return 0
    return getattr(result, "nbytes", None) or unload(result).nbytes


def extra_memory(call, unload):
    """The resident peak beyond inputs and results, in bytes. Linux only."""
    with suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _status_bytes("VmRSS")
    result = call()
    return max(_status_bytes("VmHWM") - before - _result_bytes(result, unload), 0)
