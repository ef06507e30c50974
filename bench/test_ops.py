"""Times one contender on the chosen cases. Nothing here asserts a time."""

import inspect
import time

import numpy as np
import pytest

from . import cases, checking, limit

SECONDS_PER_CASE = 0.2
# A call this slow is timed once, unless it may have been compiling.
SLOW_SECONDS = 0.5
COMPILING = ("ours", "jax")


@pytest.fixture(scope="module")
def arguments(case, contender):
    if not hasattr(contender, case.op):
        pytest.skip("not offered")
    return case.arguments()


def _record(benchmark, **facts):
    """Have pytest-benchmark report `facts` for a case that it does not time itself."""
    benchmark.extra_info.update(facts)
    benchmark.pedantic(lambda: None, rounds=1)


def _measure(benchmark, call, warm_up):
    """At least five samples, each long enough for the clock."""
    calls, started = 0, time.perf_counter()
    while not calls or time.perf_counter() - started < warm_up:
        call()
        calls += 1
    each = (time.perf_counter() - started) / calls
    iterations = max(1, int(2e-4 / each))
    benchmark.pedantic(call, rounds=max(5, int(SECONDS_PER_CASE / each / iterations)), iterations=iterations)


@pytest.mark.parametrize("mode", ["allocating", "out"])
def test_op(benchmark, request, contender, case, arguments, mode):
    name, prepare = request.config.option.contender, getattr(contender, case.op)
    takes_out = "out" in inspect.signature(prepare).parameters
    if mode == "out" and not (takes_out and case.group == "targets"):
        pytest.skip("no out=")

    def load(value):
        return contender.load(value) if isinstance(value, np.ndarray) else value

    options = {key: load(value) for key, value in case.options.items()}
    if mode == "out":
        options["out"] = load(
            np.full(checking.result_shape(case, arguments), np.nan, cases.DTYPES[case.dtype])
        )
    benchmark.extra_info.update(case=case.name, mode=mode)
    try:
        if (call := prepare(*map(load, arguments), **options)) is None:
            pytest.skip("not offered")
        started = time.perf_counter()
        result = call()
        seconds = time.perf_counter() - started
    except Exception as error:
        if name == "ours":
            raise
        problem = "missing" if isinstance(error, ImportError | OSError) else "unsupported"
        return _record(benchmark, problem="too slow" if isinstance(error, TimeoutError) else problem)
    if not checking.is_right(case, arguments, contender.unload(result)):
        assert name != "ours"
        return _record(benchmark, problem="wrong")
    del result
    if seconds > SLOW_SECONDS and name not in COMPILING:
        return _record(benchmark, median=seconds, q1=seconds, q3=seconds)
    _measure(benchmark, call, request.config.option.warm_up)
    if name == "ours" and mode == "out" and case.bandwidth_bound and not request.config.option.threads:
        benchmark.extra_info["limit"] = limit.race(call, options["out"], arguments)


def test_log_softmax_alone(benchmark, request, case):
    """A stiffer yardstick for the RNN-T loss than its weak peers."""
    if (
        request.config.option.contender != "torch"
        or case.op != "rnnt_loss_and_grad"
        or case.group != "targets"
    ):
        pytest.skip("applies to PyTorch on RNN-T logits")
    contender = request.getfixturevalue("contender")
    call = contender.log_softmax(contender.load(case.arguments()[0]), -1)
    benchmark.extra_info.update(case=case.name, mode="log_softmax")
    _measure(benchmark, call, request.config.option.warm_up)
