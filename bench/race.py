"""Racing one case: check every entry, then let them take short turns."""

import sys
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass

from . import checking, programs
from .calls import Unusable, contender_of, mode_of, options_of
from .case import Goal
from .contenders import OURS
from .pool import LONG_PATIENCE

#: Seconds of samples in a turn. A program's mean needs long enough to meet its rare stalls.
TURN_SECONDS = {"programs": 0.25, "small": 0.015, "layouts": 0.015, None: 0.05}
#: A peer that takes this many times as long as another is not timed again, if its calls are long.
HOPELESS, LONG_CALL = 4, 0.005
#: A call this slow gets two turns.
SLOW_CALL = 1.0


@dataclass(frozen=True)
class Rules:
    contenders: list[str]
    rounds: int
    warm_up: float
    quick: bool
    smoke: bool


def _goals(case, contenders):
    if "baseline" not in contenders:
        return case.goals
    ours = case.goals[0].ours
    return (*case.goals, Goal("baseline", (ours.replace("ours", "baseline"),), 1, ours))


def _purpose(case, name):
    needs_torch = case.op.startswith("torch_") or "PyTorch" in (case.setting or "")
    return "torch" if needs_torch and name in OURS else "timing"


@contextmanager
def _loading(case, workers):
    """Have the workers build the inputs, all at once, and drop them after. The caller takes their replies."""
    for worker in workers.values():
        worker.send("load", case.key)
    try:
        yield
    finally:
        for worker in workers.values():
            worker.send("forget")
    for worker in workers.values():
        with suppress(Unusable):
            worker.receive()


def _answers(case, entries):
    arguments = case.arguments()
    full = checking.answer(case, arguments, case.options)
    return {
        entry: full if options_of(case, entry) is case.options else checking.answer(case, arguments, {})
        for entry in entries
    }


def _check(workers, answers, problems):
    """The entries that gave the right answer. There are none if ours lacks the op."""
    for name, worker in workers.items():
        try:
            worker.receive(LONG_PATIENCE)
        except Unusable as error:
            problems.update({entry: str(error) for entry in answers if contender_of(entry) == name})
    for entry, answer in answers.items():
        try:
            if answer is None:
                raise Unusable("not offered")
            if entry not in problems:
                workers[contender_of(entry)].ask("check", entry, answer)
        except Unusable as error:
            problems[entry] = str(error)
            if contender_of(entry) == "ours" and str(error) == "not offered":
                return []
    for worker in workers.values():
        with suppress(Unusable):
            worker.ask("settle")
    return [entry for entry in answers if entry not in problems]


def _worth_a_turn(entry, goals, turns):
    if not turns[entry] or contender_of(entry) in OURS:
        return True
    if (best := min(turns[entry])) > SLOW_CALL and len(turns[entry]) >= 2:
        return False
    fields = [goal.against for goal in goals if entry in goal.against]
    leaders = [min(min(turns[rival]) for rival in field if turns.get(rival)) for field in fields]
    return best < max(LONG_CALL, HOPELESS * max(leaders))


def _take_turns(case, goals, entries, workers, rules, problems):
    seconds = 0.001 if rules.smoke else TURN_SECONDS.get(case.group, TURN_SECONDS[None])
    timing = rules.warm_up, seconds, case.group == "programs"
    turns = {entry: [] for entry in entries}
    for number in range(rules.rounds):
        # Back and forth, so that a steady drift favours nobody.
        for entry in entries[:: -1 if number % 2 else 1]:
            try:
                if entry in turns and _worth_a_turn(entry, goals, turns):
                    turns[entry].append(
                        float(f"{workers[contender_of(entry)].ask('turn', entry, *timing):.4g}")
                    )
            except Unusable as error:
                problems[entry] = str(error)
                del turns[entry]
    return turns


def _memory(case, pool, answers):
    peaks = {}
    for name, answer in answers.items():
        worker = pool.worker(contender_of(name), "memory")
        with _loading(case, {name: worker}), suppress(Unusable):
            worker.receive(LONG_PATIENCE)
            worker.ask("check", name, answer)
            peaks[name] = worker.ask("memory", name)
    return peaks


def race(case, pool, rules):
    """The case's record: all that `results.py` needs, as JSON."""
    goals, problems = _goals(case, rules.contenders), {}
    named = dict.fromkeys(entry for goal in goals for entry in (goal.ours, *goal.against))
    entries = [entry for entry in named if contender_of(entry) in rules.contenders]
    workers = {name: pool.worker(name, _purpose(case, name)) for name in map(contender_of, entries)}
    record = {key: getattr(case, key) for key in ("op", "name", "group", "featured", "elements")}
    with _loading(case, workers):
        answers = _answers(case, entries)
        entries = _check(workers, answers, problems)
        with programs.busy_process() if case.setting == programs.BUSY else nullcontext():
            turns = _take_turns(case, goals, entries, workers, rules, problems)
        plain = [entry for entry in turns if mode_of(entry) in ("", "unfused")]
        if case.idle:
            with suppress(Unusable):
                record["idle"] = {name: round(workers[name].ask("idle", name), 6) for name in plain}
    if case.memory and not rules.quick and sys.platform == "linux":
        record["memory"] = _memory(case, pool, {name: answers[name] for name in plain})
    return {**record, "goals": list(map(asdict, goals)), "turns": turns, "problems": problems}
