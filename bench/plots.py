"""The report's two plots."""

from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, NullFormatter

from . import results
from .contenders import CONTENDERS


def speed_ups(outcomes, file):
    figure = Figure(figsize=(10, 1.2 + 0.25 * len(outcomes)), layout="constrained")
    axes, places, ratios = figure.subplots(), range(len(outcomes)), [outcome.ratio for outcome in outcomes]
    colours = ["tab:blue" if ratio >= 1 else "tab:orange" for ratio in ratios]
    axes.barh(places, [ratio - 1 for ratio in ratios], left=1, color=colours)
    for place, ratio in enumerate(ratios):
        axes.text(max(ratio, 1) * 1.04, place, f"{ratio:.1f}", va="center", fontsize=8)
    axes.set_yticks(places, [outcome.record["name"] for outcome in outcomes], fontsize=8)
    axes.set(xscale="log", xlabel="the fastest peer's time over ours")
    axes.set_xticks([0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200])
    axes.set(xlim=(0.8 * min(1, *ratios), 1.4 * max(1, *ratios)), ylim=(len(outcomes), -1))
    axes.xaxis.set(major_formatter=FormatStrFormatter("%g"), minor_formatter=NullFormatter())
    axes.axvline(1, color="black", linewidth=0.8)
    figure.savefig(file, dpi=90)


def sweep(records, file):
    ops = list(dict.fromkeys(record["op"] for record in records))
    figure = Figure(figsize=(5 * len(ops), 4.2), layout="constrained")
    for axes, op in zip(figure.subplots(1, len(ops), sharey=True, squeeze=False)[0], ops, strict=True):
        for place, (name, (title, _)) in enumerate(CONTENDERS.items()):
            timed = [record for record in records if record["op"] == op and name in record["turns"]]
            if timed and name != "baseline":
                sizes = [record["elements"] for record in timed]
                speeds = [1e-9 * record["elements"] / results.seconds(record, name) for record in timed]
                colour, width = ("black", 2) if name == "ours" else (f"C{place}", 1)
                axes.loglog(sizes, speeds, marker=".", label=title, color=colour, linewidth=width)
        axes.set(title=op, xlabel="float32 elements")
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("elements per nanosecond (higher is better)")
    figure.axes[-1].legend(fontsize=8, loc="lower right")
    figure.savefig(file, dpi=90)
