"""What the processor that Numba compiles for can do."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from llvmlite import binding

from . import internals


@dataclass(frozen=True)
class Target:
    """The facts that shape the generated vector code."""

    name: str
    is_x86: bool
    register_bytes: int
    converts_float16: bool
    #: The narrowest element, in bytes, that has masked loads and stores; None without any.
    masked_bytes: int | None
    #: Whether to ask early for cache lines where a loop does little but move them. For results that gains
    #: 5 to 20% on a Xeon. An EPYC loses up to 12% by it, and up to 25% for inputs.
    prefetches_streams: bool = True
    #: Stores past the cache gain nothing on a Xeon of the Skylake family, and lose up to 28%.
    bypass_pays: bool = True

    @property
    def vector_registers(self) -> int:
        """The registers in a vector. AVX needs four to hide `exp`'s latency and reloaded constants."""
        return 4 if self.register_bytes == 32 else 2


def describe(triple: str, features: str) -> Target:
    """Read an LLVM target triple and feature string."""
    enabled = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    if triple.startswith(("aarch64", "arm64")):
        return Target("NEON", is_x86=False, register_bytes=16, converts_float16=True, masked_bytes=None)
    is_intel = "sse4a" not in enabled  # only AMD has that
    if {"avx512f", "avx512bw", "avx512vl"} <= enabled:
        is_skylake = "avx512vbmi" not in enabled  # every later design has that
        return Target(
            "AVX-512",
            is_x86=True,
            register_bytes=64,
            converts_float16=True,
            masked_bytes=1,
            prefetches_streams=is_intel,
            bypass_pays=not is_skylake,
        )
    if "avx" in enabled:
        return Target(
            "AVX2" if "avx2" in enabled else "AVX",
            is_x86=True,
            register_bytes=32,
            converts_float16="f16c" in enabled,
            masked_bytes=4,
            prefetches_streams=is_intel,
        )
    is_x86 = triple.startswith("x86_64")
    return Target("128-bit baseline", is_x86, register_bytes=16, converts_float16=False, masked_bytes=None)


@cache
def current() -> Target:
    """The target of this process, which `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` can override."""
    return describe(binding.get_process_triple(), internals.cpu_features())
