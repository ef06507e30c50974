"""Times one contender on the chosen cases. Nothing here asserts a time."""

import inspect
import time

import numpy as np
import pytest

from . import cases, checking

SECONDS_PER_CASE = 0.1


@pytest.fixture(scope="module")
def arguments(case, contender):
    if not hasattr(contender, case.op):
        pytest.skip("not offered")
    return case.arguments()


def _measure(benchmark, call, first_call_seconds):
    """At least five samples, each long enough for the clock; just one of a call that takes seconds."""
    if first_call_seconds > 0.3:
        started = time.perf_counter()
        call()
        if time.perf_counter() - started > 0.3:
            return benchmark.pedantic(call, rounds=1)
    calls, started = 0, time.perf_counter()
    while time.perf_counter() - started < SECONDS_PER_CASE / 4:  # also the warm-up
        call()
        calls += 1
    each = (time.perf_counter() - started) / calls
    iterations = max(1, int(2e-4 / each))
    return benchmark.pedantic(
        call, rounds=max(5, int(SECONDS_PER_CASE / each / iterations)), iterations=iterations
    )


@pytest.mark.parametrize("mode", ["allocating", "out"])
def test_op(benchmark, request, contender, case, arguments, mode):
    name, prepare = request.config.option.contender, getattr(contender, case.op)
    takes_out = "out" in inspect.signature(prepare).parameters
    if mode == "out" and not (takes_out and case.group == "targets"):
        pytest.skip("no out=")
    if name == "limit" and not (mode == "out" and case.bandwidth_bound):
        pytest.skip("no limit applies")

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
        if name in ("ours", "limit"):
            raise
        problem = "missing" if isinstance(error, ImportError | OSError) else "unsupported"
    else:
        is_right = name == "limit" or checking.is_right(case, arguments, contender.unload(result))
        assert is_right or name != "ours"
        problem = None if is_right else "wrong"
        del result
    if problem:
        # Recorded, so that the report can say why there is no time.
        benchmark.extra_info["problem"] = problem
        benchmark.pedantic(lambda: None, rounds=1)
    else:
        _measure(benchmark, call, seconds)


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
    _measure(benchmark, call, 0.0)
