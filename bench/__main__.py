"""Run the benchmarks: each contender in a process of its own, taking turns case by case."""

import platform
import re
import sys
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
from .contenders import CONTENDERS
from .pool import Pool
from .race import Rules, race
from .summary import summary

PACKAGES = ("numba", "numpy", "scipy", "torch", "torchaudio", "paddlepaddle", "jax", "optax")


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
    return run


def main():
    options, catalogue, chosen = arguments.parse(__doc__)
    if options.list:
        print(*(case.key for case in chosen), sep="\n")
        return
    measure.keep_to_cores(options.threads)  # the workers inherit it
    wanted = [name for name in CONTENDERS if name in (options.contender or CONTENDERS) and name != "baseline"]
    wanted += ["baseline"] * bool(options.baseline)
    present = [name for name in wanted if find_spec(CONTENDERS[name][1])]
    rounds, warm_up = (2, 0) if options.smoke else (options.rounds, options.warm_up)
    rules = Rules(present, rounds, warm_up, options.quick, options.smoke)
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
    stem = "yours" if options.shape else "smoke" if options.smoke else "latest"
    file = options.save or RESULTS / f"{stem}.json"
    run = resumed(file, setup) if options.resume else {**setup, "cases": []}
    run["date"], done = str(date.today()), len(run["cases"])
    pace = {"mininterval": 1 if sys.stderr.isatty() else 30, "miniters": 1, "leave": False}
    with closing(Pool(catalogue, options.baseline)) as pool:
        for case in (progress := tqdm(chosen[done:], initial=done, total=len(chosen), unit="case", **pace)):
            progress.set_postfix_str(case.key, refresh=sys.stderr.isatty())
            run["cases"].append(race(case, pool, rules))
            results.save(run, file)
    print(f"{summary(run)}\n\nA ratio is their time over ours. Saved to {file}.")
    if failures := results.our_failures(run):
        sys.exit("\n".join(["numba_kernels failed:", *failures]))


if __name__ == "__main__":
    main()
