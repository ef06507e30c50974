"""`python -m numba_kernels info` and `python -m numba_kernels warmup`."""

from __future__ import annotations

import argparse
import importlib
import os
import platform
import sys
import time
from collections.abc import Sequence

import llvmlite
import numba
import numpy as np

from . import __version__, get_num_threads
from ._compiler import cache, target
from ._warmup import warm_ups

_DTYPES = ("float16", "bfloat16", "float32", "float64")


def _cache_folder() -> str:
    """Its name may be any bytes, which `print` can refuse."""
    folder = cache.folder()
    return os.fsencode(folder).decode(errors="backslashreplace") if folder else ""


def _info() -> None:
    vectors = target.current()
    facts = {
        "numba_kernels": __version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "NumPy": np.__version__,
        "Numba": f"{numba.__version__} (llvmlite {llvmlite.__version__})",
        "vectors": f"{vectors.name}, {8 * vectors.register_bytes}-bit registers",
        "float16": "converted by the processor" if vectors.converts_float16 else "converted in software",
        "threading layer": "helper threads of its own",
        "threads": get_num_threads(),
        "cache folder": _cache_folder() or "none is writable, so every process compiles",
    }
    for name, value in facts.items():
        print(f"{name:<16} {value}")


def _warmup(names: Sequence[str]) -> None:
    if cache.folder() is None:
        sys.exit("No cache folder is writable, so nothing would be kept. Set NUMBA_CACHE_DIR.")
    if numba.config.DISABLE_JIT:
        sys.exit("Nothing can be compiled with NUMBA_DISABLE_JIT=1. Unset it.")
    if "bfloat16" in names:
        try:
            importlib.import_module("ml_dtypes")  # teaches NumPy the name
        except ImportError:
            sys.exit("bfloat16 needs ml_dtypes: pip install ml_dtypes")
    steps = [
        (dtype, family, run)
        for dtype in dict.fromkeys(names)
        for family, run in warm_ups(np.dtype(dtype)).items()
    ]
    for done, (dtype, family, run) in enumerate(steps, 1):
        print(f"[{done}/{len(steps)}] {family}, {dtype} ...", end="", flush=True)
        started = time.perf_counter()
        run()
        print(f" {time.perf_counter() - started:.1f} s")
    print(f"Compiled kernels are in {_cache_folder()}")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m numba_kernels")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="print versions, vector features, threads and cache folder")
    warmup = commands.add_parser("warmup", help="compile kernels ahead of time, into the cache")
    warmup.add_argument("--dtypes", nargs="+", choices=_DTYPES, default=["float32"], help="default: float32")
    options = parser.parse_args(arguments)
    if options.command == "info":
        _info()
    else:
        _warmup(options.dtypes)


if __name__ == "__main__":
    main()
