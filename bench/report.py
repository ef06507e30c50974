"""Turn a run into docs/performance.md, its plots, and the README's headline table."""

import argparse
import json
import re
from pathlib import Path

from .checking import RESULTS
from .contenders import CONTENDERS, PEERS
from .results import Results

ROOT = Path(__file__).parent.parent
LIMIT_TARGET, MEMORY_TARGET, GROWTH_TARGET = 1.15, 0.05, 11
HEADLINES = (
    "copysign 2^24",
    "copysign_grad 2^24",
    "index_select_strided_grad (2^22, 4) axis 1",
    "index_select_grad (50257, 768), 16,384 rows",
    "softmax (8, 12, 512, 512)",
    "softmax (8, 12, 512, 512) causal",
    "softmax_grad (8, 12, 512, 512)",
    "cross_entropy_and_grad (2048, 32000)",
    "rnnt_grad (8, 200, 51, 500)",
    "rnnt_loss_and_grad (8, 200, 51, 500)",
)


def duration(seconds):
    if seconds is None:
        return "-"
    unit, scale = next((u, s) for u, s in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= s or u == "µs")
    return f"{float(f'{seconds / scale:.3g}'):g} {unit}"


def times(ratio):
    return "-" if ratio is None else f"{ratio:.{2 if ratio < 10 else 0}f}x"


def verdict(text, holds):
    return text if holds else f"**{text}, missed**"


def title(contender):
    return CONTENDERS[contender][0] if contender else "-"


def named(case):
    return f"`{case.op}`{case.name.removeprefix(case.op)}"


def table(header, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows))


def race(results, chosen):
    def cell(case, contender):
        if (seconds := results.time(case, contender)) is None:
            return results.problem(case, contender) or "-"
        return f"{duration(seconds)} ±{results.spread(case, contender):.0%}"

    def row(case):
        peer, ratio = results.against_target(case)
        outcome = "-" if ratio is None else verdict(times(ratio), ratio >= case.target)
        if peer != results.fastest(case)[0]:
            outcome += f" {title(peer)}; {times(results.fastest(case)[1])} the fastest"
        return [named(case), *(cell(case, name) for name in ("ours", *PEERS)), outcome, f"{case.target:g}"]

    return table(["Case", "Ours", *map(title, PEERS), "Speed-up", "Target"], map(row, chosen))


def out_and_one_thread(results):
    def row(case):
        cells = [named(case)]
        for mode, threads in (("out", None), ("allocating", 1)):
            peer, ratio = results.fastest(case, mode, threads)
            cells += [
                duration(results.time(case, "ours", mode, threads)),
                f"{times(ratio)} {title(peer)}" if peer else "-",
            ]
        return cells

    header = ["Case", "Ours, `out=`", "Against the fastest `out=`", "Ours, one thread", "Against the fastest"]
    return table(header, map(row, results.group("targets")))


def limits(results):
    def row(case):
        ours, limit = results.limit(case)
        ratio = times(ours / limit)
        # Below this the Python call is the cost, not the bytes.
        outcome = verdict(ratio, ours / limit <= LIMIT_TARGET) if limit > 5e-6 else f"{ratio} (call overhead)"
        return [named(case), duration(ours), duration(limit), f"{limit / ours:.0%}", outcome]

    chosen = [case for case in results.cases if results.limit(case)]
    return table(
        ["Case", "Ours, `out=`", "Limit", "Share of the limit", "Ours over the limit"], map(row, chosen)
    )


def log_softmax_alone(results):
    def row(case):
        ours, alone = results.time(case, "ours"), results.time(case, "torch", "log_softmax")
        return [named(case), duration(ours), duration(alone), times(alone / ours)]

    chosen = [case for case in results.cases if results.time(case, "torch", "log_softmax")]
    return table(
        ["Case", "Ours, loss and gradient", "`torch.log_softmax` alone", "Speed-up"], map(row, chosen)
    )


def memory(results):
    worst = {}
    for case in results.cases:
        for mode, share in results.data.get("memory", {}).get(case.name, {}).items():
            key = (case.op, mode, case.label if case.op == "rnnt_loss_and_grad" else "")
            worst[key] = max(worst.get(key, (-1, "")), (share, named(case)))
    rows = [[name, mode, f"{share:.1%}"] for (_, mode, _), (share, name) in worst.items()]
    return table(["Each op's worst case", "Call", "Extra memory"], rows)


def start_up(results):
    seconds = results.data.get("start_up", {})

    def row(label):
        if label in ("import numba", "import torch"):
            return [f"`{label}`", duration(seconds[label]), "", ""]
        is_import = label == "import numba_kernels"
        base, most = ("import numba", 1.15) if is_import else ("import torch", 3 if "cold" in label else 1)
        ratio = seconds[label] / seconds[base] if base in seconds else None
        outcome = "missing" if ratio is None else verdict(times(ratio), ratio <= most)
        return [f"`{label}`" if is_import else label, duration(seconds[label]), outcome, f"{most}x `{base}`"]

    return table(["Process", "Time", "Ratio", "At most"], map(row, seconds))


def growth(results):
    sizes = {(case.op, case.elements): results.time(case, "ours") for case in results.group("sweep")}
    ratios = {op: sizes[op, n] / sizes[op, n // 10] for op, n in sizes if n == 10**8}
    return ", ".join(f"`{op}` {verdict(f'{r:.1f}x', r <= GROWTH_TARGET)}" for op, r in ratios.items())


def machine(results):
    info = results.data["machine"]
    return f"{info['cpu']['count']} cores of an {info['cpu']['brand_raw']} ({results.data['vectors']})"


def _sweep_losses(results):
    raced = [(ratio, case) for case in results.group("sweep") if (ratio := results.fastest(case)[1])]
    if not (lost := [(ratio, case.elements) for ratio, case in raced if ratio < 1]):
        return ""
    ratios, sizes = zip(*lost, strict=True)
    return (
        f" In a sweep over sizes, a peer wins {len(lost)} of {len(raced)} points, all of {max(sizes):,}"
        f" elements or fewer; the worst is {times(min(ratios))}."
    )


def headline(results):
    """The headline cases, and every case that a peer wins."""
    rows, ratios = [], []
    for case in results.cases:
        peer, ratio = results.fastest(case)
        if case.group == "sweep" or ratio is None:
            continue
        ratios.append(ratio)
        if case.name in HEADLINES or ratio < 1:
            peer_time = f"{title(peer)}, {duration(results.time(case, peer))}"
            rows.append([named(case), duration(results.time(case, "ours")), peer_time, times(ratio)])
    lost = sum(ratio < 1 for ratio in ratios)
    losses = f"Of the {len(ratios)} cases, a peer wins " + (f"the {lost} below 1x here." if lost else "none.")
    method = f"float32 unless stated, allocation included, on {machine(results)}. {losses}"
    return (
        table(["Case", "Ours", "Fastest peer", "Speed-up"], rows) + "\n\n" + method + _sweep_losses(results)
    )


def summary(results):
    """What a run prints."""
    missing = ", ".join(map(title, results.data["missing"])) or "none"
    parts = [race(results, results.cases), limits(results), log_softmax_alone(results)]
    parts += [memory(results), start_up(results)] if "start_up" in results.data else []
    return "\n\n".join([*parts, f"Missing peers: {missing}."])


def page(results):
    data = results.data
    fields = {
        "machine": "{}, {system}, Python {python_version}".format(machine(results), **data["machine"]),
        "versions": ", ".join(f"{package} {version}" for package, version in data["versions"].items()),
        "date": data["date"],
        "rounds": data["rounds"],
        "warm_up": data["warm_up"],
        **{group: race(results, results.group(group)) for group in ("targets", "dtypes", "neighbours")},
    }
    for section in (out_and_one_thread, limits, log_softmax_alone, memory, start_up, growth):
        fields[section.__name__] = section(results)
    return (Path(__file__).parent / "performance.template.md").read_text("utf-8").format(**fields)


def main():
    from . import plots

    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=RESULTS / "latest.json")
    parser.add_argument("--into", type=Path, default=ROOT, help="where README.md and docs/ are written")
    options = parser.parse_args()
    results = Results(json.loads(options.results.read_text()))
    if "start_up" not in results.data or (len(results.group("sweep")) < 30 and options.into == ROOT):
        parser.error("the manual takes a full run: `make bench` with no OP")
    images = options.into / "docs" / "images"
    images.mkdir(parents=True, exist_ok=True)
    plots.speed_ups(results, images / "speed-ups.png")
    plots.sweep(results, images / "sweep.png")
    (images.parent / "performance.md").write_text(page(results), "utf-8")
    marked = re.compile(r"(<!-- headline -->\n).*?(<!-- /headline -->)", re.DOTALL)
    readme = (ROOT / "README.md").read_text("utf-8")
    readme = marked.sub(lambda match: f"{match[1]}{headline(results)}\n{match[2]}", readme)
    (options.into / "README.md").write_text(readme, "utf-8")


if __name__ == "__main__":
    main()
