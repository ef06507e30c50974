"""The report's two plots."""

from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter

from .contenders import CONTENDERS, PEERS


def speed_ups(results, file):
    raced = [(case, results.against_target(case)[1]) for case in results.group("targets")]
    raced = [(case, ratio) for case, ratio in raced if ratio]
    figure = Figure(figsize=(10, 1.5 + 0.2 * len(raced)), layout="constrained")
    axes, places = figure.subplots(), range(len(raced))
    colours = ["tab:blue" if ratio >= case.target else "tab:orange" for case, ratio in raced]
    axes.barh(places, [ratio - 1 for _, ratio in raced], left=1, color=colours)
    axes.plot([case.target for case, _ in raced], places, "k|", markersize=10, label="target")
    for place, (case, ratio) in enumerate(raced):
        axes.text(max(ratio, case.target) * 1.05, place, f"{ratio:.1f}", va="center", fontsize=8)
    axes.set_yticks(places, [case.name for case, _ in raced], fontsize=8)
    axes.set(xscale="log", ylim=(len(raced), -1), xlabel="the peer's time over ours (orange: below target)")
    axes.set_xticks([1, 2, 5, 10, 20, 50, 100, 200])
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.legend(loc="upper right")
    figure.savefig(file, dpi=90)


def sweep(results, file):
    ops = list(dict.fromkeys(case.op for case in results.group("sweep")))
    figure = Figure(figsize=(4.2 * len(ops), 4.2), layout="constrained")
    lines = [
        ("ours", None, {"color": "black", "linewidth": 2}),
        ("ours", 1, {"color": "black", "linestyle": ":"}),
    ]
    lines += [(peer, None, {"color": f"C{place}", "linewidth": 1}) for place, peer in enumerate(PEERS)]
    for axes, op in zip(figure.subplots(1, len(ops), sharey=True, squeeze=False)[0], ops, strict=True):
        chosen = [case for case in results.group("sweep") if case.op == op]
        for contender, threads, style in lines:
            points = [(case.elements, results.time(case, contender, threads=threads)) for case in chosen]
            points = [(elements, 1e-9 * elements / seconds) for elements, seconds in points if seconds]
            if points:
                label = CONTENDERS[contender][0] + ", one thread" * bool(threads)
                axes.loglog(*zip(*points, strict=True), marker=".", label=label, **style)
        axes.set(title=op, xlabel="float32 elements")
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("elements per nanosecond (higher is better)")
    figure.axes[-1].legend(fontsize=8, loc="lower right")
    figure.savefig(file, dpi=90)
