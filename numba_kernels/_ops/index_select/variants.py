"""Kernels that are traced for more than two dtypes, or with options."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..._runtime.kernels import Kernel, Specialisation
from ..._runtime.signatures import Elements, pointer_to
from ..._simd.loops import Widths, widths_for
from ..._simd.pointer import Pointer, working_type
from .selection import Slab


@dataclass(frozen=True)
class KernelVariant:
    """What a kernel is traced for, and takes as its last parameter. What it leaves out costs no code."""

    #: The dtypes of the result's words, which a `Pointer` has, and of the indices, which `Other` has.
    word: np.dtype[Any]
    index: np.dtype[Any]

    modules: ClassVar[set[str]] = {__name__}

    @property
    def text(self) -> str:
        return repr(self)


_specialisations: dict[tuple[Kernel, KernelVariant], Specialisation] = {}


def specialised(kernel: Kernel, variant: KernelVariant) -> Specialisation:
    made = Specialisation(kernel, Elements(variant.word, variant.index), {}, variant)
    return _specialisations.setdefault((kernel, variant), made)


def holding(slab: Slab, dtype: np.dtype[Any]) -> Slab:
    """The same memory, as elements of one of a variant's further dtypes."""
    return slab._replace(data=Pointer(slab.data.builder, pointer_to(dtype), slab.data.code))


def widths_of(pointer: Pointer) -> Widths:
    return widths_for(working_type(pointer.kind).bitwidth // 8)
