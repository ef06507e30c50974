"""Saved runs, and the ratios in them."""

import json
import statistics
import sys
from typing import NamedTuple

import numpy as np

from .calls import contender_of
from .contenders import PEERS

FORMAT = 2
#: A case with a larger spread is run again, up to so many times in all.
NOISY, MOST_ATTEMPTS = 0.15, 4


class Outcome(NamedTuple):
    """How one goal of one case came out."""

    record: dict
    goal: dict
    rival: str
    ours: float
    theirs: float
    ratio: float
    #: Half the interquartile range of the rounds' ratios, as a share of `ratio`. None after one round.
    spread: float | None

    @property
    def holds(self):
        return self.goal["target"] is None or self.ratio >= self.goal["target"]

    @property
    def is_noisy(self):
        return self.spread is not None and self.spread > NOISY

    @property
    def against_peers(self):
        return any(contender_of(entry) in PEERS for entry in self.goal["against"])


def save(run, file):
    """One line a case, so that a committed run can be searched."""

    def compact(value):
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False)

    head = compact({key: value for key, value in run.items() if key != "cases"})[:-1]
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_suffix(".draft")
    draft.write_text(head + ',"cases":[\n' + ",\n".join(map(compact, run["cases"])) + "\n]}\n", "utf-8")
    draft.replace(file)


def load(file):
    run = json.loads(file.read_text("utf-8")) if file.exists() else {}
    if run.get("format") != FORMAT:
        sys.exit(f"{file} holds no run of this version of the benchmarks.")
    return run


def seconds(record, entry):
    turns = record["turns"][entry]
    return statistics.fmean(turns) if record["group"] == "programs" else statistics.median(turns)


def _against(record, goal, rival):
    ours, theirs = seconds(record, goal["ours"]), seconds(record, rival)
    # Turns of the same round met the same machine, so its drift cancels in their ratio.
    ratios = [b / a for a, b in zip(record["turns"][goal["ours"]], record["turns"][rival], strict=False)]
    low, middle, high = np.quantile(ratios, (0.25, 0.5, 0.75)).tolist()
    ratio = middle if ratios[1:] and record["group"] != "programs" else theirs / ours
    return Outcome(record, goal, rival, ours, theirs, ratio, (high - low) / 2 / ratio if ratios[1:] else None)


def outcomes(record):
    """Each goal that both sides have a time for, against its quickest rival."""
    found = []
    for goal in record["goals"]:
        rivals = [entry for entry in goal["against"] if entry in record["turns"]]
        if rivals and goal["ours"] in record["turns"]:
            found.append(min((_against(record, goal, rival) for rival in rivals), key=lambda o: o.ratio))
    return found


def all_outcomes(run):
    return [outcome for record in run["cases"] for outcome in outcomes(record)]


def against_fastest(records):
    """Each case's own call against its fastest peer."""
    found = []
    for record in records:
        ours = record["goals"][0]["ours"]
        raced = [o for o in outcomes(record) if o.against_peers and o.goal["ours"] == ours]
        found += [min(raced, key=lambda outcome: outcome.ratio)] if raced else []
    return found


def geometric_mean(found):
    return statistics.geometric_mean(outcome.ratio for outcome in found)


def our_failures(records):
    return [
        f"{record['name']}: {entry} {problem}"
        for record in records
        for entry, problem in record["problems"].items()
        if contender_of(entry) == "ours" and problem != "not offered"
    ]
