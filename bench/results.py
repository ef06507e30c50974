"""Reading one run's results."""

import statistics
from collections import defaultdict

from . import cases
from .contenders import PEERS


class Results:
    def __init__(self, data):
        self.data = data
        self._entries = defaultdict(list)
        for entry in data["times"]:
            self._entries[entry["case"], entry["contender"], entry["mode"], entry["threads"]].append(entry)
        self.cases = [case for case in cases.chosen(smoke=data["smoke"]) if self.time(case, "ours")]

    def _rounds(self, case, contender, mode, threads):
        return self._entries.get((case.name, contender, mode, threads), [])

    def time(self, case, contender, mode="allocating", threads=None):
        """The median over rounds of each round's median, in seconds; None if there is none."""
        rounds = [entry for entry in self._rounds(case, contender, mode, threads) if "problem" not in entry]
        return statistics.median(entry["median"] for entry in rounds) if rounds else None

    def spread(self, case, contender):
        """Half the range from the lowest first quartile to the highest third, relative to the median."""
        rounds = self._rounds(case, contender, "allocating", None)
        width = max(entry["q3"] for entry in rounds) - min(entry["q1"] for entry in rounds)
        return width / 2 / self.time(case, contender)

    def limit(self, case):
        """(our time with `out=`, the streaming limit) from the round with the median ratio, or None."""
        pairs = [entry["limit"] for entry in self._rounds(case, "ours", "out", None) if "limit" in entry]
        return sorted(pairs, key=lambda pair: pair[0] / pair[1])[len(pairs) // 2] if pairs else None

    def problem(self, case, contender):
        """Why a contender has no time."""
        if contender in self.data["missing"]:
            return "missing"
        return next(
            (entry.get("problem") for entry in self._rounds(case, contender, "allocating", None)), None
        )

    def fastest(self, case, mode="allocating", threads=None):
        """(the quickest peer, its time over ours), or (None, None)."""
        times = {peer: time for peer in PEERS if (time := self.time(case, peer, mode, threads))}
        ours = self.time(case, "ours", mode, threads)
        peer = min(times, key=times.get, default=None)
        return (peer, times[peer] / ours) if peer and ours else (None, None)

    def against_target(self, case):
        """(peer, ratio) for the peer that the case's target is set against."""
        if case.rival and (time := self.time(case, case.rival)):
            return case.rival, time / self.time(case, "ours")
        return self.fastest(case)

    def group(self, name):
        return [case for case in self.cases if case.group == name]
