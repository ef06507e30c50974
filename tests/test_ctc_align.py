"""Forced alignment."""

import itertools
import signal

import numpy as np
import pytest

import numba_kernels as nk

from .support.numerics import assert_close, assert_same_bits, peak_bytes, working
from .support.processes import run_code
from .test_ctc import alone, batch, either_input, every_float, tiny_cases

#: The search cuts a sample at multiples of these frames and, unless it is huge, of these labels.
BLOCK, PANEL = 64, 512


def check_with_twin(*arguments, **options):
    found, expected = nk.ctc_align(*arguments, **options), nk.reference.ctc_align(*arguments, **options)
    assert found._fields == expected._fields == ("path", "spans", "scores", "log_prob")
    assert_same_bits(found.path, expected.path)
    assert_same_bits(found.spans, expected.spans)
    assert_close(found.scores, expected.scores, "softmax")
    assert_close(found.log_prob, expected.log_prob, "rnnt")
    return found


def spans_of(path, blank):
    runs = [(label, [t for t, _ in run]) for label, run in itertools.groupby(enumerate(path), lambda p: p[1])]
    return [[frames[0], frames[-1] + 1] for label, frames in runs if label != blank]


@pytest.mark.parametrize("module", [nk, nk.reference], ids=["kernels", "twin"])
def test_against_every_path_with_ties(module, rng):
    ties = 0
    for x, labels, blank, paths in tiny_cases(rng, 300):
        found = module.ctc_align(*alone(x, labels), blank=blank, from_logits=False)
        totals = [x[range(len(x)), path].sum() for path in paths]
        best = max(totals, default=-np.inf)
        assert found.log_prob[0] == best
        if best == -np.inf:
            assert (found.path == -1).all()
            continue
        winners = [spans_of(path, blank) for path, total in zip(paths, totals, strict=True) if total == best]
        assert found.spans[0].tolist() == spans_of(found.path[0], blank) == np.min(winners, 0).tolist()
        ties += len(winners) > 1
    assert ties > 30


def test_paths_that_differ_by_rounding_tie():
    # Every path takes the label once, since it is so unlikely.
    x = np.tile([0.0, -9.0], (300, 1))
    for gain, start in ((4e-15, 0), (1e-12, 200)):
        x[200, 1] = -9 + gain
        assert nk.ctc_align(*alone(x, [1]), from_logits=False).spans.tolist() == [[[start, start + 1]]]


@every_float
@either_input
def test_ragged_batches(dtype, from_logits, rng):
    found = check_with_twin(*batch(rng, 150, 11, 40, dtype, blank=4), blank=4, from_logits=from_logits)
    assert found.scores.dtype == found.log_prob.dtype == working(dtype)


@pytest.mark.parametrize("frames", [BLOCK, BLOCK + 1, 2 * BLOCK, 2 * BLOCK + 1])
def test_only_a_long_sample_needs_the_way_forward(frames, rng, kernels_run):
    check_with_twin(*batch(rng, frames, 30, 50))
    assert kernels_run.count("advance_panels") == (frames - 1) // BLOCK


@pytest.mark.parametrize(("frames", "classes"), [(2 * PANEL + 120, 50), (2600, 3), (4000, 9)])
def test_many_frames_and_labels(frames, classes, rng, either_path, kernels_run):
    x, *rest = batch(rng, frames, classes, 2 * PANEL + 40, "float32", 2)
    assert np.isfinite(check_with_twin(x.round(), *rest, from_logits=False).log_prob).all()
    assert 3 < kernels_run.count("trace_tiles") <= frames // BLOCK


def test_the_earliest_and_the_latest_possible_path():
    labels = [1, 2] * (PANEL + 9)
    for path in (labels + [0] * 300, [0] * 300 + labels):
        assert nk.ctc_align(*alone(np.eye(3)[path], labels)).path[0].tolist() == path


def check_that_a_large_batch_goes_in_groups(arguments, **options):
    """Many copies of a batch get its results, in little more memory than those take."""
    copies = 300
    expected = check_with_twin(*arguments, **options)
    arguments = [np.concatenate([array] * copies) for array in arguments]
    if "optional" in options:
        options["optional"] = np.concatenate([options["optional"]] * copies)
    for found, wanted in zip(nk.ctc_align(*arguments, **options), expected, strict=True):
        assert_same_bits(found, np.concatenate([wanted] * copies))
    assert peak_bytes(lambda: nk.ctc_align(*arguments, **options)) < 24 << 20


def test_a_large_batch_goes_in_groups(rng):
    check_that_a_large_batch_goes_in_groups(batch(rng, BLOCK, 5, 30))


@either_input
def test_samples_without_a_path_or_with_nan(from_logits, rng):
    x, labels = rng.standard_normal((7, 200, 4)), rng.integers(1, 4, (7, 260))
    x[3, 100], x[4, 3, 0], x[5, 199, 0], x[6, 70, 0] = -np.inf, np.nan, np.nan, np.inf
    found = check_with_twin(x, labels, [200] * 7, [50, 199, 260, 50, 50, 50, 50], from_logits=from_logits)
    np.testing.assert_array_equal(found.log_prob[1:], [-np.inf] * 3 + [np.nan] * 3)
    assert (found.path[0] >= 0).all()
    assert (found.spans[1:] == -1).all()


def test_a_frame_of_huge_values_does_not_drown_the_others(rng):
    x = rng.standard_normal((100, 3))
    x[10] = 0
    expected = nk.ctc_align(*alone(x, [1, 2, 1]), from_logits=False).path
    x[10] = -1e30
    assert_same_bits(nk.ctc_align(*alone(x, [1, 2, 1]), from_logits=False).path, expected)


@pytest.mark.parametrize("frames", [0, 3, 2 * BLOCK])
@pytest.mark.parametrize("optional", [None, [[1]] * 3])
def test_samples_of_no_frames(frames, optional, rng):
    x = rng.standard_normal((3, frames, 2))
    found = check_with_twin(x, [[1]] * 3, [0, 0, frames], [0, 1, 0], optional=optional)
    assert found.log_prob[:2].tolist() == [0, -np.inf]
    assert (found.path[:2] == -1).all()


def test_an_empty_batch(rng):
    found = nk.ctc_align(*(array[:0] for array in batch(rng)))
    assert [part.shape for part in found] == [(0, 40), (0, 13, 2), (0, 13), (0,)]


def test_ten_minutes_take_little_memory(rng):
    path = np.zeros(30_000, int)
    path[2 * np.sort(rng.choice(15_000, 8_000, replace=False))] = labels = rng.integers(1, 32, 8_000)
    arguments = alone(rng.random((30_000, 32), "f4") + np.eye(32, dtype="f4")[path], labels)
    assert_same_bits(nk.ctc_align(*arguments).path[0], path)
    assert peak_bytes(lambda: nk.ctc_align(*arguments)) < 20 << 20


def test_no_kernel_leaves_its_arrays(guard_pages, rng):
    for frames, count in [(7, 7), (8, 15), (130, 71), (200, 79), (700, PANEL + 7)]:
        arguments = batch(rng, frames, 40, count)
        check_with_twin(*arguments)
        assert np.isfinite(nk.ctc_loss_and_grad(*arguments)[1]).all()
        arguments[0][:, :, 1:] -= 1e20
        arguments[2][1] = 0
        assert np.isfinite(nk.ctc_loss_and_grad(*arguments)[1]).all()


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_ctrl_c_stops_a_long_alignment():
    """The signal is sent only if Python gets a turn after the kernels have begun, so no time is asserted."""
    output = run_code("""
        import signal
        import numpy as np, numba_kernels as nk
        from numba_kernels._runtime import settings
        def align(frames):
            x = np.broadcast_to(np.float32(0), (1, frames, 3))
            return nk.ctc_align(x, np.tile([1, 2], (1, frames // 8)), [frames], [frames // 4])
        def interrupt(number, frame):
            if "advance_panels" in settings.reported:
                signal.setitimer(signal.ITIMER_REAL, 0)
                signal.raise_signal(signal.SIGINT)
        before = align(4000).path
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        try:
            with settings.changed(reports=True):
                align(400_000)
        except KeyboardInterrupt:
            print("midway", "trace_tiles" not in settings.reported, (align(4000).path == before).all())
    """)
    assert output == "midway True True"
