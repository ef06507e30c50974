"""Putting every array that a kernel or a planner can see against a page that faults on any access."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

from numba_kernels._core import jobs
from numba_kernels._runtime import memory, services, settings

from .awkward import against_protected_page, protected_view


@contextmanager
def guarded_allocations(at_end):
    """Results, scratch and a planner's own tables. Yields the list of their sizes."""
    sizes = []

    def allocate(size, zeros, is_pooled):
        sizes.append(size)
        return against_protected_page(np.full(size, 0 if zeros else 0xFF, np.uint8), at_end), False

    with settings.changed(large_bytes=0, arena_words=0), mock.patch.object(memory, "_large", allocate):
        yield sizes


@contextmanager
def guarded_jobs(at_end):
    """The arrays that Python hands to kernels, one by one. Yields the list of how many each call had."""
    counts, plain = [], services.builtin

    def guarded(job):
        def run(**arguments):
            copies = {}

            def moved(value):
                if isinstance(value, tuple):
                    return value._make(map(moved, value))
                if isinstance(value, np.ndarray):
                    return copies.setdefault(id(value), (value, protected_view(value, at_end)))[1]
                return value

            result = job(**{name: moved(value) for name, value in arguments.items()})
            for original, copy in copies.values():
                if original.flags.writeable:
                    original[...] = copy
            counts.append(len(copies))
            return result

        return lambda **arguments: (run if "tasks" in arguments else job)(**arguments)

    jobs.job.cache_clear()
    try:
        with mock.patch.object(services, "builtin", lambda *parts: guarded(plain(*parts))):
            yield counts
    finally:
        jobs.job.cache_clear()
