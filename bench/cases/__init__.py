"""What is measured. To add a case, yield it from `cases` in its family's file.

A family has `cases()`, `other_shapes(rng)` for the seeded large cases, `smoke()`, and `MAKERS`, which
turns a user's shape into a case of each op. Ours and the twin are found by the op's name; a peer takes
part once its module in `bench/contenders` has a function of that name.
"""

import inspect
from dataclasses import dataclass, replace

import numpy as np

from ..case import grouped
from . import (
    copysign,
    cross_entropy,
    ctc,
    index_select,
    joiner,
    layouts,
    programs,
    segments,
    softmax,
    transducer,
)

FAMILIES = (copysign, index_select, softmax, cross_entropy, transducer, joiner, ctc, segments)
# "targets" are the large arrays, and "neighbours" seeded other shapes of the same kinds.
GROUPS = ("programs", "targets", "dtypes", "neighbours", "features", "small", "layouts", "sweep")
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
            found = [case for module in (programs, *FAMILIES, layouts) for case in module.smoke()]
        else:
            found = [*programs.cases(), *layouts.cases(np.random.default_rng(self.seed))]
            for family in FAMILIES:
                rng = np.random.default_rng([self.seed, *family.__name__.encode()])
                found += [*family.cases(), *grouped("neighbours", family.other_shapes(rng))]
        return sorted({case.key: case for case in found}.values(), key=lambda case: GROUPS.index(case.group))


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
        and (not groups or case.group in groups)
        and (not matches or any(text in case.name for text in matches))
    ]
