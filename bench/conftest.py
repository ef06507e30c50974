"""Options for timing one contender: `pytest bench --contender torch --op softmax`."""

import importlib

import pytest

from . import cases, measure
from .contenders import PEERS


def pytest_addoption(parser):
    parser.addoption("--contender", default="ours", choices=("ours", *PEERS))
    parser.addoption("--threads", type=int, help="default: every core")
    parser.addoption("--op", action="append", default=[])
    parser.addoption("--group", action="append", default=[])
    parser.addoption("--match", action="append", default=[])
    parser.addoption("--without", action="append", default=[], help="a case to leave out")
    parser.addoption("--seed", type=int, default=0)
    parser.addoption("--warm-up", type=float, default=0.1)
    parser.addoption("--smoke", action="store_true")


def pytest_generate_tests(metafunc):
    option = metafunc.config.option
    chosen = cases.chosen(cases.Catalogue(option.seed, option.smoke), option.op, option.group, option.match)
    # Those groups need `python -m bench`, which chooses the allocator and each call's shape.
    chosen = [case for case in chosen if case.group not in (*cases.TUNED, "unseen")]
    chosen = [case for case in chosen if case.name not in option.without]
    metafunc.parametrize("case", chosen, ids=lambda case: case.name, scope="module")


@pytest.fixture(scope="session")
def contender(request):
    measure.keep_to_cores(request.config.option.threads)
    return importlib.import_module(f"bench.contenders.{request.config.option.contender}")
