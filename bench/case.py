"""What a case is: an op, its inputs, and the comparisons that it is raced for."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import ml_dtypes
import numpy as np

DTYPES = {name: np.dtype(name) for name in ("float16", "float32", "float64")}
DTYPES["bfloat16"] = np.dtype(ml_dtypes.bfloat16)


@dataclass(frozen=True)
class Goal:
    """The time of the quickest entry in `against`, over that of the entry `ours`.

    An entry is a contender, or "contender/mode" with one of the modes that `calls.py` lists.
    """

    label: str
    against: tuple[str, ...]
    target: float | None = None
    ours: str = "ours"


FASTEST = Goal("fastest peer", ("numpy", "torch", "paddle", "onednn", "jax"), 1)
PLAIN = Goal("plain Numba", ("numba",), 0.95)


@dataclass(frozen=True)
class Case:
    #: A public function of the package, or one that `contenders/ours.py` defines.
    op: str
    label: str
    build: Callable  # dtype -> positional arguments
    options: dict = field(default_factory=dict)
    dtype: str = "float32"
    group: str = "targets"
    goals: tuple[Goal, ...] = (FASTEST,)
    #: (`nk.reference`, *arguments, **options) -> the right answer. By default, the twin named `op`.
    twin: Callable | None = None
    #: The member to check of a result that is a tuple.
    checked: int = 1
    #: dtype -> the `out` that every call updates.
    destination: Callable | None = None
    #: What else goes on: a key of `programs.PRODUCTS`, or `programs.BUSY`.
    setting: str | None = None
    #: Whether to report each contender's peak memory.
    memory: bool = False
    #: Whether to report the CPU time that our threads use after a call.
    idle: bool = False
    #: Whether the performance page lists it even when we win.
    featured: bool = False
    #: Its place on the plot against size.
    elements: int = 0
    #: shape -> a case like this one. With it, each timed call is on a shape that the process has not seen.
    series: Callable | None = None
    #: The target for another checkout's time over ours.
    of_baseline: float = 1

    @property
    def name(self):
        return f"{self.op} {self.label}" + ("" if self.dtype == "float32" else f" {self.dtype}")

    @property
    def key(self):
        return f"{self.group}: {self.name}"

    def arguments(self):
        return self.build(DTYPES[self.dtype])


def grouped(group, cases, **changes):
    return [replace(case, group=group, **changes) for case in cases]


def with_options(case, label, **options):
    return replace(case, label=f"{case.label} {label}", options={**case.options, **options})


def featured(case):
    return replace(case, featured=True, memory=True)


def with_out(case):
    """For a result of 32 MiB or more, where faulting in fresh pages can cost more than the op."""
    ours = Goal("our out=", ("ours/out",), 0.7)
    peers = Goal("out= against out=", ("numpy/out", "torch/out"), ours="ours/out")
    return replace(case, goals=(*case.goals, ours, peers))


def core(*cases):
    """A core kernel from small to large. The README shows the last two."""
    shown = [replace(case, featured=case in cases[-2:]) for case in cases]
    return grouped("core", shown, goals=(FASTEST, PLAIN))


def against_plain(*cases):
    return grouped("plain", cases, goals=(PLAIN,))


def other_dtypes(*cases):
    return [*grouped("dtypes", cases, dtype="float64"), *grouped("dtypes", cases, dtype="bfloat16")]


def small(*cases, out=False, of_baseline=0.8):
    """Cases where the call is the cost. With `out`, a peer may still allocate if that is quicker."""

    def goal(label, peer, target):
        if out:
            return Goal(label, (peer, f"{peer}/out"), target, "ours/out")
        return Goal(label, (peer,), target)

    goals = goal("PyTorch", "torch", 1), goal("NumPy", "numpy", 0.4)
    cases = (replace(case, label=case.label + " out=" * out) for case in cases)
    return grouped("small", cases, goals=goals, of_baseline=of_baseline)


def cost_of_option(case, label, **options):
    goal = Goal("our call without", ("ours/without",), 0.95)
    return replace(with_options(case, label, **options), group="features", goals=(goal,))


def sweep(make):
    """`make(rows, 100)` from a thousand elements to ten million."""
    sizes = (10**3, 10**4, 10**5, 3 * 10**5, 10**6, 10**7)
    return [replace(make((size // 100, 100)), group="sweep", elements=size) for size in sizes]
