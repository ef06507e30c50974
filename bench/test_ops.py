"""Times one contender on the chosen cases, under pytest-benchmark. Nothing here asserts a time."""

from contextlib import nullcontext

import pytest

from . import calls, checking, measure, programs

SECONDS_PER_CASE = 0.2


@pytest.fixture(scope="module")
def inputs(case, contender):
    """(the arguments, the twin's answer)."""
    if hasattr(contender, case.op):
        arguments = case.arguments()
        if answer := checking.answer(case, arguments, case.options):
            return arguments, answer
    pytest.skip("not offered")


@pytest.mark.parametrize("mode", ["allocating", "out"])
def test_op(benchmark, request, contender, case, inputs, mode):
    option = request.config.option
    if mode == "out" and not any("ours/out" in (goal.ours, *goal.against) for goal in case.goals):
        pytest.skip("not raced with out=")
    entry = option.contender + "/out" * (mode == "out")
    contender.use_threads(1 if calls.is_serial(case, entry) else measure.cores())
    try:
        call, _ = calls.checked_call(contender, case, entry, *inputs)
    except Exception as error:
        if option.contender == "ours" and str(error) != "not offered":
            raise
        pytest.skip(calls.problem_for(error))
    benchmark.extra_info.update(case=case.name, mode=mode)
    with programs.busy_process() if case.setting == programs.BUSY else nullcontext():
        each = measure.warm(call, 0 if option.smoke else option.warm_up)
        iterations = max(1, int(measure.SHORTEST_SAMPLE / each))
        rounds = 2 if option.smoke else max(2, int(SECONDS_PER_CASE / each / iterations))
        benchmark.pedantic(call, rounds=rounds, iterations=iterations)
