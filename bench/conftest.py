"""Options for timing one contender: `pytest bench --contender torch --op softmax`."""

import importlib
import os

import pytest

from . import cases
from .contenders import CONTENDERS


def pytest_addoption(parser):
    parser.addoption("--contender", default="ours", choices=CONTENDERS)
    parser.addoption("--threads", type=int, help="default: every core")
    parser.addoption("--op", action="append", default=[])
    parser.addoption("--group", action="append", default=[])
    parser.addoption("--without", action="append", default=[], help="a case to leave out")
    parser.addoption("--warm-up", type=float, default=cases.WARM_UP_SECONDS)
    parser.addoption("--smoke", action="store_true")


def pytest_generate_tests(metafunc):
    option = metafunc.config.option
    chosen = cases.chosen(option.op, option.group, option.smoke)
    chosen = [case for case in chosen if case.name not in option.without]
    metafunc.parametrize("case", chosen, ids=lambda case: case.name, scope="module")


@pytest.fixture(scope="session")
def contender(request):
    threads = request.config.option.threads
    if threads and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    module = importlib.import_module(f"bench.contenders.{request.config.option.contender}")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    module.use_threads(threads or cores)
    return module
