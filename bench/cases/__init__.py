"""What is measured. To add a case, yield it from `cases` in its family's file.

A family has `cases()`, `other_shapes(rng)` for the seeded large cases, `smoke()`, and `MAKERS`, which
turns a user's shape into a case of each op. Ours and the twin are found by the op's name; a peer takes
part once its module in `bench/contenders` has a function of that name.
"""

import inspect
import platform
from dataclasses import dataclass, replace

import numpy as np

from ..case import grouped
from . import (
    copysign,
    cross_entropy,
    ctc,
    everyday,
    fuse,
    index_select,
    index_select_strided,
    joiner,
    layouts,
    programs,
    rnnt_grad,
    segments,
    softmax,
    transducer,
    unseen,
)

FAMILIES = (copysign, index_select_strided, softmax, rnnt_grad)
FAMILIES += (index_select, cross_entropy, transducer, joiner, ctc, fuse, everyday, segments)
#: In the order in which they run, each with its title on the performance page. "slow" runs only when named.
GROUPS = {
    "core": "The four core kernels, at three sizes",
    "core_tuned": "The same with the tuned allocator",
    "plain": "`softmax_grad` and `rnnt_grad` against plain Numba, with the tuned allocator",
    "programs": "Programs, and formulas between matrix products",
    "targets": "Large arrays",
    "dtypes": "Large arrays in float64 and bfloat16",
    "neighbours": "Large arrays of random shapes",
    "tuned": "Large arrays with the tuned allocator",
    "fuse": "Fused formulas",
    "gradients": "Gradients of fused formulas",
    "stencils": "Points, pixels and stencils",
    "science": "Formulas from science",
    "functions": "Elementary functions alone, on one thread",
    "segments": "Segments",
    "features": "Drop-ins, sequence losses, adapters and `@njit`",
    "limits": "Against our own limits, on one thread",
    "small": "Arrays of about (32, 10), against PyTorch and NumPy",
    "unseen": "Small arrays whose shape never repeats, against PyTorch",
    "layouts": "Views and short axes, on one thread",
    "sweep": "A thousand to ten million elements",
    "slow": "Calls of many seconds",
}
LARGE = ("targets", "dtypes", "neighbours")
#: Every contender runs these with the tuned allocator.
TUNED = ("core_tuned", "plain", "tuned")
CORE_OPS = ("copysign", "index_select_strided_grad", "softmax_grad", "rnnt_grad")
MAKERS = {op: maker for family in FAMILIES for op, maker in family.MAKERS.items()}


@dataclass(frozen=True)
class Catalogue:
    """All that a worker needs to make the same cases as its parent."""

    seed: int = 0
    smoke: bool = False
    #: A user's own case, in place of the suite: (op, shape, dtype, axis or None).
    own: tuple | None = None

    def cases(self):
        if self.own:
            return [_own_case(*self.own)]
        if self.smoke:
            found = [case for module in (programs, *FAMILIES, layouts, unseen) for case in module.smoke()]
        else:
            found = [*programs.cases(), *unseen.cases(), *layouts.cases(np.random.default_rng(self.seed))]
            for family in FAMILIES:
                rng = np.random.default_rng([self.seed, *family.__name__.encode()])
                found += [*family.cases(), *grouped("neighbours", family.other_shapes(rng))]
        if platform.libc_ver()[0] == "glibc":  # the tuning is of its allocator
            found += _tuned(found)
        order = list(GROUPS)
        return sorted({case.key: case for case in found}.values(), key=lambda case: order.index(case.group))


def _tuned(cases):
    """The cases that run again with the tuned allocator."""
    large = [case for case in cases if case.group in LARGE]
    core = [next(case for case in large if case.op == op and case.featured) for op in CORE_OPS]
    rest = [case for case in large if case.group == "neighbours" or case.dtype == "float16"]
    again = (replace(case, goals=case.goals[:1]) for case in core + rest)
    by_size = [case for case in cases if case.group == "core"]
    return grouped("tuned", again, featured=False, memory=False) + grouped("core_tuned", by_size)


def _own_case(op, shape, dtype, axis):
    if op not in MAKERS:
        raise ValueError(f"--shape works with {', '.join(MAKERS)}")
    if axis is not None and "axis" not in inspect.signature(MAKERS[op]).parameters:
        raise ValueError(f"{op} has no axis")
    if axis is not None and not -len(shape) <= axis < len(shape):
        raise ValueError(f"the shape {shape} has no axis {axis}")
    case = MAKERS[op](shape) if axis is None else MAKERS[op](shape, axis=axis)
    goals = tuple(replace(goal, target=None) for goal in case.goals)
    return replace(case, dtype=dtype, group="yours", goals=goals)


def chosen(catalogue, ops=(), groups=(), matches=()):
    return [
        case
        for case in catalogue.cases()
        if (not ops or case.op in ops)
        and (case.group in groups if groups else case.group != "slow")
        and (not matches or any(text in case.name for text in matches))
    ]
