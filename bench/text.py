"""Figures and tables as text."""

from .results import NOISY


def duration(seconds):
    unit, scale = next((u, s) for u, s in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= s or u == "µs")
    return f"{float(f'{seconds / scale:.3g}'):g} {unit}"


def times(ratio):
    return f"{ratio:.{3 if ratio < 0.1 else 2 if ratio < 10 else 0}f}x"


def spread(share):
    return "" if share is None else f"±{share:.0%}" + " noisy" * (share > NOISY)


def mebibytes(count):
    return f"{count / 2**20:.0f} MiB"


def plain_table(header, rows):
    rows = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def markdown_table(header, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows))
