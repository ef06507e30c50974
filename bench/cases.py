"""What is measured: each case's op, inputs and target."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import ml_dtypes
import numpy as np

from numba_kernels import reference

DTYPES = {name: np.dtype(name) for name in ("float16", "float32", "float64")}
DTYPES["bfloat16"] = np.dtype(ml_dtypes.bfloat16)
WARM_UP_SECONDS = 0.1


@dataclass(frozen=True)
class Case:
    op: str
    label: str
    build: Callable  # dtype -> positional arguments
    #: The fastest peer's time over ours that this case should reach.
    target: float
    options: dict = field(default_factory=dict)
    dtype: str = "float32"
    group: str = "targets"
    #: Whether to race a loop that only streams the same bytes.
    bandwidth_bound: bool = False
    #: The peer that `target` is against, where that is not simply the fastest.
    rival: str | None = None
    elements: int = 0

    @property
    def name(self):
        return f"{self.op} {self.label}" + ("" if self.dtype == "float32" else f" {self.dtype}")

    def arguments(self):
        return self.build(DTYPES[self.dtype])


def normal(shape, dtype, seed=0):
    """Standard normal values. They repeat after a prime number of them, which is quicker to make."""
    values = np.empty(shape, dtype)
    flat = values.reshape(-1)
    period = np.random.default_rng(seed).standard_normal(min(flat.size, 1_000_003), np.float32).astype(dtype)
    for start in range(0, flat.size, period.size):
        flat[start : start + period.size] = period[: flat.size - start]
    return values


def integers(low, high, shape):
    return np.random.default_rng(7).integers(low, high, shape)


def spelled(shape):
    def number(n):
        return f"2^{n.bit_length() - 1}" if n > 1 << 16 and n & (n - 1) == 0 else str(n)

    return number(shape[0]) if len(shape) == 1 else f"({', '.join(map(number, shape))})"


def copysign(shape, target, y_shape=None):
    label = spelled(shape) + (f" with ({y_shape[0]},)" if y_shape else "")

    def build(dtype):
        return normal(shape, dtype), normal(y_shape or shape, dtype, 1)

    return Case("copysign", label, build, target, bandwidth_bound=True)


def copysign_grad(shape, target, x_shape=None):
    def build(dtype):
        x = normal(x_shape or shape, dtype)
        x[x == 0] = 1  # where peers disagree with each other
        return x, normal(shape, dtype, 1), normal(shape, dtype, 2)

    label = spelled(shape) + (f" summed to {x_shape}" if x_shape else "")
    return Case("copysign_grad", label, build, target, bandwidth_bound=not x_shape)


def strided_grad(shape, target):
    def build(dtype):
        return shape, 1, normal(shape[:1] + shape[2:], dtype), 1

    return Case("index_select_strided_grad", f"{spelled(shape)} axis 1", build, target, bandwidth_bound=True)


def _picks(shape, count, axis):
    return f"{spelled(shape)}, {count:,} {'columns' if axis else 'rows' if shape[1:] else 'indices'}"


def select(shape, count, target, axis=0):
    def build(dtype):
        return normal(shape, dtype), integers(0, shape[axis], count), axis

    return Case("index_select", _picks(shape, count, axis), build, target)


def select_grad(shape, count, target, axis=0, zipf=False):
    def build(dtype):
        n = shape[axis]
        index = (np.random.default_rng(7).zipf(1.2, count) - 1) % n if zipf else integers(0, n, count)
        return shape, index, normal((*shape[:axis], count, *shape[axis + 1 :]), dtype), axis

    return Case("index_select_grad", _picks(shape, count, axis) + ", Zipf" * zipf, build, target)


def softmax_family(op, shape, target, axis=-1):
    def build(dtype):
        x = normal(shape, np.float32)
        if not op.endswith("grad"):
            return x.astype(dtype), axis
        x -= np.log(np.exp(x).sum(axis, keepdims=True))
        return (x if op.startswith("log") else np.exp(x)).astype(dtype), normal(shape, dtype, 1), axis

    label = spelled(shape) + ("" if axis == -1 else f" axis {axis}")
    return Case(op, label, build, target, bandwidth_bound=op == "softmax_grad")


def causal_softmax(shape, target):
    case = softmax_family("softmax", shape, target)
    return replace(case, label=f"{case.label} causal", options={"where": np.tri(shape[-1], dtype=bool)})


def cross_entropy(shape, target, axis=-1):
    def build(dtype):
        return normal(shape, dtype), integers(0, shape[axis], np.delete(shape, axis)), axis

    return Case("cross_entropy_and_grad", spelled(shape) + ("" if axis == -1 else " axis 1"), build, target)


def rnnt_grad(shape, target):
    def build(dtype):
        return normal(shape, dtype), normal(shape[:1], dtype, 1)

    return Case("rnnt_grad", spelled(shape), build, target, bandwidth_bound=True)


def rnnt_loss(shape, target, rival, frames=None, counts=None):
    def build(dtype):
        batch, most_frames, cells, classes = shape
        labels = integers(1, classes, (batch, cells - 1))
        lengths = frames or [most_frames] * batch, counts or [cells - 1] * batch
        return normal(shape, dtype), *(np.int32(array) for array in (labels, *lengths))

    return Case("rnnt_loss_and_grad", spelled(shape) + " ragged" * bool(frames), build, target, rival=rival)


ATTENTION, IMAGE, SPEECH = (8, 12, 512, 512), (8, 21, 256, 256), (8, 200, 51, 500)
LIBRISPEECH_LIKE = [430, 395, 380, 360, 345, 310, 240, 100], [100, 88, 80, 78, 74, 66, 54, 20]


def _with_float16(case, target=None):
    return [case, replace(case, dtype="float16", target=target or case.target)]


def _targets():
    yield from (copysign((1000,), 1.0), copysign((2**18,), 1.0))
    yield from _with_float16(copysign((2**24,), 1.4), 1.5)
    yield copysign((4096, 4096), 1.4, (4096,))
    yield from _with_float16(copysign_grad((2**24,), 1.4), 1.5)
    yield from (strided_grad((64, 512, 512), 1.0), strided_grad((2**22, 4), 1.2))
    yield from (select((50257, 768), 16384, 1.4), select((4096, 4096), 2048, 1.8, axis=1))
    yield select_grad((50257, 768), 16384, 1.8)
    yield from (select_grad((100000, 64), 10**6, 1.7, zipf=zipf) for zipf in (False, True))
    yield from (select_grad((4096, 4096), 2048, 2.0, axis=1), select_grad((10**6,), 4 * 10**6, 1.5))
    for op in ("softmax", "log_softmax"):
        yield from (softmax_family(op, (32, 10), 1.0), softmax_family(op, (256, 1024), 2.0))
        yield from _with_float16(softmax_family(op, ATTENTION, 2.0))
        yield from (softmax_family(op, (512, 32000), 2.0), softmax_family(op, (2**24,), 2.0))
        yield from (softmax_family(op, IMAGE, 2.5, axis=1), softmax_family(op, (2**20, 10), 2.5))
    for op in ("softmax_grad", "log_softmax_grad"):
        yield from (softmax_family(op, (32, 10), 1.0), softmax_family(op, (256, 1024), 1.0))
        yield from _with_float16(softmax_family(op, ATTENTION, 1.6))
        yield from (softmax_family(op, (512, 32000), 1.3), softmax_family(op, IMAGE, 1.3, axis=1))
        yield softmax_family(op, (2**20, 10), 2.0)
    yield from (causal_softmax(ATTENTION, 2.5), cross_entropy((2048, 32000), 2.5))
    yield from (rnnt_grad((16, 150, 41, 28), 1.0), rnnt_grad(SPEECH, 1.4), rnnt_grad((1, 400, 101, 500), 1.4))
    yield rnnt_loss((16, 150, 41, 28), 12, "paddle")
    yield from (rnnt_loss(SPEECH, 50, "torch"), rnnt_loss((1, 400, 101, 500), 50, "torch"))
    yield rnnt_loss((8, 430, 101, 500), 50, "torch", *LIBRISPEECH_LIKE)
    yield replace(rnnt_loss(SPEECH, 30, "torch"), op="torch_adapter")


def _other_dtypes():
    cases = [
        copysign((2**24,), 1),
        copysign_grad((2**24,), 1),
        strided_grad((2**22, 4), 1),
        select((50257, 768), 16384, 1),
        select_grad((50257, 768), 16384, 1),
        select_grad((4096, 4096), 2048, 1, axis=1),
        *(softmax_family(op, (512, 32000), 1) for op in ("softmax", "log_softmax")),
        *(softmax_family(op, (512, 32000), 1) for op in ("softmax_grad", "log_softmax_grad")),
        cross_entropy((512, 32000), 1),
        rnnt_grad((1, 400, 101, 500), 1),
        rnnt_loss((16, 150, 41, 28), 1, None),
    ]
    return [replace(case, dtype=dtype, group="dtypes") for dtype in ("float64", "bfloat16") for case in cases]


def _neighbours():
    """Odd sizes and other layouts, held to the target of the nearest listed case or else to 1."""
    cases = [
        copysign((4099, 4099), 1.4, (4099,)),
        copysign_grad((4096, 4096), 1.0, (4096,)),
        select((50257, 513), 19997, 1.4),
        select_grad((50257, 513), 19997, 1.8),
        softmax_family("softmax", (32, 12, 197, 197), 2.0),
        softmax_family("softmax", (333, 50257), 2.0),
        softmax_family("softmax", (8, 19, 257, 257), 2.5, axis=1),
        softmax_family("softmax", (4099, 4099), 1.0, axis=0),
        softmax_family("softmax", (2**22, 3), 1.0),
        softmax_family("softmax_grad", (8, 12, 513, 513), 1.6),
        softmax_family("softmax_grad", (333, 50257), 1.3),
        cross_entropy((513, 50257), 2.5),
        cross_entropy(IMAGE, 1.0, axis=1),
        rnnt_loss((15, 197, 37, 29), 12, "paddle"),
    ]
    return [replace(case, group="neighbours") for case in cases]


def _sweep():
    for elements in (round(10 ** (half / 2), -2) for half in (4, 6, 7, 8, 9, 10, 11, 12, 14, 16)):
        rows = (math.ceil(elements / 100), 100)
        cases = [copysign((int(elements),), 1), softmax_family("softmax", rows, 1)]
        cases.append(softmax_family("softmax_grad", rows, 1))
        for case in cases:
            label = f"sweep {elements:.0f}"
            yield replace(case, label=label, group="sweep", elements=int(elements), bandwidth_bound=False)


CASES = [*_targets(), *_other_dtypes(), *_neighbours(), *_sweep()]

#: One small case of each kind, to prove that the suite runs.
SMOKE_CASES = [
    copysign((1000,), 1),
    copysign_grad((1000,), 1),
    strided_grad((90, 4), 1),
    select((50, 7), 20, 1),
    select_grad((50, 7), 20, 1),
    *(
        softmax_family(op, (32, 10), 1)
        for op in ("softmax", "log_softmax", "softmax_grad", "log_softmax_grad")
    ),
    causal_softmax((2, 9, 9), 1),
    cross_entropy((8, 30), 1),
    rnnt_grad((2, 5, 4, 6), 1),
    rnnt_loss((2, 5, 4, 6), 1, None),
    replace(copysign((100,), 1), group="sweep", elements=100),
]


def chosen(ops=(), groups=(), smoke=False):
    cases = SMOKE_CASES if smoke else CASES
    return [case for case in cases if (not ops or case.op in ops) and (not groups or case.group in groups)]


def expected(case, arguments):
    """The float64 twin's answer; of a pair, the gradient."""
    result = getattr(reference, case.op.replace("torch_adapter", "rnnt_loss_and_grad"))(
        *arguments, **case.options
    )
    return result[0 if case.op == "copysign_grad" else 1] if isinstance(result, tuple) else result
