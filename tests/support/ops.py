"""The table of ops that drives every generic test."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import numba_kernels as nk
from numba_kernels._runtime import settings

from .numerics import assert_close, assert_same_bits, random_values, wide


@dataclass(frozen=True)
class Op:
    name: str
    #: (values, rng, rows, n) -> keyword arguments in call order, where `values(*shape)` makes floats
    build: Callable
    tolerance: str | None  # None: exact
    #: The arguments that `out` may be, with no temporary.
    in_place: tuple = ()
    #: Which of a pair of results goes to `out`.
    result: int | None = None
    has_out: bool = True
    variant: str = ""

    def __str__(self):
        return f"{self.name}-{self.variant}" if self.variant else self.name

    def arguments(self, rng, dtype="float32", rows=5, n=37):
        return self.build(lambda *shape: random_values(rng, shape, dtype), rng, rows, n)

    def call(self, arguments, module=nk, **options):
        arguments = dict(arguments)
        positional = [arguments.pop(name) for name in ("x", "y") if self.name == "copysign"]
        return getattr(module, self.name)(*positional, **arguments, **options)

    def main(self, results):
        return results if self.result is None else results[self.result]

    def check(self, results, arguments):
        """Compare with the twin."""
        for actual, expected in zip(parts(results), parts(self.call(arguments, nk.reference)), strict=True):
            assert np.asarray(actual).dtype.isnative or self.name == "index_select_strided"
            if self.tolerance and np.asarray(actual).dtype.kind != "i":
                # Inputs are about 1, so a result that cancels to less is judged against that.
                scale = np.abs(wide(expected)).max(initial=1, where=np.isfinite(expected))
                assert_close(actual, expected, self.tolerance, scale)
            else:
                assert_same_bits(wide(actual), wide(expected))


def parts(results):
    return (
        tuple(leaf for part in results for leaf in parts(part)) if isinstance(results, tuple) else (results,)
    )


def _copysign(values, rng, rows, n):
    return {"x": values(rows, 3, n), "y": values(rows, 3, n)}


def _copysign_grad(x_shape):
    def build(values, rng, rows, n):
        return {"x": values(*x_shape(rows, n)), "y": values(rows, 3, n), "out_grad": values(rows, 3, n)}

    return build


def _select(axis):
    def build(values, rng, rows, n):
        x = values(rows, 3, n)
        return {
            "x": x,
            "index": rng.integers(-x.shape[axis], x.shape[axis], (2, x.shape[axis])),
            "axis": axis,
        }

    return build


def _select_grad(axis):
    def build(values, rng, rows, n):
        x, index, _ = _select(axis)(values, rng, rows, n).values()
        return {
            "x_shape": x.shape,
            "index": index,
            "out_grad": values(*x.take(index, axis).shape),
            "axis": axis,
        }

    return build


def _strided(values, rng, rows, n):
    return {"x": values(rows, 3, n), "index": -1, "axis": 1}


def _strided_grad(axis):
    def build(values, rng, rows, n):
        shape = (rows, n, 3) if axis == 2 else (rows, 3, n)
        return {"x_shape": shape, "index": -1, "out_grad": values(rows, n), "axis": axis}

    return build


def _softmax(name, axis, masked):
    def build(values, rng, rows, n):
        x = values(rows, 3, n)
        options = {"axis": axis} | ({"where": rng.random((3, n)) < 0.8, "scale": 0.7} if masked else {})
        if not name.endswith("grad"):
            return {"x": x, **options}
        y = getattr(nk.reference, name.removesuffix("_grad"))(x, axis).astype(x.dtype)
        return {"y": y, "out_grad": values(rows, 3, n), **options}

    variant = f"axis{axis}" + "-masked" * masked
    return Op(name, build, "softmax", ("y", "out_grad") if name.endswith("grad") else ("x",), variant=variant)


def _logsumexp(axis):
    def build(values, rng, rows, n):
        return {"x": values(rows, 3, n), "axis": axis, "where": rng.random((3, n)) < 0.8}

    return build


def _soft_cross_entropy(axis):
    def build(values, rng, rows, n):
        logits = values(rows, 3, n)
        labels = nk.reference.softmax(values(rows, 3, n), axis).astype(logits.dtype)
        weight = np.abs(values(logits.shape[axis]))
        return {"logits": logits, "labels": labels, "axis": axis, "label_smoothing": 0.1, "weight": weight}

    return build


def _cross_entropy(axis):
    def build(values, rng, rows, n):
        logits = values(rows, 3, n)
        labels = rng.integers(0, logits.shape[axis], np.delete(logits.shape, axis))
        labels.flat[1::4] = -100
        return {"logits": logits, "labels": labels, "axis": axis, "label_smoothing": 0.1, "reduction": "sum"}

    return build


def rnnt_batch(values, rng, rows, n):
    """A ragged batch of three, with `rows` frames."""
    classes = max(n, 2)
    return {
        "logits": values(3, rows, 4, classes),
        "labels": rng.integers(1, classes, (3, 3)),
        "input_lengths": np.array([max(rows - 2, 1), 1, rows]),
        "label_lengths": np.array([0, 2, 3]),
    }


def ctc_batch(values, rng, rows, n):
    """`rnnt_batch` without its cells. Every sample has a path, given five frames."""
    frames = np.array([1, max(rows - 2, 1), rows])
    return rnnt_batch(values, rng, rows, n) | {"logits": values(3, rows, max(n, 2)), "input_lengths": frames}


def _joiner(values, rng, rows, n):
    _, *samples = rnnt_batch(lambda *shape: None, rng, rows, n).items()
    weight = values(max(n, 2), n)
    return {
        "encoder": values(3, rows, n),
        "predictor": values(3, 4, n),
        "weight": (weight / n**0.5).astype(weight.dtype),
        "bias": values(max(n, 2)),
        **dict(samples),
    }


def _rnnt_grad(values, rng, rows, n):
    return {"saved_grad": values(2, rows, 2, n), "loss_grad": values(2)}


def _graph(name, is_weighted):
    """Rows of three heads. The last segment is empty, and the weighted sums gather."""

    def build(values, rng, rows, n):
        count = rows // 16 + 3
        arguments = {"x": values(rows, 3, n), "segments": rng.integers(0, count - 1, rows)}
        if name == "segment_softmax_grad":
            y = nk.reference.segment_softmax(*arguments.values()).astype(arguments.pop("x").dtype)
            arguments = {"y": y, **arguments, "out_grad": values(rows, 3, n)}
        arguments |= {"out_grad": values(count, 3, n)} if name == "segment_sum_grad" else {"count": count}
        if is_weighted:
            arguments |= {"index": rng.integers(-rows, rows, rows), "weight": values(rows, 3, 1)}
        return arguments

    in_place = {"segment_softmax": ("x",), "segment_softmax_grad": ("y", "out_grad")}.get(name, ())
    has_out, variant = name != "segment_sum_grad", "weighted" * is_weighted
    return Op(name, build, "softmax" if in_place else "sum", in_place, has_out=has_out, variant=variant)


_SOFTMAX_FAMILY = ("softmax", "log_softmax", "softmax_grad", "log_softmax_grad")
OPS = [
    Op("copysign", _copysign, None, ("x", "y")),
    Op("copysign_grad", _copysign_grad(lambda rows, n: (rows, 3, n)), None, ("x", "y", "out_grad"), 0),
    Op("copysign_grad", _copysign_grad(lambda rows, n: (3, n)), "sum", (), 0, variant="across"),
    Op("copysign_grad", _copysign_grad(lambda rows, n: (rows, 1, 1)), "sum", (), 0, variant="along"),
    *(Op("index_select", _select(axis), None, variant=f"axis{axis}") for axis in (0, 2)),
    *(Op("index_select_grad", _select_grad(axis), "sum", variant=f"axis{axis}") for axis in (0, 2)),
    Op("index_select_strided", _strided, None, has_out=False),
    *(Op("index_select_strided_grad", _strided_grad(axis), None, variant=f"axis{axis}") for axis in (1, 2)),
    *(
        _softmax(name, axis, masked)
        for name in _SOFTMAX_FAMILY
        for axis in (2, 0)
        for masked in (False, True)
    ),
    *(Op("cross_entropy", _cross_entropy(a), "softmax", has_out=False, variant=f"axis{a}") for a in (2, 0)),
    *(
        Op("cross_entropy_and_grad", _cross_entropy(a), "softmax", ("logits",), 1, variant=f"axis{a}")
        for a in (2, 0)
    ),
    *(
        Op(
            "cross_entropy_and_grad",
            _soft_cross_entropy(a),
            "softmax",
            ("logits",),
            1,
            variant=f"soft-axis{a}",
        )
        for a in (2, 0)
    ),
    *(Op("logsumexp", _logsumexp(a), "softmax", has_out=False, variant=f"axis{a}") for a in (2, 0)),
    *(_graph(name, False) for name in ("segment_sum", "segment_softmax", "segment_softmax_grad")),
    *(_graph(name, True) for name in ("segment_sum", "segment_sum_grad")),
    Op("rnnt_grad", _rnnt_grad, "sum", ("saved_grad",)),
    Op("rnnt_loss", rnnt_batch, "rnnt", has_out=False),
    Op("rnnt_loss_and_grad", rnnt_batch, "rnnt", ("logits",), 1),
    Op("rnnt_align", rnnt_batch, "rnnt", has_out=False),
    Op("ctc_loss", ctc_batch, "rnnt", has_out=False),
    Op("ctc_loss_and_grad", ctc_batch, "rnnt", ("logits",), 1),
    Op("ctc_align", ctc_batch, "rnnt", has_out=False),
    Op("rnnt_joiner_loss", _joiner, "rnnt", has_out=False),
    Op("rnnt_joiner_loss_and_grad", _joiner, "rnnt", has_out=False),
]
#: The public functions that are no ops.
SETTINGS = {"fuse", "get_num_threads", "release_memory", "set_num_threads"}
OPS_WITH_OUT = [op for op in OPS if op.has_out]


def array_names(arguments):
    return [name for name, value in arguments.items() if isinstance(value, np.ndarray)]


#: Settings under which no call uses threads, and under which every call does.
SERIAL = {"threaded_work": 1 << 62}
THREADED = {"threaded_work": 1, "cached_sums": 1, "cores": 1024}


def settle(**fields):
    """Change settings for good, in a process of its own."""
    settings.words()[:] = settings.current()._replace(**fields)


def run_everything(rows=5, n=37):
    """Call every op on fixed inputs, and return all the bytes that came back."""
    results = [op.call(op.arguments(np.random.default_rng(0), rows=rows, n=n)) for op in OPS]
    return b"".join(np.asarray(part).tobytes() for result in results for part in parts(result))
