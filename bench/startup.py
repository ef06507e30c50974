"""Time the import, and first calls with an empty cache, beside another checkout. It takes minutes."""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tqdm import tqdm

from . import first_calls
from .arguments import checkout, positive
from .cases.fuse import OPERANDS
from .text import duration, plain_table, times

ROOT = Path(__file__).parent.parent
MOST_OF_BASELINE, MOST_OF_NUMBA = 0.5, 1.25
MOST_FOR_A_FORMULA = 0.5


def _import_seconds(package, root):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", f"import {package}"], cwd=root, check=True)
    return time.perf_counter() - started


def imports(roots, rounds):
    """{checkout: the median of its import's time over Numba's}, for whole processes."""
    for root in roots.values():
        compileall.compile_dir(root / "numba_kernels", quiet=1)  # as pip does on installing
    ratios = {name: [] for name in roots}
    for _ in range(rounds):
        for name, root in roots.items():
            ratios[name].append(_import_seconds("numba_kernels", root) / _import_seconds("numba", root))
    return {name: statistics.median(values) for name, values in ratios.items()}


def first_call_seconds(roots, steps, by_processor):
    """{step: each checkout's seconds}. The checkouts take turns, step by step."""

    def start(root):
        cache = stack.enter_context(tempfile.TemporaryDirectory())
        environment = {**os.environ, "PYTHONPATH": str(root), "NUMBA_CACHE_DIR": cache}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return stack.enter_context(
            subprocess.Popen([sys.executable, first_calls.__file__], env=environment, **pipes)
        )

    def ask(child, step):
        print(step, file=child.stdin, flush=True)
        line = child.stdout.readline() or sys.exit(f"The first calls of {step} failed.")
        return float(line.split()[by_processor])

    with ExitStack() as stack:
        children = list(map(start, roots.values()))
        return {step: [ask(child, step) for child in children] for step in tqdm(steps, leave=False)}


def _verdict(ratio, most):
    return f"{times(ratio)}, at most {most}: {'holds' if ratio <= most else 'MISSED'}"


def formulas(dtype, by_processor):
    steps = [f"{step} {dtype}" for step in ("fuse", *OPERANDS)]
    (_, [shared]), *each = first_call_seconds({"ours": ROOT}, steps, by_processor).items()
    print(plain_table(["first call", "ours"], [[step, duration(seconds)] for step, [seconds] in each]))
    slowest = max(seconds for _, [seconds] in each)
    verdict = "holds" if slowest <= MOST_FOR_A_FORMULA else "MISSED"
    print(f"\nThe slowest took {duration(slowest)}, at most {duration(MOST_FOR_A_FORMULA)}: {verdict}")
    print(f"Before them, a first formula with the kernels that all share took {duration(shared)}.")


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.startup", description=__doc__)
    parser.add_argument("--baseline", type=checkout, metavar="PATH", help="another checkout of this package")
    parser.add_argument("--op", action="append", choices=first_calls.STEPS, help="default: all")
    parser.add_argument("--dtype", action="append", choices=first_calls.DTYPES, help="default: all")
    parser.add_argument("--rounds", type=positive, default=9, help="of the imports")
    parser.add_argument("--fuse", action="store_true", help="only each fused formula's first call")
    parser.add_argument("--cpu-time", action="store_true", help="of first calls, for a machine that is busy")
    options = parser.parse_args()
    if options.fuse:
        for dtype in options.dtype or ["float32"]:
            formulas(dtype, options.cpu_time)
        return
    roots = {"ours": ROOT, "baseline": options.baseline} if options.baseline else {"ours": ROOT}
    dtypes, ops = options.dtype or first_calls.DTYPES, options.op or first_calls.STEPS
    seconds = first_call_seconds(roots, [f"{op} {dtype}" for dtype in dtypes for op in ops], options.cpu_time)
    seconds["total"] = totals = list(map(sum, zip(*seconds.values(), strict=True)))
    print(
        plain_table(["first calls", *roots], [[step, *map(duration, row)] for step, row in seconds.items()])
    )
    if options.baseline:
        print(f"\nOur first calls over the baseline's: {_verdict(totals[0] / totals[1], MOST_OF_BASELINE)}")
    for name, ratio in imports(roots, options.rounds).items():
        print(f"Import over Numba's, {name}: {_verdict(ratio, MOST_OF_NUMBA)}")


if __name__ == "__main__":
    main()
