"""Print a saved run as it was printed at its end: a plain table for each group."""

import argparse
from pathlib import Path

from . import results
from .cases import GROUPS
from .checking import RESULTS
from .contenders import OURS
from .measure import IDLE_SECONDS
from .text import duration, mebibytes, plain_table, spread, times

MEAN_TARGETS = {
    ("core", "plain Numba"): 1.5,
    ("core_tuned", "plain Numba"): 1.5,
    ("stencils", "jax.jit"): 1,
    ("science", "NumPy"): 7,
    ("science", "jax.jit"): 1.5,
    ("neighbours", "fastest peer"): 4,
    ("tuned", "fastest peer"): 2.3,
    ("limits", "streaming limit"): 0.75,
    ("fuse", "NumPy"): 7,
    ("fuse", "jax.jit"): 3,
    ("fuse", "torch.compile"): 2.5,
    ("gradients", "jax.jit"): 2,
    ("segments", "fastest peer"): 2,
}
# Going to sleep and waking costs the measuring thread itself up to about this much.
IDLE_CPU_SECONDS = 5e-4


def _verdict(target, holds):
    return "" if target is None else f"{target:g} {'holds' if holds else 'MISSED'}"


def _rows(record):
    rows = [
        [
            outcome.goal["label"],
            duration(outcome.ours),
            f"{duration(outcome.theirs)} {outcome.rival}",
            times(outcome.ratio),
            spread(outcome.spread),
            _verdict(outcome.goal["target"], outcome.holds),
        ]
        for outcome in results.outcomes(record)
    ]
    if not rows:
        for entry in record["turns"]:
            rows.append(["", "", f"{duration(results.seconds(record, entry))} {entry}", "", "", ""])
    if not rows:
        rows.append(["", next(iter(record["problems"].values()), "not raced"), "", "", "", ""])
    return [["" if place else record["name"], *row] for place, row in enumerate(rows)]


def _notes(record):
    # PyTorch refuses reversed and byte-swapped views, which would fill the page.
    expected = ["not offered"] + ["unsupported"] * (record["group"] == "layouts")
    notes = [
        f"{entry} {problem}"
        for entry, problem in record["problems"].items()
        if problem not in expected or (entry in OURS and record["turns"])
    ]
    if record["group"] == "yours":
        notes += [f"{entry} {duration(results.seconds(record, entry))}" for entry in record["turns"]]
    if record.get("memory"):
        notes.append("extra memory " + ", ".join(f"{n} {mebibytes(b)}" for n, b in record["memory"].items()))
    for name, used in record.get("idle", {}).items():
        verdict = "holds" if used < IDLE_CPU_SECONDS else "MISSED"
        notes.append(f"{name} used {duration(used)} of CPU in {duration(IDLE_SECONDS)} idle, {verdict}")
    return [f"  {record['name']}: {'; '.join(notes)}"] if notes else []


def _means(group, records):
    by_label = {}
    for outcome in results.all_outcomes({"cases": records}):
        by_label.setdefault(outcome.goal["label"], []).append(outcome)
    for label, found in by_label.items():
        mean, target = results.geometric_mean(found), MEAN_TARGETS.get((group, label))
        verdict = f", target {_verdict(target, mean >= target)}" if target else ""
        missed = sum(not outcome.holds for outcome in found)
        yield f"  Geometric mean, {label}: {times(mean)}{verdict} ({len(found)} raced, {missed} missed)"


def _first_ratio(record):
    return next((outcome.ratio for outcome in results.outcomes(record)), 0)


def summary(run):
    parts = []
    for group in dict.fromkeys(record["group"] for record in run["cases"]):
        records = [record for record in run["cases"] if record["group"] == group]
        if group == "layouts":
            records.sort(key=_first_ratio)
        header = [group.upper(), "against", "ours", "theirs", "ratio", "spread", "target"]
        table = plain_table(header, [row for record in records for row in _rows(record)])
        notes = [note for record in records for note in _notes(record)]
        took = f"  Took {sum(record.get('took', 0) for record in records):.0f} s"
        parts.append("\n".join([table, *notes, *_means(group, records), took]))
    return "\n\n".join(parts + [f"Missing peers: {', '.join(run['missing'])}."] * bool(run["missing"]))


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.summary", description=__doc__)
    parser.add_argument("run", nargs="?", type=Path, default=RESULTS / "latest.json")
    parser.add_argument("--group", action="append", choices=GROUPS, help="default: all")
    options = parser.parse_args()
    run = results.load(options.run)
    records = [record for record in run["cases"] if not options.group or record["group"] in options.group]
    print(summary({**run, "cases": records}))


if __name__ == "__main__":
    main()
