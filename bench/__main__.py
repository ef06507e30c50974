"""Run the benchmarks: each contender in a process of its own, taking turns case by case."""

import platform
import re
import sys
import time
from contextlib import closing
from dataclasses import asdict
from datetime import date
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from tqdm import tqdm

from numba_kernels._compiler import target

from . import arguments, measure, results
from .checking import RESULTS
from .contenders import CONTENDERS, USUAL
from .pool import Pool
from .race import Rules, race
from .summary import summary

PACKAGES = ("numba", "numpy", "scipy", "torch", "torchaudio", "paddlepaddle", "jax", "optax")
#: The contenders that keep compiled code on disk.
CACHING = ("ours", "baseline", "inductor")


def installed_version(package):
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "missing"


def machine():
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": measure.cores(),
        "vectors": target.current().name,
        "system": f"{platform.system()}, Python {platform.python_version()}",
    }


def resumed(file, setup):
    """The results so far, provided that they were measured the way this run would."""
    run = results.load(file)
    if any(run.get(key) != value for key, value in setup.items()):
        sys.exit(f"{file} holds no run with these options and versions. Start again without --resume.")
    run["cases"] = [record for record in run["cases"] if not results.our_failures([record])]
    return run


def _rules(options, present):
    if options.prepare:
        return Rules([name for name in present if name in CACHING], 0, 0, True, options.smoke)
    rounds, warm_up = (2, 0) if options.smoke else (options.rounds, options.warm_up)
    return Rules(present, rounds, warm_up, options.quick, options.smoke)


def _default_file(options, setup):
    """Only a full run replaces a full run."""
    is_partial = setup["filters"] or options.quick or options.prepare or options.contender
    stem = "yours" if options.shape else "partial" if is_partial else "smoke" if options.smoke else "latest"
    return RESULTS / f"{stem}.json"


def main():
    options, catalogue, chosen = arguments.parse(__doc__)
    if options.list:
        print(*(case.key for case in chosen), sep="\n")
        return
    measure.keep_to_cores(options.threads)  # the workers inherit it
    wanted = [name for name in CONTENDERS if name in (options.contender or USUAL) and name != "baseline"]
    wanted += ["baseline"] * bool(options.baseline)
    present = [name for name in wanted if find_spec(CONTENDERS[name][1])]
    rules = _rules(options, present)
    setup = {
        "format": results.FORMAT,
        **asdict(rules),
        "seed": options.seed,
        "filters": [*options.op, *options.group, *options.match] + [chosen[0].name] * bool(options.shape),
        "planned": len(chosen),
        "missing": [name for name in wanted if name not in present],
        "versions": {package: installed_version(package) for package in PACKAGES},
        "machine": machine(),
    }
    file = options.save or _default_file(options, setup)
    run = resumed(file, setup) if options.resume else {**setup, "cases": []}
    run["date"], done = str(date.today()), {(record["group"], record["name"]) for record in run["cases"]}
    left = [case for case in chosen if (case.group, case.name) not in done]
    pace = {"mininterval": 1 if sys.stderr.isatty() else 30, "miniters": 1, "leave": False}
    with closing(Pool(catalogue, options.baseline)) as pool:
        for case in (progress := tqdm(left, initial=len(done), total=len(chosen), unit="case", **pace)):
            progress.set_postfix_str(case.key, refresh=sys.stderr.isatty())
            started = time.perf_counter()
            run["cases"].append({**race(case, pool, rules), "took": round(time.perf_counter() - started, 1)})
            results.save(run, file)
    if not options.prepare:
        print(f"{summary(run)}\n\nA ratio is their time over ours. Saved to {file}.")
    if failures := results.our_failures(run["cases"]):
        sys.exit("\n".join(["numba_kernels failed:", *failures]))


if __name__ == "__main__":
    main()
