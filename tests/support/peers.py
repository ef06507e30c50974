"""Importing a library that a test compares with."""

import importlib
import os

import pytest


def import_peer(name):
    """The module. Without it the test is skipped, or fails if NUMBA_KERNELS_REQUIRE_PEERS is 1."""
    if os.environ.get("NUMBA_KERNELS_REQUIRE_PEERS") == "1":
        return importlib.import_module(name)
    return pytest.importorskip(name)
