"""Turn a run into docs/performance.md, its plots, docs/results.json and the README's headline table."""

import argparse
import re
from pathlib import Path

from . import results
from .calls import contender_of, mode_of
from .checking import RESULTS
from .contenders import CONTENDERS
from .text import duration, markdown_table, mebibytes, spread, times

ROOT = Path(__file__).parent.parent
#: The README has the programs, and the first featured case of each of these ops.
HEADLINE_OPS = (
    "copysign",
    "index_select_grad",
    "softmax",
    "softmax_grad",
    "cross_entropy_and_grad",
    "rnnt_loss_and_grad",
)
LARGE = ("targets", "dtypes", "neighbours")
GROUPS = {
    "programs": "Programs",
    "targets": "Large arrays",
    "dtypes": "Large arrays in float64 and bfloat16",
    "neighbours": "Large arrays of random shapes",
    "features": "`logsumexp`, adapters and `@njit`",
    "small": "Arrays of about (32, 10), against PyTorch and NumPy",
    "layouts": "Random views and short axes, on one thread",
    "sweep": "A thousand to ten million elements",
}
MODES = {"": "", "out": " `out=`", "fancy": " indexing", "copied": " after a copy"}
MODES["unfused"] = " with our unfused loss"


def title(entry):
    return CONTENDERS[contender_of(entry)][0] + MODES[mode_of(entry)]


def named(record):
    return f"`{record['op']}`{record['name'].removeprefix(record['op'])}"


def against_fastest(run):
    """Each case's own call against its fastest peer."""
    found = []
    for record in run["cases"]:
        ours = record["goals"][0]["ours"]
        raced = [o for o in results.outcomes(record) if o.against_peers and o.goal["ours"] == ours]
        found += [min(raced, key=lambda outcome: outcome.ratio)] if raced else []
    return found


def _row(outcome):
    peer = f"{title(outcome.rival)}, {duration(outcome.theirs)}"
    return [named(outcome.record), duration(outcome.ours), peer, times(outcome.ratio), spread(outcome.spread)]


def _memory(outcome):
    peaks = outcome.record.get("memory", {})
    return " / ".join(mebibytes(peaks[name]) if name in peaks else "-" for name in ("ours", outcome.rival))


def table(outcomes, memory=False):
    header = ["Case", "Ours", "Fastest peer", "Speed-up", "Spread"] + ["Memory, ours / peer"] * memory
    rows = [_row(outcome) + [_memory(outcome)] * memory for outcome in outcomes]
    return markdown_table(header, rows) if rows else "None in this run."


def overview(raced):
    def row(group):
        ratios = [outcome.ratio for outcome in by_group[group]]
        figures = results.geometric_mean(by_group[group]), min(ratios)
        return [GROUPS[group], str(len(ratios)), *map(times, figures), str(sum(r < 1 for r in ratios))]

    by_group = {group: [o for o in raced if o.record["group"] == group] for group in GROUPS}
    header = ["Cases", "Count", "Geometric mean", "Worst", "Lost"]
    return markdown_table(header, [row(group) for group in GROUPS if by_group[group]])


def losses(raced):
    def part(group, found):
        if group in LARGE or len(found) <= 10:
            return f"### {GROUPS[group]}\n\n{table(found)}"
        span = f"{len(found)} cases, from {times(found[0].ratio)} to {times(found[-1].ratio)}"
        return f"### {GROUPS[group]}\n\n<details><summary>{span}</summary>\n\n{table(found)}\n\n</details>"

    lost = sorted((outcome for outcome in raced if outcome.ratio < 1), key=lambda outcome: outcome.ratio)
    by_group = {group: [o for o in lost if o.record["group"] == group] for group in GROUPS}
    parts = [part(group, found) for group, found in by_group.items() if found]
    return "\n\n".join(parts) or "No peer won a case in this run."


def _range(run, label):
    found = [outcome for outcome in results.all_outcomes(run) if outcome.goal["label"] == label]
    if not found:
        return "not measured"
    worst = min(found, key=lambda outcome: outcome.ratio)
    mean = times(results.geometric_mean(found))
    return f"{mean} over {len(found)} cases, and at worst {times(worst.ratio)}, for {named(worst.record)}"


def machine(run):
    return "{cores} cores of {processor} ({vectors})".format(**run["machine"])


def headline(run):
    raced = against_fastest(run)
    featured = [outcome for outcome in raced if outcome.record["featured"]]
    shown = [outcome for outcome in featured if outcome.record["group"] == "programs"]
    for op in HEADLINE_OPS:
        shown += [outcome for outcome in featured if outcome.record["op"] == op][:1]
    large = [outcome for outcome in raced if outcome.record["group"] in LARGE]
    rest = [outcome for outcome in raced if outcome.record["group"] in ("small", "layouts")]
    return (
        f"{table(shown)}\n\nfloat32, allocation included, on {machine(run)}. Over {len(large)} large cases"
        f" the geometric mean is {times(results.geometric_mean(large))}, and we lose"
        f" {sum(outcome.ratio < 1 for outcome in large)}. Of {len(rest)} small arrays and awkward layouts, we"
        f" lose {sum(outcome.ratio < 1 for outcome in rest)}."
    )


def page(run):
    raced = against_fastest(run)
    featured = [outcome for outcome in raced if outcome.record["featured"]]
    fields = {
        **run,
        "machine": f"{machine(run)}, {run['machine']['system']}",
        "versions": ", ".join(f"{package} {version}" for package, version in run["versions"].items()),
        "programs": table([o for o in featured if o.record["group"] == "programs"]),
        "ops": table([o for o in featured if o.record["group"] != "programs"], memory=True),
        "overview": overview(raced),
        "losses": losses(raced),
        "threads": _range(run, "our one thread"),
        "out": _range(run, "out= against out="),
    }
    return (Path(__file__).parent / "performance.template.md").read_text("utf-8").format(**fields)


def main():
    from . import plots

    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    latest = RESULTS / "latest.json"
    default = latest if latest.exists() else ROOT / "docs" / "results.json"
    parser.add_argument("results", nargs="?", type=Path, default=default)
    parser.add_argument("--into", type=Path, default=ROOT, help="where README.md and docs/ are written")
    options = parser.parse_args()
    run = results.load(options.results)
    partial = run["filters"] or run["quick"] or len(run["cases"]) < run["planned"] or not against_fastest(run)
    lacking = run["smoke"] or set(CONTENDERS) - {"baseline", *run["contenders"]}
    if partial or (lacking and options.into.resolve() == ROOT.resolve()):
        parser.error("the manual takes a full run: `make bench` with no OP")
    if failures := results.our_failures(run):
        parser.error("numba_kernels failed in this run: " + "; ".join(failures))
    images = options.into / "docs" / "images"
    images.mkdir(parents=True, exist_ok=True)
    plots.speed_ups([o for o in against_fastest(run) if o.record["featured"]], images / "speed-ups.png")
    plots.sweep([record for record in run["cases"] if record["group"] == "sweep"], images / "sweep.png")
    (images.parent / "performance.md").write_text(page(run), "utf-8")
    results.save(run, images.parent / "results.json")
    marked = re.compile(r"(<!-- headline -->\n).*?(<!-- /headline -->)", re.DOTALL)
    readme = (ROOT / "README.md").read_text("utf-8")
    readme = marked.sub(lambda match: f"{match[1]}{headline(run)}\n{match[2]}", readme)
    (options.into / "README.md").write_text(readme, "utf-8")


if __name__ == "__main__":
    main()
