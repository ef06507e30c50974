"""Turn a run into docs/performance.md, its plots, docs/results.json and the README's headline table."""

import argparse
import re
from pathlib import Path

from . import results
from .calls import contender_of, mode_of
from .case import FASTEST, PLAIN
from .cases import CORE_OPS, GROUPS, LARGE
from .checking import RESULTS
from .contenders import CONTENDERS, USUAL
from .pool import TUNED_ALLOCATOR
from .text import duration, markdown_table, mebibytes, spread, times

ROOT = Path(__file__).parent.parent
#: After the core kernels, the README has the first featured case of each of these ops that the run has.
HEADLINE_OPS = ("cross_entropy_and_grad", "rnnt_loss_and_grad", "ctc_loss_and_grad", "fuse")
HEADLINE_OPS += ("attention", "gpt2_block", "sinkhorn")
#: The goals that are summed up by themselves: (group, the goal's label) and what the page calls the ratio.
COMPARISONS = {
    ("core", "plain Numba"): "The core kernels against `numba_kernels.plain`",
    ("core_tuned", "plain Numba"): "The same with the tuned allocator",
    ("fuse", "NumPy"): "`fuse` against NumPy",
    ("fuse", "jax.jit"): "`fuse` against `jax.jit`",
    ("fuse", "torch.compile"): "`fuse` against `torch.compile`",
    ("stencils", "jax.jit"): "`fuse` on points, pixels and stencils against `jax.jit`",
    ("science", "NumPy"): "`fuse` on formulas from science against NumPy",
    ("science", "jax.jit"): "The same against `jax.jit`",
    ("small", "undecorated"): "`fuse` on (32, 10) against the undecorated function",
    ("features", "nk.softmax"): "A softmax written out and fused, against `nk.softmax`",
    ("small", "PyTorch"): "Arrays of about (32, 10) against PyTorch",
    ("small", "NumPy"): "Arrays of about (32, 10) against NumPy",
    ("targets", "out= against out="): "Large arrays with `out=` on both sides, against NumPy and PyTorch",
    ("limits", "streaming limit"): "`softmax_grad` against `copysign` of the same arrays, on one thread",
    ("limits", "the same along rows"): "`logsumexp` along axis 0 against axis 1, on one thread",
    ("programs", "our one thread"): "Our threads against one, between products or beside a busy process",
}
#: The page lists so many losses of each group.
WORST = 3
MODES = {"": "", "out": " `out=`", "fancy": " indexing", "copied": " after a copy"}
MODES["unfused"] = " with our unfused loss"


def title(entry):
    return CONTENDERS[contender_of(entry)][0] + MODES[mode_of(entry)]


def named(record):
    return f"`{record['op']}`{record['name'].removeprefix(record['op'])}"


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


def _within(outcomes, *groups):
    return [outcome for outcome in outcomes if outcome.record["group"] in groups]


def _summed_up(heading, by_title):
    def row(name, found):
        ratios = [outcome.ratio for outcome in found]
        figures = results.geometric_mean(found), min(ratios)
        return [name, str(len(ratios)), *map(times, figures), str(sum(ratio < 1 for ratio in ratios))]

    header = [heading, "Count", "Geometric mean", "Worst", "Below 1"]
    return markdown_table(header, [row(name, found) for name, found in by_title.items() if found])


def comparisons(run):
    by_title = {name: [] for name in COMPARISONS.values()}
    for outcome in results.all_outcomes(run):
        if name := COMPARISONS.get((outcome.record["group"], outcome.goal["label"])):
            by_title[name].append(outcome)
    return _summed_up("Comparison", by_title)


def under_both_allocators(raced):
    """(the default allocator's outcomes, the tuned one's), for the cases that have both."""
    default = {outcome.record["name"]: outcome for outcome in _within(raced, *LARGE)}
    tuned = [outcome for outcome in _within(raced, "tuned") if outcome.record["name"] in default]
    return [default[outcome.record["name"]] for outcome in tuned], tuned


def losses(raced):
    lost = sorted((outcome for outcome in raced if outcome.ratio < 1), key=lambda outcome: outcome.ratio)
    parts = [
        f"### {GROUPS[group]}\n\n{table(found[:WORST])}"
        for group in GROUPS
        if (found := _within(lost, group))
    ]
    return "\n\n".join(parts) or "No peer won a case in this run."


def machine(run):
    return "{cores} cores of {processor} ({vectors})".format(**run["machine"])


def _mean_and_losses(found):
    return f"{times(results.geometric_mean(found))}, with {sum(outcome.ratio < 1 for outcome in found)} lost"


def core_table(run, only_featured):
    """Each core kernel against the frameworks under both allocators, and against plain Numba."""
    by_key = {(o.record["group"], o.record["name"], o.goal["label"]): o for o in results.all_outcomes(run)}

    def ratio(group, record, goal, names_rival=True):
        if (outcome := by_key.get((group, record["name"], goal.label))) is None:
            return "-"
        rival = f" {title(outcome.rival)}" if names_rival else ""
        return f"{times(outcome.ratio)}{rival}" + " (noisy)" * outcome.is_noisy

    records = [r for r in run["cases"] if r["group"] == "core" and (r["featured"] or not only_featured)]
    header = [
        "Core kernel",
        "Ours",
        "Over the fastest framework",
        "The same, tuned allocator",
        "Over plain Numba",
    ]
    rows = [
        [
            named(record),
            duration(results.seconds(record, "ours")),
            ratio("core", record, FASTEST),
            ratio("core_tuned", record, FASTEST),
            ratio("core", record, PLAIN, names_rival=False),
        ]
        for record in sorted(records, key=lambda record: CORE_OPS.index(record["op"]))
    ]
    return markdown_table(header, rows)


def headline(run):
    raced = results.against_fastest(run["cases"])
    featured = [outcome for outcome in raced if outcome.record["featured"]]
    shown = [o for op in HEADLINE_OPS for o in [o for o in featured if o.record["op"] == op][:1]]
    sentences = [f"float32, allocation included, on {machine(run)}."]
    default, tuned = under_both_allocators(raced)
    if tuned:
        sentences.append(
            f"Over {len(tuned)} large cases the geometric mean is {_mean_and_losses(default)}. With an"
            f" allocator tuned to spare every contender its page faults, it is {_mean_and_losses(tuned)}."
        )
    rest = _within(raced, "small", "unseen", "layouts")
    sentences.append(f"Over {len(rest)} small arrays and awkward layouts it is {_mean_and_losses(rest)}.")
    return f"{core_table(run, only_featured=True)}\n\n{table(shown)}\n\n" + "\n".join(sentences)


def page(run):
    raced = results.against_fastest(run["cases"])
    featured = [outcome for outcome in raced if outcome.record["featured"]]
    fields = {
        **run,
        "machine": f"{machine(run)}, {run['machine']['system']}",
        "versions": ", ".join(f"{package} {version}" for package, version in run["versions"].items()),
        "overview": _summed_up("Cases", {name: _within(raced, group) for group, name in GROUPS.items()}),
        "allocators": _summed_up(
            "Allocator", dict(zip(("Default", "Tuned"), under_both_allocators(raced), strict=True))
        ),
        "tuning": " ".join(map("=".join, TUNED_ALLOCATOR.items())),
        "core": core_table(run, only_featured=False),
        "plain": table(_within(raced, "plain")),
        "noisy": f"{results.NOISY:.0%}",
        "attempts": results.MOST_ATTEMPTS,
        "repeated": sum(record["attempts"] > 1 for record in run["cases"]),
        "still_noisy": sum(any(o.is_noisy for o in results.outcomes(record)) for record in run["cases"]),
        "comparisons": comparisons(run),
        "programs": table(_within(featured, "programs")),
        "ops": table(_within(featured, *LARGE, "features"), memory=True),
        "formulas": table(_within(featured, "fuse", "gradients", "stencils", "science", "segments")),
        "losses": losses(raced),
        "worst": WORST,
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
    raced = results.against_fastest(run["cases"])
    partial = run["filters"] or run["quick"] or len(run["cases"]) < run["planned"] or not raced
    lacking = run["smoke"] or set(USUAL) - set(run["contenders"])
    if partial or (lacking and options.into.resolve() == ROOT.resolve()):
        parser.error("the manual takes a full run: `make bench` with no OP")
    if failures := results.our_failures(run["cases"]):
        parser.error("numba_kernels failed in this run: " + "; ".join(failures))
    images = options.into / "docs" / "images"
    images.mkdir(parents=True, exist_ok=True)
    plots.speed_ups(
        [o for o in raced if o.record["featured"] and o.record["group"] not in ("core", "core_tuned")],
        images / "speed-ups.png",
    )
    plots.sweep([record for record in run["cases"] if record["group"] == "sweep"], images / "sweep.png")
    (images.parent / "performance.md").write_text(page(run), "utf-8")
    results.save(run, images.parent / "results.json")
    marked = re.compile(r"(<!-- headline -->\n).*?(<!-- /headline -->)", re.DOTALL)
    readme = (ROOT / "README.md").read_text("utf-8")
    readme = marked.sub(lambda match: f"{match[1]}{headline(run)}\n{match[2]}", readme)
    (options.into / "README.md").write_text(readme, "utf-8")


if __name__ == "__main__":
    main()
