"""Print how far each ratio moved between two saved runs."""

import argparse
import statistics
from pathlib import Path

from . import results
from .text import plain_table, times


def _ratios(run):
    return {
        (o.record["group"], o.record["name"], o.goal["label"]): o.ratio for o in results.all_outcomes(run)
    }


def comparison(first, second):
    before, after = _ratios(first), _ratios(second)
    # The larger over the smaller, so that the order of the runs does not matter.
    moves = {
        key: max(before[key] / after[key], after[key] / before[key]) - 1 for key in before if key in after
    }
    if not moves:
        return "The runs have no ratio in common."
    order = sorted(moves, key=moves.get, reverse=True)
    rows = [[*key, times(before[key]), times(after[key]), f"{moves[key]:.0%}"] for key in order]
    median, worst = statistics.median(moves.values()), moves[order[0]]
    table = plain_table(["group", "case", "against", "first", "second", "moved"], rows)
    return f"{table}\n\nOf {len(moves)} ratios, the median moved {median:.0%} and the worst {worst:.0%}."


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.compare", description=__doc__)
    parser.add_argument("runs", nargs=2, type=Path, metavar="RUN")
    print(comparison(*map(results.load, parser.parse_args().runs)))


if __name__ == "__main__":
    main()
