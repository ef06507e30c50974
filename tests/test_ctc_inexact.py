"""Aligning a transcript that is not exact: wildcards and optional groups."""

import itertools
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest

import numba_kernels as nk

from .support.numerics import assert_close, assert_same_bits
from .test_ctc import alone, batch, either_input, every_float
from .test_ctc_align import PANEL, check_that_a_large_batch_goes_in_groups, check_with_twin

both_modules = pytest.mark.parametrize("module", [nk, nk.reference], ids=["kernels", "twin"])


def every_path(frames, labels, groups):
    """(each frame's state, the skips taken) for every path. State 2u is the blank before label u."""
    skips, u = {}, 0
    for group, run in itertools.groupby(groups):
        length = len(list(run))
        if group:
            skips[2 * u] = 2 * (u + length)
        u += length
    last = 2 * len(labels)
    paths = [((state,), 0) for state in range(min(2, last + 1))]
    for _ in range(frames - 1):
        grown = []
        for states, taken in paths:
            state = states[-1]
            may_hop = state % 2 and state + 2 < last and labels[state // 2] != labels[state // 2 + 1]
            grown += [((*states, to), taken) for to in range(state, min(state + 1 + may_hop, last) + 1)]
            grown += [((*states, skips[state]), taken + 1)] if state in skips else []
        paths = grown
    return [path for path in paths if path[0][-1] >= last - 1]


@both_modules
@pytest.mark.parametrize("mask", [-np.inf, -(2.0**80)])
def test_against_every_path(module, mask, rng):
    skipped = wild = 0
    for _ in range(400):
        frames, count = int(rng.integers(1, 8)), int(rng.integers(6))
        labels, groups = rng.choice([1, 2, 9], count).tolist(), rng.choice([0, 1, 1, 1, 2], count).tolist()
        x = rng.choice([0.0, -1.0, -2.0, mask], (frames, 4), p=[0.25, 0.25, 0.25, 0.25])
        costs = {
            "wildcard_penalty": rng.choice([0, 0.5, 2]),
            "skip_penalty": rng.choice([0, 1, 2.5, 2.0**81]),
        }
        found = module.ctc_align(*alone(x, labels), from_logits=False, wildcard=9, optional=[groups], **costs)
        outcomes = {}
        for states, taken in every_path(frames, labels, groups):
            path = [labels[state // 2] if state % 2 else 0 for state in states]
            values = [row.max() if label == 9 else row[label] for row, label in zip(x, path, strict=True)]
            if min(values) > -np.inf:
                penalties = [costs["wildcard_penalty"]] * path.count(9) + [costs["skip_penalty"]] * taken
                outcomes[states] = sum(map(Fraction, values)) - sum(map(Fraction, penalties)), path, values
        if not outcomes:
            assert found.log_prob[0] == -np.inf
            assert (found.path == -1).all()
            assert (found.spans == -1).all()
            continue
        # Among equal paths, the one that is furthest on, from the last frame back.
        states = max(outcomes, key=lambda states: (outcomes[states][0], states[::-1]))
        score, path, values = outcomes[states]
        assert found.path[0].tolist() == path
        assert_close(found.log_prob[0], float(score), "sum", max(1, abs(float(score))))
        for u, label in enumerate(labels):
            frames_of_label = [t for t, state in enumerate(states) if state == 2 * u + 1]
            assert found.spans[0, u].tolist() == (
                [frames_of_label[0], frames_of_label[-1] + 1] if frames_of_label else [-1, -1]
            )
            mean = (
                np.take(values, frames_of_label).mean() - costs["wildcard_penalty"] * (label == 9)
                if frames_of_label
                else np.nan
            )
            assert_close(found.scores[0, u], mean, "sum")
        skipped, wild = skipped + (found.spans < 0).any(), wild + (9 in path)
    assert min(skipped, wild) > 40


def inexact_batch(rng, frames, classes, count, longest_group, dtype="float32"):
    """`batch` with wildcards, and groups of random lengths of which some are required."""
    x, labels, lengths, counts = batch(rng, frames, classes, count, dtype, 2)
    labels[(rng.random(labels.shape) < 0.03) & (labels > 0)] = classes
    runs = (rng.random(labels.shape) < 2 / longest_group).cumsum(1)
    groups = np.where(labels > 0, rng.integers(0, 9, count + 1)[runs], -5)
    return (x, labels, lengths, counts), {"wildcard": classes, "optional": groups, "skip_penalty": 3.0}


@every_float
@either_input
@pytest.mark.parametrize("classes", [5, 8, 9, 70])
def test_ragged_batches(dtype, from_logits, classes, rng):
    arguments, options = inexact_batch(rng, 150, classes, 40, 8, dtype)
    arguments[1][0, 7] = classes
    assert (check_with_twin(*arguments, from_logits=from_logits, **options).spans[0] < 0).any()
    assert (check_with_twin(*arguments, from_logits=from_logits, wildcard=classes).path == classes).any()


@pytest.mark.parametrize(("frames", "longest_group"), [(300, 30), (1400, 4), (1500, 200), (2600, 2500)])
def test_many_frames_labels_and_groups(frames, longest_group, rng, either_path, kernels_run):
    (x, *rest), options = inexact_batch(rng, frames, 9, 3 * PANEL + 40, longest_group)
    found = check_with_twin(x.round(), *rest, from_logits=False, **options)
    assert np.isfinite(found.log_prob[0])
    assert kernels_run.count("trace_tiles") > 3
    assert "advance_panels" in kernels_run


@pytest.mark.parametrize("start", [0, 1, PANEL - 1, PANEL, PANEL + 1])
@pytest.mark.parametrize("end", [PANEL + 2, 2 * PANEL - 1, 2 * PANEL, 3 * PANEL + 1])
def test_a_skip_from_and_to_either_side_of_a_border(start, end, kernels_run):
    labels, groups = np.tile([1, 2], 2 * PANEL)[: 3 * PANEL + 1], np.zeros(3 * PANEL + 1, int)
    labels[start:end], groups[start:end] = 3, 1
    path = [*labels[:start], 0, 0, *labels[end:]]
    found = nk.ctc_align(*alone(9 * np.eye(4)[path] - 9, labels), from_logits=False, optional=[groups])
    assert found.path[0].tolist() == path
    assert found.log_prob[0] == -5
    assert kernels_run.count("advance_panels") >= 4


@pytest.mark.parametrize("count", [PANEL - 1, PANEL])
def test_where_the_first_border_lies(count, kernels_run):
    """A sample of few frames needs the way forward only for what crosses a border."""
    nk.ctc_align(*alone(np.zeros((2, 2)), [1] * count), optional=[[1] * count])
    assert ("advance_panels" in kernels_run) == (count == PANEL)


def test_without_groups_it_is_the_plain_alignment(rng):
    arguments = batch(rng, 1500, 6, PANEL + 99)
    found = nk.ctc_align(*arguments, optional=np.zeros_like(arguments[1]), wildcard=-2)
    for got, wanted in zip(found, nk.ctc_align(*arguments), strict=True):
        assert_close(got, wanted, "sum") if got.dtype.kind == "f" else assert_same_bits(got, wanted)


def test_a_large_batch_goes_in_groups(rng):
    arguments, options = inexact_batch(rng, 64, 5, 30, 6)
    check_that_a_large_batch_goes_in_groups(arguments, **options)


@either_input
@pytest.mark.parametrize("optional", [None, [[0, 1]] * 5])
def test_a_wildcard_reads_every_class(from_logits, optional, rng):
    x, labels = rng.standard_normal((5, 70, 6)), [[6, 1]] * 4 + [[2, 1]]
    x[0, 3, 5], x[1, 69, 5], x[2, 9], x[3, :, :5], x[4, 3, 5] = np.nan, np.inf, -np.inf, -np.inf, np.nan
    options = {"wildcard": 6, "optional": optional, "from_logits": from_logits}
    found = check_with_twin(x, labels, [70] * 5, [2, 2, 2, 1, 2], **options)
    np.testing.assert_array_equal(found.log_prob[:3], [np.nan, np.nan, -np.inf])
    assert (found.path[3] == 6).all()
    assert np.isnan(found.log_prob[4]) == from_logits


@both_modules
def test_a_skip_needs_a_frame_on_each_side(module):
    found = module.ctc_align(np.zeros((3, 2, 2)), [[1] * 3] * 3, [0, 1, 2], [3] * 3, optional=[[4] * 3] * 3)
    assert_close(found.log_prob, [-np.inf, -np.inf, -5 - np.log(4)], "softmax")


def test_the_same_bits_at_any_thread_count(rng):
    (arguments, options), outcomes = inexact_batch(rng, 2000, 30, 4 * PANEL, 60), set()
    arguments[0][3, :, 1] = -1e20
    try:
        for threads in (1, 2, 5):
            nk.set_num_threads(threads)
            outcomes.add(b"".join(part.tobytes() for part in nk.ctc_align(*arguments, **options)))
    finally:
        nk.set_num_threads(None)
    assert len(outcomes) == 1


@pytest.mark.parametrize("mask", [0, -1e20, np.nan])
def test_no_kernel_leaves_its_arrays(mask, guard_pages, rng):
    for frames, classes, count in [
        (1, 2, 1),
        (7, 8, 7),
        (9, 7, 16),
        (65, 16, 2 * PANEL - 1),
        (130, 5, PANEL),
    ]:
        arguments, options = inexact_batch(rng, frames, classes, count, 40)
        arguments[0][:, :, 1] += mask
        check_with_twin(*arguments, **options)
        check_with_twin(*arguments, wildcard=classes)


def test_an_hour_with_a_group_for_each_sentence(rng):
    """Every tenth sentence of 100 labels was not said."""
    labels, groups = rng.integers(1, 32, 40_000), np.arange(40_000) // 100 + 1
    said, path = groups % 10 != 0, np.zeros(180_000, int)
    path[4 * np.sort(rng.choice(44_999, said.sum(), replace=False))] = labels[said]
    x = rng.random((180_000, 32), "f4") + 9 * np.eye(32, dtype="f4")[path]
    nk.ctc_align(*alone(x[:99], labels[:999]), optional=groups[None, :999])  # compiles
    nk.release_memory()
    tracemalloc.start()
    try:
        found = nk.ctc_align(*alone(x, labels), optional=groups[None])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 256 << 20
    assert_same_bits(found.path[0], path)
    assert_same_bits(found.spans[0, :, 0] >= 0, said)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"wildcard": 3}, ValueError, "wildcard must be neither a class nor -1.* 4 will do"),
        ({"wildcard": 0}, ValueError, "wildcard must"),
        ({"wildcard": -1}, ValueError, "wildcard must"),
        ({"wildcard": 2**70}, ValueError, "wildcard must"),
        ({"wildcard": 4.0}, TypeError, "wildcard must be an integer"),
        ({"wildcard": True}, TypeError, "wildcard must be an integer"),
        ({"wildcard": 5}, ValueError, r"or be the wildcard \(5\), got 4 at position 1"),
        ({"wildcard": None}, ValueError, "got 4 at position 1"),
        ({"wildcard": -2, "labels": np.uint64([[1, 2**64 - 2]])}, ValueError, "labels must"),
        ({"wildcard_penalty": -0.1}, ValueError, "wildcard_penalty must not be negative"),
        ({"wildcard_penalty": np.nan}, ValueError, "wildcard_penalty must be finite"),
        ({"skip_penalty": -1}, ValueError, "skip_penalty must not be negative"),
        ({"skip_penalty": np.inf}, ValueError, "skip_penalty must be finite"),
        ({"skip_penalty": "5"}, TypeError, "skip_penalty must be a real number"),
        ({"optional": [1, 1]}, ValueError, r"optional must have shape \(1, 2\)"),
        ({"optional": [[0.0, 1.0]]}, TypeError, "optional must hold integers"),
        ({"optional": [[False, True]]}, TypeError, "optional must hold integers"),
        ({"optional": [[1, -1]]}, ValueError, "optional must .* got -1 at position 1 of sample 0"),
        ({"optional": [[2**70, 1]]}, ValueError, "optional must .* at position 0"),
    ],
    ids=str,
)
def test_errors(change, error, message):
    good = {"labels": [[1, 4]], "input_lengths": [3], "label_lengths": [2], "wildcard": 4}
    with pytest.raises(error, match=message):
        nk.ctc_align(np.zeros((1, 3, 4)), **good | change)
