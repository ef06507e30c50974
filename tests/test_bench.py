"""The benchmark harness's judgement, on made-up times."""

from contextlib import closing
from dataclasses import asdict

import numpy as np
import pytest

from bench import cases, checking, compare, results
from bench.calls import Unusable
from bench.case import FASTEST
from bench.pool import Pool


def record(group="targets", **turns):
    return {"name": "case", "group": group, "goals": [asdict(FASTEST)], "turns": turns}


def test_drift_cancels_in_the_ratio_to_the_fastest_peer():
    (outcome,) = results.outcomes(record(ours=[1, 2, 4], torch=[3, 6, 12], numpy=[9]))
    assert (outcome.rival, outcome.ratio, outcome.spread) == ("torch", 3, 0)


def test_a_stall_counts_in_a_program():
    (outcome,) = results.outcomes(record("programs", ours=[1, 1, 10], numpy=[2, 2, 2]))
    assert outcome.ratio == 0.5
    assert not outcome.holds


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
