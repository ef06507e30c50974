"""The benchmark harness's judgement, on made-up times."""

import sys
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from bench import cases, checking, compare, report, results, text
from bench.calls import Unusable
from bench.case import FASTEST
from bench.cases import unseen
from bench.pool import TUNED_ALLOCATOR, Pool
from bench.race import Rules, _worth_a_turn, race, until_steady


def record(group="targets", **turns):
    return {"name": "case", "group": group, "goals": [asdict(FASTEST)], "turns": turns}


def test_drift_cancels_in_the_ratio_to_the_fastest_peer():
    (outcome,) = results.outcomes(record(ours=[1, 2, 4], torch=[3, 6, 12], numpy=[9]))
    assert (outcome.rival, outcome.ratio, outcome.spread) == ("torch", 3, 0)


def test_a_stall_counts_in_a_program():
    (outcome,) = results.outcomes(record("programs", ours=[1, 1, 10], numpy=[2, 2, 2]))
    assert outcome.ratio == 0.5
    assert not outcome.holds


@pytest.mark.parametrize(("most", "attempts", "ratio", "mark"), [(4, 3, 2, "±0%"), (2, 2, 9, "±50% noisy")])
def test_a_noisy_case_runs_again_up_to_a_limit_and_is_then_marked(most, attempts, ratio, mark):
    theirs = iter([[1, 5, 9], [0, 9, 18], [2, 2, 2], [3, 3, 3]])
    until_steady(raced := record(), lambda: {"ours": [1, 1, 1], "torch": next(theirs)}, most)
    (outcome,) = results.outcomes(raced)
    assert (raced["attempts"], outcome.ratio, text.spread(outcome.spread)) == (attempts, ratio, mark)


def test_one_slow_turn_puts_no_peer_out_of_the_race():
    def goes_on(*turns):
        return _worth_a_turn("numpy", [FASTEST], {"ours": [0.01], "jax": [0.09], "numpy": list(turns)})

    assert goes_on(0.3)
    assert goes_on(0.3, 0.02)
    assert not goes_on(0.3, 0.3)


def test_a_move_is_the_same_in_either_direction():
    runs = [{"cases": [record(ours=[1], torch=[seconds])]} for seconds in (2, 3)]
    assert all("the worst 50%" in compare.comparison(*pair) for pair in (runs, runs[::-1]))


def test_the_seed_decides_the_random_cases():
    def names(seed, group):
        return [case.name for case in cases.chosen(cases.Catalogue(seed), groups=[group])]

    for group in ("layouts", "neighbours"):
        assert names(1, group) == names(1, group) != names(2, group)


def test_a_wrong_result_is_caught_beside_infinities():
    (case,) = cases.chosen(cases.Catalogue(), ["log_softmax"], ["small"], ["causal"])
    x, _ = arguments = case.arguments()
    answer = checking.answer(case, arguments, case.options)
    masked = np.where(case.options["where"], x, -np.inf)
    right = masked - np.log(np.exp(masked).sum(-1, keepdims=True))
    assert checking.is_right(case, answer, right)
    assert not any(checking.is_right(case, answer, wrong) for wrong in (masked, right * np.nan, right.T))


def test_a_lost_worker_is_reported_and_replaced():
    with closing(Pool(cases.Catalogue(smoke=True))) as pool:
        pool.worker("numpy", "timing").process.kill()
        with pytest.raises(Unusable, match="crashed"):
            pool.worker("numpy", "timing").ask("forget")
        assert pool.worker("numpy", "timing").ask("forget") is None


def test_a_peer_that_was_timed_once_meets_our_median():
    (outcome,) = results.outcomes(record(ours=[9, 2, 1], torch=[8]))
    assert (outcome.ratio, outcome.spread) == (4, None)


def test_both_allocators_are_summed_up_over_the_same_cases():
    alone = {**record(ours=[1], torch=[100]), "name": "another"}
    records = [alone, record("neighbours", ours=[1], torch=[4]), record("tuned", ours=[1], torch=[2])]
    both = report.under_both_allocators(results.against_fastest(records))
    assert [[outcome.ratio for outcome in found] for found in both] == [[4], [2]]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_only_the_tuned_worker_starts_with_the_tuned_allocator():
    with closing(Pool(cases.Catalogue(smoke=True))) as pool:
        for purpose in ("tuned", "timing"):
            (worker := pool.worker("numpy", purpose)).ask("forget")
            at_start = Path(f"/proc/{worker.process.pid}/environ").read_bytes().split(b"\0")
            found = [f"{name}={value}".encode() in at_start for name, value in TUNED_ALLOCATOR.items()]
            assert found == [purpose == "tuned"] * 3


def test_no_unseen_shape_repeats():
    shapes = [unseen.CHECKED, *unseen.shapes()]
    assert len(set(shapes)) == len(shapes) > 2000


def test_a_layout_that_needs_no_copy_is_still_raced():
    catalogue = cases.Catalogue()
    (case,) = cases.chosen(catalogue, ["softmax"], ["layouts"], ["(20000, 2, 17)"])
    with closing(Pool(catalogue)) as pool:
        raced = race(case, pool, Rules(["ours", "numpy"], rounds=1, warm_up=0, quick=True, smoke=True))
    assert raced["problems"]["ours/copied"] == "not offered"
    assert [outcome.rival for outcome in results.outcomes(raced)] == ["numpy"]
