"""Racing one case: check every entry, then let them take short turns."""

import sys
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass

from . import checking, programs, results
from .calls import SERIAL_GROUPS, Unusable, contender_of, mode_of, options_of
from .case import Goal
from .cases import TUNED
from .contenders import COMPILERS, OURS
from .pool import LONG_PATIENCE

#: Seconds of samples in a turn. A program's mean needs long enough to meet its rare stalls.
TURN_SECONDS = {"programs": 0.2, "small": 0.01, "layouts": 0.01, None: 0.03}
#: A peer that twice takes this many times as long as another is not timed again, if its calls are long.
HOPELESS, LONG_CALL = 2.5, 0.005
#: A peer's call this slow is timed once. Unless it compiles, that is the run that is checked.
SLOW_CALL = 2.0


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
    return (*case.goals, Goal("baseline", (ours.replace("ours", "baseline"),), case.of_baseline, ours))


def _purpose(case, name):
    if case.group in TUNED:
        return "tuned"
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


def _rounded(seconds):
    return float(f"{seconds:.4g}")


def _check(case, workers, answers, problems):
    """The turns so far of each entry that gave the right answer. There are none if ours lacks the op."""
    turns = {}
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
                seconds = workers[contender_of(entry)].ask("check", entry, answer) or 0
                counts = seconds > SLOW_CALL and contender_of(entry) not in COMPILERS
                turns[entry] = [_rounded(seconds)] * counts
        except Unusable as error:
            problems[entry] = str(error)
            if entry == case.goals[0].ours and str(error) == "not offered":
                return {}
    for worker in workers.values():
        with suppress(Unusable):
            worker.ask("settle")
    return turns


def _worth_a_turn(entry, goals, turns):
    if not turns[entry] or contender_of(entry) in OURS:
        return True
    if (best := min(turns[entry])) > SLOW_CALL:
        return False
    if len(turns[entry]) < 2:  # one stall in its page faults must not put the quickest peer out of the race
        return True
    fields = [goal.against for goal in goals if entry in goal.against]
    leaders = [min(min(turns[rival]) for rival in field if turns.get(rival)) for field in fields]
    return best < max(LONG_CALL, HOPELESS * max(leaders))


def _take_turns(case, goals, turns, workers, rules, problems):
    seconds = 0.001 if rules.smoke else TURN_SECONDS.get(case.group, TURN_SECONDS[None])
    warm_up = rules.warm_up / 4 if case.group in SERIAL_GROUPS else rules.warm_up  # no threads to wake
    timing = warm_up, seconds, case.group == "programs"
    entries = list(turns)
    for number in range(rules.rounds):
        # Back and forth, so that a steady drift favours nobody.
        for entry in entries[:: -1 if number % 2 else 1]:
            try:
                if entry in turns and _worth_a_turn(entry, goals, turns):
                    turns[entry].append(_rounded(workers[contender_of(entry)].ask("turn", entry, *timing)))
            except Unusable as error:
                problems[entry] = str(error)
                del turns[entry]
    return {entry: own for entry, own in turns.items() if own}


def until_steady(record, take_turns, most_attempts):
    """Add the turns of the first attempt that is not noisy, or else of the last. The ratio has no say."""
    for attempt in range(1, most_attempts + 1):
        record |= {"turns": take_turns(), "attempts": attempt}
        if not any(outcome.is_noisy for outcome in results.outcomes(record)):
            return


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
    record |= {"goals": list(map(asdict, goals)), "problems": problems}
    with _loading(case, workers):
        answers = _answers(case, entries)
        checked = _check(case, workers, answers, problems)

        def take_turns():
            so_far = {entry: list(turns) for entry, turns in checked.items() if entry not in problems}
            return _take_turns(case, goals, so_far, workers, rules, problems)

        with programs.busy_process() if case.setting == programs.BUSY else nullcontext():
            until_steady(record, take_turns, 1 if rules.smoke else results.MOST_ATTEMPTS)
        plain = [entry for entry in record["turns"] if mode_of(entry) in ("", "unfused")]
        if case.idle:
            with suppress(Unusable):
                record["idle"] = {name: round(workers[name].ask("idle", name), 6) for name in plain}
    if case.memory and not rules.quick and sys.platform == "linux":
        fastest = [outcome.rival for outcome in results.against_fastest([record])]
        weighed = [entry for entry in plain if entry in (*OURS, *fastest)]
        record["memory"] = _memory(case, pool, {entry: answers[entry] for entry in weighed})
    return record
