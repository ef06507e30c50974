"""One module a contender, each run in a process of its own.

A module has `use_threads(count)`, `load(array)` and `unload(result)`. For each op that
it offers, a function of that name takes the loaded arguments and returns the call to time, or None.
It has a parameter for each option that the contender offers, `out` among them.
"""

import inspect

#: Name: (title, the package without which it is missing).
CONTENDERS = {
    "ours": ("numba_kernels", "numba"),
    "baseline": ("the baseline", "numba"),
    "numba": ("plain Numba", "numba"),
    "numpy": ("NumPy/SciPy", "scipy"),
    "torch": ("PyTorch", "torch"),
    "inductor": ("`torch.compile`", "torch"),
    "paddle": ("Paddle", "paddle"),
    "onednn": ("Paddle oneDNN", "paddle"),
    "jax": ("JAX", "jax"),
}
#: Both run the module `ours`, each on its own checkout.
OURS = ("ours", "baseline")
#: Those whose first call compiles.
COMPILERS = (*OURS, "numba", "inductor", "jax")
#: Those of a run that names none. oneDNN's static graph is slower than another peer on every case.
USUAL = tuple(name for name in CONTENDERS if name not in ("baseline", "onednn"))
PEERS = tuple(name for name in CONTENDERS if name not in OURS)


def takes(function, options):
    try:
        inspect.signature(function).bind_partial(**options)
    except TypeError:
        return False
    return True
