"""Run the benchmarks: each contender in a process of its own, alternating over several rounds."""

import argparse
import json
import subprocess
import sys
import tempfile
from datetime import date
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from tqdm import tqdm

from numba_kernels._runtime import target

from . import cases, footprint, report
from .checking import RESULTS
from .contenders import CONTENDERS

PACKAGES = ("numba", "numpy", "scipy", "torch", "torchaudio", "paddlepaddle", "jax")


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--op", action="append", default=[], choices=sorted({c.op for c in cases.CASES}))
    parser.add_argument(
        "--group", action="append", default=[], choices=sorted({c.group for c in cases.CASES})
    )
    parser.add_argument("--contender", action="append", choices=CONTENDERS, help="default: all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--warm-up", type=float, default=cases.WARM_UP_SECONDS, help="seconds for each call")
    parser.add_argument("--quick", action="store_true", help="skip one thread, memory and start-up")
    parser.add_argument("--smoke", action="store_true", help="tiny cases, to prove that the suite runs")
    parser.add_argument("--resume", action="store_true", help="go on with an interrupted run")
    parser.add_argument("--save", type=Path, help="default: latest.json or smoke.json in bench/results")
    return parser.parse_args()


def time_contender(name, threads, groups, without, options, progress):
    """Run pytest-benchmark for one contender, and return what it wrote."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "times.json")
        command = [sys.executable, "-m", "pytest", "bench", "-v", "-Wignore", "--benchmark-quiet"]
        command += [f"--contender={name}", f"--benchmark-json={output}", *["--smoke"] * options.smoke]
        command += [f"--op={op}" for op in options.op] + [f"--group={group}" for group in groups]
        command += [f"--warm-up={options.warm_up}"]
        command += [f"--threads={threads}"] if threads else []
        command += [f"--without={case}" for case in without]
        progress.update(len(without))
        log = []
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as child:
            for line in child.stdout:
                log.append(line)
                if "::test_op[" in line and "-allocating]" in line:
                    progress.set_postfix_str(
                        f"{name}: {line.partition('[')[2].partition('-allocating')[0]}", False
                    )
                    progress.update()
        if child.returncode:
            sys.exit("".join(log[-60:]) + f"\nThe {name} benchmarks failed.")
        # A contender that offers none of the cases leaves an empty file, or none.
        written = output.read_text() if output.exists() else ""
        return json.loads(written or '{"benchmarks": []}')


def hopeless(times, name):
    """The cases not worth another round: this contender took ten times as long as another peer, or failed."""
    fresh = [entry for entry in times if entry["mode"] == "allocating" and entry["contender"] != "ours"]
    best = {}
    for entry in fresh:
        if "problem" not in entry:
            best[entry["case"]] = min(entry["median"], best.get(entry["case"], entry["median"]))
    rivals = {case.name for case in cases.CASES if case.rival == name}
    own = [entry for entry in fresh if entry["contender"] == name and entry["case"] not in rivals]
    return {e["case"] for e in own if "problem" in e or e["median"] > max(10 * best[e["case"]], 0.05)}


def installed_version(package):
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "missing"


def save(results, file):
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_suffix(".draft")
    draft.write_text(json.dumps(results))
    draft.replace(file)


def resumed(file, setup):
    """The results so far, provided that they were measured the way this run would."""
    results = json.loads(file.read_text()) if file.exists() else {}
    if any(results.get(key) != value for key, value in setup.items()):
        sys.exit(f"{file} holds no run with these options and versions. Start again without --resume.")
    return results


def main():
    options = parse_arguments()
    chosen = cases.chosen(options.op, options.group, options.smoke)
    wanted = options.contender or list(CONTENDERS)
    present = [name for name in wanted if find_spec(CONTENDERS[name][1])]
    rounds = 1 if options.smoke else options.rounds
    passes = [[name, None, options.group] for _ in range(rounds) for name in present]
    if not options.quick:
        # One thread: the targets for everyone, and our sweep, which shows where threads start to pay.
        alone = ["ours"] if options.smoke else present
        passes += [[name, 1, ["targets", "sweep"] if name == "ours" else ["targets"]] for name in alone]
    setup = {
        "passes": passes,
        "ops": options.op,
        "rounds": rounds,
        "warm_up": options.warm_up,
        "smoke": options.smoke,
        "missing": [name for name in wanted if name not in present],
        "versions": {package: installed_version(package) for package in PACKAGES},
        "vectors": target.current().name,
    }
    file = options.save or RESULTS / ("smoke.json" if options.smoke else "latest.json")
    results = resumed(file, setup) if options.resume else {**setup, "times": [], "passes_done": 0}
    results["date"] = str(date.today())
    remaining = passes[results["passes_done"] :]
    total = sum(len(cases.chosen(options.op, groups, options.smoke)) for _, _, groups in remaining)
    with tqdm(total=total, unit="case", mininterval=1 if sys.stderr.isatty() else 30) as progress:
        for name, threads, groups in remaining:
            without = hopeless(results["times"], name)
            written = time_contender(name, threads, groups, without, options, progress)
            results.setdefault("machine", written.get("machine_info"))
            for entry in written["benchmarks"]:
                stats = {key: entry["stats"][key] for key in ("median", "q1", "q3")}
                results["times"].append(
                    {**stats, **entry["extra_info"], "contender": name, "threads": threads}
                )
            results["passes_done"] += 1
            save(results, file)
    if not options.quick:
        print("Measuring peak memory and start-up ...", file=sys.stderr)
        results["memory"] = footprint.memory(chosen)
        results["start_up"] = footprint.start_up(rounds)
        save(results, file)
    print(report.summary(report.Results(results)))
    print(f"\nSaved to {file}. `make report` turns a full run into docs/performance.md.")


if __name__ == "__main__":
    main()
